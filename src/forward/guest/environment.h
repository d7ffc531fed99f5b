// The variables of the environment that the worker's libraries must see as the program does.
#pragma once

#include "support/base/digest.h"

// Sends the program's values of `shared_variables`. NVIDIA's libraries read them as CUDA starts or
// as a handle is made, and programs set them at any time before that.
int share_environment(void);
// Of those values.
digest environment_digest(void);

// Getting a module's code to the worker: as little of it as will do, and none if it has it already.
#pragma once

#include "forward/guest/objects.h"

// `image` is a fatbin, its wrapper, a cubin or PTX. Only one may be loading at a time.
int load_image(const object *module, const void *image);

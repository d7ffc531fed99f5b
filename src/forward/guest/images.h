// Getting a module's code to the worker: as little of it as will do, and none if it has it already.
#pragma once

#include "forward/guest/objects.h"

// `image` is a fatbin, its wrapper, a cubin or PTX. Only one may be loading at a time.
// This gives the module the digest of its image. If it has to wait, it also
// learns the layout of `kernel`, which may be NULL.
int load_image(object *module, const void *image, const char *kernel);
// What a kernel's layout is filed under, among the driver's answers.
digest key_of_kernel(const object *module, const char *name);

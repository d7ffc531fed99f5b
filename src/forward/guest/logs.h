// The program's callbacks for the driver's log. They hear what the worker's driver has said
// of a failure, on the thread that learns of that failure.
#pragma once

#include "forward/guest/objects.h"

typedef void log_function(void *data, int level, char *message, size_t length);

// Neither starts CUDA.
int log_register(log_function *function, void *data, void **out);
int log_unregister(void *handle);

// `entries` has a level and a string for each.
void log_pass_on(decoder entries);

// The fatbins that nvcc's code registers as it loads. That only records pointers: a fatbin becomes
// a module, on one device, when one of its kernels or variables is first used there.
#pragma once

#include "support/nvidia/driver.h"

#include "forward/guest/layouts.h"

void *register_fatbin(const void *wrapper);
// `key` is the host's stub of a kernel, or its shadow of a variable.
int register_symbol(void *fatbin, const void *key, const char *name);
// For a symbol that has no stub or shadow: its key, the same each time, or NULL with no memory.
void *register_name(void *fatbin, const char *name);
int unregister_fatbin(void *fatbin);
// They load again when they are next used.
void unload_registered(int device);

// The runtime's handle of a kernel is its stub.
int kernel_of(const void **out, const void *stub);
// On the current device. `stub` may also be a function already.
int function_of(void **out, const void *stub);
// It takes effect once the kernel is loaded on that device.
int defer_setting(const void *stub, int device, int which, int value);
int describe_kernel(function_attributes *out, const void *stub);
int variable_of(void **out, size_t *out_bytes, const void *shadow);
// Between `other` and a part of the variable.
int copy_variable(const void *shadow, bool is_write, void *other, size_t bytes, size_t offset,
                  int direction, void *stream, bool is_synchronous);

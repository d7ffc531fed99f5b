// Modules, and their functions and variables.
#pragma once

#include "forward/guest/objects.h"

typedef struct function_state {
    const char *name;
    int attributes[FUNCTION_ATTRIBUTES];
    uint32_t parameter_count, parameter_bytes;
    struct place {
        uint32_t offset, size;
    } parameters[];
} function_state;

// These load on the current device.
int module_load(void **out, const void *image);
int module_load_file(void **out, const char *path);
int module_load_with(void **out, const void *image, unsigned count, const int *options,
                     void **values);
int module_unload(void *module);

int module_function(void **out, void *module, const char *name);
// Either result may be NULL.
int module_variable(void **out, size_t *out_bytes, void *module, const char *name);

int function_attribute(int *out, int which, void *function);
int function_set(void *function, int which, int value);

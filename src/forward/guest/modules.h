// Modules, and their functions and variables.
#pragma once

#include "forward/guest/objects.h"

typedef struct function_state {
    const char *name;
    struct {
        digest identity; // Of its image, its device and its name.
        uint64_t cache_choice;
        int attributes[FUNCTION_ATTRIBUTES];
    } settings; // All that a question's answer depends on.
    uint32_t parameter_count, parameter_bytes;
    struct place {
        uint32_t offset, size;
    } parameters[];
} function_state;

typedef struct load_options {
    const int *options;
    void **values;
    unsigned count;
} load_options;

int apply_jit_options(load_options jit);
// `out` starts empty, and is the caller's to release.
int read_image(const char *path, text *out);

// These load on the current device.
int module_load(void **out, const void *image);
// For the sake of one kernel, which may be NULL. The same round trip then finds that too.
int module_load_for(void **out, const void *image, const char *kernel);
int module_load_file(void **out, const char *path);
int module_load_with(void **out, const void *image, load_options jit);
int module_unload(void *module);

int module_function(void **out, void *module, const char *name);
// Either result may be NULL.
int module_variable(void **out, size_t *out_bytes, void *module, const char *name);

int function_attribute(int *out, int which, void *function);
int function_set(void *function, int which, int value);
int function_prefer_cache(void *function, int choice);

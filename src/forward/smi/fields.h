// What nvidia-smi can say of a GPU, by the names of its --query-gpu.
#pragma once

#include "support/base/status.h"

typedef struct gpu {
    void *handle;     // NVML's.
    int index, count; // Among the GPUs of all the workers.
} gpu;

typedef struct field field;

// A value as text, with no unit.
typedef struct reading {
    char text[128];
    bool exists; // Or else the text is "N/A".
} reading;

// It loads the guest's NVML, which then keeps to the worker that the environment names.
wick_status nvml_start(unsigned *out_count);
void *nvml_handle_of(unsigned index);

const field *field_named(const char *name); // NULL if there is none.
const char *field_name(const field *own);
const char *field_unit(const field *own); // NULL if it has none.
void fields_print_names(void);

reading field_read(const field *own, const gpu *subject);
// The newest CUDA that the driver supports, such as "13.0".
reading cuda_version(void);

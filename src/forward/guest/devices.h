// The worker's GPUs as a program sees them, and each thread's choice among them.
#pragma once

#include "forward/guest/objects.h"

// For guest_start.
int start_devices(void);

// These are set once, as CUDA starts, and are 0 until then.
extern int gpu_count;
extern bool worker_forces_jit; // Its driver has been told to ignore cubins.

// These two need CUDA to have started. For NULL, the first gives the thread's current device.
int device_of(const object *own);
const int *attributes_of(int device);

// `expression`, a status, with another device current.
#define ON_DEVICE(device, expression)                                                              \
    __extension__({                                                                                \
        const int before_ = device_swap(device);                                                   \
        const int status_ = (expression);                                                          \
        device_swap(before_);                                                                      \
        status_;                                                                                   \
    })
int device_swap(int device);

// Gives `status`, and if that is 0 stores the value.
int give_int(int *out, int value, int status);

int device_check(int device);
int device_count(int *out);
int device_get(int *out);
int device_set(int device);
int device_attribute(int *out, int which, int device);
int device_properties(void *out, int device);
int device_prefer_cache(int choice);
int cache_choice_of(int device);

int device_in(const void *context); // -1 if it is no context.
int context_retain(void **out, int device);
int context_state(int device, unsigned *out_flags, int *out_is_active);
int context_get(void **out);
int context_set(void *context);
int context_push(void *context);
int context_pop(void **out);
// NULL is the current one.
int context_device(int *out, const void *context);

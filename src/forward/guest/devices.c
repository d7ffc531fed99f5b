#include "forward/guest/devices.h"

#include "forward/guest/calls.h"
#include "support/base/numbers.h"

#include <stdlib.h>

enum { DEEPEST_PUSH = 32 };

// A context is the address of its device's entry.
static struct gpu {
    int attributes[DEVICE_ATTRIBUTES];
    atomic_bool is_active;
    atomic_int cache_choice;
} gpus[MOST_GPUS];
int gpu_count;
bool worker_forces_jit;

static _Thread_local struct { int current, depth, pushed[DEEPEST_PUSH]; } thread;

static int read_gpus(void *context, decoder in) {
    (void)context;
    worker_forces_jit = get_u8(&in);
    gpu_count = (int)min_i64(get_u32(&in), MOST_GPUS);
    for (struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++) {
        get_bytes(&in, gpu->attributes, sizeof gpu->attributes);
#define ATTRIBUTE_ALONE(which, theirs) gpu->attributes[which] = 0;
#define PROPERTY(which, theirs, offset, field) ATTRIBUTE_ALONE(which, theirs)
#include "forward/features.def"
    }
    return 0;
}

int start_devices(void) {
    const char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    text *out = begin_question(FORWARD_START, 0);
    put_u8(out, wanted != NULL);
    put_string(out, wanted ? wanted : "");
    const int status = ask_question(read_gpus, NULL);
    if (status == NO_DEVICE && !wanted) SAY("the worker has no GPU");
    return status;
}

static int activate(int device) {
    if (!gpus[device].is_active) gpus[device].is_active = true;
    return device;
}

int device_of(const object *own) {
    return own ? own->device : activate(thread.current);
}

int device_swap(int device) {
    const int before = thread.current;
    thread.current = device;
    return before;
}

const int *attributes_of(int device) {
    return gpus[device].attributes;
}

int give_int(int *out, int value, int status) {
    if (!out) return INVALID_VALUE;
    if (!status) *out = value;
    return status;
}

// ---- Devices ----

int device_check(int device) {
    PASS(guest_start());
    return device >= 0 && device < gpu_count ? 0 : INVALID_DEVICE;
}

int device_count(int *out) {
    const int status = guest_start();
    PASS(give_int(out, status ? 0 : gpu_count, 0));
    return status;
}

int device_get(int *out) {
    return give_int(out, thread.current, guest_start());
}

int device_set(int device) {
    PASS(device_check(device));
    thread.current = activate(device);
    return 0;
}

int device_attribute(int *out, int which, int device) {
    PASS(device_check(device));
    const int value =
        which >= 0 && which < DEVICE_ATTRIBUTES ? gpus[device].attributes[which] : NO_ATTRIBUTE;
    return give_int(out, value, value == NO_ATTRIBUTE ? INVALID_VALUE : 0);
}

int device_properties(void *out, int device) {
    PASS(device_check(device));
    if (!out) return INVALID_VALUE;
    PASS(inner_get_properties(out, device));
#define ATTRIBUTE_ALONE(which, theirs)
#define PROPERTY(which, theirs, offset, field) memset((char *)out + (offset), 0, sizeof(int));
#include "forward/features.def"
    return 0;
}

int device_prefer_cache(int choice) {
    PASS(inner_set_device_cache(choice));
    gpus[device_of(NULL)].cache_choice = choice;
    return 0;
}

int cache_choice_of(int device) {
    return gpus[device].cache_choice;
}

// ---- Contexts ----

int device_in(const void *context) {
    int device;
    return context && context_device(&device, context) == 0 ? device : -1;
}

int context_retain(void **out, int device) {
    PASS(device_check(device));
    if (!out) return INVALID_VALUE;
    *out = &gpus[activate(device)];
    return 0;
}

int context_state(int device, unsigned *out_flags, int *out_is_active) {
    PASS(device_check(device));
    if (out_flags) *out_flags = 0;
    return give_int(out_is_active, gpus[device].is_active, 0);
}

int context_get(void **out) {
    PASS(guest_start());
    if (!out) return INVALID_VALUE;
    *out = gpus[thread.current].is_active ? &gpus[thread.current] : NULL;
    return 0;
}

int context_device(int *out, const void *context) {
    PASS(guest_start());
    const struct gpu *wanted = context ? context : &gpus[thread.current];
    for (int device = 0; device < gpu_count; device++)
        if (wanted == &gpus[device] && wanted->is_active) return give_int(out, device, 0);
    return INVALID_CONTEXT;
}

int context_set(void *context) {
    return context ? context_device(&thread.current, context)
                   : give_int(&thread.current, 0, guest_start());
}

int context_push(void *context) {
    const int before = thread.current;
    if (!context || thread.depth == DEEPEST_PUSH) return INVALID_CONTEXT;
    PASS(context_set(context));
    thread.pushed[thread.depth++] = before;
    return 0;
}

int context_pop(void **out) {
    if (out) PASS(context_get(out));
    thread.current = thread.depth ? thread.pushed[--thread.depth] : 0;
    return 0;
}

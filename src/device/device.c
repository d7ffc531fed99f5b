#include "device/device.h"

#include "base/numbers.h"

#include <stdlib.h>

void device_initialise(wick_device *device, const device_operations *operations) {
    device->operations = operations;
    device->references = 1;
    pthread_mutex_init(&device->lock, NULL);
}

wick_device *device_retain(wick_device *device) {
    device->references++;
    return device;
}

void wick_device_close(wick_device *device) {
    if (!device || --device->references > 0) return;
    for (size_t bucket = 0; bucket < DEVICE_KERNEL_BUCKETS; bucket++) {
        for (kernel *next, *loaded = device->kernels[bucket]; loaded; loaded = next) {
            next = loaded->next;
            device->operations->unload(device, loaded);
            free(loaded);
        }
    }
    pthread_mutex_destroy(&device->lock);
    device->operations->destroy(device);
}

static bool same_kernel(const kernel *a, const kernel *b) {
    if (a->direct != b->direct || a->section_count != b->section_count) return false;
    for (int i = 0; i < a->section_count; i++)
        if (a->sections[i].variant != b->sections[i].variant ||
            !same_program(a->sections[i].code, b->sections[i].code))
            return false;
    return true;
}

// One allocation holds the kernel and its programs.
static kernel *copy_kernel(const kernel *original) {
    size_t bytes = sizeof *original;
    for (int i = 0; i < original->section_count; i++)
        bytes += program_size(original->sections[i].code);
    kernel *copy = malloc(bytes);
    if (!copy) return NULL;
    *copy = *original;
    char *next = (char *)(copy + 1);
    for (section *part = copy->sections; part < copy->sections + copy->section_count; part++) {
        const size_t size = program_size(part->code);
        part->code = memcpy(next, part->code, size);
        next += size;
    }
    return copy;
}

static wick_status find_or_load(wick_device *device, const kernel *wanted,
                                const kernel **out_kernel) {
    kernel **bucket = &device->kernels[wanted->hash % DEVICE_KERNEL_BUCKETS];
    for (*out_kernel = *bucket; *out_kernel; *out_kernel = (*out_kernel)->next)
        if ((*out_kernel)->hash == wanted->hash && same_kernel(*out_kernel, wanted)) return WICK_OK;
    kernel *fresh = copy_kernel(wanted);
    if (!fresh) return FAIL_NO_MEMORY();
    const wick_status status = device->operations->load(device, fresh);
    if (status != WICK_OK) return free(fresh), status;
    fresh->next = *bucket;
    *out_kernel = *bucket = fresh;
    return WICK_OK;
}

wick_status device_kernel(wick_device *device, const kernel *wanted, const kernel **out_kernel) {
    pthread_mutex_lock(&device->lock);
    const wick_status status = find_or_load(device, wanted, out_kernel);
    pthread_mutex_unlock(&device->lock);
    return status;
}

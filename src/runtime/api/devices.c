// Opening a device by name, and its memory.
#include "runtime/api/devices.h"

#include "runtime/cpu/cpu.h"
#include "runtime/cuda/cuda.h"
#include "runtime/remote/remote.h"
#include "support/profile/span.h"

#include <stdio.h>
#include <stdlib.h>

const char *wick_version(void) {
    return WICK_VERSION;
}

wick_status wick_device_open(const char *name, wick_device **out_device) {
    if (!out_device) return FAIL(WICK_INVALID, "out_device is NULL");
    *out_device = NULL;
    if (!name) return cuda_open(0, out_device) == WICK_OK ? WICK_OK : cpu_open(out_device);
    if (strcmp(name, "cpu") == 0) return cpu_open(out_device);
    if (strcmp(name, "cuda") == 0) return cuda_open(0, out_device);
    if (strncmp(name, "cuda:", strlen("cuda:")) == 0) {
        const char *number = name + strlen("cuda:");
        const size_t digits = strspn(number, "0123456789");
        if (digits > 0 && digits < 5 && !number[digits])
            return cuda_open((int)strtol(number, NULL, 10), out_device);
    }
    if (strncmp(name, REMOTE_SCHEME, strlen(REMOTE_SCHEME)) == 0)
        return remote_open(name, out_device);
    return FAIL(WICK_INVALID,
                "unknown device '%.64s': expected cpu, cuda, cuda:N or wick://HOST:PORT", name);
}

void describe_missing(text *out, const char *name) {
    text_print(out, "  %-*s missing: ", DESCRIBED_NAME_WIDTH, name);
    for (const char *at = wick_error_message(); *at; at++)
        text_print(out, "%c%*s", *at, *at == '\n' ? DESCRIBED_NAME_WIDTH + 3 : 0, "");
    text_print(out, "\n");
}

static void describe_device(text *out, const char *name) {
    wick_device *device;
    if (wick_device_open(name, &device) != WICK_OK) return describe_missing(out, name);
    text_print(out, "  %-*s %s\n", DESCRIBED_NAME_WIDTH, device->name, device->description);
    wick_device_close(device);
}

void devices_describe(text *out) {
    describe_device(out, "cpu");
    const int count = cuda_gpu_count();
    if (count == 0) describe_device(out, "cuda"); // For the reason.
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "cuda:%d", i);
        describe_device(out, name);
    }
}

const char *wick_device_name(const wick_device *device) {
    return device ? device->name : NULL;
}

const char *wick_device_description(const wick_device *device) {
    return device ? device->description : NULL;
}

DLDevice wick_device_dlpack(const wick_device *device) {
    return device ? device->dlpack : (DLDevice){0};
}

wick_status wick_alloc(wick_device *device, size_t bytes, void **out_memory) {
    if (!device || !out_memory) return FAIL(WICK_INVALID, "the device or out_memory is NULL");
    *out_memory = NULL;
    if (bytes == 0) return WICK_OK;
    const wick_status status = device->operations->alloc(device, bytes, out_memory);
    if (status != WICK_OK && status != WICK_CONNECTION)
        status_add_context("%zu bytes on %s", bytes, device->name);
    return status;
}

void wick_free(wick_device *device, void *memory) {
    if (device && memory) device->operations->free(device, memory);
}

wick_status wick_upload(wick_device *device, void *to, const void *from_host, size_t bytes,
                        wick_stream stream) {
    if (!device || (bytes && (!to || !from_host)))
        return FAIL(WICK_INVALID, "the device or a pointer is NULL");
    if (bytes == 0) return WICK_OK;
    RETURN_TIMED(EVENT_CALL, "upload", bytes,
                 device->operations->upload(device, to, from_host, bytes, stream));
}

// Work that the wait has seen to its end may have met a bad element.
static wick_status after_wait(wick_device *device, wick_status status) {
    return status == WICK_OK ? device_take_fault(device) : status;
}

wick_status wick_download(wick_device *device, void *to_host, const void *from, size_t bytes,
                          wick_stream stream) {
    if (!device || (bytes && (!to_host || !from)))
        return FAIL(WICK_INVALID, "the device or a pointer is NULL");
    if (bytes == 0) return WICK_OK;
    RETURN_TIMED(
        EVENT_WAIT, "fetch", bytes,
        after_wait(device, device->operations->download(device, to_host, from, bytes, stream)));
}

wick_status wick_synchronize(wick_device *device, wick_stream stream) {
    if (!device) return FAIL(WICK_INVALID, "the device is NULL");
    RETURN_TIMED(EVENT_WAIT, "synchronize", 0,
                 after_wait(device, device->operations->synchronize(device, stream)));
}

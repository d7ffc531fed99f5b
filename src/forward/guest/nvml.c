#include "forward/guest/nvml.h"

#include "forward/guest/addresses.h"
#include "forward/guest/calls.h"
#include "forward/guest/devices.h"

#include <stdio.h>
#include <unistd.h>

enum { NVML_UNASKED = -2, BUS_NAME_SIZE = 32 };

int nvml_count(unsigned *out) {
    static atomic_int known = NVML_UNASKED;
    int count = known;
    if (!out) return libraries[LIBRARY_NVML].invalid;
    if (count == NVML_UNASKED && guest_connect() == 0) {
        begin_question(FORWARD_COUNT, 0);
        if (ask_for(&count, sizeof count)) count = -1;
        known = count;
    }
    if (count < 0) return libraries[LIBRARY_NVML].failed;
    *out = count;
    return 0;
}

int nvml_device(unsigned index, void **out) {
    unsigned count = 0;
    PASS(nvml_count(&count));
    if (!out || index >= count) return libraries[LIBRARY_NVML].invalid;
    *out = pointer_of_word(index + 1);
    return 0;
}

int nvml_device_on_bus(const char *bus, void **out) {
    char padded[BUS_NAME_SIZE] = "";
    if (!bus || !out) return libraries[LIBRARY_NVML].invalid;
    snprintf(padded, sizeof padded, "%s", bus);
    return inner_find_on_bus(padded, out);
}

static uint64_t allocated_on(const void *gpu) {
    uint64_t bytes = 0;
    for (int device = 0; device < gpu_count; device++) {
        char bus[BUS_NAME_SIZE] = "";
        void *found = NULL;
        if (inner_name_bus(bus, sizeof bus, device) == 0 && inner_find_on_bus(bus, &found) == 0 &&
            found == gpu)
            bytes += allocated_bytes(device, &(void *){NULL});
    }
    return bytes;
}

int nvml_processes(void *gpu, unsigned *count, void *out, size_t entry_size) {
    if (!count) return libraries[LIBRARY_NVML].invalid;
    const struct {
        unsigned process;
        uint64_t bytes;
        unsigned instances[2];
    } own = {getpid(), allocated_on(gpu), {UINT32_MAX, UINT32_MAX}};
    const unsigned room = out ? *count : 0;
    *count = own.bytes > 0;
    if (*count > room) return NVML_NO_ROOM;
    if (own.bytes) memcpy(out, &own, entry_size);
    return 0;
}

#include "forward/guest/pointers.h"

#include "forward/guest/addresses.h"
#include "forward/guest/calls.h"
#include "forward/guest/devices.h"
#include "forward/guest/refusals.h"

int memory_range(void **out_start, size_t *out_bytes, const void *inside) {
    PASS(guest_start());
    const range found = range_around(inside);
    if (!found.start) return NOT_FOUND;
    if (out_start) *out_start = found.start;
    if (out_bytes) *out_bytes = found.bytes;
    return 0;
}

int describe_pointer(pointer_attributes *out, const void *pointer) {
    PASS(guest_start());
    if (!out) return INVALID_VALUE;
    const range found = range_around(pointer);
    if (found.kind >= ALLOCATED)
        *out = (pointer_attributes){TYPE_DEVICE, found.device, .on_device = pointer};
    else if (found.kind == PAGEABLE)
        *out = (pointer_attributes){TYPE_UNREGISTERED, NO_ORDINAL, .on_host = pointer};
    else
        *out = (pointer_attributes){TYPE_HOST, found.device, .on_host = pointer};
    return 0;
}

// 0 for one that is not known here.
static size_t size_of_attribute(int which) {
    static const uint8_t sizes[] = {0, 8, 4, 8, 8, 0, 4, 8, 4, 4, 4, 8, 8, 4, 8, 4, 4, 8, 8, 8, 8};
    return which >= 0 && which < (int)sizeof sizes ? sizes[which] : 0;
}

// The worker's driver knows nothing of the guest's pinned memory, where a range is one mapping.
static int ask_worker(void *out, int which, void *pointer, const pointer_attributes *found) {
    enum { READ_AND_WRITE = 3 };
    const range around = range_around(pointer);
    word value = which == POINTER_MAPPING_BYTES  ? around.bytes
                 : which == POINTER_IS_MAPPED    ? true
                 : which == POINTER_SYNCHRONISES ? false
                 : which == POINTER_ACCESS       ? READ_AND_WRITE
                                                 : word_of_pointer(around.start);
    if (found->type == TYPE_DEVICE) {
        value = 0;
        PASS(ON_DEVICE(found->device, inner_ask_of_pointer(&value, which, pointer)));
    }
    memcpy(out, &value, size_of_attribute(which));
    return 0;
}

int pointer_attribute(void *out, int which, void *pointer) {
    pointer_attributes found;
    PASS(describe_pointer(&found, pointer));
    if (!out || found.type == TYPE_UNREGISTERED) return INVALID_VALUE;
    switch (which) {
    case POINTER_CONTEXT: return context_retain(out, found.device);
    case POINTER_TYPE: return give_int(out, found.type, 0);
    case POINTER_ON_DEVICE:
    case POINTER_ON_HOST:
        *(const void **)out = which == POINTER_ON_HOST ? found.on_host : found.on_device;
        return *(const void **)out ? 0 : INVALID_VALUE;
    case POINTER_IS_MANAGED: return give_int(out, false, 0);
    case POINTER_ORDINAL: return give_int(out, found.device, 0);
    case POINTER_START: return memory_range(out, NULL, pointer);
    case POINTER_BYTES: return memory_range(NULL, out, pointer);
    case POINTER_IS_MAPPED:
    case POINTER_SYNCHRONISES:
    case POINTER_ACCESS:
    case POINTER_BUFFER:
    case POINTER_BLOCK:
    case POINTER_MAPPING_START:
    case POINTER_MAPPING_BYTES: return ask_worker(out, which, pointer, &found);
    default:
        if (!size_of_attribute(which)) return REFUSE("that attribute of cuPointerGetAttribute");
        memset(out, 0, size_of_attribute(which)); // The rest are of features that a guest lacks.
        return 0;
    }
}

// Unlike that, this gives zeros for an address that CUDA does not know.
int pointer_attributes_each(unsigned count, const int *which, void **out, void *pointer) {
    if (!count || !which || !out) return INVALID_VALUE;
    for (unsigned i = 0; i < count; i++) {
        const int status = pointer_attribute(out[i], which[i], pointer);
        if (status != INVALID_VALUE || !out[i] || !size_of_attribute(which[i])) {
            PASS(status);
            continue;
        }
        memset(out[i], 0, size_of_attribute(which[i]));
        if (which[i] == POINTER_ORDINAL) *(int *)out[i] = NO_ORDINAL;
    }
    return 0;
}

#include "runtime/device/faults.h"

static _Thread_local struct {
    int depth;
    uint64_t looked_at; // A bit for each GPU.
} whole;

wick_status fault_report_before_call(wick_device *device) {
    const uint64_t bit = UINT64_C(1) << (device->dlpack.device_id % 64);
    if (!device->fault_word || (whole.looked_at & bit)) return WICK_OK;
    if (whole.depth > 0 && !thread_capture) whole.looked_at |= bit;
    return device_take_fault(device);
}

void fault_begin_whole(void) {
    whole.depth++;
}

void fault_end_whole(void) {
    if (--whole.depth == 0) whole.looked_at = 0;
}

void fault_report_again(void) {
    whole.looked_at = 0;
}

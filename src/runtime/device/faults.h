// When a GPU's calls report a bad index that an earlier kernel has met.
//
// Any call may, and then does nothing. But some calls form one whole, as those of a model's graph
// do, and an error between its updates would leave half of them made. So of those, only the first
// reports.
#pragma once

#include "runtime/device/device.h"

wick_status fault_report_before_call(wick_device *device);

// These bracket a whole, on one thread. One inside another is a part of it.
void fault_begin_whole(void);
void fault_end_whole(void);
// For a whole that is about to fail anyway: its next call reports too.
void fault_report_again(void);

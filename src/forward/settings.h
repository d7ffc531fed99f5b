// How `wick exec` and a guest reach a worker.
#pragma once

#include "forward/setting_names.h"
#include "net/wire/channel.h"

long setting_number(const char *variable); // 0 if it is not set.

// `address` may begin with wick://. It fails unless the worker has a driver that guests can use.
wick_status reach_host(const char *address, channel **out_line, int *out_driver_version);
// As NVML counts them, or 0 if it cannot.
wick_status count_gpus(channel *line, int *out);

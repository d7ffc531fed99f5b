// How `wick exec` and a guest reach a worker, and what the first tells the second.
#pragma once

#include "net/wire/channel.h"

// Variables of the environment, so that the program's own children are guests too.
#define SETTING_WORKER "WICK_WORKER"
#define SETTING_PROGRAM "WICK_EXEC_PROGRAM" // The path of `wick`, for a sentinel.
#define SETTING_STATS "WICK_EXEC_STATS"
#define SETTING_PROFILE "WICK_EXEC_PROFILE"
#define SETTING_ACTIVITIES "WICK_EXEC_ACTIVITIES"
#define SETTING_PROCESS "WICK_EXEC_PROCESS" // The one whose trace has no suffix.

long setting_number(const char *variable); // 0 if it is not set.

// `address` may begin with wick://. It fails unless the worker has a driver that guests can use.
wick_status reach_host(const char *address, channel **out_line, int *out_driver_version);

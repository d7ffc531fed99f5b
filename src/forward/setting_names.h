// What `wick exec` tells a guest. They are variables of the environment, so that the program's own
// children are guests too.
#pragma once

#define SETTING_WORKER "WICK_WORKER"
#define SETTING_WORKERS "WICK_EXEC_WORKERS" // Set if there are several: see workers.h.
#define SETTING_NETWORK "WICK_EXEC_NETWORK" // 1 if there are several, and not all on loopback.
#define SETTING_PROGRAM "WICK_EXEC_PROGRAM" // The path of `wick`, for a sentinel.
#define SETTING_FAMILY "WICK_EXEC_FAMILY"   // An ipc_family, in hex.
#define SETTING_STATS "WICK_EXEC_STATS"
#define SETTING_PROFILE "WICK_EXEC_PROFILE"
#define SETTING_ACTIVITIES "WICK_EXEC_ACTIVITIES"
#define SETTING_PROCESS "WICK_EXEC_PROCESS" // The one whose trace has no suffix.

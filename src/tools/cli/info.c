#include "net/session/client.h"
#include "runtime/api/devices.h"
#include "support/base/numbers.h"
#include "support/cache/cache.h"
#include "support/nvidia/driver.h"
#include "support/nvidia/nvrtc.h"
#include "tools/cli/options.h"

#include <stdio.h>

static const char usage[] =
    "Usage: wick info [--worker HOST:PORT]\n"
    "\n"
    "Shows the devices, NVIDIA's libraries and the kernel cache, and why one is missing.\n";

static void describe_library(text *out, const char *name,
                             wick_status (*load)(const char **out_path),
                             bool (*find_version)(int *out_major, int *out_minor)) {
    const char *path;
    if (load(&path) != WICK_OK) return describe_missing(out, name);
    int major, minor;
    text_print(out, "  %-*s %s", DESCRIBED_NAME_WIDTH, name, path);
    if (find_version(&major, &minor)) text_print(out, ", CUDA %d.%d", major, minor);
    text_print(out, "\n");
}

static bool driver_version(int *out_major, int *out_minor) {
    int version = 0;
    const CUresult result = cuda_DriverGetVersion(&version);
    *out_major = version / 1000;
    *out_minor = version % 1000 / 10;
    return result == CUDA_SUCCESS;
}

static bool nvrtc_version(int *out_major, int *out_minor) {
    return nvrtc_Version(out_major, out_minor) == NVRTC_SUCCESS;
}

static wick_status describe_this_machine(text *out) {
    text_print(out, "wick %s\n\nDevices\n", wick_version());
    devices_describe(out);
    text_print(out, "\nLibraries\n");
    describe_library(out, "driver", cuda_load, driver_version);
    describe_library(out, "NVRTC", nvrtc_load, nvrtc_version);
    text_print(out, "\nKernel cache\n  ");
    cache_describe(out);
    text_print(out, "\n");
    return text_status(out);
}

int command_info(int argc, char **argv) {
    const char *worker = NULL;
    const option options[] = {
        {"worker", 0, "HOST:PORT", "Show a worker's devices and clients", .word = &worker}};
    command_line line = {.usage = usage, .options = options, .option_count = COUNT_OF(options)};
    if (!options_parse(&line, argc, argv)) return line.exit_status;
    if (line.operand_count) return report_usage("info", "unexpected '%s'", line.operands[0]);

    text words = {0};
    const wick_status status =
        worker ? session_describe(worker, &words) : describe_this_machine(&words);
    if (status == WICK_OK) fputs(words.data, stdout);
    text_release(&words);
    return report_status(status);
}

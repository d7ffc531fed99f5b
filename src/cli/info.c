#include "cache/cache.h"
#include "cli/options.h"
#include "nvidia/driver.h"
#include "nvidia/nvrtc.h"

#include <stdio.h>

static const char usage[] =
    "Usage: wick info\n"
    "\n"
    "Shows the devices, NVIDIA's libraries and the kernel cache, and why one is missing.\n";

enum { NAME_WIDTH = 8 };

static void print_missing(const char *name) {
    printf("  %-*s missing: ", NAME_WIDTH, name);
    for (const char *at = wick_error_message(); *at; at++) {
        putchar(*at);
        if (*at == '\n') printf("  %*s ", NAME_WIDTH, "");
    }
    putchar('\n');
}

static void print_device(const char *name) {
    wick_device *device;
    if (wick_device_open(name, &device) != WICK_OK) {
        print_missing(name);
        return;
    }
    printf("  %-*s %s\n", NAME_WIDTH, wick_device_name(device), wick_device_description(device));
    wick_device_close(device);
}

static void print_gpus(void) {
    int count = 0;
    if (cuda_Init(0) != CUDA_SUCCESS || cuda_DeviceGetCount(&count) != CUDA_SUCCESS || count == 0)
        print_device("cuda"); // For the reason.
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "cuda:%d", i);
        print_device(name);
    }
}

static void print_library(const char *name, wick_status (*load)(const char **out_path),
                          bool (*find_version)(int *out_major, int *out_minor)) {
    const char *path;
    if (load(&path) != WICK_OK) {
        print_missing(name);
        return;
    }
    int major, minor;
    printf("  %-*s %s", NAME_WIDTH, name, path);
    if (find_version(&major, &minor)) printf(", CUDA %d.%d", major, minor);
    putchar('\n');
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

int command_info(int argc, char **argv) {
    command_line line = {.usage = usage};
    if (!options_parse(&line, argc, argv)) return line.exit_status;
    if (line.operand_count) return report_usage("info", "unexpected '%s'", line.operands[0]);

    printf("wick %s\n\nDevices\n", wick_version());
    print_device("cpu");
    print_gpus();
    puts("\nLibraries");
    print_library("driver", cuda_load, driver_version);
    print_library("NVRTC", nvrtc_load, nvrtc_version);

    text cache = {0};
    cache_describe(&cache);
    const wick_status status = text_status(&cache);
    if (status == WICK_OK) printf("\nKernel cache\n  %s\n", cache.data);
    text_release(&cache);
    return report_status(status);
}

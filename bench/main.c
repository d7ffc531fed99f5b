#include "runtime/cpu/cpu.h"
#include "runtime/cuda/context.h"
#include "targets.h"

#include <stdio.h>

bool bench_wants(const bench *b, const char *name) {
    for (int i = 0; i < b->filter_count; i++)
        if (!strstr(name, b->filters[i])) return false;
    return true;
}

void bench_report(const bench *b, finding found) {
    if (b->as_json) {
        printf("{\"name\": \"%s\", \"us\": %.3f, \"reference_us\": %.3f, \"value\": %.4f, "
               "\"limit\": %g, \"unit\": \"%s\", \"launches\": %d, \"lengths\": [",
               found.name, found.microseconds, found.reference, found.value, found.limit,
               found.unit, found.launches);
        for (size_t i = 0; i < found.shape_count; i++)
            printf("%s%lld", i ? ", " : "", (long long)shape_length(&found.shapes[i]));
        puts("]}");
    } else {
        printf("%-32s %11.2f %13.2f %8d %9.3f %-14s", found.name, found.microseconds,
               found.reference, found.launches, found.value, found.unit);
        if (found.limit > 0)
            printf(" %5g %s", found.limit, found.value <= found.limit ? "met" : "MISSED");
        putchar('\n');
    }
    fflush(stdout);
}

static wick_status run(bench *b, const char *device) {
    TRY(wick_device_open(device, &b->device));
    b->on_gpu = wick_device_dlpack(b->device).device_type != kDLCPU;
    // Some of the references call the driver themselves.
    if (wick_device_dlpack(b->device).device_type == kDLCUDA)
        TRY_CUDA(CtxSetCurrent, ((const cuda_device *)b->device)->context);
    if (!b->as_json)
        printf("%s: %s\n\n%-32s %11s %13s %8s %9s %-14s %5s\n", wick_device_name(b->device),
               wick_device_description(b->device), "", "wick us", "reference us", "launches",
               "result", "", "target");
    // These come first, while the CPU device still chooses its tiers as it does for users.
    TRY(bench_overheads(b));
    if (!b->on_gpu) cpu_treat_all_as_hot(b->device);
    b->meter->device = b->device;
    TRY(bench_floors(b));
    TRY(bench_lists(b));
    return bench_graphs(b);
}

int main(int argc, char **argv) {
    bench b = {.meter = &(floor_meter){0}};
    const char *device = NULL;
    int next = 1;
    for (; next < argc && argv[next][0] == '-'; next++) {
        if (strcmp(argv[next], "--json") == 0) {
            b.as_json = true;
        } else if (strcmp(argv[next], "--device") == 0 && next + 1 < argc) {
            device = argv[++next];
        } else {
            fputs("Usage: wick-targets [--device NAME] [--json] [WORD...]\nRuns the measurements "
                  "whose names hold every word.\n",
                  stderr);
            return 2;
        }
    }
    b.filters = argv + next;
    b.filter_count = argc - next;
    const wick_status status = run(&b, device);
    if (status != WICK_OK) fprintf(stderr, "wick-targets: %s\n", wick_error_message());
    floor_meter_release(b.meter);
    wick_device_close(b.device);
    return status != WICK_OK;
}

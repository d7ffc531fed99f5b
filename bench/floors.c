// The rate of the floor's streaming kernels at some mixes of reads and writes, for the benchmarks
// that are written in Python.
#include "support/base/numbers.h"
#include "targets.h"

#include <stdio.h>

wick_status bench_floors(const bench *b) {
    static const struct {
        int reads, writes;
    } mixes[] = {{1, 0}, {4, 1}, {2, 1}, {1, 1}, {1, 2}, {1, 4}};
    const double array_bytes = 256 << 20;
    for (size_t i = 0; i < COUNT_OF(mixes); i++) {
        char name[32];
        snprintf(name, sizeof name, "stream %d:%d", mixes[i].reads, mixes[i].writes);
        if (!bench_wants(b, name)) continue;
        const traffic moved = {.read = mixes[i].reads * array_bytes,
                               .written = mixes[i].writes * array_bytes};
        double microseconds;
        TRY(floor_measure(b->meter, NULL, moved, &microseconds));
        const double rate = traffic_bytes(moved) / microseconds / 1000;
        bench_report(b, (finding){.name = name, .value = rate, .unit = "GB/s"});
    }
    return WICK_OK;
}

// wick-targets measures the engine against its targets. docs/performance.md has the method.
#pragma once

#include "tools/measure/floor.h"
#include "tools/measure/samples.h"

typedef struct bench {
    wick_device *device;
    bool on_gpu, as_json;
    floor_meter *meter;
    char *const *filters; // Words that a measurement's name must all hold.
    int filter_count;
} bench;

// `value` meets the target if it is at most `limit`, and a limit of 0 means that there is none.
typedef struct finding {
    const char *name;
    double microseconds, reference; // wick's, and the floor or whatever else `unit` names.
    double value, limit;
    const char *unit;
    int launches;
    const shape *shapes; // Of a list's tensors, so that another library can be timed on them.
    size_t shape_count;
} finding;

bool bench_wants(const bench *b, const char *name);
void bench_report(const bench *b, finding found);

extern const char adamw_formula[];
enum { ADAMW_TENSORS = 4, ADAMW_ARGUMENTS = 10 };
extern const int adamw_tensors[ADAMW_TENSORS]; // Where p, m, g and v are among its inputs.
void adamw_scalars(wick_arg *args, size_t step);

wick_status bench_lists(const bench *b);
wick_status bench_graphs(const bench *b);
wick_status bench_floors(const bench *b);
wick_status bench_overheads(const bench *b);

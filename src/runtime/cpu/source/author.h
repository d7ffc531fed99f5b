// What the files that write a section as C share.
//
// In the source, `a` and `b` are the outer and inner coordinates, oN and iN their offsets in
// pattern N, and a vector is `count` lanes from point `j` of a strip of `n`.
#pragma once

#include "compiler/fuse/render.h"
#include "support/base/processors.h"

enum { INTERLEAVED_VECTORS = 4 };
enum { FLAT_POINTS = 1024, PREFETCH_BYTES = 4096 };

// Where a value lies in the scratch between loops.
typedef struct home {
    int64_t value, accumulator; // Offsets, or -1.
    int64_t pitch;              // A pipeline takes `depth` buffers in turn, this far apart.
    int depth;
} home;

typedef struct author {
    writer w;
    int lanes;
    placement *places;
    home *homes;
    int64_t column_width;
    bool flattens, pipelines; // See write_flattened and write_pipeline.
    int loop;                 // The element loop being written, or -1.
    int stage;                // In a pipeline: which of the rows under way the code is for.
    int vector, vectors;      // Which of how many that the loop interleaves. None is a partial one.
} author;

static inline bool runs_here(const author *a, int index) {
    return a->places[index].runs_in >> a->loop & 1;
}

static inline phrase reduction_of(const instruction *step) {
    return phrase_of("%s_%s", reduction_name(step->op), type_name(step->type));
}

// homes.c: decides what runs in which loop, and what waits in the scratch.
wick_status cpu_lay_out(author *a, uint64_t variant);

// steps.c: single instructions.
phrase cpu_value(const writer *w, int index);
phrase cpu_definition(const author *a, int index); // The left side of setting its variable.
phrase cpu_accumulator(const author *a, int index);
void cpu_keep_value(author *a, int index);
bool cpu_can_stream(const author *a, const instruction *step);
void cpu_start_strip(author *a, int index);
void cpu_write_prefetch(author *a, int index);
void cpu_write_step(author *a, int index);

// loops.c: everything after the task's own code.
void cpu_write_loops(author *a);

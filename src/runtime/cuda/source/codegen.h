// What the files that write a section as CUDA C++ share.
//
// As on the CPU, a lane is an element of a vector, and never a thread of a warp. A thread handles
// U vectors of V lanes at a time, numbered `u` and `k`. It issues all their loads
// first, so that they are in flight together. A vector past the end is moved to the start, where it
// can be loaded harmlessly, and is not `live`.
//
// The side that a thread moves along is the inner one, or without a reduction the outer. mN is its
// offset there in pattern N, and oN the offset of the thread's row.
#pragma once

#include "compiler/fuse/render.h"
#include "runtime/cuda/tiling.h"

// A stretch of straight-line code: the task's own, a row's, or the body of an element loop.
typedef struct region {
    enum { REGION_TASK, REGION_ROW, REGION_LOOP } kind;
    int phase;
} region;

typedef struct codegen {
    writer w;
    cuda_variant variant;
    placement *places;
    region region;
} codegen;

static inline schedule schedule_of(const codegen *g) {
    return g->w.code->schedule;
}

static inline side moving_side(const codegen *g) {
    return schedule_of(g) == SCHEDULE_POINTWISE ? SIDE_OUTER : SIDE_INNER;
}

// How many values of a row a thread has.
static inline int row_lanes(const codegen *g) {
    return schedule_of(g) == SCHEDULE_COLUMNS ? g->variant.lanes : 1;
}

// Whether a vector that runs on into the next row needs an offset for each of its lanes.
static inline bool is_apart(const codegen *g, int pattern) {
    return g->variant.is_ragged && !cuda_is_contiguous(g->w.code, g->variant, pattern);
}

static inline phrase reduction_of(const instruction *step) {
    return phrase_of("REDUCE_%s", reduction_name(step->op));
}

// primitives.c: defines <primitive>_<type>, only for those in use, as each costs compile time.
void cuda_write_primitives(text *out, const kernel *of);

// regions.c: straight-line code.
phrase cuda_value(const writer *w, int index);
bool cuda_moves_vectors(const codegen *g, const instruction *step);
void cuda_open_unrolled(codegen *g, char counter, int count);
void cuda_write_identity(codegen *g, const char *name, int index);
void cuda_write_region(codegen *g, region which);

// loops.c: everything after the task's own code.
void cuda_write_loops(codegen *g);

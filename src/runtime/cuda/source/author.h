// What the files that write a section as CUDA C++ share.
//
// A thread handles U vectors of V lanes at a time, numbered `u` and `k`. It issues all their loads
// first, so that they are in flight together. A vector past the end is moved to the start, where it
// can be loaded harmlessly, and is not `live`.
//
// The side that a thread moves along is the inner one, or without a reduction the outer. mN is its
// offset there in pattern N, and oN the offset of the thread's row.
#pragma once

#include "compiler/fuse/render.h"
#include "runtime/cuda/tiling.h"

// The kinds of code that instructions are written in.
typedef struct block {
    enum { BLOCK_TASK, BLOCK_ROW, BLOCK_LOOP } kind;
    int phase;
} block;

typedef struct author {
    writer w;
    cuda_variant variant;
    placement *places;
    block block;
} author;

static inline schedule schedule_of(const author *a) {
    return a->w.code->schedule;
}

static inline side moving_side(const author *a) {
    return schedule_of(a) == SCHEDULE_POINTWISE ? SIDE_OUTER : SIDE_INNER;
}

// How many values of a row a thread has.
static inline int row_lanes(const author *a) {
    return schedule_of(a) == SCHEDULE_COLUMNS ? a->variant.lanes : 1;
}

static inline bool is_apart(const author *a, int pattern) {
    return a->variant.is_ragged && !cuda_is_contiguous(a->w.code, a->variant, pattern);
}

static inline phrase reduction_of(const instruction *step) {
    return phrase_of("REDUCE_%s", reduction_name(step->op));
}

// blocks.c: straight-line code.
phrase cuda_value(const writer *w, int index);
bool cuda_moves_vectors(const author *a, const instruction *step);
void cuda_open_unrolled(author *a, char counter, int count);
void cuda_write_identity(author *a, const char *name, int index);
void cuda_write_block(author *a, block which);

// loops.c: everything after the task's own code.
void cuda_write_loops(author *a);

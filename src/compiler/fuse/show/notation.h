// What the printers write the same way at every level: numbers, loops and indices.
#pragma once

#include "compiler/fuse/plan.h"
#include "support/base/text.h"

// A loop nest. The kept axes come first, and are called i, or i0, i1 and so on if there are
// several. The reduced ones follow, and are called r in the same way.
typedef struct nest {
    int rank, kept_rank;
    const int64_t *sizes;
} nest;

void print_axis(text *out, nest loops, int axis);
// "for i < 4, r < 1024"
void print_ranges(text *out, nest loops);
// "[1024*i + r + 5]"
void print_index(text *out, nest loops, const int64_t *strides, int64_t offset);

// The fewest digits that read back as the same number: as the same float32, if `type` is that.
void print_number(text *out, compute_type type, host_value value);
// A result that has an input's name, as in `x = x + 1`, gets a prime: x'.
void print_argument_name(text *out, const wick_graph *graph, size_t index);
// A scalar that the host has without arithmetic.
void print_host_leaf(text *out, const signature *call, const scalar_step *leaf);

// By task: the number of its program, counting distinct ones in order of first use. The caller
// frees it. If memory runs out, it is NULL, and `out` has noted that.
int *number_programs(text *out, const plan *made);

// How a GPU shares out a product of a few rows with a matrix, and the work that is fused with it.
//
// The results have a short axis, along which the matrix stands still, and a long one, along which
// the rows do. Any others count whole products. A thread keeps a tile of M x N results, so that it
// loads an element of the matrix once for M of them, and works out one of a row once for N.
#pragma once

#include "runtime/cuda/tiling.h"

enum { PRODUCT_SLOTS = 16 }; // The pointers that a variant has a bit for.

// A record's flags count a block's tiles, and from this bit on, the cycles between its warps'
// turns.
enum { PRODUCT_GAP_SHIFT = 32 };

typedef union product_variant {
    struct {
        unsigned zero : 4; // Where every other variant has its lanes.
        unsigned lanes : 4;
        unsigned unroll : 4;
        unsigned teams : 7; // Of a block. A team's threads share a tile, and split its sums.
        unsigned m : 3;
        unsigned n : 4;
        unsigned short_axis : 5; // If `m` is above 1.
        bool is_wide : 1;
        // The pointers whose matrices are loaded before the previous kernel has ended.
        unsigned settled : PRODUCT_SLOTS;
        bool loops : 1;        // The sums take several rounds.
        bool has_one_step : 1; // A block has one tile, of one round.
        bool splits : 1;       // The sums are shared out in parts.
        unsigned resident : 4; // The blocks that a multiprocessor must have registers for.
    };
    uint64_t bits;
} product_variant;

bool cuda_is_product(const task *work);
tiling cuda_tile_product(const task *work);

static inline bool cuda_has_product(const section *part) {
    return part->variant != 0 && (product_variant){.bits = part->variant}.zero == 0;
}

static inline int long_axis(const program *code) {
    return code->outer_rank - 1;
}

// Whether it loads an element of a matrix: one that no other result on the long axis has.
static inline bool is_matrix_load(const program *code, const instruction *step) {
    return step->code == DO_LOAD && !is_indexed(step) && step->level == LEVEL_ELEMENT &&
           program_patterns(code)[step->pattern].strides[long_axis(code)] != STRIDE_ZERO;
}

// How many warps have a share of each sum.
static inline int warps_of_a_team(const program *code, product_variant variant) {
    enum { WARP_THREADS = 32 };
    const int threads =
        code->schedule == SCHEDULE_ROWS ? CUDA_THREADS / variant.teams : CUDA_THREADS;
    return threads > WARP_THREADS ? threads / WARP_THREADS : 1;
}

// The shared memory by which the warps' shares of a reduction reach the threads that finish it.
static inline size_t bytes_of_shares(const program *code, product_variant variant,
                                     const instruction *reduction) {
    const size_t shares = warps_of_a_team(code, variant) * variant.teams * variant.m * variant.n;
    return (shares * type_size(reduction->type) + 7) / 8 * 8;
}

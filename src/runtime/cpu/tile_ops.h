// The interpreter's instructions: loops of the vector layer over a tile of `count` elements.
//
// tile_ops.c is built for each instruction set and lane count. Tiles are padded to whole vectors.
#pragma once

#include "compiler/fuse/expr.h"

typedef void tile_function(void *out, const void *a, const void *b, const void *c, int count);

typedef struct tile_memory {
    // A stride of 1 or 0 has its own path.
    void (*load)(void *out, const void *from, int64_t stride, int count);
    void (*store)(void *to, int64_t stride, const void *values, int count);
    // By the type of the indices, which is TYPE_I32 or TYPE_I64.
    void (*load_indexed[2])(void *out, const void *from, int64_t stride, const void *indices,
                            int count);
    void (*store_indexed[2])(void *to, int64_t stride, const void *indices, const void *values,
                             const void *masks, int count);
} tile_memory;

// An accumulator has a partial result for each lane. `count` is in lanes, over as many as it takes.
typedef struct tile_reduction {
    void (*start)(void *accumulators, int count);
    void (*add_along)(void *accumulator, const void *values, int count); // All into the one.
    void (*add_down)(void *accumulators, const void *values, int count); // Each into its own lane.
    void (*scan_along)(void *out, void *carry, const void *values, int count);
    void (*across)(void *accumulator); // All lanes into the first.
    void (*finish)(void *out, const void *accumulators, int count);
    void (*save)(void *words, const void *accumulators, int count);
    void (*merge_saved)(void *accumulators, const void *words, int count);
} tile_reduction;

typedef struct tile_ops {
    int lanes;
    tile_function *primitives[PRIM_COUNT][TYPE_COUNT];
    tile_memory memory[DTYPE_COUNT];
    tile_reduction reductions[SCAN_LOG_ADD_EXP + 1][TYPE_COUNT];
    void (*fill_32)(void *out, uint32_t bits, int count);
} tile_ops;

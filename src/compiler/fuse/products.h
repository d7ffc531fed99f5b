// Products of a few rows with a matrix: see products.c.
#pragma once

#include "compiler/fuse/fusion.h"

static inline bool is_product(const expr *value) {
    return value->kind == EXPR_REDUCE && value->made_by == OP_vecdot;
}

// Marks the temporaries that products call for, before the first attempt.
void store_between_products(fusion *f, arena *memory);

// Whether the loops of `roots` may compute a reduction of fewer rows than theirs, again and again.
bool repeats_reduction(const fusion *f, const group *roots, const expr *reduction);

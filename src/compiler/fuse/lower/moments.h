// Means and variances, for the norms and the operators of variance.c.
#pragma once

#include "compiler/fuse/lower/lower.h"

// The variance is the biased one.
typedef struct moments {
    expr *mean, *variance;
} moments;

// These take two passes, or one if `x` is of halves and not empty.
moments moments_of(lowering *l, expr *x, const scope *over, bool is_of_halves);

// If the rows lie in memory as short runs, side by side with those of other rows, as the groups of
// a channels-last image do: takes the moments in two steps, of which the large one reads whole
// vectors. Otherwise both are NULL.
moments moments_by_runs(lowering *l, expr *x, const scope *over, bool is_of_halves);

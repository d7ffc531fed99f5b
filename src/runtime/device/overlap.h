// Checks a call's pointers: that each is usable, and that nothing written overlaps anything else.
#pragma once

#include "runtime/device/arguments.h"

// The written tensors, kept in order of address from one check to the next.
typedef struct overlap_checker {
    struct written_range *ranges;
    uintptr_t *furthest;  // By range: the largest end up to there. A last one is beyond all others.
    size_t count, latest; // The second is where the latest search ended.
    const bool *written;
} overlap_checker;

// `written` is by cell of the table.
void overlap_prepare(overlap_checker *checker, arena *memory, const argument_table *table,
                     const bool *written);

// The one overlap that a plan can honour is the very same tensor, twice at one position. That is
// recorded in `same_as`, and sets `out_must_replan`.
wick_status overlap_check(overlap_checker *checker, argument_table *table, bool *out_must_replan);

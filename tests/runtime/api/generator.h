// Seeded random formulas over three inputs a, b and c, with random shapes, strides and dtypes.
#pragma once

#include "runtime/api/harness.h"

enum { CASE_INPUTS = 3 };

typedef struct random_case {
    char formula[4096];
    uint64_t seed;
    struct {
        dtype dtype;
        shape shape;
        int64_t strides[WICK_MAX_RANK], offset, room;
    } inputs[CASE_INPUTS];
} random_case;

// An exact case keeps to small whole numbers, so that every order of evaluation gives the same
// values.
random_case random_case_of(uint64_t seed, bool is_exact);
// Its inputs, on the current device.
const wick_arg *random_case_inputs(const random_case *of);
// One of the steps that cases are made of, or NULL if each has fitted some inputs.
const char *random_step_that_never_fits(void);

// Whether the current device compiles its kernels, which is what takes a test's time.
bool device_compiles(void);
// WICK_TEST_CASES, for a longer search, or else `usual`.
uint64_t random_case_count(uint64_t usual);

// The rule for a right value: it is within torch.testing.assert_close's default tolerance of the
// expected one, or no further from the float64 result than twice the expected values' worst error.
#pragma once

#include "support/base/status.h"

typedef struct comparison {
    int64_t elements, wrong, not_finite; // The last is of the expected values.
    double got, expected;                // The first that is wrong.
} comparison;

// Adds to `sum`. The tensors are on `device`. With no `exact`, only the first half of the rule
// applies.
wick_status compare_tensors(wick_device *device, const DLTensor *got, const DLTensor *expected,
                            const DLTensor *exact, comparison *sum);

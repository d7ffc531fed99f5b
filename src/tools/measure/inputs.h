// Seeded inputs for a graph, with the dtypes, sizes and strides that its text declares.
#pragma once

#include "tools/measure/samples.h"

// What stands in for a type that is not declared, as in a formula.
typedef struct input_defaults {
    dtype dtype;
    shape shape;
    int64_t symbolic_size;
} input_defaults;

typedef struct input_set {
    size_t count;
    sample *samples; // Zeroed where the input is a number.
    wick_arg *args;  // The inputs, with room for the results after them.
} input_set;

// Signed values test more, but roots and logarithms need positive ones. So there are several
// choices of values, to try in turn until the results are finite.
enum { INPUT_CHOICES = 8 };

// `out` starts zeroed, and is to be released even if this fails.
wick_status inputs_create(input_set *out, const wick_graph *graph, wick_device *device,
                          const input_defaults *defaults, int choice);
wick_status inputs_widen(input_set *inputs); // Converts every float to double precision.
bool inputs_have_floats(const input_set *inputs);
void inputs_release(input_set *inputs); // Takes a zeroed one too.

// What can be wrong with a call's values. The host checks numbers before it launches anything, and
// kernels check the elements of tensors.
#pragma once

#include "compiler/fuse/primitive.h"
#include "compiler/graph/graph.h"

#include <math.h>

// The range that a number must be in, and what to say if it is not.
typedef struct demand {
    double least, most;
    bool or_not_finite;
    const char *subject; // A parameter's name, if the message should begin "'name' is 300, ".
    const char *fault;
    wick_reason reason;
} demand;

static inline demand is_true(const char *fault, wick_reason reason) {
    return (demand){.least = 1, .most = INFINITY, .fault = fault, .reason = reason};
}

typedef struct requirement {
    int step; // An expression's id, and in a plan, a step of the scalar code.
    const graph_node *node;
    demand demand;
} requirement;

wick_status demand_check(const demand *wanted, compute_type type, host_value number);
// Puts the operator and its line before the message.
void blame_node(const graph_node *node);

// A check of elements gives 0 if all is well, or one of these, or for a bad index an odd number:
// 62 bits of the index, above a 1.
typedef enum element_fault { FAULT_DIVISION = 2, FAULT_FILL = 4, FAULT_CHECK = 6 } element_fault;
#define FAULT_LARGEST_INDEX (((int64_t)1 << 61) - 1)

// Its first word is eager's whole message, which programs look for.
#define DIVISION_FAULT "ZeroDivisionError: an integer is divided by zero"

wick_status element_fault_status(int64_t found);

// An exact division of float32 takes a branch in each lane, which makes a small kernel bound by its
// arithmetic. The prelude has two that take none. Each corrects a product with the reciprocal by
// its remainder, and fails only for a dividend so tiny that the remainder is rounded. This file
// finds the divisions in which that cannot happen, or cannot show.
#include "runtime/cuda/source/codegen.h"

#include <math.h>
#include <string.h>

#define TINY 0x1p-100
enum { MOST_STEPS = 6 }; // That are followed from a division, in either direction.

static double magnitude_of_literal(const instruction *literal) {
    float value;
    memcpy(&value, &literal->bits, sizeof value);
    return fabsf(value);
}

// ---- A sigmoid's ----

// A bound on the magnitude of a value, where instruction `tiny` gives at most TINY.
static double bound_on(const codegen *g, int index, int tiny, int steps) {
    const instruction *step = step_at(g, index);
    if (index == tiny) return TINY;
    if (step->code == DO_LITERAL) return magnitude_of_literal(step);
    const bool is_product = is_primitive(step, PRIM_mul) || is_primitive(step, PRIM_fma);
    if (steps == 0 || !(is_product || is_primitive(step, PRIM_neg))) return INFINITY;
    double bounds[3] = {1, 1, 0};
    for (int i = 0; i < step->operand_count; i++)
        bounds[i] = bound_on(g, step->operands[i], tiny, steps - 1);
    return bounds[0] * bounds[1] + bounds[2];
}

// The divisor is 1 + exp(z). The dividend is never tiny, or else z is then too, and the divisor
// is 2.
static bool is_of_sigmoid(const codegen *g, const instruction *division) {
    const instruction *dividend = step_at(g, division->operands[0]);
    const instruction *sum = step_at(g, division->operands[1]);
    if (!is_primitive(sum, PRIM_add)) return false;
    const bool starts_with_one = step_at(g, sum->operands[0])->code == DO_LITERAL;
    const instruction *one = step_at(g, sum->operands[!starts_with_one]);
    const instruction *power = step_at(g, sum->operands[starts_with_one]);
    if (one->code != DO_LITERAL ||
        one->bits != host_value_bits((host_value){.real = 1}, TYPE_F32) ||
        !is_primitive(power, PRIM_exp))
        return false;
    if (dividend->code == DO_LITERAL) return magnitude_of_literal(dividend) > TINY;
    return bound_on(g, power->operands[0], division->operands[0], MOST_STEPS) < 0x1p-30;
}

// ---- A quantiser's ----

static bool rounds_to_float8(const instruction *step) {
    if (step->code == DO_STORE) return dtype_is_float8(step->storage);
    const float_format *format = step->code == DO_PRIMITIVE ? format_of_primitive(step->op) : NULL;
    return format && dtype_is_float8(format->dtype);
}

// Those that make nothing of an error in a tiny or a huge operand, but an error in such a result.
static bool passes_on(const instruction *step) {
    return is_primitive(step, PRIM_max) || is_primitive(step, PRIM_min) ||
           is_primitive(step, PRIM_abs) || is_primitive(step, PRIM_copysign) ||
           is_primitive(step, PRIM_round_f16) || is_primitive(step, PRIM_round_bf16);
}

static bool only_becomes_float8(const codegen *g, int index, int steps) {
    EACH_STEP(g, reader) {
        const instruction *step = step_at(g, reader);
        bool reads = false;
        for (int i = 0; i < step->operand_count; i++) reads |= step->operands[i] == index;
        if (!reads || rounds_to_float8(step)) continue;
        if (steps == 0 || !passes_on(step) || !only_becomes_float8(g, reader, steps - 1))
            return false;
    }
    return true;
}

// Most of that function's work is on the divisor, so it pays only if the lanes share one.
static bool is_of_quantiser(const codegen *g, int index) {
    const instruction *divisor = step_at(g, step_at(g, index)->operands[1]);
    const bool is_shared =
        cuda_lanes(g, divisor) == 1 || (divisor->is_uniform && !g->variant.is_ragged);
    return is_shared && only_becomes_float8(g, index, MOST_STEPS);
}

const char *cuda_branchless_division(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (!is_primitive(step, PRIM_div) || step->type != TYPE_F32) return NULL;
    if (is_of_sigmoid(g, step)) return "sigmoid_quotient";
    return is_of_quantiser(g, index) ? "float8_quotient" : NULL;
}

#include "runtime/cpu/lanes.h"

#include <math.h>

// Those that vector/scalar.h defines.
static bool has_scalar_form(const program *code, const instruction *step) {
    if (type_is_float(operand_type(code, step)))
        return step->op == PRIM_to_i64 && operand_type(code, step) == TYPE_F32;
    return step->op != PRIM_pow;
}

bool is_scalar(const program *code, const instruction *step) {
    if (!step->is_uniform || type_is_float(step->type)) return false;
    if (step->code == DO_PRIMITIVE) return has_scalar_form(code, step);
    return !is_reduction(step) && step->code != DO_SCAN && step->code != DO_END_LOOP;
}

bool needs_64_bit_lanes(const program *code) {
    EACH_INSTRUCTION(code, step) {
        if (step->code == DO_SCAN && step->op == SCAN_LOG_ADD_EXP) return true;
        if (type_size(step->type) == 8 && step->code != DO_END_LOOP && !is_scalar(code, step))
            return true;
    }
    return false;
}

bool is_local_to_loop(const program *code, int index) {
    const instruction *step = &code->instructions[index];
    // A fold's result belongs to the code round its own loop.
    const int last_start = step->code == DO_FOLD ? step->operands[0] - 1 : index;
    for (int i = last_start; i >= 0 && code->fold_count > 0; i--)
        if (code->instructions[i].code == DO_LOOP && code->instructions[i].slot >= index)
            return true;
    return false;
}

primitive combiner_of(const instruction *fold) {
    static const primitive combiners[] = {[WICK_SUM] = PRIM_add,
                                          [WICK_PRODUCT] = PRIM_mul,
                                          [WICK_MAX] = PRIM_max,
                                          [WICK_MIN] = PRIM_min};
    return combiners[fold->op];
}

uint64_t identity_bits(const instruction *fold) {
    const int64_t highest = fold->type == TYPE_I32 ? INT32_MAX : INT64_MAX;
    const double reals[] = {[WICK_PRODUCT] = 1, [WICK_MAX] = -INFINITY, [WICK_MIN] = INFINITY};
    const int64_t integers[] = {[WICK_PRODUCT] = 1, [WICK_MAX] = ~highest, [WICK_MIN] = highest};
    return host_value_bits(type_is_float(fold->type) ? (host_value){.real = reals[fold->op]}
                                                     : (host_value){.integer = integers[fold->op]},
                           fold->type);
}

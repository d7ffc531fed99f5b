// Cheaper ways to the same halves. A CPU rounds to bfloat16 in software, and in a chain of updates
// in place that is more work than the arithmetic.
//
// A value that has just been rounded is stored with no second rounding. And much of a rounding is
// for NaN, whose low bits could carry into its sign. But arithmetic only passes a NaN's bits on, or
// makes one whose lower half is 0, as a loaded bfloat16's is. Such a NaN is called short. Where all
// are short and only a store can show their bits, the store alone sees to them.
#include "runtime/cpu/source/codegen.h"

// Whether it neither makes a NaN with low bits, nor gives any sign of a NaN's bits.
static bool keeps_nans_short(const program *code, const instruction *step) {
    if (is_access(step)) return step->storage == DTYPE_BF16 || !type_is_float(step->type);
    if (step->code != DO_PRIMITIVE) return step->code == DO_INDEX;
    if (operand_type(code, step) != TYPE_F32)
        return !type_is_float(operand_type(code, step)) && !type_is_float(step->type);
    static const bool is_blind[PRIM_COUNT] = {
        [PRIM_add] = true, [PRIM_sub] = true,    [PRIM_mul] = true,       [PRIM_div] = true,
        [PRIM_fma] = true, [PRIM_sqrt] = true,   [PRIM_rsqrt] = true,     [PRIM_neg] = true,
        [PRIM_abs] = true, [PRIM_eq] = true,     [PRIM_ne] = true,        [PRIM_lt] = true,
        [PRIM_le] = true,  [PRIM_select] = true, [PRIM_round_bf16] = true};
    return is_blind[step->op];
}

// What is worked out before the loop over elements may be anything, and is made short as it enters.
bool cpu_has_short_nans(const program *code) {
    if (code->schedule != SCHEDULE_POINTWISE || code->total_count > 0) return false;
    bool rounds = false;
    EACH_INSTRUCTION(code, step) {
        if (step->level == LEVEL_ROW) return false;
        if (step->level == LEVEL_TASK) continue;
        if (!keeps_nans_short(code, step)) return false;
        rounds |= is_primitive(step, PRIM_round_bf16);
    }
    return rounds;
}

phrase cpu_shortened(const codegen *g, int index, phrase value) {
    const instruction *step = step_at(g, index);
    const bool enters = g->loop >= 0 && step->level == LEVEL_TASK && step->type == TYPE_F32;
    return g->has_short_nans && enters ? phrase_of("with_short_nans(%s)", value.text) : value;
}

bool cpu_write_short_rounding(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (!g->has_short_nans || step->level != LEVEL_ELEMENT || !is_primitive(step, PRIM_round_bf16))
        return false;
    write_line(&g->w, "%s = round_bf16_keeping_nans(%s);", cpu_definition(g, index).text,
               cpu_value(&g->w, step->operands[0]).text);
    return true;
}

bool cpu_stores_dithered_f16(const codegen *g, const instruction *step) {
    if (step->code != DO_STORE || step->storage != DTYPE_F16 || is_indexed(step)) return false;
    const instruction *source = step_at(g, step->operands[0]);
    return g->w.code->schedule == SCHEDULE_POINTWISE && source->level == LEVEL_ELEMENT &&
           is_primitive(source, PRIM_dither_f16) && operand_type(g->w.code, source) == TYPE_I32;
}

const char *cpu_stored_form(const codegen *g, const instruction *store, phrase *value) {
    const instruction *source = step_at(g, store->operands[0]);
    if (cpu_stores_dithered_f16(g, store))
        *value =
            phrase_of("unbounded_dither_f16(%s, %s)", cpu_value(&g->w, source->operands[0]).text,
                      cpu_value(&g->w, source->operands[1]).text);
    const bool is_rounded =
        is_primitive(source, PRIM_round_bf16) || is_primitive(source, PRIM_dither_bf16);
    if (store->storage != DTYPE_BF16 || !is_rounded || is_indexed(store))
        return storage_name(store->storage);
    if (g->has_short_nans) *value = phrase_of("with_usual_nans(%s)", value->text);
    return "upper_half";
}

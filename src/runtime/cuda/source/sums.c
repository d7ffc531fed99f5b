// Cheaper arithmetic for the kernels that sum their rows, as a norm's and a loss's do. With halves,
// they have only some thirty instructions for each element before those, and not the memory, limit
// them.
#include "runtime/cuda/source/codegen.h"
#include "runtime/cuda/source/products.h"

enum { MOST_STEPS = 512 }; // Of a program whose divisions are looked into.

static bool is_float_sum(const instruction *step) {
    const bool adds = step->code == DO_PARTIAL_SUM || (is_reduction(step) && step->op == WICK_SUM);
    return adds && type_is_float(step->type);
}

static bool has_row_sums(const program *code) {
    if (code->schedule != SCHEDULE_ROWS) return false;
    EACH_INSTRUCTION(code, step) if (is_float_sum(step)) return true;
    return false;
}

bool cuda_has_row_sums(const section *part) {
    return !cuda_has_product(part) && has_row_sums(part->code);
}

// Whether all that is stored of a value is also made from a sum. The last bits of such a result
// depend on the order of the additions anyway.
static bool is_stored_only_with_sums(const codegen *g, int index) {
    bool follows_value[MOST_STEPS] = {false}, follows_sum[MOST_STEPS] = {false};
    if (g->w.code->instruction_count > MOST_STEPS) return false;
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        follows_value[i] = i == index;
        follows_sum[i] = is_float_sum(step);
        for (int j = 0; j < step->operand_count; j++) {
            follows_value[i] |= follows_value[step->operands[j]];
            follows_sum[i] |= follows_sum[step->operands[j]];
        }
        if (!has_value(step) && follows_value[i] && !follows_sum[i]) return false;
    }
    return true;
}

static bool is_divided_by_row(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    return is_primitive(step, PRIM_div) && step->level == LEVEL_ELEMENT &&
           step_at(g, step->operands[1])->level != LEVEL_ELEMENT && has_row_sums(g->w.code) &&
           is_stored_only_with_sums(g, index);
}

bool cuda_write_beside_sum(codegen *g, const char *target, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const bool is_term = g->roles[index].is_running_term;
    if (step->type != TYPE_F32 || !(is_term || is_divided_by_row(g, index))) return false;
    const phrase first = cuda_value(w, step->operands[0]);
    if (is_term)
        write_line(w, "%s = exponential_term(%s);", target, first.text);
    else
        write_line(w, "%s = row_quotient(%s, %s);", target, first.text,
                   cuda_value(w, step->operands[1]).text);
    return true;
}

// A product need not be rounded before it is added. Only bands gain enough by that, and the sums of
// other kernels stay the same whether or not their terms were stored first.
bool cuda_add_product(codegen *g, const char *sum, const char *condition, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index), *term = step_at(g, step->operands[0]);
    if (w->code->partial_sum_count == 0 || g->has_waves || !is_float_sum(step) ||
        step->type != TYPE_F32 || !is_primitive(term, PRIM_mul) ||
        !cuda_is_in_block(g, step->operands[0]))
        return false;
    write_line(w, "if (%s) %s = fmaf(%s, %s, %s);", condition, sum,
               cuda_value(w, term->operands[0]).text, cuda_value(w, term->operands[1]).text, sum);
    return true;
}

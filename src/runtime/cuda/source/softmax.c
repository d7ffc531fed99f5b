// A row that is too long for registers is loaded again for each of its loops. But the two that
// begin a softmax, m = max(x) and s = sum(exp(x - m)), can be one: a thread sums about its largest
// value so far, and scales the sum down when that grows.
#include "runtime/cuda/source/loops.h"

static const instruction *operand_of(const codegen *g, const instruction *step, int which) {
    return step_at(g, step->operands[which]);
}

// The instruction that is m, if `sum` is s. Otherwise -1.
static int largest_for(const codegen *g, const instruction *sum) {
    if (sum->code != DO_REDUCE || sum->op != WICK_SUM) return -1;
    const instruction *power = operand_of(g, sum, 0);
    if (!is_primitive(power, PRIM_exp) || !is_primitive(operand_of(g, power, 0), PRIM_sub))
        return -1;
    const instruction *difference = operand_of(g, power, 0);
    const instruction *largest = operand_of(g, difference, 1);
    const bool fits = largest->code == DO_REDUCE && largest->op == WICK_MAX &&
                      largest->operands[0] == difference->operands[0];
    return fits ? difference->operands[1] : -1;
}

int cuda_running_sum(const codegen *g, int loop) {
    if (schedule_of(g) != SCHEDULE_ROWS || !g->variant.loops || g->w.code->scan_count > 0)
        return -1;
    int found = -1;
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        const bool ends_in_loop = step->code == DO_STORE || is_reduction(step);
        if (!ends_in_loop || !(g->places[i].runs_in >> (loop + 1) & 1)) continue;
        if (found >= 0 || largest_for(g, step) < 0) return -1;
        found = i;
    }
    return found;
}

// In a block of its own, where the sum reads the shift for the largest value. That is 0 until a
// value is above -inf.
static void write_round_of_sum(codegen *g, int sum, int largest) {
    writer *w = &g->w;
    const char *type = type_name(step_at(g, sum)->type);
    write_line(w, "const %s shift = v%d[0] == identity<REDUCE_max, %s>() ? 0 : v%d[0];", type,
               largest, type, largest);
    write_line(w, "{");
    write_line(w, "const %s v%d[1] = {shift};", type, largest);
    cuda_write_identity(g, "round", sum);
    role *const power = &g->roles[step_at(g, sum)->operands[0]];
    power->is_running_term = true;
    cuda_write_elements(g, step_at(g, sum)->phase);
    power->is_running_term = false;
    write_line(w, "v%d[0] = v%d[0] * exp_%s(before - shift) + round%d;", sum, sum, type, sum);
    write_line(w, "}");
}

static void write_round_of_both(codegen *g, int sum) {
    const int largest = largest_for(g, step_at(g, sum));
    write_line(&g->w, "const %s before = v%d[0];", type_name(step_at(g, sum)->type), largest);
    cuda_write_round(g, step_at(g, largest)->phase);
    write_round_of_sum(g, sum, largest);
}

static void write_across(codegen *g, int index) {
    write_line(&g->w, "v%d[0] = across<%s, FIRST, LAST>(v%d[0], shared);", index,
               reduction_of(step_at(g, index)).text, index);
}

void cuda_write_running_sum(codegen *g, int sum) {
    writer *w = &g->w;
    const int largest = largest_for(g, step_at(g, sum)), loop = step_at(g, largest)->phase;
    const char *type = type_name(step_at(g, sum)->type);
    cuda_write_accumulators(g, loop);
    cuda_write_accumulators(g, loop + 1);
    cuda_write_rounds(g, write_round_of_both, sum);
    write_line(w, "const %s own%d = v%d[0];", type, largest, largest);
    EACH_REDUCTION(g, loop, i) write_across(g, i);
    write_line(w, "v%d[0] *= exp_%s(own%d - v%d[0]);", sum, type, largest, largest);
    write_across(g, sum);
}

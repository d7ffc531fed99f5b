// An exact division of float32 takes a branch, so the lanes of a vector could not overlap. Here a
// vector's quotients are worked out together, with one branch for them all: see `divide` in the
// prelude. That comes before the wave's loop over lanes, which then reads them from qN.
#include "runtime/cuda/source/codegen.h"

static bool is_shared_by_lanes(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    return cuda_lanes(g, step) == 1 || (step->is_uniform && !g->variant.is_ragged);
}

bool cuda_divides_vectors(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    return is_primitive(step, PRIM_div) && step->type == TYPE_F32 && cuda_lanes(g, step) > 1;
}

// Marks the steps of the wave's loop that the division needs, back to the divisions before it.
static void find_needed(codegen *g, int division, int wave) {
    EACH_STEP(g, i) g->roles[i].feeds_division = false;
    for (int i = division; i >= 0; i--) {
        const instruction *step = step_at(g, i);
        if (i != division && (!g->roles[i].feeds_division || cuda_divides_vectors(g, i))) continue;
        for (int k = 0; k < step->operand_count; k++)
            g->roles[step->operands[k]].feeds_division =
                cuda_runs_for_each_lane(g, step->operands[k], wave);
    }
}

// The operands' steps are written here and again in the wave's loop. They have no effects, so the
// compiler keeps one copy.
static void write_division(codegen *g, int index, int wave) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const int lanes = cuda_lanes(g, step);
    write_line(w, "f32 q%d[%d];", index, lanes);
    write_line(w, "{");
    write_line(w, "f32 dividends[%d], divisors[%d];", lanes, lanes);
    cuda_open_unrolled(g, 'k', lanes);
    find_needed(g, index, wave);
    EACH_STEP(g, i) if (g->roles[i].feeds_division) cuda_write_step(g, i);
    write_line(w, "dividends[k] = %s;", cuda_value(w, step->operands[0]).text);
    write_line(w, "divisors[k] = %s;", cuda_value(w, step->operands[1]).text);
    write_line(w, "}");
    write_line(w, "divide<%d>(q%d, dividends, divisors);", is_shared_by_lanes(g, step->operands[1]),
               index);
    write_line(w, "}");
}

void cuda_write_divisions(codegen *g, int wave) {
    EACH_STEP(g, i)
    if (cuda_runs_for_each_lane(g, i, wave) && cuda_divides_vectors(g, i))
        write_division(g, i, wave);
}

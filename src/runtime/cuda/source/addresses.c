// Where a thread finds a value: among its variables, or in memory.
#include "runtime/cuda/source/codegen.h"

level cuda_level(const codegen *g, const instruction *step) {
    return schedule_of(g) == SCHEDULE_POINTWISE && step->level == LEVEL_ROW ? LEVEL_ELEMENT
                                                                            : step->level;
}

int cuda_lanes(const codegen *g, const instruction *step) {
    const level own = cuda_level(g, step);
    if (own == LEVEL_TASK || (g->has_waves && step->is_uniform && !g->variant.is_ragged)) return 1;
    return own == LEVEL_ROW ? row_lanes(g) : g->variant.lanes;
}

bool cuda_is_reversed(const codegen *g, const instruction *step) {
    const program *code = g->w.code;
    return g->variant.reverses && is_affine_access(step) &&
           program_patterns(code)[step->pattern].strides[vector_axis(code)] == STRIDE_GIVEN;
}

lane_layout cuda_layout(const codegen *g, const instruction *step) {
    const program *code = g->w.code;
    if (cuda_level(g, step) == LEVEL_ELEMENT && is_apart(g, step->pattern)) return LANES_APART;
    if (cuda_lanes(g, step) == 1) return LANES_SAME;
    if (cuda_is_contiguous(code, g->variant, step->pattern) || cuda_is_reversed(g, step))
        return LANES_CONTIGUOUS;
    const bool moves =
        program_patterns(code)[step->pattern].strides[vector_axis(code)] != STRIDE_ZERO;
    return moves || step->code == DO_STORE ? LANES_STRIDED : LANES_SAME;
}

bool cuda_moves_vectors(const codegen *g, const instruction *step) {
    return is_affine_access(step) && cuda_layout(g, step) == LANES_CONTIGUOUS;
}

bool cuda_has_one_index(const codegen *g, const instruction *step) {
    return is_indexed(step) && cuda_lanes(g, step_at(g, index_operand(step))) == 1 &&
           cuda_layout(g, step) != LANES_APART;
}

phrase cuda_offset(const codegen *g, const instruction *step) {
    const program *code = g->w.code;
    const bool has_row =
        schedule_of(g) != SCHEDULE_POINTWISE && pattern_moves_on(code, step->pattern, SIDE_OUTER);
    const bool moves = pattern_moves_on(code, step->pattern, moving_side(g));
    return phrase_of("%s + %s%s", has_row ? phrase_of("o%d", step->pattern).text : "0",
                     moves ? phrase_of("m%d[u]", step->pattern).text : "0",
                     moves && is_apart(g, step->pattern) ? "[k]" : "");
}

phrase cuda_element(const codegen *g, const instruction *step) {
    return phrase_of("p%d + (%s)", step->slot, cuda_offset(g, step).text);
}

phrase cuda_lane_stride(const codegen *g, const instruction *step) {
    return stride_phrase(&g->w, step->pattern, vector_axis(g->w.code));
}

const char *cuda_span(const codegen *g) {
    return g->region.kind == REGION_LOOP && g->variant.has_tail ? "span[u]" : "V";
}

bool cuda_is_array(const codegen *g, int index) {
    if (g->roles[index].outlives_its_step) return true;
    return step_at(g, index)->level == LEVEL_ELEMENT &&
           (g->places[index].read_in & ~g->places[index].runs_in);
}

// The fold's loop in which the value is declared. That is where the instruction runs, but for a
// counter, which belongs to its own loop, and a fold, which outlasts its loop.
static int scope_of(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (step->code == DO_LOOP) return index;
    return g->roles[step->code == DO_FOLD ? step->operands[0] : index].loop;
}

// Which of its block's vectors is meant.
static const char *vector_of(const codegen *g, int index) {
    const int loop = scope_of(g, index);
    if (loop != NO_LOOP) return g->roles[loop].rounds > 1 ? "t" : "0";
    return cuda_level(g, step_at(g, index)) == LEVEL_ELEMENT ? "u" : "0";
}

phrase cuda_value(const writer *w, int index) {
    const codegen *g = (const codegen *)w;
    const instruction *step = step_at(g, index);
    const char *lane = cuda_lanes(g, step) > 1 ? "k" : "0", *type = type_name(step->type);
    if (step->code == DO_INDEX)
        return phrase_of("(%s)(%s + %s * %s)", type, cuda_element(g, step).text,
                         cuda_layout(g, step) == LANES_APART ? "0" : lane,
                         cuda_lane_stride(g, step).text);
    const bool is_in_team = g->loop != NO_LOOP && step_at(g, g->loop)->code == DO_END_LOOP;
    if (is_in_team && scope_of(g, index) == g->roles[g->loop].loop)
        return phrase_of("x%d[t]", index);
    if (step->code == DO_LOAD && cuda_is_widened(g->variant, step))
        return phrase_of("(%s)r%d[u].get(%s * %d + %d)", type, step->first_member, lane,
                         step->members, step->member);
    if (is_packed(g, step))
        return phrase_of("(%s)r%d[%s].get(%s)", type, index, vector_of(g, index),
                         cuda_layout(g, step) == LANES_SAME ? "0" : lane);
    if (cuda_level(g, step) != LEVEL_ELEMENT && scope_of(g, index) == NO_LOOP)
        return phrase_of("v%d[%s]", index, lane);
    return cuda_is_array(g, index) ? phrase_of("v%d[%s][%s]", index, vector_of(g, index), lane)
                                   : phrase_of("v%d", index);
}

#include "runtime/cpu/source/codegen.h"

// ---- Names ----

phrase cpu_point(const codegen *g) {
    return g->vector ? phrase_of("(j + %d)", g->vector * g->lanes) : phrase_of("j");
}

// What belongs to a row is an array in a pipeline, with an entry for each stage.
phrase cpu_of_row(const codegen *g, char letter, int number) {
    return g->pipelines ? phrase_of("%c%d[%d]", letter, number, g->stage)
                        : phrase_of("%c%d", letter, number);
}

static phrase variable_of(const codegen *g, int index) {
    if (holds_row_value(g, index)) return cpu_of_row(g, 'v', index);
    return step_at(g, index)->level == LEVEL_ELEMENT && g->vector && !is_shared(g, index)
               ? phrase_of("v%d_%d", index, g->vector)
               : phrase_of("v%d", index);
}

phrase cpu_type(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    return phrase_of("%s%s", is_scalar(g->w.code, step) ? "" : "v", type_name(step->type));
}

phrase cpu_definition(const codegen *g, int index) {
    if (g->pipelines && holds_row_value(g, index)) return variable_of(g, index);
    return phrase_of("const %s %s", cpu_type(g, index).text, variable_of(g, index).text);
}

static phrase spill_address(const codegen *g, int index) {
    const spill_slot *own = &g->spills[index];
    if (is_kept_column(g, index))
        return phrase_of("(%s *)(scratch + %d) + column + %s", type_name(step_at(g, index)->type),
                         (int)own->value, cpu_point(g).text);
    const phrase turn =
        phrase_of(" + (u64)(outer_at - %d) %% %d * %d", g->stage, own->depth, (int)own->pitch);
    return phrase_of("(%s *)(scratch + %d%s) + k + %s", type_name(step_at(g, index)->type),
                     (int)own->value, own->depth > 1 ? turn.text : "", cpu_point(g).text);
}

static bool is_spilled(const codegen *g, int index) {
    return g->spills[index].value >= 0 && !(g->flattens && g->loop < 0);
}

static bool is_in_variable(const codegen *g, int index) {
    const bool is_fresh = g->loop >= 0 && !is_reduction(step_at(g, index)) && runs_here(g, index);
    return is_fresh || !is_spilled(g, index);
}

// Where rows are flattened, the lanes of a vector come from several, and so share nothing.
static bool is_spilled_as_scalar(const codegen *g, int index) {
    return is_scalar(g->w.code, step_at(g, index)) && !g->flattens;
}

phrase cpu_scalar(const codegen *g, int index) {
    if (!is_in_variable(g, index)) return phrase_of("*(%s)", spill_address(g, index).text);
    return phrase_of("%s%s", variable_of(g, index).text,
                     is_scalar(g->w.code, step_at(g, index)) ? "" : "[0]");
}

phrase cpu_value(const writer *w, int index) {
    const codegen *g = (const codegen *)w;
    const instruction *step = step_at(g, index);
    const char *type = type_name(step->type);
    if (!is_in_variable(g, index) && !is_spilled_as_scalar(g, index))
        return phrase_of("load_%s(%s, LANES)", type, spill_address(g, index).text);
    if (is_scalar(w->code, step)) return phrase_of("splat_%s(%s)", type, cpu_scalar(g, index).text);
    return cpu_shortened(g, index, variable_of(g, index));
}

// In a pipeline, the points after these still hold what a later stage has to read.
void cpu_spill(codegen *g, int index) {
    if (!is_spilled(g, index)) return;
    const instruction *step = step_at(g, index);
    const char *type = type_name(step->type);
    const phrase place = spill_address(g, index), variable = variable_of(g, index);
    if (is_spilled_as_scalar(g, index))
        write_line(&g->w, "*(%s) = %s;", place.text, variable.text);
    else if (is_scalar(g->w.code, step))
        write_line(&g->w, "store_%s(%s, splat_%s(%s), LANES);", type, place.text, type,
                   variable.text);
    else
        write_line(&g->w, "store_%s(%s, %s, %s);", type, place.text, variable.text,
                   g->pipelines ? "count" : "LANES");
}

// In a pipeline, several stages may each run a scan.
phrase cpu_accumulator(const codegen *g, int index) {
    const int64_t offset = g->spills[index].accumulator;
    if (offset < 0 && step_at(g, index)->code == DO_SCAN)
        return phrase_of("carry%d_%d", index, g->stage);
    if (offset < 0) return phrase_of("sum%d", index);
    return phrase_of("((accumulator_%s *)(scratch + %d))[j / LANES + %d]",
                     reduction_of(step_at(g, index)).text, (int)offset, g->vector);
}

// ---- Instructions ----

static bool sums_in_runs(const codegen *g, const instruction *step) {
    return is_reduction(step) && g->w.code->schedule == SCHEDULE_ROWS && step->op == WICK_SUM &&
           step->type == TYPE_F32;
}

void cpu_start_strip(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (sums_in_runs(g, step)) write_line(&g->w, "vf32 run%d = start_run();", index);
    cpu_start_stream(g, index);
}

// A loop's unrolled vectors are one run of a sum.
static void write_accumulation(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    const phrase sum = cpu_accumulator(g, index), value = cpu_value(&g->w, step->operands[0]);
    if (sums_in_runs(g, step))
        write_line(&g->w, "%s = accumulate_run(%s, &run%d, %s, count, %s);", sum.text, sum.text,
                   index, value.text,
                   g->vectors == UNROLLED_VECTORS
                       ? phrase_of("%d == RUN_VECTORS", g->vector + 1).text
                       : phrase_of("ends_run(%s, n)", cpu_point(g).text).text);
    else
        write_line(&g->w, "%s = accumulate_%s(%s, %s, count);", sum.text, reduction_of(step).text,
                   sum.text, value.text);
}

static void write_scan(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const phrase kind = reduction_of(step), carry = cpu_accumulator(g, index);
    const phrase target = cpu_definition(g, index), value = cpu_value(w, step->operands[0]);
    if (w->code->schedule == SCHEDULE_ROWS)
        return write_line(w, "%s = scan_%s(&%s, %s);", target.text, kind.text, carry.text,
                          value.text);
    write_accumulation(g, index);
    write_line(w, "%s = finish_%s(%s);", target.text, kind.text, carry.text);
}

// A cast of a scalar to float32 is here too, as the scalar may be too wide for any vector.
static bool is_computed_as_scalar(const codegen *g, const instruction *step) {
    return is_scalar(g->w.code, step) || (step->code == DO_PRIMITIVE && step->op == PRIM_to_f32 &&
                                          is_scalar(g->w.code, step_at(g, step->operands[0])));
}

static void write_scalar_computation(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const phrase target = cpu_definition(g, index);
    if (step->code == DO_LITERAL)
        return write_line(w, "%s = 0x%llxULL;", target.text, (unsigned long long)step->bits);
    if (step->code == DO_COMMON) return write_line(w, "%s = common[%d];", target.text, step->slot);
    if (step->code == DO_PARAMETER)
        return write_line(w, "%s = record[%d];", target.text, w->at.parameters + step->slot);
    phrase operands[3] = {0};
    for (int i = 0; i < step->operand_count; i++) operands[i] = cpu_scalar(g, step->operands[i]);
    const bool is_float = type_is_float(step->type);
    write_line(w, "%s = %sscalar_%s_%s(%s%s%s%s%s)%s;", target.text, is_float ? "splat_f32(" : "",
               primitive_name(step->op), type_name(operand_type(w->code, step)), operands[0].text,
               step->operand_count > 1 ? ", " : "", operands[1].text,
               step->operand_count > 2 ? ", " : "", operands[2].text, is_float ? ")" : "");
}

static void write_value(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (step->code == DO_LOAD || step->code == DO_INDEX)
        cpu_write_load(g, index);
    else if (step->code == DO_SCAN)
        write_scan(g, index);
    else if (is_computed_as_scalar(g, step))
        write_scalar_computation(g, index);
    else if (!cpu_write_short_rounding(g, index))
        write_computation(&g->w, cpu_definition(g, index).text, index);
    cpu_spill(g, index);
}

void cpu_write_step(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (step->code == DO_LOOP) return cpu_open_loop(g, index);
    if (step->code == DO_END_LOOP) return cpu_close_loop(g, step->operands[0]);
    EACH_VECTOR(g) {
        if (g->loop >= 0 && step->level == LEVEL_ROW && !is_reduction(step))
            cpu_spill(g, index);
        else if (step->code == DO_STORE)
            cpu_write_store(g, index);
        else if (step->code == DO_PARTIAL_SUM)
            cpu_write_partial_sum(g, index);
        else if (is_reduction(step))
            write_accumulation(g, index);
        else if (step->code == DO_FOLD)
            cpu_write_fold(g, index);
        else if (g->vector == 0 || !is_shared(g, index))
            write_value(g, index);
    }
}

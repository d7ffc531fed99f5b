#include "runtime/cpu/source/codegen.h"

// ---- Names ----

// The point of the strip that lane 0 is at.
static phrase point_of(const codegen *g) {
    return g->vector ? phrase_of("(j + %d)", g->vector * g->lanes) : phrase_of("j");
}

// What belongs to a row is an array in a pipeline, with an entry for each stage.
static phrase of_row(const codegen *g, char letter, int number) {
    return g->pipelines ? phrase_of("%c%d[%d]", letter, number, g->stage)
                        : phrase_of("%c%d", letter, number);
}

static phrase variable_of(const codegen *g, int index) {
    const level own = step_at(g, index)->level;
    if (own == LEVEL_ROW) return of_row(g, 'v', index);
    return own == LEVEL_ELEMENT && g->vector ? phrase_of("v%d_%d", index, g->vector)
                                             : phrase_of("v%d", index);
}

phrase cpu_definition(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (g->pipelines && step->level == LEVEL_ROW) return variable_of(g, index);
    return phrase_of("const v%s %s", type_name(step->type), variable_of(g, index).text);
}

static phrase spill_address(const codegen *g, int index) {
    const spill_slot *own = &g->spills[index];
    const phrase turn =
        phrase_of(" + (u64)(outer_at - %d) %% %d * %d", g->stage, own->depth, (int)own->pitch);
    return phrase_of("(%s *)(scratch + %d%s) + k + %s", type_name(step_at(g, index)->type),
                     (int)own->value, own->depth > 1 ? turn.text : "", point_of(g).text);
}

static bool is_spilled(const codegen *g, int index) {
    return g->spills[index].value >= 0 && !(g->flattens && g->loop < 0);
}

phrase cpu_value(const writer *w, int index) {
    const codegen *g = (const codegen *)w;
    const instruction *step = step_at(g, index);
    const bool is_fresh = g->loop >= 0 && !is_reduction(step) && runs_here(g, index);
    if (is_fresh || !is_spilled(g, index)) return variable_of(g, index);
    return phrase_of("load_%s(%s, LANES)", type_name(step->type), spill_address(g, index).text);
}

// In a pipeline, the points after these still hold what a later stage has to read.
void cpu_spill(codegen *g, int index) {
    if (is_spilled(g, index))
        write_line(&g->w, "store_%s(%s, %s, %s);", type_name(step_at(g, index)->type),
                   spill_address(g, index).text, variable_of(g, index).text,
                   g->pipelines ? "count" : "LANES");
}

phrase cpu_accumulator(const codegen *g, int index) {
    const int64_t offset = g->spills[index].accumulator;
    if (offset < 0) return phrase_of("sum%d", index);
    return phrase_of("((accumulator_%s *)(scratch + %d))[j / LANES + %d]",
                     reduction_of(step_at(g, index)).text, (int)offset, g->vector);
}

// ---- Memory ----

static stride_kind lane_stride_kind(const codegen *g, const instruction *step) {
    return program_patterns(g->w.code)[step->pattern].strides[vector_axis(g->w.code)];
}

static phrase lane_stride(const codegen *g, const instruction *step) {
    return step->members ? phrase_of("%d", step->members)
                         : stride_phrase(&g->w, step->pattern, vector_axis(g->w.code));
}

// The element that lane 0 is at.
static phrase element_of(const codegen *g, const instruction *step) {
    const program *code = g->w.code;
    const int pattern = step->pattern;
    const bool outer = pattern_moves_on(code, pattern, SIDE_OUTER),
               inner = pattern_moves_on(code, pattern, SIDE_INNER);
    const phrase along = phrase_of(" + %s * %s", point_of(g).text, lane_stride(g, step).text);
    return phrase_of("p%d%s%s%s", step->slot,
                     outer ? phrase_of(" + %s", of_row(g, 'o', pattern).text).text : "",
                     inner ? phrase_of(" + i%d", pattern).text : "",
                     lane_stride_kind(g, step) ? along.text : "");
}

// Every lane must hold its value, though the code around it has a `count` of 1.
static bool is_uniform(const codegen *g, const instruction *step) {
    return step->level == LEVEL_TASK ||
           (step->level == LEVEL_ROW && g->w.code->schedule != SCHEDULE_COLUMNS);
}

static void write_load(codegen *g, const char *target, const instruction *step) {
    writer *w = &g->w;
    const phrase place = element_of(g, step), stride = lane_stride(g, step);
    const char *storage = storage_name(step->storage);
    if (step->code == DO_INDEX)
        write_line(w, "%s = splat_i64(%s) + iota_i64() * %s;", target, place.text, stride.text);
    else if (is_indexed(step))
        write_line(w, "%s = load_indexed_%s(%s, %s, %s);", target, storage, place.text,
                   cpu_value(w, step->operands[0]).text, is_uniform(g, step) ? "LANES" : "count");
    else if (step->type != type_of_dtype(step->storage))
        write_line(w, "%s = splat_f32((f32)*(const %s *)p%d);", target, storage, step->slot);
    else if (lane_stride_kind(g, step) == STRIDE_ZERO)
        write_line(w, "%s = broadcast_%s(%s);", target, storage, place.text);
    else if (lane_stride_kind(g, step) == STRIDE_ONE)
        write_line(w, "%s = load_%s(%s, count);", target, storage, place.text);
    else if (step->members && g->vectors > 0)
        write_line(w, "%s = load_interleaved_%s(%s, %d, %d);", target, storage,
                   element_of(g, step_at(g, step->first_member)).text, step->members, step->member);
    else
        write_line(w, "%s = load_strided_%s(%s, %s, count);", target, storage, place.text,
                   stride.text);
}

// An update has its lines in the cache already, so it gains nothing from going past it.
bool cpu_can_stream(const codegen *g, const instruction *step) {
    return step->code == DO_STORE && !step->updates && step->level == LEVEL_ELEMENT &&
           (lane_stride_kind(g, step) == STRIDE_ONE || step->members);
}

static bool sums_in_runs(const codegen *g, const instruction *step) {
    return is_reduction(step) && g->w.code->schedule == SCHEDULE_ROWS && step->op == WICK_SUM &&
           step->type == TYPE_F32;
}

void cpu_start_strip(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (sums_in_runs(g, step)) write_line(&g->w, "vf32 run%d = start_run();", index);
    if (cpu_can_stream(g, step) && step->member == 0)
        write_line(&g->w, "const int streams%d = streams && (u64)(%s) %% %d == 0;", index,
                   element_of(g, step).text, g->lanes * dtypes[step->storage].size);
}

// The last of a set of interleaved stores writes for them all.
static void write_interleaved_store(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    int steps[PROGRAM_MAX_MEMBERS] = {0}, last = 0;
    EACH_STEP(g, i)
    if (step_at(g, i)->members && step_at(g, i)->first_member == step->first_member)
        last = steps[step_at(g, i)->member] = i;
    if (index != last) return;
    write_line(&g->w, "store_interleaved_%s(%s, %d, %s, (const v%s[]){",
               storage_name(step->storage), element_of(g, step_at(g, steps[0])).text, step->members,
               cpu_can_stream(g, step) ? phrase_of("streams%d", steps[0]).text : "0",
               type_name(step->type));
    for (int member = 0; member < step->members; member++)
        write_line(&g->w, "%s,", cpu_value(&g->w, step_at(g, steps[member])->operands[0]).text);
    write_line(&g->w, "});");
}

static void write_store(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const phrase place = element_of(g, step), value = cpu_value(w, step->operands[0]);
    const char *storage = storage_name(step->storage);
    if (g->vectors > 0 && step->members) {
        write_interleaved_store(g, index);
    } else if (g->vectors > 0 && cpu_can_stream(g, step)) {
        write_line(w, "if (streams%d) stream_%s(%s, %s);", index, storage, place.text, value.text);
        write_line(w, "else store_%s(%s, %s, count);", storage, place.text, value.text);
    } else if (lane_stride_kind(g, step) == STRIDE_GIVEN) {
        write_line(w, "store_strided_%s(%s, %s, %s, count);", storage, place.text,
                   lane_stride(g, step).text, value.text);
    } else {
        write_line(w, "store_%s(%s, %s, count);", storage, place.text, value.text);
    }
}

// Each line is asked for once, by the first loop that reads it. Columns fetch the strip below, and
// everything else what lies ahead.
void cpu_write_prefetch(codegen *g, int index) {
    const program *code = g->w.code;
    const instruction *step = step_at(g, index);
    const bool has_read = g->pipelines && g->places[index].runs_in % (1U << g->loop) != 0;
    if (!is_access(step) || step->level != LEVEL_ELEMENT || has_read || step->member > 0 ||
        cpu_can_stream(g, step))
        return;
    const int size = dtypes[step->storage].size, last = code->rank - 1;
    const phrase place = element_of(g, step);
    if (lane_stride_kind(g, step) == STRIDE_GIVEN)
        return write_line(&g->w, "prefetch_strided(%s, %s * %d, %d);", place.text,
                          lane_stride(g, step).text, size, PREFETCH_BYTES);
    if (step->code != DO_LOAD || lane_stride_kind(g, step) == STRIDE_ZERO ||
        g->vector * g->lanes * size % CACHE_LINE != 0)
        return;
    if (code->schedule != SCHEDULE_COLUMNS)
        write_line(&g->w, "PREFETCH(%s, %d);", place.text, PREFETCH_BYTES);
    else if (program_patterns(code)[step->pattern].strides[last] != STRIDE_ZERO)
        write_line(&g->w, "PREFETCH(%s, %s * %d);", place.text,
                   stride_phrase(&g->w, step->pattern, last).text, size);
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
                       : phrase_of("ends_run(%s, n)", point_of(g).text).text);
    else
        write_line(&g->w, "%s = accumulate_%s(%s, %s, count);", sum.text, reduction_of(step).text,
                   sum.text, value.text);
}

void cpu_write_step(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (g->loop >= 0 && step->level == LEVEL_ROW && !is_reduction(step)) {
        cpu_spill(g, index);
    } else if (step->code == DO_STORE) {
        write_store(g, index);
    } else if (is_reduction(step)) {
        write_accumulation(g, index);
    } else {
        if (step->code == DO_LOAD || step->code == DO_INDEX)
            write_load(g, cpu_definition(g, index).text, step);
        else
            write_computation(&g->w, cpu_definition(g, index).text, index);
        cpu_spill(g, index);
    }
}

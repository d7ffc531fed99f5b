#include "runtime/cpu/source/author.h"

// ---- Names ----

// The point of the strip that lane 0 is at.
static phrase point_of(const author *a) {
    return a->vector ? phrase_of("(j + %d)", a->vector * a->lanes) : phrase_of("j");
}

// What belongs to a row is an array in a pipeline, with an entry for each stage.
static phrase of_row(const author *a, char letter, int number) {
    return a->pipelines ? phrase_of("%c%d[%d]", letter, number, a->stage)
                        : phrase_of("%c%d", letter, number);
}

static phrase variable_of(const author *a, int index) {
    const level own = step_at(a, index)->level;
    if (own == LEVEL_ROW) return of_row(a, 'v', index);
    return own == LEVEL_ELEMENT && a->vector ? phrase_of("v%d_%d", index, a->vector)
                                             : phrase_of("v%d", index);
}

phrase cpu_definition(const author *a, int index) {
    const instruction *step = step_at(a, index);
    if (a->pipelines && step->level == LEVEL_ROW) return variable_of(a, index);
    return phrase_of("const v%s %s", type_name(step->type), variable_of(a, index).text);
}

static phrase home_of(const author *a, int index) {
    const home *own = &a->homes[index];
    const phrase turn =
        phrase_of(" + (u64)(outer_at - %d) %% %d * %d", a->stage, own->depth, (int)own->pitch);
    return phrase_of("(%s *)(scratch + %d%s) + k + %s", type_name(step_at(a, index)->type),
                     (int)own->value, own->depth > 1 ? turn.text : "", point_of(a).text);
}

static bool is_at_home(const author *a, int index) {
    return a->homes[index].value >= 0 && !(a->flattens && a->loop < 0);
}

phrase cpu_value(const writer *w, int index) {
    const author *a = (const author *)w;
    const instruction *step = step_at(a, index);
    const bool is_fresh = a->loop >= 0 && !is_reduction(step) && runs_here(a, index);
    if (is_fresh || !is_at_home(a, index)) return variable_of(a, index);
    return phrase_of("load_%s(%s, LANES)", type_name(step->type), home_of(a, index).text);
}

// In a pipeline, the points after these still hold what a later stage has to read.
void cpu_keep_value(author *a, int index) {
    if (is_at_home(a, index))
        write_line(&a->w, "store_%s(%s, %s, %s);", type_name(step_at(a, index)->type),
                   home_of(a, index).text, variable_of(a, index).text,
                   a->pipelines ? "count" : "LANES");
}

phrase cpu_accumulator(const author *a, int index) {
    const int64_t offset = a->homes[index].accumulator;
    if (offset < 0) return phrase_of("sum%d", index);
    return phrase_of("((accumulator_%s *)(scratch + %d))[j / LANES + %d]",
                     reduction_of(step_at(a, index)).text, (int)offset, a->vector);
}

// ---- Memory ----

static stride_kind lane_stride_kind(const author *a, const instruction *step) {
    return program_patterns(a->w.code)[step->pattern].strides[vector_axis(a->w.code)];
}

static phrase lane_stride(const author *a, const instruction *step) {
    return step->members ? phrase_of("%d", step->members)
                         : stride_phrase(&a->w, step->pattern, vector_axis(a->w.code));
}

// The element that lane 0 is at.
static phrase element_of(const author *a, const instruction *step) {
    const program *code = a->w.code;
    const int pattern = step->pattern;
    const bool outer = pattern_moves_on(code, pattern, SIDE_OUTER),
               inner = pattern_moves_on(code, pattern, SIDE_INNER);
    const phrase along = phrase_of(" + %s * %s", point_of(a).text, lane_stride(a, step).text);
    return phrase_of("p%d%s%s%s", step->slot,
                     outer ? phrase_of(" + %s", of_row(a, 'o', pattern).text).text : "",
                     inner ? phrase_of(" + i%d", pattern).text : "",
                     lane_stride_kind(a, step) ? along.text : "");
}

// Every lane must hold its value, though the code around it has a `count` of 1.
static bool is_uniform(const author *a, const instruction *step) {
    return step->level == LEVEL_TASK ||
           (step->level == LEVEL_ROW && a->w.code->schedule != SCHEDULE_COLUMNS);
}

static void write_load(author *a, const char *target, const instruction *step) {
    writer *w = &a->w;
    const phrase place = element_of(a, step), stride = lane_stride(a, step);
    const char *storage = storage_name(step->storage);
    if (step->code == DO_INDEX)
        write_line(w, "%s = splat_i64(%s) + iota_i64() * %s;", target, place.text, stride.text);
    else if (is_indexed(step))
        write_line(w, "%s = load_indexed_%s(%s, %s, %s);", target, storage, place.text,
                   cpu_value(w, step->operands[0]).text, is_uniform(a, step) ? "LANES" : "count");
    else if (step->type != type_of_dtype(step->storage))
        write_line(w, "%s = splat_f32((f32)*(const %s *)p%d);", target, storage, step->slot);
    else if (lane_stride_kind(a, step) == STRIDE_ZERO)
        write_line(w, "%s = broadcast_%s(%s);", target, storage, place.text);
    else if (lane_stride_kind(a, step) == STRIDE_ONE)
        write_line(w, "%s = load_%s(%s, count);", target, storage, place.text);
    else if (step->members && a->vectors > 0)
        write_line(w, "%s = load_interleaved_%s(%s, %d, %d);", target, storage,
                   element_of(a, step_at(a, step->first_member)).text, step->members, step->member);
    else
        write_line(w, "%s = gather_%s(%s, %s, count);", target, storage, place.text, stride.text);
}

// An update has its lines in the cache already, so it gains nothing from going past it.
bool cpu_can_stream(const author *a, const instruction *step) {
    return step->code == DO_STORE && !step->updates && step->level == LEVEL_ELEMENT &&
           (lane_stride_kind(a, step) == STRIDE_ONE || step->members);
}

static bool sums_in_runs(const author *a, const instruction *step) {
    return is_reduction(step) && a->w.code->schedule == SCHEDULE_ROWS && step->op == WICK_SUM &&
           step->type == TYPE_F32;
}

void cpu_start_strip(author *a, int index) {
    const instruction *step = step_at(a, index);
    if (sums_in_runs(a, step)) write_line(&a->w, "vf32 run%d = start_run();", index);
    if (cpu_can_stream(a, step) && step->member == 0)
        write_line(&a->w, "const int streams%d = streams && (u64)(%s) %% %d == 0;", index,
                   element_of(a, step).text, a->lanes * dtypes[step->storage].size);
}

// The last of a set of interleaved stores writes for them all.
static void write_interleaved_store(author *a, int index) {
    const instruction *step = step_at(a, index);
    int steps[PROGRAM_MAX_MEMBERS] = {0}, last = 0;
    EACH_STEP(a, i)
    if (step_at(a, i)->members && step_at(a, i)->first_member == step->first_member)
        last = steps[step_at(a, i)->member] = i;
    if (index != last) return;
    write_line(&a->w, "store_interleaved_%s(%s, %d, %s, (const v%s[]){",
               storage_name(step->storage), element_of(a, step_at(a, steps[0])).text, step->members,
               cpu_can_stream(a, step) ? phrase_of("streams%d", steps[0]).text : "0",
               type_name(step->type));
    for (int member = 0; member < step->members; member++)
        write_line(&a->w, "%s,", cpu_value(&a->w, step_at(a, steps[member])->operands[0]).text);
    write_line(&a->w, "});");
}

static void write_store(author *a, int index) {
    writer *w = &a->w;
    const instruction *step = step_at(a, index);
    const phrase place = element_of(a, step), value = cpu_value(w, step->operands[0]);
    const char *storage = storage_name(step->storage);
    if (a->vectors > 0 && step->members) {
        write_interleaved_store(a, index);
    } else if (a->vectors > 0 && cpu_can_stream(a, step)) {
        write_line(w, "if (streams%d) stream_%s(%s, %s);", index, storage, place.text, value.text);
        write_line(w, "else store_%s(%s, %s, count);", storage, place.text, value.text);
    } else if (lane_stride_kind(a, step) == STRIDE_GIVEN) {
        write_line(w, "scatter_%s(%s, %s, %s, count);", storage, place.text,
                   lane_stride(a, step).text, value.text);
    } else {
        write_line(w, "store_%s(%s, %s, count);", storage, place.text, value.text);
    }
}

// Each line is asked for once, by the first loop that reads it. Columns fetch the strip below, and
// everything else what lies ahead.
void cpu_write_prefetch(author *a, int index) {
    const program *code = a->w.code;
    const instruction *step = step_at(a, index);
    const bool has_read = a->pipelines && a->places[index].runs_in % (1U << a->loop) != 0;
    if (!is_access(step) || step->level != LEVEL_ELEMENT || has_read || step->member > 0 ||
        cpu_can_stream(a, step))
        return;
    const int size = dtypes[step->storage].size, last = code->rank - 1;
    const phrase place = element_of(a, step);
    if (lane_stride_kind(a, step) == STRIDE_GIVEN)
        return write_line(&a->w, "prefetch_strided(%s, %s * %d, %d);", place.text,
                          lane_stride(a, step).text, size, PREFETCH_BYTES);
    if (step->code != DO_LOAD || lane_stride_kind(a, step) == STRIDE_ZERO ||
        a->vector * a->lanes * size % CACHE_LINE != 0)
        return;
    if (code->schedule != SCHEDULE_COLUMNS)
        write_line(&a->w, "PREFETCH(%s, %d);", place.text, PREFETCH_BYTES);
    else if (program_patterns(code)[step->pattern].strides[last] != STRIDE_ZERO)
        write_line(&a->w, "PREFETCH(%s, %s * %d);", place.text,
                   stride_phrase(&a->w, step->pattern, last).text, size);
}

// The vectors that a loop interleaves are one run of a sum.
static void write_accumulation(author *a, int index) {
    const instruction *step = step_at(a, index);
    const phrase sum = cpu_accumulator(a, index), value = cpu_value(&a->w, step->operands[0]);
    if (sums_in_runs(a, step))
        write_line(&a->w, "%s = accumulate_run(%s, &run%d, %s, count, %s);", sum.text, sum.text,
                   index, value.text,
                   a->vectors == INTERLEAVED_VECTORS
                       ? phrase_of("%d == RUN_VECTORS", a->vector + 1).text
                       : phrase_of("ends_run(%s, n)", point_of(a).text).text);
    else
        write_line(&a->w, "%s = accumulate_%s(%s, %s, count);", sum.text, reduction_of(step).text,
                   sum.text, value.text);
}

void cpu_write_step(author *a, int index) {
    const instruction *step = step_at(a, index);
    if (a->loop >= 0 && step->level == LEVEL_ROW && !is_reduction(step)) {
        cpu_keep_value(a, index);
    } else if (step->code == DO_STORE) {
        write_store(a, index);
    } else if (is_reduction(step)) {
        write_accumulation(a, index);
    } else {
        if (step->code == DO_LOAD || step->code == DO_INDEX)
            write_load(a, cpu_definition(a, index).text, step);
        else
            write_computation(&a->w, cpu_definition(a, index).text, index);
        cpu_keep_value(a, index);
    }
}

// Loads, stores and prefetches.
#include "runtime/cpu/source/codegen.h"

// ---- Places ----

static stride_kind lane_stride_kind(const codegen *g, const instruction *step) {
    return program_patterns(g->w.code)[step->pattern].strides[vector_axis(g->w.code)];
}

static phrase lane_stride(const codegen *g, const instruction *step) {
    return step->members ? phrase_of("%d", step->members)
                         : stride_phrase(&g->w, step->pattern, vector_axis(g->w.code));
}

// The element that lane 0 is at by the pattern alone.
static phrase element_of(const codegen *g, const instruction *step) {
    const program *code = g->w.code;
    const int pattern = step->pattern;
    const bool outer = pattern_moves_on(code, pattern, SIDE_OUTER),
               inner = pattern_moves_on(code, pattern, SIDE_INNER);
    const phrase along = phrase_of(" + %s * %s", cpu_point(g).text, lane_stride(g, step).text);
    return phrase_of("p%d%s%s%s", step->slot,
                     outer ? phrase_of(" + %s", cpu_of_row(g, 'o', pattern).text).text : "",
                     inner ? phrase_of(" + i%d", pattern).text : "",
                     lane_stride_kind(g, step) ? along.text : "");
}

// An access's index as a sum of what its lanes share and what they do not. Each is an instruction,
// or -1. The loads from a window's rows differ only in the first, so they share the work on the
// second.
typedef struct index_terms {
    int shared, own;
} index_terms;

static index_terms terms_of(const codegen *g, const instruction *step) {
    if (!is_indexed(step)) return (index_terms){-1, -1};
    if (!has_lane_indices(g->w.code, step)) return (index_terms){index_operand(step), -1};
    const instruction *sum = step_at(g, index_operand(step));
    // The terms are at hand wherever the sum is worked out.
    const uint32_t loops = g->places[step - g->w.code->instructions].runs_in;
    const bool can_split = sum->code == DO_PRIMITIVE && sum->op == PRIM_add && !g->flattens &&
                           step->level == LEVEL_ELEMENT &&
                           !(loops & ~g->places[index_operand(step)].runs_in);
    for (int i = 0; i < 2 && can_split; i++)
        if (is_scalar(g->w.code, step_at(g, sum->operands[i])))
            return (index_terms){sum->operands[i], sum->operands[1 - i]};
    return (index_terms){-1, index_operand(step)};
}

int cpu_lane_indices(const codegen *g, const instruction *step) {
    return terms_of(g, step).own;
}

// Lane 0's element by the pattern and the shared term. For that term it writes a variable.
static phrase write_place(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    const int shared = terms_of(g, step).shared;
    if (shared < 0) return element_of(g, step);
    const phrase name = phrase_of("place%d_%d", index, g->vector);
    write_line(&g->w, "u%d *const %s = %s + %s;", 8 * dtypes[step->storage].size, name.text,
               element_of(g, step).text, cpu_scalar(g, shared).text);
    return name;
}

static const char *index_type_name(const codegen *g, const instruction *step) {
    return type_name(step_at(g, index_operand(step))->type);
}

// ---- Loads ----

static phrase picks_of(const codegen *g, int index) {
    return phrase_of("((neighbours *)(scratch + %d))[(u64)%s / LANES]", (int)g->spills[index].picks,
                     cpu_point(g).text);
}

void cpu_write_picks(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    write_line(&g->w, "%s = neighbours_%s(%s, %s, count);", picks_of(g, index).text,
               index_type_name(g, step), lane_stride(g, step).text,
               cpu_value(&g->w, cpu_lane_indices(g, step)).text);
}

// The picks are for strips that start with their row.
static void write_picked_load(codegen *g, int index, phrase place) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const char *storage = storage_name(step->storage);
    const phrase picks = picks_of(g, index);
    write_line(w, "%s = __builtin_expect(column == 0 && %s.span, 1)", cpu_definition(g, index).text,
               picks.text);
    write_line(w, "    ? load_neighbours_%s(%s, &%s)", storage, place.text, picks.text);
    write_line(w, "    : load_far_%s_%s(%s, %s, %s, count);", storage, index_type_name(g, step),
               place.text, lane_stride(g, step).text, cpu_value(w, cpu_lane_indices(g, step)).text);
}

void cpu_write_load(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const phrase place = write_place(g, index), stride = lane_stride(g, step);
    const phrase definition = cpu_definition(g, index);
    const char *target = definition.text, *type = type_name(step->type);
    const char *storage = storage_name(step->storage);
    if (g->spills[index].picks >= 0)
        write_picked_load(g, index, place);
    else if (has_panel(g, index))
        write_line(w, "%s = load_%s(%s, count);", target, type, cpu_panel_place(g, index).text);
    else if (step->code == DO_INDEX && is_scalar(w->code, step))
        write_line(w, "%s = %s;", target, place.text);
    else if (step->code == DO_INDEX)
        write_line(w, "%s = count_from_%s(%s, %s);", target, type, place.text, stride.text);
    else if (has_lane_indices(w->code, step))
        write_line(w, "%s = load_indexed_%s_%s(%s, %s, %s, count);", target, storage,
                   index_type_name(g, step), place.text, stride.text,
                   cpu_value(w, terms_of(g, step).own).text);
    else if (is_scalar(w->code, step))
        write_line(w, "%s = (%s)*(const any_u%d *)(%s);", target, storage,
                   8 * dtypes[step->storage].size, place.text);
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

// ---- Stores ----

// An update has its lines in the cache already, so it gains nothing from going past it.
bool cpu_can_stream(const codegen *g, const instruction *step) {
    return step->code == DO_STORE && !is_indexed(step) && !step->updates &&
           step->level == LEVEL_ELEMENT &&
           (lane_stride_kind(g, step) == STRIDE_ONE || step->members);
}

void cpu_start_stream(codegen *g, int index) {
    const instruction *step = step_at(g, index);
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

static void write_store_by_lanes(codegen *g, const instruction *step, phrase place) {
    writer *w = &g->w;
    const bool has_indices = has_lane_indices(w->code, step);
    write_line(w, "store_indexed_%s_%s(%s, %s, %s, %s, %s, count);", storage_name(step->storage),
               has_indices ? index_type_name(g, step) : "i32", place.text,
               lane_stride(g, step).text,
               has_indices ? cpu_value(w, terms_of(g, step).own).text : "splat_i32(0)",
               cpu_value(w, step->operands[0]).text, cpu_value(w, mask_operand(step)).text);
}

void cpu_write_store(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const phrase place = write_place(g, index);
    phrase value = cpu_value(w, step->operands[0]);
    const char *storage = cpu_stored_form(g, step, &value);
    if (stores_by_lanes(w->code, step)) return write_store_by_lanes(g, step, place);
    if (is_indexed(step)) write_line(w, "if (%s)", cpu_scalar(g, mask_operand(step)).text);
    if (has_panel(g, index)) {
        write_line(w, "store_%s(%s, %s, LANES);", type_name(step->type),
                   cpu_panel_place(g, index).text, value.text);
    } else if (g->vectors > 0 && step->members) {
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

void cpu_write_partial_sum(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    const phrase place = element_of(g, step), value = cpu_value(&g->w, step->operands[0]);
    const char *storage = storage_name(step->storage),
               *kind = lane_stride_kind(g, step) == STRIDE_GIVEN ? "strided_" : "";
    const phrase where = *kind ? phrase_of("%s, %s", place.text, lane_stride(g, step).text) : place;
    write_line(&g->w, "store_%s%s(%s, add_%s(load_%s%s(%s, count), %s), count);", kind, storage,
               where.text, type_name(step->type), kind, storage, where.text, value.text);
}

// ---- Prefetches ----

// Each line is asked for once, by the first loop that reads it. Columns fetch the strip below, and
// everything else what lies ahead.
void cpu_write_prefetch(codegen *g, int index) {
    const program *code = g->w.code;
    const instruction *step = step_at(g, index);
    const bool has_read = g->pipelines && g->places[index].runs_in % (1U << g->loop) != 0;
    if (!is_affine_access(step) || step->level != LEVEL_ELEMENT || has_read || step->member > 0 ||
        cpu_can_stream(g, step) || has_panel(g, index))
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

void cpu_write_row_prefetch(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    write_line(&g->w, "prefetch_row(%s, %s * %d);", write_place(g, index).text,
               lane_stride_kind(g, step) == STRIDE_ONE ? "n" : "1", dtypes[step->storage].size);
}

#include "runtime/cuda/source/codegen.h"

enum { BATCH_VECTORS = 4 };

#define EACH_IN_REGION(g, i) EACH_STEP(g, i) if (is_in_region(g, i))

// With no reduction, a thread has no row of its own, so row code runs with the elements'.
static level level_of(const codegen *g, const instruction *step) {
    return schedule_of(g) == SCHEDULE_POINTWISE && step->level == LEVEL_ROW ? LEVEL_ELEMENT
                                                                            : step->level;
}

static bool is_in_region(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (g->region.kind == REGION_TASK) return step->level == LEVEL_TASK;
    if (schedule_of(g) == SCHEDULE_POINTWISE) return step->level != LEVEL_TASK;
    if (g->region.kind == REGION_ROW) return runs_in_row_code(step, g->region.phase);
    return g->places[index].runs_in >> g->region.phase & 1;
}

static int lanes_of(const codegen *g, const instruction *step) {
    const level own = level_of(g, step);
    return own == LEVEL_TASK ? 1 : own == LEVEL_ROW ? row_lanes(g) : g->variant.lanes;
}

static bool is_kept(const codegen *g, int index) {
    return step_at(g, index)->level == LEVEL_ELEMENT &&
           (g->places[index].read_in & ~g->places[index].runs_in);
}

// ---- Addresses ----

// A region starts with its affine loads. An indexed one must wait for its index, lane by lane.
static bool is_loaded_first(const instruction *step) {
    return step->code == DO_LOAD && !is_indexed(step);
}

typedef enum lane_layout { LANES_SAME, LANES_CONTIGUOUS, LANES_STRIDED, LANES_APART } lane_layout;

static lane_layout layout_of(const codegen *g, const instruction *step) {
    const program *code = g->w.code;
    if (level_of(g, step) == LEVEL_ELEMENT && is_apart(g, step->pattern)) return LANES_APART;
    if (lanes_of(g, step) == 1) return LANES_SAME;
    if (cuda_is_contiguous(code, g->variant, step->pattern)) return LANES_CONTIGUOUS;
    const bool moves =
        program_patterns(code)[step->pattern].strides[vector_axis(code)] != STRIDE_ZERO;
    return moves || step->code == DO_STORE ? LANES_STRIDED : LANES_SAME;
}

bool cuda_moves_vectors(const codegen *g, const instruction *step) {
    return is_affine_access(step) && layout_of(g, step) == LANES_CONTIGUOUS;
}

// Where lane 0 is, or lane k if they are apart.
static phrase element_of(const codegen *g, const instruction *step) {
    const program *code = g->w.code;
    const bool has_row =
        schedule_of(g) != SCHEDULE_POINTWISE && pattern_moves_on(code, step->pattern, SIDE_OUTER);
    const bool moves = pattern_moves_on(code, step->pattern, moving_side(g));
    return phrase_of("p%d + (%s + %s%s)", step->slot,
                     has_row ? phrase_of("o%d", step->pattern).text : "0",
                     moves ? phrase_of("m%d[u]", step->pattern).text : "0",
                     moves && is_apart(g, step->pattern) ? "[k]" : "");
}

static phrase lane_stride(const codegen *g, const instruction *step) {
    return stride_phrase(&g->w, step->pattern, vector_axis(g->w.code));
}

static const char *span_of(const codegen *g) {
    return g->region.kind == REGION_LOOP && g->variant.has_tail ? "span[u]" : "V";
}

phrase cuda_value(const writer *w, int index) {
    const codegen *g = (const codegen *)w;
    const instruction *step = step_at(g, index);
    const level own = level_of(g, step);
    const char *lane = lanes_of(g, step) > 1 ? "k" : "0";
    if (step->code == DO_INDEX)
        return phrase_of("(%s + %s * %s)", element_of(g, step).text,
                         layout_of(g, step) == LANES_APART ? "0" : lane, lane_stride(g, step).text);
    if (is_loaded_first(step))
        return phrase_of("(%s)r%d[%s].get(%s)", type_name(step->type), index,
                         own == LEVEL_ELEMENT ? "u" : "0",
                         layout_of(g, step) == LANES_SAME ? "0" : lane);
    if (own != LEVEL_ELEMENT) return phrase_of("v%d[%s]", index, lane);
    return phrase_of(is_kept(g, index) ? "v%d[u][k]" : "v%d", index);
}

// ---- Regions ----

// A loop of one turn is a plain block, since every loop costs compile time.
void cuda_open_unrolled(codegen *g, char counter, int count) {
    if (count > 1)
        return write_line(&g->w, "UNROLL for (int %c = 0; %c < %d; %c++) {", counter, counter,
                          count, counter);
    write_line(&g->w, "{");
    write_line(&g->w, "constexpr int %c = 0;", counter);
}

static int vectors_in_region(const codegen *g) {
    return g->region.kind == REGION_LOOP ? g->variant.unroll : 1;
}

// A long row is loaded a few vectors at a time, or the loads alone would take every register.
static bool has_batches(const codegen *g) {
    return vectors_in_region(g) > BATCH_VECTORS;
}

static void open_batch(codegen *g) {
    if (!has_batches(g)) return cuda_open_unrolled(g, 'u', vectors_in_region(g));
    write_line(&g->w, "UNROLL for (int u = batch; u < batch + %d && u < U; u++) {", BATCH_VECTORS);
}

static void write_load(codegen *g, int index, bool is_aligned) {
    const instruction *step = step_at(g, index);
    const phrase place = element_of(g, step);
    const lane_layout layout = layout_of(g, step);
    if (layout == LANES_APART)
        write_line(&g->w, "UNROLL for (int k = 0; k < V; k++) r%d[u].set(k, *(%s));", index,
                   place.text);
    else if (layout == LANES_SAME || (layout == LANES_CONTIGUOUS && is_aligned))
        write_line(&g->w, "r%d[u].load(%s);", index, place.text);
    else
        write_line(&g->w, "r%d[u].load_strided(%s, %s, %s);", index, place.text,
                   lane_stride(g, step).text, span_of(g));
}

// Writes the loads that are contiguous, or those that are not.
static void write_some_loads(codegen *g, bool contiguous, bool is_aligned) {
    open_batch(g);
    EACH_IN_REGION(g, i)
    if (is_loaded_first(step_at(g, i)) &&
        (layout_of(g, step_at(g, i)) == LANES_CONTIGUOUS) == contiguous)
        write_load(g, i, is_aligned);
    write_line(&g->w, "}");
}

// Opens the loop over batches, if there is one.
static void write_loads(codegen *g) {
    bool has[2] = {false, false}; // By whether they are contiguous.
    EACH_IN_REGION(g, i) {
        const instruction *step = step_at(g, i);
        if (!is_loaded_first(step)) continue;
        const lane_layout layout = layout_of(g, step);
        has[layout == LANES_CONTIGUOUS] = true;
        write_line(&g->w, "pack<as_%s, %s> r%d[%d];", storage_name(step->storage),
                   layout == LANES_SAME ? "1" : "V", i, vectors_in_region(g));
    }
    if (has_batches(g))
        write_line(&g->w, "UNROLL for (int batch = 0; batch < U; batch += %d) {", BATCH_VECTORS);
    if (has[true]) {
        write_line(&g->w, g->region.kind == REGION_LOOP ? "if (whole) {" : "if (aligned) {");
        write_some_loads(g, true, true);
        write_line(&g->w, "} else {");
        write_some_loads(g, true, false);
        write_line(&g->w, "}");
    }
    if (has[false]) write_some_loads(g, false, false);
}

static void write_store(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const phrase place = element_of(g, step);
    const lane_layout layout = layout_of(g, step);
    const bool in_loop = g->region.kind == REGION_LOOP;
    write_line(w, in_loop ? "if (live[u] && row_is_live) {" : "if (leads) {");
    write_line(w, "pack<as_%s, %d> out;", storage_name(step->storage), lanes_of(g, step));
    write_line(w, "out.fill(v%d);", index);
    if (layout == LANES_APART) {
        write_line(w, "UNROLL for (int k = 0; k < V; k++) if (k < span[u]) *(%s) = out.raw(k);",
                   place.text);
    } else if (layout == LANES_SAME) {
        write_line(w, "out.store(%s);", place.text);
    } else {
        if (layout == LANES_CONTIGUOUS)
            write_line(w, "if (%s) out.store(%s); else", in_loop ? "whole" : "aligned", place.text);
        write_line(w, "out.store_strided(%s, %s, %s);", place.text, lane_stride(g, step).text,
                   span_of(g));
    }
    write_line(w, "}");
}

static void write_accumulation(codegen *g, const instruction *step, const char *sum,
                               const char *mask, const char *value) {
    write_line(&g->w, "accumulate<%s>(%s, %s, %s);", reduction_of(step).text, sum, mask, value);
}

void cuda_write_identity(codegen *g, const char *name, int index) {
    const char *type = type_name(step_at(g, index)->type);
    write_line(&g->w, "%s %s%d = identity<%s, %s>();", type, name, index,
               reduction_of(step_at(g, index)).text, type);
}

static void write_lane(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    if (is_loaded_first(step) || step->code == DO_INDEX) return;
    if (step->code == DO_STORE) {
        write_line(w, "v%d[k] = %s;", index, cuda_value(w, step->operands[0]).text);
    } else if (is_reduction(step)) {
        const phrase value = cuda_value(w, step->operands[0]);
        if (schedule_of(g) == SCHEDULE_COLUMNS)
            write_accumulation(g, step, cuda_value(w, index).text, "live[u]", value.text);
        else
            write_accumulation(g, step, phrase_of("lanes%d", index).text,
                               g->variant.has_tail ? "k < span[u]" : "true", value.text);
    } else {
        const bool is_local = level_of(g, step) == LEVEL_ELEMENT && !is_kept(g, index);
        const phrase left = is_local ? phrase_of("const %s v%d", type_name(step->type), index)
                                     : cuda_value(w, index);
        if (!is_indexed(step)) return write_computation(w, left.text, index);
        write_line(w, "%s = load_indexed<as_%s>(p%d, %s);", left.text, storage_name(step->storage),
                   step->slot, cuda_value(w, step->operands[0]).text);
    }
}

void cuda_write_region(codegen *g, region which) {
    writer *w = &g->w;
    g->region = which;
    const int lanes = which.kind == REGION_LOOP  ? g->variant.lanes
                      : which.kind == REGION_ROW ? row_lanes(g)
                                                 : 1;
    bool is_empty = true;
    EACH_IN_REGION(g, i) {
        const instruction *step = step_at(g, i);
        is_empty = false;
        if ((is_addressed(step) && !is_computed(step)) || is_reduction(step)) continue;
        if (which.kind != REGION_LOOP)
            write_line(w, "%s v%d[%d];", type_name(step->type), i, lanes);
        if (is_kept(g, i)) write_line(w, "%s v%d[U][V];", type_name(step->type), i);
    }
    if (is_empty) return;
    write_loads(g);
    open_batch(g);
    EACH_IN_REGION(g, i)
    if (step_at(g, i)->code == DO_STORE)
        write_line(w, "%s v%d[%d];", type_name(step_at(g, i)->type), i, lanes);
    const bool along = schedule_of(g) == SCHEDULE_ROWS;
    EACH_IN_REGION(g, i)
    if (along && is_reduction(step_at(g, i))) cuda_write_identity(g, "lanes", i);
    cuda_open_unrolled(g, 'k', lanes);
    EACH_IN_REGION(g, i) write_lane(g, i);
    write_line(w, "}");
    EACH_IN_REGION(g, i)
    if (along && is_reduction(step_at(g, i)))
        write_accumulation(g, step_at(g, i), phrase_of("round%d", i).text, "live[u]",
                           phrase_of("lanes%d", i).text);
    EACH_IN_REGION(g, i) if (step_at(g, i)->code == DO_STORE) write_store(g, i);
    write_line(w, "}");
    if (has_batches(g)) write_line(w, "}");
}

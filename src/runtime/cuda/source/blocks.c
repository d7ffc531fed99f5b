#include "runtime/cuda/source/author.h"

enum { BATCH_VECTORS = 4 };

#define EACH_IN_BLOCK(a, i) EACH_STEP(a, i) if (is_in_block(a, i))

// With no reduction, a thread has no row of its own, so row code runs with the elements'.
static level level_of(const author *a, const instruction *step) {
    return schedule_of(a) == SCHEDULE_POINTWISE && step->level == LEVEL_ROW ? LEVEL_ELEMENT
                                                                            : step->level;
}

static bool is_in_block(const author *a, int index) {
    const instruction *step = step_at(a, index);
    if (a->block.kind == BLOCK_TASK) return step->level == LEVEL_TASK;
    if (schedule_of(a) == SCHEDULE_POINTWISE) return step->level != LEVEL_TASK;
    if (a->block.kind == BLOCK_ROW) return runs_in_row_code(step, a->block.phase);
    return a->places[index].runs_in >> a->block.phase & 1;
}

static int lanes_of(const author *a, const instruction *step) {
    const level own = level_of(a, step);
    return own == LEVEL_TASK ? 1 : own == LEVEL_ROW ? row_lanes(a) : a->variant.lanes;
}

static bool is_kept(const author *a, int index) {
    return step_at(a, index)->level == LEVEL_ELEMENT &&
           (a->places[index].read_in & ~a->places[index].runs_in);
}

// ---- Addresses ----

// A block starts with its affine loads. An indexed one must wait for its index, lane by lane.
static bool is_loaded_first(const instruction *step) {
    return step->code == DO_LOAD && !is_indexed(step);
}

typedef enum lane_layout { LANES_SAME, LANES_CONTIGUOUS, LANES_STRIDED, LANES_APART } lane_layout;

static lane_layout layout_of(const author *a, const instruction *step) {
    const program *code = a->w.code;
    if (level_of(a, step) == LEVEL_ELEMENT && is_apart(a, step->pattern)) return LANES_APART;
    if (lanes_of(a, step) == 1) return LANES_SAME;
    if (cuda_is_contiguous(code, a->variant, step->pattern)) return LANES_CONTIGUOUS;
    const bool moves =
        program_patterns(code)[step->pattern].strides[vector_axis(code)] != STRIDE_ZERO;
    return moves || step->code == DO_STORE ? LANES_STRIDED : LANES_SAME;
}

bool cuda_moves_vectors(const author *a, const instruction *step) {
    return is_affine_access(step) && layout_of(a, step) == LANES_CONTIGUOUS;
}

// Where lane 0 is, or lane k if they are apart.
static phrase element_of(const author *a, const instruction *step) {
    const program *code = a->w.code;
    const bool has_row =
        schedule_of(a) != SCHEDULE_POINTWISE && pattern_moves_on(code, step->pattern, SIDE_OUTER);
    const bool moves = pattern_moves_on(code, step->pattern, moving_side(a));
    return phrase_of("p%d + (%s + %s%s)", step->slot,
                     has_row ? phrase_of("o%d", step->pattern).text : "0",
                     moves ? phrase_of("m%d[u]", step->pattern).text : "0",
                     moves && is_apart(a, step->pattern) ? "[k]" : "");
}

static phrase lane_stride(const author *a, const instruction *step) {
    return stride_phrase(&a->w, step->pattern, vector_axis(a->w.code));
}

static const char *span_of(const author *a) {
    return a->block.kind == BLOCK_LOOP && a->variant.has_tail ? "span[u]" : "V";
}

phrase cuda_value(const writer *w, int index) {
    const author *a = (const author *)w;
    const instruction *step = step_at(a, index);
    const level own = level_of(a, step);
    const char *lane = lanes_of(a, step) > 1 ? "k" : "0";
    if (step->code == DO_INDEX)
        return phrase_of("(%s + %s * %s)", element_of(a, step).text,
                         layout_of(a, step) == LANES_APART ? "0" : lane, lane_stride(a, step).text);
    if (is_loaded_first(step))
        return phrase_of("(%s)r%d[%s].get(%s)", type_name(step->type), index,
                         own == LEVEL_ELEMENT ? "u" : "0",
                         layout_of(a, step) == LANES_SAME ? "0" : lane);
    if (own != LEVEL_ELEMENT) return phrase_of("v%d[%s]", index, lane);
    return phrase_of(is_kept(a, index) ? "v%d[u][k]" : "v%d", index);
}

// ---- Blocks ----

// A loop of one turn is a plain block, since every loop costs compile time.
void cuda_open_unrolled(author *a, char counter, int count) {
    if (count > 1)
        return write_line(&a->w, "UNROLL for (int %c = 0; %c < %d; %c++) {", counter, counter,
                          count, counter);
    write_line(&a->w, "{");
    write_line(&a->w, "constexpr int %c = 0;", counter);
}

static int vectors_in_block(const author *a) {
    return a->block.kind == BLOCK_LOOP ? a->variant.unroll : 1;
}

// A long row is loaded a few vectors at a time, or the loads alone would take every register.
static bool has_batches(const author *a) {
    return vectors_in_block(a) > BATCH_VECTORS;
}

static void open_batch(author *a) {
    if (!has_batches(a)) return cuda_open_unrolled(a, 'u', vectors_in_block(a));
    write_line(&a->w, "UNROLL for (int u = batch; u < batch + %d && u < U; u++) {", BATCH_VECTORS);
}

static void write_load(author *a, int index, bool is_aligned) {
    const instruction *step = step_at(a, index);
    const phrase place = element_of(a, step);
    const lane_layout layout = layout_of(a, step);
    if (layout == LANES_APART)
        write_line(&a->w, "UNROLL for (int k = 0; k < V; k++) r%d[u].set(k, *(%s));", index,
                   place.text);
    else if (layout == LANES_SAME || (layout == LANES_CONTIGUOUS && is_aligned))
        write_line(&a->w, "r%d[u].load(%s);", index, place.text);
    else
        write_line(&a->w, "r%d[u].gather(%s, %s, %s);", index, place.text,
                   lane_stride(a, step).text, span_of(a));
}

// Writes the loads that are contiguous, or those that are not.
static void write_some_loads(author *a, bool contiguous, bool is_aligned) {
    open_batch(a);
    EACH_IN_BLOCK(a, i)
    if (is_loaded_first(step_at(a, i)) &&
        (layout_of(a, step_at(a, i)) == LANES_CONTIGUOUS) == contiguous)
        write_load(a, i, is_aligned);
    write_line(&a->w, "}");
}

// Opens the loop over batches, if there is one.
static void write_loads(author *a) {
    bool has[2] = {false, false}; // By whether they are contiguous.
    EACH_IN_BLOCK(a, i) {
        const instruction *step = step_at(a, i);
        if (!is_loaded_first(step)) continue;
        const lane_layout layout = layout_of(a, step);
        has[layout == LANES_CONTIGUOUS] = true;
        write_line(&a->w, "pack<as_%s, %s> r%d[%d];", storage_name(step->storage),
                   layout == LANES_SAME ? "1" : "V", i, vectors_in_block(a));
    }
    if (has_batches(a))
        write_line(&a->w, "UNROLL for (int batch = 0; batch < U; batch += %d) {", BATCH_VECTORS);
    if (has[true]) {
        write_line(&a->w, a->block.kind == BLOCK_LOOP ? "if (whole) {" : "if (aligned) {");
        write_some_loads(a, true, true);
        write_line(&a->w, "} else {");
        write_some_loads(a, true, false);
        write_line(&a->w, "}");
    }
    if (has[false]) write_some_loads(a, false, false);
}

static void write_store(author *a, int index) {
    writer *w = &a->w;
    const instruction *step = step_at(a, index);
    const phrase place = element_of(a, step);
    const lane_layout layout = layout_of(a, step);
    const bool in_loop = a->block.kind == BLOCK_LOOP;
    write_line(w, in_loop ? "if (live[u] && row_is_live) {" : "if (leads) {");
    write_line(w, "pack<as_%s, %d> out;", storage_name(step->storage), lanes_of(a, step));
    write_line(w, "out.fill(v%d);", index);
    if (layout == LANES_APART) {
        write_line(w, "UNROLL for (int k = 0; k < V; k++) if (k < span[u]) *(%s) = out.raw(k);",
                   place.text);
    } else if (layout == LANES_SAME) {
        write_line(w, "out.store(%s);", place.text);
    } else {
        if (layout == LANES_CONTIGUOUS)
            write_line(w, "if (%s) out.store(%s); else", in_loop ? "whole" : "aligned", place.text);
        write_line(w, "out.scatter(%s, %s, %s);", place.text, lane_stride(a, step).text,
                   span_of(a));
    }
    write_line(w, "}");
}

static void write_accumulation(author *a, const instruction *step, const char *sum,
                               const char *mask, const char *value) {
    write_line(&a->w, "accumulate<%s>(%s, %s, %s);", reduction_of(step).text, sum, mask, value);
}

void cuda_write_identity(author *a, const char *name, int index) {
    const char *type = type_name(step_at(a, index)->type);
    write_line(&a->w, "%s %s%d = identity<%s, %s>();", type, name, index,
               reduction_of(step_at(a, index)).text, type);
}

static void write_lane(author *a, int index) {
    writer *w = &a->w;
    const instruction *step = step_at(a, index);
    if (is_loaded_first(step) || step->code == DO_INDEX) return;
    if (step->code == DO_STORE) {
        write_line(w, "v%d[k] = %s;", index, cuda_value(w, step->operands[0]).text);
    } else if (is_reduction(step)) {
        const phrase value = cuda_value(w, step->operands[0]);
        if (schedule_of(a) == SCHEDULE_COLUMNS)
            write_accumulation(a, step, cuda_value(w, index).text, "live[u]", value.text);
        else
            write_accumulation(a, step, phrase_of("lanes%d", index).text,
                               a->variant.has_tail ? "k < span[u]" : "true", value.text);
    } else {
        const bool is_local = level_of(a, step) == LEVEL_ELEMENT && !is_kept(a, index);
        const phrase left = is_local ? phrase_of("const %s v%d", type_name(step->type), index)
                                     : cuda_value(w, index);
        if (!is_indexed(step)) return write_computation(w, left.text, index);
        write_line(w, "%s = load_indexed<as_%s>(p%d, %s);", left.text, storage_name(step->storage),
                   step->slot, cuda_value(w, step->operands[0]).text);
    }
}

void cuda_write_block(author *a, block which) {
    writer *w = &a->w;
    a->block = which;
    const int lanes = which.kind == BLOCK_LOOP  ? a->variant.lanes
                      : which.kind == BLOCK_ROW ? row_lanes(a)
                                                : 1;
    bool is_empty = true;
    EACH_IN_BLOCK(a, i) {
        const instruction *step = step_at(a, i);
        is_empty = false;
        if ((is_addressed(step) && !is_computed(step)) || is_reduction(step)) continue;
        if (which.kind != BLOCK_LOOP) write_line(w, "%s v%d[%d];", type_name(step->type), i, lanes);
        if (is_kept(a, i)) write_line(w, "%s v%d[U][V];", type_name(step->type), i);
    }
    if (is_empty) return;
    write_loads(a);
    open_batch(a);
    EACH_IN_BLOCK(a, i)
    if (step_at(a, i)->code == DO_STORE)
        write_line(w, "%s v%d[%d];", type_name(step_at(a, i)->type), i, lanes);
    const bool along = schedule_of(a) == SCHEDULE_ROWS;
    EACH_IN_BLOCK(a, i)
    if (along && is_reduction(step_at(a, i))) cuda_write_identity(a, "lanes", i);
    cuda_open_unrolled(a, 'k', lanes);
    EACH_IN_BLOCK(a, i) write_lane(a, i);
    write_line(w, "}");
    EACH_IN_BLOCK(a, i)
    if (along && is_reduction(step_at(a, i)))
        write_accumulation(a, step_at(a, i), phrase_of("round%d", i).text, "live[u]",
                           phrase_of("lanes%d", i).text);
    EACH_IN_BLOCK(a, i) if (step_at(a, i)->code == DO_STORE) write_store(a, i);
    write_line(w, "}");
    if (has_batches(a)) write_line(w, "}");
}

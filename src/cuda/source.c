// A thread handles U vectors of V lanes at a time, numbered `u` and `k`. It issues all their loads
// first, so that they are in flight together. A vector past the end is moved to the start, where it
// can be loaded harmlessly, and is not `live`.
//
// The side that a thread moves along is the inner one, or without a reduction the outer. mN is its
// offset there in pattern N, and oN the offset of the thread's row.
#include "cuda/source.h"

#include "base/numbers.h"
#include "cuda/primitives.h"
#include "cuda/tiling.h"
#include "fuse/render.h"

#include <stdlib.h>

extern const char cuda_prelude[];

enum { BATCH_VECTORS = 4 };

// The kinds of code that instructions are written in.
typedef struct block {
    enum { BLOCK_TASK, BLOCK_ROW, BLOCK_LOOP } kind;
    int phase;
} block;

typedef struct author {
    writer w;
    cuda_variant variant;
    placement *places;
    block block;
} author;

#define EACH_STEP(a, i) for (int(i) = 0; (i) < (a)->w.code->instruction_count; (i)++)
#define EACH_IN_BLOCK(a, i) EACH_STEP(a, i) if (is_in_block(a, i))
#define EACH_REDUCTION(a, loop, i)                                                                 \
    EACH_STEP(a, i) if (is_reduction(step_at(a, i)) && step_at(a, i)->phase == (loop))

static const instruction *step_at(const author *a, int index) {
    return &a->w.code->instructions[index];
}

static schedule schedule_of(const author *a) {
    return a->w.code->schedule;
}

static side moving_side(const author *a) {
    return schedule_of(a) == SCHEDULE_POINTWISE ? SIDE_OUTER : SIDE_INNER;
}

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

// How many values of a row a thread has.
static int row_lanes(const author *a) {
    return schedule_of(a) == SCHEDULE_COLUMNS ? a->variant.lanes : 1;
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

typedef enum lane_layout { LANES_SAME, LANES_CONTIGUOUS, LANES_STRIDED, LANES_APART } lane_layout;

static bool is_apart(const author *a, int pattern) {
    return a->variant.is_ragged && !cuda_is_contiguous(a->w.code, a->variant, pattern);
}

static lane_layout layout_of(const author *a, const instruction *step) {
    const program *code = a->w.code;
    if (level_of(a, step) == LEVEL_ELEMENT && is_apart(a, step->pattern)) return LANES_APART;
    if (lanes_of(a, step) == 1) return LANES_SAME;
    if (cuda_is_contiguous(code, a->variant, step->pattern)) return LANES_CONTIGUOUS;
    const bool moves = program_patterns(code)[step->pattern].steps[vector_axis(code)] != STEP_NONE;
    return moves || step->code == DO_STORE ? LANES_STRIDED : LANES_SAME;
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

static phrase name_of(const writer *w, int index) {
    const author *a = (const author *)w;
    const instruction *step = step_at(a, index);
    const level own = level_of(a, step);
    const char *lane = lanes_of(a, step) > 1 ? "k" : "0";
    if (step->code == DO_INDEX)
        return phrase_of("(%s + %s * %s)", element_of(a, step).text,
                         layout_of(a, step) == LANES_APART ? "0" : lane, lane_stride(a, step).text);
    if (step->code == DO_LOAD)
        return phrase_of("(%s)r%d[%s].get(%s)", type_name(step->type), index,
                         own == LEVEL_ELEMENT ? "u" : "0",
                         layout_of(a, step) == LANES_SAME ? "0" : lane);
    if (own != LEVEL_ELEMENT) return phrase_of("v%d[%s]", index, lane);
    return phrase_of(is_kept(a, index) ? "v%d[u][k]" : "v%d", index);
}

// ---- Blocks ----

// A loop of one turn is a plain block, since every loop costs compile time.
static void open_unrolled(author *a, char counter, int count) {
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
    if (!has_batches(a)) return open_unrolled(a, 'u', vectors_in_block(a));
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
    if (step_at(a, i)->code == DO_LOAD &&
        (layout_of(a, step_at(a, i)) == LANES_CONTIGUOUS) == contiguous)
        write_load(a, i, is_aligned);
    write_line(&a->w, "}");
}

// Opens the loop over batches, if there is one.
static void write_loads(author *a) {
    bool has[2] = {false, false}; // By whether they are contiguous.
    EACH_IN_BLOCK(a, i) {
        const instruction *step = step_at(a, i);
        if (step->code != DO_LOAD) continue;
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

static phrase reduction_of(const instruction *step) {
    return phrase_of("REDUCE_%s", reduction_name(step->op));
}

static void write_accumulation(author *a, const instruction *step, const char *sum,
                               const char *mask, const char *value) {
    write_line(&a->w, "accumulate<%s>(%s, %s, %s);", reduction_of(step).text, sum, mask, value);
}

static void write_identity(author *a, const char *name, int index) {
    const char *type = type_name(step_at(a, index)->type);
    write_line(&a->w, "%s %s%d = identity<%s, %s>();", type, name, index,
               reduction_of(step_at(a, index)).text, type);
}

static void write_lane(author *a, int index) {
    writer *w = &a->w;
    const instruction *step = step_at(a, index);
    if (step->code == DO_LOAD || step->code == DO_INDEX) return;
    if (step->code == DO_STORE) {
        write_line(w, "v%d[k] = %s;", index, name_of(w, step->operands[0]).text);
    } else if (is_reduction(step)) {
        const phrase value = name_of(w, step->operands[0]);
        if (schedule_of(a) == SCHEDULE_COLUMNS)
            write_accumulation(a, step, name_of(w, index).text, "live[u]", value.text);
        else
            write_accumulation(a, step, phrase_of("lanes%d", index).text,
                               a->variant.has_tail ? "k < span[u]" : "true", value.text);
    } else if (level_of(a, step) == LEVEL_ELEMENT && !is_kept(a, index)) {
        write_computation(w, phrase_of("const %s v%d", type_name(step->type), index).text, index);
    } else {
        write_computation(w, name_of(w, index).text, index);
    }
}

static void write_block(author *a, block which) {
    writer *w = &a->w;
    a->block = which;
    const int lanes = which.kind == BLOCK_LOOP  ? a->variant.lanes
                      : which.kind == BLOCK_ROW ? row_lanes(a)
                                                : 1;
    bool is_empty = true;
    EACH_IN_BLOCK(a, i) {
        const instruction *step = step_at(a, i);
        is_empty = false;
        if (is_addressed(step) || is_reduction(step)) continue;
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
    EACH_IN_BLOCK(a, i) if (along && is_reduction(step_at(a, i))) write_identity(a, "lanes", i);
    open_unrolled(a, 'k', lanes);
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

// ---- Loops ----

// Declares `c`, the coordinates of the point `flat` of a side.
static void write_coordinates(author *a, side which, const char *flat) {
    const int start = side_start(a->w.code, which);
    write_line(&a->w, "index c[%d];", side_end(a->w.code, which) - start);
    write_line(&a->w, "locate(c, record + %d, record + %d, %s);", a->w.at.sizes + start,
               a->w.at.dividers + start, flat);
}

static void write_moving_offsets(author *a, bool apart) {
    const program *code = a->w.code;
    for (int pattern = 0; pattern < code->pattern_count; pattern++) {
        if (!pattern_moves_on(code, pattern, moving_side(a)) || is_apart(a, pattern) != apart)
            continue;
        const phrase target = phrase_of(apart ? "m%d[u][k]" : "m%d[u]", pattern);
        if (program_patterns(code)[pattern].dense[moving_side(a)])
            write_line(&a->w, "%s = at;", target.text);
        else
            write_offset(&a->w, target.text, pattern, moving_side(a), "c");
    }
}

// Places a thread's vectors, the first at `base`.
static void write_vectors(author *a) {
    writer *w = &a->w;
    const program *code = w->code;
    bool needs_coordinates = false;
    for (int pattern = 0; pattern < code->pattern_count; pattern++)
        needs_coordinates |= pattern_moves_on(code, pattern, moving_side(a)) &&
                             !program_patterns(code)[pattern].dense[moving_side(a)];
    write_line(w, "bool live[U], whole = aligned;");
    if (a->variant.has_tail) write_line(w, "int span[U];");
    for (int pattern = 0; pattern < code->pattern_count; pattern++)
        if (pattern_moves_on(code, pattern, moving_side(a)))
            write_line(w, is_apart(a, pattern) ? "index m%d[U][V];" : "index m%d[U];", pattern);
    open_unrolled(a, 'u', a->variant.unroll);
    write_line(w, "live[u] = base + u * STEP < end;");
    write_line(w, "const index at = live[u] ? base + u * STEP : 0;");
    if (a->variant.has_tail) {
        write_line(w, "span[u] = smaller<index>(end - at, V);");
        write_line(w, "whole &= span[u] == V;");
    }
    if (a->variant.is_ragged) {
        write_line(w, "UNROLL for (int k = 0; k < V; k++) {");
        write_coordinates(a, SIDE_OUTER, "k < span[u] ? at + k : at");
        write_moving_offsets(a, true);
        write_line(w, "}");
    } else if (needs_coordinates) {
        write_coordinates(a, moving_side(a), "at");
    }
    write_moving_offsets(a, false);
    write_line(w, "}");
}

static void write_pointwise(author *a) {
    write_line(&a->w, "constexpr int STEP = THREADS * V;");
    write_line(&a->w, "constexpr bool row_is_live = true;");
    write_line(
        &a->w,
        "const index base = (index)chunk * (STEP * U) + threadIdx.x * V, end = outer_count;");
    write_vectors(a);
    write_block(a, (block){BLOCK_LOOP, 0});
}

// The threads that share a row or a column are FIRST apart.
static void write_place_in_block(author *a) {
    writer *w = &a->w;
    const program *code = w->code;
    const bool splits = a->variant.loops && code->splittable;
    write_line(w, "const u32 parts = %s;", splits ? "record[RECORD_PARTS]" : "1");
    if (schedule_of(a) == SCHEDULE_ROWS) {
        write_line(w, "constexpr int STEP = WIDTH * V, FIRST = %d, LAST = FIRST * WIDTH;",
                   a->variant.weave);
        write_line(w, "const u32 part = chunk %% parts, rank = threadIdx.x / FIRST %% WIDTH, start "
                      "= rank * V;");
        write_line(w, "const index first_row = (index)(chunk / parts) * (THREADS / WIDTH);");
        write_line(
            w,
            "const index own_row = first_row + threadIdx.x / LAST * FIRST + threadIdx.x %% FIRST;");
    } else {
        write_line(w, "constexpr int STEP = THREADS / WIDTH, FIRST = WIDTH, LAST = THREADS;");
        write_line(w, "const u32 tiles = (outer_count + WIDTH * V - 1) / (WIDTH * V);");
        write_line(w, "const u32 part = chunk / tiles, rank = threadIdx.x / WIDTH, start = rank;");
        write_line(w, "const index first_row = (index)(chunk %% tiles) * (WIDTH * V);");
        write_line(w, "const index own_row = first_row + threadIdx.x %% WIDTH * V;");
    }
    write_line(w,
               "const bool row_is_live = own_row < outer_count, leads = row_is_live && rank == 0;");
    write_line(w, "const index row = row_is_live ? own_row : first_row;");
    write_line(w,
               "const index length = record[RECORD_PART_LENGTH], begin = part * length + start;");
    write_line(
        w, "const index end = smaller<index>((part + 1) * length, record[RECORD_INNER_COUNT]);");
    write_coordinates(a, SIDE_OUTER, "row");
    for (int pattern = 0; pattern < code->pattern_count; pattern++)
        if (pattern_moves_on(code, pattern, SIDE_OUTER))
            write_offset(w, phrase_of("const index o%d", pattern).text, pattern, SIDE_OUTER, "c");
}

// Along a row, each vector and each round has a sum of its own: short chains of additions lose
// less.
static void write_element_loop(author *a, int loop) {
    writer *w = &a->w;
    const bool along = schedule_of(a) == SCHEDULE_ROWS;
    EACH_REDUCTION(a, loop, i) {
        const char *type = type_name(step_at(a, i)->type);
        write_line(w, "%s v%d[%d];", type, i, row_lanes(a));
        write_line(w, "UNROLL for (int k = 0; k < %d; k++) v%d[k] = identity<%s, %s>();",
                   row_lanes(a), i, reduction_of(step_at(a, i)).text, type);
    }
    if (a->variant.loops) {
        write_line(
            w, "_Pragma(\"unroll 1\") for (index base = begin; base < end; base += STEP * U) {");
        write_vectors(a);
    }
    EACH_REDUCTION(a, loop, i) if (along) write_identity(a, "round", i);
    write_block(a, (block){BLOCK_LOOP, loop});
    EACH_REDUCTION(a, loop, i)
    if (along)
        write_line(w, "v%d[0] = combine<%s>(v%d[0], round%d);", i, reduction_of(step_at(a, i)).text,
                   i, i);
    if (a->variant.loops) write_line(w, "}");
    EACH_REDUCTION(a, loop, i)
    write_line(
        w, "UNROLL for (int k = 0; k < %d; k++) v%d[k] = across<%s, FIRST, LAST>(v%d[k], shared);",
        row_lanes(a), i, reduction_of(step_at(a, i)).text, i);
}

static void write_combining(author *a) {
    writer *w = &a->w;
    write_line(w, "if (parts > 1) {");
    EACH_REDUCTION(a, 0, i) {
        write_line(w,
                   "auto *partials%d = global<widened<%s>>(record[RECORD_PARTIALS]) + (i64)%d * "
                   "parts * outer_count + row;",
                   i, type_name(step_at(a, i)->type), step_at(a, i)->slot);
        write_line(w,
                   "UNROLL for (int k = 0; k < %d; k++) if (leads) partials%d[(i64)part * "
                   "outer_count + k] = v%d[k];",
                   row_lanes(a), i, i);
    }
    write_line(w, "if (!is_last(record[RECORD_TICKETS] + first_row * sizeof(u32), parts)) return;");
    EACH_REDUCTION(a, 0, i)
    write_line(w, "combine_parts<%s, FIRST>(v%d, partials%d, outer_count, parts, shared);",
               reduction_of(step_at(a, i)).text, i, i);
    write_line(w, "}");
}

static void write_reducing(author *a) {
    writer *w = &a->w;
    const program *code = w->code;
    write_place_in_block(a);
    if (!a->variant.loops) {
        write_line(w, "const index base = start;");
        write_vectors(a);
    }
    for (int phase = 0; phase < code->loop_count; phase++) {
        write_block(a, (block){BLOCK_ROW, phase});
        write_element_loop(a, phase);
    }
    EACH_STEP(a, i)
    if (step_at(a, i)->code == DO_TOTAL)
        write_line(w, "add_to_total<%s>(record + %d, part, v%d[0], shared);",
                   reduction_of(step_at(a, i)).text,
                   w->at.totals + step_at(a, i)->slot * TOTAL_WORDS, i);
    if (code->reduction_count > 0 && code->splittable && a->variant.loops) write_combining(a);
    write_block(a, (block){BLOCK_ROW, code->loop_count});
}

// Alignment is tested here, so that no address ever chooses a kernel or an order of additions.
static void write_pointers(author *a) {
    writer *w = &a->w;
    write_line(w, "u32 misaligned = record[RECORD_FLAGS] ^ %d;", CUDA_STRIDES_ALIGNED);
    for (int slot = 0; slot < w->code->pointer_count; slot++) {
        const instruction *user = NULL;
        bool has_vectors = false;
        EACH_STEP(a, i) {
            const instruction *step = step_at(a, i);
            if (!is_addressed(step) || step->slot != slot) continue;
            user = step;
            has_vectors |= is_access(step) && layout_of(a, step) == LANES_CONTIGUOUS;
        }
        const int word = w->at.pointers + slot;
        if (!user || user->code == DO_INDEX)
            write_line(w, "const i64 p%d = record[%d];", slot, word);
        else
            write_line(w, "auto *const p%d = global<as_%s::bits>(record[%d]);", slot,
                       storage_name(user->storage), word);
        if (has_vectors)
            write_line(w, "misaligned |= (u32)record[%d] & (alignof(pack<as_%s, V>) - 1);", word,
                       storage_name(user->storage));
    }
    write_line(w, "const bool aligned = misaligned == 0;");
}

static wick_status write_section(text *out, const section *part, int number) {
    const program *code = part->code;
    author a = {.w = {.out = out, .code = code, .at = program_record(code), .name = name_of},
                .variant.bits = part->variant,
                .places = calloc(code->instruction_count, sizeof(placement))};
    if (!a.places) return FAIL_NO_MEMORY();
    program_place(code, a.variant.loops ? KEEP_NOTHING : KEEP_ALL, a.places);
    writer *w = &a.w;
    write_line(
        w,
        "DEVICE void section%d(const u64 *record, const u64 *common, u32 chunk, exchange shared) {",
        number);
    write_line(w, "typedef %s index;", a.variant.is_wide ? "i64" : "i32");
    write_line(w, "constexpr int V = %d, U = %d, WIDTH = %d;", a.variant.lanes, a.variant.unroll,
               a.variant.width);
    write_line(w, "const index outer_count = record[RECORD_OUTER_COUNT];");
    write_strides(w, "index");
    write_pointers(&a);
    write_line(w, "await_previous_kernel();");
    write_block(&a, (block){BLOCK_TASK, 0});
    if (code->schedule == SCHEDULE_POINTWISE)
        write_pointwise(&a);
    else
        write_reducing(&a);
    write_line(w, "}");
    free(a.places);
    return WICK_OK;
}

// A direct kernel reads its record at fixed places among its arguments, which costs no instruction.
static void write_entry(text *out, const kernel *of) {
    writer w = {.out = out};
    const int table = LAUNCH_HEADER_WORDS + of->common_words;
    write_line(&w, "struct launch { u64 words[%d]; };",
               table + (of->direct ? of->section_count * of->record_words : CUDA_INLINE_WORDS));
    write_line(&w, "extern \"C\" __global__ __launch_bounds__(THREADS) void " CUDA_KERNEL_NAME
                   "(const __grid_constant__ launch all) {");
    write_line(&w, "__shared__ u64 halves[2][THREADS];");
    write_line(&w, "const u64 *record = all.words + %d;", table);
    if (!of->direct)
        write_line(&w, "record = find_record(all.words, record, %d);", of->record_words);
    for (int i = 0; i < of->section_count; i++) {
        if (i + 1 < of->section_count)
            write_line(&w,
                       of->direct ? "if (blockIdx.x < (u32)record[RECORD_END_CHUNK])"
                                  : "if (record[RECORD_SECTION] == %d)",
                       i);
        write_line(&w,
                   "return section%d(record, all.words + %d, blockIdx.x - "
                   "(u32)record[RECORD_FIRST_CHUNK], {halves});",
                   i, LAUNCH_HEADER_WORDS + of->sections[i].common_start);
        if (of->direct && i + 1 < of->section_count)
            write_line(&w, "record += %d;", of->record_words);
    }
    write_line(&w, "}");
}

wick_status cuda_write_source(text *out, const kernel *of) {
    text_append(out, cuda_prelude, strlen(cuda_prelude));
    cuda_write_primitives(out, of);
    for (int i = 0; i < of->section_count; i++) TRY(write_section(out, &of->sections[i], i));
    write_entry(out, of);
    return text_status(out);
}

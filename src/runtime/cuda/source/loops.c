#include "runtime/cuda/source/author.h"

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
    cuda_open_unrolled(a, 'u', a->variant.unroll);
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
    cuda_write_block(a, (block){BLOCK_LOOP, 0});
}

// The threads that share a row or a column are FIRST apart.
static void write_place_in_block(author *a) {
    writer *w = &a->w;
    const program *code = w->code;
    const bool splits = a->variant.loops && code->splittable;
    write_line(w, "const u32 parts = %s;", splits ? "record[RECORD_PARTS]" : "1");
    if (schedule_of(a) == SCHEDULE_ROWS) {
        write_line(w, "constexpr int STEP = WIDTH * V, FIRST = %d, LAST = FIRST * WIDTH;",
                   a->variant.interleave);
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
    EACH_REDUCTION(a, loop, i) if (along) cuda_write_identity(a, "round", i);
    cuda_write_block(a, (block){BLOCK_LOOP, loop});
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
        cuda_write_block(a, (block){BLOCK_ROW, phase});
        write_element_loop(a, phase);
    }
    EACH_STEP(a, i)
    if (step_at(a, i)->code == DO_TOTAL)
        write_line(w, "add_to_total<%s>(record + %d, part, v%d[0], shared);",
                   reduction_of(step_at(a, i)).text,
                   w->at.totals + step_at(a, i)->slot * TOTAL_WORDS, i);
    if (code->reduction_count > 0 && code->splittable && a->variant.loops) write_combining(a);
    cuda_write_block(a, (block){BLOCK_ROW, code->loop_count});
}

void cuda_write_loops(author *a) {
    if (schedule_of(a) == SCHEDULE_POINTWISE)
        write_pointwise(a);
    else
        write_reducing(a);
}

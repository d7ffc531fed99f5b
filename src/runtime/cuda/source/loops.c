#include "runtime/cuda/source/loops.h"

void cuda_write_coordinates(codegen *g, side which, const char *flat) {
    const int start = side_start(g->w.code, which);
    write_line(&g->w, "index c[%d];", side_end(g->w.code, which) - start);
    write_line(&g->w, "locate(c, record + %d, record + %d, %s);", g->w.at.sizes + start,
               g->w.at.dividers + start, flat);
}

static void write_moving_offsets(codegen *g, bool apart) {
    const program *code = g->w.code;
    for (int pattern = 0; pattern < code->pattern_count; pattern++) {
        if (!pattern_moves_on(code, pattern, moving_side(g)) || is_apart(g, pattern) != apart)
            continue;
        const phrase target = phrase_of(apart ? "m%d[u][k]" : "m%d[u]", pattern);
        if (program_patterns(code)[pattern].dense[moving_side(g)])
            write_line(&g->w, "%s = at;", target.text);
        else
            write_offset(&g->w, target.text, pattern, moving_side(g), "c");
    }
}

// A band's rows fill all but the last third or less of a thread's vectors: see tile_held_rows.
static int surely_live(const codegen *g) {
    const int unroll = g->variant.unroll;
    if (g->w.code->partial_sum_count == 0) return 0;
    return unroll <= 4 ? unroll - 1 : 2 * unroll / 3;
}

void cuda_write_vectors(codegen *g) {
    writer *w = &g->w;
    const program *code = w->code;
    bool needs_coordinates = false;
    for (int pattern = 0; pattern < code->pattern_count; pattern++)
        needs_coordinates |= pattern_moves_on(code, pattern, moving_side(g)) &&
                             !program_patterns(code)[pattern].dense[moving_side(g)];
    write_line(w, "bool live[U], whole = aligned;");
    if (g->variant.has_tail) write_line(w, "int span[U];");
    for (int pattern = 0; pattern < code->pattern_count; pattern++)
        if (pattern_moves_on(code, pattern, moving_side(g)))
            write_line(w, is_apart(g, pattern) ? "index m%d[U][V];" : "index m%d[U];", pattern);
    cuda_open_unrolled(g, 'u', g->variant.unroll);
    write_line(w, "live[u] = u < %d || base + u * STEP < end;", surely_live(g));
    write_line(w, "const index at = live[u] ? base + u * STEP : %s;",
               g->variant.peels ? "inner_begin" : "0");
    if (g->variant.has_tail) {
        write_line(w, "span[u] = smaller<index>(end - at, V);");
        write_line(w, "whole &= span[u] == V;");
    }
    if (g->variant.is_ragged) {
        write_line(w, "UNROLL for (int k = 0; k < V; k++) {");
        cuda_write_coordinates(g, SIDE_OUTER, "k < span[u] ? at + k : at");
        write_moving_offsets(g, true);
        write_line(w, "}");
    } else if (needs_coordinates) {
        cuda_write_coordinates(g, moving_side(g), "at");
    }
    write_moving_offsets(g, false);
    write_line(w, "}");
}

void cuda_write_row_offsets(codegen *g) {
    cuda_write_coordinates(g, SIDE_OUTER, "row");
    EACH_MOVING_PATTERN(g, SIDE_OUTER, pattern)
    write_offset(&g->w, phrase_of("const index o%d", pattern).text, pattern, SIDE_OUTER, "c");
}

void cuda_write_accumulators(codegen *g, int loop) {
    writer *w = &g->w;
    EACH_REDUCTION(g, loop, i) {
        const char *type = type_name(step_at(g, i)->type);
        write_line(w, "%s v%d[%d];", type, i, row_lanes(g));
        write_line(w, "UNROLL for (int k = 0; k < %d; k++) v%d[k] = identity<%s, %s>();",
                   row_lanes(g), i, reduction_of(step_at(g, i)).text, type);
    }
}

void cuda_write_elements(codegen *g, int loop) {
    cuda_write_tiled_loads(g, loop);
    cuda_write_region(g, (region){REGION_LOOP, loop});
    cuda_write_tiled_stores(g, loop);
}

// ---- Peeled rows: see tiling/peeling.c ----

// Declares the bounds of the whole vectors between `row_begin` and `row_end`. `offset` is where the
// peeled pattern has the row.
static void write_inner_bounds(codegen *g, const char *offset) {
    write_line(&g->w, "const index inner_begin = row_begin + (-%s & V - 1);", offset);
    write_line(&g->w, "const index inner_end = inner_begin + (row_end - inner_begin & -V);");
}

// The first threads of a row's first part each take one of the elements that were peeled off.
static void write_peeled_elements(codegen *g, round_writer *write_round, int subject) {
    writer *w = &g->w;
    const cuda_variant whole = g->variant;
    g->variant.lanes = 1;
    g->variant.unroll = 1;
    write_line(w, "{");
    write_line(w, "constexpr int V = 1, U = 1;");
    write_line(w, "const index place = row_begin + (index)threadIdx.x, end = row_end;");
    write_line(w,
               "const index base = place < inner_begin ? place : place - inner_begin + inner_end;");
    write_line(w, "if (part == 0 && base < end) {");
    cuda_write_vectors(g);
    write_round(g, subject);
    write_line(w, "}");
    write_line(w, "}");
    g->variant = whole;
}

// ---- Pointwise work ----

static void write_place_in_peeled_row(codegen *g) {
    writer *w = &g->w;
    write_line(w, "const u32 parts = record[RECORD_PARTS], part = chunk %% parts;");
    write_line(w, "const index length = record[RECORD_OUTER_STEP];");
    write_line(w, "const index row_begin = chunk / parts * length, row_end = row_begin + length;");
    cuda_write_coordinates(g, SIDE_OUTER, "row_begin");
    write_offset(w, "const index offset", cuda_peeled_pattern(w->code), SIDE_OUTER, "c");
    write_inner_bounds(g, "offset");
    write_line(w, "const index base = inner_begin + (index)part * (STEP * U) + threadIdx.x * V;");
    write_line(w, "const index end = inner_end;");
}

static void write_pointwise(codegen *g) {
    write_line(&g->w, "constexpr int STEP = THREADS * V;");
    write_line(&g->w, "constexpr bool row_is_live = true;");
    if (g->variant.peels)
        write_place_in_peeled_row(g);
    else
        write_line(
            &g->w,
            "const index base = (index)chunk * (STEP * U) + threadIdx.x * V, end = outer_count;");
    cuda_write_vectors(g);
    cuda_write_elements(g, 0);
    if (g->variant.peels) write_peeled_elements(g, cuda_write_elements, 0);
}

// ---- Reductions ----

// Declares `begin`, the thread's first point in its part of the row, and the part's `end`.
static void write_bounds_of_part(codegen *g) {
    writer *w = &g->w;
    write_line(w, "const index length = record[RECORD_PART_LENGTH];");
    if (g->variant.peels) {
        write_line(w, "const index row_begin = 0, row_end = record[RECORD_INNER_COUNT];");
        write_inner_bounds(g, phrase_of("o%d", cuda_peeled_pattern(w->code)).text);
        write_line(w, "const index begin = inner_begin + part * length + start;");
        write_line(w, "const index end = smaller<index>(inner_begin + (part + 1) * length, "
                      "inner_end);");
        return;
    }
    write_line(w, "const index begin = part * length + start;");
    if (g->variant.blocks == WHOLE_BLOCKS)
        write_line(w, "constexpr index end = ROUND;");
    else
        write_line(
            w,
            "const index end = smaller<index>((part + 1) * length, record[RECORD_INNER_COUNT]);");
}

// The threads that share a row or a column are FIRST apart.
static void write_place_in_block(codegen *g) {
    writer *w = &g->w;
    const program *code = w->code;
    const bool splits = g->variant.loops && code->splittable;
    write_line(w, "const u32 parts = %s;", splits ? "record[RECORD_PARTS]" : "1");
    if (schedule_of(g) == SCHEDULE_ROWS) {
        write_line(w, "constexpr int STEP = WIDTH * V, ROUND = STEP * U;");
        write_line(w, "constexpr int FIRST = %d, LAST = FIRST * WIDTH;", g->variant.interleave);
        write_line(w, "const u32 part = chunk %% parts, rank = threadIdx.x / FIRST %% WIDTH, start "
                      "= rank * V;");
        write_line(w, "const index first_row = (index)(chunk / parts) * (THREADS / WIDTH);");
        write_line(
            w,
            "const index own_row = first_row + threadIdx.x / LAST * FIRST + threadIdx.x %% FIRST;");
    } else {
        // Only scans come here, and they want each thread's points to be neighbours.
        write_line(w, "constexpr int STEP = 1, ROUND = THREADS / WIDTH * U;");
        write_line(w, "constexpr int FIRST = WIDTH, LAST = THREADS;");
        write_line(w, "const u32 tiles = (outer_count + WIDTH * V - 1) / (WIDTH * V);");
        write_line(w,
                   "const u32 part = chunk / tiles, rank = threadIdx.x / WIDTH, start = rank * U;");
        write_line(w, "const index first_row = (index)(chunk %% tiles) * (WIDTH * V);");
        write_line(w, "const index own_row = first_row + threadIdx.x %% WIDTH * V;");
    }
    write_line(w,
               "const bool row_is_live = own_row < outer_count, leads = row_is_live && rank == 0;");
    write_line(w, "const index row = row_is_live ? own_row : first_row;");
    cuda_write_row_offsets(g);
    write_bounds_of_part(g);
}

// Gives each of a row's threads the results of the loop's reductions.
static void write_exchange(codegen *g, int loop) {
    enum { WARP = 32, MOST_SLOTS = 32 };
    writer *w = &g->w;
    int count = 0;
    EACH_REDUCTION(g, loop, i) count++;
    if (schedule_of(g) != SCHEDULE_ROWS || g->variant.interleave > 1 || g->variant.width <= WARP ||
        count == 0 || count > MOST_SLOTS) {
        EACH_REDUCTION(g, loop, i)
        write_line(
            w,
            "UNROLL for (int k = 0; k < %d; k++) v%d[k] = across<%s, FIRST, LAST>(v%d[k], shared);",
            row_lanes(g), i, reduction_of(step_at(g, i)).text, i);
        return;
    }
    int offered = 0, collected = 0;
    write_line(w, "shared.turn ^= 1;");
    EACH_REDUCTION(g, loop, i)
    write_line(w, "offer<%s, %d>(v%d[0], shared);", reduction_of(step_at(g, i)).text, offered++, i);
    write_line(w, "__syncthreads();");
    EACH_REDUCTION(g, loop, i)
    write_line(w, "collect<%s, %d, LAST>(v%d[0], shared);", reduction_of(step_at(g, i)).text,
               collected++, i);
}

void cuda_write_rounds(codegen *g, round_writer *write_round, int subject) {
    writer *w = &g->w;
    if (!g->variant.loops) return write_round(g, subject);
    // A scan or a team takes all the threads, so none may leave before the others.
    write_line(w, "_Pragma(\"unroll 1\") for (index base = begin; %s < end; base += ROUND) {",
               w->code->scan_count > 0 || g->variant.team_rounds ? "base - start" : "base");
    cuda_write_vectors(g);
    write_round(g, subject);
    write_line(w, "}");
    if (g->variant.peels) write_peeled_elements(g, write_round, subject);
}

// Along a row, each vector and each round of the loop has a sum of its own, since short chains of
// additions have less rounding error.
void cuda_write_round(codegen *g, int loop) {
    const bool along = schedule_of(g) == SCHEDULE_ROWS;
    EACH_REDUCTION(g, loop, i) if (along) cuda_write_identity(g, "round", i);
    cuda_write_elements(g, loop);
    EACH_REDUCTION(g, loop, i)
    if (along)
        write_line(&g->w, "v%d[0] = combine<%s>(v%d[0], round%d);", i,
                   reduction_of(step_at(g, i)).text, i, i);
}

static void write_element_loop(codegen *g, int loop) {
    cuda_write_accumulators(g, loop);
    cuda_write_carries(g, loop);
    cuda_write_rounds(g, cuda_write_round, loop);
    write_exchange(g, loop);
}

// Threads leave a running sum's loop at different times, which teams cannot allow.
static int running_sum(const codegen *g, int loop) {
    return g->variant.team_rounds ? -1 : cuda_running_sum(g, loop);
}

void cuda_write_row_loops(codegen *g) {
    for (int phase = 0; phase < g->w.code->loop_count; phase++) {
        cuda_write_region(g, (region){REGION_ROW, phase});
        const int running = running_sum(g, phase);
        if (running >= 0)
            cuda_write_running_sum(g, running);
        else if (phase == 0 || running_sum(g, phase - 1) < 0)
            write_element_loop(g, phase);
    }
}

void cuda_write_combining(codegen *g, reduction_writer *write_part, reduction_writer *write_sum) {
    writer *w = &g->w;
    write_line(w, "if (parts > 1) {");
    EACH_REDUCTION(g, 0, i) write_part(g, i);
    write_line(w, "if (!is_last(record[RECORD_TICKETS] + first_row * sizeof(u32), parts)) return;");
    EACH_REDUCTION(g, 0, i) write_sum(g, i);
    write_line(w, "}");
}

static void write_part_of_row(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    write_line(&g->w,
               "auto *partials%d = global<widened<%s>>(record[RECORD_PARTIALS]) + (i64)%d * "
               "parts * outer_count + row;",
               index, type_name(step->type), step->slot);
    write_line(&g->w, "if (leads) partials%d[(i64)part * outer_count] = v%d[0];", index, index);
}

static void write_sum_of_row(codegen *g, int index) {
    write_line(&g->w, "combine_parts<%s, FIRST>(v%d, partials%d, outer_count, parts, shared);",
               reduction_of(step_at(g, index)).text, index, index);
}

// Starts to bring the rows of a block that will run a little later into the cache.
static void write_look_ahead(codegen *g) {
    enum { BLOCKS_AHEAD = 640 }; // About as many as a large GPU runs at once.
    writer *w = &g->w;
    write_line(w, "const index later = row + %d * (THREADS / WIDTH);", BLOCKS_AHEAD);
    write_line(w, "if (later < outer_count && rank %% 4 == 0) {");
    cuda_write_coordinates(g, SIDE_OUTER, "later");
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        if (!is_loaded_first(step) || !cuda_moves_vectors(g, step) ||
            !pattern_moves_on(w->code, step->pattern, SIDE_OUTER))
            continue;
        write_offset(w, phrase_of("const index ahead%d", i).text, step->pattern, SIDE_OUTER, "c");
        write_line(w, "UNROLL for (int u = 0; u < U; u++) prefetch(p%d + (ahead%d + m%d[u]));",
                   step->slot, i, step->pattern);
    }
    write_line(w, "}");
}

static void write_reducing(codegen *g) {
    writer *w = &g->w;
    const program *code = w->code;
    write_place_in_block(g);
    if (!g->variant.loops) {
        write_line(w, "const index base = start;");
        cuda_write_vectors(g);
    }
    if (g->variant.looks_ahead) write_look_ahead(g);
    cuda_write_row_loops(g);
    EACH_STEP(g, i)
    if (step_at(g, i)->code == DO_TOTAL)
        write_line(w, "add_to_total<%s>(record + %d, part, v%d[0], shared);",
                   reduction_of(step_at(g, i)).text,
                   w->at.totals + step_at(g, i)->slot * TOTAL_WORDS, i);
    if (code->reduction_count > 0 && code->splittable && g->variant.loops)
        cuda_write_combining(g, write_part_of_row, write_sum_of_row);
    cuda_write_region(g, (region){REGION_ROW, code->loop_count});
}

void cuda_write_loops(codegen *g) {
    if (schedule_of(g) == SCHEDULE_POINTWISE && g->variant.tiled)
        cuda_write_patches(g);
    else if (schedule_of(g) == SCHEDULE_POINTWISE)
        write_pointwise(g);
    else if (g->variant.marches)
        cuda_write_marches(g);
    else if (schedule_of(g) == SCHEDULE_COLUMNS && g->w.code->scan_count == 0)
        cuda_write_columns(g);
    else if (g->w.code->partial_sum_count > 0)
        cuda_write_bands(g);
    else
        write_reducing(g);
}

// The loops here visit each row's points in the interpreter's order.
#include "runtime/cpu/source/codegen.h"
#include "support/base/numbers.h"

enum { LONGEST_UNROLLED = 48, UNFINISHED_LINES = 4 };

// ---- Strips ----

// One vector's chain of dependent operations leaves the processor idle, as its window is too small
// to reach the next. Several chains side by side fill it. A long loop has enough of its own, but if
// it has many outputs it must fill a cache line of each before it turns to the next: a processor
// holds only a few unfinished lines that are going past the cache.
static int vectors_side_by_side(const codegen *g, uint32_t loops) {
    int count = 0, streams = 0, dithers = 0, narrowest = CACHE_LINE;
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        // Vectors side by side would all go round as often as the longest lane among them.
        if (step->code == DO_LOOP && !step->is_uniform && g->places[i].runs_in & loops) return 1;
        if (!is_scalar(g->w.code, step)) count += __builtin_popcount(g->places[i].runs_in & loops);
        dithers += cpu_stores_dithered_f16(g, step);
        if (!(g->places[i].runs_in & loops) || !cpu_can_stream(g, step)) continue;
        streams++;
        narrowest = (int)min_i64(narrowest, g->lanes * dtypes[step->storage].size);
    }
    // Roundings keep four constants, and 16 registers cannot hold four long chains beside them.
    const bool is_crowded = g->has_short_nans && g->lanes <= 8 && count > LONGEST_UNROLLED / 2;
    if (is_crowded && streams == 0) return 2;
    // Several random roundings to float16 are such chains themselves, and keep more constants.
    if (dithers > 1 && g->lanes <= 8 && streams <= UNFINISHED_LINES) return 1;
    if (count <= LONGEST_UNROLLED) return UNROLLED_VECTORS;
    return streams > UNFINISHED_LINES ? (int)min_i64(CACHE_LINE / narrowest, UNROLLED_VECTORS) : 1;
}

static bool runs_a_fold(const codegen *g, uint32_t loops) {
    EACH_STEP(g, i) if (step_at(g, i)->code == DO_LOOP && g->places[i].runs_in & loops) return true;
    return false;
}

// Goes through a bit set of element loops, the last first.
#define EACH_LOOP(g, loops)                                                                        \
    for ((g)->loop = PROGRAM_MAX_LOOPS - 1; ((g)->stage = (g)->loop) >= 0; (g)->loop--)            \
        if ((loops) >> (g)->loop & 1)

// `vectors` whole ones, or for 0 a partial one.
static void write_vectors(codegen *g, uint32_t loops, int vectors) {
    writer *w = &g->w;
    if (vectors) write_line(w, "for (; j + %d * LANES <= n; j += %d * LANES) {", vectors, vectors);
    if (!vectors) write_line(w, "if (j < n) {");
    write_line(w, vectors ? "const int count = LANES;" : "const int count = n - j;");
    g->vectors = vectors;
    EACH_LOOP(g, loops) {
        if (g->pipelines) write_line(w, "if (busy%d) {", g->stage);
        EACH_STEP(g, i) if (vectors && runs_here(g, i)) EACH_VECTOR(g) cpu_write_prefetch(g, i);
        EACH_STEP(g, i) if (runs_here(g, i)) cpu_write_step(g, i);
        if (g->pipelines) write_line(w, "}");
    }
    write_line(w, "}");
}

static void write_strip(codegen *g, uint32_t loops) {
    write_line(&g->w, "i64 j = 0;");
    EACH_LOOP(g, loops) EACH_STEP(g, i) if (runs_here(g, i)) cpu_start_strip(g, i);
    const int most = g->flattens && loops == 1 ? 1 : vectors_side_by_side(g, loops);
    // Each pass over a fold's loop looks up its indices again, so there should be few.
    const bool has_loop = most == UNROLLED_VECTORS && runs_a_fold(g, loops);
    if (has_loop && g->w.code->fold_count == 1) write_vectors(g, loops, 2 * most);
    if (most > 1) write_vectors(g, loops, most);
    if (has_loop) write_vectors(g, loops, 2);
    write_vectors(g, loops, 1);
    write_vectors(g, loops, 0); // Last, as row code has partial vectors too.
}

static void write_offsets(codegen *g, side which, const char *point) {
    for (int pattern = 0; pattern < g->w.code->pattern_count; pattern++) {
        const phrase target =
            g->pipelines && which == SIDE_OUTER
                ? phrase_of("o%d[0]", pattern)
                : phrase_of("const i64 %c%d", which == SIDE_OUTER ? 'o' : 'i', pattern);
        if (pattern_moves_on(g->w.code, pattern, which))
            write_offset(&g->w, target.text, pattern, which, point);
    }
}

// Opens a loop over one side. It goes by strips of `n` on the side that vectors run along.
void cpu_open_side(codegen *g, side which) {
    writer *w = &g->w;
    const program *code = w->code;
    const int rank = side_end(code, which) - side_start(code, which);
    const char *range = which == SIDE_OUTER ? "outer" : "inner",
               *point = which == SIDE_OUTER ? "a" : "b";
    const phrase walk = phrase_of("%s, sizes + %d, %d", point, side_start(code, which), rank);
    write_line(w, "i64 %s[%d];", point, rank);
    write_line(w, "locate(%s, %s.begin);", walk.text, range);
    if (which != vector_side(code)) {
        write_line(w, "for (i64 %s_at = %s.begin; %s_at < %s.end + %d; %s_at++, advance(%s, 1)) {",
                   range, range, range, range, g->pipelines ? code->loop_count - 1 : 0, range,
                   walk.text);
    } else {
        write_line(w, "for (i64 %s_at = %s.begin, n; %s_at < %s.end; %s_at += n, advance(%s, n)) {",
                   range, range, range, range, range, walk.text);
        write_line(w, "n = strip_length(%s, %s.end - %s_at);", walk.text, range, range);
        if (code->schedule == SCHEDULE_COLUMNS)
            write_line(w, "n = least(n, %d);", (int)g->column_width);
        if (g->keeps_columns) write_line(w, "const i64 column = %s[%d];", point, rank - 1);
        write_line(w, "const i64 k = %s;",
                   which == SIDE_INNER ? "inner_at"
                   : g->flattens       ? "outer_at - outer.begin"
                                       : "0");
    }
    write_offsets(g, which, point);
}

// ---- Rows ----

// Code on rows runs once along them, and for each vector of a strip across them.
static void open_rows(codegen *g) {
    if (g->w.code->schedule != SCHEDULE_COLUMNS) return;
    write_line(&g->w, "for (i64 j = 0; j < n; j += LANES) {");
    write_line(&g->w, "const int count = least(n - j, LANES);");
}

static void close_rows(codegen *g) {
    if (g->w.code->schedule == SCHEDULE_COLUMNS) write_line(&g->w, "}");
}

static void write_totals(codegen *g) {
    EACH_REDUCTION(g, 0, i) {
        const instruction *step = step_at(g, i);
        const int total = g->w.at.totals + step->slot * TOTAL_WORDS;
        write_line(&g->w, "save_%s(total_partial(record + %d, part), sum%d, 1);",
                   reduction_of(step).text, total, i);
        write_line(&g->w, "finish_total(record + %d, %d, %d);", total, step->op,
                   type_is_float(step->type));
    }
}

static void write_combining(codegen *g) {
    writer *w = &g->w;
    write_line(w, "if (parts > 1) {");
    open_rows(g);
    EACH_REDUCTION(g, 0, i)
    write_line(w, "save_%s(partial_at(record, %d, part, outer_at + j), %s, count);",
               reduction_of(step_at(g, i)).text, step_at(g, i)->slot, cpu_accumulator(g, i).text);
    close_rows(g);
    write_line(w, "if (!finishes_row(record, outer_at)) continue;");
    write_line(w, "for (i64 each = 0; each < parts; each++) {");
    open_rows(g);
    EACH_REDUCTION(g, 0, i) {
        const phrase kind = reduction_of(step_at(g, i)), sum = cpu_accumulator(g, i);
        write_line(w, "if (each == 0) %s = start_%s();", sum.text, kind.text);
        write_line(
            w, "%s = merge_%s(%s, restore_%s(partial_at(record, %d, each, outer_at + j), count));",
            sum.text, kind.text, sum.text, kind.text, step_at(g, i)->slot);
    }
    close_rows(g);
    write_line(w, "}");
    write_line(w, "}");
}

// What follows an element loop, up to starting the next one's reductions.
static void write_row_steps(codegen *g, int phase) {
    const bool along = g->w.code->schedule == SCHEDULE_ROWS;
    EACH_REDUCTION(g, phase - 1, i) {
        const instruction *step = step_at(g, i);
        write_line(&g->w, "%s = %s(finish_%s(%s));", cpu_definition(g, i).text,
                   along ? phrase_of("first_%s", type_name(step->type)).text : "",
                   reduction_of(step).text, cpu_accumulator(g, i).text);
        cpu_spill(g, i);
    }
    EACH_STEP(g, i) if (runs_in_row_code(step_at(g, i), phase)) cpu_write_step(g, i);
}

static void start_reductions(codegen *g, int loop) {
    const bool along = g->w.code->schedule == SCHEDULE_ROWS;
    g->stage = loop;
    EACH_STEP(g, i) {
        const bool accumulates = is_reduction(step_at(g, i)) || step_at(g, i)->code == DO_SCAN;
        if (!accumulates || !(g->places[i].runs_in >> loop & 1)) continue;
        const phrase kind = reduction_of(step_at(g, i));
        write_line(&g->w, "%s%s = start_%s();",
                   along ? phrase_of("accumulator_%s ", kind.text).text : "",
                   cpu_accumulator(g, i).text, kind.text);
    }
}

static void fold_lanes(codegen *g, int loop) {
    EACH_REDUCTION(g, loop, i)
    write_line(&g->w, "sum%d = across_%s(sum%d);", i, reduction_of(step_at(g, i)).text, i);
}

static void write_row_code(codegen *g, int phase) {
    open_rows(g);
    write_row_steps(g, phase);
    start_reductions(g, phase);
    close_rows(g);
}

static void write_element_loops(codegen *g, uint32_t loops) {
    const bool has_inner_side = g->w.code->schedule != SCHEDULE_POINTWISE;
    const bool has_panels = g->panel_pitch && g->w.code->schedule == SCHEDULE_COLUMNS;
    write_line(&g->w, "{");
    if (has_panels) cpu_open_panel(g, loops);
    if (has_inner_side) cpu_open_side(g, SIDE_INNER);
    write_strip(g, loops);
    if (has_inner_side) write_line(&g->w, "}");
    if (has_panels) cpu_close_panel(g, loops);
    write_line(&g->w, "}");
}

// ---- Whole chunks ----

static void write_phases(codegen *g) {
    const program *code = g->w.code;
    cpu_open_side(g, SIDE_OUTER);
    if (g->renews_columns) {
        write_line(&g->w, "if (outer_at == outer.begin || a[%d] == 0) {", code->rank - 2);
        cpu_write_columns(g);
        write_line(&g->w, "}");
    }
    for (int phase = 0; phase < code->loop_count; phase++) {
        write_row_code(g, phase);
        write_element_loops(g, 1U << phase);
        if (code->schedule == SCHEDULE_ROWS) fold_lanes(g, phase);
    }
    if (code->total_count > 0) return write_totals(g);
    if (code->splittable) write_combining(g);
    write_row_code(g, code->loop_count);
}

// Writes a line for each array that follows rows through a pipeline: its declaration, or the move
// of one entry to the next stage.
static void write_row_arrays(codegen *g, int from_stage) {
    const program *code = g->w.code;
    for (int i = -code->pattern_count; i < code->instruction_count; i++) {
        if (i < 0 ? !pattern_moves_on(code, ~i, SIDE_OUTER) : !holds_row_value(g, i)) continue;
        const phrase name = i < 0 ? phrase_of("o%d", ~i) : phrase_of("v%d", i);
        if (from_stage >= 0)
            write_line(&g->w, "%s[%d] = %s[%d];", name.text, from_stage + 1, name.text, from_stage);
        else
            write_line(&g->w, "%s %s[%d] = {0};", i < 0 ? "i64" : cpu_type(g, i).text, name.text,
                       code->loop_count);
    }
}

// A row's first loop waits for memory, its middle ones for arithmetic and its last for memory
// again. So one loop runs them all at once, each on the row that entered that many steps ago.
static void write_pipeline(codegen *g) {
    writer *w = &g->w;
    const int stages = w->code->loop_count;
    write_row_arrays(g, -1);
    cpu_open_side(g, SIDE_OUTER);
    for (int stage = 0; stage < stages; stage++) {
        write_line(
            w, "const int busy%d = (u64)(outer_at - %d - outer.begin) < outer.end - outer.begin;",
            stage, stage);
        start_reductions(g, stage);
    }
    g->stage = 0;
    write_line(w, "if (busy0) {");
    write_row_steps(g, 0);
    write_line(w, "}");
    write_element_loops(g, (1U << stages) - 1);
    for (g->stage = 0; g->stage < stages; g->stage++) {
        write_line(w, "if (busy%d) {", g->stage);
        fold_lanes(g, g->stage);
        write_row_steps(g, g->stage + 1);
        write_line(w, "}");
    }
    for (int stage = stages - 2; stage >= 0; stage--) write_row_arrays(g, stage);
}

// Rows that are not whole vectors waste lanes, and their stores cannot go past the cache. So for
// each tile of points, loop 0 walks the rows and lays out in the scratch whatever is not dense, and
// loop 1 does the work as if there were no rows.
static void write_flattened(codegen *g) {
    writer *w = &g->w;
    write_line(w, "for (i64 tile = outer.begin, end = outer.end; tile < end; tile += %d) {",
               FLAT_POINTS);
    write_line(w, "const span outer = {tile, least(tile + %d, end)};", FLAT_POINTS);
    cpu_open_side(g, SIDE_OUTER);
    write_row_code(g, 0);
    write_element_loops(g, 1);
    write_line(w, "}");
    write_line(w, "const i64 n = outer.end - tile, k = 0;");
    for (int pattern = 0; pattern < w->code->pattern_count; pattern++)
        if (program_patterns(w->code)[pattern].dense[SIDE_OUTER])
            write_line(w, "const i64 o%d = tile;", pattern);
    write_strip(g, 2);
}

// The strips of a panel of pointwise work are all the same stretch of their rows.
static void write_panel_strips(codegen *g) {
    writer *w = &g->w;
    const int rank = w->code->rank;
    write_line(w, "i64 a[%d];", rank);
    for (int axis = 0; axis < rank; axis++) write_line(w, "a[%d] = corner[%d];", axis, axis);
    write_line(w, "for (i64 outer_at = outer.begin; outer_at < outer.end; outer_at++, a[%d]++) {",
               rank - 2);
    write_offsets(g, SIDE_OUTER, "a");
    write_row_code(g, 0);
    write_element_loops(g, 1);
}

void cpu_write_loops(codegen *g) {
    const bool has_panels = g->panel_pitch && g->w.code->schedule != SCHEDULE_COLUMNS;
    if (has_panels) cpu_open_panel(g, UINT32_MAX);
    if (g->pipelines)
        write_pipeline(g);
    else if (g->flattens)
        write_flattened(g);
    else if (has_panels && g->w.code->schedule == SCHEDULE_POINTWISE)
        write_panel_strips(g);
    else
        write_phases(g);
    write_line(&g->w, "}");
    if (has_panels) cpu_close_panel(g, UINT32_MAX);
}

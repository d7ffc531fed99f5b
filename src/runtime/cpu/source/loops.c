// The loops here visit each row's points in the interpreter's order.
#include "runtime/cpu/source/author.h"
#include "support/base/numbers.h"

enum { LONGEST_INTERLEAVED = 48, UNFINISHED_LINES = 4 };

// ---- Strips ----

// One vector's chain of dependent operations leaves the processor idle, as its window is too small
// to reach the next. Several chains side by side fill it. A long loop has enough of its own, but if
// it has many outputs it must fill a cache line of each before it turns to the next: a processor
// holds only a few unfinished lines that are going past the cache.
static int vectors_side_by_side(const author *a, uint32_t loops) {
    int count = 0, streams = 0, narrowest = CACHE_LINE;
    EACH_STEP(a, i) {
        const instruction *step = step_at(a, i);
        count += __builtin_popcount(a->places[i].runs_in & loops);
        if (!(a->places[i].runs_in & loops) || !cpu_can_stream(a, step)) continue;
        streams++, narrowest = (int)min_i64(narrowest, a->lanes * dtypes[step->storage].size);
    }
    if (count <= LONGEST_INTERLEAVED) return INTERLEAVED_VECTORS;
    return streams > UNFINISHED_LINES ? (int)min_i64(CACHE_LINE / narrowest, INTERLEAVED_VECTORS)
                                      : 1;
}

// Goes through a bit set of element loops, the last first.
#define EACH_LOOP(a, loops)                                                                        \
    for ((a)->loop = PROGRAM_MAX_LOOPS - 1; (a)->stage = (a)->loop, (a)->loop >= 0; (a)->loop--)   \
        if ((loops) >> (a)->loop & 1)

// `vectors` whole ones, or for 0 a partial one.
static void write_vectors(author *a, uint32_t loops, int vectors) {
    writer *w = &a->w;
    if (vectors) write_line(w, "for (; j + %d * LANES <= n; j += %d * LANES) {", vectors, vectors);
    if (!vectors) write_line(w, "if (j < n) {");
    write_line(w, vectors ? "const int count = LANES;" : "const int count = n - j;");
    a->vectors = vectors;
    EACH_LOOP(a, loops) {
        if (a->pipelines) write_line(w, "if (busy%d) {", a->stage);
        EACH_STEP(a, i)
        for (a->vector = 0; a->vector < vectors && runs_here(a, i); a->vector++)
            cpu_write_prefetch(a, i);
        EACH_STEP(a, i)
        for (a->vector = 0; a->vector < max_i64(vectors, 1) && runs_here(a, i); a->vector++)
            cpu_write_step(a, i);
        a->vector = 0;
        if (a->pipelines) write_line(w, "}");
    }
    write_line(w, "}");
}

static void write_strip(author *a, uint32_t loops) {
    write_line(&a->w, "i64 j = 0;");
    EACH_LOOP(a, loops) EACH_STEP(a, i) if (runs_here(a, i)) cpu_start_strip(a, i);
    const int most = a->flattens && loops == 1 ? 1 : vectors_side_by_side(a, loops);
    if (most > 1) write_vectors(a, loops, most);
    write_vectors(a, loops, 1);
    write_vectors(a, loops, 0); // Last, as row code has partial vectors too.
}

// Opens a loop over one side. It goes by strips of `n` on the side that vectors run along.
static void open_side(author *a, side which) {
    writer *w = &a->w;
    const program *code = w->code;
    const int rank = side_end(code, which) - side_start(code, which);
    const char *range = which == SIDE_OUTER ? "outer" : "inner",
               *point = which == SIDE_OUTER ? "a" : "b";
    const phrase walk = phrase_of("%s, sizes + %d, %d", point, side_start(code, which), rank);
    write_line(w, "i64 %s[%d];", point, rank);
    write_line(w, "locate(%s, %s.begin);", walk.text, range);
    if (which != vector_side(code)) {
        write_line(w, "for (i64 %s_at = %s.begin; %s_at < %s.end + %d; %s_at++, advance(%s, 1)) {",
                   range, range, range, range, a->pipelines ? code->loop_count - 1 : 0, range,
                   walk.text);
    } else {
        write_line(w, "for (i64 %s_at = %s.begin, n; %s_at < %s.end; %s_at += n, advance(%s, n)) {",
                   range, range, range, range, range, walk.text);
        write_line(w, "n = strip_length(%s, %s.end - %s_at);", walk.text, range, range);
        if (code->schedule == SCHEDULE_COLUMNS)
            write_line(w, "n = least(n, %d);", (int)a->column_width);
        write_line(w, "const i64 k = %s;",
                   which == SIDE_INNER ? "inner_at"
                   : a->flattens       ? "outer_at - outer.begin"
                                       : "0");
    }
    for (int pattern = 0; pattern < code->pattern_count; pattern++) {
        const phrase target = a->pipelines && which == SIDE_OUTER
                                  ? phrase_of("o%d[0]", pattern)
                                  : phrase_of("const i64 %c%d", range[0], pattern);
        if (pattern_moves_on(code, pattern, which))
            write_offset(w, target.text, pattern, which, point);
    }
}

// ---- Rows ----

// Code on rows runs once along them, and for each vector of a strip across them.
static void open_rows(author *a) {
    if (a->w.code->schedule != SCHEDULE_COLUMNS) return;
    write_line(&a->w, "for (i64 j = 0; j < n; j += LANES) {");
    write_line(&a->w, "const int count = least(n - j, LANES);");
}

static void close_rows(author *a) {
    if (a->w.code->schedule == SCHEDULE_COLUMNS) write_line(&a->w, "}");
}

static void write_totals(author *a) {
    EACH_REDUCTION(a, 0, i) {
        const instruction *step = step_at(a, i);
        const int total = a->w.at.totals + step->slot * TOTAL_WORDS;
        write_line(&a->w, "save_%s(total_partial(record + %d, part), sum%d, 1);",
                   reduction_of(step).text, total, i);
        write_line(&a->w, "finish_total(record + %d, %d, %d);", total, step->op,
                   type_is_float(step->type));
    }
}

static void write_combining(author *a) {
    writer *w = &a->w;
    write_line(w, "if (parts > 1) {");
    open_rows(a);
    EACH_REDUCTION(a, 0, i)
    write_line(w, "save_%s(partial_at(record, %d, part, outer_at + j), %s, count);",
               reduction_of(step_at(a, i)).text, step_at(a, i)->slot, cpu_accumulator(a, i).text);
    close_rows(a);
    write_line(w, "if (!finishes_row(record, outer_at)) continue;");
    write_line(w, "for (i64 each = 0; each < parts; each++) {");
    open_rows(a);
    EACH_REDUCTION(a, 0, i) {
        const phrase kind = reduction_of(step_at(a, i)), sum = cpu_accumulator(a, i);
        write_line(w, "if (each == 0) %s = start_%s();", sum.text, kind.text);
        write_line(
            w, "%s = merge_%s(%s, restore_%s(partial_at(record, %d, each, outer_at + j), count));",
            sum.text, kind.text, sum.text, kind.text, step_at(a, i)->slot);
    }
    close_rows(a);
    write_line(w, "}");
    write_line(w, "}");
}

// What follows an element loop, up to starting the next one's reductions.
static void write_row_steps(author *a, int phase) {
    const bool along = a->w.code->schedule == SCHEDULE_ROWS;
    EACH_REDUCTION(a, phase - 1, i) {
        const instruction *step = step_at(a, i);
        write_line(&a->w, "%s = %s(finish_%s(%s));", cpu_definition(a, i).text,
                   along ? phrase_of("first_%s", type_name(step->type)).text : "",
                   reduction_of(step).text, cpu_accumulator(a, i).text);
        cpu_keep_value(a, i);
    }
    EACH_STEP(a, i) if (runs_in_row_code(step_at(a, i), phase)) cpu_write_step(a, i);
}

static void start_reductions(author *a, int loop) {
    const bool along = a->w.code->schedule == SCHEDULE_ROWS;
    EACH_REDUCTION(a, loop, i) {
        const phrase kind = reduction_of(step_at(a, i));
        write_line(&a->w, "%s%s = start_%s();",
                   along ? phrase_of("accumulator_%s ", kind.text).text : "",
                   cpu_accumulator(a, i).text, kind.text);
    }
}

static void fold_lanes(author *a, int loop) {
    EACH_REDUCTION(a, loop, i)
    write_line(&a->w, "sum%d = across_%s(sum%d);", i, reduction_of(step_at(a, i)).text, i);
}

static void write_row_code(author *a, int phase) {
    open_rows(a);
    write_row_steps(a, phase);
    start_reductions(a, phase);
    close_rows(a);
}

static void write_element_loops(author *a, uint32_t loops) {
    const bool has_inner_side = a->w.code->schedule != SCHEDULE_POINTWISE;
    write_line(&a->w, "{");
    if (has_inner_side) open_side(a, SIDE_INNER);
    write_strip(a, loops);
    if (has_inner_side) write_line(&a->w, "}");
    write_line(&a->w, "}");
}

// ---- Whole chunks ----

static void write_phases(author *a) {
    const program *code = a->w.code;
    open_side(a, SIDE_OUTER);
    for (int phase = 0; phase < code->loop_count; phase++) {
        write_row_code(a, phase);
        write_element_loops(a, 1U << phase);
        if (code->schedule == SCHEDULE_ROWS) fold_lanes(a, phase);
    }
    if (code->total_count > 0) return write_totals(a);
    if (code->splittable) write_combining(a);
    write_row_code(a, code->loop_count);
}

// Writes a line for each array that follows rows through a pipeline: its declaration, or the move
// of one entry to the next stage.
static void write_row_arrays(author *a, int from_stage) {
    const program *code = a->w.code;
    for (int i = -code->pattern_count; i < code->instruction_count; i++) {
        if (i < 0 ? !pattern_moves_on(code, ~i, SIDE_OUTER)
                  : step_at(a, i)->level != LEVEL_ROW || step_at(a, i)->code == DO_STORE)
            continue;
        const phrase name = i < 0 ? phrase_of("o%d", ~i) : phrase_of("v%d", i);
        if (from_stage >= 0)
            write_line(&a->w, "%s[%d] = %s[%d];", name.text, from_stage + 1, name.text, from_stage);
        else
            write_line(&a->w, "%s %s[%d] = {0};",
                       i < 0 ? "i64" : phrase_of("v%s", type_name(step_at(a, i)->type)).text,
                       name.text, code->loop_count);
    }
}

// A row's first loop waits for memory, its middle ones for arithmetic and its last for memory
// again. So one loop runs them all at once, each on the row that entered that many steps ago.
static void write_pipeline(author *a) {
    writer *w = &a->w;
    const int stages = w->code->loop_count;
    write_row_arrays(a, -1);
    open_side(a, SIDE_OUTER);
    for (int stage = 0; stage < stages; stage++) {
        write_line(
            w, "const int busy%d = (u64)(outer_at - %d - outer.begin) < outer.end - outer.begin;",
            stage, stage);
        start_reductions(a, stage);
    }
    a->stage = 0;
    write_line(w, "if (busy0) {");
    write_row_steps(a, 0);
    write_line(w, "}");
    write_element_loops(a, (1U << stages) - 1);
    for (a->stage = 0; a->stage < stages; a->stage++) {
        write_line(w, "if (busy%d) {", a->stage);
        fold_lanes(a, a->stage);
        write_row_steps(a, a->stage + 1);
        write_line(w, "}");
    }
    for (int stage = stages - 2; stage >= 0; stage--) write_row_arrays(a, stage);
}

// Rows that are not whole vectors waste lanes, and their stores cannot go past the cache. So for
// each tile of points, loop 0 walks the rows and lays out in the scratch whatever is not dense, and
// loop 1 does the work as if there were no rows.
static void write_flattened(author *a) {
    writer *w = &a->w;
    write_line(w, "for (i64 tile = outer.begin, end = outer.end; tile < end; tile += %d) {",
               FLAT_POINTS);
    write_line(w, "const span outer = {tile, least(tile + %d, end)};", FLAT_POINTS);
    open_side(a, SIDE_OUTER);
    write_row_code(a, 0);
    write_element_loops(a, 1);
    write_line(w, "}");
    write_line(w, "const i64 n = outer.end - tile, k = 0;");
    for (int pattern = 0; pattern < w->code->pattern_count; pattern++)
        if (program_patterns(w->code)[pattern].dense[SIDE_OUTER])
            write_line(w, "const i64 o%d = tile;", pattern);
    write_strip(a, 2);
}

void cpu_write_loops(author *a) {
    if (a->pipelines)
        write_pipeline(a);
    else if (a->flattens)
        write_flattened(a);
    else
        write_phases(a);
    write_line(&a->w, "}");
}

// The loops here visit points in the interpreter's order. In the source, `a` and `b` are the outer
// and inner coordinates, oN and iN their offsets in pattern N, and a vector is `count` lanes from
// point `j` of a strip of `n`.
#include "cpu/source.h"

#include "base/numbers.h"
#include "cpu/scratch.h"
#include "cpu/tiling.h"
#include "fuse/render.h"

#include <stdlib.h>

extern const char cpu_prelude[];

enum {
    FLAT_POINTS = 1024,
    VECTOR_PADDING = 128,
    CACHE_LINE = 64,
    PREFETCH_BYTES = 2048,
    INTERLEAVED_VECTORS = 4,
    LONGEST_INTERLEAVED = 48
};

typedef struct home {
    int64_t value, accumulator; // Offsets in the scratch, or -1.
} home;

typedef struct author {
    writer w;
    int lanes;
    placement *places;
    home *homes;
    int64_t column_width;
    bool flattens; // See write_flattened.
    int loop;      // The element loop being written, or -1.
    int vector;    // Which of those that the loop interleaves.
} author;

static const instruction *step_at(const author *a, int index) {
    return &a->w.code->instructions[index];
}

// The point of the strip that lane 0 is at.
static phrase point_of(const author *a) {
    return a->vector ? phrase_of("(j + %d)", a->vector * a->lanes) : phrase_of("j");
}

static phrase variable_of(const author *a, int index) {
    const bool is_own = a->vector && step_at(a, index)->level == LEVEL_ELEMENT;
    return is_own ? phrase_of("v%d_%d", index, a->vector) : phrase_of("v%d", index);
}

static phrase home_of(const author *a, int index) {
    return phrase_of("(%s *)(scratch + %d) + k + %s", type_name(step_at(a, index)->type),
                     (int)a->homes[index].value, point_of(a).text);
}

static phrase name_of(const writer *w, int index) {
    const author *a = (const author *)w;
    const instruction *step = step_at(a, index);
    const bool is_fresh =
        a->loop >= 0 && !is_reduction(step) && a->places[index].runs_in >> a->loop & 1;
    if (a->homes[index].value < 0 || is_fresh || (a->flattens && a->loop < 0))
        return variable_of(a, index);
    return phrase_of("load_%s(%s, LANES)", type_name(step->type), home_of(a, index).text);
}

static phrase reduction_of(const instruction *step) {
    return phrase_of("%s_%s", reduction_name(step->op), type_name(step->type));
}

static phrase accumulator_of(const author *a, int index) {
    const int64_t offset = a->homes[index].accumulator;
    if (offset < 0) return phrase_of("sum%d", index);
    return phrase_of("((accumulator_%s *)(scratch + %d))[j / LANES + %d]",
                     reduction_of(step_at(a, index)).text, (int)offset, a->vector);
}

// ---- Instructions ----

static step_kind lane_step(const author *a, const instruction *step) {
    return program_patterns(a->w.code)[step->pattern].steps[vector_axis(a->w.code)];
}

// The element that lane 0 is at.
static phrase element_of(const author *a, const instruction *step) {
    const program *code = a->w.code;
    const int pattern = step->pattern;
    const bool outer = pattern_moves_on(code, pattern, SIDE_OUTER),
               inner = pattern_moves_on(code, pattern, SIDE_INNER);
    const phrase along = phrase_of(" + %s * %s", point_of(a).text,
                                   stride_phrase(&a->w, pattern, vector_axis(code)).text);
    return phrase_of("p%d%s%s%s", step->slot, outer ? phrase_of(" + o%d", pattern).text : "",
                     inner ? phrase_of(" + i%d", pattern).text : "",
                     lane_step(a, step) ? along.text : "");
}

static void write_load(author *a, const char *target, const instruction *step) {
    writer *w = &a->w;
    const phrase place = element_of(a, step),
                 stride = stride_phrase(w, step->pattern, vector_axis(w->code));
    const char *storage = storage_name(step->storage);
    if (step->code == DO_INDEX)
        write_line(w, "%s = splat_i64(%s) + iota_i64() * %s;", target, place.text, stride.text);
    else if (step->type != type_of_dtype(step->storage))
        write_line(w, "%s = splat_f32((f32)*(const %s *)p%d);", target, storage, step->slot);
    else if (lane_step(a, step) == STEP_NONE)
        write_line(w, "%s = broadcast_%s(%s);", target, storage, place.text);
    else if (lane_step(a, step) == STEP_UNIT)
        write_line(w, "%s = load_%s(%s, count);", target, storage, place.text);
    else
        write_line(w, "%s = gather_%s(%s, %s, count);", target, storage, place.text, stride.text);
}

// An update has its lines in the cache already, so it gains nothing from going past it.
static bool can_stream(const author *a, const instruction *step) {
    return step->code == DO_STORE && !step->updates && step->level == LEVEL_ELEMENT &&
           lane_step(a, step) == STEP_UNIT;
}

static void write_store(author *a, int index, bool is_full) {
    writer *w = &a->w;
    const instruction *step = step_at(a, index);
    const phrase place = element_of(a, step), value = name_of(w, step->operands[0]);
    const char *storage = storage_name(step->storage);
    if (is_full && can_stream(a, step)) {
        write_line(w, "if (streams%d) stream_%s(%s, %s);", index, storage, place.text, value.text);
        write_line(w, "else store_%s(%s, %s, count);", storage, place.text, value.text);
    } else if (lane_step(a, step) == STEP_GIVEN) {
        write_line(w, "scatter_%s(%s, %s, %s, count);", storage, place.text,
                   stride_phrase(w, step->pattern, vector_axis(w->code)).text, value.text);
    } else {
        write_line(w, "store_%s(%s, %s, count);", storage, place.text, value.text);
    }
}

static void keep_value(author *a, int index) {
    if (a->homes[index].value >= 0 && !(a->flattens && a->loop < 0))
        write_line(&a->w, "store_%s(%s, %s, LANES);", type_name(step_at(a, index)->type),
                   home_of(a, index).text, variable_of(a, index).text);
}

static void write_step(author *a, int index, bool is_full) {
    const instruction *step = step_at(a, index);
    const phrase target =
        phrase_of("const v%s %s", type_name(step->type), variable_of(a, index).text);
    if (a->loop >= 0 && step->level == LEVEL_ROW && !is_reduction(step)) {
        keep_value(a, index);
    } else if (step->code == DO_STORE) {
        write_store(a, index, is_full);
    } else if (is_reduction(step)) {
        const phrase sum = accumulator_of(a, index);
        write_line(&a->w, "%s = accumulate_%s(%s, %s, count);", sum.text, reduction_of(step).text,
                   sum.text, name_of(&a->w, step->operands[0]).text);
    } else {
        if (step->code == DO_LOAD || step->code == DO_INDEX)
            write_load(a, target.text, step);
        else
            write_computation(&a->w, target.text, index);
        keep_value(a, index);
    }
}

// ---- Loops ----

#define EACH_STEP(a, i) for (int(i) = 0; (i) < (a)->w.code->instruction_count; (i)++)

static bool runs_here(const author *a, int index) {
    return a->places[index].runs_in >> a->loop & 1;
}

// Each line is asked for once. A row's later loops touch no new memory, so each loop fetches its
// share of a row `ahead`. Columns fetch the strip below, and everything else what lies ahead.
static void write_prefetch(author *a, int index) {
    const program *code = a->w.code;
    const instruction *step = step_at(a, index);
    if (!is_access(step) || step->level != LEVEL_ELEMENT) return;
    if (lane_step(a, step) == STEP_GIVEN && runs_here(a, index))
        write_line(&a->w, "prefetch_strided(%s, %s * %d, %d);", element_of(a, step).text,
                   stride_phrase(&a->w, step->pattern, vector_axis(code)).text,
                   dtypes[step->storage].size, PREFETCH_BYTES);
    if (step->code != DO_LOAD || lane_step(a, step) != STEP_UNIT) return;

    const bool shares = code->schedule == SCHEDULE_ROWS && code->loop_count > 1;
    const int size = dtypes[step->storage].size, loops = shares ? code->loop_count : 1;
    const int next = (shares ? code->outer_rank : code->rank) - 1;
    const bool moves_on = program_patterns(code)[step->pattern].steps[next] != STEP_NONE;
    if (!moves_on || !(shares || runs_here(a, index)) ||
        a->vector * a->lanes * size % (loops * CACHE_LINE) != 0)
        return;
    const phrase stride = stride_phrase(&a->w, step->pattern, next);
    if (shares)
        write_line(
            &a->w,
            "PREFETCH(p%d + o%d + i%d, (ahead * %s + %d * n / %d) * %d + (u64)%s * %d / %d);",
            step->slot, step->pattern, step->pattern, stride.text, a->loop, loops, size,
            point_of(a).text, size, loops);
    else if (code->schedule == SCHEDULE_COLUMNS)
        write_line(&a->w, "PREFETCH(%s, %s * %d);", element_of(a, step).text, stride.text, size);
    else
        write_line(&a->w, "PREFETCH(%s, %d);", element_of(a, step).text, PREFETCH_BYTES);
}

// One vector's chain of dependent operations leaves the processor idle, as its window is too small
// to reach the next. Several chains side by side fill it. A long loop has enough of its own.
static bool gains_from_interleaving(const author *a) {
    int count = 0;
    EACH_STEP(a, i) count += runs_here(a, i);
    return count <= LONGEST_INTERLEAVED;
}

// `vectors` whole ones, or for 0 a partial one.
static void write_vectors(author *a, int vectors) {
    writer *w = &a->w;
    if (vectors) write_line(w, "for (; j + %d * LANES <= n; j += %d * LANES) {", vectors, vectors);
    if (!vectors) write_line(w, "if (j < n) {");
    write_line(w, vectors ? "const int count = LANES;" : "const int count = n - j;");
    EACH_STEP(a, i)
    for (a->vector = 0; a->vector < vectors; a->vector++) write_prefetch(a, i);
    EACH_STEP(a, i)
    for (a->vector = 0; a->vector < max_i64(vectors, 1) && runs_here(a, i); a->vector++)
        write_step(a, i, vectors > 0);
    a->vector = 0;
    write_line(w, "}");
}

static void write_element_loop(author *a, int loop) {
    writer *w = &a->w;
    a->loop = loop;
    write_line(w, "i64 j = 0;");
    EACH_STEP(a, i) {
        const instruction *step = step_at(a, i);
        if (runs_here(a, i) && can_stream(a, step))
            write_line(w, "const int streams%d = streams && (u64)(%s) %% %d == 0;", i,
                       element_of(a, step).text, a->lanes * dtypes[step->storage].size);
    }
    if (gains_from_interleaving(a) && !(a->flattens && loop == 0))
        write_vectors(a, INTERLEAVED_VECTORS);
    write_vectors(a, 1);
    write_vectors(a, 0);
    a->loop = -1;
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
        write_line(w, "for (i64 %s_at = %s.begin; %s_at < %s.end; %s_at++, advance(%s, 1)) {",
                   range, range, range, range, range, walk.text);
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
    for (int pattern = 0; pattern < code->pattern_count; pattern++)
        if (pattern_moves_on(code, pattern, which))
            write_offset(w, phrase_of("const i64 %c%d", range[0], pattern).text, pattern, which,
                         point);
}

// Code on rows runs once along them, and for each vector of a strip across them.
static void open_rows(author *a) {
    if (a->w.code->schedule != SCHEDULE_COLUMNS) return;
    write_line(&a->w, "for (i64 j = 0; j < n; j += LANES) {");
    write_line(&a->w, "const int count = least(n - j, LANES);");
}

static void close_rows(author *a) {
    if (a->w.code->schedule == SCHEDULE_COLUMNS) write_line(&a->w, "}");
}

#define EACH_REDUCTION(a, loop, i)                                                                 \
    EACH_STEP(a, i) if (is_reduction(step_at(a, i)) && step_at(a, i)->phase == (loop))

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
               reduction_of(step_at(a, i)).text, step_at(a, i)->slot, accumulator_of(a, i).text);
    close_rows(a);
    write_line(w, "if (!finishes_row(record, outer_at)) continue;");
    write_line(w, "for (i64 each = 0; each < parts; each++) {");
    open_rows(a);
    EACH_REDUCTION(a, 0, i) {
        const phrase kind = reduction_of(step_at(a, i)), sum = accumulator_of(a, i);
        write_line(w, "if (each == 0) %s = start_%s();", sum.text, kind.text);
        write_line(
            w, "%s = merge_%s(%s, restore_%s(partial_at(record, %d, each, outer_at + j), count));",
            sum.text, kind.text, sum.text, kind.text, step_at(a, i)->slot);
    }
    close_rows(a);
    write_line(w, "}");
    write_line(w, "}");
}

// What comes between two element loops: finishing the last one's reductions, and starting the
// next's.
static void write_row_code(author *a, int phase) {
    writer *w = &a->w;
    const bool along = w->code->schedule == SCHEDULE_ROWS;
    open_rows(a);
    EACH_REDUCTION(a, phase - 1, i) {
        const instruction *step = step_at(a, i);
        const char *type = type_name(step->type);
        write_line(w, "const v%s v%d = %s(finish_%s(%s));", type, i,
                   along ? phrase_of("first_%s", type).text : "", reduction_of(step).text,
                   accumulator_of(a, i).text);
        keep_value(a, i);
    }
    EACH_STEP(a, i) if (runs_in_row_code(step_at(a, i), phase)) write_step(a, i, false);
    EACH_REDUCTION(a, phase, i) {
        const phrase kind = reduction_of(step_at(a, i));
        write_line(w, "%s%s = start_%s();",
                   along ? phrase_of("accumulator_%s ", kind.text).text : "",
                   accumulator_of(a, i).text, kind.text);
    }
    close_rows(a);
}

static void write_phases(author *a) {
    writer *w = &a->w;
    const program *code = w->code;
    for (int phase = 0; phase < code->loop_count; phase++) {
        write_row_code(a, phase);
        write_line(w, "{");
        if (code->schedule != SCHEDULE_POINTWISE) open_side(a, SIDE_INNER);
        write_element_loop(a, phase);
        if (code->schedule != SCHEDULE_POINTWISE) write_line(w, "}");
        write_line(w, "}");
        if (code->schedule != SCHEDULE_ROWS) continue;
        EACH_REDUCTION(a, phase, i)
        write_line(w, "sum%d = across_%s(sum%d);", i, reduction_of(step_at(a, i)).text, i);
    }
    if (code->total_count > 0) return write_totals(a);
    if (code->splittable) write_combining(a);
    write_row_code(a, code->loop_count);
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
    write_line(w, "{");
    write_element_loop(a, 0);
    write_line(w, "}");
    write_line(w, "}");
    write_line(w, "const i64 n = outer.end - tile, k = 0;");
    for (int pattern = 0; pattern < w->code->pattern_count; pattern++)
        if (program_patterns(w->code)[pattern].dense[SIDE_OUTER])
            write_line(w, "const i64 o%d = tile;", pattern);
    write_element_loop(a, 1);
}

static void write_pointers(author *a) {
    for (int slot = 0; slot < a->w.code->pointer_count; slot++) {
        const instruction *user = a->w.code->instructions;
        while (!is_addressed(user) || user->slot != slot) user++;
        const phrase type = user->code == DO_INDEX
                                ? phrase_of("i64")
                                : phrase_of("u%d *", 8 * dtypes[user->storage].size);
        write_line(&a->w, "%s const p%d = (%s)record[%d];", type.text, slot, type.text,
                   a->w.at.pointers + slot);
    }
}

static void write_section(author *a) {
    writer *w = &a->w;
    write_line(w, "void section(const u64 *record, const u64 *common, i64 chunk, char *scratch, "
                  "int streams) {");
    write_line(w,
               "const span outer = outer_span(record, chunk), inner = inner_span(record, chunk);");
    write_line(
        w, "const i64 part = part_of_chunk(record, chunk), parts = record[RECORD_PARTS], j = 0;");
    write_line(w, "const int count = 1;");
    // A copy, which no store can alias.
    write_line(w, "u64 sizes[%d];", w->code->rank);
    for (int axis = 0; axis < w->code->rank; axis++)
        write_line(w, "sizes[%d] = record[%d];", axis, w->at.sizes + axis);
    write_line(w, "const i64 ahead = 1 + %d / sizes[%d];", PREFETCH_BYTES / 4, w->code->rank - 1);
    write_strides(w, "i64");
    write_pointers(a);
    EACH_STEP(a, i) if (step_at(a, i)->level == LEVEL_TASK) write_step(a, i, false);
    if (a->flattens) {
        write_flattened(a);
    } else {
        open_side(a, SIDE_OUTER);
        write_phases(a);
    }
    write_line(w, "}");
    write_line(w, "if (streams) stream_fence();");
    write_line(w, "}");
}

// ---- The scratch ----

// A value takes over the buffer of one that nothing reads after it, so that a long row still
// fits in the first-level cache. A strip's last vector overruns, so this needs a row of one strip.
static int64_t inherited_home(const author *a, int index) {
    const program *code = a->w.code;
    const instruction *step = step_at(a, index);
    if (code->schedule != SCHEDULE_ROWS || code->rank - code->outer_rank > 1) return -1;
    const uint32_t loop = a->places[index].runs_in;
    for (int old = 0; old < index; old++) {
        bool is_free = a->homes[old].value >= 0 && step_at(a, old)->type == step->type &&
                       a->places[old].runs_in < loop && a->places[old].read_in < 2 * loop;
        for (int later = old + 1; is_free && later < code->instruction_count; later++) {
            if (later < index) is_free = a->homes[later].value != a->homes[old].value;
            for (int i = 0; later > index && a->places[later].runs_in & loop &&
                            i < step_at(a, later)->operand_count;
                 i++)
                is_free &= step_at(a, later)->operands[i] != old;
        }
        if (is_free) return a->homes[old].value;
    }
    return -1;
}

// Gives buffers of `points` to what needs them, and returns the bytes that takes.
static int64_t assign_homes(author *a, int64_t points) {
    const bool across = a->w.code->schedule == SCHEDULE_COLUMNS;
    int64_t used = 0;
    EACH_STEP(a, i) {
        const instruction *step = step_at(a, i);
        const placement *place = &a->places[i];
        const bool is_kept =
            across        ? step->level == LEVEL_ROW && step->code != DO_STORE
            : a->flattens ? place->runs_in == 1
                          : step->level == LEVEL_ELEMENT && (place->read_in & ~place->runs_in);
        a->homes[i] = (home){is_kept ? inherited_home(a, i) : -1, -1};
        // The padding takes a last partial vector, and keeps buffers out of each other's cache
        // sets.
        if (is_kept && a->homes[i].value < 0)
            a->homes[i].value = used, used += points * type_size(step->type) + VECTOR_PADDING;
        if (across && is_reduction(step))
            a->homes[i].accumulator = used, used += points * 8 + VECTOR_PADDING;
    }
    return used;
}

static void place_flattened(author *a) {
    EACH_STEP(a, i) {
        const instruction *step = step_at(a, i);
        const bool has_pattern = step->code == DO_LOAD || step->code == DO_INDEX;
        if (step->level == LEVEL_ROW) a->places[i].runs_in = a->places[i].read_in;
        if (step->level == LEVEL_ELEMENT &&
            (!has_pattern || program_patterns(a->w.code)[step->pattern].dense[SIDE_OUTER]))
            a->places[i].runs_in = 2;
    }
}

// A variant whose buffers do not fit gives way to the plain code.
static wick_status lay_out(author *a, uint64_t variant) {
    const program *code = a->w.code;
    program_place(code, variant == CPU_KEEPS_VALUES ? KEEP_COMPUTED : KEEP_NOTHING, a->places);
    a->flattens = variant == CPU_FLATTENS;
    if (a->flattens) place_flattened(a);
    if (code->schedule != SCHEDULE_COLUMNS)
        return assign_homes(a, a->flattens ? FLAT_POINTS : CPU_KEPT_POINTS) <= SCRATCH_BYTES
                   ? WICK_OK
                   : lay_out(a, CPU_PLAIN);
    for (a->column_width = CPU_WIDEST_COLUMNS; a->column_width >= 16; a->column_width /= 2)
        if (assign_homes(a, a->column_width) <= SCRATCH_BYTES) return WICK_OK;
    return FAIL(WICK_LIMIT, "a kernel holds too many values");
}

wick_status cpu_write_source(text *out, const section *part, const isa *set) {
    const program *code = part->code;
    author a = {.w = {.out = out, .code = code, .at = program_record(code), .name = name_of},
                .lanes = isa_ops_for(set, code)->lanes,
                .places = calloc(code->instruction_count, sizeof(placement)),
                .homes = calloc(code->instruction_count, sizeof(home)),
                .loop = -1};
    const wick_status status = a.places && a.homes ? lay_out(&a, part->variant) : FAIL_NO_MEMORY();
    if (status == WICK_OK) {
        text_print(out, "#define LANES %d\n", a.lanes);
        text_append(out, cpu_prelude, strlen(cpu_prelude));
        write_section(&a);
    }
    free(a.places);
    free(a.homes);
    return status == WICK_OK ? text_status(out) : status;
}

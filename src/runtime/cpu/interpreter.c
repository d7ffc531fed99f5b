#include "runtime/cpu/interpreter.h"

#include "runtime/cpu/prepared.h"
#include "runtime/cpu/walk.h"
#include "support/base/numbers.h"
#include "support/base/processors.h"

enum { PREFETCH_TILES = 2 };

typedef struct frame {
    const interpreter *of;
    const program *code;
    const uint64_t *record, *common;
    char *scratch;
    const void **values;
    int64_t *offsets[2]; // By side, then pattern.
    int64_t chunk, dispatches;
    bool prefetches;
    const int32_t *live; // The lanes that are going round the loops under way, or NULL for all.
} frame;

typedef struct cursor {
    side side;
    int rank;
    const uint64_t *sizes;
    int64_t at, end, coordinates[PROGRAM_MAX_AXES];
} cursor;

static int64_t stride_of(const frame *f, int pattern, int axis) {
    return (int64_t)f->record[f->of->at.strides + pattern * f->code->rank + axis];
}

static void begin(cursor *c, const frame *f, side which, span range) {
    c->side = which;
    c->rank = side_end(f->code, which) - side_start(f->code, which);
    c->sizes = f->record + f->of->at.sizes + side_start(f->code, which);
    c->at = range.begin;
    c->end = range.end;
    locate(c->coordinates, c->sizes, c->rank, range.begin);
}

// Points the frame at the next run of at most `most` points, and gives its length, or 0 at the end.
static int next_run(cursor *c, frame *f, int most) {
    if (c->at == c->end) return 0;
    const int count =
        (int)strip_length(c->coordinates, c->sizes, c->rank, least(most, c->end - c->at));
    const int start = side_start(f->code, c->side);
    for (int pattern = 0; pattern < f->code->pattern_count; pattern++) {
        int64_t offset = 0;
        for (int axis = 0; axis < c->rank; axis++)
            offset += c->coordinates[axis] * stride_of(f, pattern, start + axis);
        f->offsets[c->side][pattern] = offset;
    }
    advance(c->coordinates, c->sizes, c->rank, count);
    c->at += count;
    return count;
}

static void *register_of(const frame *f, int index) {
    return f->scratch + f->of->operations[index].result;
}

static void *accumulator(const frame *f, int index) {
    return f->scratch + f->of->operations[index].state;
}

static void fill(const frame *f, void *out, uint64_t bits, compute_type type, int count) {
    if (type_size(type) == 4) return f->of->ops->fill_32(out, (uint32_t)bits, count);
    f->of->wide_ops->memory[DTYPE_I64].load(out, &bits, 0, count);
}

// Gives a uniform value, which its first lane holds, to the readers that need `count` lanes of it.
static void spread(const frame *f, int index, int count) {
    if (!f->of->operations[index].is_spread || count == 1) return;
    uint64_t bits;
    memcpy(&bits, f->values[index], sizeof bits);
    fill(f, register_of(f, index), bits, f->code->instructions[index].type, count);
}

static int64_t first_integer(const frame *f, int index) {
    return f->code->instructions[index].type == TYPE_I32 ? *(const int32_t *)f->values[index]
                                                         : *(const int64_t *)f->values[index];
}

// ---- Memory ----

static const void *load(const frame *f, int index, char *from, int64_t stride, int count) {
    const instruction *step = &f->code->instructions[index];
    const tile_memory *memory = &ops_for_step(f->of, step)->memory[step->storage];
    const int size = dtypes[step->storage].size;
    void *out = register_of(f, index);
    if (has_lane_indices(f->code, step)) {
        const int indices = index_operand(step);
        memory->load_indexed[f->code->instructions[indices].type](out, from, stride,
                                                                  f->values[indices], count);
        return out;
    }
    if (step->type != type_of_dtype(step->storage)) {
        const float narrow =
            step->storage == DTYPE_F64 ? (float)*(double *)from : (float)*(int64_t *)from;
        fill(f, out, host_value_bits((host_value){.real = narrow}, TYPE_F32), TYPE_F32, count);
        return out;
    }
    // The hardware stops fetching ahead while the arithmetic of a tile runs.
    if (f->prefetches && stride == 1 && step->level == LEVEL_ELEMENT && !is_indexed(step))
        for (int at = 0; at < count * size; at += CACHE_LINE)
            PREFETCH(from, PREFETCH_TILES * LARGEST_TILE * size + at);
    // Read in place, unless a store could change it before another store reads it.
    if (stride == 1 && size >= 4 && (count & (f->of->ops->lanes - 1)) == 0 &&
        step->level == LEVEL_ELEMENT && !f->of->operations[index].is_stored)
        return from;
    memory->load(out, from, stride, count);
    return out;
}

static void store(const frame *f, const instruction *step, char *to, int64_t stride, int count) {
    static const int32_t zeros[LARGEST_TILE];
    const tile_memory *memory = &f->of->ops->memory[step->storage];
    const void *values = f->values[step->operands[0]];
    if (has_lane_indices(f->code, step))
        memory->store_indexed[f->code->instructions[index_operand(step)].type](
            to, stride, f->values[index_operand(step)], values, f->values[mask_operand(step)],
            count);
    else if (stores_by_lanes(f->code, step))
        memory->store_indexed[TYPE_I32](to, stride, zeros, values, f->values[mask_operand(step)],
                                        count);
    else if (f->code->schedule == SCHEDULE_ROWS && step->level == LEVEL_ROW)
        memory->store(to, stride, values, 1);
    else if (!is_indexed(step) || first_integer(f, mask_operand(step)))
        memory->store(to, stride, values, count);
}

// `place` is where the first block keeps these sums.
static void add_partial_sums(const frame *f, int index, char *place, int64_t stride, int count) {
    const instruction *step = &f->code->instructions[index];
    const tile_memory *memory = &f->of->ops->memory[step->storage];
    void *sums = register_of(f, index);
    place += f->chunk * f->record[RECORD_INNER_COUNT] * dtypes[step->storage].size;
    memory->load(sums, place, stride, count);
    f->of->ops->primitives[PRIM_add][step->type](sums, sums, f->values[step->operands[0]], NULL,
                                                 count);
    memory->store(place, stride, sums, count);
}

static void count_from(void *out, compute_type type, int64_t first, int64_t stride, int count) {
    for (int i = 0; i < count && type == TYPE_I32; i++)
        ((int32_t *)out)[i] = (int32_t)(first + i * stride);
    for (int i = 0; i < count && type == TYPE_I64; i++) ((int64_t *)out)[i] = first + i * stride;
}

static void access(frame *f, int index, int count) {
    const instruction *step = &f->code->instructions[index];
    const uint64_t base = f->record[f->of->at.pointers + step->slot];
    const int64_t stride = stride_of(f, step->pattern, vector_axis(f->code));
    int64_t offset = f->offsets[SIDE_OUTER][step->pattern] + f->offsets[SIDE_INNER][step->pattern];
    if (step->code == DO_INDEX)
        return count_from(register_of(f, index), step->type, (int64_t)base + offset, stride, count);
    if (is_indexed(step) && !has_lane_indices(f->code, step))
        offset += first_integer(f, index_operand(step));
    char *place = (char *)base + offset * dtypes[step->storage].size;
    if (step->code == DO_LOAD)
        f->values[index] = load(f, index, place, stride, count);
    else if (step->code == DO_PARTIAL_SUM)
        add_partial_sums(f, index, place, stride, count);
    else
        store(f, step, place, stride, count);
}

// ---- Instructions ----

static const tile_reduction *reducer(const frame *f, int index) {
    return &f->of->ops
                ->reductions[f->code->instructions[index].op][f->code->instructions[index].type];
}

static void accumulate(const frame *f, int index, int count) {
    const instruction *step = &f->code->instructions[index];
    const tile_reduction *kind = reducer(f, index);
    const void *values = f->values[step->operands[0]];
    const bool along = f->code->schedule == SCHEDULE_ROWS, is_scan = step->code == DO_SCAN;
    if (!along)
        kind->add_down(accumulator(f, index), values, count);
    else if (!is_scan)
        kind->add_along(accumulator(f, index), values, count);
    else
        kind->scan_along(register_of(f, index), accumulator(f, index), values, count);
    if (is_scan && !along) kind->finish(register_of(f, index), accumulator(f, index), count);
}

// A loop's two extra registers: which lanes are still going round, and room for a passing result.
static int32_t *live_lanes(const frame *f, int loop) {
    return accumulator(f, loop);
}

static void *spare_register(const frame *f, int loop) {
    return (char *)accumulator(f, loop) + f->of->register_bytes;
}

static void fold(const frame *f, int index, int count) {
    const instruction *step = &f->code->instructions[index];
    const tile_ops *own = ops_for_step(f->of, step);
    const int loop = step->operands[0];
    const bool takes_all = f->code->instructions[loop].is_uniform;
    void *result = register_of(f, index), *combined = takes_all ? result : spare_register(f, loop);
    own->primitives[combiner_of(step)][step->type](combined, f->values[step->operands[1]], result,
                                                   NULL, count);
    if (!takes_all)
        own->primitives[PRIM_select][step->type](result, live_lanes(f, loop), combined, result,
                                                 count);
}

// Anything but a primitive or a loop.
static void execute_step(frame *f, int index, int count) {
    const instruction *step = &f->code->instructions[index];
    void *out = register_of(f, index);
    f->values[index] = out;
    if (is_addressed(step))
        access(f, index, count);
    else if (is_reduction(step) || step->code == DO_SCAN)
        accumulate(f, index, count);
    else if (step->code == DO_FOLD)
        fold(f, index, count);
    else
        fill(f, out,
             step->code == DO_LITERAL  ? step->bits
             : step->code == DO_COMMON ? f->common[step->slot]
                                       : f->record[f->of->at.parameters + step->slot],
             step->type, count);
}

static void run_loop(frame *f, const block *body, int loop, int count);

static void execute(frame *f, const block *code, int count) {
    const operation *const operations = f->of->operations;
    const void **const values = f->values;
    f->dispatches += (int64_t)code->count;
    for (const uint16_t *next = code->steps, *end = next + code->count; next < end; next++) {
        const int i = *next;
        const operation *own = &operations[i];
        const int lanes = own->in_one_lane ? 1 : count;
        if (own->primitive) {
            void *out = f->scratch + own->result;
            own->primitive(out, values[own->operands[0]], values[own->operands[1]],
                           values[own->operands[2]], lanes);
            values[i] = out;
            if (own->is_spread) spread(f, i, count);
        } else if (f->code->instructions[i].code == DO_LOOP) {
            const block body = {(uint16_t *)next + 1, f->code->instructions[i].slot - i - 1};
            run_loop(f, &body, i, count);
            next += body.count + 1;
        } else {
            execute_step(f, i, lanes);
            // A fold has its value only when its loop ends.
            if (own->in_one_lane && f->code->instructions[i].code != DO_FOLD) spread(f, i, count);
        }
    }
}

// ---- Folds' loops ----

static void run_uniform_rounds(frame *f, const block *body, int loop, int count) {
    const instruction *step = &f->code->instructions[loop];
    const int64_t end = first_integer(f, step->operands[1]);
    for (int64_t counter = first_integer(f, step->operands[0]); counter < end; counter++) {
        fill(f, register_of(f, loop), counter, step->type,
             f->of->operations[loop].is_spread ? count : 1);
        execute(f, body, count);
    }
}

// A lane that is done with an outer loop may have any bounds, so it is given no rounds.
static void run_lane_rounds(frame *f, const block *body, int loop, int count) {
    const instruction *step = &f->code->instructions[loop];
    tile_function *const(*primitives)[TYPE_COUNT] = f->of->ops->primitives;
    void *counter = register_of(f, loop), *spare = spare_register(f, loop);
    const int32_t *const outer_live = f->live;
    int32_t *live = live_lanes(f, loop);
    memcpy(counter, f->values[step->operands[0]], (size_t)count * type_size(step->type));
    if (outer_live)
        memcpy(live, outer_live, count * sizeof *live);
    else
        fill(f, live, 1, TYPE_I32, count);
    f->live = live;
    // The lanes at the end that are done need no more work.
    for (int busy = count;;) {
        primitives[PRIM_lt][step->type](spare, counter, f->values[step->operands[1]], NULL, busy);
        primitives[PRIM_bit_and][TYPE_I32](live, live, spare, NULL, busy);
        while (busy > 0 && !live[busy - 1]) busy--;
        if (busy == 0) break;
        execute(f, body, busy);
        fill(f, spare, 1, step->type, busy);
        primitives[PRIM_add][step->type](counter, counter, spare, NULL, busy);
    }
    f->live = outer_live;
}

static bool is_fold_of(const instruction *step, int loop) {
    return step->code == DO_FOLD && step->operands[0] == loop;
}

static void run_loop(frame *f, const block *body, int loop, int count) {
    const instruction *steps = f->code->instructions;
    for (int i = loop; i < steps[loop].slot; i++) {
        if (!is_fold_of(&steps[i], loop)) continue;
        f->values[i] = register_of(f, i);
        fill(f, register_of(f, i), identity_bits(&steps[i]), steps[i].type,
             steps[i].is_uniform ? 1 : count);
    }
    f->values[loop] = register_of(f, loop);
    (steps[loop].is_uniform ? run_uniform_rounds : run_lane_rounds)(f, body, loop, count);
    for (int i = loop; i < steps[loop].slot; i++)
        if (is_fold_of(&steps[i], loop)) spread(f, i, count);
}

// ---- Rows ----

static void start_accumulators(const frame *f, const block *steps, int count) {
    for (size_t n = 0; n < steps->count; n++)
        reducer(f, steps->steps[n])->start(accumulator(f, steps->steps[n]), count);
}

// Shares the accumulators of `count` rows with the other parts. True if this part goes on with
// them.
static bool combine_parts(const frame *f, int64_t row, int count) {
    const block *sums = &f->of->reductions[0];
    const int64_t part = part_of_chunk(f->record, f->chunk),
                  parts = (int64_t)f->record[RECORD_PARTS];
    if (f->code->total_count == 0 && parts == 1) return true;
    for (size_t n = 0; n < sums->count; n++) {
        const int i = sums->steps[n];
        const instruction *step = &f->code->instructions[i];
        const uint64_t *total = f->record + f->of->at.totals + step->slot * TOTAL_WORDS;
        const bool is_total = step->code == DO_TOTAL;
        reducer(f, i)->save(is_total ? total_partial(total, part)
                                     : partial_at(f->record, step->slot, part, row),
                            accumulator(f, i), count);
        if (is_total) finish_total(total, step->op, type_is_float(step->type));
    }
    if (f->code->total_count > 0 || !finishes_row(f->record, row)) return false;
    for (size_t n = 0; n < sums->count; n++) {
        const int i = sums->steps[n];
        reducer(f, i)->start(accumulator(f, i), count);
        for (int64_t each = 0; each < parts; each++)
            reducer(f, i)->merge_saved(
                accumulator(f, i), partial_at(f->record, f->code->instructions[i].slot, each, row),
                count);
    }
    return true;
}

// Runs all the phases for `count` rows, from `row`. Along rows that is one, and across them a tile.
static void run_rows(frame *f, int64_t row, int count, int filled) {
    const interpreter *of = f->of;
    const bool along = f->code->schedule == SCHEDULE_ROWS;
    for (int phase = 0;; phase++) {
        execute(f, &of->row_code[phase], along ? filled : count);
        if (phase == f->code->loop_count) return;

        const block *sums = &of->reductions[phase];
        start_accumulators(f, sums, count);
        start_accumulators(f, &of->scans[phase], count);
        cursor inner;
        begin(&inner, f, SIDE_INNER, inner_span(f->record, f->chunk));
        for (int run; (run = next_run(&inner, f, along ? of->tile : 1));)
            execute(f, &of->loops[phase], along ? run : count);
        for (size_t n = 0; n < sums->count && along; n++)
            reducer(f, sums->steps[n])->across(accumulator(f, sums->steps[n]));
        if (!combine_parts(f, row, count)) return;
        for (size_t n = 0; n < sums->count; n++) {
            const int i = sums->steps[n];
            f->values[i] = register_of(f, i);
            reducer(f, i)->finish(register_of(f, i), accumulator(f, i), count);
            if (along) spread(f, i, filled);
        }
    }
}

static void run_points(frame *f, span points) {
    cursor outer;
    begin(&outer, f, SIDE_OUTER, points);
    for (int count; (count = next_run(&outer, f, f->of->tile));) {
        execute(f, &f->of->row_code[0], count);
        execute(f, &f->of->loops[0], count);
    }
}

static void run_pointwise(frame *f) {
    const span outer = outer_span(f->record, f->chunk);
    if (f->record[RECORD_PARTS] == 1) return run_points(f, outer);
    const int64_t width = (int64_t)f->record[f->of->at.sizes + f->code->rank - 1];
    const span rows = tile_rows(outer, width), columns = tile_columns(f->record, f->chunk, width);
    for (int64_t row = rows.begin; row < rows.end; row++)
        run_points(f, (span){row * width + columns.begin, row * width + columns.end});
}

static void run_all_rows(frame *f, int filled) {
    cursor outer;
    begin(&outer, f, SIDE_OUTER, outer_span(f->record, f->chunk));
    const int most = f->code->schedule == SCHEDULE_ROWS ? 1 : f->of->tile;
    for (int count; (count = next_run(&outer, f, most));)
        run_rows(f, outer.at - count, count, filled);
}

int64_t interpreter_run(const interpreter *prepared, const uint64_t *record, const uint64_t *common,
                        int64_t chunk, char *scratch) {
    const program *code = prepared->code;
    int64_t *offsets = (int64_t *)(scratch + code->instruction_count * sizeof(void *));
    memset(offsets, 0, 2 * code->pattern_count * sizeof *offsets);
    frame f = {.of = prepared,
               .code = code,
               .record = record,
               .common = common,
               .scratch = scratch,
               .values = (const void **)scratch,
               .offsets = {offsets, offsets + code->pattern_count},
               .chunk = chunk,
               .prefetches = code->schedule != SCHEDULE_COLUMNS && record[RECORD_END_CHUNK] > 1};
    const int filled =
        (int)least(prepared->tile, (int64_t)record[prepared->at.sizes + vector_axis(code)]);
    execute(&f, &prepared->task_code, filled);
    for (int i = 0; i < code->instruction_count && code->partial_sum_count > 0; i++) {
        const instruction *step = &code->instructions[i];
        if (step->code == DO_PARTIAL_SUM)
            own_partial_sums(record, record[prepared->at.pointers + step->slot], chunk,
                             dtypes[step->storage].size);
    }

    if (code->schedule == SCHEDULE_POINTWISE)
        run_pointwise(&f);
    else
        run_all_rows(&f, filled);
    return f.dispatches;
}

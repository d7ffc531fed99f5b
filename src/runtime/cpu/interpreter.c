#include "runtime/cpu/interpreter.h"

#include "runtime/cpu/scratch.h"
#include "runtime/cpu/walk.h"
#include "support/base/numbers.h"
#include "support/base/processors.h"

// Larger tiles leave the first-level cache, and smaller ones spend their time on dispatch.
// A tile holds whole runs of a sum: see accumulate_run.
enum { LARGEST_TILE = 256, SMALLEST_TILE = 64, PREFETCH_TILES = 2 };

typedef struct block {
    uint16_t *steps;
    size_t count;
} block;

struct interpreter {
    const program *code;
    const tile_ops *ops;
    record_layout at;
    int tile;
    size_t *registers;    // By instruction: an offset in the scratch.
    size_t *accumulators; // Likewise, for reductions.
    bool *is_stored;      // A store reads this value.
    block task_code, row_code[PROGRAM_MAX_LOOPS + 1], loops[PROGRAM_MAX_LOOPS],
        reductions[PROGRAM_MAX_LOOPS];
};

// ---- Preparing ----

static void add_step(arena *memory, block *to, int index) {
    *ARENA_PUSH(memory, to->steps, to->count) = index;
}

static void make_blocks(arena *memory, interpreter *made) {
    const program *code = made->code;
    placement *places = ARENA_NEW(memory, placement, code->instruction_count);
    program_place(code, KEEP_NOTHING, places);
    for (int i = 0; i < code->instruction_count; i++) {
        const instruction *step = &code->instructions[i];
        if (step->code == DO_STORE) made->is_stored[step->operands[0]] = true;
        if (step->level == LEVEL_TASK) add_step(memory, &made->task_code, i);
        if (is_reduction(step)) add_step(memory, &made->reductions[step->phase], i);
        if (runs_in_row_code(step, step->phase)) add_step(memory, &made->row_code[step->phase], i);
        for (int loop = 0; loop < code->loop_count; loop++)
            if (places[i].runs_in >> loop & 1) add_step(memory, &made->loops[loop], i);
    }
}

// An element's register is free again after its last reader. Returns how many are used.
static size_t number_registers(arena *memory, interpreter *made) {
    const program *code = made->code;
    const int count = code->instruction_count;
    int *last_reader = ARENA_NEW(memory, int, count);
    size_t *spare = ARENA_NEW(memory, size_t, count), spare_count = 0, used = 0;
    for (int i = 0; i < count; i++)
        for (int j = 0; j < code->instructions[i].operand_count; j++)
            last_reader[code->instructions[i].operands[j]] = i;
    for (int i = 0; i < count; i++) {
        const instruction *step = &code->instructions[i];
        if (step->code != DO_STORE)
            made->registers[i] =
                step->level == LEVEL_ELEMENT && spare_count ? spare[--spare_count] : used++;
        // An accumulator may hold doubles for a tile of floats.
        if (is_reduction(step)) {
            made->accumulators[i] = used;
            used += 2;
        }
        for (int j = 0; j < step->operand_count; j++) {
            const int source = step->operands[j];
            if (last_reader[source] != i || code->instructions[source].level != LEVEL_ELEMENT)
                continue;
            spare[spare_count++] = made->registers[source];
            last_reader[source] = -1;
        }
    }
    return used;
}

// The scratch starts with the values' addresses and the patterns' offsets.
static size_t header_bytes(const program *code) {
    return round_up(code->instruction_count * sizeof(void *) +
                        2 * code->pattern_count * sizeof(int64_t),
                    SCRATCH_ALIGNMENT);
}

const interpreter *interpreter_create(arena *memory, const program *code, const isa *set) {
    interpreter *made = ARENA_NEW(memory, interpreter, 1);
    *made = (interpreter){.code = code,
                          .ops = isa_ops_for(set, code),
                          .at = program_record(code),
                          .registers = ARENA_NEW(memory, size_t, code->instruction_count),
                          .accumulators = ARENA_NEW(memory, size_t, code->instruction_count),
                          .is_stored = ARENA_NEW(memory, bool, code->instruction_count)};
    make_blocks(memory, made);
    const size_t width = made->ops == set->ops_64 ? 8 : 4, header = header_bytes(code);
    const size_t used = number_registers(memory, made);
    for (made->tile = LARGEST_TILE; header + used * made->tile * width > SCRATCH_BYTES;
         made->tile /= 2)
        if (made->tile == SMALLEST_TILE)
            arena_raise(memory, WICK_LIMIT, "a kernel holds too many values");
    for (int i = 0; i < code->instruction_count; i++) {
        made->registers[i] = header + made->registers[i] * made->tile * width;
        made->accumulators[i] = header + made->accumulators[i] * made->tile * width;
    }
    return made;
}

// ---- Running ----

typedef struct frame {
    const interpreter *of;
    const program *code;
    const uint64_t *record, *common;
    char *scratch;
    const void **values;
    int64_t *offsets[2]; // By side, then pattern.
    int64_t chunk;
    bool prefetches;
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

static void fill(const frame *f, void *out, uint64_t bits, compute_type type, int count) {
    if (type_size(type) == 4) return f->of->ops->fill_32(out, (uint32_t)bits, count);
    f->of->ops->memory[DTYPE_I64].load(out, &bits, 0, count);
}

static void repeat_first(const frame *f, int index, int count) {
    void *values = f->scratch + f->of->registers[index];
    uint64_t bits;
    memcpy(&bits, f->values[index], sizeof bits);
    fill(f, values, bits, f->code->instructions[index].type, count);
    f->values[index] = values;
}

static const void *load(const frame *f, int index, char *from, int64_t stride, int count) {
    const instruction *step = &f->code->instructions[index];
    const int size = dtypes[step->storage].size;
    void *out = f->scratch + f->of->registers[index];
    if (is_indexed(step)) {
        f->of->ops->memory[step->storage].load_indexed(out, from, f->values[step->operands[0]],
                                                       count);
        return out;
    }
    if (step->type != type_of_dtype(step->storage)) {
        const float narrow =
            step->storage == DTYPE_F64 ? (float)*(double *)from : (float)*(int64_t *)from;
        fill(f, out, host_value_bits((host_value){.real = narrow}, TYPE_F32), TYPE_F32, count);
        return out;
    }
    // The hardware stops fetching ahead while the arithmetic of a tile runs.
    if (f->prefetches && stride == 1 && step->level == LEVEL_ELEMENT)
        for (int at = 0; at < count * size; at += CACHE_LINE)
            PREFETCH(from, PREFETCH_TILES * LARGEST_TILE * size + at);
    // Read in place, unless a store could change it before another store reads it.
    if (stride == 1 && size >= 4 && (count & (f->of->ops->lanes - 1)) == 0 &&
        step->level == LEVEL_ELEMENT && !f->of->is_stored[index])
        return from;
    f->of->ops->memory[step->storage].load(out, from, stride, count);
    return out;
}

static void access(frame *f, int index, int count) {
    const instruction *step = &f->code->instructions[index];
    const uint64_t base = f->record[f->of->at.pointers + step->slot];
    const int64_t stride = stride_of(f, step->pattern, vector_axis(f->code));
    const int64_t offset =
        f->offsets[SIDE_OUTER][step->pattern] + f->offsets[SIDE_INNER][step->pattern];
    if (step->code == DO_INDEX) {
        int64_t *out = (int64_t *)(f->scratch + f->of->registers[index]);
        for (int i = 0; i < count; i++) out[i] = (int64_t)base + offset + i * stride;
        f->values[index] = out;
        return;
    }
    char *place = (char *)base + offset * dtypes[step->storage].size;
    if (step->code == DO_LOAD)
        f->values[index] = load(f, index, place, stride, count);
    else
        f->of->ops->memory[step->storage].store(place, stride, f->values[step->operands[0]], count);
}

static const tile_reduction *reducer(const frame *f, int index) {
    return &f->of->ops
                ->reductions[f->code->instructions[index].op][f->code->instructions[index].type];
}

static void *accumulator(const frame *f, int index) {
    return f->scratch + f->of->accumulators[index];
}

static void execute(frame *f, const block *code, int count) {
    for (size_t n = 0; n < code->count; n++) {
        const int i = code->steps[n];
        const instruction *step = &f->code->instructions[i];
        const uint16_t *from = step->operands;
        void *out = f->scratch + f->of->registers[i];
        if (step->code == DO_PRIMITIVE) {
            f->of->ops->primitives[step->op][operand_type(f->code, step)](
                out, f->values[from[0]], f->values[from[1]], f->values[from[2]], count);
            f->values[i] = out;
        } else if (is_reduction(step)) {
            const tile_reduction *sum = reducer(f, i);
            (f->code->schedule == SCHEDULE_ROWS ? sum->add_along : sum->add_down)(
                accumulator(f, i), f->values[from[0]], count);
        } else if (is_addressed(step)) {
            access(f, i, count);
        } else {
            fill(f, out,
                 step->code == DO_LITERAL  ? step->bits
                 : step->code == DO_COMMON ? f->common[step->slot]
                                           : f->record[f->of->at.parameters + step->slot],
                 step->type, count);
            f->values[i] = out;
        }
    }
}

// For code whose values are the same in every lane: computes one, and fills tiles of `count`.
static void execute_once(frame *f, const block *code, int count) {
    execute(f, code, 1);
    for (size_t n = 0; n < code->count && count > 1; n++)
        if (f->code->instructions[code->steps[n]].code != DO_STORE)
            repeat_first(f, code->steps[n], count);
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
        if (along)
            execute_once(f, &of->row_code[phase], filled);
        else
            execute(f, &of->row_code[phase], count);
        if (phase == f->code->loop_count) return;

        const block *sums = &of->reductions[phase];
        for (size_t n = 0; n < sums->count; n++)
            reducer(f, sums->steps[n])->start(accumulator(f, sums->steps[n]), count);
        cursor inner;
        begin(&inner, f, SIDE_INNER, inner_span(f->record, f->chunk));
        for (int run; (run = next_run(&inner, f, along ? of->tile : 1));)
            execute(f, &of->loops[phase], along ? run : count);
        for (size_t n = 0; n < sums->count && along; n++)
            reducer(f, sums->steps[n])->across(accumulator(f, sums->steps[n]));
        if (!combine_parts(f, row, count)) return;
        for (size_t n = 0; n < sums->count; n++) {
            const int i = sums->steps[n];
            f->values[i] = f->scratch + of->registers[i];
            reducer(f, i)->finish(f->scratch + of->registers[i], accumulator(f, i), count);
            if (along) repeat_first(f, i, filled);
        }
    }
}

void interpreter_run(const interpreter *prepared, const uint64_t *record, const uint64_t *common,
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
    execute_once(&f, &prepared->task_code, filled);

    cursor outer;
    begin(&outer, &f, SIDE_OUTER, outer_span(record, chunk));
    for (int count;
         (count = next_run(&outer, &f, code->schedule == SCHEDULE_ROWS ? 1 : prepared->tile));) {
        if (code->schedule != SCHEDULE_POINTWISE) {
            run_rows(&f, outer.at - count, count, filled);
            continue;
        }
        execute_once(&f, &prepared->row_code[0], count);
        execute(&f, &prepared->loops[0], count);
    }
}

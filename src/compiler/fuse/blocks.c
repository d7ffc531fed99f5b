#include "compiler/fuse/blocks.h"

#include "support/base/numbers.h"

// A program is made for this many rows, so that a tensor of one block has the same one.
enum { USUAL_ROWS = 1024 };

#define EACH_BODY_STEP(code, step)                                                                 \
    for (const struct body_step *(step) = (code)->steps; (step) < (code)->steps + (code)->count;   \
         (step)++)

static bool is_block_max(const struct body_step *step) {
    return step->instruction.code == DO_REDUCE && step->origin->kind == EXPR_BLOCK_MAX;
}

static const struct body_step *first_block_max(const body *code) {
    EACH_BODY_STEP(code, step) if (is_block_max(step)) return step;
    return NULL;
}

bool reduces_blocks(const body *code) {
    return first_block_max(code) != NULL;
}

// ---- Whether the loops can be cut into blocks ----

// The loops, in the order in which they count the elements of the blocks.
typedef struct ordering {
    const index_map *count;
    int rank, axes[DOMAIN_MAX_AXES]; // The fastest first.
    int merged;                      // So many of them act as one axis,
    int64_t run;                     // of this size.
} ordering;

static bool is_same_map(const domain *loops, const index_map *a, const index_map *b) {
    return have_same_strides(loops, a, b) && a->offset == b->offset;
}

// False unless the loops go over each element once, from the first.
static bool sort_axes(const domain *loops, int64_t length, ordering *order) {
    for (int64_t points = 1; points < length || order->rank == 0;) {
        int next = -1;
        for (int axis = 0; axis < loops->rank; axis++)
            if (order->count->stride[axis] == points && (loops->size[axis] > 1 || length == 1))
                next = axis;
        if (next < 0) return false;
        order->axes[order->rank++] = next;
        points *= loops->size[next];
    }
    int64_t all_points = 1;
    for (int axis = 0; axis < loops->rank; axis++) all_points *= loops->size[axis];
    return order->count->offset == 0 && all_points == length;
}

static bool continues_run(const body *code, const ordering *order) {
    const int fastest = order->axes[0], next = order->axes[order->merged];
    EACH_BODY_STEP(code, step)
    if (step->map && step->map->stride[next] != step->map->stride[fastest] * order->run)
        return false;
    return true;
}

static bool find_ordering(const body *code, ordering *order) {
    const domain *loops = &code->loops;
    const struct body_step *first = first_block_max(code);
    *order = (ordering){.count = first->map, .run = 1};
    EACH_BODY_STEP(code, step)
    if (is_block_max(step) && (step->origin->length != first->origin->length ||
                               !is_same_map(loops, step->map, first->map)))
        return false;
    if (loops->row_length > 0 || !sort_axes(loops, first->origin->length, order)) return false;
    while (order->merged < order->rank && (order->merged == 0 || continues_run(code, order)))
        order->run *= loops->size[order->axes[order->merged++]];
    return order->merged == order->rank ||
           (order->run % SCALED_BLOCK == 0 && order->rank < DOMAIN_MAX_AXES);
}

// Each maximum gets a stage of its own, which reads and writes only temporaries, in their order.
static void store_maxima(fusion *f, const body *code) {
    EACH_BODY_STEP(code, step) {
        if (!is_block_max(step)) continue;
        make_temporary(f, step->origin->operands[0], STORED_BLOCKS_MISFIT);
        make_temporary(f, step->origin, STORED_BLOCKS_MISFIT);
        set_mark(f, &f->expr_marks[step->origin->id].alone);
    }
}

// ---- The body with a row for each block ----

// The last axis runs along a block, the one before it over the blocks of a run, and any others are
// those that did not merge.
static domain loops_over_blocks(const body *code, const ordering *order) {
    const int rank = order->rank - order->merged + 2;
    domain made = {.rank = rank, .rows = 1, .row_length = SCALED_BLOCK};
    made.size[rank - 1] = SCALED_BLOCK;
    made.reduced[rank - 1] = true;
    made.element.stride[rank - 1] = 1;
    made.within_row.stride[rank - 1] = 1;
    made.size[rank - 2] = rank == 2 ? USUAL_ROWS : order->run / SCALED_BLOCK;
    for (int axis = 0; axis < rank - 2; axis++)
        made.size[axis] = code->loops.size[order->axes[order->rank - 1 - axis]];
    for (int axis = rank - 2; axis >= 0; axis--) {
        made.row.stride[axis] = made.rows;
        made.element.stride[axis] = made.rows * SCALED_BLOCK;
        made.rows *= made.size[axis];
    }
    return made;
}

static index_map map_over_blocks(const index_map *map, const ordering *order, int rank) {
    index_map made = {.offset = map->offset};
    made.stride[rank - 1] = map->stride[order->axes[0]];
    made.stride[rank - 2] = made.stride[rank - 1] * SCALED_BLOCK;
    for (int axis = 0; axis < rank - 2; axis++)
        made.stride[axis] = map->stride[order->axes[order->rank - 1 - axis]];
    return made;
}

// Whether the step reaches the element whose index is the number of the block.
static bool is_by_blocks(const body *code, const ordering *order, const struct body_step *step) {
    if (!is_indexed(&step->instruction)) return false;
    const instruction *shift = &code->steps[index_operand(&step->instruction)].instruction;
    if (shift->code != DO_PRIMITIVE || shift->op != PRIM_shift_right) return false;
    const struct body_step *number = &code->steps[shift->operands[0]];
    const instruction *bits = &code->steps[shift->operands[1]].instruction;
    return number->instruction.code == DO_INDEX &&
           is_same_map(&code->loops, number->map, order->count) && bits->code == DO_LITERAL &&
           bits->bits == SCALED_BLOCK_BITS &&
           memcmp(step->map->stride, everywhere.stride, sizeof everywhere.stride) == 0;
}

// Drops the steps that worked out the blocks' numbers.
static void drop_unread(fusion *f, body *code) {
    bool *is_needed = ARENA_NEW(&f->scratch, bool, code->count);
    for (size_t i = code->count; i-- > 0;) {
        const instruction *step = &code->steps[i].instruction;
        is_needed[i] |= !has_value(step);
        for (int j = 0; j < step->operand_count && is_needed[i]; j++)
            is_needed[step->operands[j]] = true;
    }
    uint16_t *places = ARENA_NEW(&f->scratch, uint16_t, code->count);
    size_t count = 0;
    for (size_t i = 0; i < code->count; i++) {
        if (!is_needed[i]) continue;
        struct body_step step = code->steps[i];
        for (int j = 0; j < step.instruction.operand_count; j++)
            step.instruction.operands[j] = places[step.instruction.operands[j]];
        places[i] = (uint16_t)count;
        code->steps[count++] = step;
    }
    code->count = count;
}

static void start_at_row(struct body_step *step, index_map *map, int64_t row) {
    const int64_t distance = row * map->stride[0];
    const bool counts_bytes = step->instruction.code != DO_INDEX;
    map->offset += distance;
    step->address.offset += distance * (counts_bytes ? dtypes[step->instruction.storage].size : 1);
}

static body body_over_blocks(fusion *f, const body *code, const ordering *order,
                             int64_t first_row) {
    body made = {loops_over_blocks(code, order),
                 arena_copy(&f->scratch, code->steps, code->count, sizeof *code->steps),
                 code->count};
    for (struct body_step *step = made.steps; step < made.steps + made.count; step++) {
        if (is_block_max(step)) step->map = NULL;
        if (!step->map) continue;
        index_map *map = ARENA_NEW(&f->scratch, index_map, 1);
        *map = map_over_blocks(step->map, order, made.loops.rank);
        if (is_by_blocks(code, order, step)) {
            instruction *access = &step->instruction;
            memcpy(map->stride, made.loops.row.stride, sizeof map->stride);
            access->operand_count = access->code == DO_STORE;
            for (size_t i = access->operand_count; i < COUNT_OF(access->operands); i++)
                access->operands[i] = 0;
            step->address.is_number = false;
        }
        start_at_row(step, map, first_row);
        step->map = map;
    }
    drop_unread(f, &made);
    return made;
}

// ---- Tasks ----

static void resize(fusion *f, task *work, int64_t rows, int64_t row_length) {
    work->sizes = arena_copy(&f->memory, (int64_t[]){rows, row_length}, 2, sizeof(int64_t));
    work->outer_count = rows;
    work->inner_count = row_length;
    work->bytes = 0;
    EACH_INSTRUCTION(work->code, step)
    if (is_access(step)) work->bytes += access_bytes(work->code, step, work->sizes);
}

static task *add_task(fusion *f, const group *roots, body code, block_part part) {
    find_hazards(f, roots, &code);
    task made = schedule_body(f, roots, &code);
    made.blocks = part;
    task *added = ARENA_PUSH(&f->memory, f->tasks, f->task_count);
    *added = made;
    return added;
}

// Only pointwise loops can have indexed stores, so all must become stores of a row.
static bool stores_suit_rows(const group *roots, const body *code, const ordering *order) {
    for (const root *r = roots->first; r; r = r->next)
        if (is_sparse(r) && !r->output->is_by_blocks) return false;
    EACH_BODY_STEP(code, step)
    if (step->instruction.code == DO_STORE && is_indexed(&step->instruction) &&
        !is_by_blocks(code, order, step))
        return false;
    return true;
}

void schedule_blocks(fusion *f, const group *roots, const body *code) {
    ordering order;
    if (!find_ordering(code, &order) || !stores_suit_rows(roots, code, &order))
        return store_maxima(f, code);
    const int64_t rows = order.run / SCALED_BLOCK, rest = order.run % SCALED_BLOCK;
    if (rows > 0) {
        task *whole = add_task(f, roots, body_over_blocks(f, code, &order, 0), WHOLE_BLOCKS);
        if (order.merged == order.rank) resize(f, whole, rows, SCALED_BLOCK);
    }
    if (rest > 0)
        resize(f, add_task(f, roots, body_over_blocks(f, code, &order, rows), LAST_BLOCK), 1, rest);
}

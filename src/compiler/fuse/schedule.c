// Splits a body into a program, which is compiled, and a task, which has the numbers.
#include "compiler/fuse/fusion.h"
#include "support/base/numbers.h"

#include <math.h>

// About what a routine does for each word that it reads or writes.
enum { STEPS_OF_A_WORD = 8 };

typedef struct scheduler {
    axis_order order;
    program *code;
    pattern *patterns;
    task out;
} scheduler;

static pattern classify(const axis_order *order, const int64_t *strides) {
    pattern kinds = {.dense = {true, true}};
    int64_t flat_stride[] = {1, 1};
    for (int axis = order->rank - 1; axis >= 0; axis--) {
        const side which = axis < order->outer_rank ? SIDE_OUTER : SIDE_INNER;
        const bool is_fastest = axis == order->rank - 1 || axis == order->outer_rank - 1;
        kinds.strides[axis] = strides[axis] == 0                 ? STRIDE_ZERO
                              : strides[axis] == 1 && is_fastest ? STRIDE_ONE
                                                                 : STRIDE_GIVEN;
        kinds.dense[which] &= strides[axis] == flat_stride[which];
        flat_stride[which] *= order->axes[axis].size;
    }
    return kinds;
}

static int find_pattern(scheduler *s, const index_map *map) {
    const int rank = s->order.rank;
    int64_t *fresh = s->out.strides + s->code->pattern_count * rank;
    for (int axis = 0; axis < rank; axis++) fresh[axis] = ordered_stride(&s->order, map, axis);
    int found = 0;
    while (memcmp(s->out.strides + found * rank, fresh, rank * sizeof *fresh) != 0) found++;
    if (found == s->code->pattern_count)
        s->patterns[s->code->pattern_count++] = classify(&s->order, fresh);
    return found;
}

static int find_pointer(scheduler *s, address wanted) {
    for (int i = 0; i < s->code->pointer_count; i++) {
        const address *known = &s->out.pointers[i];
        if (known->space == wanted.space && known->index == wanted.index &&
            known->offset == wanted.offset && known->is_number == wanted.is_number)
            return i;
    }
    s->out.pointers[s->code->pointer_count] = wanted;
    return s->code->pointer_count++;
}

// Gives the item's index.
static int append(int *items, int32_t *count, int item) {
    items[*count] = item;
    return (*count)++;
}

static instruction assign_slots(scheduler *s, const struct body_step *from) {
    program *code = s->code;
    instruction step = from->instruction;
    if (from->map) {
        step.pattern = find_pattern(s, from->map);
        step.slot = find_pointer(s, from->address);
    }
    if (step.code == DO_COMMON && code->common_count == PROGRAM_MAX_COMMON)
        step.code = DO_PARAMETER;
    if (step.code == DO_COMMON) {
        step.slot = append(s->out.common, &code->common_count, from->origin->id);
        s->out.common_identity =
            digest_after(s->out.common_identity, &from->origin->identity, sizeof(digest));
    }
    if (step.code == DO_PARAMETER)
        step.slot = append(s->out.parameters, &code->parameter_count, from->origin->id);
    if (step.code == DO_REDUCE) step.slot = code->reduction_count++;
    if (step.code == DO_SCAN) step.slot = code->scan_count++;
    code->fold_count += step.code == DO_FOLD;
    code->partial_sum_count += step.code == DO_PARTIAL_SUM;
    if (step.code == DO_PARTIAL_SUM)
        s->out.block_count = from->origin->length / dims_length(from->origin->reduced);
    if (step.code == DO_TOTAL)
        step.slot = append(s->out.totals, &code->total_count, from->origin->index);
    return step;
}

// The loop that an instruction lies in, or NULL.
static const expr *counter_of(const struct body_step *step) {
    if (step->instruction.code == DO_FOLD) return step->origin->operands[0];
    return step->origin->counter;
}

// As if each load were of a new element, until it has had them all.
static double indexed_bytes(const fusion *f, const scheduler *s, const instruction *step,
                            const struct body_step *from) {
    const int64_t *sizes = s->out.sizes;
    double points =
        (double)s->out.outer_count * (double)s->out.inner_count * counter_rounds(counter_of(from));
    if (step->is_uniform) points /= (double)sizes[vector_axis(s->code)];
    double most = 1;
    if (from->address.space == IN_ARGUMENT) {
        const argument *tensor = &f->call->arguments[from->address.index];
        for (int d = 0; d < tensor->rank; d++) most *= (double)tensor->shape[d];
    } else {
        most = (double)f->source->pool.all[from->address.index]->length;
    }
    return fmin(points, most) * dtypes[step->storage].size;
}

static void estimate_work(const fusion *f, scheduler *s, const body *source) {
    const int64_t most_bytes = INT64_MAX / 4;
    double steps = 0;
    for (size_t i = 0; i < source->count; i++) {
        const instruction *step = &s->code->instructions[i];
        steps += counter_rounds(counter_of(&source->steps[i]));
        if (step->code == DO_LOOP)
            s->out.usual_rounds = fmax(s->out.usual_rounds, source->steps[i].origin->value.real);
        if (!is_access(step)) continue;
        const int64_t bytes = is_indexed(step)
                                  ? (int64_t)indexed_bytes(f, s, step, &source->steps[i])
                                  : access_bytes(s->code, step, s->out.sizes);
        s->out.bytes = min_i64(s->out.bytes + bytes, most_bytes);
    }
    s->out.steps_per_point = (int64_t)fmin(ceil(steps), INT32_MAX);
}

// Long rows must be shared out in parts (see `long_rows`), and so must a whole tensor in a list,
// where tensors of every length run one program.
static bool must_be_splittable(const fusion *f, const scheduler *s, const body *source) {
    const int64_t rows = source->loops.rows, length = source->loops.row_length;
    for (size_t i = 0; i < source->count && f->call->listed; i++)
        if (source->steps[i].origin->whole_tensor && is_reduction(&source->steps[i].instruction))
            return true;
    const target_description *on = f->call->target;
    const long_rows *limits =
        s->code->schedule == SCHEDULE_COLUMNS ? on->split_columns : on->split_rows;
    for (int i = 0; i < TARGET_LONG_ROWS; i++)
        if (length > limits[i].length && rows < limits[i].count) return true;
    return false;
}

// Stores the first loop's reductions, or what the row code makes of them, such as a norm's scale.
// Later stages then load that, and do not work it out for every element. An attempt that collects
// marks does the same for the later loops, whose turn would come.
static void store_first_reductions(fusion *f, const program *code, const body *source) {
    bool *is_finishing = ARENA_NEW(&f->scratch, bool, code->instruction_count);
    const int last_ready = f->collects_marks ? code->loop_count - 1 : 1;
    for (int i = 0; i < code->instruction_count; i++) {
        const instruction *step = &code->instructions[i];
        const bool is_row_arithmetic = is_computed(step) && step->level == LEVEL_ROW &&
                                       !source->steps[i].origin->counter &&
                                       source->steps[i].origin->length <= source->loops.rows;
        const int ready = step->phase + is_reduction(step);
        is_finishing[i] =
            (step->code == DO_REDUCE || is_row_arithmetic) && ready >= 1 && ready <= last_ready;
        for (int j = 0; j < step->operand_count && !is_finishing[i]; j++)
            if (is_finishing[step->operands[j]] &&
                (step->code != DO_STORE || step->level == LEVEL_ELEMENT))
                make_temporary(f, source->steps[step->operands[j]].origin, STORED_SPLIT_ROWS);
    }
}

// Cuts a long chain of reductions into stages, by storing the values that cross each cut.
static void cut_chain(fusion *f, const program *code, const body *source) {
    enum { PHASES = PROGRAM_MAX_LOOPS - 1 };
    EACH_INSTRUCTION(code, step) {
        for (int i = 0; i < step->operand_count && step->code != DO_STORE; i++) {
            const instruction *from = &code->instructions[step->operands[i]];
            const int ready = from->phase + is_reduction(from);
            if (ready > 0 && (ready - 1) / PHASES < (step->phase + is_reduction(step) - 1) / PHASES)
                make_temporary(f, source->steps[step->operands[i]].origin, STORED_MANY_LOOPS);
        }
    }
}

static bool is_vacuous(const fusion *f, const group *roots) {
    for (const root *r = roots->first; r; r = r->next)
        if (r->output || r->value->kind != EXPR_TOTAL ||
            !f->source->totals[r->value->index].vacuous)
            return false;
    return true;
}

task schedule_body(fusion *f, const group *roots, body *source) {
    arena *memory = &f->memory;
    scheduler s = {.order = order_axes(f, source)};
    const size_t count = source->count;
    s.code =
        arena_alloc(memory, 1, sizeof(program) + count * (sizeof(instruction) + sizeof(pattern)));
    *s.code = (program){.schedule = s.order.schedule,
                        .rank = s.order.rank,
                        .outer_rank = s.order.outer_rank,
                        .instruction_count = (int)count};
    s.patterns = (pattern *)(s.code->instructions + count);
    int64_t *sizes = ARENA_NEW(memory, int64_t, s.order.rank);
    s.out = (task){.code = s.code,
                   .stage = roots->stage,
                   .once = roots->once,
                   .vacuous = is_vacuous(f, roots),
                   .outer_count = 1,
                   .inner_count = 1,
                   .sizes = sizes,
                   .strides = ARENA_NEW(memory, int64_t, count * s.order.rank),
                   .pointers = ARENA_NEW(memory, address, count),
                   .common = ARENA_NEW(memory, int, count),
                   .parameters = ARENA_NEW(memory, int, count),
                   .totals = ARENA_NEW(memory, int, count),
                   .made_by = ARENA_NEW(memory, op_code, count)};
    for (int axis = 0; axis < s.order.rank; axis++) {
        sizes[axis] = s.order.axes[axis].size;
        *(axis < s.order.outer_rank ? &s.out.outer_count : &s.out.inner_count) *= sizes[axis];
    }
    for (size_t i = 0; i < count; i++) {
        s.code->instructions[i] = assign_slots(&s, &source->steps[i]);
        s.out.made_by[i] = source->steps[i].origin->made_by;
    }
    program_analyse(s.code);
    estimate_work(f, &s, source);
    find_interleaved(f->call->target, s.code, &s.out);

    if (s.code->loop_count > 1 && must_be_splittable(f, &s, source))
        store_first_reductions(f, s.code, source);
    else if (s.code->loop_count > PROGRAM_MAX_LOOPS)
        cut_chain(f, s.code, source);
    s.out.code_hash = hash_bytes(0, s.code, program_size(s.code));
    return s.out;
}

task schedule_routine(fusion *f, const root *only) {
    const expr *value = only->value;
    const dims *chunks = value->layout;
    const int inputs = routine_inputs(value->index);
    program *code = ARENA_NEW(&f->memory, program, 1);
    *code = (program){.schedule = SCHEDULE_ROUTINE,
                      .routine = value->index,
                      .routine_variant = value->part,
                      .routine_reads = storage_of_source(value->operands[inputs - 1]),
                      .routine_writes = temporary_storage(value),
                      .rank = chunks->rank,
                      .outer_rank = chunks->rank,
                      .loop_count = 1,
                      .pointer_count = inputs + 1,
                      .parameter_count = routine_parameters(value->index)};
    task made = {.code = code,
                 .code_hash = hash_bytes(0, code, program_size(code)),
                 .stage = only->stage,
                 .outer_count = dims_length(chunks),
                 .inner_count = 1,
                 .sizes = arena_copy(&f->memory, chunks->size, chunks->rank, sizeof *chunks->size),
                 .pointers = ARENA_NEW(&f->memory, address, code->pointer_count),
                 .parameters = ARENA_NEW(&f->memory, int, code->parameter_count)};
    int64_t words = 0;
    for (int i = 0; i <= inputs; i++) {
        const expr *array = i < inputs ? value->operands[i] : value;
        const int64_t length = length_of_source(f, array);
        made.pointers[i] = address_of(f, array, 0);
        made.bytes += length * dtypes[storage_of_source(array)].size;
        words += length;
    }
    for (int i = 0; i < code->parameter_count; i++)
        made.parameters[i] = value->operands[inputs + i]->id;
    made.steps_per_point = STEPS_OF_A_WORD * divide_up(words, made.outer_count);
    return made;
}

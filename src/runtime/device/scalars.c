// The arithmetic that the host does on a call's numbers: checking them, and handing them to
// kernels.
#include "runtime/device/binding.h"

#define NO_POSITION SIZE_MAX

typedef struct evaluation {
    binding *bound;
    bool has_lists;  // Of numbers.
    size_t position; // Whose values are in bound->scalars.
    size_t checked_position;
} evaluation;

static bool have_same_numbers(const evaluation *e, size_t a, size_t b) {
    const argument_table *table = &e->bound->table;
    for (size_t i = 0; e->has_lists && i < table->graph->input_count; i++)
        if (table->numbers[i] && !same_scalar(&table->numbers[i][a], &table->numbers[i][b]))
            return false;
    return true;
}

static void evaluate(evaluation *e, size_t position, size_t step_count) {
    const binding *bound = e->bound;
    plan_evaluate(bound->plans[position], step_count, arguments_tuple(&bound->table, position),
                  (int64_t)position, bound->scalars);
    e->position = position;
}

// An optimizer's positions mostly have the same step count, so its powers are computed once.
static void evaluate_for_tasks(evaluation *e, size_t position) {
    const plan *const *plans = e->bound->plans;
    if (e->position == position) return;
    if (e->position != NO_POSITION && plans[e->position] == plans[position] &&
        !plans[position]->reads_position && have_same_numbers(e, e->position, position))
        e->position = position;
    else
        evaluate(e, position, plans[position]->task_scalar_count);
}

static wick_status check_position(evaluation *e, size_t position) {
    const binding *bound = e->bound;
    const plan *own = bound->plans[position];
    if (own->requirement_count == 0) return WICK_OK;
    if (e->checked_position != NO_POSITION &&
        bound->plans[e->checked_position]->requirement_hash == own->requirement_hash &&
        have_same_numbers(e, e->checked_position, position))
        return WICK_OK;
    evaluate(e, position, own->scalar_count);
    e->checked_position = position;
    const wick_status status = plan_check(own, bound->scalars);
    if (status != WICK_OK && bound->table.listed) status_add_position(position);
    return status;
}

static uint64_t scalar_bits(const binding *bound, size_t position, int step) {
    return host_value_bits(bound->scalars[step], bound->plans[position]->scalars[step].type);
}

static void patch_task(evaluation *e, const placed_task *placed) {
    const binding *bound = e->bound;
    const task *work = placed->task;
    const size_t position = placed->position;
    const int common_count = placed->sets_common ? work->code->common_count : 0;
    if (common_count + work->code->parameter_count == 0) return;
    evaluate_for_tasks(e, position);

    bucket *owner = &bound->buckets[placed->bucket];
    uint64_t *common = owner->launch.words + LAUNCH_HEADER_WORDS +
                       owner->wanted.sections[placed->section].common_start;
    for (int i = 0; i < common_count; i++)
        common[i] = scalar_bits(bound, position, work->common[i]);
    for (int i = 0; i < work->code->parameter_count; i++)
        bucket_patch(owner, &placed->record[placed->at.parameters + i],
                     scalar_bits(bound, position, work->parameters[i]));
}

wick_status binding_take_scalars(binding *bound) {
    const argument_table *table = &bound->table;
    if (!table->scalars_changed || !bound->plans[0]) return WICK_OK;
    evaluation e = {.bound = bound, .position = NO_POSITION, .checked_position = NO_POSITION};
    for (size_t i = 0; i < table->graph->input_count; i++) e.has_lists |= table->numbers[i] != NULL;
    size_t next = 0;
    for (size_t position = 0; position < table->tuples; position++) {
        if (table->positions > 0) TRY(check_position(&e, position));
        for (; next < bound->task_count && bound->tasks[next].position == position; next++)
            patch_task(&e, &bound->tasks[next]);
    }
    bound->table.scalars_changed = false;
    return WICK_OK;
}

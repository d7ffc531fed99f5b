// The arithmetic that the host does on a call's numbers: checking them, and handing them to
// kernels.
#include "runtime/device/binding.h"

#define NO_ROW SIZE_MAX

typedef struct evaluation {
    binding *bound;
    bool has_lists; // Of numbers.
    size_t row;     // Whose values are in bound->scalars.
    size_t checked_row;
} evaluation;

static bool have_same_numbers(const evaluation *e, size_t a, size_t b) {
    const argument_table *table = &e->bound->table;
    for (size_t i = 0; e->has_lists && i < table->graph->input_count; i++)
        if (table->numbers[i] && !same_scalar(&table->numbers[i][a], &table->numbers[i][b]))
            return false;
    return true;
}

static void evaluate(evaluation *e, size_t row, size_t step_count) {
    const binding *bound = e->bound;
    plan_evaluate(bound->plans[row], step_count, arguments_row(&bound->table, row), (int64_t)row,
                  bound->scalars);
    e->row = row;
}

// An optimizer's positions mostly have the same step count, so its powers are computed once.
static void evaluate_for_tasks(evaluation *e, size_t row) {
    const plan *const *plans = e->bound->plans;
    if (e->row == row) return;
    if (e->row != NO_ROW && plans[e->row] == plans[row] && !plans[row]->reads_position &&
        have_same_numbers(e, e->row, row))
        e->row = row;
    else
        evaluate(e, row, plans[row]->task_scalar_count);
}

static wick_status check_row(evaluation *e, size_t row) {
    const binding *bound = e->bound;
    const plan *own = bound->plans[row];
    if (own->requirement_count == 0) return WICK_OK;
    if (e->checked_row != NO_ROW &&
        bound->plans[e->checked_row]->requirement_hash == own->requirement_hash &&
        have_same_numbers(e, e->checked_row, row))
        return WICK_OK;
    evaluate(e, row, own->scalar_count);
    e->checked_row = row;
    const wick_status status = plan_check(own, bound->scalars);
    if (status != WICK_OK && bound->table.listed) status_add_position(row);
    return status;
}

static uint64_t scalar_bits(const binding *bound, size_t row, int step) {
    return host_value_bits(bound->scalars[step], bound->plans[row]->scalars[step].type);
}

static void patch_task(evaluation *e, const placed_task *placed) {
    const binding *bound = e->bound;
    const task *work = placed->task;
    const size_t row = placed->row;
    const int common_count = placed->sets_common ? work->code->common_count : 0;
    if (common_count + work->code->parameter_count == 0) return;
    evaluate_for_tasks(e, row);

    bucket *home = &bound->buckets[placed->bucket];
    uint64_t *common = home->launch.words + LAUNCH_HEADER_WORDS +
                       home->wanted.sections[placed->section].common_start;
    for (int i = 0; i < common_count; i++) common[i] = scalar_bits(bound, row, work->common[i]);
    for (int i = 0; i < work->code->parameter_count; i++)
        bucket_patch(home, &placed->record[placed->at.parameters + i],
                     scalar_bits(bound, row, work->parameters[i]));
}

wick_status binding_take_scalars(binding *bound) {
    const argument_table *table = &bound->table;
    if (!table->scalars_changed || !bound->plans[0]) return WICK_OK;
    evaluation e = {.bound = bound, .row = NO_ROW, .checked_row = NO_ROW};
    for (size_t i = 0; i < table->graph->input_count; i++) e.has_lists |= table->numbers[i] != NULL;
    size_t next = 0;
    for (size_t row = 0; row < table->rows; row++) {
        if (table->positions > 0) TRY(check_row(&e, row));
        for (; next < bound->task_count && bound->tasks[next].row == row; next++)
            patch_task(&e, &bound->tasks[next]);
    }
    bound->table.scalars_changed = false;
    return WICK_OK;
}

// The arithmetic that the host does on a call's numbers: checking them, and handing them to
// kernels.
//
// An optimizer's thousands of positions mostly have the same scalar code and the same numbers. So
// the code runs once for each run of such positions, and only what follows from the position
// itself, as a random key does, is computed for each.
#include "runtime/device/binding.h"
#include "support/base/numbers.h"

enum { POSITIONS_AT_ONCE = 64 };

// A word of a launch that takes the value of a step.
typedef struct scalar_patch {
    uint64_t *word;
    bucket *owner; // NULL for a common word, which travels with each launch and is in no table.
    uint32_t position, step;
} scalar_patch;

struct scalar_patches {
    scalar_patch *all; // In order of position.
    size_t count;
    size_t *code_ends;  // Of the runs of positions whose plans have the same scalar code.
    host_value *values; // Room for any plan's.
    // If a plan reads the position: whether each step follows from it, and its value at several.
    bool *varies;
    host_value (*columns)[POSITIONS_AT_ONCE];
};

// ---- When a call is bound ----

static bool same_step(const scalar_step *a, const scalar_step *b) {
    return a->kind == b->kind && a->type == b->type && a->op == b->op &&
           a->value.integer == b->value.integer &&
           memcmp(a->operands, b->operands, sizeof a->operands) == 0;
}

static bool same_scalar_code(const plan *a, const plan *b) {
    if (a == b) return true;
    if (a->scalar_count != b->scalar_count || a->requirement_hash != b->requirement_hash)
        return false;
    for (size_t i = 0; i < a->scalar_count; i++)
        if (!same_step(&a->scalars[i], &b->scalars[i])) return false;
    return true;
}

static void add_patch(binding *bound, scalar_patch patch) {
    struct scalar_patches *patches = bound->scalar_patches;
    *ARENA_PUSH(&bound->memory, patches->all, patches->count) = patch;
}

static void list_patches_of(binding *bound, const placed_task *placed) {
    const task *work = placed->task;
    bucket *owner = &bound->buckets[placed->bucket];
    uint64_t *common = owner->launch.words + LAUNCH_HEADER_WORDS +
                       owner->wanted.sections[placed->section].common_start;
    uint64_t *parameters = &placed->record[placed->at.parameters];
    for (int i = 0; placed->sets_common && i < work->code->common_count; i++)
        add_patch(bound, (scalar_patch){&common[i], NULL, placed->position, work->common[i]});
    for (int i = 0; i < work->code->parameter_count; i++)
        add_patch(bound,
                  (scalar_patch){&parameters[i], owner, placed->position, work->parameters[i]});
}

void list_scalar_patches(binding *bound) {
    arena *memory = &bound->memory;
    struct scalar_patches *patches = ARENA_NEW(memory, struct scalar_patches, 1);
    bound->scalar_patches = patches;
    for (size_t i = 0; i < bound->task_count; i++) list_patches_of(bound, &bound->tasks[i]);

    size_t run_count = 0;
    for (size_t end = 1; end <= bound->table.tuples; end++)
        if (end == bound->table.tuples ||
            !same_scalar_code(bound->plans[end - 1], bound->plans[end]))
            *ARENA_PUSH(memory, patches->code_ends, run_count) = end;

    int64_t most = 0;
    bool reads_position = false;
    for (size_t i = 0; i < bound->distinct_count; i++) {
        most = max_i64(most, (int64_t)bound->distinct_plans[i]->scalar_count);
        reads_position |= bound->distinct_plans[i]->reads_position;
    }
    patches->values = ARENA_NEW(memory, host_value, most);
    if (!reads_position || bound->table.tuples == 1) return;
    patches->varies = ARENA_NEW(memory, bool, most);
    patches->columns = arena_alloc(memory, most, sizeof *patches->columns);
}

// ---- At each run ----

// The end of the positions from `start` that all have its numbers.
static size_t end_of_same_numbers(const argument_table *table, size_t start, size_t end) {
    for (size_t position = start + 1; table->list_count > 0 && position < end; position++)
        for (size_t i = 0; i < table->list_count; i++)
            if (!same_scalar(&table->lists[i][start], &table->lists[i][position])) return position;
    return end;
}

// Fills the columns of the steps that follow from the position. `values` has the others.
static void evaluate_columns(const struct scalar_patches *patches, const plan *code, size_t start,
                             size_t count) {
    for (size_t i = 0; i < code->scalar_count; i++) {
        const scalar_step *step = &code->scalars[i];
        patches->varies[i] = step->kind == EXPR_POSITION;
        for (size_t at = 0; step->kind == EXPR_POSITION && at < count; at++)
            patches->columns[i][at].integer = (int64_t)(start + at);
        if (step->kind != EXPR_PRIMITIVE) continue;

        const int arity = primitive_arity(step->op);
        host_column operands[3];
        for (int j = 0; j < arity; j++) {
            const int from = step->operands[j];
            patches->varies[i] |= patches->varies[from];
            operands[j] = patches->varies[from] ? (host_column){patches->columns[from], 1}
                                                : (host_column){&patches->values[from], 0};
        }
        if (patches->varies[i])
            primitive_evaluate_many(step->op, code->scalars[step->operands[arity - 1]].type,
                                    operands, count, patches->columns[i]);
    }
}

// Positions that have the same code and numbers. It moves `next` past their patches.
static wick_status take_run(const binding *bound, size_t start, size_t end, size_t *next) {
    const struct scalar_patches *patches = bound->scalar_patches;
    const plan *code = bound->plans[start];
    const bool has_patches = *next < patches->count && patches->all[*next].position < end;
    const bool is_checked = code->requirement_count > 0 && bound->table.positions > 0;
    if (!has_patches && !is_checked) return WICK_OK;
    plan_evaluate(code, code->scalar_count, arguments_tuple(&bound->table, start), (int64_t)start,
                  patches->values);
    const wick_status status = is_checked ? plan_check(code, patches->values) : WICK_OK;
    if (status != WICK_OK && bound->table.listed) status_add_position(start);
    TRY(status);

    const bool may_vary = code->reads_position && end - start > 1;
    size_t first = start, last = start; // The positions that the columns hold.
    for (; *next < patches->count && patches->all[*next].position < end; ++*next) {
        const scalar_patch *patch = &patches->all[*next];
        if (may_vary && patch->position >= last) {
            first = patch->position;
            last = min_i64((int64_t)first + POSITIONS_AT_ONCE, (int64_t)end);
            evaluate_columns(patches, code, first, last - first);
        }
        const host_value value = may_vary && patches->varies[patch->step]
                                     ? patches->columns[patch->step][patch->position - first]
                                     : patches->values[patch->step];
        const uint64_t bits = host_value_bits(value, code->scalars[patch->step].type);
        if (patch->owner)
            bucket_patch(patch->owner, patch->word, bits);
        else
            *patch->word = bits;
    }
    return WICK_OK;
}

wick_status binding_take_scalars(binding *bound) {
    argument_table *table = &bound->table;
    if (!table->scalars_changed || !bound->plans[0]) return WICK_OK;
    const size_t *code_end = bound->scalar_patches->code_ends;
    for (size_t start = 0, next = 0; start < table->tuples;) {
        if (start == *code_end) code_end++;
        const size_t end = end_of_same_numbers(table, start, *code_end);
        TRY(take_run(bound, start, end, &next));
        start = end;
    }
    table->scalars_changed = false;
    return WICK_OK;
}

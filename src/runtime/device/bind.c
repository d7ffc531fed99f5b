#include "runtime/device/binding.h"
#include "support/base/numbers.h"

#include <stdlib.h>

signature callee_signature(const callee *called, const argument_table *table, size_t position) {
    const DLDeviceType kind = called->device ? called->device->kind : table->device.device_type;
    return (signature){.graph = called->graph,
                       .arguments = arguments_tuple(table, position),
                       .listed = table->listed,
                       .has_no_positions = table->positions == 0,
                       .checks_differ = table->checks_differ,
                       .widest = table->widest,
                       .across_ranks = called->options.combiner != NULL,
                       .target = target_of(kind)};
}

// Shared arguments are the same at every position, so these two leave them out.
static uint64_t hash_position(const argument_table *table, size_t position) {
    uint64_t hash = 0;
    for (size_t i = 0; i < table->width; i++) {
        const argument *cell = &table->arguments[position * table->width + i];
        if (!table->arguments[i].per_position) continue;
        hash = hash_word(hash, table->pinned[i] ? (uint64_t)scalar_part(&cell->scalar, 0).integer
                                                : cell->dtype);
        for (int d = 0; d < cell->rank; d++)
            hash = hash_word(hash_word(hash, cell->shape[d]), cell->strides[d]);
    }
    return hash;
}

static bool plan_suits(const binding *bound, size_t planned_position, size_t position) {
    const argument_table *table = &bound->table;
    for (size_t i = 0; i < table->width; i++) {
        const argument *a = &table->arguments[planned_position * table->width + i];
        const argument *b = &table->arguments[position * table->width + i];
        if (!table->arguments[i].per_position) continue;
        if (!same_layout(a, b) || a->same_as != b->same_as || a->scalar.kind != b->scalar.kind)
            return false;
        if (bound->plans[planned_position]->pinned[i] && !same_scalar(&a->scalar, &b->scalar))
            return false;
    }
    return true;
}

static bool wants_shared_result(const argument_table *table) {
    for (size_t i = table->graph->input_count; i < table->width; i++)
        if (table->kinds[i] == WICK_ARG_TENSOR) return true;
    return false;
}

static const plan *plan_position(binding *bound, size_t position) {
    const argument_table *table = &bound->table;
    const signature call = callee_signature(bound->callee, table, position);
    plan **made = ARENA_PUSH(&bound->memory, bound->distinct_plans, bound->distinct_count);
    *made = NULL;
    const wick_status status = plan_create(&call, made);
    // What stands in for an empty list need not suit the graph, unless a total is wanted.
    if (status != WICK_OK && table->positions == 0 && !wants_shared_result(table) &&
        !call.across_ranks)
        return NULL;
    if (status != WICK_OK && table->positions == 0)
        status_set_message("the lists are empty, so a float32 tensor of shape [0] stands in: %s",
                           wick_error_message());
    if (status != WICK_OK && table->listed && table->positions > 0) status_add_position(position);
    arena_check(&bound->memory, status);
    return *made;
}

static void release_plans(binding *bound) {
    for (size_t i = 0; i < bound->distinct_count; i++) plan_destroy(bound->distinct_plans[i]);
    bound->distinct_count = 0;
}

// Positions with equal layouts share a plan.
static void plan_positions(binding *bound) {
    argument_table *table = &bound->table;
    const size_t slots = power_of_two_above(2 * (int64_t)table->tuples);
    size_t *planned = ARENA_NEW(&bound->memory, size_t, slots); // A position plus 1, or 0.
    bool *written = ARENA_NEW(&bound->memory, bool, table->tuples * table->width);
    bound->plans = ARENA_NEW(&bound->memory, const plan *, table->tuples);
    for (size_t position = 0; position < table->tuples; position++) {
        size_t slot = hash_position(table, position) & (slots - 1);
        while (planned[slot] && !plan_suits(bound, planned[slot] - 1, position))
            slot = (slot + 1) & (slots - 1);
        const plan *chosen =
            planned[slot] ? bound->plans[planned[slot] - 1] : plan_position(bound, position);
        if (!chosen) break;
        if (!planned[slot]) planned[slot] = position + 1;
        bound->plans[position] = chosen;
        for (size_t i = 0; i < table->width; i++) {
            table->pinned[i] |= chosen->pinned[i];
            written[arguments_index(table, position, i)] |= chosen->written[i];
        }
    }
    overlap_prepare(&bound->overlap, &bound->memory, table, written);
}

// A list may have integers at some positions, whose division is checked, and floats at others.
static bool finds_that_checks_differ(binding *bound) {
    if (bound->table.checks_differ) return false;
    for (size_t i = 1; i < bound->distinct_count; i++)
        bound->table.checks_differ |=
            bound->distinct_plans[i]->total_count != bound->distinct_plans[0]->total_count;
    return bound->table.checks_differ;
}

typedef struct request {
    binding *bound;
    const wick_arg *args;
    size_t count;
    const argument_table *copied;
    binding_kind kind;
} request;

static void prepare_launches(binding *bound) {
    report_fallback(bound);
    match_totals(bound);
    if (bound->callee->device->operations->forward) return;
    build_buckets(bound);
    if (bound->callee->most_workspace_bytes &&
        bound->workspace_bytes > bound->callee->most_workspace_bytes)
        arena_raise(&bound->memory, WICK_NO_MEMORY,
                    "its partial results take %zu bytes, which is over the limit",
                    bound->workspace_bytes);
    list_pointer_patches(bound);
    report_group(bound);
}

static void bind(void *context) {
    const request *call = context;
    binding *bound = call->bound;
    if (call->copied)
        arguments_copy(&bound->table, &bound->memory, call->copied);
    else
        arguments_read(&bound->table, &bound->memory, call->args, call->count, NULL);
    // Only a plan can tell what is written, and only what is written can alias.
    for (bool must_replan = true; must_replan;) {
        release_plans(bound);
        plan_positions(bound);
        arena_check(&bound->memory, overlap_check(&bound->overlap, &bound->table, &must_replan));
        must_replan |= finds_that_checks_differ(bound);
    }
    if (!bound->plans[0]) return;
    if (bound->kind == BINDING_WHOLE) prepare_launches(bound);
    list_scalar_patches(bound);
}

static wick_status create(const callee *called, request call, binding **out) {
    binding *bound = call.bound = calloc(1, sizeof *bound);
    if (!bound) return FAIL_NO_MEMORY();
    bound->callee = called;
    bound->kind = call.kind;
    bound->table.graph = called->graph;
    bound->table.device = called->device->dlpack;
    const wick_status status = arena_try(&bound->memory, bind, &call);
    if (status == WICK_OK)
        *out = bound;
    else
        binding_destroy(bound);
    return status;
}

wick_status binding_create(const callee *called, binding_kind kind, const wick_arg *args,
                           size_t count, binding **out) {
    return create(called, (request){.args = args, .count = count, .kind = kind}, out);
}

wick_status binding_recreate(const binding *original, binding **out) {
    return create(original->callee, (request){.copied = &original->table}, out);
}

void binding_destroy(binding *bound) {
    if (!bound) return;
    binding_close_workspace(bound);
    release_plans(bound);
    for (size_t i = 0; i < bound->bucket_count; i++)
        kernel_release(bound->buckets[i].launch.kernel);
    arena_release(&bound->memory);
    free(bound);
}

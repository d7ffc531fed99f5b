#include "tools/measure/unfused.h"

#include "tools/measure/traffic.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_COPY_DEPTH = 500 };

typedef struct step {
    wick_graph *graph;
    wick_function *function;
    wick_results *results;
    wick_binding *binding;
    wick_arg *args;
    size_t count;
} step;

// A step is a graph of one operator. Numbers, lists and constants launch nothing, so each step has
// its own copy of those that it uses.
struct unfused {
    arena memory;
    const wick_graph *graph;
    wick_device *device;
    const wick_arg *inputs;
    bool *has_tensor;   // By node: it is a tensor, or a list with one.
    wick_arg *computed; // By node: what is in memory, or none.
    wick_value *copies; // By node: its value in the step being built,
    size_t *copied_for; // if this equals `step_count`.
    step *steps;
    size_t step_count;
    int random_ops; // So far. A step must know, to draw the numbers that the fused graph draws.
};

static bool gives_tensor(const unfused *all, const graph_node *node) {
    if (node->kind == GRAPH_OP) {
        if (node->op == OP_check_length || op_has(node->op, TRAIT_METADATA)) return false;
        if (op_has(node->op, TRAIT_CREATES | TRAIT_RANDOM)) return true;
    }
    for (int i = 0; i < node->operand_count; i++)
        if (all->has_tensor[node->operands[i]]) return true;
    return false;
}

static bool gives_list(const unfused *all, const graph_node *node) {
    if (node->kind != GRAPH_OP) return node->kind == GRAPH_LIST;
    if (node->op == OP_max || node->op == OP_min)
        return all->graph->nodes[node->operands[1]].kind != GRAPH_NONE &&
               !all->has_tensor[node->operands[1]];
    if (node->op == OP_subscript) return gives_list(all, &all->graph->nodes[node->operands[0]]);
    const int flag = op_find_parameter(node->op, "return_indices", strlen("return_indices"));
    if (flag >= 0) return all->graph->nodes[node->operands[flag]].scalar.integer;
    return op_has(node->op, TRAIT_GIVES_LIST);
}

static wick_value copy_node(unfused *all, step *into, wick_value id, int depth) {
    if (all->copied_for[id] == all->step_count) return all->copies[id];
    if (depth == MAX_COPY_DEPTH)
        arena_raise(&all->memory, WICK_LIMIT, "its scalar arithmetic is too deep");
    const graph_node *node = &all->graph->nodes[id];
    wick_value copy;
    if (all->computed[id].kind != WICK_ARG_NONE) {
        *ARENA_PUSH(&all->memory, into->args, into->count) = all->computed[id];
        copy = wick_graph_input(into->graph, "operand");
    } else {
        wick_value *operands = ARENA_NEW(&all->memory, wick_value, node->operand_count);
        for (int i = 0; i < node->operand_count; i++)
            operands[i] = copy_node(all, into, node->operands[i], depth + 1);
        copy = graph_add_like(into->graph, node, operands);
    }
    all->copied_for[id] = all->step_count;
    all->copies[id] = copy;
    return copy;
}

// One kernel, whose results are the nodes in `wanted`.
static void add_step(unfused *all, const wick_value *wanted, size_t count) {
    arena *memory = &all->memory;
    step *made = ARENA_PUSH(memory, all->steps, all->step_count);
    arena_check(memory, wick_graph_create(&made->graph));
    made->graph->earlier_random_ops = all->random_ops;
    for (size_t i = 0; i < count; i++)
        wick_graph_result(made->graph, "result", copy_node(all, made, wanted[i], 0));
    arena_check(memory, wick_compile(made->graph, all->device, NULL, &made->function));
    arena_check(memory,
                wick_evaluate(made->function, made->args, made->count, NULL, &made->results));
    for (size_t i = 0; i < count; i++) {
        all->computed[wanted[i]] = wick_results_get(made->results, i);
        *ARENA_PUSH(memory, made->args, made->count) = wick_results_target(made->results, i);
    }
    arena_check(memory, wick_bind(made->function, made->args, made->count, &made->binding));
}

static bool is_used(const wick_graph *graph, wick_value id) {
    for (size_t i = 0; i < graph->result_count; i++)
        if (graph->results[i].value == id) return true;
    for (const graph_node *node = graph->nodes + id; node < graph->nodes + graph->node_count;
         node++)
        for (int i = 0; i < node->operand_count; i++)
            if (node->operands[i] == id) return true;
    return false;
}

// An operator with several results is run once, for all the items that are used.
static void add_items_of(unfused *all, wick_value list) {
    wick_value *items = NULL;
    size_t count = 0;
    for (wick_value id = list + 1; id < (wick_value)all->graph->node_count; id++) {
        const graph_node *node = &all->graph->nodes[id];
        if (node->kind == GRAPH_OP && node->op == OP_getitem && node->operands[0] == list &&
            is_used(all->graph, id))
            *ARENA_PUSH(&all->memory, items, count) = id;
    }
    if (count > 0) add_step(all, items, count);
}

static void build(void *context) {
    unfused *all = context;
    const wick_graph *graph = all->graph;
    all->has_tensor = ARENA_NEW(&all->memory, bool, graph->node_count);
    all->computed = ARENA_NEW(&all->memory, wick_arg, graph->node_count);
    all->copies = ARENA_NEW(&all->memory, wick_value, graph->node_count);
    all->copied_for = ARENA_NEW(&all->memory, size_t, graph->node_count);
    for (wick_value id = 0; id < (wick_value)graph->node_count; id++) {
        const graph_node *node = &graph->nodes[id];
        if (node->kind == GRAPH_INPUT) all->computed[id] = all->inputs[node->input];
        all->has_tensor[id] = all->computed[id].kind == WICK_ARG_TENSOR || gives_tensor(all, node);
        if (node->kind != GRAPH_OP || !all->has_tensor[id] ||
            all->computed[id].kind != WICK_ARG_NONE)
            continue;
        if (node->op == OP_skip_if || node->op == OP_check)
            arena_raise(&all->memory, WICK_UNSUPPORTED, "%s has no unfused form",
                        ops[node->op].name);
        if (gives_list(all, node))
            add_items_of(all, id);
        else if (node->op != OP_getitem || is_used(graph, id))
            add_step(all, &id, 1);
        all->random_ops += op_has(node->op, TRAIT_RANDOM);
    }
    for (size_t i = 0; i < graph->result_count; i++)
        if (all->computed[graph->results[i].value].kind != WICK_ARG_TENSOR)
            add_step(all, &graph->results[i].value, 1);
}

wick_status unfused_create(const wick_graph *graph, wick_device *device, const wick_arg *inputs,
                           unfused **out) {
    unfused *all = calloc(1, sizeof *all);
    if (!all) return FAIL_NO_MEMORY();
    *all = (unfused){.graph = graph, .device = device, .inputs = inputs};
    const wick_status status = arena_try(&all->memory, build, all);
    if (status != WICK_OK) unfused_destroy(all);
    *out = status == WICK_OK ? all : NULL;
    return status;
}

void unfused_destroy(unfused *steps) {
    if (!steps) return;
    for (step *each = steps->steps; each < steps->steps + steps->step_count; each++) {
        wick_binding_destroy(each->binding);
        wick_results_destroy(each->results);
        wick_function_destroy(each->function);
        wick_graph_destroy(each->graph);
    }
    arena_release(&steps->memory);
    free(steps);
}

wick_status unfused_run(const unfused *steps) {
    for (size_t i = 0; i < steps->step_count; i++)
        TRY(wick_run(steps->steps[i].binding, NULL, 0, NULL));
    return WICK_OK;
}

const DLTensor *unfused_result(const unfused *steps, size_t index) {
    return steps->computed[steps->graph->results[index].value].tensors;
}

double unfused_bytes(const unfused *steps) {
    double bytes = 0;
    for (size_t i = 0; i < steps->step_count; i++)
        bytes += traffic_bytes(traffic_of(steps->steps[i].binding));
    return bytes;
}

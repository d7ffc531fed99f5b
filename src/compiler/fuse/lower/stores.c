// Finds the values that must be rounded as they are made. A half computes in float32, but one that
// is stored and read again must read as what was stored: Kahan summation measures that rounding.
#include "compiler/fuse/lower/lower.h"

// Whether each element of the result is some element of an operand.
static bool moves_data(const graph_node *node) {
    if (node->kind != GRAPH_OP) return node->kind == GRAPH_LIST;
    return op_has(node->op, TRAIT_MOVES | TRAIT_VIEW | TRAIT_RESHAPES);
}

// An update gives its own operand back, so several nodes can be one tensor. This is the first.
static wick_value *first_nodes(arena *memory, const wick_graph *graph) {
    wick_value *first = ARENA_NEW(memory, wick_value, graph->node_count);
    for (size_t id = 0; id < graph->node_count; id++) {
        const graph_node *node = &graph->nodes[id];
        first[id] = node->in_place ? first[node->operands[0]] : (wick_value)id;
    }
    return first;
}

// What the later nodes do with a tensor.
typedef struct future {
    bool is_stored, is_computed_on;
    bool is_wanted_unrounded; // By stochastic_round, which does the rounding itself, or by widen.
} future;

static void tell_operands(const graph_node *node, future own, const wick_value *first,
                          future *futures) {
    const bool moves = moves_data(node);
    const bool casts = node->op == OP_to || node->op == OP_type_as;
    const bool overwrites = node->op == OP_copy || node->op == OP_fill;
    for (int i = moves && overwrites; i < node->operand_count; i++) {
        future *source = &futures[first[node->operands[i]]];
        source->is_computed_on |= !moves || (own.is_computed_on && !casts);
        source->is_stored |= moves && own.is_stored;
    }
    if (node->kind == GRAPH_OP && (node->op == OP_stochastic_round || node->op == OP_widen))
        futures[first[node->operands[0]]].is_wanted_unrounded = true;
}

bool *find_stored_nodes(arena *memory, const wick_graph *graph) {
    const wick_value *first = first_nodes(memory, graph);
    future *futures = ARENA_NEW(memory, future, graph->node_count);
    bool *rounds = ARENA_NEW(memory, bool, graph->node_count);
    for (size_t i = 0; i < graph->result_count; i++)
        futures[first[graph->results[i].value]].is_stored = true;
    for (size_t id = graph->node_count; id-- > 0;) {
        const graph_node *node = &graph->nodes[id];
        future own = futures[first[id]];
        own.is_stored = (own.is_stored || node->in_place) && !own.is_wanted_unrounded;
        // An item of a list is rounded when it is taken, since the other items may not be stored.
        const bool makes_value = !moves_data(node) || node->op == OP_getitem;
        rounds[id] = own.is_stored && (node->in_place || (makes_value && own.is_computed_on));
        tell_operands(node, own, first, futures);
    }
    return rounds;
}

#include "tools/stream/seeds.h"

#include "support/base/numbers.h"

wick_value seed_add_offset(wick_graph *to, const graph_node *node, wick_value *operands) {
    if (op_has(node->op, TRAIT_RANDOM)) {
        const int seed = op_find_parameter(node->op, "seed", strlen("seed"));
        wick_value terms[] = {operands[seed], to->inputs[to->input_count - 1].value};
        // Dropouts with no seed differ by their place in the graph, which one with a seed ignores.
        // So the place becomes the seed.
        if (terms[0] != WICK_NO_VALUE && to->nodes[terms[0]].kind == GRAPH_NONE)
            terms[0] = wick_graph_scalar(to, wick_int((int64_t)to->node_count).scalar);
        operands[seed] = wick_graph_op(to, "add", terms, NULL, 2);
    }
    return graph_add_like(to, node, operands);
}

int64_t seed_offset(const char *tensor_name, int64_t slab) {
    if (!tensor_name && slab == 0) return 0;
    const uint64_t name_hash = tensor_name ? hash_bytes(0, tensor_name, strlen(tensor_name)) : 0;
    // 52 bits, so that the sum is exact even as a double.
    return (int64_t)(hash_word(hash_word(name_hash, slab), 0) >> 12);
}

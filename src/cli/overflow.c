#include "cli/overflow.h"

#include "base/numbers.h"
#include "cli/rewrite.h"

#include <math.h>

enum { BLOCK_LENGTH = 4096 }; // A constant length lets the compiler use vectors.

#define DEFINE_COUNT(name, word)                                                                   \
    static inline word name##_block(const word *words, int64_t length, word infinity) {            \
        word count = 0;                                                                            \
        for (int64_t i = 0; i < length; i++) count += (word)(words[i] << 1) == infinity;           \
        return count;                                                                              \
    }                                                                                              \
    static int64_t name(const word *words, int64_t length, const void *bits) {                     \
        word infinity;                                                                             \
        memcpy(&infinity, bits, sizeof infinity);                                                  \
        infinity <<= 1; /* Without the sign. */                                                    \
        int64_t count = 0, at = 0;                                                                 \
        for (; at + BLOCK_LENGTH <= length; at += BLOCK_LENGTH)                                    \
            count += name##_block(words + at, BLOCK_LENGTH, infinity);                             \
        return count + name##_block(words + at, length - at, infinity);                            \
    }

DEFINE_COUNT(count_16, uint16_t)
DEFINE_COUNT(count_32, uint32_t)
DEFINE_COUNT(count_64, uint64_t)

int64_t overflow_count_infinities(dtype type, const void *data, int64_t bytes) {
    const dtype part = dtype_real_part(type);
    _Alignas(double) char bits[sizeof(double)];
    dtype_write(part, bits, INFINITY);
    switch (dtypes[part].size) {
    case 2: return count_16(data, bytes / 2, bits);
    case 4: return count_32(data, bytes / 4, bits);
    default: return count_64(data, bytes / 8, bits);
    }
}

bool overflow_is_cast(const graph_node *node) {
    return node->kind == GRAPH_OP &&
           (node->op == OP_to || node->op == OP_type_as || node->op == OP_copy);
}

#define APPLY(graph, op, ...)                                                                      \
    wick_graph_op(graph, op, (wick_value[]){__VA_ARGS__}, NULL,                                    \
                  sizeof((wick_value[]){__VA_ARGS__}) / sizeof(wick_value))

static wick_value tamed(wick_graph *to, wick_value before, wick_value after) {
    const wick_value was_finite = APPLY(to, "isfinite", APPLY(to, "widen", before));
    const wick_value overflows = APPLY(to, "logical_and", was_finite, APPLY(to, "isinf", after));
    const wick_value one = wick_graph_scalar(to, wick_bool(true).scalar);
    return APPLY(to, "masked_fill", after, overflows, one);
}

static wick_value tame(wick_graph *to, const graph_node *node, wick_value *operands) {
    if (!node->in_place && !overflow_is_cast(node)) return graph_add_like(to, node, operands);
    graph_node pure = *node;
    pure.in_place = false;
    const wick_value made = graph_add_like(to, &pure, operands);
    const wick_value safe = overflow_is_cast(node)
                                ? tamed(to, operands[node->op == OP_copy], made)
                                : tamed(to, made, APPLY(to, "type_as", made, operands[0]));
    return node->in_place ? APPLY(to, "copy_", operands[0], safe) : safe;
}

wick_status overflow_tame_graph(const wick_graph *graph, wick_graph **out_tamed) {
    return rewrite_graph(graph, tame, NULL, out_tamed);
}

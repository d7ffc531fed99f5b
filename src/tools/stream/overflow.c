#include "tools/stream/overflow.h"

#include "support/base/numbers.h"
#include "support/base/pool.h"

#include <math.h>

enum {
    BLOCK_LENGTH = 4096, // A constant length lets the compiler use vectors.
    CHUNK_BYTES = 1 << 20,
};

// Counts the words whose bits, without the sign, are those of an infinity or more.
#define DEFINE_COUNT(bits)                                                                         \
    static inline int64_t count_block_##bits(const uint##bits##_t *words, int64_t length,          \
                                             uint##bits##_t infinity) {                            \
        uint32_t count = 0;                                                                        \
        for (int64_t i = 0; i < length; i++)                                                       \
            count += (uint##bits##_t)(words[i] << 1) >= (uint##bits##_t)(infinity << 1);           \
        return count;                                                                              \
    }                                                                                              \
    static int64_t count_##bits(const uint##bits##_t *words, int64_t length, uint64_t infinity) {  \
        int64_t count = 0, at = 0;                                                                 \
        for (; at + BLOCK_LENGTH <= length; at += BLOCK_LENGTH)                                    \
            count += count_block_##bits(words + at, BLOCK_LENGTH, infinity);                       \
        return count + count_block_##bits(words + at, length - at, infinity);                      \
    }

DEFINE_COUNT(8)
DEFINE_COUNT(16)
DEFINE_COUNT(32)
DEFINE_COUNT(64)

typedef struct counter {
    const char *data;
    int64_t bytes;
    int size;
    uint64_t infinity;
    _Atomic int64_t count;
} counter;

static void count_chunk(void *context, size_t chunk) {
    counter *all = context;
    const int64_t start = (int64_t)chunk * CHUNK_BYTES;
    const int64_t length = min_i64(all->bytes - start, CHUNK_BYTES) / all->size;
    const void *words = all->data + start;
    all->count += all->size == 1   ? count_8(words, length, all->infinity)
                  : all->size == 2 ? count_16(words, length, all->infinity)
                  : all->size == 4 ? count_32(words, length, all->infinity)
                                   : count_64(words, length, all->infinity);
}

int64_t overflow_count_not_finite(dtype type, const void *data, int64_t bytes) {
    const dtype part = dtype_real_part(type);
    _Alignas(double) char element[sizeof(double)] = {0};
    dtype_write(part, element, INFINITY);
    counter all = {.data = data, .bytes = bytes, .size = dtypes[part].size};
    memcpy(&all.infinity, element, sizeof element);
    pool_run(count_chunk, &all, divide_up(bytes, CHUNK_BYTES));
    return all.count;
}

bool overflow_is_cast(const graph_node *node) {
    return node->kind == GRAPH_OP &&
           (node->op == OP_to || node->op == OP_type_as || node->op == OP_copy);
}

#define APPLY(graph, op, ...)                                                                      \
    wick_graph_op(graph, op, (wick_value[]){__VA_ARGS__}, NULL,                                    \
                  sizeof((wick_value[]){__VA_ARGS__}) / sizeof(wick_value))

// `after`, with 1 wherever `before` was finite and it is not. A float8 must be widened for that.
static wick_value replace_overflows(wick_graph *to, wick_value before, wick_value after) {
    const wick_value was_finite = APPLY(to, "isfinite", APPLY(to, "widen", before));
    // A cast rounds a half first, which `widen` alone would not.
    const wick_value wide = APPLY(to, "type_as", after, APPLY(to, "widen", after));
    const wick_value overflows = APPLY(to, "gt", was_finite, APPLY(to, "isfinite", wide));
    const wick_value one = wick_graph_scalar(to, wick_bool(true).scalar);
    return APPLY(to, "type_as", APPLY(to, "masked_fill", wide, overflows, one), after);
}

wick_value overflow_avoid(wick_graph *to, const graph_node *node, wick_value *operands) {
    if (!node->in_place && !overflow_is_cast(node)) return graph_add_like(to, node, operands);
    graph_node pure = *node;
    pure.in_place = false;
    const wick_value made = graph_add_like(to, &pure, operands);
    const wick_value safe =
        overflow_is_cast(node)
            ? replace_overflows(to, operands[node->op == OP_copy], made)
            : replace_overflows(to, made, APPLY(to, "type_as", made, operands[0]));
    return node->in_place ? APPLY(to, "copy_", operands[0], safe) : safe;
}

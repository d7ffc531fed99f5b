#include "compiler/fuse/expr.h"

#include "support/base/numbers.h"

#include <math.h>

dims dims_merged(int rank, const int64_t *sizes, const int64_t *strides) {
    dims merged = {0};
    bool follows_index = rank == 0;
    for (int d = 0; d < rank; d++) {
        follows_index |= strides[d] != 0;
        if (sizes[d] == 1) continue;
        if (merged.rank == 0 || merged.stride[merged.rank - 1] != strides[d] * sizes[d])
            merged.size[merged.rank++] = 1;
        merged.size[merged.rank - 1] *= sizes[d];
        merged.stride[merged.rank - 1] = strides[d];
    }
    // A lone element keeps a dimension, so that it shares the kernel of longer tensors.
    if (merged.rank == 0) merged = (dims){.rank = 1, .size = {1}, .stride = {follows_index}};
    return merged;
}

int64_t dims_length(const dims *of) {
    int64_t length = 1;
    for (int d = 0; d < of->rank; d++) length *= of->size[d];
    return length;
}

int64_t dims_offset(const dims *of, int64_t index) {
    int64_t offset = 0;
    for (int d = of->rank - 1; d >= 0; index /= of->size[d--])
        offset += index % of->size[d] * of->stride[d];
    return offset;
}

bool dims_equal(const dims *a, const dims *b) {
    if (!a || !b) return a == b;
    return a->rank == b->rank && memcmp(a->size, b->size, a->rank * sizeof *a->size) == 0 &&
           memcmp(a->stride, b->stride, a->rank * sizeof *a->stride) == 0;
}

static bool same_expr(const expr *a, const expr *b) {
    if (a->hash != b->hash || a->kind != b->kind || a->type != b->type || a->op != b->op ||
        a->reduction != b->reduction || a->value.integer != b->value.integer ||
        a->index != b->index || a->part != b->part || a->offset != b->offset ||
        a->length != b->length || a->storage != b->storage || a->operand_count != b->operand_count)
        return false;
    for (int i = 0; i < a->operand_count; i++)
        if (a->operands[i] != b->operands[i]) return false;
    return dims_equal(a->layout, b->layout) && dims_equal(a->reduced, b->reduced);
}

static uint64_t hash_of(const expr *of) {
    uint64_t hash = hash_word(of->kind << 24 | of->type << 16 | of->op << 8 | of->reduction,
                              (uint64_t)of->index << 1 | of->part);
    hash = hash_word(hash_word(hash, of->value.integer), of->offset);
    hash = hash_word(hash, of->length);
    for (int i = 0; i < of->operand_count; i++) hash = hash_word(hash, of->operands[i]->hash);
    return of->layout ? hash_bytes(hash, of->layout->stride, of->layout->rank * sizeof(int64_t))
                      : hash;
}

static digest identity_of(const expr *of) {
    const int64_t fields[] = {of->kind, of->type, of->op, of->index, of->part, of->value.integer};
    digest all = digest_of(fields, sizeof fields);
    for (int i = 0; i < of->operand_count; i++)
        all = digest_after(all, &of->operands[i]->identity, sizeof all);
    return all;
}

static expr **find_slot(const expr_pool *pool, const expr *wanted) {
    size_t slot = wanted->hash & (pool->table_size - 1);
    while (pool->table[slot] && !same_expr(pool->table[slot], wanted))
        slot = (slot + 1) & (pool->table_size - 1);
    return &pool->table[slot];
}

static void grow_table(expr_pool *pool) {
    pool->table_size = pool->table_size ? 4 * pool->table_size : 128;
    pool->table = ARENA_NEW(pool->memory, expr *, pool->table_size);
    for (size_t id = 0; id < pool->count; id++) *find_slot(pool, pool->all[id]) = pool->all[id];
}

expr *expr_intern(expr_pool *pool, expr wanted) {
    arena *memory = pool->memory;
    if (2 * pool->count >= pool->table_size) grow_table(pool);
    wanted.hash = hash_of(&wanted);
    expr **slot = find_slot(pool, &wanted);
    if (*slot) return *slot;
    if (pool->count == EXPR_LIMIT)
        arena_raise(memory, WICK_LIMIT, "a graph decomposes into at most %d steps", EXPR_LIMIT);

    wanted.id = (int)pool->count;
    wanted.made_by = pool->op;
    if (wanted.on_host) wanted.identity = identity_of(&wanted);
    wanted.operands = arena_copy(memory, wanted.operands, wanted.operand_count, sizeof(expr *));
    if (wanted.layout) wanted.layout = arena_copy(memory, wanted.layout, 1, sizeof(dims));
    if (wanted.reduced) wanted.reduced = arena_copy(memory, wanted.reduced, 1, sizeof(dims));
    wanted.counter = innermost_counter(pool, &wanted);
    *slot = arena_copy(memory, &wanted, 1, sizeof wanted);
    if (wanted.kind == EXPR_COUNTER) (*slot)->counter = *slot;
    *ARENA_PUSH(memory, pool->all, pool->count) = *slot;
    return *slot;
}

expr *expr_literal(expr_pool *pool, compute_type type, host_value value) {
    return expr_intern(pool,
                       (expr){.kind = EXPR_LITERAL, .type = type, .on_host = true, .value = value});
}

expr *expr_number(expr_pool *pool, compute_type type, double value) {
    if (!type_is_float(type)) return expr_integer(pool, type, (int64_t)value);
    return expr_literal(pool, type, (host_value){.real = value});
}

expr *expr_integer(expr_pool *pool, compute_type type, int64_t value) {
    if (type_is_float(type)) return expr_number(pool, type, (double)value);
    return expr_literal(pool, type, (host_value){.integer = value});
}

expr *expr_known(expr_pool *pool, int64_t value) {
    return expr_intern(pool, (expr){.kind = EXPR_KNOWN,
                                    .type = TYPE_I64,
                                    .on_host = true,
                                    .per_task = true,
                                    .value.integer = value});
}

static expr *view_of(expr_pool *pool, expr *source, const dims *layout, int64_t offset) {
    return expr_intern(pool, (expr){.kind = EXPR_VIEW,
                                    .type = source->type,
                                    .storage = source->storage,
                                    .operands = &source,
                                    .operand_count = 1,
                                    .length = dims_length(layout),
                                    .layout = layout,
                                    .offset = offset});
}

expr *expr_view(expr_pool *pool, expr *source, const dims *layout, int64_t offset) {
    const int64_t length = dims_length(layout);
    if (length == 0) return expr_number(pool, source->type, 0); // Nothing will ask for a value.
    const bool changes_nothing = source->kind != EXPR_MEMORY && length == source->length &&
                                 layout->rank == 1 && layout->stride[0] == 1;
    if (source->on_host || changes_nothing) return source;
    return source->counter ? view_under_counter(pool, source, layout, offset)
                           : view_of(pool, source, layout, offset);
}

expr *expr_gather(expr_pool *pool, expr *source, expr *index, int64_t length) {
    return expr_gather_from(pool, source, &(dims){.rank = 1, .size = {length}}, 0, index);
}

expr *expr_gather_from(expr_pool *pool, expr *source, const dims *layout, int64_t offset,
                       expr *index) {
    int64_t least = 0, most = 0;
    for (int d = 0; d < layout->rank; d++) {
        const int64_t distance = layout->stride[d] * (layout->size[d] - 1);
        *(distance < 0 ? &least : &most) += distance;
    }
    expr *operands[3] = {index};
    int count = 1;
    if (most > least)
        operands[count++] = expr_view(pool, expr_index(pool, most - least + 1), layout, -least);
    operands[count++] = source;
    return expr_intern(pool, (expr){.kind = EXPR_GATHER,
                                    .type = source->type,
                                    .storage = source->storage,
                                    .operands = operands,
                                    .operand_count = count,
                                    .offset = offset + least,
                                    .length = dims_length(layout)});
}

expr *expr_with_length(expr_pool *pool, expr *source, int64_t length) {
    return source->on_host ? view_of(pool, source, &(dims){.rank = 1, .size = {length}}, 0)
                           : source;
}

bool expr_is_literal(const expr *candidate, double value) {
    if (candidate->kind != EXPR_LITERAL) return false;
    return value == (type_is_float(candidate->type) ? candidate->value.real
                                                    : (double)candidate->value.integer);
}

expr *expr_index(expr_pool *pool, int64_t length) {
    if (length == 0) return expr_number(pool, TYPE_I64, 0);
    return expr_intern(pool, (expr){.kind = EXPR_INDEX, .type = TYPE_I64, .length = length});
}

expr *expr_identity(expr_pool *pool, compute_type type, wick_reduction reduction) {
    if (reduction == WICK_SUM || reduction == WICK_PRODUCT)
        return expr_number(pool, type, reduction == WICK_PRODUCT);
    if (type_is_float(type))
        return expr_number(pool, type, reduction == WICK_MAX ? -INFINITY : INFINITY);
    const int64_t largest = type == TYPE_I32 ? INT32_MAX : INT64_MAX;
    return expr_integer(pool, type, reduction == WICK_MAX ? -largest - 1 : largest);
}

expr *expr_scan(expr_pool *pool, wick_reduction reduction, expr *source, int64_t before,
                int64_t count, int64_t after) {
    const int64_t length = before * count * after;
    if (count <= 1 || length == 0) return source;
    source = expr_with_length(pool, source, length);
    const dims kept = dims_merged(2, (int64_t[]){before, after}, (int64_t[]){count * after, 1});
    const dims along = {.rank = 1, .size = {count}, .stride = {after}};
    return expr_intern(pool, (expr){.kind = EXPR_SCAN,
                                    .type = source->type,
                                    .operands = &source,
                                    .operand_count = 1,
                                    .length = length,
                                    .reduction = reduction,
                                    .layout = &kept,
                                    .reduced = &along});
}

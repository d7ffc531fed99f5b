#include "compiler/fuse/inference.h"

#include "compiler/fuse/lower/lower.h"

// By expression: whether another call with the same plan could give it another value.
static bool *find_unpinned(lowering *l, const bool *pinned) {
    const expr_pool *pool = l->pool;
    bool *varies = ARENA_NEW(l->memory, bool, pool->count);
    for (size_t id = 0; id < pool->count; id++) {
        const expr *each = pool->all[id];
        varies[id] = !each->on_host || (each->kind == EXPR_SCALAR && !pinned[each->index]);
        for (int i = 0; i < each->operand_count; i++) varies[id] |= varies[each->operands[i]->id];
    }
    return varies;
}

static wick_scalar number_of(lowering *l, const value *number) {
    const host_value found = static_value(l, number->data.real);
    const wick_scalar_kind kind = dtypes[number->dtype].kind;
    if (kind == WICK_FLOAT) return (wick_scalar){.kind = kind, .real = found.real};
    return (wick_scalar){.kind = kind, .integer = found.integer};
}

static wick_value owner_of(const lowering *l, size_t id) {
    for (size_t earlier = 0; earlier <= id; earlier++)
        if (l->values[earlier] == l->values[id]->base) return (wick_value)earlier;
    return -1;
}

inferred *infer_nodes(arena *memory, const signature *call, const bool *pinned) {
    lowering *l = lower_graph(memory, call);
    const bool *varies = find_unpinned(l, pinned);
    inferred *all = ARENA_NEW(memory, inferred, call->graph->node_count);
    for (size_t id = 0; id < call->graph->node_count; id++) {
        const value *found = l->values[id];
        inferred *out = &all[id];
        *out = (inferred){.dtype = found->dtype, .shape = found->shape, .owner = -1};
        if (found->kind == VALUE_TENSOR) {
            out->kind = INFERRED_TENSOR;
            out->owner = owner_of(l, id);
            out->is_rounded = l->rounds[id];
        } else if (found->kind == VALUE_LIST) {
            out->kind = INFERRED_LIST;
            out->shape = (shape){1, {found->item_count}};
        } else if (found->kind == VALUE_NUMBER) {
            out->kind = INFERRED_NUMBER;
            out->has_number = !found->data.imaginary && !varies[found->data.real->id];
            if (out->has_number) out->number = number_of(l, found);
        }
    }
    return all;
}

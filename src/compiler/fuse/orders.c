#include "compiler/fuse/orders.h"

#include "compiler/fuse/domain.h"

#include <string.h>

// A node of a union-find forest.
typedef struct member {
    int parent, size;      // The head of a family is its own parent.
    const dims *order;     // From the parent's index to its own, or NULL if they are equal.
    const expr *reduction; // The latest that it is computed from, or NULL.
} member;

struct families {
    member *members; // By id.
};

// A permutation, which may be the identity, or may have been lost.
typedef struct permutation {
    const dims *layout;
    bool is_unknown;
} permutation;

// The dimensions, from the largest stride to the least.
static void sort_by_stride(int rank, const int64_t *strides, int *out_order) {
    for (int d = 0; d < rank; d++) {
        int at = d;
        for (; at > 0 && strides[out_order[at - 1]] < strides[d]; at--)
            out_order[at] = out_order[at - 1];
        out_order[at] = d;
    }
}

bool fills_its_span(const dims *layout) {
    int order[WICK_MAX_RANK] = {0};
    sort_by_stride(layout->rank, layout->stride, order);
    int64_t dense = 1;
    for (int i = layout->rank - 1; i >= 0; dense *= layout->size[order[i--]])
        if (layout->stride[order[i]] != dense) return false;
    return true;
}

static bool is_permutation(const expr *view) {
    return view->kind == EXPR_VIEW && view->length == view->operands[0]->length &&
           fills_its_span(view->layout);
}

// Steps for an index that counts the points of `layout` in row-major order.
static void find_steps(const dims *layout, int64_t *out_steps) {
    for (int64_t d = layout->rank - 1, step = 1; d >= 0; step *= layout->size[d--])
        out_steps[d] = step;
}

// The dimensions in the order of `keys`, largest first.
static dims sorted_by(int rank, const int64_t *keys, const int64_t *sizes, const int64_t *strides) {
    int order[WICK_MAX_RANK] = {0};
    sort_by_stride(rank, keys, order);
    dims sorted = {.rank = rank};
    for (int d = 0; d < rank; d++) {
        sorted.size[d] = sizes[order[d]];
        sorted.stride[d] = strides[order[d]];
    }
    return dims_merged(rank, sorted.size, sorted.stride);
}

static permutation kept(arena *memory, dims layout) {
    return (permutation){
        .layout = layout.rank == 1 ? NULL : arena_copy(memory, &layout, 1, sizeof layout)};
}

static permutation inverse(arena *memory, permutation of) {
    if (!of.layout) return of;
    int64_t steps[WICK_MAX_RANK];
    find_steps(of.layout, steps);
    return kept(memory, sorted_by(of.layout->rank, of.layout->stride, of.layout->size, steps));
}

static permutation then(arena *memory, permutation first, permutation second) {
    if (first.is_unknown || second.is_unknown) return (permutation){.is_unknown = true};
    if (!first.layout || !second.layout) return first.layout ? first : second;
    domain loops = domain_of_length(dims_length(first.layout));
    for (;;) {
        index_map between = {0}, last = {0};
        obstacle found = map_through(&loops, &loops.element, first.layout, &between);
        if (found.kind == OBSTACLE_NONE)
            found = map_through(&loops, &between, second.layout, &last);
        if (found.kind == OBSTACLE_NONE)
            return kept(memory,
                        sorted_by(loops.rank, loops.element.stride, loops.size, last.stride));
        if (found.kind != OBSTACLE_SPLIT || loops.rank == WICK_MAX_RANK)
            return (permutation){.is_unknown = true};
        domain_split(&loops, found.axis, found.at);
    }
}

static int head_of(const families *all, int id) {
    while (all->members[id].parent != id) id = all->members[id].parent;
    return id;
}

// Families are joined by size, so this goes only logarithmically deep.
static permutation from_head(arena *memory, const families *all, int id) {
    const member *own = &all->members[id];
    if (own->parent == id) return (permutation){0};
    return then(memory, from_head(memory, all, own->parent), (permutation){.layout = own->order});
}

// `between` takes an index of `a` to one of `b`. What is known already has the last word.
static void relate(arena *memory, families *all, const expr *a, const expr *b,
                   permutation between) {
    int parent = head_of(all, a->id), child = head_of(all, b->id);
    if (parent == child) return;
    const permutation to_b = then(memory, from_head(memory, all, a->id), between);
    permutation order = then(memory, to_b, inverse(memory, from_head(memory, all, b->id)));
    if (order.is_unknown) return;
    if (all->members[parent].size < all->members[child].size) {
        const int larger = child;
        child = parent;
        parent = larger;
        order = inverse(memory, order);
    }
    all->members[parent].size += all->members[child].size;
    all->members[child].parent = parent;
    all->members[child].order = order.layout;
}

// Whether the view gives each element of the reduction's operand the result for its own row.
static bool is_spread(const expr *view, const expr *reduction) {
    const dims *rows = reduction->layout, *reduced = reduction->reduced;
    const int rank = rows->rank + reduced->rank;
    if (view->kind != EXPR_VIEW || view->operands[0]->length != reduction->length ||
        view->length != reduction->operands[0]->length || rank > WICK_MAX_RANK)
        return false;
    dims all = *rows;
    memcpy(all.size + rows->rank, reduced->size, reduced->rank * sizeof *all.size);
    memcpy(all.stride + rows->rank, reduced->stride, reduced->rank * sizeof *all.stride);
    int64_t steps[WICK_MAX_RANK] = {0};
    find_steps(rows, steps);
    const dims spread = sorted_by(rank, all.stride, all.size, steps);
    return dims_equal(&spread, view->layout);
}

static bool is_later(const expr *reduction, const expr *other) {
    return reduction && (!other || reduction->id > other->id);
}

// Operands may disagree, as those of x + x.T do. The one with the latest reduction comes first,
// since to get its order wrong would cost a pass through memory, and not just a load.
static void add_member(arena *memory, families *all, const expr *value) {
    member *own = &all->members[value->id];
    *own = (member){.parent = value->id, .size = 1};
    const expr *leading = NULL;
    for (int i = 0; i < value->operand_count; i++) {
        const expr *reduction = all->members[value->operands[i]->id].reduction;
        if (!is_later(reduction, own->reduction)) continue;
        own->reduction = reduction;
        if (value->kind != EXPR_GATHER || i < pointwise_operands(value))
            leading = value->operands[i];
    }
    if (value->kind == EXPR_REDUCE) own->reduction = value;
    if (is_permutation(value)) {
        relate(memory, all, value, value->operands[0], kept(memory, *value->layout));
    } else if (own->reduction && is_spread(value, own->reduction)) {
        relate(memory, all, value, own->reduction->operands[0], (permutation){0});
    } else if (is_pointwise(value) || value->kind == EXPR_SCAN || value->kind == EXPR_BLOCK_MAX) {
        if (leading) relate(memory, all, value, leading, (permutation){0});
        for (int i = 0; i < pointwise_operands(value); i++)
            if (!value->operands[i]->on_host)
                relate(memory, all, value, value->operands[i], (permutation){0});
    }
}

families *find_families(arena *memory, const expr_pool *pool) {
    families *all = ARENA_NEW(memory, families, 1);
    all->members = ARENA_NEW(memory, member, pool->count);
    for (size_t id = 0; id < pool->count; id++) add_member(memory, all, pool->all[id]);
    return all;
}

bool are_related(const families *all, const expr *a, const expr *b) {
    return head_of(all, a->id) == head_of(all, b->id);
}

const dims *relative_order(arena *memory, const families *all, const expr *from, const expr *to) {
    if (!are_related(all, from, to)) return NULL;
    return then(memory, inverse(memory, from_head(memory, all, from->id)),
                from_head(memory, all, to->id))
        .layout;
}

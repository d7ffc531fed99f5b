// Turns a reduction over a scope into an expression. The operators are in reductions.c.
#include "compiler/fuse/lower/lower.h"

#include <math.h>

// A reduction this short is written out, and then fuses like any pointwise work.
enum { LONGEST_UNROLLED = 4 };
// The keys of an operator's totals. Its checks, one for each index tensor, follow its other totals.
enum { FIRST_CHECK = 16, TOTALS_PER_OP = FIRST_CHECK + 2 * WICK_MAX_RANK };

scope scope_of_axes(const shape *source, int first, int end) {
    scope over = {.source = *source};
    for (int d = first; d < end && d < source->rank; d++) over.reduced[d] = true;
    return over;
}

shape scope_result(const scope *over, bool keep_axes) {
    shape result = {0};
    for (int d = 0; d < over->source.rank; d++)
        if (!over->reduced[d] || keep_axes)
            result.size[result.rank++] = over->reduced[d] ? 1 : over->source.size[d];
    return result;
}

// The reduced axes or the kept ones, with their strides in the source's index.
static dims side_of(const scope *over, bool reduced) {
    int64_t all[WICK_MAX_RANK], strides[WICK_MAX_RANK];
    strides_contiguous(&over->source, all);
    shape side = {0};
    for (int d = 0; d < over->source.rank; d++) {
        if (over->reduced[d] != reduced) continue;
        strides[side.rank] = all[d];
        side.size[side.rank++] = over->source.size[d];
    }
    return dims_merged(side.rank, side.size, strides);
}

static bool is_whole_tensor(const scope *over) {
    return scope_result(over, false).rank == 0;
}

static expr *new_total(lowering *l, expr *source, int64_t length, wick_reduction reduction,
                       bool per_position) {
    decomposition *out = l->out;
    if (l->call->has_no_positions) length = 0;
    const compute_type type = source->type;
    const uint32_t node = (uint32_t)(l->node - l->call->graph->nodes);
    *ARENA_PUSH(l->memory, out->totals, out->total_count) =
        (total){.key = node * TOTALS_PER_OP + l->totals_made++,
                .epoch = l->epoch,
                .reduction = reduction,
                .type = type_widened(type),
                .per_position = per_position,
                .vacuous = length == 0};
    l->makes_total = true;
    if (!per_position) l->per_position = false;
    source = expr_with_length(l->pool, length ? source : expr_identity(l->pool, type, reduction),
                              max_i64(length, 1));
    expr *combined = expr_intern(l->pool, (expr){.kind = EXPR_TOTAL,
                                                 .type = type_widened(type),
                                                 .operands = &source,
                                                 .operand_count = 1,
                                                 .length = 1,
                                                 .reduction = reduction,
                                                 .index = (int)out->total_count - 1});
    return expr_cast(l->pool, combined, type);
}

void add_check(lowering *l, expr *fault, int64_t length) {
    // Only updates wait for a check. So what new_total notes in the lowering is undone, and the
    // operator's result is as it would have been with no check.
    const lowering before = *l;
    l->totals_made = FIRST_CHECK + l->checks_made;
    expr *found = RECIPE(l, "x > 0", new_total(l, fault, length, WICK_MAX, false));
    l->out->totals[l->out->total_count - 1].is_check = true;
    *l = before;
    l->checks_made++;
    l->has_fault = l->has_fault ? apply2(l, PRIM_bit_or, l->has_fault, found) : found;
}

static expr *unrolled(lowering *l, expr *source, const dims *kept, const dims *reduced,
                      wick_reduction reduction) {
    static const primitive steps[] = {PRIM_add, PRIM_mul, PRIM_max, PRIM_min};
    expr *result = NULL;
    for (int64_t i = 0; i < dims_length(reduced); i++) {
        expr *term = expr_view(l->pool, source, kept, dims_offset(reduced, i));
        result = result ? apply2(l, steps[reduction], result, term) : term;
    }
    return result;
}

expr *reduce(lowering *l, expr *source, const scope *over, wick_reduction reduction) {
    const dims kept = side_of(over, false), reduced = side_of(over, true);
    const int64_t rows = dims_length(&kept), count = dims_length(&reduced);
    const bool whole_tensor = is_whole_tensor(over);
    if (over->whole_list || (whole_tensor && l->call->across_ranks))
        return new_total(l, source, count, reduction, !over->whole_list);
    if (count == 0 && reduction >= WICK_MAX)
        REFUSE(l, WICK_INVALID, "there are no elements to take the largest or least of");
    if (count == 0 || rows == 0) return expr_identity(l->pool, source->type, reduction);
    // In a list, short tensors share the kernel of the long ones.
    if (count <= LONGEST_UNROLLED && !(whole_tensor && l->call->listed))
        return unrolled(l, source, &kept, &reduced, reduction);
    return expr_intern(l->pool, (expr){.kind = EXPR_REDUCE,
                                       .type = source->type,
                                       .operands = &source,
                                       .operand_count = 1,
                                       .length = rows,
                                       .reduction = reduction,
                                       .layout = &kept,
                                       .reduced = &reduced,
                                       .whole_tensor = whole_tensor});
}

expr *scope_count(lowering *l, const scope *over, compute_type type) {
    const dims reduced = side_of(over, true);
    expr *count = expr_known(l->pool, dims_length(&reduced));
    if (over->whole_list || (is_whole_tensor(over) && l->call->across_ranks))
        count = new_total(l, count, 1, WICK_SUM, !over->whole_list);
    return expr_cast(l->pool, count, type);
}

expr *reduce_mean(lowering *l, expr *source, const scope *over) {
    expr *sum = reduce(l, source, over, WICK_SUM);
    return apply2(l, PRIM_div, sum, scope_count(l, over, source->type));
}

expr *spread(lowering *l, expr *reduced, const scope *over) {
    // Whatever is reduced next waits for the totals so far.
    l->epoch += l->makes_total;
    l->makes_total = false;
    const shape kept = scope_result(over, !is_whole_tensor(over));
    return stretched(l, reduced, &kept, &over->source);
}

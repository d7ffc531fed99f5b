// Every scatter, as a gather: each place of the target combines the elements whose keys name it.
// So no two threads write one place, and the order of a sum is fixed.
#include "compiler/fuse/lower/indexing.h"
#include "compiler/fuse/sorting.h"

// An update in place is sparse if its target has this many times as many places as it has keys.
enum { PLACES_FOR_A_KEY = 4 };

int64_t key_count_of(const scatter *s) {
    int64_t count = 1;
    for (int d = 0; d < s->target.rank; d++)
        if (s->is_keyed[d]) count *= s->target.size[d];
    return count;
}

scatter scatter_to_rows(lowering *l, const indexing *by, dtype type, combination how) {
    scatter s = {.target = by->whole,
                 .source = rows_shape(by),
                 .axis = by->axis,
                 .dtype = type,
                 .how = how,
                 .includes_target = true};
    s.key_shape = s.source;
    for (int d = 0; d < s.source.rank; d++)
        if (d != s.axis) s.key_shape.size[d] = 1;
    for (int d = 0; d < by->whole.rank; d++) {
        if (!by->is_indexed[d]) continue;
        s.is_keyed[d] = true;
        if (!s.keys) s.segments = segments_attached_to(l, by->tensors[d]);
        s.keys = s.keys ? RECIPE(l, "x * y + z", s.keys, expr_known(l->pool, by->whole.size[d]),
                                 by->coordinates[d])
                        : by->coordinates[d];
    }
    s.keys = apply3(l, PRIM_select, by->is_valid, s.keys, expr_known(l->pool, key_count_of(&s)));
    return s;
}

// ---- Bringing axes together ----

// An order of a shape's axes, in which the marked ones come together, after `axis` of the others.
typedef struct grouping {
    shape original, permuted;
    int order[WICK_MAX_RANK];
} grouping;

static grouping grouping_of(const shape *of, const bool *is_marked, int axis) {
    grouping made = {.original = *of, .permuted = *of};
    int marked = 0;
    for (int d = 0; d < of->rank; d++)
        if (is_marked[d]) made.order[axis + marked++] = d;
    for (int d = 0, others = 0; d < of->rank; d++) {
        if (is_marked[d]) continue;
        made.order[others + (others >= axis ? marked : 0)] = d;
        others++;
    }
    for (int d = 0; d < of->rank; d++) made.permuted.size[d] = of->size[made.order[d]];
    return made;
}

static expr *grouped(lowering *l, const grouping *by, expr *source) {
    int64_t own[WICK_MAX_RANK], strides[WICK_MAX_RANK];
    strides_contiguous(&by->original, own);
    for (int d = 0; d < by->original.rank; d++) strides[d] = own[by->order[d]];
    const dims window = dims_merged(by->permuted.rank, by->permuted.size, strides);
    return expr_view(l->pool, source, &window, 0);
}

static expr *ungrouped(lowering *l, const grouping *by, expr *source) {
    grouping back = {.original = by->permuted, .permuted = by->original};
    for (int d = 0; d < by->original.rank; d++) back.order[by->order[d]] = d;
    return grouped(l, &back, source);
}

// Keys that vary along other axes than the positions' are sorted all together: those axes become
// part of the key. Only a scatter with one keyed axis has such keys.
static scatter with_one_line_of_keys(lowering *l, const scatter *s, expr **source) {
    if (shape_length(&s->key_shape) == s->source.size[s->axis]) return *s;
    indexing by = {.whole = s->target, .common = s->key_shape, .axis = -1};
    for (int d = s->target.rank - 1; d >= 0; d--) {
        if (d != s->axis && s->key_shape.size[d] == 1) continue;
        by.is_indexed[d] = true;
        by.coordinates[d] = d == s->axis ? s->keys : coordinate_on(l, &s->key_shape, d);
        by.axis = d;
    }
    by.is_valid = apply2(l, PRIM_lt, s->keys, expr_known(l->pool, key_count_of(s)));
    scatter merged = scatter_to_rows(l, &by, s->dtype, s->how);
    merged.segments = s->segments;
    merged.includes_target = s->includes_target;
    bool is_in_lines = s->drops_only_faults;
    for (int d = s->axis + 1; d < s->target.rank; d++) is_in_lines &= !by.is_indexed[d];
    if (is_in_lines) merged.lines = shape_length(&s->key_shape) / s->source.size[s->axis];
    const grouping order = grouping_of(&s->source, by.is_indexed, by.axis);
    *source = grouped(l, &order, *source);
    return merged;
}

// ---- What arrives at a place ----

// For some places of the target, in the source's shape: the elements combined, and their number.
typedef struct arrivals {
    expr *value, *count;
} arrivals;

static combination reduction_of(const scatter *s) {
    return s->how == COMBINE_MEAN ? COMBINE_SUM : s->how;
}

static arrivals arrivals_of_keys(lowering *l, const scatter *s, expr *source, expr *wanted,
                                 int64_t count) {
    const shape keys = resized(s->key_shape, s->axis, count);
    const shape rows = resized(s->source, s->axis, count);
    expr *one = expr_integer(l->pool, TYPE_I32, 1);
    expr *matches = combine_matches(l, s, wanted, count, one, &s->key_shape, COMBINE_SUM);
    return (arrivals){combine_matches(l, s, wanted, count, source, &s->source, reduction_of(s)),
                      stretched(l, matches, &keys, &rows)};
}

static arrivals arrivals_of_runs(lowering *l, const scatter *s, expr *source, const sorted_keys *by,
                                 const runs *over) {
    const shape rows = resized(s->source, s->axis, over->count);
    expr *count = along(l, apply2(l, PRIM_sub, over->end, over->begin), &rows, s->axis);
    if (s->how != COMBINE_LAST) {
        const wick_reduction reduction = (wick_reduction)reduction_of(s);
        return (arrivals){combine_runs(l, by, over, source, &s->source, s->axis, reduction), count};
    }
    expr *last = rows_at(l, by->order, &(shape){1, {by->length}}, 0, RECIPE(l, "x - 1", over->end),
                         over->count);
    return (arrivals){rows_at(l, source, &s->source, s->axis, last, over->count), count};
}

static bool is_plain_zero(const expr *candidate) {
    return expr_is_literal(candidate, 0) && candidate->value.integer == 0;
}

// The new value of a place at which something arrives.
static expr *merged(lowering *l, const scatter *s, expr *before, arrivals at) {
    static const primitive steps[] = {PRIM_add, PRIM_mul, PRIM_max, PRIM_min};
    if (s->how == COMBINE_LAST) return at.value;
    const bool adds_nothing = reduction_of(s) == COMBINE_SUM && is_plain_zero(before);
    expr *total = s->includes_target && !adds_nothing
                      ? apply2(l, steps[reduction_of(s)], before, at.value)
                      : at.value;
    const bool is_float = type_is_float(total->type);
    if (!is_float) total = narrowed(l, total, s->dtype);
    if (s->how != COMBINE_MEAN) return total;
    expr *count = s->includes_target ? RECIPE(l, "x + 1", at.count) : at.count;
    count = expr_cast(l->pool, count, total->type);
    // Eager counts in the tensor's own dtype, and takes a count that has wrapped to 0 for 1.
    if (!is_float) count = RECIPE(l, "x == 0 ? 1 : x", narrowed(l, count, s->dtype));
    expr *const operands[] = {total, count};
    return recipe_of_op(l, is_float ? OP_true_divide : OP_floor_divide, s->dtype, operands);
}

// ---- All the places ----

// The sums for all the places, if the target has a faster way to them than a sort. Otherwise NULL.
static expr *unsorted_sums(lowering *l, const scatter *s, expr *source) {
    if (s->how != COMBINE_SUM || !s->includes_target) return NULL;
    keyed_rows of = {s->keys, source, 1, s->source.size[s->axis], 1, key_count_of(s)};
    for (int d = 0; d < s->source.rank; d++)
        if (d != s->axis) *(d < s->axis ? &of.lines : &of.width) *= s->source.size[d];
    return sums_without_sorting(l->pool, l->call->target, &of);
}

static expr *everywhere_in(lowering *l, const scatter *given, expr *before, expr *source) {
    const bool compares = is_worth_comparing(given, key_count_of(given));
    const scatter s = compares ? *given : with_one_line_of_keys(l, given, &source);
    const int64_t count = key_count_of(&s);
    const grouping order = grouping_of(&s.target, s.is_keyed, s.axis);
    before = grouped(l, &order, before);
    expr *sums = compares ? NULL : unsorted_sums(l, &s, source);
    if (sums) return ungrouped(l, &order, apply2(l, PRIM_add, before, sums));
    arrivals at;
    if (compares) {
        const shape wanted = resized(s.key_shape, s.axis, count);
        at = arrivals_of_keys(l, &s, source, coordinate_on(l, &wanted, s.axis), count);
    } else {
        const sorted_keys by = sort_keys(l, &s);
        const shape all = {1, {count + 1}};
        expr *starts = expr_cast(l->pool, by.starts, place_type(by.length));
        const runs over = {count, sliced(l, starts, &all, 0, 0, count),
                           sliced(l, starts, &all, 0, 1, count)};
        at = arrivals_of_runs(l, &s, source, &by, &over);
    }
    expr *after = merged(l, &s, before, at);
    if (s.how != COMBINE_SUM || !is_plain_zero(before))
        after = apply3(l, PRIM_select, RECIPE(l, "x > 0", at.count), after, before);
    return ungrouped(l, &order, after);
}

// ---- Only the places that are named ----

// `keys` has the key shape.
static void select_places(lowering *l, const scatter *s, expr *keys, sparse_update *update) {
    update->whole = s->target;
    update->part = s->source;
    int first_keyed = 0;
    while (!s->is_keyed[first_keyed]) first_keyed++;
    for (int d = s->target.rank - 1, others = s->source.rank - 1; d >= 0; d--) {
        if (!s->is_keyed[d]) {
            others--;
            update->selectors[d].axis = others + (others >= s->axis);
            continue;
        }
        expr *coordinate = keys;
        if (d > first_keyed) {
            expr *size = expr_known(l->pool, s->target.size[d]);
            keys = apply2(l, PRIM_div, keys, size);
            coordinate = RECIPE(l, "x - y * z", coordinate, keys, size);
        }
        update->selectors[d].index = stretched(l, coordinate, &s->key_shape, &s->source);
    }
}

// Of equal keys, the last position writes for all.
static arrivals named_by_comparing(lowering *l, const scatter *s, expr *source,
                                   sparse_update *update) {
    const int64_t count = s->source.size[s->axis];
    expr *writes = apply2(l, PRIM_lt, s->keys, expr_known(l->pool, key_count_of(s)));
    if (count > 1) {
        expr *position = expr_cast(l->pool, coordinate_on(l, &s->key_shape, s->axis), TYPE_I32);
        expr *last = combine_matches(l, s, s->keys, count, position, &s->key_shape, COMBINE_MAX);
        writes = RECIPE(l, "x == y & z", position, last, writes);
    }
    update->mask = stretched(l, writes, &s->key_shape, &s->source);
    select_places(l, s, s->keys, update);
    if (s->how == COMBINE_LAST) return (arrivals){source, NULL};
    return arrivals_of_keys(l, s, source, s->keys, count);
}

// The last sorted place of a segment writes for all. It searches for the first, since a table of
// every key's first place could be as large as the target.
static arrivals named_by_sorting(lowering *l, const scatter *s, expr *source,
                                 sparse_update *update) {
    const sorted_keys by = sort_keys(l, s);
    const int64_t count = by.length;
    const compute_type type = place_type(count);
    expr *end = RECIPE(l, "x + 1", expr_cast(l->pool, expr_index(l->pool, count), type));
    expr *next_key = rows_at(l, by.keys, &(shape){1, {count}}, 0, end, count);
    expr *is_last = apply2(l, PRIM_eq, end, known_as(l, count, type));
    expr *writes = RECIPE(l, "(x != y | w) & x < z", by.keys, next_key,
                          expr_known(l->pool, key_count_of(s)), is_last);
    update->mask = along(l, writes, &s->source, s->axis);
    select_places(l, s, by.keys, update);
    if (s->how == COMBINE_LAST)
        return (arrivals){rows_at(l, source, &s->source, s->axis, by.order, count), NULL};
    expr *begin =
        apply3(l, PRIM_select, writes, count_below(l, by.keys, count, by.keys, count), end);
    return arrivals_of_runs(l, s, source, &by, &(runs){count, stored(l, begin, count), end});
}

static bool is_an_input(const lowering *l, const expr *data) {
    for (size_t i = 0; i < l->call->graph->input_count; i++)
        if (l->initial[i].real == data && !l->initial[i].imaginary) return true;
    return false;
}

// Halves are rounded here, so that the output is this very expression when it is stored.
static expr *noted_as_sparse(lowering *l, const scatter *given, expr *before, expr *source,
                             expr *after) {
    const bool compares = is_worth_comparing(given, given->source.size[given->axis]);
    const scatter s = compares ? *given : with_one_line_of_keys(l, given, &source);
    sparse_update update = {.before = before, .after = after};
    const arrivals at = compares ? named_by_comparing(l, &s, source, &update)
                                 : named_by_sorting(l, &s, source, &update);
    update.values = merged(l, &s, taken(l, before, &s.target, update.selectors, &s.source), at);
    if (dtype_is_half(s.dtype)) {
        update.after = narrowed(l, update.after, s.dtype);
        update.values = narrowed(l, update.values, s.dtype);
    }
    note_sparse_update(l, &update);
    return update.after;
}

expr *scattered(lowering *l, const scatter *s, expr *before, expr *source) {
    if (shape_length(&s->source) == 0 || shape_length(&s->target) == 0) return before;
    expr *after = everywhere_in(l, s, before, source);
    const bool names_few = s->source.size[s->axis] <= key_count_of(s) / PLACES_FOR_A_KEY;
    if (!names_few || !is_an_input(l, before)) return after;
    return noted_as_sparse(l, s, before, source, after);
}

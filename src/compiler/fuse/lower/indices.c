// Index tensors as operands: their axes, their common shape, and the checks of their elements.
#include "compiler/fuse/lower/indexing.h"

expr *known_as(lowering *l, int64_t number, compute_type type) {
    return expr_cast(l->pool, expr_known(l->pool, number), type);
}

expr *along(lowering *l, expr *line, const shape *to, int axis) {
    int64_t strides[WICK_MAX_RANK] = {0};
    strides[axis] = 1;
    const dims window = dims_merged(to->rank, to->size, strides);
    return expr_view(l->pool, line, &window, 0);
}

static expr *window_of(lowering *l, expr *source, const shape *from, const shape *to,
                       int64_t offset) {
    int64_t strides[WICK_MAX_RANK];
    strides_contiguous(from, strides);
    const dims window = dims_merged(to->rank, to->size, strides);
    return expr_view(l->pool, source, &window, offset);
}

expr *sliced(lowering *l, expr *source, const shape *from, int axis, int64_t start, int64_t count) {
    const shape to = resized(*from, axis, count);
    for (int d = axis + 1; d < from->rank; d++) start *= from->size[d];
    return window_of(l, source, from, &to, start);
}

expr *corner(lowering *l, expr *source, const shape *from, const shape *to) {
    return window_of(l, source, from, to, 0);
}

expr *rows_at(lowering *l, expr *source, const shape *from, int axis, expr *indices,
              int64_t count) {
    const shape to = resized(*from, axis, count);
    selector selectors[WICK_MAX_RANK];
    for (int d = 0; d < from->rank; d++) selectors[d] = (selector){.axis = d};
    selectors[axis].index = along(l, indices, &to, axis);
    return taken(l, source, from, selectors, &to);
}

expr *stored(lowering *l, expr *source, int64_t length) {
    const shape line = {1, {length}};
    return taken_from_memory(l, source, &line, &(selector){.index = expr_index(l->pool, length)},
                             &line);
}

// Whether `of` has one value all through each `size` runs of `run` elements. It looks through a few
// casts and the like, to a view that repeats its source.
static bool is_repeated(const expr *of, int64_t run, int64_t size, int depth) {
    if (of->on_host) return true;
    if (of->kind == EXPR_PRIMITIVE && depth > 0) {
        for (int i = 0; i < of->operand_count; i++)
            if (!is_repeated(of->operands[i], run, size, depth - 1)) return false;
        return true;
    }
    if (of->kind != EXPR_VIEW) return false;
    int64_t inner = 1;
    for (int d = of->layout->rank - 1; d >= 0; inner *= of->layout->size[d--]) {
        const bool spans_it = run % inner == 0 && inner * of->layout->size[d] % (run * size) == 0;
        if (spans_it && of->layout->stride[d] == 0) return true;
    }
    return false;
}

shape own_shape_of(const value *index, int axis, bool by_strides_alone) {
    enum { DEPTH_SEARCHED = 4 };
    shape own = with_an_axis(&index->shape);
    int64_t run = 1;
    for (int d = index->shape.rank - 1; d >= 0; run *= index->shape.size[d--]) {
        if (d == axis || own.size[d] == 1) continue;
        if (index->strides[d] == 0 ||
            (!by_strides_alone && is_repeated(index->data.real, run, own.size[d], DEPTH_SEARCHED)))
            own.size[d] = 1;
    }
    return own;
}

static void require_integers(lowering *l, const value *index, const char *name, bool only_int64) {
    if (index->dtype != DTYPE_I64 && (only_int64 || index->dtype != DTYPE_I32))
        REFUSE_BECAUSE(l, INDEX, "'%s' must be int64%s, but is %s", name,
                       only_int64 ? "" : " or int32", dtypes[index->dtype].name);
}

const value *index_operand_of(lowering *l, const char *name, bool must_be_int64) {
    const value *index = tensor_operand(l, name);
    require_integers(l, index, name, must_be_int64);
    return index;
}

const value *list_operand(lowering *l, const char *name) {
    const value *list = operand(l, name);
    if (list->kind != VALUE_LIST) REFUSE(l, WICK_INVALID, "'%s' must be a list", name);
    return list;
}

bool is_mask(const value *index) {
    return index->kind == VALUE_TENSOR && (index->dtype == DTYPE_BOOL || index->dtype == DTYPE_U8);
}

void refuse_mask(lowering *l) {
    REFUSE(l, WICK_UNSUPPORTED, "how many elements a mask picks depends on its data");
}

// Python's subscript takes it as an integer, which gives the result's axes another order than
// ATen's `index` does.
void refuse_scalar_among_indices(lowering *l) {
    REFUSE(l, WICK_UNSUPPORTED, "an index with no dimensions cannot go with other tensors here");
}

shape rows_shape(const indexing *by) {
    shape rows = {.rank = 1};
    for (int d = 0, others = 0; d < by->whole.rank; d++) {
        if (by->is_indexed[d]) continue;
        rows.size[others + (others >= by->axis)] = by->whole.size[d];
        others++;
        rows.rank++;
    }
    rows.size[by->axis] = shape_length(&by->common);
    return rows;
}

shape picked_shape(lowering *l, const indexing *by) {
    const shape rows = rows_shape(by);
    if (rows.rank - 1 + by->common.rank > WICK_MAX_RANK)
        REFUSE(l, WICK_LIMIT, "a tensor has at most %d dimensions", WICK_MAX_RANK);
    shape picked = {0};
    for (int d = 0; d < by->axis; d++) picked.size[picked.rank++] = rows.size[d];
    for (int d = 0; d < by->common.rank; d++) picked.size[picked.rank++] = by->common.size[d];
    for (int d = by->axis + 1; d < rows.rank; d++) picked.size[picked.rank++] = rows.size[d];
    return picked;
}

// Where no element moves, eager mostly looks at no index. `size` is the indexed axis's.
static bool are_read(lowering *l, const shape *rows, int axis, int64_t size) {
    if (shape_length(rows) > 0) return true;
    if (rows->size[axis] == 0) return false;
    if (l->op == OP_index_select || l->op == OP_index_reduce || l->op == OP_embedding) return true;
    return size == 0 && operand(l, "dim")->kind == VALUE_NONE;
}

static void check_indices(lowering *l, indexing *by, bool counts_back) {
    const shape rows = rows_shape(by);
    if (!shape_is_valid(&by->common) || !shape_is_valid(&rows))
        REFUSE(l, WICK_LIMIT, "the indices name over 2^48 elements");
    by->is_valid = NULL;
    for (int d = 0; d < by->whole.rank; d++) {
        const value *tensor = by->tensors[d];
        if (!tensor) continue;
        const int64_t size = by->whole.size[d];
        const int64_t length =
            are_read(l, &rows, by->axis, size) ? shape_length(&tensor->shape) : 0;
        expr *index = converted(l, tensor, DTYPE_I64).real;
        expr *is_valid;
        if (counts_back) {
            is_valid = RECIPE(l, "x >= -y & x < y", index, expr_known(l->pool, size));
            index = wrapped_index(l, index, size, length);
        } else {
            is_valid = is_in_range(l, index, expr_number(l->pool, TYPE_I32, 1), size, length);
        }
        by->coordinates[d] = stretched(l, index, &tensor->shape, &by->common);
        is_valid = stretched(l, is_valid, &tensor->shape, &by->common);
        by->is_valid = by->is_valid ? apply2(l, PRIM_bit_and, by->is_valid, is_valid) : is_valid;
    }
}

indexing indexing_of_axis(lowering *l, const shape *whole, int axis, const value *index,
                          bool counts_back) {
    indexing by = {.whole = *whole, .common = index->shape, .axis = axis};
    by.is_indexed[axis] = true;
    by.tensors[axis] = index;
    check_indices(l, &by, counts_back);
    return by;
}

static int axes_named_by(const value *item) {
    return is_mask(item) ? item->shape.rank : !is_string(item, "...");
}

void place_indices(lowering *l, const shape *whole, value *const *items, int count,
                   const value **out_tensors) {
    int spare_axes = whole->rank, tensors = 0, scalars = 0;
    bool is_subscript = false;
    for (int i = 0; i < count; i++) spare_axes -= axes_named_by(items[i]);
    if (spare_axes < 0)
        REFUSE_BECAUSE(l, INDEX, "too many indices for the shape %s", shape_print(whole).text);
    for (int i = 0, axis = 0; i < count; axis += axes_named_by(items[i++])) {
        if (is_string(items[i], "...")) {
            axis += spare_axes;
            spare_axes = 0;
            is_subscript = true;
        } else if (items[i]->kind == VALUE_TENSOR && axes_named_by(items[i]) > 0) {
            out_tensors[axis] = items[i];
            tensors++;
            scalars += items[i]->shape.rank == 0;
        } else if (items[i]->kind != VALUE_NONE) {
            REFUSE(l, WICK_UNSUPPORTED, "an index here must be a tensor, or all of an axis");
        }
    }
    if (tensors == 0) REFUSE(l, WICK_UNSUPPORTED, "at least one index must be a tensor");
    if (is_subscript && scalars > 0 && scalars < tensors) refuse_scalar_among_indices(l);
}

indexing indexing_of_list(lowering *l, const shape *whole, value *const *items, int count) {
    indexing by = {.whole = *whole, .axis = -1};
    place_indices(l, whole, items, count, by.tensors);
    bool are_adjacent = true;
    for (int d = 0; d < whole->rank; d++) {
        const value *index = by.tensors[d];
        if (!index) continue;
        if (is_mask(index)) refuse_mask(l);
        require_integers(l, index, "indices", false);
        if (!shape_broadcast(&by.common, &index->shape))
            REFUSE_BECAUSE(l, INDEX, "indices of the shapes %s and %s do not broadcast",
                           shape_print(&by.common).text, shape_print(&index->shape).text);
        by.is_indexed[d] = true;
        if (by.axis < 0)
            by.axis = d;
        else
            are_adjacent &= by.is_indexed[d - 1];
    }
    if (!are_adjacent) by.axis = 0;
    check_indices(l, &by, true);
    return by;
}

// Embedding bags: rows of a table, reduced over runs of indices. The runs are segments that need
// no sort.
#include "compiler/fuse/lower/indexing.h"

typedef struct bags {
    const value *table;
    indexing by;
    shape rows, result; // Indices by width, and bags by width.
    int mode;
    sorted_keys keys; // The bag of each index.
    runs runs;
    expr *is_counted; // For each index: it is not padding.
    expr *sizes;      // For each bag: how many are counted.
} bags;

static const value *vector_operand(lowering *l, const char *name) {
    const value *given = index_operand_of(l, name, false);
    if (given->shape.rank != 1) REFUSE(l, WICK_INVALID, "'%s' must have one dimension", name);
    return given;
}

static const value *matrix_operand(lowering *l, const char *name) {
    const value *given = tensor_operand(l, name);
    require_real_floats(l, given->dtype);
    if (given->shape.rank != 2) REFUSE(l, WICK_INVALID, "'%s' must have 2 dimensions", name);
    return given;
}

int bag_mode_operand(lowering *l) {
    static const char *const names[] = {"sum", "mean", "max"};
    const bool is_named = l->op == OP_embedding_bag;
    for (int mode = BAG_SUM; mode <= BAG_MAX; mode++)
        if (is_named ? is_string(operand(l, "mode"), names[mode])
                     : integer_operand(l, "mode") == mode)
            return mode;
    REFUSE(l, WICK_INVALID, "'mode' must be %s", is_named ? "'sum', 'mean' or 'max'" : "0, 1 or 2");
}

// `starts` has the first index of each of `count` bags.
static expr *bag_of_each(lowering *l, expr *starts, int64_t count, int64_t length) {
    if (count == 0 || length == 0) return expr_integer(l->pool, TYPE_I32, 0);
    expr *next = RECIPE(l, "x + 1", expr_index(l->pool, length));
    return RECIPE(l, "x - 1", count_below(l, starts, count, next, length));
}

// The first offset is 0, and each is at least the one before. The last bag ends with the indices.
static void read_offsets(lowering *l, bags *b) {
    const value *offsets = vector_operand(l, "offsets");
    const int64_t length = b->keys.length, given = offsets->shape.size[0];
    const int64_t count = given - flag_operand(l, "include_last_offset");
    if (count < 0) REFUSE(l, WICK_INVALID, "'offsets' must have the last offset");
    expr *all = converted(l, offsets, DTYPE_I64).real, *limit = expr_known(l->pool, length);
    expr *bag = expr_index(l->pool, given);
    expr *is_in_order = expr_number(l->pool, TYPE_I32, 1);
    if (given > 0) {
        expr *earlier = rows_at(l, all, &offsets->shape, 0, RECIPE(l, "x - 1", bag), given);
        is_in_order = RECIPE(l, "w == 0 ? x == 0 : x >= y & x <= z", all, earlier, limit, bag);
    }
    // No index is below 0, so each offset that is out of order is reported as a bad one.
    is_in_range(l, all, RECIPE(l, "x == 0", is_in_order), 0, given);

    expr *starts = sliced(l, all, &offsets->shape, 0, 0, count);
    b->keys.keys = bag_of_each(l, starts, count, length);
    b->runs = (runs){count, starts, starts};
    if (count == 0) return;
    const compute_type type = place_type(length);
    expr *next = RECIPE(l, "x + 1", expr_index(l->pool, count));
    expr *end = RECIPE(l, "y < z ? x : w", rows_at(l, all, &offsets->shape, 0, next, count), next,
                       expr_known(l->pool, count), limit);
    expr *begin = RECIPE(l, "min(max(x, 0), y)", starts, limit);
    b->runs.begin = expr_cast(l->pool, begin, type);
    b->runs.end = expr_cast(l->pool, RECIPE(l, "min(max(x, y), z)", end, begin, limit), type);
}

// Each row of a matrix of indices is a bag.
static void read_rows(lowering *l, bags *b, const shape *of) {
    if (operand(l, "offsets")->kind != VALUE_NONE)
        REFUSE(l, WICK_INVALID, "an 'input' of 2 dimensions takes no 'offsets'");
    const compute_type type = place_type(b->keys.length);
    expr *size = known_as(l, of->size[1], type);
    expr *bag = expr_cast(l->pool, expr_index(l->pool, of->size[0]), type);
    expr *begin = apply2(l, PRIM_mul, bag, size);
    b->runs = (runs){of->size[0], begin, apply2(l, PRIM_add, begin, size)};
    b->keys.keys = along(l, bag, of, 0);
}

static expr *combined(lowering *l, const bags *b, expr *source, const shape *of,
                      wick_reduction reduction) {
    if (shape_length(of) == 0 || b->runs.count == 0)
        return expr_identity(l->pool, source->type, reduction);
    return combine_runs(l, &b->keys, &b->runs, source, of, 0, reduction);
}

static expr *is_not_padding(lowering *l, const indexing *by, bool counts_back) {
    expr *padding = padding_row(l, by->whole.size[0], counts_back);
    if (expr_is_literal(padding, -1)) return expr_number(l->pool, TYPE_I32, 1);
    return apply2(l, PRIM_ne, by->coordinates[0], padding);
}

static bags read_bags(lowering *l) {
    const bool is_functional = l->op == OP_embedding_bag;
    const value *indices = index_operand_of(l, is_functional ? "input" : "indices", false);
    if (indices->shape.rank != 1 && (indices->shape.rank != 2 || !is_functional))
        REFUSE(l, WICK_INVALID, "the indices have %d dimensions", indices->shape.rank);
    if (operand(l, "max_norm")->kind != VALUE_NONE)
        REFUSE(l, WICK_UNSUPPORTED, "'max_norm' would change the table");
    bags b = {.table = matrix_operand(l, "weight"), .mode = bag_mode_operand(l)};
    if (b.mode == BAG_MAX && is_functional &&
        (flag_operand(l, "scale_grad_by_freq") || flag_operand(l, "sparse")))
        REFUSE(l, WICK_INVALID, "a maximum's gradient can be neither scaled nor sparse");
    b.by = indexing_of_axis(l, &b.table->shape, 0, indices, false);
    b.rows = rows_shape(&b.by);
    b.keys.length = b.rows.size[0];
    b.keys.longest = indices->shape.size[indices->shape.rank - 1];
    if (indices->shape.rank == 2)
        read_rows(l, &b, &indices->shape);
    else
        read_offsets(l, &b);
    b.result = resized(b.rows, 0, b.runs.count);
    if (!shape_is_valid(&b.result)) REFUSE(l, WICK_LIMIT, "the result has over 2^48 elements");
    b.is_counted = is_not_padding(l, &b.by, is_functional);
    expr *counted = expr_cast(l->pool, b.is_counted, place_type(b.keys.length));
    b.sizes = combined(l, &b, counted, &(shape){1, {b.keys.length}}, WICK_SUM);
    if (b.keys.length == 0) b.sizes = expr_integer(l->pool, TYPE_I32, 0);
    return b;
}

static expr *weighted(lowering *l, expr *rows, const shape *of, const shape *indices, dtype type,
                      int mode) {
    const value *weights = operand(l, "per_sample_weights");
    if (weights->kind == VALUE_NONE) return rows;
    if (mode != BAG_SUM) REFUSE(l, WICK_INVALID, "only a sum takes 'per_sample_weights'");
    if (weights->dtype != type)
        REFUSE(l, WICK_INVALID, "'per_sample_weights' must be %s", dtypes[type].name);
    return apply2(l, PRIM_mul, rows,
                  along(l, optional_tensor(l, "per_sample_weights", type, indices), of, 0));
}

// Eager starts with a bag's first row, and then takes only what is greater. So a NaN counts only
// if it is the first. `out_rows` is the table's row of each maximum, or -1.
static expr *maxima(lowering *l, const bags *b, expr *rows, expr **out_rows) {
    const int64_t length = b->keys.length, count = b->runs.count;
    const shape line = {1, {length}};
    const compute_type type = place_type(length);
    expr *position = expr_cast(l->pool, expr_index(l->pool, length), type);
    expr *none = known_as(l, length, type), *is_counted = along(l, b->is_counted, &b->rows, 0);
    expr *first =
        combined(l, b, apply3(l, PRIM_select, b->is_counted, position, none), &line, WICK_MIN);
    expr *first_row = rows_at(l, rows, &b->rows, 0, first, count);
    expr *greatest =
        combined(l, b, RECIPE(l, "y & x == x ? x : -inf", rows, is_counted), &b->rows, WICK_MAX);

    const selector of_bag[] = {{.index = along(l, stored(l, b->keys.keys, length), &b->rows, 0)},
                               {.axis = 1}};
    expr *is_greatest =
        RECIPE(l, "x == y & z", rows, taken_from_memory(l, greatest, &b->result, of_bag, &b->rows),
               is_counted);
    expr *found =
        combined(l, b, apply3(l, PRIM_select, is_greatest, along(l, position, &b->rows, 0), none),
                 &b->rows, WICK_MIN);
    expr *is_nan = RECIPE(l, "x != x", first_row);
    found = apply3(l, PRIM_select, is_nan, along(l, first, &b->result, 0), found);
    expr *has_any = along(l, RECIPE(l, "x > 0", b->sizes), &b->result, 0);
    expr *row = taken(l, b->by.coordinates[0], &line, &(selector){.index = found}, &b->result);
    *out_rows = RECIPE(l, "y ? x : -1", row, has_any);
    return RECIPE(l, "w ? (z ? y : x) : 0", greatest, first_row, is_nan, has_any);
}

// The shapes of the results that serve the backward pass are those that PyTorch traces.
static value *with_other_results(lowering *l, const bags *b, value *output, expr *maximum_rows) {
    const value *offsets = operand(l, "offsets"), *weights = operand(l, "per_sample_weights");
    const dtype type = dtype_promote(offsets->dtype, operand(l, "indices")->dtype);
    const bool is_short = l->call->target->eager.short_bag_results;
    const bool omits_bags = is_short && b->mode == BAG_SUM && b->table->strides[1] == 1 &&
                            (b->table->dtype == DTYPE_F32 || b->table->dtype == DTYPE_F16) &&
                            (weights->kind == VALUE_NONE || weights->strides[0] == 1) &&
                            integer_operand(l, "padding_idx") < 0;
    const int64_t count = b->runs.count;
    const shape each_bag = {1, {count}};
    const shape sizes = is_short && l->op == OP__embedding_bag ? each_bag : offsets->shape;
    const shape shapes[] = {{1, {omits_bags ? 0 : b->keys.length}},
                            sizes,
                            b->mode == BAG_MAX ? b->result : (shape){1, {is_short ? count : 0}}};
    expr *pieces[] = {b->sizes, expr_integer(l->pool, b->sizes->type, 0)};
    expr *const data[] = {
        b->keys.keys,
        concatenated(l, pieces, (int64_t[]){count, sizes.size[0] - count}, 2, &sizes, 0),
        b->mode == BAG_MAX ? maximum_rows : b->sizes};
    value *items[] = {output, NULL, NULL, NULL};
    for (int i = 0; i < 3; i++) {
        expr *typed = shape_length(&shapes[i]) ? expr_cast(l->pool, data[i], type_of_dtype(type))
                                               : expr_integer(l->pool, type_of_dtype(type), 0);
        items[1 + i] = new_tensor(l, type, &shapes[i], real_parts(typed));
    }
    return new_list(l, items, COUNT_OF(items));
}

value *lower_embedding_bag(lowering *l) {
    const bags b = read_bags(l);
    const dtype type = b.table->dtype;
    expr *rows =
        weighted(l, looked_up(l, &b.by, b.table->data.real), &b.rows, &b.by.common, type, b.mode);
    expr *result = expr_number(l->pool, rows->type, 0);
    expr *maximum_rows = expr_integer(l->pool, TYPE_I64, -1);
    if (b.mode != BAG_MAX) {
        rows = apply3(l, PRIM_select, along(l, b.is_counted, &b.rows, 0), rows, result);
        result = combined(l, &b, rows, &b.rows, WICK_SUM);
    } else if (shape_length(&b.rows) > 0 && b.runs.count > 0) {
        result = maxima(l, &b, rows, &maximum_rows);
    }
    if (b.mode == BAG_MEAN) {
        expr *sizes = expr_cast(l->pool, along(l, b.sizes, &b.result, 0), rows->type);
        result = RECIPE(l, "x / max(y, 1)", result, sizes);
    }
    value *output = new_tensor(l, type, &b.result, real_parts(result));
    return l->op == OP_embedding_bag ? output : with_other_results(l, &b, output, maximum_rows);
}

// ---- Gradients ----

// A tensor with a row for each bag, at each index.
static expr *at_each_index(lowering *l, expr *source, const shape *of) {
    const int64_t length = vector_operand(l, "indices")->shape.size[0];
    const value *given = vector_operand(l, "offset2bag"), *offsets = vector_operand(l, "offsets");
    const int64_t count = of->size[0];
    if (offsets->shape.size[0] < count) refuse_shape(l, offsets, "offsets", &(shape){1, {count}});
    if (length == 0 || shape_length(of) == 0) return expr_number(l->pool, source->type, 0);
    if (given->shape.size[0] == length) return rows_at(l, source, of, 0, given->data.real, length);
    expr *starts = sliced(l, converted(l, offsets, DTYPE_I64).real, &offsets->shape, 0, 0, count);
    return rows_at(l, source, of, 0, stored(l, bag_of_each(l, starts, count, length), length),
                   length);
}

// For each element of a bag's gradient.
static expr *sizes_operand(lowering *l, const shape *gradients) {
    const value *sizes = vector_operand(l, "bag_size");
    const shape each_bag = {1, {gradients->size[0]}};
    if (sizes->shape.size[0] < each_bag.size[0]) refuse_shape(l, sizes, "bag_size", &each_bag);
    return along(l, corner(l, sizes->data.real, &sizes->shape, &each_bag), gradients, 0);
}

static value *gradient_of_maxima(lowering *l, const value *gradients) {
    const shape *of = &gradients->shape;
    const shape table = resized(*of, 0, integer_operand(l, "num_weights"));
    value *result = new_tensor(l, gradients->dtype, &table, (parts){0});
    index_operand_of(l, "maximum_indices", false);
    expr *rows = optional_tensor(l, "maximum_indices", DTYPE_I64, of);
    expr *is_used = RECIPE(l, "x > 0", sizes_operand(l, of));
    expr *is_valid = is_in_range(l, rows, is_used, table.size[0], shape_length(of));
    const scatter s = {.target = table,
                       .is_keyed = {true},
                       .source = *of,
                       .key_shape = *of,
                       .keys = RECIPE(l, "z & w ? x : y", rows, expr_known(l->pool, table.size[0]),
                                      is_used, is_valid),
                       .dtype = gradients->dtype,
                       .how = COMBINE_SUM};
    expr *terms = gradients->data.real;
    result->data.real = scattered(l, &s, expr_number(l->pool, terms->type, 0), terms);
    return result;
}

value *lower_embedding_bag_backward(lowering *l) {
    const value *gradients = matrix_operand(l, "grad"), *indices = vector_operand(l, "indices");
    const int mode = bag_mode_operand(l);
    if (flag_operand(l, "sparse")) REFUSE(l, WICK_UNSUPPORTED, "wick has no sparse tensors");
    if (flag_operand(l, "scale_grad_by_freq"))
        REFUSE(l, WICK_UNSUPPORTED, "PyTorch's devices differ on 'scale_grad_by_freq'");
    if (mode == BAG_MAX) return gradient_of_maxima(l, gradients);
    const shape rows = resized(gradients->shape, 0, indices->shape.size[0]);
    if (!shape_is_valid(&rows)) REFUSE(l, WICK_LIMIT, "the indices name over 2^48 elements");
    expr *terms = at_each_index(l, gradients->data.real, &gradients->shape);
    if (mode == BAG_MEAN) {
        // Dividing the gradients first would make a temporary as large as they are.
        const shape each_bag = {1, {gradients->shape.size[0]}};
        expr *sizes = at_each_index(l, sizes_operand(l, &each_bag), &each_bag);
        expr *shares = RECIPE(l, "1 / max(x, 1)", expr_cast(l->pool, sizes, terms->type));
        terms = apply2(l, PRIM_mul, terms, along(l, shares, &rows, 0));
    }
    terms = weighted(l, terms, &rows, &indices->shape, gradients->dtype, mode);
    return embedding_gradient(l, indices, terms, gradients->dtype, rows.size[1], COMBINE_SUM);
}

value *lower_sample_weights_backward(lowering *l) {
    const value *gradients = matrix_operand(l, "grad"), *table = matrix_operand(l, "weight");
    const value *indices = vector_operand(l, "indices");
    if (bag_mode_operand(l) != BAG_SUM) REFUSE(l, WICK_INVALID, "only a sum has such weights");
    const shape wanted = resized(table->shape, 1, gradients->shape.size[1]);
    const indexing by = indexing_of_axis(l, &table->shape, 0, indices, false);
    expr *rows = looked_up(l, &by, optional_tensor(l, "weight", gradients->dtype, &wanted));
    expr *terms =
        apply2(l, PRIM_mul, rows, at_each_index(l, gradients->data.real, &gradients->shape));
    const shape of = rows_shape(&by);
    const scope each_row = scope_of_axes(&of, 1, 2);
    expr *sums =
        reduce(l, expr_with_length(l->pool, terms, shape_length(&of)), &each_row, WICK_SUM);
    return new_tensor(l, gradients->dtype, &indices->shape,
                      real_parts(RECIPE(l, "y ? x : 0", sums, is_not_padding(l, &by, false))));
}

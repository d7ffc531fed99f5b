// The cumulative operators.
#include "compiler/fuse/lower/lower.h"

// The lengths of the parts of a split scan: enough work for a block or a job, and few enough points
// that a GPU keeps them in registers.
enum { ROW_PART = 4096, COLUMN_PART = 512, LEAST_PART = 64, VECTOR_MULTIPLE = 8 };

// A tensor as [before, count, after], where the scan runs along the middle.
static shape around_axis(const shape *of, int axis) {
    shape lines = {3, {1, 1, 1}};
    for (int d = 0; d < of->rank; d++) lines.size[d < axis ? 0 : d == axis ? 1 : 2] *= of->size[d];
    return lines;
}

static expr *joined(lowering *l, wick_reduction how, expr *a, expr *b) {
    static const primitive steps[] = {PRIM_add, PRIM_mul, PRIM_max, PRIM_min};
    if (how != SCAN_LOG_ADD_EXP) return apply2(l, steps[how], a, b);
    return recipe_of_op(l, OP_logaddexp, dtype_of_type(a->type), (expr *const[]){a, b});
}

static expr *all_joined(lowering *l, wick_reduction how, expr *source, const scope *over) {
    if (how != SCAN_LOG_ADD_EXP) return reduce(l, source, over, how);
    expr *shift = RECIPE(l, "abs(x) == inf ? 0 : x", reduce(l, source, over, WICK_MAX));
    expr *terms = RECIPE(l, "exp(x - y)", source, spread(l, shift, over));
    return RECIPE(l, "log(x) + y", reduce(l, terms, over, WICK_SUM), shift);
}

// ---- Splitting ----

// Whether so few and such long lines would leave the device idle.
static bool must_split(const lowering *l, const shape *lines) {
    const target_description *on = l->call->target;
    const long_rows *limits = lines->size[2] > 1 ? on->split_columns : on->split_rows;
    for (int i = 0; i < TARGET_LONG_ROWS; i++)
        if (lines->size[1] > limits[i].length && lines->size[0] * lines->size[2] < limits[i].count)
            return true;
    return false;
}

// A length that divides the line leaves no tail, and one of whole vectors is better still.
static int64_t part_length(const shape *lines) {
    const int64_t longest = lines->size[2] > 1 ? COLUMN_PART : ROW_PART;
    for (int64_t step = VECTOR_MULTIPLE; step > 0; step /= 2)
        for (int64_t length = longest; length >= LEAST_PART; length -= step)
            if (lines->size[1] % length == 0) return length;
    return longest;
}

// `count` points of each line, from `first` on.
static expr *stretch_of(lowering *l, expr *source, const shape *lines, int64_t first,
                        int64_t count) {
    int64_t strides[WICK_MAX_RANK];
    strides_contiguous(lines, strides);
    const dims layout = dims_merged(3, (int64_t[]){lines->size[0], count, lines->size[2]}, strides);
    return expr_view(l->pool, source, &layout, first * strides[1]);
}

// Each line moved on by a point, with the identity at its start.
static expr *delayed(lowering *l, wick_reduction how, expr *source, const shape *lines) {
    expr *place = coordinate_on(l, lines, 1);
    const selector earlier[] = {{.axis = 0}, {.index = RECIPE(l, "x - 1", place)}, {.axis = 2}};
    expr *identity = expr_identity(l->pool, source->type, how == SCAN_LOG_ADD_EXP ? WICK_MAX : how);
    return apply3(l, PRIM_select, RECIPE(l, "x > 0", place),
                  taken_from_memory(l, source, lines, earlier, lines), identity);
}

static expr *scanned_whole(lowering *l, wick_reduction how, expr *source, const shape *lines) {
    return expr_scan(l->pool, how, source, lines->size[0], lines->size[1], lines->size[2]);
}

// One pass reduces each part, and a second scans it and joins on what the earlier parts came to.
static expr *scanned_in_parts(lowering *l, wick_reduction how, expr *source, const shape *lines) {
    const int64_t before = lines->size[0], count = lines->size[1], after = lines->size[2];
    const int64_t length = part_length(lines), part_count = count / length;
    const int64_t sizes[] = {part_count * length, count % length};
    const shape ends = {3, {before, part_count, after}};
    const shape each = {3, {before * part_count, length, after}};
    const scope within = scope_of_axes(&each, 1, 2);
    expr *body = stretch_of(l, source, lines, 0, sizes[0]);
    expr *carries = scanned_whole(l, how, all_joined(l, how, body, &within), &ends);
    expr *pieces[2] = {joined(l, how, spread(l, delayed(l, how, carries, &ends), &within),
                              scanned_whole(l, how, body, &each))};
    if (sizes[1] == 0) return pieces[0];

    const shape rest = {3, {before, sizes[1], after}};
    const scope along = scope_of_axes(&rest, 1, 2);
    expr *tail = stretch_of(l, source, lines, sizes[0], sizes[1]);
    expr *carry = spread(l, stretch_of(l, carries, &ends, part_count - 1, 1), &along);
    pieces[1] = joined(l, how, carry, scanned_whole(l, how, tail, &rest));
    return concatenated(l, pieces, sizes, 2, lines, 1);
}

// `type` is the result's.
static expr *scanned(lowering *l, wick_reduction how, expr *source, const shape *lines,
                     dtype type) {
    if (shape_length(lines) == 0) return expr_number(l->pool, source->type, 0);
    source = expr_with_length(l->pool, source, shape_length(lines));
    if (!must_split(l, lines)) return scanned_whole(l, how, source, lines);
    // A device runs these in double precision, which the carries must not lose.
    const bool widens = type == DTYPE_F32 && (how == WICK_SUM || how == WICK_PRODUCT);
    expr *wide = widens ? expr_cast(l->pool, source, TYPE_F64) : source;
    return expr_cast(l->pool, scanned_in_parts(l, how, wide, lines), source->type);
}

// ---- Operators ----

static shape lines_operand(lowering *l, const value *input) {
    return around_axis(&input->shape, axis_operand(l, "dim", input->shape.rank));
}

static void require_real(lowering *l, dtype type) {
    if (is_complex(type)) REFUSE(l, WICK_UNSUPPORTED, "it does not take complex numbers");
}

value *lower_cumulative(lowering *l) {
    const value *input = tensor_operand(l, "input");
    const bool keeps_dtype = dtypes[input->dtype].kind >= WICK_FLOAT || l->node->in_place;
    const dtype type = dtype_operand(l, keeps_dtype ? input->dtype : DTYPE_I64);
    if (type == DTYPE_BOOL) REFUSE(l, WICK_INVALID, "it cannot give bool");
    if (l->node->in_place && type != input->dtype)
        REFUSE(l, WICK_INVALID, "in place, 'dtype' must be the input's %s",
               dtypes[input->dtype].name);
    const wick_reduction how = l->op == OP_cumsum ? WICK_SUM : WICK_PRODUCT;
    if (how == WICK_PRODUCT) require_real(l, type);
    const shape lines = lines_operand(l, input);
    parts data = cast(l, input, type);
    data.real = scanned(l, how, data.real, &lines, dtype_real_part(type));
    if (data.imaginary)
        data.imaginary = scanned(l, how, data.imaginary, &lines, dtype_real_part(type));
    if (dtypes[type].kind < WICK_FLOAT) data.real = narrowed(l, data.real, type);
    return new_tensor(l, type, &input->shape, data);
}

value *lower_logcumsumexp(lowering *l) {
    const value *input = tensor_operand(l, "input");
    require_floating(l, input->dtype);
    require_real(l, input->dtype);
    const shape lines = lines_operand(l, input);
    expr *sums = scanned(l, SCAN_LOG_ADD_EXP, input->data.real, &lines, input->dtype);
    return new_tensor(l, input->dtype, &input->shape, real_parts(sums));
}

// The index is that of the latest element to equal the extreme, where NaN is the most extreme.
value *lower_cumulative_extreme(lowering *l) {
    const value *input = tensor_operand(l, "input");
    require_real(l, input->dtype);
    const shape lines = lines_operand(l, input);
    expr *x = dtype_is_half(input->dtype) ? narrowed(l, input->data.real, input->dtype)
                                          : input->data.real;
    expr *extreme = scanned(l, l->op == OP_cummax ? WICK_MAX : WICK_MIN, x, &lines, input->dtype);
    expr *place = expr_cast(l->pool, coordinate_on(l, &lines, 1), index_type(lines.size[1]));
    expr *candidate = apply3(l, PRIM_select, RECIPE(l, "x == y | x != x", x, extreme), place,
                             expr_number(l->pool, place->type, 0));
    expr *index = expr_cast(l->pool, scanned(l, WICK_MAX, candidate, &lines, DTYPE_I64), TYPE_I64);
    value *const results[] = {new_tensor(l, input->dtype, &input->shape, real_parts(extreme)),
                              new_tensor(l, DTYPE_I64, &input->shape, real_parts(index))};
    return new_list(l, results, 2);
}

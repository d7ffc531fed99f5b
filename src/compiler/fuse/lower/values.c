#include "compiler/fuse/lower/lower.h"

value *new_value(lowering *l, value_kind kind) {
    value *made = ARENA_NEW(l->memory, value, 1);
    made->kind = kind;
    made->per_position = l->per_position;
    made->epoch = l->epoch;
    made->base = made;
    made->input = -1;
    return made;
}

value *new_number(lowering *l, dtype type, parts data) {
    value *made = new_value(l, VALUE_NUMBER);
    made->dtype = type;
    made->data = data;
    return made;
}

static void check_shape(lowering *l, const shape *of) {
    for (int d = 0; d < of->rank; d++)
        if (of->size[d] < 0)
            REFUSE(l, WICK_INVALID, "the shape %s has a negative size", shape_print(of).text);
    if (!shape_is_valid(of))
        REFUSE(l, WICK_LIMIT, "the shape %s has over 2^48 elements", shape_print(of).text);
}

value *new_tensor(lowering *l, dtype type, const shape *of, parts data) {
    check_shape(l, of);
    value *made = new_number(l, type, data);
    made->kind = VALUE_TENSOR;
    made->shape = *of;
    strides_contiguous(of, made->strides);
    return made;
}

value *new_list(lowering *l, value *const *items, int count) {
    value *made = new_value(l, VALUE_LIST);
    made->items = arena_copy(l->memory, items, count, sizeof(value *));
    made->item_count = count;
    return made;
}

void update_in_place(lowering *l, value *target, const value *source) {
    if (target->base != target || target->is_view_in_eager)
        REFUSE(l, WICK_UNSUPPORTED, "a view cannot be updated in place; pass it as an input");
    if (dtypes[source->dtype].kind > dtypes[target->dtype].kind)
        REFUSE_BECAUSE(l, CANNOT_STORE, "a %s result cannot be stored in a tensor of %s",
                       dtypes[source->dtype].name, dtypes[target->dtype].name);
    if (!shape_equal(&source->shape, &target->shape))
        REFUSE_BECAUSE(l, CANNOT_STORE,
                       "a result of shape %s cannot be stored in a tensor of shape %s",
                       shape_print(&source->shape).text, shape_print(&target->shape).text);
    target->data = converted(l, source, target->dtype);
    target->updated = true;
    target->per_position |= source->per_position;
    if (source->epoch > target->epoch) target->epoch = source->epoch;
    target->version++;
}

void note_copied_view(lowering *l, copied_view made) {
    made.view->is_view_in_eager = true;
    made.version = made.source->version;
    *ARENA_PUSH(l->memory, l->copied_views, l->copied_view_count) = made;
}

void retake_copied_views(lowering *l) {
    for (size_t i = 0; i < l->copied_view_count; i++) {
        copied_view *each = &l->copied_views[i];
        refresh_view(l, each->source);
        if (each->version == each->source->version) continue;
        each->version = each->source->version;
        value fresh = *each->source;
        fresh.dtype = each->view->dtype;
        fresh.shape = each->view->shape;
        fresh.data = each->take(l, each);
        each->view->is_view_in_eager = false;
        update_in_place(l, each->view, &fresh);
        each->view->is_view_in_eager = true;
    }
}

// The dtype of `strong` holds, unless `weak` is of a higher kind.
static dtype promote_by_kind(dtype strong, dtype weak) {
    if (strong == DTYPE_UNKNOWN) return weak;
    if (weak == DTYPE_UNKNOWN || dtypes[weak].kind <= dtypes[strong].kind) return strong;
    return dtypes[strong].kind == WICK_FLOAT ? dtype_complex_of(strong) : weak;
}

dtype result_dtype(value *const *operands, int count) {
    enum { WITH_AXES, WITHOUT_AXES, NUMBERS };
    dtype found[] = {DTYPE_UNKNOWN, DTYPE_UNKNOWN, DTYPE_UNKNOWN};
    for (int i = 0; i < count; i++) {
        const value *given = operands[i];
        dtype *class = &found[given->kind == VALUE_NUMBER ? NUMBERS
                              : given->shape.rank         ? WITH_AXES
                                                          : WITHOUT_AXES];
        *class = *class == DTYPE_UNKNOWN ? given->dtype : dtype_promote(*class, given->dtype);
    }
    if (found[WITH_AXES] == DTYPE_UNKNOWN && found[WITHOUT_AXES] == DTYPE_UNKNOWN)
        return found[NUMBERS];
    if (found[NUMBERS] != DTYPE_UNKNOWN)
        found[NUMBERS] = dtype_default(dtypes[found[NUMBERS]].kind);
    return promote_by_kind(found[WITH_AXES], promote_by_kind(found[WITHOUT_AXES], found[NUMBERS]));
}

value *pointwise_result(lowering *l, dtype type, value *const *operands, int count) {
    shape common = {0};
    bool any_tensor = false;
    for (int i = 0; i < count; i++) {
        any_tensor |= operands[i]->kind == VALUE_TENSOR;
        if (!shape_broadcast(&common, &operands[i]->shape))
            REFUSE_BECAUSE(l, SHAPES, "the shapes %s and %s do not broadcast",
                           shape_print(&common).text, shape_print(&operands[i]->shape).text);
    }
    if (!any_tensor) return new_number(l, type, real_parts(NULL));

    value *result = new_tensor(l, type, &common, real_parts(NULL));
    int64_t strides[OP_MAX_PARAMETERS][WICK_MAX_RANK];
    bool all_contiguous = true, all_channels_last = common.rank == 4;
    for (int i = 0; i < count; i++) {
        const value *given = operands[i];
        strides_broadcast(&given->shape, given->strides, &common, strides[i]);
        all_contiguous &= given->kind == VALUE_NUMBER ||
                          (shape_equal(&given->shape, &common) &&
                           strides_have_format(&common, given->strides, FORMAT_CONTIGUOUS));
        // A number counts only where eager makes a tensor of it.
        if (given->kind == VALUE_NUMBER && given != operand(l, "input") &&
            given != operand(l, "other"))
            continue;
        all_channels_last &= shape_equal(&given->shape, &common) &&
                             strides_have_format(&common, given->strides, FORMAT_CHANNELS_LAST);
    }
    // The short cuts differ from the rule only on axes of one element, whose strides later
    // operators consult.
    if (all_contiguous) return result;
    if (all_channels_last)
        strides_of_format(&common, FORMAT_CHANNELS_LAST, result->strides);
    else
        strides_following(&common, strides, count, result->strides);
    return result;
}

static expr *saturated(lowering *l, expr *source, dtype type) {
    if (source->storage == type) return source;
    expr *largest = expr_number(l->pool, source->type, dtypes[type].largest);
    return RECIPE(l, "copysign(min(abs(x), y), x)", source, largest);
}

expr *narrowed(lowering *l, expr *source, dtype type) {
    if (type == DTYPE_E4M3 && graph_cast_rules(l->call->graph) & CASTS_SATURATE_E4M3)
        source = saturated(l, source, type);
    if (dtype_is_narrow_float(type)) return apply1(l, format_of_dtype(type)->round, source);
    switch (type) {
    case DTYPE_BOOL: return RECIPE(l, "x != 0", source);
    case DTYPE_U8: return RECIPE(l, "x & 255", source);
    case DTYPE_I8: return RECIPE(l, "shift_right(shift_left(x, 24), 24)", source);
    case DTYPE_I16: return RECIPE(l, "shift_right(shift_left(x, 16), 16)", source);
    case DTYPE_F32:
    case DTYPE_C64: return apply1(l, PRIM_round_f32, source);
    default: return source;
    }
}

// The double keeps two more bits than a float16 has, and the last is set if any after it were. So a
// float32 holds it, and it is on the same side of every tie.
expr *ready_to_narrow(lowering *l, expr *source) {
    enum { DROPPED = 52 - 12 };
    const bool rounds_once = graph_cast_rules(l->call->graph) & CASTS_ROUND_DOUBLES_ONCE;
    if (source->type != TYPE_F64 || !rounds_once) return source;
    expr *last_bit = expr_integer(l->pool, TYPE_I64, (int64_t)1 << DROPPED);
    expr *bits = apply1(l, PRIM_bits_f64, source);
    return apply1(l, PRIM_decode_f64,
                  RECIPE(l, "(x & -y) | (((x & (y - 1)) + (y - 1)) & y)", bits, last_bit));
}

parts converted(lowering *l, const value *source, dtype type) {
    parts data = source->data;
    if (source->dtype == type) return data;
    if (type == DTYPE_BOOL)
        return real_parts(data.imaginary ? RECIPE(l, "x != 0 | y != 0", data.real, data.imaginary)
                                         : narrowed(l, data.real, type));
    if (dtype_is_float8(type)) data.real = ready_to_narrow(l, data.real);
    const compute_type target = type_of_dtype(type);
    parts result = real_parts(expr_cast(l->pool, data.real, target));
    const bool wraps = dtypes[type].kind == WICK_INT && dtype_promote(source->dtype, type) != type;
    if (wraps || dtype_is_float8(type)) result.real = narrowed(l, result.real, type);
    if (is_complex(type))
        result.imaginary = data.imaginary ? expr_cast(l->pool, data.imaginary, target)
                                          : expr_number(l->pool, target, 0);
    return result;
}

expr *stretched(lowering *l, expr *source, const shape *from, const shape *to) {
    if (!source || source->on_host || shape_equal(from, to)) return source;
    int64_t own[WICK_MAX_RANK], strides[WICK_MAX_RANK];
    strides_contiguous(from, own);
    strides_broadcast(from, own, to, strides);
    const dims window = dims_merged(to->rank, to->size, strides);
    return expr_view(l->pool, source, &window, 0);
}

parts broadcast(lowering *l, const value *source, dtype type, const shape *target) {
    shape both = *target;
    if (!shape_broadcast(&both, &source->shape) || !shape_equal(&both, target))
        REFUSE_BECAUSE(l, SHAPES, "the shape %s does not broadcast to %s",
                       shape_print(&source->shape).text, shape_print(target).text);
    const parts data = converted(l, source, type);
    return (parts){stretched(l, data.real, &source->shape, target),
                   stretched(l, data.imaginary, &source->shape, target)};
}

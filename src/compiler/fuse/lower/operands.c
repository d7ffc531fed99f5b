#include "compiler/fuse/lower/lower.h"

#include <inttypes.h>

enum { STATIC_MAX_DEPTH = 500 };

static _Noreturn void refuse_kind(lowering *l, const value *given, const char *name,
                                  const char *wanted) {
    static const char *const kinds[] = {"None", "a number", "a tensor", "a string", "a list"};
    REFUSE(l, WICK_INVALID, "'%s' must be %s, but is %s", name, wanted, kinds[given->kind]);
}

void refuse_shape(lowering *l, const value *given, const char *name, const shape *wanted) {
    REFUSE(l, WICK_INVALID, "'%s' must have the shape %s, but has %s", name,
           shape_print(wanted).text, shape_print(&given->shape).text);
}

value *operand(lowering *l, const char *name) {
    const int index = op_find_parameter(l->op, name, strlen(name));
    return index < 0 ? new_value(l, VALUE_NONE) : l->operands[index];
}

value *tensor_operand(lowering *l, const char *name) {
    value *given = operand(l, name);
    if (given->kind != VALUE_TENSOR) refuse_kind(l, given, name, "a tensor");
    return given;
}

void require_numeric(lowering *l, const value *given, const char *name) {
    if (given->kind != VALUE_TENSOR && given->kind != VALUE_NUMBER)
        refuse_kind(l, given, name, "a tensor or a number");
}

value *numeric_operand(lowering *l, const char *name) {
    value *given = operand(l, name);
    require_numeric(l, given, name);
    return given;
}

expr *optional_tensor(lowering *l, const char *name, dtype type, const shape *expected) {
    if (operand(l, name)->kind == VALUE_NONE) return NULL;
    const value *given = tensor_operand(l, name);
    if (!shape_equal(&given->shape, expected)) refuse_shape(l, given, name, expected);
    return converted(l, given, type).real;
}

expr *reshaped_tensor(lowering *l, const char *name, dtype type, const shape *like) {
    const value *given = tensor_operand(l, name);
    if (shape_length(&given->shape) != shape_length(like)) refuse_shape(l, given, name, like);
    return converted(l, given, type).real;
}

expr *coefficient(lowering *l, const char *name, dtype type, const shape *target) {
    return broadcast(l, numeric_operand(l, name), type, target).real;
}

expr *coefficient_or(lowering *l, const char *name, dtype type, const shape *target,
                     double if_none) {
    if (operand(l, name)->kind != VALUE_NONE) return coefficient(l, name, type, target);
    return expr_number(l->pool, type_of_dtype(type), if_none);
}

void require_real_floats(lowering *l, dtype type) {
    if (dtypes[type].kind != WICK_FLOAT)
        REFUSE(l, WICK_INVALID, "it needs real floats, but got %s", dtypes[type].name);
}

static host_value evaluate(lowering *l, expr *of, int depth) {
    if (of->kind == EXPR_SCALAR) {
        l->out->pinned[of->index] = true;
        return scalar_part(&l->call->arguments[of->index].scalar, of->part);
    }
    if (of->kind != EXPR_PRIMITIVE) return of->value;
    if (of->is_evaluated) return of->evaluated;
    if (depth == STATIC_MAX_DEPTH)
        REFUSE(l, WICK_LIMIT, "a size or axis takes at most %d steps to compute", STATIC_MAX_DEPTH);
    host_value operands[3] = {0};
    for (int i = 0; i < of->operand_count; i++)
        operands[i] = evaluate(l, of->operands[i], depth + 1);
    of->evaluated = primitive_evaluate(of->op, of->operands[of->operand_count - 1]->type, operands);
    of->is_evaluated = true;
    return of->evaluated;
}

host_value static_value(lowering *l, expr *of) {
    return evaluate(l, of, 0);
}

int64_t static_integer(lowering *l, const value *given, const char *name) {
    if (given->kind != VALUE_NUMBER) refuse_kind(l, given, name, "an integer");
    if (dtypes[given->dtype].kind > WICK_INT)
        REFUSE(l, WICK_INVALID, "'%s' must be an integer, but is a float", name);
    return static_value(l, given->data.real).integer;
}

double static_real(lowering *l, const value *given, const char *name) {
    if (given->kind != VALUE_NUMBER || is_complex(given->dtype))
        refuse_kind(l, given, name, "a real number");
    return static_value(l, expr_cast(l->pool, given->data.real, TYPE_F64)).real;
}

int64_t integer_operand(lowering *l, const char *name) {
    return static_integer(l, operand(l, name), name);
}

bool flag_operand(lowering *l, const char *name) {
    const value *given = operand(l, name);
    return given->kind != VALUE_NONE && static_integer(l, given, name) != 0;
}

int checked_axis(lowering *l, int64_t axis, int rank) {
    const int range = rank ? rank : 1;
    if (axis < -range || axis >= range)
        REFUSE_BECAUSE(l, INDEX, "dimension %" PRId64 " is out of range: expected %d to %d", axis,
                       -range, range - 1);
    return (int)(axis < 0 ? axis + range : axis);
}

int axis_operand(lowering *l, const char *name, int rank) {
    return checked_axis(l, integer_operand(l, name), rank);
}

int integers_operand(lowering *l, const char *name, int64_t *out_items) {
    const value *given = operand(l, name);
    if (given->kind != VALUE_LIST) {
        *out_items = static_integer(l, given, name);
        return 1;
    }
    if (given->item_count > WICK_MAX_RANK)
        REFUSE(l, WICK_LIMIT, "a tensor has at most %d dimensions", WICK_MAX_RANK);
    for (int i = 0; i < given->item_count; i++)
        out_items[i] = static_integer(l, given->items[i], name);
    return given->item_count;
}

int axes_operand(lowering *l, int rank, bool *out_named) {
    int64_t axes[WICK_MAX_RANK];
    const int count = integers_operand(l, "dim", axes);
    for (int i = 0; i < count; i++) {
        const int axis = checked_axis(l, axes[i], rank);
        if (out_named[axis]) REFUSE(l, WICK_INVALID, "'dim' names dimension %d twice", axis);
        out_named[axis] = true;
    }
    return count;
}

dtype dtype_operand(lowering *l, dtype if_none) {
    const value *given = operand(l, "dtype");
    if (given->kind == VALUE_NONE) return if_none;
    if (given->kind == VALUE_TENSOR) return given->dtype;
    const int64_t number = static_integer(l, given, "dtype");
    const dtype type = dtype_from_scalar_type(number);
    if (type == DTYPE_UNKNOWN)
        REFUSE(l, WICK_UNSUPPORTED, "PyTorch's dtype number %" PRId64 " is not supported", number);
    return type;
}

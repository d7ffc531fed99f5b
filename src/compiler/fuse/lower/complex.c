// Complex arithmetic, on pairs of real expressions. Kernels never see a complex number.
#include "compiler/fuse/lower/lower.h"

// A recipe over the parts of two numbers: x + yi and z + wi.
static expr *of_parts(lowering *l, const char *text, parts a, parts b) {
    return RECIPE(l, text, a.real, a.imaginary, b.real, b.imaginary);
}

static parts each_part(lowering *l, primitive op, parts a, parts b) {
    return (parts){apply2(l, op, a.real, b.real), apply2(l, op, a.imaginary, b.imaginary)};
}

static parts multiply(lowering *l, parts a, parts b) {
    return (parts){of_parts(l, "x * z - y * w", a, b), of_parts(l, "x * w + y * z", a, b)};
}

// A coefficient such as `alpha`. One that is real does not turn an infinite part into NaN.
static parts scale(lowering *l, parts coefficient, parts a) {
    if (!expr_is_literal(coefficient.imaginary, 0)) return multiply(l, coefficient, a);
    return each_part(l, PRIM_mul, (parts){coefficient.real, coefficient.real}, a);
}

// Smith's method: dividing through by the larger part keeps squares from overflowing.
static parts divide(lowering *l, parts a, parts b) {
#define SMITH "wide = abs(z) >= abs(w); r = wide ? w / z : z / w; d = wide ? z + w * r : w + z * r;"
    return (parts){
        of_parts(l, SMITH "z == 0 & w == 0 ? x / 0 : (wide ? x + y * r : x * r + y) / d", a, b),
        of_parts(l, SMITH "z == 0 & w == 0 ? y / 0 : (wide ? y - x * r : y * r - x) / d", a, b)};
#undef SMITH
}

parts apply_complex(lowering *l, op_code op, const parts *arguments) {
    const parts a = arguments[0], *b = &arguments[1];
    const parts one = {expr_number(l->pool, a.real->type, 1),
                       expr_number(l->pool, a.real->type, 0)};
    switch (op) {
    case OP_add: return each_part(l, PRIM_add, a, scale(l, arguments[2], *b));
    case OP_sub: return each_part(l, PRIM_sub, a, scale(l, arguments[2], *b));
    case OP_rsub: return each_part(l, PRIM_sub, *b, scale(l, arguments[2], a));
    case OP_mul: return multiply(l, a, *b);
    case OP_square: return multiply(l, a, a);
    case OP_true_divide: return divide(l, a, *b);
    case OP_reciprocal: return divide(l, one, a);
    case OP_neg: return each_part(l, PRIM_neg, a, real_parts(NULL));
    case OP_positive: return a;
    case OP_addcmul:
        return each_part(l, PRIM_add, a, scale(l, arguments[3], multiply(l, *b, arguments[2])));
    case OP_addcdiv:
        return each_part(l, PRIM_add, a, scale(l, arguments[3], divide(l, *b, arguments[2])));
    case OP_lerp:
        return each_part(l, PRIM_add, a, scale(l, arguments[2], each_part(l, PRIM_sub, *b, a)));
    case OP_abs: return real_parts(of_parts(l, "hypot(x, y)", a, a));
    case OP_sgn:
        return (parts){of_parts(l, "r = hypot(x, y); r == 0 ? 0 : x / r", a, a),
                       of_parts(l, "r = hypot(x, y); r == 0 ? 0 : y / r", a, a)};
    case OP_eq: return real_parts(of_parts(l, "x == z & y == w", a, *b));
    case OP_ne: return real_parts(of_parts(l, "x != z | y != w", a, *b));
    case OP_isnan: return real_parts(of_parts(l, "isnan(x) | isnan(y)", a, a));
    case OP_isinf: return real_parts(of_parts(l, "isinf(x) | isinf(y)", a, a));
    case OP_isfinite: return real_parts(of_parts(l, "isfinite(x) & isfinite(y)", a, a));
    case OP_pow:
        if (expr_is_literal(b->real, 2) && expr_is_literal(b->imaginary, 0))
            return multiply(l, a, a);
        break;
    default: break;
    }
    REFUSE(l, WICK_UNSUPPORTED, "it is not supported for complex numbers");
}

static parts part_of(lowering *l, op_code op, parts whole) {
    if (op == OP_real || op == OP_imag)
        return real_parts(op == OP_real ? whole.real : whole.imaginary);
    return (parts){whole.real, apply1(l, PRIM_neg, whole.imaginary)};
}

static parts take_part(lowering *l, const copied_view *of) {
    return part_of(l, of->op, of->source->data);
}

// real, imag and the conjugates.
value *lower_complex_part(lowering *l) {
    value *input = numeric_operand(l, "input");
    if (!is_complex(input->dtype)) {
        if (l->op == OP_imag) REFUSE(l, WICK_INVALID, "'input' must be complex");
        return input;
    }
    value *result = pointwise_result(l, input->dtype, &input, 1);
    result->data = part_of(l, l->op, input->data);
    if (!result->data.imaginary) result->dtype = dtype_real_part(input->dtype);
    if (l->op != OP_conj_physical && input->kind == VALUE_TENSOR)
        note_copied_view(
            l, (copied_view){.view = result, .source = input, .op = l->op, .take = take_part});
    return result;
}

value *lower_complex(lowering *l) {
    value *const operands[] = {numeric_operand(l, "real"), numeric_operand(l, "imag")};
    const dtype part = result_dtype(operands, 2);
    if (part != DTYPE_F32 && part != DTYPE_F64)
        REFUSE(l, WICK_INVALID, "the parts must be float32 or float64, but are %s",
               dtypes[part].name);
    if (operands[0]->kind == operands[1]->kind && operands[0]->kind == VALUE_TENSOR &&
        operands[0]->dtype != operands[1]->dtype)
        REFUSE(l, WICK_INVALID, "the parts must have one dtype");
    value *result = pointwise_result(l, dtype_complex_of(part), operands, 2);
    result->data = (parts){broadcast(l, operands[0], part, &result->shape).real,
                           broadcast(l, operands[1], part, &result->shape).real};
    return result;
}

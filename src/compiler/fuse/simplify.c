// Building primitives. Every rewrite here is exact, for NaN, infinity and signed zero too, or is
// one that eager PyTorch makes itself.
#include "compiler/fuse/expr.h"

#include <math.h>

static expr *unary(expr_pool *pool, primitive op, expr *a) {
    return expr_apply(pool, op, a, NULL, NULL);
}

static expr *binary(expr_pool *pool, primitive op, expr *a, expr *b) {
    return expr_apply(pool, op, a, b, NULL);
}

static expr *simplify_power(expr_pool *pool, expr *base, expr *exponent) {
    expr *one = expr_number(pool, base->type, 1);
    if (expr_is_literal(exponent, 0)) return one;
    if (expr_is_literal(exponent, 1)) return base;
    if (expr_is_literal(exponent, 2)) return binary(pool, PRIM_mul, base, base);
    if (expr_is_literal(exponent, 3))
        return binary(pool, PRIM_mul, binary(pool, PRIM_mul, base, base), base);
    if (!type_is_float(base->type) || base->on_host) return NULL;
    if (expr_is_literal(exponent, 0.5)) return unary(pool, PRIM_sqrt, base);
    if (expr_is_literal(exponent, -0.5)) return unary(pool, PRIM_rsqrt, base);
    if (expr_is_literal(exponent, -1)) return binary(pool, PRIM_div, one, base);
    if (expr_is_literal(exponent, -2))
        return binary(pool, PRIM_div, one, binary(pool, PRIM_mul, base, base));
    const bool is_uniform = exponent->on_host && exponent->kind != EXPR_LITERAL;
    return is_uniform ? binary(pool, PRIM_pow_uniform, base, exponent) : NULL;
}

static expr *simplify_division(expr_pool *pool, expr *a, expr *b) {
    if (expr_is_literal(b, 1)) return a;
    if (b->kind != EXPR_LITERAL || !type_is_float(b->type)) return NULL;
    int exponent;
    if (fabs(frexp(b->value.real, &exponent)) != 0.5 || exponent < -100 || exponent > 100)
        return NULL;
    return binary(pool, PRIM_mul, a, expr_number(pool, b->type, 1 / b->value.real));
}

static bool is_result_of(const expr *candidate, primitive op) {
    return candidate->kind == EXPR_PRIMITIVE && candidate->op == op;
}

// These two give NULL if there is nothing simpler.
static expr *simplify_unary(expr_pool *pool, primitive op, expr *a) {
    if (op == PRIM_neg) return is_result_of(a, PRIM_neg) ? a->operands[0] : NULL;
    // The host keeps its floats in double precision, so there this is not the identity.
    if (op == PRIM_round_f32) return a->type == TYPE_F32 && !a->on_host ? a : NULL;
    const float_format *format = format_of_primitive(op);
    if (!format || op != format->round) return NULL;
    if (a->storage == format->dtype) return a;
    return dtype_is_half(format->dtype) ? rounded_by_routine(pool, a, format->dtype) : NULL;
}

static expr *simplify(expr_pool *pool, primitive op, expr *a, expr *b, expr *c) {
    if (!b) return simplify_unary(pool, op, a);
    switch (op) {
    case PRIM_mul: return expr_is_literal(b, 1) ? a : expr_is_literal(a, 1) ? b : NULL;
    case PRIM_add:
        if (type_is_float(a->type)) return NULL;
        return expr_is_literal(b, 0) ? a : expr_is_literal(a, 0) ? b : NULL;
    case PRIM_div: return simplify_division(pool, a, b);
    case PRIM_pow: return simplify_power(pool, a, b);
    case PRIM_select:
        return a->kind == EXPR_LITERAL ? (a->value.integer ? b : c) : b == c ? b : NULL;
    case PRIM_fma:
        if (expr_is_literal(a, -1)) return binary(pool, PRIM_sub, c, b);
        return expr_is_literal(a, 1) ? binary(pool, PRIM_add, c, b) : NULL;
    default: return NULL;
    }
}

expr *expr_apply(expr_pool *pool, primitive op, expr *a, expr *b, expr *c) {
    if (!a) arena_raise(pool->memory, WICK_UNSUPPORTED, "%s has no operand", primitive_name(op));
    expr *simpler = simplify(pool, op, a, b, c);
    if (simpler) return simpler;

    expr *operands[] = {a, b, c};
    const int count = !b ? 1 : !c ? 2 : 3;
    const compute_type operand_type = operands[count - 1]->type;
    expr built = {.kind = EXPR_PRIMITIVE,
                  .type = primitive_result_type(op, operand_type),
                  .op = op,
                  .operands = operands,
                  .operand_count = count,
                  .on_host = true};
    const float_format *format = format_of_primitive(op);
    if (format && op != format->bits && dtype_is_narrow_float(format->dtype))
        built.storage = format->dtype;

    host_value values[3];
    bool all_literal = true;
    for (int i = 0; i < count; i++) {
        values[i] = operands[i]->value;
        all_literal &= operands[i]->kind == EXPR_LITERAL;
        built.on_host &= operands[i]->on_host;
        built.per_task |= operands[i]->per_task;
        if (!operands[i]->on_host) built.length = operands[i]->length;
    }
    if (!all_literal) return expr_intern(pool, built);
    return expr_literal(pool, built.type, primitive_evaluate(op, operand_type, values));
}

expr *expr_cast(expr_pool *pool, expr *operand, compute_type type) {
    static const primitive casts[TYPE_COUNT] = {PRIM_to_i32, PRIM_to_i64, PRIM_to_f32, PRIM_to_f64};
    return operand->type == type ? operand : unary(pool, casts[type], operand);
}

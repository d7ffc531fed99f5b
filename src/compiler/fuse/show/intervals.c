#include "compiler/fuse/show/intervals.h"

#include "support/base/numbers.h"

static const reach anything = {INT64_MIN, INT64_MAX};

static reach sum_of(reach a, reach b) {
    reach sum;
    const bool may_wrap = __builtin_add_overflow(a.least, b.least, &sum.least) ||
                          __builtin_add_overflow(a.most, b.most, &sum.most);
    return may_wrap ? anything : sum;
}

static reach scaled(reach a, int64_t factor) {
    int64_t first, last;
    if (__builtin_mul_overflow(a.least, factor, &first) ||
        __builtin_mul_overflow(a.most, factor, &last))
        return anything;
    return (reach){min_i64(first, last), max_i64(first, last)};
}

static bool is_primitive(const expr *value, primitive op) {
    return value->kind == EXPR_PRIMITIVE && value->op == op;
}

// A view's coordinate is written x - x / n * n. Taken term by term, that could be almost anything.
static reach remainder_or_anything(const expr *difference, const reach *earlier) {
    const expr *x = difference->operands[0], *product = difference->operands[1];
    if (!is_primitive(product, PRIM_mul)) return anything;
    const expr *quotient = product->operands[0], *n = product->operands[1];
    const bool is_remainder = is_primitive(quotient, PRIM_div) && quotient->operands[0] == x &&
                              quotient->operands[1] == n;
    if (!is_remainder || earlier[x->id].least < 0 || earlier[n->id].least < 1) return anything;
    return (reach){0, earlier[n->id].most - 1};
}

static reach interval_of_binary(const expr *value, const reach *earlier) {
    const reach a = earlier[value->operands[0]->id], b = earlier[value->operands[1]->id];
    const bool is_constant = b.least == b.most;
    switch (value->op) {
    case PRIM_min: return (reach){min_i64(a.least, b.least), min_i64(a.most, b.most)};
    case PRIM_max: return (reach){max_i64(a.least, b.least), max_i64(a.most, b.most)};
    case PRIM_add: return sum_of(a, b);
    case PRIM_sub: return remainder_or_anything(value, earlier);
    case PRIM_mul: return is_constant ? scaled(a, b.least) : anything;
    case PRIM_div:
        return is_constant && b.least > 0 ? (reach){a.least / b.least, a.most / b.least} : anything;
    case PRIM_shift_right:
        return is_constant && b.least >= 0 && b.least < 64
                   ? (reach){a.least >> b.least, a.most >> b.least}
                   : anything;
    default: return anything;
    }
}

// Of a view of the index, which is most often far narrower than the index's own.
static reach interval_of_view(const expr *view, const reach *earlier) {
    if (view->operands[0]->kind != EXPR_INDEX) return earlier[view->operands[0]->id];
    return reach_along((reach){view->offset, view->offset}, view->layout->rank, view->layout->size,
                       view->layout->stride);
}

static reach interval_unless_it_wraps(const expr *value, const reach *earlier) {
    switch (value->kind) {
    case EXPR_LITERAL:
    case EXPR_KNOWN: return (reach){value->value.integer, value->value.integer};
    case EXPR_INDEX: return (reach){0, value->length - 1};
    case EXPR_VIEW: return interval_of_view(value, earlier);
    case EXPR_GATHER: return earlier[gathered_source(value)->id];
    case EXPR_PRIMITIVE:
        if (value->op == PRIM_to_i32 || value->op == PRIM_to_i64)
            return earlier[value->operands[0]->id];
        return value->operand_count == 2 ? interval_of_binary(value, earlier) : anything;
    default: return anything;
    }
}

reach interval_of(const expr *value, const reach *earlier) {
    if (type_is_float(value->type)) return anything;
    const reach found = interval_unless_it_wraps(value, earlier);
    const bool wraps =
        value->type == TYPE_I32 && (found.least < INT32_MIN || found.most > INT32_MAX);
    return wraps ? (reach){INT32_MIN, INT32_MAX} : found;
}

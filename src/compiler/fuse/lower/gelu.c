// GELU of halves. With so few bytes to move, it is limited by its arithmetic, most of which is erf.
//
// erf takes two polynomials, since it must be accurate in proportion near 0. GELU adds 1 to it at
// once, so one polynomial will do, for the logarithm of the normal distribution's tail. That is
// within 8e-8 of the tail, as float32's erf is, and it does not cancel where the input is negative.
#include "compiler/fuse/lower/lower.h"

static expr *normal_distribution(lowering *l, expr *x) {
    // A weighted minimax fit up to 6, of log2(2 tail) over the distance. It goes on falling after.
    static const double coefficients[] = {-7.74007425e-07, 1.35696357e-05, -5.97045099e-05,
                                          -0.000446242459, 0.00746218878,  -0.0527586625,
                                          -0.45913048,     -1.15111254};
    expr *distance = apply1(l, PRIM_abs, x), *slope = expr_number(l->pool, x->type, *coefficients);
    for (size_t i = 1; i < COUNT_OF(coefficients); i++)
        slope =
            apply3(l, PRIM_fma, slope, distance, expr_number(l->pool, x->type, coefficients[i]));
    return RECIPE(l, "x < 0 ? y : 1 - y", x, RECIPE(l, "exp2(fma(x, y, -1))", slope, distance));
}

expr *gelu_of_halves(lowering *l, expr *x) {
    return apply2(l, PRIM_mul, x, normal_distribution(l, x));
}

expr *gelu_gradient_of_halves(lowering *l, expr *gradient, expr *x) {
    return RECIPE(l, "x * fma(y * 0.3989422804014327, exp2(-0.7213475204444817 * y * y), z)",
                  gradient, x, normal_distribution(l, x));
}

// The inline maths against libm at a higher precision. It tries a sample of all floats, in every
// probe. With WICK_FULL_SWEEP=1 it tries every float, in the fastest probe, which takes minutes.
#include "probes.h"

#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 4096, SAMPLE_STRIDE = 4099, DOUBLE_BLOCKS = 128 };

static const struct function {
    const char *name;
    double (*exact)(double);
    double bound; // In ULP.
} functions[] = {
    {"exp", exp, 0.9},    {"exp2", exp2, 0.88},   {"expm1", expm1, 1.39}, {"log", log, 0.88},
    {"log2", log2, 1.09}, {"log10", log10, 0.98}, {"log1p", log1p, 0.88}, {"tanh", tanh, 1.37},
    {"erf", erf, 0.99},   {"sin", sin, 1.21},     {"cos", cos, 1.21},     {"atan", atan, 1.39},
};

typedef struct worst_case {
    double error;
    number operand;
} worst_case;

static void report(const char *name, worst_case worst, double bound) {
    print_message("%s: %.3f ULP at %La\n", name, worst.error, worst.operand);
    assert_true(worst.error <= bound);
}

// Gives the results of the first probe that has the function, once the others have matched them.
static void apply(const char *name, lane_type type, const void *operands, void *out_results,
                  bool everywhere) {
    bool first = true;
    for (const probe *const *each = usable_probes(); *each && (first || everywhere); each++) {
        const probe_primitive *primitive = find_primitive(*each, name, type);
        if (!primitive) continue;
        _Alignas(8) static unsigned char results[BLOCK * 8];
        primitive->apply(first ? out_results : results, operands, NULL, NULL, BLOCK);
        if (!first && memcmp(results, out_results, BLOCK * size_of_type(type)) != 0)
            for (int at = 0; at < BLOCK; at++)
                if (!same_number(get_lane(results, type, at), get_lane(out_results, type, at)))
                    fail_msg("%s differs in %s at %La", name, (*each)->name,
                             get_lane(operands, type, at));
        first = false;
    }
}

// As ulp_error, which is too slow for billions of calls.
static double float_error(float got, double exact) {
    if (isnan(exact)) return isnan(got) ? 0 : INFINITY;
    if (got == (float)exact) return !signbit(got) == !signbit(exact) ? 0 : INFINITY;
    if (!isfinite(got) || exact == 0) return INFINITY;
    uint64_t bits;
    memcpy(&bits, &exact, sizeof bits);
    bits &= 0x7ff0000000000000;
    double binade;
    memcpy(&binade, &bits, sizeof binade);
    return fabs(got - exact) / (binade > 0x1p-126 ? binade : 0x1p-126) * 0x1p23;
}

static void float_function_is_within_its_bound(void **state) {
    const struct function *function = *state;
    const bool full = getenv("WICK_FULL_SWEEP") != NULL;
    const uint32_t stride = full ? 1 : SAMPLE_STRIDE;
    worst_case worst = {0};
    for (uint64_t start = 0; start <= UINT32_MAX; start += (uint64_t)BLOCK * stride) {
        float operands[BLOCK], results[BLOCK] = {0};
        for (uint32_t at = 0; at < BLOCK; at++)
            memcpy(&operands[at], &(uint32_t){(uint32_t)start + at * stride}, sizeof(float));
        apply(function->name, TYPE_f32, operands, results, !full);
        for (int at = 0; at < BLOCK; at++) {
            const double error = float_error(results[at], function->exact(operands[at]));
            if (error > worst.error) worst = (worst_case){error, operands[at]};
        }
    }
    report(function->name, worst, function->bound);
}

static void check_doubles(const char *name, number (*exact)(number), double (*make)(uint64_t bits),
                          double bound) {
    worst_case worst = {0};
    uint64_t seed = 1;
    for (int block = 0; block < DOUBLE_BLOCKS; block++) {
        double operands[BLOCK], results[BLOCK] = {0};
        for (int at = 0; at < BLOCK; at++) operands[at] = make(next_random(&seed));
        apply(name, TYPE_f64, operands, results, true);
        for (int at = 0; at < BLOCK; at++) {
            const double error = ulp_error(results[at], exact(operands[at]), TYPE_f64);
            if (error > worst.error) worst = (worst_case){error, operands[at]};
        }
    }
    report(name, worst, bound);
}

static double exp_operand(uint64_t bits) {
    return (double)(int64_t)bits * 0x1p-63 * (bits & 1 ? 760 : 2);
}

static double log_operand(uint64_t bits) {
    return ldexp(1 + (double)(bits >> 12) * 0x1p-52,
                 bits & 1 ? (int)(bits % 2098) - 1075 : (int)(bits >> 1 & 3) - 2);
}

static void double_functions_are_within_their_bounds(void **state) {
    (void)state;
    check_doubles("exp", expl, exp_operand, 1);
    check_doubles("log", logl, log_operand, 1);
}

// Some processors take a hundred cycles over each operation that underflows.
static void exp_of_a_masked_score_does_not_underflow(void **state) {
    (void)state;
    const number scores[] = {-INFINITY, -3.4e38, -1e9, -1e4, -750};
    for (lane_type type = TYPE_f32; type <= TYPE_f64; type += TYPE_f64 - TYPE_f32) {
        _Alignas(8) static unsigned char operands[BLOCK * 8], results[BLOCK * 8];
        for (int at = 0; at < BLOCK; at++) set_lane(operands, type, at, scores[at % 5]);
        feclearexcept(FE_UNDERFLOW);
        apply("exp", type, operands, results, true);
        assert_false(fetestexcept(FE_UNDERFLOW));
    }
}

int main(void) {
    enum { FUNCTIONS = sizeof functions / sizeof *functions };
    struct CMUnitTest tests[2 + FUNCTIONS] = {
        cmocka_unit_test(exp_of_a_masked_score_does_not_underflow),
        cmocka_unit_test(double_functions_are_within_their_bounds),
    };
    for (int index = 0; index < FUNCTIONS; index++)
        tests[2 + index] = (struct CMUnitTest){.name = functions[index].name,
                                               .test_func = float_function_is_within_its_bound,
                                               .initial_state = (void *)&functions[index]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

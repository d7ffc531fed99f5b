// Inputs that have broken other systems.
#include "runtime/api/harness.h"

#include <math.h>

static void empty_tensors_launch_nothing(void **state) {
    (void)state;
    DLTensor *list = harness_alloc(1000, sizeof *list);
    for (int i = 0; i < 1000; i++) list[i] = *FILLED(DTYPE_F32, SHAPE(0, i % 3), 0);
    assert_ok(CALL("x *= 2", wick_tensors(list, 1000)));
    assert_int_equal(new_launches(), 0);
}

static void an_empty_tensor_leaves_its_neighbour_right(void **state) {
    (void)state;
    const DLTensor list[] = {*VECTOR(DTYPE_F32, 0), *FILLED(DTYPE_F32, SHAPE(0), 0)};
    const DLTensor *sums = EVALUATE("y = x + 1", wick_tensors(list, 2));
    assert_values(&sums[0], 1);
    assert_int_equal(sums[1].shape[0], 0);
}

static void a_list_of_no_tensors_gives_an_empty_list(void **state) {
    (void)state;
    const char *const formulas[] = {"y = x + 1", "y = x & 1", "y = x.amax(3)"};
    for (size_t i = 0; i < COUNT_OF(formulas); i++) {
        const wick_arg result =
            wick_results_get(results_of(function_of(formulas[i]), ARGS(wick_tensors(NULL, 0))), 0);
        assert_int_equal(result.kind, WICK_ARG_TENSORS);
        assert_int_equal(result.count, 0);
    }
    assert_values(EVALUATE("y = total(x * x) + 1", wick_tensors(NULL, 0)), 1);
    assert_values(EVALUATE("return total(x.sum() + 1), norm(x)", wick_tensors(NULL, 0)), 0);
}

static void reductions_of_nothing(void **state) {
    (void)state;
    const DLTensor *none = FILLED(DTYPE_F32, SHAPE(2, 0), 0);
    assert_values(EVALUATE("y = x.sum(1)", T(none)), 0, 0);
    assert_values(EVALUATE("y = x.mean(1)", T(none)), NAN, NAN);
    assert_fails(CALL("y = x.amax(1)", T(none)), WICK_INVALID, "no elements");
}

static void bfloat16_tails(void **state) {
    (void)state;
    const int64_t lengths[] = {7, 64, 67};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const DLTensor *p = FILLED(DTYPE_BF16, SHAPE(lengths[i]), 1);
        assert_ok(CALL("p -= lr * g", T(p), wick_float(0.5),
                       T(FILLED(DTYPE_BF16, SHAPE(lengths[i]), 1))));
        assert_values(p, 0.5);
    }
}

static void mixed_dtypes_in_one_call(void **state) {
    (void)state;
    const DLTensor to[] = {*FILLED(DTYPE_F32, SHAPE(9), 0), *FILLED(DTYPE_BF16, SHAPE(9), 0)};
    const DLTensor from[] = {*FILLED(DTYPE_F32, SHAPE(9), 1), *FILLED(DTYPE_F32, SHAPE(9), 1)};
    assert_ok(CALL("x.copy_(y)", wick_tensors(to, 2), wick_tensors(from, 2)));
    assert_values(&to[0], 1);
    assert_values(&to[1], 1);
}

static void the_stride_of_a_single_element_is_ignored(void **state) {
    (void)state;
    const DLTensor *x = small_integers(DTYPE_F32, SHAPE(2, 1, 100), 1),
                   *y = FILLED(DTYPE_F32, SHAPE(2, 1, 100), 0);
    wick_function *add = function_of("z = x + y");
    results_of(add, ARGS(T(x), T(y)));
    new_compiles();
    const wick_results *odd =
        results_of(add, ARGS(T(x), T(view_of(y, 0, SHAPE(2, 1, 100), STRIDES(100, 1, 1)))));
    assert_int_equal(new_compiles(), 0);
    assert_array(wick_results_get(odd, 0).tensors, values_of(x));
}

static void padded_rows(void **state) {
    (void)state;
    const DLTensor *x =
        view_of(small_integers(DTYPE_F32, SHAPE(5, 1493), 2), 0, SHAPE(5, 1452), STRIDES(1493, 1));
    double *doubled = values_of(x), sums[5] = {0};
    for (int i = 0; i < 5 * 1452; i++) sums[i / 1452] += doubled[i], doubled[i] *= 2;
    assert_array(EVALUATE("y = x * 2", T(x)), doubled);
    assert_array(EVALUATE("y = x.sum(1)", T(x)), sums);
}

static void an_expanded_scalar_after_a_dense_tensor(void **state) {
    (void)state;
    wick_function *sine = function_of("y = sin(x)");
    const DLTensor *dense = tensor_of(DTYPE_F32, SHAPE(3, 3), VALUES(1, 2, 3));
    const double first =
        values_of(wick_results_get(results_of(sine, ARGS(T(dense))), 0).tensors)[0];
    assert_true(fabs(first - sin(1)) < 1e-6);
    const DLTensor *got =
        wick_results_get(results_of(sine, ARGS(T(view_of(dense, 0, SHAPE(3, 3), STRIDES(0, 0))))),
                         0)
            .tensors;
    assert_int_equal(length_of(got), 9);
    assert_values(got, first);
}

static void a_stride_of_zero_is_not_written(void **state) {
    (void)state;
    const DLTensor *base = VECTOR(DTYPE_F32, 1, 2, 3),
                   *repeated = view_of(base, 0, SHAPE(2, 3), STRIDES(0, 1));
    assert_fails(CALL("x += 1", T(repeated)), WICK_INVALID, "'x' cannot be written");
    assert_fails(CALL("y = x + 1", T(FILLED(DTYPE_F32, SHAPE(2, 3), 0)), T(repeated)), WICK_INVALID,
                 "'y' cannot be written");
    assert_values(base, 1, 2, 3);
}

static void negative_strides(void **state) {
    (void)state;
    const DLTensor *backwards = view_of(VECTOR(DTYPE_F32, 1, 2, 3, 4), 3, SHAPE(4), STRIDES(-1));
    assert_values(EVALUATE("y = x + arange(4)", T(backwards)), 4);
}

static void infinity_and_nan(void **state) {
    (void)state;
    assert_values(EVALUATE("y = clamp(x, min=1) * 0.1", T(VECTOR(DTYPE_F32, 1, INFINITY))), 0.1F,
                  INFINITY);
    assert_values(
        EVALUATE("z = maximum(x, y)", T(VECTOR(DTYPE_F32, NAN, 1)), T(VECTOR(DTYPE_F32, 1, NAN))),
        NAN, NAN);
    assert_values(EVALUATE("y = x.amax()", T(VECTOR(DTYPE_F32, 1, 2, NAN, 4, 5, 6))), NAN);
    assert_values(EVALUATE("y = softmax(x, -1)",
                           T(tensor_of(DTYPE_F32, SHAPE(3, 512), VALUES(2, -INFINITY)))),
                  1 / 256.0, 0);
}

static void a_constant_row_normalises_to_zero(void **state) {
    (void)state;
    const DLTensor *levels = EVALUATE("y = randn(n, 1) * 5", wick_int(200));
    assert_values(EVALUATE("y = layer_norm(x.expand(-1, 18), [18])", T(levels)), 0);
}

static void denormals_are_kept(void **state) {
    (void)state;
    const DLTensor *tiny = VECTOR(DTYPE_F32, 0x1p-140);
#ifdef __x86_64__
    // Even in a thread that flushes them.
    const unsigned mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode | 0x8040);
#endif
    const DLTensor *half = EVALUATE("y = x * 0.5", T(tiny));
#ifdef __x86_64__
    assert_int_equal(__builtin_ia32_stmxcsr() & 0x8040, 0x8040);
    __builtin_ia32_ldmxcsr(mode);
#endif
    assert_values(half, 0x1p-141);
    assert_values(EVALUATE("y = x * 0.5", T(VECTOR(DTYPE_BF16, 0x1p-130))), 0x1p-131);
}

static void complex_sign(void **state) {
    (void)state;
    assert_values(EVALUATE("y = sgn(x)", T(tensor_of(DTYPE_C64, SHAPE(2), VALUES(1e-30, 0, 0, 0)))),
                  1, 0, 0, 0);
}

static void division(void **state) {
    (void)state;
    assert_values(EVALUATE("z = x % y", T(VECTOR(DTYPE_F32, -0.8)), T(VECTOR(DTYPE_F32, -1.5))),
                  -0.8F);
    assert_values(EVALUATE("z = x // y", T(VECTOR(DTYPE_I64, 1, -1)), T(VECTOR(DTYPE_I64, 2, 2))),
                  0, -1);
    const DLTensor *x = VECTOR(DTYPE_I64, 7, -0x1p63), *y = VECTOR(DTYPE_I64, 2, -1);
    assert_values(EVALUATE("z = x // y", T(x), T(y)), 3, -0x1p63);
    assert_values(EVALUATE("z = x % y", T(x), T(y)), 1, 0);
    assert_values(
        EVALUATE("z = x // y", T(VECTOR(DTYPE_I32, 7, -0x1p31)), T(VECTOR(DTYPE_I32, 2, -1))), 3,
        -0x1p31);
    assert_values(EVALUATE("z = x // y + 0.0", wick_int(INT64_MIN), wick_int(-1)), 0x1p63);
}

static void division_by_zero(void **state) {
    (void)state;
    const DLTensor *x = VECTOR(DTYPE_I64, 7, 8);
    assert_fails(CALL("x += 1 // n", T(x), wick_int(0)), WICK_INVALID, "division by zero");
    // Eager raises on the CPU alone. A worker's error comes with the next wait.
    wick_status status = CALL("x += x // y", T(x), T(VECTOR(DTYPE_I64, 0, 0)));
    if (status == WICK_OK) status = wick_synchronize(device, NULL);
    if (strstr(wick_device_name(device), "cuda"))
        assert_ok(status);
    else
        assert_fails(status, WICK_OUT_OF_RANGE, "divided by zero");
    assert_values(x, 7, 8);
}

static void halves_do_not_overflow_midway(void **state) {
    (void)state;
    const DLTensor *x = VECTOR(DTYPE_F16, 60000);
    assert_values(EVALUATE("y = x + 2 * x * -1", T(x)), -60000);
    assert_values(EVALUATE("y = (2 * x).float()", T(x)), INFINITY);
}

static void none_is_a_value(void **state) {
    (void)state;
    assert_values(EVALUATE("y = clamp(x, None, 6)", T(VECTOR(DTYPE_I64, 7))), 6);
    assert_values(EVALUATE("y = clamp(x, low, high)", wick_int(7), wick_none(), wick_int(6)), 6);
    assert_fails(CALL("y = x * weight", T(VECTOR(DTYPE_F32, 1)), wick_none()), WICK_INVALID,
                 "the input 'weight' is None");
}

static void exponents_that_come_at_run_time(void **state) {
    (void)state;
    const double exponents[] = {2, 3, 0.5, -0.5, -1, 1, 0, -2, 1.5};
    wick_function *power = function_of("y = x ** e");
    const DLTensor *x = VECTOR(DTYPE_F32, 4);
    for (size_t i = 0; i < COUNT_OF(exponents); i++) {
        const DLTensor *got =
            wick_results_get(results_of(power, ARGS(T(x), wick_float(exponents[i]))), 0).tensors;
        assert_true(fabs(values_of(got)[0] / pow(4, exponents[i]) - 1) < 1e-6);
    }
    assert_int_equal(new_compiles(), 1);
}

static void scalar_arithmetic_is_in_double_precision(void **state) {
    (void)state;
    assert_values(EVALUATE("y = x * (1 - beta ** step)", T(VECTOR(DTYPE_F32, 1)),
                           wick_float(1 - 0x1p-40), wick_int(1)),
                  0x1p-40);
}

static void spellings_that_python_reads_its_own_way(void **state) {
    (void)state;
    const DLTensor *x = VECTOR(DTYPE_F32, 1, 3);
    assert_values(EVALUATE("y = x / 2 ** 64 * ~True", T(x)), -0x1p-63, -0x3p-63);
    assert_values(EVALUATE("y = x.var(False)", T(x)), 1);
    assert_values(EVALUATE("y = full_like(x, 0.1) == 0.1", T(x)), 1, 1);
    assert_values(EVALUATE("y = (x > 2).any(dim=())", T(x)), 0, 1);
    assert_fails(CALL("r = z.real; r *= 2", T(tensor_of(DTYPE_C64, SHAPE(1), VALUES(1, 2)))),
                 WICK_UNSUPPORTED, "a view");
    const DLTensor *z = tensor_of(DTYPE_C64, SHAPE(1), VALUES(1, 2));
    assert_values(EVALUATE("r = z.real[:1]; z *= 2; return r * 1", T(z)), 2);
    assert_values(EVALUATE("c = z.conj().imag; z *= 2; return c * 1", T(z)), -8);
    assert_values(EVALUATE("c = conj_physical(z); z *= 2; return c.imag", T(z)), -8);
}

// A GPU's call does not wait, and a program's last act may be to fetch the result.
static void a_bad_index_is_reported_by_the_time_of_the_fetch(void **state) {
    (void)state;
    const DLTensor *y = VECTOR(DTYPE_F32, 0);
    float fetched;
    wick_status status =
        CALL("y = gather(x, 0, i)", T(VECTOR(DTYPE_F32, 1, 2, 3)), T(VECTOR(DTYPE_I64, 9)), T(y));
    if (status == WICK_OK) status = wick_download(device, &fetched, y->data, sizeof fetched, NULL);
    assert_fails(status, WICK_OUT_OF_RANGE, "the index 9 is out of range");
    assert_ok(wick_synchronize(device, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(empty_tensors_launch_nothing),
        TEST(an_empty_tensor_leaves_its_neighbour_right),
        TEST(a_list_of_no_tensors_gives_an_empty_list),
        TEST(reductions_of_nothing),
        TEST(bfloat16_tails),
        TEST(mixed_dtypes_in_one_call),
        TEST(the_stride_of_a_single_element_is_ignored),
        TEST(padded_rows),
        TEST(an_expanded_scalar_after_a_dense_tensor),
        TEST(a_stride_of_zero_is_not_written),
        TEST(negative_strides),
        TEST(infinity_and_nan),
        TEST(a_constant_row_normalises_to_zero),
        TEST(denormals_are_kept),
        TEST(complex_sign),
        TEST(division),
        TEST(division_by_zero),
        TEST(a_bad_index_is_reported_by_the_time_of_the_fetch),
        TEST(halves_do_not_overflow_midway),
        TEST(none_is_a_value),
        TEST(spellings_that_python_reads_its_own_way),
        TEST(exponents_that_come_at_run_time),
        TEST(scalar_arithmetic_is_in_double_precision),
    };
    return RUN_ON_DEVICE(NULL, tests);
}

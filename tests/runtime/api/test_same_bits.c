// The CPU's tiers give the same bits, with any number of threads, where the order of sums matters.
#include "runtime/api/harness.h"

#include <math.h>
#include <stdlib.h>

static wick_device *interpreting, *compiling;

static DLTensor *random_tensor(dtype type, shape size, int64_t below) {
    static uint64_t seed = 1;
    const size_t count = shape_length(&size);
    double *values = harness_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        const uint64_t bits = next_random(&seed);
        values[i] = below ? (double)(bits % below) : ldexp((double)(int64_t)bits, -62);
    }
    return tensor_of(type, size, values, count);
}

#define REALS(...) T(random_tensor(DTYPE_F32, SHAPE(__VA_ARGS__), 0))
#define INDICES(below, ...) T(random_tensor(DTYPE_I64, SHAPE(__VA_ARGS__), below))

static const DLTensor *result_on(wick_device *chosen, size_t threads, const char *formula,
                                 const wick_arg *args, size_t count) {
    device = chosen;
    wick_set_thread_count(threads);
    return wick_results_get(results_of(function_of(formula), args, count), 0).tensors;
}

static void compare(const char *formula, const wick_arg *args, size_t count) {
    const DLTensor *wanted = result_on(interpreting, 1, formula, args, count);
    const DLTensor *found = result_on(compiling, 3, formula, args, count);
    assert_int_equal(length_of(found), length_of(wanted));
    assert_memory_equal(values_of(found), values_of(wanted), length_of(wanted) * sizeof(double));
}

// A row of 251 has eight vectors side by side, then four, two, one and a partial one.
static void rows_at_indices(void **state) {
    (void)state;
    compare("softmax(index_select(x, 0, i), 1)", ARGS(REALS(50, 251), INDICES(50, 300)));
    compare("index_select(x, 0, i).sum(0)", ARGS(REALS(50, 251), INDICES(50, 300)));
    compare("index_add(y, 0, i, x)", ARGS(REALS(40, 251), INDICES(3, 2000), REALS(2000, 251)));
}

static void lanes_with_bounds_of_their_own(void **state) {
    (void)state;
    compare("scatter_reduce(y, 0, i, x, 'mean')",
            ARGS(REALS(3001), INDICES(3001, 70000), REALS(70000)));
    compare("adaptive_avg_pool2d(x, (5, 13))", ARGS(REALS(2, 3, 47, 90)));
}

// The rows are sixteenths, whose sums are exact.
static void check_narrow_rows(dtype type, shape size, int64_t key_count) {
    const int64_t length = size.size[1], width = size.size[2];
    const DLTensor *x = random_tensor(type, size, 1000);
    const DLTensor *keys = random_tensor(DTYPE_I64, SHAPE(length), key_count);
    const DLTensor *y = FILLED(type, SHAPE(size.size[0], key_count, width), 0.5);
    const double *rows = values_of(x), *places = values_of(keys);
    double *sums = values_of(y);
    for (int64_t i = 0; i < shape_length(&size); i++) {
        const int64_t line = i / width / length, key = (int64_t)places[i / width % length];
        sums[(line * key_count + key) * width + i % width] += rows[i] / 16;
    }
    for (size_t threads = 1; threads <= 3; threads += 2)
        assert_array(result_on(interpreting, threads, "index_add(y, 1, i, x / 16)",
                               ARGS(T(y), T(keys), T(x))),
                     sums);
}

// Threads share out the keys of all but the last, whose lines they share.
static void narrow_rows_are_summed_without_a_sort(void **state) {
    (void)state;
    check_narrow_rows(DTYPE_F32, SHAPE(1, 100000, 1), 1001);
    check_narrow_rows(DTYPE_F32, SHAPE(1, 50000, 2), 140000);
    check_narrow_rows(DTYPE_F64, SHAPE(2, 20000, 3), 2);
    check_narrow_rows(DTYPE_F32, SHAPE(50, 3000, 2), 1001);
    compare("index_add(y, 0, i, x)",
            ARGS(REALS(140000, 2), INDICES(140000, 200000), REALS(200000, 2)));
}

// The second has its columns kept beside a pipeline, and the last has places too far apart to pick.
static void places_that_every_row_shares(void **state) {
    (void)state;
    compare("upsample_bilinear2d(x, (23, 77), False)", ARGS(REALS(2, 3, 10, 31)));
    compare("softmax(reflection_pad1d(x, (5, 9)), 2)", ARGS(REALS(2, 19, 71)));
    compare("x * exp(y)", ARGS(REALS(5, 300, 48), REALS(5, 1, 48)));
    compare("gather(x, 2, i.expand(5, 300, 37))", ARGS(REALS(5, 300, 9), INDICES(9, 5, 1, 37)));
    compare("index_select(x, 1, i)", ARGS(REALS(20, 500), INDICES(500, 37)));
}

static void scans(void **state) {
    (void)state;
    compare("softmax(cumsum(x, 1), 1)", ARGS(REALS(70, 1003)));
    compare("cumprod(x, 1) + logcumsumexp(x, 1)", ARGS(REALS(70, 301)));
    compare("cumsum(x, 0)", ARGS(REALS(90, 1003)));
}

static void transposed_operands(void **state) {
    (void)state;
    compare("softmax(x + y.transpose(1, 2), 2)", ARGS(REALS(3, 37, 101), REALS(3, 101, 37)));
    compare("x + y[:, ::2].T", ARGS(REALS(70, 601), REALS(601, 140)));
    compare("(x * y.T).sum(0)", ARGS(REALS(2501, 300), REALS(300, 2501)));
}

static void sums_of_columns_beside_rows(void **state) {
    (void)state;
    compare("h = x * y; c = h.sum(0); d = x - h.sum(1, keepdim=True); return c, d",
            ARGS(REALS(1001, 77), REALS(1001, 77)));
}

static wick_device *open_tier(const char *tier) {
    setenv("WICK_CPU_TIER", tier, true);
    return harness_open("cpu") ? device : NULL;
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(rows_at_indices),
                                       TEST(lanes_with_bounds_of_their_own),
                                       TEST(places_that_every_row_shares),
                                       TEST(narrow_rows_are_summed_without_a_sort),
                                       TEST(scans),
                                       TEST(transposed_operands),
                                       TEST(sums_of_columns_beside_rows)};
    interpreting = open_tier("interpret");
    compiling = open_tier("compile");
    if (!interpreting || !compiling) return EXIT_SKIPPED;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    wick_device_close(interpreting);
    wick_device_close(compiling);
    return failures != 0;
}

// An in-place call acts as if it read all its inputs first, or else it is refused.
#include "runtime/api/generator.h"

#include <stdio.h>

static void updates_that_read_other_elements(void **state) {
    (void)state;
    enum { SIDE = 300 };
    const DLTensor *x = small_integers(DTYPE_F32, SHAPE(SIDE, SIDE), 1);
    const double *before = values_of(x);
    double *expected = harness_alloc(SIDE * SIDE, sizeof *expected);
    for (int i = 0; i < SIDE * SIDE; i++)
        expected[i] = before[i] + before[i % SIDE * SIDE + i / SIDE] - before[i % SIDE];
    assert_ok(CALL("x += x.t() - x[0]", T(x)));
    assert_array(x, expected);
}

static void a_swap(void **state) {
    (void)state;
    const DLTensor *x = FILLED(DTYPE_F32, SHAPE(1000), 1), *y = FILLED(DTYPE_F32, SHAPE(1000), 2);
    assert_ok(CALL("old = x.clone(); x.copy_(y); y.copy_(old)", T(x), T(y)));
    assert_values(x, 2);
    assert_values(y, 1);
}

static void a_small_update_that_a_large_one_reads(void **state) {
    (void)state;
    const DLTensor *x = FILLED(DTYPE_F32, SHAPE(500, 400), 1),
                   *mean = FILLED(DTYPE_F32, SHAPE(400), 3);
    assert_ok(CALL("x += m; m += x.mean(0); x -= 2 * m", T(x), T(mean)));
    assert_values(mean, 7);
    assert_values(x, -10);
}

static void a_view_sees_a_later_update(void **state) {
    (void)state;
    assert_values(EVALUATE("v = x[1:]; x += 1; y = v * 2", T(VECTOR(DTYPE_F32, 1, 2, 3))), 6, 8);
    assert_fails(CALL("v = x[1:]; v += 1", T(VECTOR(DTYPE_F32, 1, 2))), WICK_UNSUPPORTED,
                 "a view cannot be updated");
}

static void one_tensor_may_be_passed_twice(void **state) {
    (void)state;
    const DLTensor *x = tensor_of(DTYPE_F32, SHAPE(2, 2), VALUES(1, 2, 3, 4)),
                   *y = FILLED(DTYPE_F32, SHAPE(2, 2), 10);
    // One binding sees the arguments apart, then together, then apart again.
    wick_function *add = function_of("x += y.t()");
    assert_ok(wick_call(add, ARGS(T(x), T(y)), NULL));
    assert_ok(wick_call(add, ARGS(T(x), T(x)), NULL));
    assert_values(x, 22, 25, 25, 28);
    assert_ok(wick_call(add, ARGS(T(x), T(y)), NULL));
    assert_values(x, 32, 35, 35, 38);
    assert_ok(CALL("y = x - x.amin(1, keepdim=True)", T(x), T(x)));
    assert_values(x, 0, 3);
    assert_ok(CALL("x += 1; y *= 2", T(x), T(x)));
    assert_values(x, 2, 8);
    assert_fails(CALL("x += 1; return x * 2", T(x), T(x)), WICK_INVALID, "both are written");
}

static void a_partial_overlap_is_refused(void **state) {
    (void)state;
    const DLTensor *base = VECTOR(DTYPE_F32, 1, 2, 3, 4, 5, 6);
    const DLTensor *low = view_of(base, 0, SHAPE(3), NULL),
                   *middle = view_of(base, 2, SHAPE(3), NULL),
                   *high = view_of(base, 3, SHAPE(3), NULL);
    wick_function *add = function_of("x += y");
    assert_ok(wick_call(add, ARGS(T(low), T(high)), NULL));
    assert_fails(wick_call(add, ARGS(T(low), T(middle)), NULL), WICK_INVALID,
                 "'x' is written, but overlaps 'y'");
    const DLTensor twice[] = {*low, *low};
    assert_fails(CALL("x += 1", wick_tensors(twice, 2)), WICK_INVALID, "at position");
    assert_values(base, 5, 7, 9, 4, 5, 6);
    assert_values(EVALUATE("z = x + y", T(low), T(middle)), 14, 11, 14);
}

static void interleaved_views_do_not_overlap(void **state) {
    (void)state;
    const DLTensor *base = tensor_of(DTYPE_F32, SHAPE(3, 4), VALUES(1, 2, 3, 4));
    assert_ok(CALL("x += y", T(view_of(base, 0, SHAPE(3, 2), STRIDES(4, 1))),
                   T(view_of(base, 2, SHAPE(3, 2), STRIDES(4, 1)))));
    assert_values(base, 4, 6, 3, 4);
    assert_fails(CALL("x += y", T(view_of(base, 0, SHAPE(2, 2), STRIDES(4, 1))),
                      T(view_of(base, 3, SHAPE(2, 2), STRIDES(4, 1)))),
                 WICK_INVALID, "overlaps");
}

// Each changes only part of `x` or `y`, which have one shape. `i` names some of their rows.
static const char *const partial_updates[] = {
    "x.index_copy_(0, i, y[i] + 1)",
    "x.index_add_(0, i, x[i.flip(0)])",
    "x.index_add_(0, i, y[i]); y.index_copy_(0, i + 1, x[i + 2])",
    "old = x[i]; x.index_copy_(0, i, y[i]); y.index_copy_(0, i, old)",
    "x.index_fill_(0, x[i, 0].long() + 3, 7); y += x",
    "x.index_fill_(0, y[i, 0].long() + 3, 7); y.index_fill_(0, x[i, 1].long() + 3, 5)",
    "x.index_put_([i, i % 5], y[i].amax(1), True); x.index_copy_(0, i[:1], y[:1])",
    "x.scatter_reduce_(0, (i[:, None] + arange(4)) % 400, y[i], 'amax')",
    "x.index_copy_(0, i, y[i] - x.amax(0))",
    "x.copy_(slice_scatter(x, x[2:12] + y[i[:1]], 0, 1, 11))",
    "x.copy_(select_scatter(x, y[:, 0], 1, 3)); y.copy_(select_scatter(y, x[7], 0, 0))",
};

enum { ROWS = 400, COLUMNS = 20 };

static const DLTensor *rows_to_update(int64_t count) {
    double *rows = harness_alloc(count, sizeof *rows);
    for (int64_t k = 0; k < count; k++) rows[k] = (double)(k * k * 37 % 91);
    rows[count - 1] = rows[0];
    return tensor_of(DTYPE_I64, SHAPE(count), rows, count);
}

static void check_against_copies(const char *update, dtype type, int64_t count,
                                 const int64_t *strides) {
    const DLTensor *x =
        view_of(small_integers(type, SHAPE(ROWS * COLUMNS), 1), 0, SHAPE(ROWS, COLUMNS), strides);
    const DLTensor *y = small_integers(type, SHAPE(ROWS, COLUMNS), 2), *i = rows_to_update(count);
    char formula[256];
    snprintf(formula, sizeof formula,
             "first = (x, y, i); x = x.clone(); y = y.clone(); %s; return x, y", update);
    const wick_results *copies = results_of(function_of(formula), ARGS(T(x), T(y), T(i)));
    snprintf(formula, sizeof formula, "first = (x, y, i); %s; return i + 0", update);
    results_of(function_of(formula), ARGS(T(x), T(y), T(i)));
    assert_array(x, values_of(wick_results_get(copies, 0).tensors));
    assert_array(y, values_of(wick_results_get(copies, 1).tensors));
}

// A copy is written whole, by a gather, so it shares no store with the update.
static void an_update_of_a_part_equals_that_of_a_copy(void **state) {
    const size_t count = random_case_count(device_compiles() ? 1 : COUNT_OF(partial_updates));
    for (size_t i = 0; i < count && i < COUNT_OF(partial_updates); i++, harness_free(state)) {
        const bool is_even = i % 2 == 0;
        check_against_copies(partial_updates[i], is_even ? DTYPE_F32 : DTYPE_I64, is_even ? 3 : 90,
                             STRIDES(COLUMNS, 1));
        check_against_copies(partial_updates[i], DTYPE_BF16, is_even ? 90 : 12, STRIDES(1, ROWS));
    }
}

static void a_lone_bad_index_cancels_every_update(void **state) {
    (void)state;
    const DLTensor *x = VECTOR(DTYPE_F32, 1, 2, 3, 4, 5), *y = VECTOR(DTYPE_F32, 7, 8, 9);
    const DLTensor *i = VECTOR(DTYPE_I64, 4);
    wick_function *step = function_of("x.index_fill_(0, i, 0); y += 1; i += 1");
    assert_ok(wick_call(step, ARGS(T(x), T(i), T(y)), NULL));
    wick_status status = wick_call(step, ARGS(T(x), T(i), T(y)), NULL);
    if (status == WICK_OK) status = wick_synchronize(device, NULL);
    assert_fails(status, WICK_OUT_OF_RANGE, "the index 5");
    assert_values(x, 1, 2, 3, 4, 0);
    assert_values(y, 8, 9, 10);
    assert_values(i, 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_lone_bad_index_cancels_every_update),
        TEST(an_update_of_a_part_equals_that_of_a_copy),
        TEST(updates_that_read_other_elements),
        TEST(a_swap),
        TEST(a_small_update_that_a_large_one_reads),
        TEST(a_view_sees_a_later_update),
        TEST(one_tensor_may_be_passed_twice),
        TEST(a_partial_overlap_is_refused),
        TEST(interleaved_views_do_not_overlap),
    };
    return RUN_ON_DEVICE(NULL, tests);
}

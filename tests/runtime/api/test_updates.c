// An in-place call acts as if it read all its inputs first, or else it is refused.
#include "runtime/api/harness.h"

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

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(updates_that_read_other_elements),      TEST(a_swap),
        TEST(a_small_update_that_a_large_one_reads), TEST(a_view_sees_a_later_update),
        TEST(one_tensor_may_be_passed_twice),        TEST(a_partial_overlap_is_refused),
        TEST(interleaved_views_do_not_overlap),
    };
    return RUN_ON_DEVICE(NULL, tests);
}

// Operands whose fastest axis is short, and rows that pass through several loops.
#include "runtime/api/harness.h"

static void check_members(dtype type, int64_t members, int64_t length) {
    const shape planes = SHAPE(3, members, length);
    const int64_t *interleaved = STRIDES(members * length, 1, members);
    const DLTensor *x = view_of(small_integers(type, planes, 1), 0, planes, interleaved),
                   *y = small_integers(type, planes, 2);
    double *sums = values_of(x);
    const double *others = values_of(y);
    for (int64_t i = 0; i < length_of(x); i++) sums[i] += others[i];
    assert_array(EVALUATE("z = y + x", T(y), T(x)), sums);
    assert_ok(CALL("x += y", T(x), T(y)));
    assert_array(x, sums);
    assert_ok(CALL("x.copy_(y)", T(x), T(y)));
    assert_array(x, others);
}

static void any_number_of_members_of_any_width(void **state) {
    static const dtype types[] = {DTYPE_I8, DTYPE_BF16, DTYPE_F32, DTYPE_F64};
    for (int64_t members = 2; members <= 9; members++) {
        check_members(types[members % 4], members, 83);
        if (members < 6) check_members(types[(members + 1) % 4], members, 128);
        harness_free(state);
    }
}

// Whole vectors would write over the strand that is left out.
static void members_with_a_gap_leave_it_alone(void **state) {
    (void)state;
    const DLTensor *pixels = FILLED(DTYPE_F32, SHAPE(70, 3), 7),
                   *two = view_of(pixels, 0, SHAPE(2, 70), STRIDES(1, 3));
    assert_ok(CALL("x.copy_(y)", T(two), T(FILLED(DTYPE_F32, SHAPE(2, 70), 1))));
    assert_values(pixels, 1, 1, 7);
}

// `first` takes the rows off their alignment, and so does a `pitch` that is odd.
static void check_rotation(dtype type, int64_t rows, int64_t pairs, int64_t first, int64_t pitch) {
    const shape size = SHAPE(rows, 2 * pairs);
    const DLTensor *x = view_of(small_integers(type, SHAPE(first + rows * pitch), 1), first, size,
                                STRIDES(pitch, 1));
    const DLTensor *w = small_integers(type, SHAPE(2 * pairs), 2);
    const double *old = values_of(x), *weights = values_of(w);
    double *wanted = values_of(x);
    for (int64_t i = 0; i < length_of(x); i++)
        wanted[i] = old[i] + (i % 2 ? old[i - 1] : -old[i + 1]) + weights[i % (2 * pairs)];
#define TURNED "stack([-x[:, 1::2], x[:, ::2]], -1).flatten(-2)"
    assert_array(EVALUATE("y = x + " TURNED " + w", T(x), T(w)), wanted);
    assert_ok(CALL("x += " TURNED " + w", T(x), T(w)));
#undef TURNED
    assert_array(x, wanted);
}

static void neighbours_change_places(void **state) {
    static const dtype types[] = {DTYPE_I8, DTYPE_F16, DTYPE_F32, DTYPE_F64};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        check_rotation(types[i], 40, 32, 0, 64);
        check_rotation(types[i], 1, 1031, 0, 2062);
        check_rotation(types[i], 5, 34, 2 * (int64_t)i, 70);
        check_rotation(types[i], 5, 32, i % 2, 65 - i % 2);
        harness_free(state);
    }
}

// It is large enough for the output to go past the cache.
static void two_short_axes_make_one_weave(void **state) {
    (void)state;
    const DLTensor *x = tensor_of(DTYPE_F32, SHAPE(2, 1 << 20), VALUES(1, 2));
    assert_values(EVALUATE("y = (x.t().reshape(-1, 1) * w).contiguous()", T(x),
                           T(VECTOR(DTYPE_F32, 1, 10, 100))),
                  1, 10, 100, 1, 10, 100, 2, 20, 200, 2, 20, 200);
}

// `h` is needed two loops after it is made, and each row is several strips that end mid-vector.
static void values_outlast_the_rows_that_follow_them(void **state) {
    (void)state;
    const int64_t rows = 7, length = 3 * 85;
    const DLTensor *x = view_of(small_integers(DTYPE_F32, SHAPE(rows, 3, 90), 1), 0,
                                SHAPE(rows, 3, 85), STRIDES(270, 90, 1));
    double *wanted = values_of(x);
    for (double *row = wanted; row < wanted + rows * length; row += length) {
        double sum = 0, excess = 0;
        for (int64_t i = 0; i < length; i++) sum += row[i] *= 2;
        for (int64_t i = 0; i < length; i++) excess += row[i] - sum;
        for (int64_t i = 0; i < length; i++) row[i] += excess + sum;
    }
    assert_array(EVALUATE("h = x * 2; s = h.sum((1, 2), keepdim=True);"
                          "y = h + (h - s).sum((1, 2), keepdim=True) + s",
                          T(x)),
                 wanted);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(any_number_of_members_of_any_width),
        TEST(members_with_a_gap_leave_it_alone),
        TEST(neighbours_change_places),
        TEST(two_short_axes_make_one_weave),
        TEST(values_outlast_the_rows_that_follow_them),
    };
    return RUN_ON_DEVICE(NULL, tests);
}

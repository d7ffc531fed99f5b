// Scans of whole numbers, which are exact in any order, in each way that a device shares them out.
#include "runtime/api/harness.h"

// `size` is [before, count, after].
static void check_scans(shape size) {
    const DLTensor *x = small_integers(DTYPE_F32, size, 1);
    const int64_t count = size.size[1], after = size.size[2], length = length_of(x);
    const double *values = values_of(x);
    double *sums = harness_alloc(length, sizeof *sums);
    double *peaks = harness_alloc(length, sizeof *peaks);
    double *places = harness_alloc(length, sizeof *places);
    for (int64_t i = 0; i < length; i++) {
        const int64_t place = i / after % count;
        sums[i] = values[i] + (place ? sums[i - after] : 0);
        const bool is_peak = place == 0 || sums[i] >= peaks[i - after];
        peaks[i] = is_peak ? sums[i] : peaks[i - after];
        places[i] = is_peak ? (double)place : places[i - after];
    }
    wick_function *scans = function_of("s = cumsum(x, 1); m, i = cummax(s, 1); return s, m, i");
    const wick_results *results = results_of(scans, ARGS(T(x)));
    assert_array(wick_results_get(results, 0).tensors, sums);
    assert_array(wick_results_get(results, 1).tensors, peaks);
    assert_array(wick_results_get(results, 2).tensors, places);
}

static void along_rows(void **state) {
    (void)state;
    check_scans(SHAPE(300, 5, 1));
    check_scans(SHAPE(3, 3000, 1));
    check_scans(SHAPE(2, 20001, 1));
}

static void down_columns(void **state) {
    (void)state;
    check_scans(SHAPE(2, 7, 300));
    check_scans(SHAPE(3, 700, 12));
}

static void in_parts_with_a_tail(void **state) {
    (void)state;
    check_scans(SHAPE(1, 10007, 2));
}

// Whole vectors are turned round if they are aligned, and otherwise go a lane at a time.
static void flipped_rows(void **state) {
    (void)state;
    enum { ROWS = 3, LENGTH = 40, PITCH = 48 };
    const dtype types[] = {DTYPE_BF16, DTYPE_F32};
    for (int i = 0; i < 4; i++) {
        const DLTensor *x = view_of(small_integers(types[i % 2], SHAPE(ROWS, PITCH), 1), i / 2,
                                    SHAPE(ROWS, LENGTH), STRIDES(PITCH, 1));
        const double *values = values_of(x);
        double sums[ROWS * LENGTH], flipped[ROWS * LENGTH];
        for (int at = ROWS * LENGTH - 1; at >= 0; at--) {
            const int after = LENGTH - 1 - at % LENGTH;
            sums[at] = values[at] + (after ? sums[at + 1] : 0);
            flipped[at] = values[at - at % LENGTH + after];
        }
        assert_array(EVALUATE("x.flip(1).cumsum(1).flip(1)", T(x)), sums);
        assert_array(EVALUATE("x.flip(1)", T(x)), flipped);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(along_rows), TEST(down_columns),
                                       TEST(in_parts_with_a_tail), TEST(flipped_rows)};
    return RUN_ON_DEVICE(NULL, tests);
}

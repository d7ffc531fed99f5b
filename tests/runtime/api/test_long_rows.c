// Rows that start anywhere in a vector, and rows whose columns are summed too.
#include "runtime/api/harness.h"

#include <math.h>

enum { ROWS = 9 };

// `first` takes the tensor itself off its alignment, and `pitch` sets the rows apart.
static const DLTensor *matrix(dtype type, int64_t length, int64_t first, int64_t pitch) {
    return view_of(small_integers(type, SHAPE(first + ROWS * pitch), 1), first, SHAPE(ROWS, length),
                   STRIDES(pitch, 1));
}

static void check_rows(dtype type, int64_t length, int64_t first, int64_t pitch) {
    const DLTensor *x = matrix(type, length, first, pitch);
    const DLTensor *of_row = small_integers(type, SHAPE(ROWS, 1), 2);
    const DLTensor *of_column = small_integers(type, SHAPE(length), 3);
    const double *old = values_of(x), *a = values_of(of_row), *b = values_of(of_column);
    double *wanted = values_of(x), sums[ROWS] = {0};
    for (int64_t i = 0; i < length_of(x); i++) {
        wanted[i] = old[i] * a[i / length] + b[i % length];
        sums[i / length] += wanted[i] + (double)(i % length % 2);
    }
    assert_array(EVALUATE("y = x * a + b", T(x), T(of_row), T(of_column)), wanted);
    assert_array(EVALUATE("y = (x.float() * a + b + arange(x.shape[1]) % 2).sum(1)", T(x),
                          T(of_row), T(of_column)),
                 sums);
    assert_array(
        EVALUATE("y = x * a[arange(x.shape[0]).clamp(min=0)] + b", T(x), T(of_row), T(of_column)),
        wanted);
    // An element that was taken twice would be updated twice.
    assert_ok(CALL("x.copy_(x * a + b)", T(x), T(of_row), T(of_column)));
    assert_array(x, wanted);
}

static void each_element_of_an_odd_row_is_taken_once(void **state) {
    static const int64_t cases[][3] = {
        {16385, 0, 16385}, {20483, 0, 20483}, {16390, 0, 16392}, {16391, 3, 16391}};
    for (size_t i = 0; i < COUNT_OF(cases); i++, harness_free(state))
        check_rows(DTYPE_BF16, cases[i][0], cases[i][1], cases[i][2]);
    check_rows(DTYPE_F32, 16387, 0, 16389);
}

static void so_is_each_of_a_row_in_parts(void **state) {
    (void)state;
    check_rows(DTYPE_F16, 81921, 0, 81921);
}

// The largest value of each row is at another place near one of its ends.
static void a_softmax_of_odd_rows(void **state) {
    (void)state;
    enum { LENGTH = 16387, COUNT = ROWS * LENGTH };
    double *logits = values_of(small_integers(DTYPE_BF16, SHAPE(COUNT), 1));
    for (int row = 0; row < ROWS; row++) {
        logits[row * LENGTH + (row % 2 ? row / 2 : LENGTH - 1 - row / 2)] = 8;
        logits[row * LENGTH + 100] = -INFINITY;
    }
    const double *found =
        values_of(EVALUATE("y = log_softmax(x.float(), 1)",
                           T(tensor_of(DTYPE_BF16, SHAPE(ROWS, LENGTH), logits, COUNT))));
    for (int first = 0; first < COUNT; first += LENGTH) {
        double mass = 0;
        for (int i = first; i < first + LENGTH; i++) mass += exp(logits[i]);
        for (int i = first; i < first + LENGTH; i++) {
            const double wanted = logits[i] - log(mass);
            if (found[i] != wanted && !(fabs(found[i] - wanted) < 2e-6))
                fail_msg("element %d is %.9g, not %.9g", i, found[i], wanted);
        }
    }
}

static void check_band(dtype type, int64_t rows, int64_t length, int64_t first, bool is_across) {
    const shape size = SHAPE(rows, length);
    const DLTensor *x = view_of(small_integers(type, SHAPE(first + rows * length), 1), first, size,
                                is_across ? STRIDES(1, rows) : STRIDES(length, 1));
    const DLTensor *of_row = small_integers(DTYPE_F32, SHAPE(rows, 1), 2);
    const DLTensor *of_column = small_integers(type, SHAPE(length), 3);
    const double *old = values_of(x), *a = values_of(of_row), *b = values_of(of_column);
    double *wanted = values_of(x), *columns = harness_alloc(length, sizeof *columns);
    for (int64_t row = 0; row < rows; row++) {
        double sum = 0;
        for (int64_t i = 0; i < length; i++) sum += old[row * length + i] * b[i];
        for (int64_t i = 0; i < length; i++) {
            wanted[row * length + i] += sum;
            columns[i] += old[row * length + i] * a[row];
        }
    }
    const wick_results *found = results_of(
        function_of("h = x.float(); return (h * a).sum(0), z + h + (h * b).sum(1, keepdim=True)"),
        ARGS(T(x), T(of_row), T(FILLED(type, size, 0)), T(of_column)));
    assert_array(wick_results_get(found, 0).tensors, columns);
    assert_array(wick_results_get(found, 1).tensors, wanted);
}

// No count of rows fills its last band.
static void rows_and_columns_are_summed_together(void **state) {
    static const int64_t cases[][3] = {{1373, 768, 0}, {1027, 1027, 0}, {1027, 2560, 1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++, harness_free(state))
        check_band(DTYPE_BF16, cases[i][0], cases[i][1], cases[i][2], false);
    check_band(DTYPE_BF16, 11000, 96, 0, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_element_of_an_odd_row_is_taken_once),
        TEST(so_is_each_of_a_row_in_parts),
        TEST(a_softmax_of_odd_rows),
        TEST(rows_and_columns_are_summed_together),
    };
    return RUN_ON_DEVICE(NULL, tests);
}

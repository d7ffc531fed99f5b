// Work whose operands lie across each other in memory, and sums down columns. Most values are
// small whole numbers, whose sums are exact in any order.
#include "runtime/api/harness.h"

#include <math.h>

// A tensor of shape [batch, rows, columns] whose rows are fastest, starting `offset` into its
// memory.
static DLTensor *transposed(dtype type, shape size, int64_t offset, uint64_t seed) {
    const DLTensor *memory = small_integers(type, SHAPE(shape_length(&size) + offset), seed);
    return view_of(memory, offset, size, STRIDES(size.size[1] * size.size[2], 1, size.size[1]));
}

static const DLTensor *result(const wick_results *all, size_t index) {
    return wick_results_get(all, index).tensors;
}

static void check_transposing(dtype type, shape size, int64_t offset) {
    const DLTensor *x = transposed(type, size, offset, 1), *y = small_integers(type, size, 2);
    double *sums = values_of(x);
    const double *others = values_of(y);
    for (int64_t i = 0; i < length_of(x); i++) sums[i] += others[i];
    assert_ok(CALL("y += x", T(y), T(x)));
    assert_array(y, sums);
    assert_ok(CALL("x.copy_(y)", T(x), T(y)));
    assert_array(x, sums);
}

static void transposes_of_any_size_and_width(void **state) {
    const struct {
        dtype type;
        shape size;
    } cases[] = {
        {DTYPE_BF16, SHAPE(2, 72, 136)}, {DTYPE_BF16, SHAPE(3, 49, 96)},
        {DTYPE_F32, SHAPE(1, 67, 131)},  {DTYPE_F32, SHAPE(5, 3, 700)},
        {DTYPE_I8, SHAPE(1, 80, 200)},   {DTYPE_I8, SHAPE(3, 1000, 2)},
        {DTYPE_F64, SHAPE(2, 70, 66)},   {DTYPE_F16, SHAPE(301, 4, 6)},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++, harness_free(state)) {
        check_transposing(cases[i].type, cases[i].size, 0);
        check_transposing(cases[i].type, cases[i].size, 1);
    }
}

// The gaps between the rows keep what they had.
static void a_transposed_store_stays_within_its_view(void **state) {
    (void)state;
    const DLTensor *memory = FILLED(DTYPE_F32, SHAPE(100, 72), 7);
    const DLTensor *x = view_of(memory, 0, SHAPE(68, 100), STRIDES(1, 72));
    assert_ok(CALL("x.copy_(y + y * w)", T(x), T(FILLED(DTYPE_F32, SHAPE(68, 100), 1)),
                   T(FILLED(DTYPE_F32, SHAPE(68, 100), 2))));
    double row[72];
    for (int i = 0; i < 72; i++) row[i] = i < 68 ? 3 : 7;
    expect_values(memory, row, COUNT_OF(row), __FILE__, __LINE__);
}

// Updates `x` to its product with `y`, less the largest of that in its row, and sums the columns.
static void check_reductions(dtype type, shape size) {
    const int64_t rows = size.size[0] * size.size[1], length = size.size[2];
    const DLTensor *x = transposed(type, size, 0, 1), *y = small_integers(type, size, 2);
    double *wanted = values_of(x), *sums = harness_alloc(length, sizeof *sums);
    const double *others = values_of(y);
    for (int64_t row = 0; row < rows; row++) {
        double *own = wanted + row * length, largest = -9;
        for (int64_t i = 0; i < length; i++) {
            own[i] *= others[row * length + i];
            sums[i] += own[i];
            if (i % 5 == 0 && own[i] > largest) largest = own[i];
        }
        for (int64_t i = 0; i < length; i++) own[i] -= largest;
    }
    const DLTensor *counts = tensor_of(DTYPE_BOOL, SHAPE(length), VALUES(1, 0, 0, 0, 0));
    assert_array(EVALUATE("s = (x * y).float().sum((0, 1))", T(x), T(y)), sums);
    assert_ok(CALL("h = x * y; x.copy_(h - where(c, h, -9).amax(-1, keepdim=True))", T(x), T(y),
                   T(counts)));
    assert_array(x, wanted);
}

static void transposed_operands_under_reductions(void **state) {
    check_reductions(DTYPE_BF16, SHAPE(3, 20, 96));
    check_reductions(DTYPE_BF16, SHAPE(1, 49, 760));
    harness_free(state);
    check_reductions(DTYPE_F32, SHAPE(2, 12, 1500));
    check_reductions(DTYPE_F32, SHAPE(3, 900, 35));
    harness_free(state);
    check_reductions(DTYPE_F64, SHAPE(1, 18, 2500));
}

// A batch norm's shape: results for each channel, and work on every pixel that needs them.
static void check_channels(dtype type, int64_t pixels, int64_t channels) {
    const DLTensor *x = small_integers(type, SHAPE(pixels, channels), 1);
    const DLTensor *w = small_integers(DTYPE_F32, SHAPE(channels), 2);
    double *wanted = values_of(x);
    const double *weights = values_of(w);
    double *sums = harness_alloc(channels, sizeof *sums);
    double *squares = harness_alloc(channels, sizeof *squares);
    for (int64_t i = 0; i < length_of(x); i++) {
        sums[i % channels] += wanted[i];
        squares[i % channels] += wanted[i] * wanted[i];
    }
    for (int64_t i = 0; i < length_of(x); i++)
        wanted[i] =
            (wanted[i] - sums[i % channels]) * weights[i % channels] + squares[i % channels];
    const wick_results *all = results_of(
        function_of(
            "h = x.float(); s = h.sum(0); q = (h * h).sum(0); return (h - s) * w + q, s, q"),
        ARGS(T(x), T(w)));
    assert_array(result(all, 0), wanted);
    assert_array(result(all, 1), sums);
    assert_array(result(all, 2), squares);
}

static void any_number_of_channels(void **state) {
    static const int64_t channels[] = {8, 24, 40, 72, 264};
    for (size_t i = 0; i < COUNT_OF(channels); i++, harness_free(state)) {
        check_channels(DTYPE_BF16, 300, channels[i]);
        check_channels(DTYPE_BF16, 2100 + 40000 / channels[i], channels[i]);
    }
    check_channels(DTYPE_F32, 5000, 7);
    check_channels(DTYPE_F32, 20, 600);
}

// The second piece of the `cat` has the loops of the first, and nothing to reduce.
static void an_update_beside_column_sums_happens_once(void **state) {
    (void)state;
    const DLTensor *v = FILLED(DTYPE_F32, SHAPE(128), 1);
    assert_ok(CALL("v += cat([x.sum(0), y[0]])", T(v), T(FILLED(DTYPE_F32, SHAPE(900, 64), 1)),
                   T(FILLED(DTYPE_F32, SHAPE(900, 64), 900))));
    assert_values(v, 901);
}

// A norm's backward: a sum of each row, and sums of the columns before and after it is used.
static void check_rows_and_columns(const DLTensor *x, const DLTensor *g) {
    const int64_t length = x->shape[2], rows = length_of(x) / length;
    double *wanted = values_of(g);
    const double *factors = values_of(x);
    double *before = harness_alloc(length, sizeof *before);
    double *after = harness_alloc(length, sizeof *after);
    for (int64_t row = 0; row < rows; row++) {
        double *own = wanted + row * length, sum = 0;
        for (int64_t i = 0; i < length; i++) {
            sum += own[i] * factors[row * length + i];
            before[i] += own[i] * factors[row * length + i];
        }
        for (int64_t i = 0; i < length; i++) {
            own[i] -= sum;
            after[i] += own[i];
        }
    }
    const wick_results *all =
        results_of(function_of("h = g.float() * x; d = g - h.sum(-1, keepdim=True);"
                               "return d, h.sum((0, 1)), d.sum((0, 1))"),
                   ARGS(T(g), T(x)));
    assert_array(result(all, 0), wanted);
    assert_array(result(all, 1), before);
    assert_array(result(all, 2), after);
}

static void rows_and_columns_in_one_pass(void **state) {
    const shape sizes[] = {SHAPE(1, 11003, 96), SHAPE(7, 196, 768), SHAPE(1, 1027, 1025)};
    for (size_t i = 0; i < COUNT_OF(sizes); i++, harness_free(state))
        check_rows_and_columns(small_integers(DTYPE_BF16, sizes[i], 1),
                               small_integers(DTYPE_BF16, sizes[i], 2));
    // Long rows pass through shared memory, whether or not they are aligned.
    const shape staged = SHAPE(1, 1029, 2056);
    const DLTensor *memory = small_integers(DTYPE_BF16, SHAPE(shape_length(&staged) + 1), 1);
    for (int64_t offset = 0; offset < 2; offset++)
        check_rows_and_columns(view_of(memory, offset, staged, STRIDES(0, 2056, 1)),
                               small_integers(DTYPE_BF16, staged, 2));
    check_rows_and_columns(transposed(DTYPE_BF16, sizes[1], 0, 1),
                           small_integers(DTYPE_F32, sizes[1], 2));
}

static void expect_close(double found, double wanted) {
    if (!(found == wanted || (isnan(found) && isnan(wanted)) ||
          fabs(found - wanted) <= 1e-5 * fabs(wanted) + 1e-7))
        fail_msg("%.9g is not %.9g", found, wanted);
}

// Channels-last, with each channel about a mean of its own, far from 0.
static void check_groups(dtype type, int64_t members) {
    enum { BATCH = 2, GROUPS = 6, PIXELS = 150 };
    const int64_t channels = GROUPS * members;
    const shape stored = SHAPE(BATCH, PIXELS, channels);
    double *values = values_of(small_integers(type, stored, 1));
    for (int64_t i = 0; i < shape_length(&stored); i++)
        values[i] += (double)(100 + i % channels % 3);
    const DLTensor *x = view_of(tensor_of(type, stored, values, shape_length(&stored)), 0,
                                SHAPE(BATCH, GROUPS, members, PIXELS),
                                STRIDES(PIXELS * channels, members, 1, channels));
    const wick_results *all = results_of(
        function_of("v, m = var_mean(x.float(), (2, 3)); return v, m, x.float().sum((2, 3))"),
        ARGS(T(x)));
    const double *row = values_of(x), count = (double)(members * PIXELS);
    for (int group = 0; group < BATCH * GROUPS; group++, row += members * PIXELS) {
        double sum = 0, squares = 0;
        for (int64_t i = 0; i < members * PIXELS; i++) {
            sum += row[i];
            squares += row[i] * row[i];
        }
        expect_close(values_of(result(all, 0))[group], (squares - sum * sum / count) / (count - 1));
        expect_close(values_of(result(all, 1))[group], sum / count);
        expect_close(values_of(result(all, 2))[group], sum);
    }
}

static void groups_of_channels(void **state) {
    (void)state;
    check_groups(DTYPE_BF16, 4);
    check_groups(DTYPE_F32, 10);
}

// Each row but the first starts with many -inf. Then come one that has nothing else, one with inf,
// and one with NaN.
static void softmax_of_long_rows(void **state) {
    (void)state;
    enum { ROWS = 5, LENGTH = 20004 };
    double *values = values_of(small_integers(DTYPE_F32, SHAPE(ROWS, LENGTH), 1));
    for (int i = 0; i < ROWS * LENGTH; i++) {
        const int row = i / LENGTH, at = i % LENGTH;
        const bool is_masked = row == 2 || (row > 0 && at < 9000);
        values[i] = is_masked ? -INFINITY : values[i] + at * 0.015625;
    }
    values[3 * LENGTH + 9999] = INFINITY;
    values[4 * LENGTH + 5] = NAN;
    const double *found = values_of(
        EVALUATE("s = exp(x - x.amax(1, keepdim=True)).sum(1)",
                 T(tensor_of(DTYPE_F32, SHAPE(ROWS, LENGTH), values, (size_t)ROWS * LENGTH))));
    for (int row = 0; row < ROWS; row++, values += LENGTH) {
        double largest = -INFINITY, sum = 0;
        for (int i = 0; i < LENGTH; i++) largest = fmax(largest, values[i]);
        for (int i = 0; i < LENGTH; i++) sum += exp(values[i] - largest);
        expect_close(found[row], sum);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(transposes_of_any_size_and_width),
        TEST(a_transposed_store_stays_within_its_view),
        TEST(transposed_operands_under_reductions),
        TEST(any_number_of_channels),
        TEST(an_update_beside_column_sums_happens_once),
        TEST(rows_and_columns_in_one_pass),
        TEST(groups_of_channels),
        TEST(softmax_of_long_rows),
    };
    return RUN_ON_DEVICE(NULL, tests);
}

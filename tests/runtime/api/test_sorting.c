// The sort behind scatters, at the lengths where its routines change their ways.
#include "runtime/api/harness.h"

#include <math.h>

// The higher the power, the more of the keys are small.
static double *random_keys(int64_t length, int64_t count, double power) {
    static uint64_t seed = 1;
    double *keys = harness_alloc(length, sizeof *keys);
    for (int64_t i = 0; i < length; i++)
        keys[i] = floor((double)count * pow(ldexp((double)(next_random(&seed) >> 11), -53), power));
    return keys;
}

static void check_segments(int64_t length, int64_t count, double power) {
    const double *keys = random_keys(length, count, power);
    double *wanted = harness_alloc(length + count + 1, sizeof *wanted), *starts = wanted + length;
    for (int64_t i = 0; i < length; i++) starts[(int64_t)keys[i] + 1]++;
    for (int64_t key = 0; key < count; key++) starts[key + 1] += starts[key];
    int64_t *seen = harness_alloc(count, sizeof *seen);
    for (int64_t i = 0; i < length; i++) {
        const int64_t key = (int64_t)keys[i];
        wanted[(int64_t)starts[key] + seen[key]++] = (double)i;
    }
    const DLTensor *given = tensor_of(DTYPE_I64, SHAPE(length), keys, length);
    assert_array(EVALUATE("segments(i, count)", T(given), wick_int(count)), wanted);
}

static void one_tile(void **state) {
    (void)state;
    check_segments(1, 300, 1);
    check_segments(4096, 3000, 9);
}

static void few_tiles(void **state) {
    (void)state;
    check_segments(4097, 1, 1);
    check_segments(40000, 5000, 16);
    check_segments(70000, 500, 1);
}

// So many that their counts are summed in a launch of their own.
static void many_tiles(void **state) {
    (void)state;
    const bool is_gpu = wick_device_dlpack(device).device_type == kDLCUDA;
    check_segments(is_gpu ? 530000 : 1100000, is_gpu ? 511 : 2047, 3);
}

// Each line has keys of its own, and the last tile has fewer lines than the others.
static void short_lines_are_sorted_apart(void **state) {
    (void)state;
    enum { LINES = 130, LENGTH = 300, PLACES = 77, ALL = LINES * LENGTH };
    const double *keys = random_keys(ALL, PLACES, 2);
    const DLTensor *x = small_integers(DTYPE_I32, SHAPE(LINES, LENGTH), 1);
    const DLTensor *y = small_integers(DTYPE_I32, SHAPE(LINES, PLACES), 2);
    const double *terms = values_of(x);
    double *sums = values_of(y), *lasts = values_of(y);
    for (int64_t i = 0; i < ALL; i++) {
        const int64_t place = i / LENGTH * PLACES + (int64_t)keys[i];
        sums[place] += terms[i];
        lasts[place] = terms[i];
    }
    const DLTensor *index = tensor_of(DTYPE_I64, SHAPE(LINES, LENGTH), keys, ALL);
    assert_array(EVALUATE("y.scatter_add(1, i, x)", T(y), T(index), T(x)), sums);
    assert_array(EVALUATE("y.scatter(1, i, x)", T(y), T(index), T(x)), lasts);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(one_tile), TEST(few_tiles), TEST(many_tiles),
                                       TEST(short_lines_are_sorted_apart)};
    return RUN_ON_DEVICE(NULL, tests);
}

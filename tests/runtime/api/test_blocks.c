// Work on blocks, which is one launch for tensors of any lengths.
#include "runtime/api/harness.h"

#include <math.h>

enum { BLOCK = 64 };

static const char rescale[] =
    "skip_if(flag); y = x + block_expand(s, x) + memory_order(x) % 5; "
    "m = block_amax(y, x); x.copy_(y - block_expand(m, x)); s.copy_(m); return";

// `x` and `s` become what the formula should make of them.
static void rescale_plainly(double *x, double *s, int64_t length) {
    for (int64_t start = 0; start < length; start += BLOCK) {
        const int64_t end = min_i64(start + BLOCK, length);
        double largest = -INFINITY;
        for (int64_t i = start; i < end; i++) {
            x[i] += s[start / BLOCK] + (double)(i % 5);
            largest = fmax(largest, x[i]);
        }
        for (int64_t i = start; i < end; i++) x[i] -= largest;
        s[start / BLOCK] = largest;
    }
}

static void check_lengths(dtype type, int64_t offset) {
    static const int64_t lengths[] = {4171, 2, 63, 64, 65, 128, 1000};
    enum { COUNT = COUNT_OF(lengths) };
    DLTensor x[COUNT], s[COUNT];
    double *wanted_x[COUNT], *wanted_s[COUNT];
    for (int i = 0; i < COUNT; i++) {
        const DLTensor *memory = small_integers(type, SHAPE(lengths[i] + offset), i);
        x[i] = *view_of(memory, offset, SHAPE(lengths[i]), STRIDES(1));
        s[i] = *small_integers(DTYPE_I16, SHAPE(divide_up(lengths[i], BLOCK)), COUNT + i);
        wanted_x[i] = values_of(&x[i]);
        wanted_s[i] = values_of(&s[i]);
        rescale_plainly(wanted_x[i], wanted_s[i], lengths[i]);
    }
    wick_function *function = function_of(rescale);
    for (int skips = 0; skips < 2; skips++) {
        const DLTensor *flag = FILLED(DTYPE_F32, NO_AXES, skips);
        new_launches();
        assert_ok(wick_call(function, ARGS(T(flag), wick_tensors(x, COUNT), wick_tensors(s, COUNT)),
                            NULL));
        assert_int_equal(new_launches(), 1);
        for (int i = 0; i < COUNT; i++) {
            assert_array(&x[i], wanted_x[i]);
            assert_array(&s[i], wanted_s[i]);
        }
    }
}

static void any_lengths_share_a_launch(void **state) {
    (void)state;
    check_lengths(DTYPE_I8, 0);
    check_lengths(DTYPE_I32, 0);
}

static void tensors_need_no_alignment(void **state) {
    (void)state;
    check_lengths(DTYPE_I8, 3);
}

// A GPU picks these bytes out as it unpacks and packs its vectors.
static void bytes_are_placed_and_picked(void **state) {
    (void)state;
    const shape size = SHAPE(3 * BLOCK + 5);
    const DLTensor *x = tensor_of(DTYPE_I8, size, VALUES(-128, -1, 0, 127, 5));
    const DLTensor *y = FILLED(DTYPE_I8, size, 0), *z = FILLED(DTYPE_I16, size, 0);
    assert_ok(CALL("w = (x.int() & 255 | 256) * -70001 + block_expand(block_amax(x, x), x); "
                   "x.copy_(w); y.copy_(w >> 8); z.copy_(w >> 16); return",
                   T(x), T(y), T(z)));
    static const int32_t bytes[] = {128, 255, 0, 127, 5};
    const double *lowest = values_of(x), *second = values_of(y), *upper = values_of(z);
    for (int64_t at = 0; at < length_of(x); at++) {
        const int32_t word = (bytes[at % 5] | 256) * -70001 + 127;
        assert_true(lowest[at] == (int8_t)word && second[at] == (int8_t)(word >> 8));
        assert_true(upper[at] == (int16_t)(word >> 16));
    }
}

static void the_largest_float_may_be_a_nan(void **state) {
    (void)state;
    const DLTensor *x = tensor_of(DTYPE_F32, SHAPE(BLOCK + 2), VALUES(-3, -2.5, -7));
    const DLTensor *y = tensor_of(DTYPE_F32, SHAPE(BLOCK + 2), VALUES(1, NAN, 2));
    const DLTensor *like = FILLED(DTYPE_I8, SHAPE(BLOCK + 2), 0);
    const DLTensor *s = FILLED(DTYPE_F32, SHAPE(2), 0), *t = FILLED(DTYPE_F32, SHAPE(2), 0);
    assert_ok(CALL("s.copy_(block_amax(x, like)); t.copy_(block_amax(y, like)); return", T(s), T(x),
                   T(like), T(t), T(y)));
    assert_true(values_of(s)[0] == -2.5 && values_of(s)[1] == -2.5);
    assert_true(isnan(values_of(t)[0]) && isnan(values_of(t)[1]));
}

static void roots_and_quotients_beside_blocks_are_exact(void **state) {
    (void)state;
    const shape size = SHAPE(8 * BLOCK + 8);
    const DLTensor *x = tensor_of(DTYPE_F32, size, VALUES(0, 0x1p-140, 0x1p126, 2, 3, 5, 7));
    const DLTensor *y = tensor_of(DTYPE_F32, size, VALUES(3, 0x1p-130, 0x1p127, -11, 13));
    const DLTensor *i = FILLED(DTYPE_I8, size, 1);
    const double *squares = values_of(x), *divisors = values_of(y);
    assert_ok(
        CALL("x.copy_(sqrt(x) / y * block_expand(block_amax(i, i), i)); return", T(x), T(y), T(i)));
    const double *found = values_of(x);
    for (int64_t at = 0; at < length_of(x); at++)
        assert_true(found[at] == sqrtf((float)squares[at]) / (float)divisors[at]);
}

static void a_rough_root_has_its_whole_range(void **state) {
    (void)state;
    const DLTensor *x = tensor_of(DTYPE_F32, SHAPE(4), VALUES(0, 0x1p-140, 0x1p126, INFINITY));
    assert_ok(CALL("x.copy_(rough_reciprocal(rough_sqrt(x))); return", T(x)));
    const double wanted[] = {INFINITY, 0x1p70, 0x1p-63, 0}, *found = values_of(x);
    for (int at = 0; at < 4; at++)
        assert_true(found[at] == wanted[at] || fabs(found[at] / wanted[at] - 1) <= 0x1p-21);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(any_lengths_share_a_launch),
        TEST(tensors_need_no_alignment),
        TEST(bytes_are_placed_and_picked),
        TEST(the_largest_float_may_be_a_nan),
        TEST(roots_and_quotients_beside_blocks_are_exact),
        TEST(a_rough_root_has_its_whole_range),
    };
    return RUN_ON_DEVICE(NULL, tests);
}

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

// A GPU takes these quickly beside blocks. Each result may then be two units in the last place off.
static void roots_and_quotients_have_their_whole_range(void **state) {
    (void)state;
    const shape size = SHAPE(BLOCK + 8);
    const DLTensor *x = tensor_of(DTYPE_F32, size, VALUES(0, 0x1p-140, 0x1p126, INFINITY));
    const DLTensor *y = tensor_of(DTYPE_F32, size, VALUES(2, 0x1p-130, 0x1p127, -1));
    const DLTensor *i = FILLED(DTYPE_I8, size, 1);
    assert_ok(
        CALL("x.copy_(sqrt(x) / y * block_expand(block_amax(i, i), i)); return", T(x), T(y), T(i)));
    const double wanted[] = {0, 0x1p60, 0x1p-64, -INFINITY}, *found = values_of(x);
    for (int64_t at = 0; at < length_of(x); at++)
        assert_true(found[at] == wanted[at % 4] || fabs(found[at] / wanted[at % 4] - 1) <= 0x1p-21);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(any_lengths_share_a_launch),
        TEST(tensors_need_no_alignment),
        TEST(roots_and_quotients_have_their_whole_range),
    };
    return RUN_ON_DEVICE(NULL, tests);
}

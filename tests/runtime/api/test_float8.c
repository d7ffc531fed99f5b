// Eight-bit floats and bit casts. PyTorch's own casts are compared in tests/runtime/pytorch.
#include "runtime/api/harness.h"

#include <math.h>
#include <stdio.h>

enum { HALVES = 1 << 16, CODES = 256 };
static const dtype float8s[] = {DTYPE_E4M3, DTYPE_E5M2};

static DLTensor *counting(dtype type, int first, int count) {
    double *numbers = harness_alloc(count, sizeof *numbers);
    for (int i = 0; i < count; i++) numbers[i] = first + i;
    return tensor_of(type, SHAPE(count), numbers, count);
}

static DLTensor *as_dtype(const DLTensor *tensor, dtype type) {
    DLTensor *same = harness_alloc(1, sizeof *same);
    *same = *tensor;
    same->dtype = dtype_to_dlpack(type);
    return same;
}

static const char *formula_for(const char *pattern, dtype type) {
    char *filled = harness_alloc(200, 1);
    snprintf(filled, 200, "d = torch.%s; return %s", dtypes[type].name, pattern);
    return filled;
}

// A GPU does not keep the sign of a float16 NaN, so there are none.
static void assert_halves_round(dtype half, dtype type, const char *expression) {
    const int finite = half == DTYPE_F16 ? 0x7c01 : HALVES / 2;
    for (int first = -HALVES / 2; first <= 0; first += HALVES / 2) {
        const DLTensor *x = as_dtype(counting(DTYPE_I16, first, finite), half);
        double *wanted = values_of(x);
        for (int i = 0; i < finite; i++) {
            uint8_t code;
            dtype_write(type, &code, wanted[i]);
            wanted[i] = code;
        }
        assert_array(as_dtype(EVALUATE(formula_for(expression, type), T(x)), DTYPE_U8), wanted);
    }
}

static void every_half_rounds_as_on_the_host(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(float8s); i++) {
        assert_halves_round(DTYPE_F16, float8s[i], "x.to(d)");
        assert_halves_round(DTYPE_BF16, float8s[i], "x.to(d)");
        assert_halves_round(DTYPE_BF16, float8s[i], "x.to(d).view(torch.uint8)");
    }
}

static void every_code_widens_and_moves(void **state) {
    (void)state;
    const DLTensor *codes = counting(DTYPE_U8, 0, CODES);
    for (size_t i = 0; i < COUNT_OF(float8s); i++) {
        const DLTensor *x = as_dtype(codes, float8s[i]);
        assert_array(EVALUATE("y = x.float()", T(x)), values_of(x));
        assert_array(EVALUATE(formula_for("x.view(d).double()", float8s[i]), T(codes)),
                     values_of(x));
        assert_array(as_dtype(EVALUATE("y = cat([x[:9], x[9:]])", T(x)), DTYPE_U8),
                     values_of(codes));
    }
}

static void known_values(void **state) {
    (void)state;
    const DLTensor *x = VECTOR(DTYPE_F32, 0x1p-10, 0x1.1p-10, 17, 19, 464, 465, 61439, -61440);
    assert_values(EVALUATE("y = x.to(torch.float8_e4m3fn)", T(x)), 0, 0x1p-9, 16, 20, 448, NAN, NAN,
                  NAN);
    assert_values(EVALUATE("y = x.to(torch.float8_e5m2).float()", T(x)), 0x1p-10, 0x1p-10, 16, 20,
                  448, 448, 57344, -INFINITY);
}

static void arithmetic_is_refused(void **state) {
    (void)state;
    const DLTensor *x = VECTOR(DTYPE_E4M3, 1, 2), *wide = VECTOR(DTYPE_F32, 1, 2);
    assert_fails(CALL("y = x + x", T(x)), WICK_INVALID, "does not take float8_e4m3fn");
    assert_fails(CALL("w += x", T(wide), T(x)), WICK_INVALID, "does not take float8_e4m3fn");
    assert_fails(CALL("y = total(x)", T(x)), WICK_INVALID, "does not take float8_e4m3fn");
    assert_fails(CALL("y = w.sum(dtype=torch.float8_e5m2)", T(wide)), WICK_INVALID, "float8_e5m2");
    assert_fails(CALL("y = cat([x, w])", T(x), T(wide)), WICK_INVALID, "not promoted");
    assert_values(wide, 1, 2);
}

static void bit_casts_cut_and_join(void **state) {
    (void)state;
    const DLTensor *x = VECTOR(DTYPE_F32, 1, -2);
    assert_values(EVALUATE("y = x.view(torch.int32)", T(x)), 0x3f800000, -0x40000000);
    assert_values(EVALUATE("y = x.view(torch.uint8)", T(x)), 0, 0, 0x80, 0x3f, 0, 0, 0, 0xc0);
    assert_values(EVALUATE("y = x.view(torch.bfloat16) * 2", T(x)), 0, 2, 0, -4);
    assert_values(EVALUATE("y = (x.view(torch.int64) >> 32).int().view(x.dtype)", T(x)), -2);
    assert_values(
        EVALUATE("y = (x.double().view(torch.int64) + 2 ** 52).view(torch.float64)", T(x)), 2, -4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_half_rounds_as_on_the_host),
        TEST(every_code_widens_and_moves),
        TEST(known_values),
        TEST(arithmetic_is_refused),
        TEST(bit_casts_cut_and_join),
    };
    return RUN_ON_DEVICE(NULL, tests);
}

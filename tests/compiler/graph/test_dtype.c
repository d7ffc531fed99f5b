// Reading and writing single elements, which goes by each dtype's row of traits.
#include "compiler/graph/dtype.h"
#include "testing.h"

#include <math.h>
#include <string.h>

static uint16_t code_of(dtype type, double value) {
    uint16_t code;
    dtype_write(type, &code, value);
    return code;
}

static void every_half_is_written_as_it_was_read(void **state) {
    (void)state;
    for (dtype type = DTYPE_F16; type <= DTYPE_BF16; type++) {
        for (uint32_t i = 0; i <= UINT16_MAX; i++) {
            const uint16_t code = i;
            const double value = dtype_read(type, &code);
            if (!isnan(value)) assert_int_equal(code_of(type, value), code);
        }
    }
}

static void a_bfloat16_is_the_top_of_a_float32(void **state) {
    (void)state;
    for (uint32_t i = 0; i <= UINT16_MAX; i++) {
        const uint16_t code = i;
        const uint32_t bits = i << 16;
        float wanted;
        memcpy(&wanted, &bits, sizeof wanted);
        const double value = dtype_read(DTYPE_BF16, &code);
        assert_true(isnan(wanted) ? isnan(value) : value == wanted);
    }
}

static void a_float16_rounds_to_even_and_overflows(void **state) {
    (void)state;
    assert_int_equal(code_of(DTYPE_F16, 1 + 0x1p-11), 0x3c00);
    assert_int_equal(code_of(DTYPE_F16, 1 + 0x3p-11), 0x3c02);
    assert_int_equal(code_of(DTYPE_F16, 0x1p-25), 0);
    assert_int_equal(code_of(DTYPE_F16, 0x1p-24), 1);
    assert_int_equal(code_of(DTYPE_F16, 65519), 0x7bff);
    assert_int_equal(code_of(DTYPE_F16, 65520), 0x7c00);
    assert_int_equal(code_of(DTYPE_F16, -1e300), 0xfc00);
    assert_int_equal(code_of(DTYPE_F16, NAN), 0x7e00);
}

static void integers_keep_their_sign(void **state) {
    (void)state;
    for (dtype type = DTYPE_U8; type <= DTYPE_I64; type++) {
        const double extreme = type == DTYPE_U8 ? 255 : -ldexp(1, 8 * dtypes[type].size - 1);
        int64_t element = 0;
        dtype_write(type, &element, extreme);
        assert_true(dtype_read(type, &element) == extreme);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_half_is_written_as_it_was_read),
        cmocka_unit_test(a_bfloat16_is_the_top_of_a_float32),
        cmocka_unit_test(a_float16_rounds_to_even_and_overflows),
        cmocka_unit_test(integers_keep_their_sign),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// The rule that `wick bench` holds fused results to.
#include "testing.h"
#include "tools/measure/compare.h"

#include <math.h>

enum { LENGTH = 2 };

static int64_t count_wrong(DLDataTypeCode code, void *got, void *expected, void *exact) {
    int64_t shape[] = {LENGTH}, strides[] = {1};
    DLTensor tensors[3];
    void *const data[] = {got, expected, exact};
    for (int i = 0; i < 3; i++)
        tensors[i] = (DLTensor){data[i], {kDLCPU, 0}, 1, {code, 32, 1}, shape, strides, 0};
    wick_device *device;
    comparison found = {0};
    assert_ok(wick_device_open("cpu", &device));
    assert_ok(
        compare_tensors(device, &tensors[0], &tensors[1], exact ? &tensors[2] : NULL, &found));
    wick_device_close(device);
    return found.wrong;
}

static void floats_must_be_close(void **state) {
    (void)state;
    float expected[] = {1, NAN};
    assert_int_equal(count_wrong(kDLFloat, (float[]){1 + 5e-6F, NAN}, expected, NULL), 0);
    assert_int_equal(count_wrong(kDLFloat, (float[]){1 + 5e-5F, INFINITY}, expected, NULL), 2);
}

static void or_within_twice_the_expected_error(void **state) {
    (void)state;
    float expected[] = {1.25F, 2}, exact[] = {1, 2};
    assert_int_equal(count_wrong(kDLFloat, (float[]){0.5F, 2.5F}, expected, exact), 0);
    assert_int_equal(count_wrong(kDLFloat, (float[]){1, 2.75F}, expected, exact), 1);
}

static void integers_get_no_allowance(void **state) {
    (void)state;
    int32_t expected[] = {9, 2}, exact[] = {1, 2};
    assert_int_equal(count_wrong(kDLInt, (int32_t[]){1, 3}, expected, exact), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(floats_must_be_close),
                                       cmocka_unit_test(or_within_twice_the_expected_error),
                                       cmocka_unit_test(integers_get_no_allowance)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// Past 32-bit indices. Bytes keep the tensor to 2 GB.
#include "runtime/api/harness.h"

#include <math.h>

static const int64_t LENGTH = ((int64_t)1 << 31) + 1;

static void every_element_counts(void **state) {
    (void)state;
    DLTensor base = {.device = wick_device_dlpack(device), .dtype = dtype_to_dlpack(DTYPE_U8)};
    assert_ok(wick_alloc(device, LENGTH, &base.data));
    const DLTensor *x = view_of(&base, 0, SHAPE(LENGTH), NULL),
                   *last = view_of(&base, LENGTH - 1, SHAPE(1), NULL);
    assert_ok(CALL("x.fill_(1)", T(x)));
    assert_ok(CALL("x.fill_(199)", T(last)));
    assert_ok(CALL("x += 1", T(x)));
    assert_values(last, 200);
    assert_values(EVALUATE("y = norm(x.double())", T(x)), sqrt(4 * 0x1p31 + 200 * 200));

    // 2^31 + 1 is 3 times this.
    const DLTensor *rows = view_of(&base, 0, SHAPE(3, LENGTH / 3), NULL);
    assert_ok(CALL("x += step", T(rows), T(tensor_of(DTYPE_U8, SHAPE(3, 1), VALUES(1, 2, 3)))));
    assert_values(EVALUATE("y = x.amin(1) + x.amax(1)", T(rows)), 6, 8, 208);
    wick_free(device, base.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_element_counts)};
    return RUN_ON_DEVICE(NULL, tests);
}

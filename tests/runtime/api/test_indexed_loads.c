// Compiled CPU code loads at indices that are data, in each kind of code that it has.
#include "runtime/api/harness.h"
#include "runtime/cpu/scratch.h"

#include <stdlib.h>
#include <string.h>

// The index waits in the scratch from the first loop to the second, beside whatever was there.
static void lanes_past_the_end_of_a_row_load_nothing(void **state) {
    (void)state;
    const DLTensor *x = VECTOR(DTYPE_F32, 1, 2, 3, 4, 5), *y = VECTOR(DTYPE_F32, 6, 7, 8, 9, 10);
    const DLTensor *i = VECTOR(DTYPE_I64, 4, 0, 2, 1, 3);
    memset(scratch_of_thread(), 0x55, SCRATCH_BYTES);
    assert_values(EVALUATE("gather(x, 0, i).sum() * gather(y, 0, i)", T(x), T(i), T(y)), 150, 90,
                  120, 105, 135);
}

static void an_element_for_each_row_reaches_every_lane(void **state) {
    (void)state;
    const DLTensor *x = tensor_of(DTYPE_F32, SHAPE(2, 2), VALUES(1, 2, 3, 4));
    const DLTensor *i = tensor_of(DTYPE_I64, SHAPE(2, 1), VALUES(1, 0));
    const DLTensor *ones = FILLED(DTYPE_F32, SHAPE(2, 40), 1);
    assert_values(EVALUATE("(gather(x, 1, i) * y).sum(1)", T(x), T(i), T(ones)), 80, 120);
    assert_values(EVALUATE("(gather(x, 1, i[:1]) * y).sum(1)", T(x), T(i), T(ones)), 80, 80);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(lanes_past_the_end_of_a_row_load_nothing),
                                       TEST(an_element_for_each_row_reaches_every_lane)};
    setenv("WICK_CPU_TIER", "compile", true);
    return RUN_ON_DEVICE("cpu", tests);
}

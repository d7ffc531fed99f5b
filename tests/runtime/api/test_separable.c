// The backward pass of a resizing, over images that are large enough for a GPU's routine
// separable_sums. The values and the weights are such that every sum is exact.
#include "runtime/api/harness.h"

#include <math.h>

enum { FACTOR = 4 };

// The elements of the long axis that read element `from` of the short one, which has `size`.
static int64_t first_reader(int64_t from) {
    return max_i64(FACTOR * from - FACTOR / 2, 0);
}

static int64_t end_of_readers(int64_t from, int64_t size) {
    return min_i64(FACTOR * (from + 1) + FACTOR / 2, FACTOR * size);
}

static double weight_of(int64_t from, int64_t reader, int64_t size) {
    const double position = fmin(fmax(((double)reader + 0.5) / FACTOR - 0.5, 0), (double)size - 1);
    return 1 - fabs(position - (double)from);
}

static double *gradient_of(const DLTensor *g) {
    const int64_t height = g->shape[2] / FACTOR, width = g->shape[3] / FACTOR;
    const int64_t length = length_of(g) / FACTOR / FACTOR;
    const double *large = values_of(g);
    double *sums = harness_alloc(length, sizeof *sums);
    for (int64_t i = 0; i < length; i++) {
        const int64_t plane = i / (height * width), row = i / width % height, column = i % width;
        for (int64_t y = first_reader(row); y < end_of_readers(row, height); y++)
            for (int64_t x = first_reader(column); x < end_of_readers(column, width); x++)
                sums[i] += weight_of(row, y, height) * weight_of(column, x, width) *
                           large[(plane * g->shape[2] + y) * g->shape[3] + x];
    }
    return sums;
}

static void some_channels_of_unaligned_rows_with_nans(void **state) {
    (void)state;
    enum { CHANNELS = 70, HEIGHT = 60, WIDTH = 532, PITCH = WIDTH + 1, PLANE = HEIGHT * PITCH };
    double values[1009];
    for (size_t i = 0; i < COUNT_OF(values); i++) values[i] = i == 500 ? NAN : (double)(i * i % 7);
    const DLTensor *all =
        tensor_of(DTYPE_F32, SHAPE(2, CHANNELS + 1, PLANE), values, COUNT_OF(values));
    const DLTensor *g = view_of(all, PLANE, SHAPE(2, CHANNELS, HEIGHT, WIDTH),
                                STRIDES((int64_t)(CHANNELS + 1) * PLANE, PLANE, PITCH, 1));
    const DLTensor *y = FILLED(DTYPE_F32, SHAPE(2, CHANNELS, HEIGHT / FACTOR, WIDTH / FACTOR), 0);
    new_launches();
    assert_ok(CALL("y = upsample_bilinear2d_backward(g, [60, 532], [2, 70, 15, 133], False)", T(g),
                   T(y)));
    assert_int_equal(new_launches(), 2); // The tables, and the routine, which writes the result.
    assert_array(y, gradient_of(g));
}

static DLTensor *with_channels_last(const DLTensor *memory) {
    const int64_t *size = memory->shape, row = size[3] * size[1];
    return view_of(memory, 0, SHAPE(size[0], size[1], size[2], size[3]),
                   STRIDES(size[2] * row, 1, row, size[1]));
}

static void halves_with_channels_last_are_read_before_they_are_updated(void **state) {
    (void)state;
    const DLTensor *g = with_channels_last(small_integers(DTYPE_BF16, SHAPE(2, 126, 184, 184), 1));
    const DLTensor *y = with_channels_last(FILLED(DTYPE_F32, SHAPE(2, 126, 46, 46), 0));
    const double *wanted = gradient_of(g);
    new_launches();
    assert_ok(
        CALL("y = upsample_bilinear2d_backward(g.float(), [184, 184], [2, 126, 46, 46], False)\n"
             "g.zero_()\n"
             "return y",
             T(g), T(y)));
    assert_int_equal(new_launches(), 3);
    assert_array(y, wanted);
    assert_values(g, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(some_channels_of_unaligned_rows_with_nans),
        TEST(halves_with_channels_last_are_read_before_they_are_updated)};
    return RUN_ON_DEVICE("cuda", tests);
}

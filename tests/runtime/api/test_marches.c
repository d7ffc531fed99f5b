// Windows over images that are large enough for a GPU's threads to march down their rows. The
// values and the weights are such that every sum is exact.
#include "runtime/api/harness.h"

#include <math.h>

enum { BATCH = 2, CHANNELS = 16 };

static DLTensor *images(dtype type, int64_t height, int64_t width, bool has_channels_last) {
    const shape size = SHAPE(BATCH, CHANNELS, height, width);
    DLTensor *memory = small_integers(type, size, 1);
    const int64_t row = width * CHANNELS;
    return has_channels_last ? view_of(memory, 0, size, STRIDES(height * row, 1, row, CHANNELS))
                             : memory;
}

// The weight of element `from` of an axis of `size`, in element `to` of one twice as long.
static double doubling_weight(int64_t from, int64_t to, int64_t size) {
    const double position = fmin(fmax((double)to / 2 - 0.25, 0), (double)size - 1);
    return fmax(1 - fabs(position - (double)from), 0);
}

static void check_doubling(dtype type, bool has_channels_last) {
    const int64_t height = 9, width = 35;
    const DLTensor *x = images(type, height, width, has_channels_last);
    const DLTensor *g = images(type, 2 * height, 2 * width, has_channels_last);
    const double *small = values_of(x), *large = values_of(g);
    double *resized = harness_alloc(length_of(g), sizeof *resized);
    double *gradient = harness_alloc(length_of(x), sizeof *gradient);
    for (int64_t to = 0; to < length_of(g); to++) {
        const int64_t column = to % (2 * width), row = to / (2 * width) % (2 * height);
        for (int64_t at = 0; at < height * width; at++) {
            const int64_t from = to / (4 * height * width) * height * width + at;
            const double weight = doubling_weight(at / width, row, height) *
                                  doubling_weight(at % width, column, width);
            resized[to] += weight * small[from];
            gradient[from] += weight * large[to];
        }
    }
    assert_array(EVALUATE("y = upsample_bilinear2d(x, [18, 70], False)", T(x)), resized);
    assert_array(
        EVALUATE("y = upsample_bilinear2d_backward(g, [18, 70], [2, 16, 9, 35], False)", T(g)),
        gradient);
}

static void resizing_keeps_what_it_made_of_a_row(void **state) {
    (void)state;
    check_doubling(DTYPE_F32, false);
    check_doubling(DTYPE_BF16, true);
}

static void overlapping_maxima_beside_a_plain_operand(void **state) {
    (void)state;
    const int64_t height = 13, width = 33;
    const DLTensor *x = images(DTYPE_F16, height, width, true);
    const double *values = values_of(x);
    double *wanted = harness_alloc(length_of(x), sizeof *wanted);
    for (int64_t i = 0; i < length_of(x); i++) {
        const int64_t row = i / width % height, column = i % width;
        double largest = -INFINITY;
        for (int64_t down = -(row > 0); down <= (row < height - 1); down++)
            for (int64_t along = -(column > 0); along <= (column < width - 1); along++)
                largest = fmax(largest, values[i + down * width + along]);
        wanted[i] = largest - values[i];
    }
    assert_array(EVALUATE("y = max_pool2d(x, 3, 1, 1) - x", T(x)), wanted);
}

static void padding_keeps_nothing(void **state) {
    (void)state;
    const int64_t height = 6, width = 40;
    const DLTensor *x = images(DTYPE_I32, height, width, false);
    const double *values = values_of(x);
    const int64_t rows = height + 3;
    double *wanted = harness_alloc(length_of(x) / height * rows, sizeof *wanted);
    for (int64_t i = 0; i < length_of(x) / height * rows; i++) {
        const int64_t plane = i / width / rows, row = abs_i64(i / width % rows - 3);
        wanted[i] = values[(plane * height + row) * width + i % width];
    }
    assert_array(EVALUATE("y = reflection_pad2d(x, [0, 0, 3, 0])", T(x)), wanted);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(resizing_keeps_what_it_made_of_a_row),
                                       TEST(overlapping_maxima_beside_a_plain_operand),
                                       TEST(padding_keeps_nothing)};
    return RUN_ON_DEVICE(NULL, tests);
}

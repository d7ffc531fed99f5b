// Products of a few rows, of whole numbers, which are exact in any order, in each way that a device
// shares them out.
#include "runtime/api/harness.h"

#include <math.h>

// `rows` is [batch, m, 1, k] and `matrix` is [batch, 1, n, k], each in any layout.
static double *product_of(const double *rows, const DLTensor *matrix, int64_t m) {
    const int64_t batch = matrix->shape[0], n = matrix->shape[2], k = matrix->shape[3];
    const double *columns = values_of(matrix);
    double *sums = harness_alloc(batch * m * n, sizeof *sums);
    for (int64_t i = 0; i < batch * m * n; i++)
        for (int64_t j = 0; j < k; j++)
            sums[i] += rows[i / n * k + j] * columns[(i / (m * n) * n + i % n) * k + j];
    return sums;
}

typedef enum layout { ALONG_SUMS, ACROSS_SUMS } layout;

static const DLTensor *matrix_of(dtype type, int64_t batch, int64_t n, int64_t k, layout order,
                                 int64_t offset) {
    const DLTensor *memory = small_integers(type, SHAPE(batch * n * k + offset), 2);
    return view_of(memory, offset, SHAPE(batch, 1, n, k),
                   order == ALONG_SUMS ? STRIDES(n * k, 0, k, 1) : STRIDES(n * k, 0, 1, n));
}

static void check_product(const DLTensor *matrix, dtype type, int64_t m) {
    const DLTensor *rows = small_integers(type, SHAPE(matrix->shape[0], m, 1, matrix->shape[3]), 1);
    assert_array(EVALUATE("vecdot(x.float(), w.float())", T(rows), T(matrix)),
                 product_of(values_of(rows), matrix, m));
}

static void along_the_sums(void **state) {
    (void)state;
    check_product(matrix_of(DTYPE_BF16, 1, 19, 4200, ALONG_SUMS, 0), DTYPE_BF16, 1);
    check_product(matrix_of(DTYPE_F32, 1, 521, 68, ALONG_SUMS, 0), DTYPE_F32, 3);
    check_product(matrix_of(DTYPE_F16, 130, 37, 64, ALONG_SUMS, 1), DTYPE_F16, 7);
}

static void across_the_sums(void **state) {
    (void)state;
    check_product(matrix_of(DTYPE_BF16, 70, 40, 33, ACROSS_SUMS, 0), DTYPE_BF16, 4);
    check_product(matrix_of(DTYPE_F32, 1, 21, 1100, ACROSS_SUMS, 1), DTYPE_F32, 1);
}

static void in_several_tiles_for_each_block(void **state) {
    (void)state;
    check_product(matrix_of(DTYPE_BF16, 200, 530, 8, ALONG_SUMS, 0), DTYPE_BF16, 1);
    check_product(matrix_of(DTYPE_F32, 133, 68, 130, ACROSS_SUMS, 0), DTYPE_F32, 2);
}

static void in_parts(void **state) {
    (void)state;
    check_product(matrix_of(DTYPE_F16, 1, 9, 15000, ALONG_SUMS, 0), DTYPE_F16, 2);
    check_product(matrix_of(DTYPE_BF16, 2, 24, 7500, ACROSS_SUMS, 0), DTYPE_BF16, 3);
}

// The second matrix is loaded while the first product may still be running.
static void with_work_before_and_after(void **state) {
    (void)state;
    enum { M = 2, WIDTH = 40, HIDDEN = 1032 };
    const DLTensor *x = small_integers(DTYPE_F32, SHAPE(1, M, 1, WIDTH), 1);
    const DLTensor *up = matrix_of(DTYPE_F32, 1, HIDDEN, WIDTH, ALONG_SUMS, 0);
    const DLTensor *down = matrix_of(DTYPE_F32, 1, WIDTH, HIDDEN, ACROSS_SUMS, 0);
    double *rows = values_of(x), largest[M] = {0};
    for (int i = 0; i < M * WIDTH; i++) largest[i / WIDTH] = fmax(largest[i / WIDTH], rows[i]);
    for (int i = 0; i < M * WIDTH; i++) rows[i] -= largest[i / WIDTH];
    double *hidden = product_of(rows, up, M);
    for (int i = 0; i < M * HIDDEN; i++) hidden[i] = fmax(hidden[i] + largest[i / HIDDEN], 0);
    double *sums = product_of(hidden, down, M);
    for (int i = 0; i < M * WIDTH; i++) sums[i] += rows[i] + largest[i / WIDTH];
    assert_array(EVALUATE("top = x.amax(-1); h = relu(vecdot(x - top.unsqueeze(-1), up) + top);"
                          "return vecdot(h.unsqueeze(2), down) + x.squeeze(2)",
                          T(x), T(up), T(down)),
                 sums);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(along_the_sums), TEST(across_the_sums),
                                       TEST(in_several_tiles_for_each_block), TEST(in_parts),
                                       TEST(with_work_before_and_after)};
    return RUN_ON_DEVICE(NULL, tests);
}

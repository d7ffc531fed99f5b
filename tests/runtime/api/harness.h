// Tensors and calls in a line each, on the device that WICK_TEST_DEVICE names (default: cpu).
// "worker/cpu" and "worker/cuda" are those devices on a worker of the test's own.
// Whatever a test makes here is freed when it ends.
#pragma once

#include "compiler/fuse/shape.h"
#include "support/base/numbers.h"
#include "testing.h"

extern wick_device *device;

#define TEST(function) cmocka_unit_test_teardown(function, harness_free)
// The body of main. It gives EXIT_SKIPPED if the device is absent.
#define RUN_ON_DEVICE(name, tests)                                                                 \
    (harness_open(name) ? harness_close(cmocka_run_group_tests(tests, NULL, NULL)) : EXIT_SKIPPED)

bool harness_open(const char *name); // NULL means WICK_TEST_DEVICE.
int harness_close(int result);
int harness_free(void **state);
void *harness_alloc(size_t count, size_t size);

#define SHAPE(...) ((shape){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define NO_AXES ((shape){0})
#define STRIDES(...) ((const int64_t[]){__VA_ARGS__})
#define VALUES(...) (const double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__}))
#define ARGS(...) (const wick_arg[]){__VA_ARGS__}, COUNT_OF(((wick_arg[]){__VA_ARGS__}))
#define T wick_tensor

// The values repeat if there are too few. A complex element takes two.
DLTensor *tensor_of(dtype type, shape size, const double *values, size_t count);
#define VECTOR(type, ...)                                                                          \
    tensor_of(type, SHAPE(COUNT_OF(((double[]){__VA_ARGS__}))), VALUES(__VA_ARGS__))
#define FILLED(type, size, value) tensor_of(type, size, VALUES(value))
// Whole numbers from -3 to 3, whose sums and products are exact in any order.
DLTensor *small_integers(dtype type, shape size, uint64_t seed);
DLTensor *view_of(const DLTensor *base, int64_t offset, shape size, const int64_t *strides);

int64_t length_of(const DLTensor *tensor);
double *values_of(const DLTensor *tensor); // In row-major order.

// Exactly, with NaN equal to NaN. The values repeat if there are too few.
#define assert_values(tensor, ...) expect_values(tensor, VALUES(__VA_ARGS__), __FILE__, __LINE__)
#define assert_array(tensor, values)                                                               \
    expect_values(tensor, values, length_of(tensor), __FILE__, __LINE__)
void expect_values(const DLTensor *tensor, const double *values, size_t count, const char *file,
                   int line);

wick_function *function_of(const char *formula);
wick_function *function_with(const char *formula, const wick_options *options);
const wick_results *results_of(wick_function *function, const wick_arg *args, size_t count);
// The first result.
#define EVALUATE(formula, ...)                                                                     \
    wick_results_get(results_of(function_of(formula), ARGS(__VA_ARGS__)), 0).tensors
#define CALL(formula, ...) wick_call(function_of(formula), ARGS(__VA_ARGS__), NULL)

// Since these were last called.
uint64_t new_launches(void);
uint64_t new_compiles(void);

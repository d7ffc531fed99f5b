// The C API under wrong use: each gets an error that says what, and nothing crashes.
#include "runtime/api/harness.h"

static void a_graph_can_be_built_by_calls(void **state) {
    (void)state;
    wick_graph *graph;
    wick_function *function;
    assert_ok(wick_graph_create(&graph));
    const wick_value operands[] = {wick_graph_input(graph, "x\"; system(\"no\"); //"),
                                   wick_graph_scalar(graph, wick_int(0).scalar),
                                   wick_graph_dtype(graph, dtype_to_dlpack(DTYPE_F64))};
    wick_graph_result(
        graph, "sum",
        wick_graph_op(graph, "sum", operands, (const char *const[]){NULL, NULL, "dtype"}, 3));
    assert_ok(wick_compile(graph, device, NULL, &function));
    const DLTensor *sum =
        wick_results_get(results_of(function, ARGS(T(VECTOR(DTYPE_I8, 100, 100)))), 0).tensors;
    assert_int_equal(sum->dtype.bits, 64);
    assert_values(sum, 200);
    assert_int_equal(wick_graph_none(graph), WICK_NO_VALUE);
    wick_graph_destroy(graph);
    wick_function_destroy(function);
}

static void the_first_mistake_in_building_sticks(void **state) {
    (void)state;
    wick_graph *graph;
    wick_function *function;
    assert_ok(wick_graph_create(&graph));
    const wick_value x = wick_graph_input(graph, "x");
    wick_graph_result(graph, "y",
                      wick_graph_op(graph, "sin",
                                    (wick_value[]){wick_graph_op(graph, "sinn", &x, NULL, 1)}, NULL,
                                    1));
    assert_fails(wick_compile(graph, device, NULL, &function), WICK_UNSUPPORTED,
                 "unknown operator 'sinn'");
    wick_graph_destroy(graph);
}

static void bad_tensors_are_named(void **state) {
    (void)state;
    const DLTensor *good = VECTOR(DTYPE_F32, 1, 2);
    wick_function *add = function_of("x += y");
    assert_ok(wick_call(add, ARGS(T(good), T(VECTOR(DTYPE_F32, 0, 0))), NULL));
    DLTensor bad[8];
    for (size_t i = 0; i < COUNT_OF(bad); i++) bad[i] = *VECTOR(DTYPE_F32, 1, 1);
    bad[0].data = NULL;
    bad[1].byte_offset = 1;
    bad[2].device = (DLDevice){kDLCUDA, 3};
    bad[3].dtype = (DLDataType){kDLFloat8_e4m3fn, 8, 1};
    bad[4].ndim = 17;
    bad[5].shape[0] = -1;
    bad[6].strides[0] = INT64_MAX;
    bad[7].shape = NULL;
    static const char *const causes[] = {"NULL",          "not aligned", "device",  "dtype",
                                         "17 dimensions", "negative",    "strides", "no shape"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_int_not_equal(wick_call(add, ARGS(T(good), T(&bad[i])), NULL), WICK_OK);
        assert_non_null(strstr(wick_error_message(), "'y'"));
        assert_non_null(strstr(wick_error_message(), causes[i]));
    }
    assert_values(good, 1, 2);
    assert_fails(wick_call(add, ARGS(T(good)), NULL), WICK_INVALID, "2 inputs");
    assert_fails(wick_call(add, NULL, 2, NULL), WICK_INVALID, "2 inputs");
    assert_fails(CALL("y = x + 1", T(good), T(VECTOR(DTYPE_I32, 0, 0))), WICK_INVALID,
                 "cannot be stored as int32");
    assert_fails(CALL("y = x + 1", T(good), T(VECTOR(DTYPE_F32, 0))), WICK_INVALID,
                 "has the shape [2]");
}

static void sizes_that_overflow_are_refused(void **state) {
    (void)state;
    const DLTensor *x = VECTOR(DTYPE_F32, 1);
    const wick_arg huge = wick_int(INT64_MAX);
    assert_fails(CALL("y = x.expand(n, n)", T(x), huge), WICK_LIMIT, "2^48");
    assert_fails(CALL("y = x + arange(n)", T(x), huge), WICK_LIMIT, "2^48");
    assert_fails(CALL("y = x.reshape(n, n, -1)", T(x), huge), WICK_INVALID, "does not fit");
    assert_values(EVALUATE("y = x[-n:n:n] + x.chunk(n)[0]", T(x), huge), 2);
}

static void unpacking_counts_its_values(void **state) {
    (void)state;
    assert_fails(CALL("a, b = x.chunk(3)", T(VECTOR(DTYPE_F32, 1, 2, 3))), WICK_INVALID,
                 "2 names for 3 values");
}

static void unknown_devices(void **state) {
    (void)state;
    wick_device *other;
    assert_fails(wick_device_open("tpu", &other), WICK_INVALID, "expected cpu, cuda, cuda:N or");
    assert_fails(wick_device_open("cuda:-1", &other), WICK_INVALID, "unknown device");
    assert_fails(wick_device_open("cuda:63", &other), WICK_UNAVAILABLE, "cuda:63");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_graph_can_be_built_by_calls), TEST(the_first_mistake_in_building_sticks),
        TEST(bad_tensors_are_named),         TEST(sizes_that_overflow_are_refused),
        TEST(unpacking_counts_its_values),   TEST(unknown_devices)};
    return RUN_ON_DEVICE("cpu", tests);
}

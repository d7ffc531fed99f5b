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
    bad[3].dtype = (DLDataType){kDLFloat8_e4m3fnuz, 8, 1};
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

static void assert_blames(wick_reason reason, ptrdiff_t argument, ptrdiff_t position) {
    assert_int_equal(wick_error_reason(), reason);
    assert_int_equal(wick_error_argument(), argument);
    assert_int_equal(wick_error_position(), position);
}

static void a_refusal_has_a_reason_an_argument_and_a_position(void **state) {
    (void)state;
    const DLTensor *two = VECTOR(DTYPE_F32, 1, 2), *three = VECTOR(DTYPE_F32, 1, 2, 3);
    DLTensor list[] = {*VECTOR(DTYPE_F32, 1, 2), *three};
    assert_int_equal(CALL("x += y", wick_tensors(list, 2), T(two)), WICK_INVALID);
    assert_blames(WICK_REASON_SHAPES, -1, 1);
    list[1] = *two;
    assert_int_equal(CALL("x += y", wick_tensors(list, 2), T(two)), WICK_INVALID);
    assert_blames(WICK_REASON_OVERLAP, 0, 1);
    list[1].device = (DLDevice){kDLCUDA, 3};
    assert_int_equal(CALL("return x + y", T(three), wick_tensors(list, 2)), WICK_INVALID);
    assert_blames(WICK_REASON_WRONG_DEVICE, 1, 1);
    assert_int_equal(CALL("x += a / b", T(two), wick_int(1), wick_int(0)), WICK_INVALID);
    assert_blames(WICK_REASON_ZERO_DIVISION, -1, -1);
    assert_int_equal(CALL("x += x.sum(4)", T(two)), WICK_INVALID);
    assert_blames(WICK_REASON_INDEX, -1, -1);
}

// As a program does that was compiled with another release's header.
static void structs_may_be_smaller_or_larger(void **state) {
    (void)state;
    const char text[] = "a = x + 1; b = x.sum(); return a, b";
    wick_graph *graph;
    wick_function *function;
    assert_ok(wick_graph_parse(text, strlen(text), &graph));
    struct {
        wick_options known;
        int64_t later;
    } options = {.later = 1};
    assert_fails(wick_compile_sized(sizeof options, graph, device, &options.known, &function),
                 WICK_UNSUPPORTED, "an option is set");
    options.later = 0;
    assert_ok(wick_compile_sized(sizeof options, graph, device, &options.known, &function));

    const wick_arg x = T(VECTOR(DTYPE_F32, 1, 2, 3));
    struct {
        wick_layout known;
        int64_t later;
    } larger[2] = {{.later = 7}, {.later = 7}};
    assert_ok(wick_infer_sized(sizeof *larger, function, &x, 1, 0, &larger->known));
    assert_int_equal(larger[0].known.shape[0], 3);
    assert_int_equal(larger[1].known.view_of, -1);
    assert_int_equal(larger[1].later, 0);

    _Alignas(wick_layout) struct {
        DLDataType dtype;
        int32_t ndim;
    } smaller[3] = {{.ndim = 7}, {.ndim = 7}, {.ndim = 7}};
    assert_ok(wick_infer_sized(sizeof *smaller, function, &x, 1, 0, (wick_layout *)smaller));
    assert_int_equal(smaller[0].ndim, 1);
    assert_int_equal(smaller[1].ndim, 0);
    assert_int_equal(smaller[2].ndim, 7);
    wick_function_destroy(function);
    wick_graph_destroy(graph);
}

// Compiled programs have these built in.
_Static_assert(sizeof(wick_scalar) == 32 && sizeof(wick_arg) == 64 && sizeof(wick_statistics) == 16,
               "a struct that cannot grow has changed");

static void unknown_devices(void **state) {
    (void)state;
    wick_device *other;
    assert_fails(wick_device_open("tpu", &other), WICK_INVALID, "expected cpu, cuda, cuda:N or");
    assert_fails(wick_device_open("cuda:-1", &other), WICK_INVALID, "unknown device");
    assert_fails(wick_device_open("cuda:63", &other), WICK_UNAVAILABLE, "cuda:63");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_graph_can_be_built_by_calls),
                                       TEST(the_first_mistake_in_building_sticks),
                                       TEST(bad_tensors_are_named),
                                       TEST(sizes_that_overflow_are_refused),
                                       TEST(unpacking_counts_its_values),
                                       TEST(unknown_devices),
                                       TEST(a_refusal_has_a_reason_an_argument_and_a_position),
                                       TEST(structs_may_be_smaller_or_larger)};
    return RUN_ON_DEVICE("cpu", tests);
}

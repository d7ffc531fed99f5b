// Streams and CUDA graphs.
#include "runtime/api/harness.h"
#include "support/nvidia/driver.h"

// Long enough that its table stays on the device.
enum { LIST_LENGTH = 100 };

#define assert_cuda(call) assert_ok(cuda_check(call, #call))

static DLTensor *list_of(double value) {
    DLTensor *list = harness_alloc(LIST_LENGTH, sizeof *list);
    for (int i = 0; i < LIST_LENGTH; i++) list[i] = *FILLED(DTYPE_F32, SHAPE(5000 + i), value);
    return list;
}

static void check_capture(bool is_warm) {
    const DLTensor *captured = list_of(0), *other = list_of(100),
                   *rate = FILLED(DTYPE_F32, NO_AXES, 1);
    wick_function *step = function_of(is_warm ? "x.copy_(total_max(x) + rate * scale)"
                                              : "x.copy_(total_min(x) + rate * scale)");
    CUstream stream;
    CUgraph graph;
    CUgraphExec replay;
    assert_cuda(cuda_StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    if (is_warm)
        assert_ok(wick_call(step, ARGS(wick_tensors(captured, LIST_LENGTH), T(rate), wick_int(0)),
                            stream));
    assert_cuda(cuda_StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_ok(
        wick_call(step, ARGS(wick_tensors(captured, LIST_LENGTH), T(rate), wick_int(1)), stream));
    assert_cuda(cuda_StreamEndCapture(stream, &graph));
    assert_cuda(cuda_GraphInstantiateWithFlags(&replay, graph, 0));
    assert_cuda(cuda_GraphDestroy(graph));

    for (int round = 0; round < 3; round++) {
        assert_ok(
            wick_call(step, ARGS(wick_tensors(other, LIST_LENGTH), T(rate), wick_int(10)), stream));
        assert_cuda(cuda_GraphLaunch(replay, stream));
        assert_ok(wick_call(function_of("rate *= 2"), ARGS(T(rate)), stream));
    }
    assert_ok(wick_synchronize(device, stream));
    for (int i = 0; i < LIST_LENGTH; i++) {
        assert_values(&captured[i], 7);
        assert_values(&other[i], 170);
    }
    assert_cuda(cuda_GraphExecDestroy(replay));
    assert_cuda(cuda_StreamDestroy(stream));
}

static void a_captured_call_keeps_its_own_tables(void **state) {
    (void)state;
    check_capture(true);
}

static void a_first_call_can_be_captured(void **state) {
    (void)state;
    check_capture(false);
}

// The host runs far ahead, so each table must be uploaded in stream order, from a copy.
static void tables_change_while_earlier_calls_are_queued(void **state) {
    (void)state;
    const DLTensor *lists[] = {list_of(0), list_of(0)};
    CUstream streams[2];
    wick_binding *binding;
    for (int i = 0; i < 2; i++) assert_cuda(cuda_StreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
    assert_ok(wick_bind(function_of("x += s"),
                        ARGS(wick_tensors(lists[0], LIST_LENGTH), wick_int(0)), &binding));
    for (int turn = 0; turn < 600; turn++)
        assert_ok(wick_run(binding,
                           ARGS(wick_tensors(lists[turn % 2], LIST_LENGTH), wick_int(1 + turn % 2)),
                           streams[turn / 3 % 2]));
    wick_binding_destroy(binding);
    for (int i = 0; i < 2; i++) {
        assert_ok(wick_synchronize(device, streams[i]));
        assert_cuda(cuda_StreamDestroy(streams[i]));
    }
    for (int i = 0; i < 2 * LIST_LENGTH; i++)
        assert_values(&lists[i % 2][i / 2], 300 * (1 + i % 2));
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_captured_call_keeps_its_own_tables),
                                       TEST(a_first_call_can_be_captured),
                                       TEST(tables_change_while_earlier_calls_are_queued)};
    return RUN_ON_DEVICE("cuda", tests);
}

// Opening a GPU, its context and a lack of its memory, against a mock driver.
// tests/python/test_gpu_memory.py has the last on a real one.
#include "runtime/api/function.h"
#include "runtime/api/harness.h"
#include "runtime/api/mock/gpu.h"
#include "support/nvidia/driver.h"
#include "support/nvidia/nvrtc.h"

#include <stdlib.h>

enum { PLENTY = 1 << 30, LIST_LENGTH = 100 };

static mock_gpu_state *mock, usual;

// An allocator like PyTorch's. Of its free memory, only whole blocks can go back to the driver.
static struct cache {
    size_t whole_bytes, split_bytes, most_lent;
    int loans, emptyings;
} cache;

static wick_status lend(DLDevice on, size_t bytes, loan *out) {
    (void)on;
    if (bytes > cache.whole_bytes + cache.split_bytes) return FAIL(WICK_NO_MEMORY, "none cached");
    cache.loans++;
    if (bytes > cache.most_lent) cache.most_lent = bytes;
    out->memory = malloc(bytes);
    return WICK_OK;
}

static void take_back(const loan *ended) {
    cache.loans--;
    free(ended->memory);
}

static void make_room(DLDevice on) {
    (void)on;
    cache.emptyings++;
    mock->free_bytes += cache.whole_bytes;
    cache.whole_bytes = 0;
}

static wick_function *borrowing(const char *formula) {
    static const lender from_cache = {lend, take_back, make_room};
    wick_function *function = function_of(formula);
    function->callee.lender = &from_cache;
    return function;
}

static int restore(void **state) {
    *mock = usual;
    const int loans = cache.loans;
    cache = (struct cache){0};
    return harness_free(state) || loans != 0;
}

// Its table does not fit among a kernel's arguments.
static wick_arg long_list(int length) {
    DLTensor *list = harness_alloc(length, sizeof *list);
    for (int i = 0; i < length; i++) list[i] = *FILLED(DTYPE_F32, SHAPE(8), 0);
    return wick_tensors(list, length);
}

// Loads the kernels, and leaves no memory in the driver or among the device's spares.
static void exhaust_driver(wick_function *function, wick_arg list) {
    wick_binding *unused;
    assert_ok(wick_bind(function, &list, 1, &unused));
    wick_binding_destroy(unused);
    const wick_arg huge = long_list(8000);
    wick_function *other = function_of("x += 1");
    assert_ok(wick_bind(other, &huge, 1, &unused));
    mock->free_bytes = 0;
    assert_fails(wick_run(unused, NULL, 0, NULL), WICK_NO_MEMORY, "bytes of tables");
    wick_binding_destroy(unused);
    mock->free_bytes = 0;
    mock->launches = mock->uploads = mock->zeroings = 0;
}

static void a_kernel_is_loaded_into_what_the_cache_gives_back(void **state) {
    (void)state;
    const DLTensor *x = FILLED(DTYPE_F32, SHAPE(8), 0);
    wick_function *function = borrowing("x += 2");
    mock->free_bytes = 0;
    assert_fails(wick_call(function, ARGS(T(x)), NULL), WICK_NO_MEMORY, "loading a kernel");
    assert_int_equal(mock->loads, 2); // A lack of memory is no reason to compile again.
    cache.whole_bytes = PLENTY;
    assert_ok(wick_call(function, ARGS(T(x)), NULL));
    assert_int_equal(mock->launches, 1);
}

static void so_are_the_stacks_that_a_launch_needs(void **state) {
    (void)state;
    const DLTensor *x = FILLED(DTYPE_F32, SHAPE(8), 0);
    wick_function *function = borrowing("x += 1");
    assert_ok(wick_call(function, ARGS(T(x)), NULL));
    mock->free_bytes = 0;
    mock->stack_bytes = cache.whole_bytes = PLENTY;
    assert_ok(wick_call(function, ARGS(T(x)), NULL));
    assert_int_equal(mock->launches, 2);
}

static void so_is_a_table_which_then_stays(void **state) {
    (void)state;
    const wick_arg list = long_list(LIST_LENGTH);
    wick_function *function = borrowing("x += 1");
    exhaust_driver(function, list);
    cache.whole_bytes = PLENTY;
    for (int i = 0; i < 3; i++) assert_ok(wick_call(function, &list, 1, NULL));
    assert_int_equal(cache.emptyings, 1);
    assert_int_equal(mock->uploads, 1);
}

static void a_cache_that_can_give_nothing_back_lends_for_each_run(void **state) {
    (void)state;
    const wick_arg list = long_list(LIST_LENGTH);
    wick_function *function = borrowing("x += total(x)");
    exhaust_driver(function, list);
    assert_fails(wick_call(function, &list, 1, NULL), WICK_NO_MEMORY, "none cached");
    assert_int_equal(mock->launches, 0);
    cache.split_bytes = PLENTY;
    for (int i = 0; i < 3; i++) assert_ok(wick_call(function, &list, 1, NULL));
    assert_int_equal(cache.emptyings, 1);
    assert_int_equal(mock->zeroings, 3);
    assert_int_equal(mock->uploads, mock->launches);
    // A replay would find other values in borrowed tables.
    assert_fails(wick_call(function, &list, 1, (wick_stream)MOCK_CAPTURING_STREAM), WICK_NO_MEMORY,
                 "bytes of tables");
}

static void large_partial_results_are_borrowed(void **state) {
    (void)state;
    const DLTensor *row = FILLED(DTYPE_F32, SHAPE(4096), 0),
                   *sums = FILLED(DTYPE_F32, SHAPE(4096), 0);
    const DLTensor *x = view_of(row, 0, SHAPE(1 << 19, 4096), STRIDES(0, 1));
    const size_t before = device->workspace_bytes;
    cache.split_bytes = PLENTY;
    assert_ok(wick_call(borrowing("y = (x * x).sum(0)"), ARGS(T(x), T(sums)), NULL));
    assert_true(cache.most_lent >= 1 << 20);
    assert_in_range(device->workspace_bytes - before, 1, 1 << 16);
}

static void spare_workspaces_make_way(void **state) {
    (void)state;
    const wick_arg longer = long_list(4 * LIST_LENGTH), shorter = long_list(LIST_LENGTH);
    wick_function *function = function_of("x += 1");
    exhaust_driver(function, shorter);
    mock->free_bytes = PLENTY;
    wick_binding *gone;
    assert_ok(wick_bind(function, &longer, 1, &gone));
    assert_ok(wick_run(gone, NULL, 0, NULL));
    wick_binding_destroy(gone);
    mock->free_bytes = 0;
    assert_ok(wick_call(function, &shorter, 1, NULL));
}

static void *use_second_gpu(void *context) {
    cuda_CtxSetCurrent(context);
    assert_ok(wick_device_open("cuda:1", &device));
    assert_ok(CALL("x += total(x)", long_list(LIST_LENGTH)));
    harness_free(NULL);
    wick_device_close(device);
    CUcontext after;
    cuda_CtxGetCurrent(&after);
    return after;
}

static void a_thread_keeps_its_choice_of_gpu_or_its_lack_of_one(void **state) {
    (void)state;
    wick_device *first = device;
    for (uintptr_t context = 0; context <= 3; context++) {
        pthread_t thread;
        void *after;
        assert_int_equal(pthread_create(&thread, NULL, use_second_gpu, (void *)context), 0);
        pthread_join(thread, &after);
        assert_int_equal((uintptr_t)after, context);
    }
    device = first;
}

static void a_gpu_that_cannot_be_served_is_not_opened(void **state) {
    (void)state;
    wick_device *opened;
    mock->sm_arch = 61;
    assert_fails(wick_device_open("cuda:2", &opened), WICK_UNAVAILABLE, "needs sm_70 or later");
    mock->sm_arch = 80;
    mock->driver_version = 11080;
    assert_fails(wick_device_open("cuda:2", &opened), WICK_UNAVAILABLE, "driver is of CUDA 11.8");
    int major, minor;
    nvrtc_Version(&major, &minor);
    if (major < 13) return;
    mock->driver_version = 12080;
    assert_fails(wick_device_open("cuda:2", &opened), WICK_UNAVAILABLE, "CUDA 12.8 cannot load");
    mock->driver_version = usual.driver_version;
    mock->sm_arch = 70;
    assert_fails(wick_device_open("cuda:2", &opened), WICK_UNAVAILABLE, "the GPU is sm_70");
}

int main(void) {
#define MOCK_TEST(function) cmocka_unit_test_teardown(function, restore)
    const struct CMUnitTest tests[] = {
        MOCK_TEST(a_kernel_is_loaded_into_what_the_cache_gives_back),
        MOCK_TEST(so_are_the_stacks_that_a_launch_needs),
        MOCK_TEST(so_is_a_table_which_then_stays),
        MOCK_TEST(a_cache_that_can_give_nothing_back_lends_for_each_run),
        MOCK_TEST(large_partial_results_are_borrowed),
        MOCK_TEST(spare_workspaces_make_way),
        MOCK_TEST(a_thread_keeps_its_choice_of_gpu_or_its_lack_of_one),
        MOCK_TEST(a_gpu_that_cannot_be_served_is_not_opened)};
    setenv("WICK_LIBCUDA", MOCK_GPU, true);
    mock = cuda_symbol("mock_gpu");
    usual = *mock;
    return RUN_ON_DEVICE("cuda", tests);
}

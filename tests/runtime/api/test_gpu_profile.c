// The profile's and the worker's handling of a GPU, against a mock driver. tests/python has the
// same on a real one.
#include "runtime/api/harness.h"
#include "runtime/api/mock/gpu.h"
#include "support/base/clock.h"
#include "support/profile/recording.h"
#include "tools/worker/private.h"

#include <stdlib.h>

enum { CALLS = 400 }; // More calls than are left pending.

static private_worker far;

static wick_profile *profile_calls(unsigned activities, int calls, uintptr_t streams) {
    wick_function *function = function_of("x += 1");
    const DLTensor *x = FILLED(DTYPE_F32, SHAPE(1000), 0);
    wick_profile *profile;
    assert_ok(wick_profile_start(activities, &profile));
    for (int i = 0; i < calls; i++) {
        assert_ok(wick_call(function, ARGS(T(x)), (wick_stream)(i % streams)));
        if (i == calls * 3 / 4) assert_ok(wick_synchronize(device, NULL));
    }
    assert_ok(wick_profile_stop(profile));
    assert_null(wick_profile_warning(profile, 0));
    return profile;
}

// Checks each, and counts the tracks that have any.
static int count_kernels(const wick_profile *profile, size_t node_index, int *out_tracks) {
    int count = 0;
    int64_t *ends = harness_alloc(profile->track_count, sizeof *ends);
    for (const event *each = profile->events; each < profile->events + profile->event_count;
         each++) {
        if (each->kind != EVENT_CUDA) continue;
        const event *call = &profile->events[each->call - 1];
        assert_int_equal(profile->tracks[each->track].node, node_index);
        assert_string_equal(each->name, "add_");
        assert_memory_equal(each->kernel, "wick_add_", strlen("wick_add_"));
        assert_string_equal(call->name, "add_");
        assert_true(each->start >= call->start && each->start >= ends[each->track]);
        assert_true(each->end - each->start >=
                    MILLISECOND - MILLISECOND / 5000); // A worker's clock may drift.
        assert_true(each->bytes == 8000);
        *out_tracks += ends[each->track] == 0;
        ends[each->track] = each->end;
        count++;
    }
    return count;
}

static void kernels_are_timed_on_their_streams(void **state) {
    (void)state;
    int tracks = 0;
    wick_profile *profile = profile_calls(WICK_PROFILE_CUDA, CALLS, 2);
    assert_int_equal(count_kernels(profile, CALLER_NODE, &tracks), CALLS);
    assert_int_equal(tracks, 2);
    // One that was queued behind another has none of the host's time in it.
    int exact = 0;
    for (const event *each = profile->events; each < profile->events + profile->event_count; each++)
        exact += each->kind == EVENT_CUDA && each->end - each->start <= MILLISECOND;
    assert_true(exact > 0);
    wick_profile_destroy(profile);
}

static void some_kernels_are_not_timed(void **state) {
    (void)state;
    wick_profile *profile = profile_calls(WICK_PROFILE_CPU, 4, 1);
    assert_int_equal(count_kernels(profile, CALLER_NODE, &(int){0}), 0);
    wick_profile_destroy(profile);
    profile = profile_calls(WICK_PROFILE_ANY, MOCK_CAPTURING_STREAM + 1, MOCK_CAPTURING_STREAM + 1);
    assert_int_equal(count_kernels(profile, CALLER_NODE, &(int){0}), MOCK_CAPTURING_STREAM);
    wick_profile_destroy(profile);
}

static void a_workers_gpu(void **state) {
    wick_device *own = device;
    assert_ok(wick_device_open(far.name, &device));
    assert_non_null(strstr(wick_device_name(device), "/cuda:0"));
    // Several frames each way, through the worker's staging buffer.
    assert_values(tensor_of(DTYPE_F64, SHAPE(100000, 3), VALUES(1, 2, 3)), 1, 2, 3);
    wick_profile *profile = profile_calls(WICK_PROFILE_CUDA, 20, 1);
    assert_int_equal(count_kernels(profile, 1, &(int){0}), 20);
    wick_profile_destroy(profile);
    harness_free(state);
    wick_device_close(device);
    device = own;
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(kernels_are_timed_on_their_streams),
                                       TEST(some_kernels_are_not_timed), TEST(a_workers_gpu)};
    setenv("WICK_LIBCUDA", MOCK_GPU, true);
    if (private_worker_start(NULL, &far) != WICK_OK) return 1;
    const int result = RUN_ON_DEVICE("cuda", tests);
    private_worker_stop(&far);
    return result;
}

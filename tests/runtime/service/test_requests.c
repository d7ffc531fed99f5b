// What the worker makes of requests that wick's own client would never send.
#include "runtime/service/exercise.h"
#include "runtime/service/script.h"
#include "support/base/numbers.h"
#include "testing.h"

#define BLOCK address_of_block(1)

static script all;
static text replies;

static int start_over(void **state) {
    (void)state;
    text_release(&all.bytes), text_release(&replies);
    all = (script){0};
    return 0;
}

// A session with a block of 16 floats, and a function of one tensor.
static void prepare(void) {
    start_over(NULL);
    script_open(&all);
    script_allocate(&all, 1, 64);
    script_define(&all, 1, "x += 1; return", false);
}

static bool was_told(const char *words) {
    return memmem(replies.data, replies.length, words, strlen(words));
}

#define assert_expelled(words) expect_ending(words, true, __FILE__, __LINE__)
#define assert_served() expect_ending("closed the connection", false, __FILE__, __LINE__)

static void expect_ending(const char *words, bool is_told, const char *file, int line) {
    script_end(&all, NULL, 0);
    exercise_session(all.bytes.data, all.bytes.length, &replies);
    expect_status(WICK_CONNECTION, WICK_CONNECTION, words, file, line);
    if (is_told != was_told(words)) _fail(file, line);
}

static void the_samples_are_sound(void **state) {
    for (size_t i = 0; script_sample(&all, i); i++, start_over(state)) {
        assert_served();
        assert_false(was_told("failed"));
    }
}

static void a_tensor_must_lie_in_its_block(void **state) {
    (void)state;
    static const struct {
        int64_t offset, length, stride;
        bool fits;
    } cases[] = {{0, 16, 1, true},        {0, 17, 1, false},   {4, 16, 1, false},
                 {60, 16, -1, true},      {56, 16, -1, false}, {0, 2, 15, true},
                 {0, 2, 16, false},       {64, 1, 1, false},   {1 << 20, 0, 1, true},
                 {0, 2, 1LL << 38, false}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        prepare();
        put_vector(script_call(&all, 1, 0), BLOCK + cases[i].offset, cases[i].length,
                   cases[i].stride);
        cases[i].fits ? assert_served() : assert_expelled("outside a block of 64 bytes");
    }
    prepare();
    put_vector(script_call(&all, 1, 0), BLOCK, 5, 1LL << 62);
    assert_expelled("strides span");
    prepare();
    put_vector(script_call(&all, 1, 0), BLOCK, -1, 1);
    assert_expelled("malformed");
}

static void a_copy_must_too(void **state) {
    (void)state;
    prepare();
    put_u64(script_add(&all, REMOTE_UPLOAD, 0), BLOCK + 60), script_end(&all, "12345", 5);
    assert_expelled("outside a block");
    prepare();
    text *out = script_add(&all, REMOTE_DOWNLOAD, FRAME_WANTS_REPLY);
    put_u64(out, BLOCK + 8), put_u64(out, UINT64_MAX - 3);
    assert_expelled("outside a block");
}

static void stale_handles(void **state) {
    (void)state;
    prepare();
    put_u32(script_add(&all, REMOTE_FREE, 0), 1);
    put_vector(script_call(&all, 1, 0), BLOCK, 1, 1);
    assert_expelled("not allocated");
    prepare();
    put_vector(script_call(&all, 1, 0), (uintptr_t)&all, 1, 1);
    assert_expelled("not allocated");
    prepare();
    for (int i = 0; i < 2; i++) put_u32(script_add(&all, REMOTE_FREE, 0), 1);
    assert_expelled("at message 5: it names memory that is not allocated");
    prepare();
    put_u32(script_add(&all, REMOTE_FORGET, 0), 1);
    put_vector(script_call(&all, 1, 0), BLOCK, 1, 1);
    assert_expelled("no function 1");
    prepare();
    script_allocate(&all, 1, 8);
    assert_expelled("block 1 is in use");
    prepare();
    script_allocate(&all, MAX_BLOCKS, 8);
    assert_expelled("is no handle");
    prepare();
    put_u8(script_add(&all, REMOTE_COMBINED, 0), WICK_OK);
    assert_expelled("no call is waiting");
}

static void frames_out_of_place(void **state) {
    script_allocate(&all, 1, 64);
    assert_expelled("no device is open");
    prepare();
    all.sequence++;
    script_add(&all, REMOTE_SYNCHRONIZE, 0);
    assert_expelled("its number is 5");
    prepare();
    script_add(&all, MESSAGE_DONE, 0);
    assert_expelled("is unknown");
    prepare();
    put_u8(script_add(&all, REMOTE_SYNCHRONIZE, 0), 0);
    assert_expelled("malformed");
    start_over(state);
    put_bytes(&all.bytes, &(frame_header){.body_size = FRAME_MAX_BODY + 1}, sizeof(frame_header));
    all.frame_start = all.bytes.length;
    assert_expelled("too large");
}

static void a_graph_is_checked(void **state) {
    (void)state;
    prepare();
    script_define(&all, 2, "y = sin(x)", false);
    char *name = memmem(all.bytes.data, all.bytes.length, "sin", 4);
    name[2] = 'x';
    assert_expelled("a graph is malformed");
    prepare();
    script_define(&all, 2, "y = sin(x)", false);
    name = memmem(all.bytes.data, all.bytes.length, "sin", 4);
    name[sizeof "sin" + 1 + 2 * sizeof(uint32_t)] = 1; // Its operand is now itself.
    assert_expelled("is not a value of this graph");
}

static void download(uint32_t block) {
    text *out = script_add(&all, REMOTE_DOWNLOAD, FRAME_WANTS_REPLY);
    put_u64(out, address_of_block(block)), put_u64(out, 4);
}

// The failure comes once, with the next wait. What it left unwritten can never be fetched.
static void the_worker_holds_a_client_to_its_memory(void **state) {
    (void)state;
    prepare();
    script_allocate(&all, 2, EXERCISE_MEMORY);
    script_define(&all, 2, "y = x + 1", false);
    text *out = script_call(&all, 2, 0);
    put_vector(out, address_of_block(2), 4, 1), put_vector(out, BLOCK, 4, 1);
    download(1), download(1), download(2);
    assert_served();
    assert_true(was_told("an earlier call failed: the worker allows a client"));
    assert_true(was_told("the result of a call that failed"));
    assert_true(was_told("there was no memory for a tensor"));
}

static void a_combiner_cannot_free_what_its_call_is_using(void **state) {
    (void)state;
    prepare();
    script_define(&all, 2, "x /= total(x); return", true);
    put_vector(script_call(&all, 2, 9), BLOCK, 16, 1);
    put_u32(script_add(&all, REMOTE_FREE, 0), 1);
    put_u32(script_add(&all, REMOTE_FORGET, 0), 2);
    script_allocate(&all, 1, EXERCISE_MEMORY); // Which would push the freed block out.
    put_u8(script_add(&all, REMOTE_COMBINED, 0), WICK_OK);
    download(1);
    assert_served();
    assert_true(was_told("the worker allows a client"));
}

// The sanitizers are the judge, and every session must end.
static void damaged_sessions(void **state) {
    uint64_t seed = 0;
    size_t expelled = 0;
    for (size_t i = 0; script_sample(&all, i); i++, start_over(state)) {
        for (int round = 0; round < 300; round++) {
            char *at = &all.bytes.data[next_random(&seed) % all.bytes.length], was = *at;
            *at = (char)(round % 2 ? next_random(&seed) : (uint64_t)was + 1);
            exercise_session(all.bytes.data, all.bytes.length, NULL);
            expelled += strstr(wick_error_message(), "the worker ended") != NULL;
            *at = was;
        }
    }
    assert_in_range(expelled, 1000, 2900);
}

#define TEST(function) cmocka_unit_test_teardown(function, start_over)

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_samples_are_sound),
                                       TEST(a_tensor_must_lie_in_its_block),
                                       TEST(a_copy_must_too),
                                       TEST(stale_handles),
                                       TEST(frames_out_of_place),
                                       TEST(a_graph_is_checked),
                                       TEST(the_worker_holds_a_client_to_its_memory),
                                       TEST(a_combiner_cannot_free_what_its_call_is_using),
                                       TEST(damaged_sessions)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

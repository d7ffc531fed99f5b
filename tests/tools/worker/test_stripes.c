// Large copies, over more connections than a channel's own.
#include "net/wire/internal.h"
#include "net/wire/stripes.h"
#include "runtime/remote/protocol.h"
#include "runtime/remote/remote.h"
#include "support/base/numbers.h"
#include "testing.h"
#include "tools/worker/copier.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STRIPES = 3, BYTES = COPIER_BYTES, MOST_DESCRIPTORS = 256 };

static private_worker encrypting, plain;

// This process's open connections, apart from that one. With `cuts`, it ends them.
static int other_connections(int first, bool cuts) {
    int count = 0;
    for (int socket = STDERR_FILENO + 1; socket < MOST_DESCRIPTORS; socket++) {
        if (socket == first || carried_by(socket) == 0) continue;
        count++;
        if (cuts) shutdown(socket, SHUT_RDWR);
    }
    return count;
}

// On a busy machine, a false alarm may have opened another for a moment.
static void await_other_connections(const copier *own, int count) {
    const int64_t deadline = now_nanoseconds() + 60 * SECOND;
    for (; other_connections(first_socket(own), false) != count; usleep(1000))
        assert_true(now_nanoseconds() < deadline);
}

static void copies_of_any_size_are_whole(void **state) {
    static const size_t sizes[] = {1,       (1 << 19) - 1, 1 << 19,       (1 << 19) + 1,
                                   1 << 20, (1 << 20) + 1, (3 << 20) - 63};
    copier own = striped_to(*state);
    await_other_connections(&own, STRIPES);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) assert_true(round_trip(&own, sizes[i]));
    hang_up(&own);
    assert_int_equal(other_connections(-1, false), 0);
}

static void none_is_opened_for_little_or_unless_both_ends_wish(void **state) {
    copier own = connect_to(*state);
    assert_true(round_trip(&own, 4 << 20));
    await_other_connections(&own, 0);
    hang_up(&own);

    setenv("WICK_STRIPES", "0", true);
    own = connect_to(*state);
    for (int i = 0; i < 4; i++) assert_true(unstriped_in_a_round_trip(&own) > BYTES);
    hang_up(&own);

    setenv("WICK_STRIPES", "17", true);
    assert_fails(wick_device_open(encrypting.name, &own.device), WICK_INVALID, "WICK_STRIPES");

    setenv("WICK_STRIPES", "16", true);
    own = striped_to(*state);
    await_other_connections(&own, STRIPES);
    hang_up(&own);
}

static void *make_round_trips(void *context) {
    for (int i = 0; i < 8; i++)
        if (!round_trip(context, BYTES)) return NULL;
    return context;
}

static void threads_copy_both_ways_at_once(void **state) {
    copier all[3] = {striped_to(*state)};
    pthread_t threads[COUNT_OF(all)];
    for (size_t i = 1; i < COUNT_OF(all); i++) all[i] = copier_on(all[0].device, i << 8);
    for (size_t i = 0; i < COUNT_OF(all); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, make_round_trips, &all[i]), 0);
    for (size_t i = COUNT_OF(all); i-- > 0;) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
        if (i > 0) free(all[i].sent), free(all[i].fetched);
    }
    hang_up(&all[0]);
}

// The only one, once those of earlier tests have been reaped.
static pid_t process_of(const private_worker *far) {
    char path[64], line[64], *rest;
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", far->id, far->id);
    for (;; usleep(1000)) {
        FILE *file = fopen(path, "re");
        if (!file) skip();
        const pid_t first = fgets(line, sizeof line, file) ? (pid_t)strtol(line, &rest, 10) : 0;
        fclose(file);
        if (first && strtol(rest, NULL, 10) == 0) return first;
    }
}

static bool always(void) {
    return true;
}

static void an_interrupted_copy_leaves_the_stripes_in_step(void **state) {
    copier own = striped_to(*state);
    const pid_t far = process_of(*state);
    kill(far, SIGSTOP);
    channel_set_interrupter(always);
    assert_fails(wick_download(own.device, own.fetched, own.there, BYTES, NULL), WICK_IO,
                 "interrupted");
    while (upload(&own, BYTES) == WICK_OK) continue;
    assert_non_null(strstr(wick_error_message(), "interrupted"));
    channel_set_interrupter(NULL);
    kill(far, SIGCONT);
    await_stripes(&own);
    hang_up(&own);
}

static void idle_stripes_that_are_cut_come_back(void **state) {
    copier own = striped_to(*state);
    assert_true(other_connections(first_socket(&own), true) > 0);
    await_stripes(&own);
    hang_up(&own);
}

static void a_worker_that_dies_is_an_error(void **state) {
    copier own = striped_to(*state);
    kill(process_of(*state), SIGKILL);
    assert_false(round_trip(&own, BYTES));
    assert_int_equal(wick_synchronize(own.device, NULL), WICK_CONNECTION);
    hang_up(&own);
}

static void a_forked_child_keeps_none(void **state) {
    copier own = connect_to(*state);
    int status;
    // The last frame of these opens them, so they are probably still joining.
    for (int i = 0; i < 2; i++) assert_ok(upload(&own, 8 << 20));
    const pid_t child = fork();
    if (child == 0) _exit(other_connections(-1, false));
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    await_stripes(&own);
    hang_up(&own);
}

// The frames overwrite one another, so any that overtook another would show.
static void detached_frames_keep_their_order_among_others(void **state) {
    enum { FRAMES = 60, SPAN = 3 << 20 };
    copier own = striped_to(*state);
    channel *line = remote_channel(own.device);
    char *wanted = calloc(1, SPAN);
    assert_true(round_trip(&own, BYTES));
    memcpy(wanted, own.sent, SPAN);
    for (uint64_t i = 0; i < FRAMES; i++) {
        const uint64_t choice = hash_word(7, i + 1) >> 8;
        const size_t size = choice % FRAME_MAX_BULK + 1, at = (choice >> 20) % (SPAN - size);
        const char *from = own.sent + SPAN + i * 4099;
        memcpy(wanted + at, from, size);
        put_u64(channel_begin(line, REMOTE_UPLOAD, 0), (uintptr_t)own.there + at);
        assert_ok(i % 3 ? channel_end_detached(line, from, size)
                        : channel_end(line, from, size, NULL));
    }
    assert_ok(channel_await_detached(line));
    memset(own.sent, 0, BYTES);
    memcpy(own.sent, wanted, SPAN);
    assert_true(fetches_what_was_sent(&own, SPAN));
    free(wanted);
    hang_up(&own);
}

static void a_striped_frame_needs_stripes(void **state) {
    static const uint16_t ways[] = {FRAME_STRIPED, FRAME_DETACHED, FRAME_STRIPED | FRAME_DETACHED};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        copier own = connect_to(*state);
        channel *line = remote_channel(own.device);
        put_u64(channel_begin(line, REMOTE_UPLOAD, ways[i]), (uintptr_t)own.there);
        assert_ok(channel_end(line, "bulk", 4, NULL));
        assert_int_equal(wick_synchronize(own.device, NULL), WICK_CONNECTION);
        hang_up(&own);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH(encrypting, copies_of_any_size_are_whole),
        WITH(plain, copies_of_any_size_are_whole),
        WITH(encrypting, none_is_opened_for_little_or_unless_both_ends_wish),
        WITH(encrypting, threads_copy_both_ways_at_once),
        WITH(encrypting, an_interrupted_copy_leaves_the_stripes_in_step),
        WITH(encrypting, idle_stripes_that_are_cut_come_back),
        WITH(encrypting, a_worker_that_dies_is_an_error),
        WITH(encrypting, a_forked_child_keeps_none),
        WITH(encrypting, detached_frames_keep_their_order_among_others),
        WITH(encrypting, a_striped_frame_needs_stripes)};
    wish_for_three(NULL);
    if (private_worker_start(NULL, &encrypting) != WICK_OK ||
        private_worker_start(&(worker_options){8, UINT64_MAX, 60 * SECOND, .log = log_nothing},
                             &plain) != WICK_OK)
        return puts(wick_error_message()), 1;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    private_worker_stop(&encrypting), private_worker_stop(&plain);
    return failures;
}

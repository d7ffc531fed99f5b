// Large copies, over more connections than a channel's own.
#include "net/wire/internal.h"
#include "net/wire/stripes.h"
#include "runtime/remote/protocol.h"
#include "runtime/remote/remote.h"
#include "support/base/numbers.h"
#include "testing.h"
#include "tools/worker/private.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STRIPES = 3, BYTES = (9 << 20) + 700001, MOST_DESCRIPTORS = 256 };

static private_worker encrypting, plain;

typedef struct copier {
    wick_device *device;
    char *there, *sent, *fetched;
    uint64_t seed;
} copier;

static copier copier_on(wick_device *device, uint64_t seed) {
    copier own = {device, NULL, malloc(BYTES + sizeof seed), calloc(BYTES, 1), seed};
    assert_ok(wick_alloc(device, BYTES, (void **)&own.there));
    return own;
}

static copier connect_to(const private_worker *far) {
    char name[160];
    wick_device *device;
    snprintf(name, sizeof name, "%s/cpu", far->name);
    assert_ok(wick_device_open(name, &device));
    return copier_on(device, 1);
}

static void hang_up(copier *own) {
    wick_device_close(own->device);
    free(own->sent), free(own->fetched);
}

static wick_status upload(copier *own, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof own->seed) {
        own->seed = hash_word(own->seed, at + 1);
        memcpy(own->sent + at, &own->seed, sizeof own->seed);
    }
    return wick_upload(own->device, own->there, own->sent, bytes, NULL);
}

static bool fetches_what_was_sent(copier *own, size_t bytes) {
    return wick_download(own->device, own->fetched, own->there, bytes, NULL) == WICK_OK &&
           memcmp(own->sent, own->fetched, bytes) == 0;
}

static bool round_trip(copier *own, size_t bytes) {
    return upload(own, bytes) == WICK_OK && fetches_what_was_sent(own, bytes);
}

static int first_socket(const copier *own) {
    return transport_socket(remote_channel(own->device)->link);
}

static uint64_t carried_by(int socket) {
    struct tcp_info counts = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &counts, &(socklen_t){sizeof counts});
    return counts.tcpi_bytes_acked + counts.tcpi_bytes_received;
}

static uint64_t unstriped_in_a_round_trip(copier *own) {
    const uint64_t before = carried_by(first_socket(own));
    assert_true(round_trip(own, BYTES));
    return carried_by(first_socket(own)) - before;
}

static copier striped_to(const private_worker *far) {
    copier own = connect_to(far);
    const int64_t deadline = now_nanoseconds() + 60 * SECOND;
    while (unstriped_in_a_round_trip(&own) > FRAME_MAX_BULK / 2)
        assert_true(now_nanoseconds() < deadline);
    return own;
}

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

static void copies_of_any_size_are_whole(void **state) {
    static const size_t sizes[] = {1,       (1 << 19) - 1, 1 << 19,       (1 << 19) + 1,
                                   1 << 20, (1 << 20) + 1, (3 << 20) - 63};
    copier own = striped_to(*state);
    assert_int_equal(other_connections(first_socket(&own), false), STRIPES);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) assert_true(round_trip(&own, sizes[i]));
    hang_up(&own);
    assert_int_equal(other_connections(-1, false), 0);
}

static void none_is_opened_for_little_or_unless_both_ends_wish(void **state) {
    copier own = connect_to(*state);
    assert_true(round_trip(&own, 4 << 20));
    assert_int_equal(other_connections(first_socket(&own), false), 0);
    hang_up(&own);

    setenv("WICK_STRIPES", "0", true);
    own = connect_to(*state);
    for (int i = 0; i < 4; i++) assert_true(unstriped_in_a_round_trip(&own) > BYTES);
    hang_up(&own);

    setenv("WICK_STRIPES", "17", true);
    assert_fails(wick_device_open(encrypting.name, &own.device), WICK_INVALID, "WICK_STRIPES");

    setenv("WICK_STRIPES", "16", true);
    own = striped_to(*state);
    assert_int_equal(other_connections(first_socket(&own), false), STRIPES);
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
    assert_true(round_trip(&own, BYTES));
    assert_in_range(unstriped_in_a_round_trip(&own), 0, BYTES);
    hang_up(&own);
}

static void idle_stripes_that_are_cut_are_done_without(void **state) {
    copier own = striped_to(*state);
    assert_int_equal(other_connections(first_socket(&own), true), STRIPES);
    assert_true(unstriped_in_a_round_trip(&own) > BYTES);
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
    // The last frame of these opens them, and none may still be joining when it returns.
    for (int i = 0; i < 2; i++) assert_ok(upload(&own, 8 << 20));
    assert_int_equal(other_connections(first_socket(&own), false), STRIPES);
    const pid_t child = fork();
    if (child == 0) _exit(other_connections(-1, false));
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_true(round_trip(&own, BYTES));
    assert_in_range(unstriped_in_a_round_trip(&own), 0, BYTES);
    hang_up(&own);
}

static void the_secret_alone_does_not_join_anothers_connection(void **state) {
    copier own = connect_to(*state);
    secret shared;
    transport *link;
    stripe_terms guessed = {.process = process_of(*state), .encrypts = true};
    assert_ok(secret_load(NULL, false, &shared));
    assert_ok(tls_create(&shared, TLS_CLIENT, &guessed.proof));
    memcpy(guessed.key, shared.key, sizeof guessed.key);
    assert_fails(join_as_client(remote_channel(own.device), &guessed, 0, &link), WICK_CONNECTION,
                 "wrong secret");
    assert_fails(join_as_client(remote_channel(own.device), &guessed, STRIPES, &link),
                 WICK_CONNECTION, "closed");
    guessed.process = getpid();
    assert_fails(join_as_client(remote_channel(own.device), &guessed, 1, &link), WICK_CONNECTION,
                 "closed");
    SSL_CTX_free(guessed.proof);
    // One never joins now, so the rest are not used.
    for (int i = 0; i < 4; i++) assert_true(unstriped_in_a_round_trip(&own) > BYTES);
    hang_up(&own);
}

static void a_striped_frame_needs_stripes(void **state) {
    copier own = connect_to(*state);
    channel *line = remote_channel(own.device);
    put_u64(channel_begin(line, REMOTE_UPLOAD, FRAME_STRIPED), (uintptr_t)own.there);
    assert_ok(channel_end(line, "bulk", 4, NULL));
    assert_int_equal(wick_synchronize(own.device, NULL), WICK_CONNECTION);
    hang_up(&own);
}

static int wish_for_three(void **state) {
    (void)state;
    return setenv("WICK_STRIPES", "3", true);
}

static void log_nothing(const char *format, ...) {
    (void)format;
}

#define WITH(far, test) cmocka_unit_test_prestate_setup_teardown(test, wish_for_three, NULL, &(far))

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH(encrypting, copies_of_any_size_are_whole),
        WITH(plain, copies_of_any_size_are_whole),
        WITH(encrypting, none_is_opened_for_little_or_unless_both_ends_wish),
        WITH(encrypting, threads_copy_both_ways_at_once),
        WITH(encrypting, an_interrupted_copy_leaves_the_stripes_in_step),
        WITH(encrypting, idle_stripes_that_are_cut_are_done_without),
        WITH(encrypting, a_worker_that_dies_is_an_error),
        WITH(encrypting, a_forked_child_keeps_none),
        WITH(encrypting, the_secret_alone_does_not_join_anothers_connection),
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

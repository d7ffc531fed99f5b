// Sessions whose connections are cut, fall silent, or come back from another address.
#include "net/session/client.h"
#include "net/wire/internal.h"
#include "net/wire/monitor.h"
#include "runtime/remote/protocol.h"
#include "runtime/remote/remote.h"
#include "support/base/numbers.h"
#include "testing.h"
#include "tools/worker/copier.h"
#include "tools/worker/relay.h"

#include <openssl/ssl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE (120 * SECOND)

#define UNTIL(condition)                                                                           \
    for (const int64_t deadline = now_nanoseconds() + PATIENCE; !(condition); usleep(1000))        \
    assert_true(now_nanoseconds() < deadline)

static private_worker encrypting, plain, doomed[2];
static atomic_int losses, returns;

static void count_report(bool is_lost, const char *words) {
    if (is_lost && strstr(words, "is lost")) losses++;
    if (!is_lost && strstr(words, "is back")) returns++;
}

// A number on the worker, whose value shows any call that was lost, repeated or out of order.
typedef struct tally {
    wick_device *device;
    wick_function *step;
    DLTensor total;
    int64_t length, expected;
} tally;

static void tally_open(tally *own, wick_device *device) {
    static const char formula[] = "x.copy_((x * 3 + k) % 1000003)";
    wick_graph *graph;
    *own = (tally){device, .length = 1};
    own->total = (DLTensor){.device = wick_device_dlpack(device),
                            .ndim = 1,
                            .dtype = dtype_to_dlpack(DTYPE_I64),
                            .shape = &own->length};
    assert_ok(wick_graph_parse(formula, strlen(formula), &graph));
    assert_ok(wick_compile(graph, device, NULL, &own->step));
    wick_graph_destroy(graph);
    assert_ok(wick_alloc(device, sizeof own->expected, &own->total.data));
    assert_ok(wick_upload(device, own->total.data, &own->expected, sizeof own->expected, NULL));
}

static void tally_add(tally *own, int calls) {
    for (int k = 1; k <= calls; k++) {
        const wick_arg args[] = {wick_tensor(&own->total), wick_int(k)};
        assert_ok(wick_call(own->step, args, COUNT_OF(args), NULL));
        own->expected = (own->expected * 3 + k) % 1000003;
    }
}

static void tally_check(const tally *own) {
    int64_t total;
    assert_ok(wick_download(own->device, &total, own->total.data, sizeof total, NULL));
    assert_int_equal(total, own->expected);
}

// A client behind a relay.
typedef struct scene {
    relay *path;
    copier client;
    tally sum;
} scene;

static void open_scene(scene *own, const private_worker *far, bool has_stripes) {
    private_worker through;
    own->path = relay_start(far, &through);
    own->client = has_stripes ? striped_to(&through) : connect_to(&through);
    tally_open(&own->sum, own->client.device);
    tally_check(&own->sum);
}

static void close_scene(scene *own) {
    wick_function_destroy(own->sum.step);
    hang_up(&own->client);
    relay_stop(own->path);
    assert_int_equal(losses, returns);
}

// Some of the cuts are so close together that they fall in the handshakes.
static void calls_run_once_through_100_cuts(void **state) {
    scene own;
    open_scene(&own, *state, false);
    const int before = returns;
    relay_cut_at_random(own.path, 1, 12000);
    while (relay_cuts(own.path) < 100) {
        tally_add(&own.sum, 50);
        tally_check(&own.sum);
    }
    relay_cut_at_random(own.path, 0, 0);
    tally_check(&own.sum);
    assert_true(returns > before);
    close_scene(&own);
}

static void *make_round_trips(void *context) {
    for (int i = 0; i < 2; i++)
        if (!round_trip(context, COPIER_BYTES)) return NULL;
    return context;
}

static void striped_copies_are_whole_through_cuts(void **state) {
    scene own;
    pthread_t thread;
    void *result;
    open_scene(&own, *state, true);
    copier other = copier_on(own.client.device, 99);
    relay_cut_at_random(own.path, 2, 6 << 20);
    assert_int_equal(pthread_create(&thread, NULL, make_round_trips, &other), 0);
    while (relay_cuts(own.path) < 25) {
        tally_add(&own.sum, 5);
        assert_true(round_trip(&own.client, COPIER_BYTES));
    }
    pthread_join(thread, &result);
    assert_non_null(result);
    relay_cut_at_random(own.path, 0, 0);
    tally_check(&own.sum);
    UNTIL(relay_connections(own.path) == 4);
    free(other.sent), free(other.fetched);
    close_scene(&own);
}

static bool always(void) {
    return true;
}

static void a_silent_link_takes_a_bounded_amount_and_loses_none(void **state) {
    scene own;
    open_scene(&own, *state, true);
    const int before = losses;
    relay_set_silent(own.path, true);
    tally_add(&own.sum, 10);
    channel_set_interrupter(always);
    for (int i = 0; upload(&own.client, COPIER_BYTES) == WICK_OK; i++) assert_in_range(i, 0, 8);
    channel_set_interrupter(NULL);
    assert_non_null(strstr(wick_error_message(), "interrupted"));
    assert_in_range(relay_swallowed(own.path), 0, 4 * CIRCUIT_WINDOW + (1 << 20));
    relay_set_silent(own.path, false);
    tally_check(&own.sum);
    assert_true(losses > before);
    assert_true(round_trip(&own.client, COPIER_BYTES));
    close_scene(&own);
}

// The worker reads no request while it sends, and the acknowledgements that it needs come behind
// one.
static void a_download_beyond_the_window_passes_waiting_requests(void **state) {
    enum { BYTES = 2 * CIRCUIT_WINDOW };
    setenv("WICK_STRIPES", "0", true);
    copier own = connect_to(*state);
    channel *line = remote_channel(own.device);
    char *there, *zeros = calloc(BYTES, 1);
    uint32_t sequence;
    assert_ok(wick_alloc(own.device, BYTES, (void **)&there));
    assert_ok(wick_upload(own.device, there, zeros, BYTES, NULL));
    text *out = channel_begin(line, REMOTE_DOWNLOAD, FRAME_WANTS_REPLY);
    PUT_EACH(uint64_t, out, (uintptr_t)there, BYTES);
    assert_ok(channel_end(line, NULL, 0, &sequence));
    assert_ok(upload(&own, COPIER_BYTES));
    size_t fetched = 0;
    for (frame reply = {0}; reply.header.kind != MESSAGE_DONE; fetched += reply.header.bulk_size) {
        assert_ok(channel_await(line, sequence, &reply));
        assert_ok(channel_finish(line));
    }
    assert_int_equal(fetched, BYTES);
    assert_true(fetches_what_was_sent(&own, COPIER_BYTES));
    free(zeros);
    hang_up(&own);
}

// ---- Who may resume ----

// The connection is left open in `out`.
static wick_status join_by_hand(const session_terms *terms, uint32_t number, uint32_t serial,
                                joining *out) {
    TRY(join_as_client(terms, number, (join_claim){.serial = serial}, out));
    while (out->stage != JOIN_DONE) {
        assert_true(socket_wait(transport_socket(out->link), joining_events(out),
                                now_nanoseconds() + PATIENCE));
        TRY(joining_advance(out, terms));
    }
    return WICK_OK;
}

static void assert_cannot_join(session_terms terms, uint32_t number, const char *words) {
    joining attempt;
    assert_fails(join_by_hand(&terms, number, UINT32_MAX, &attempt), WICK_CONNECTION, words);
    transport_destroy(attempt.link);
}

static void only_its_own_client_joins_a_session(void **state) {
    copier own = connect_to(*state), other = connect_to(*state);
    const session_terms true_terms = *monitor_terms(remote_channel(own.device));
    assert_ok(upload(&own, 1000));

    session_terms terms = *monitor_terms(remote_channel(other.device));
    terms.id = true_terms.id;
    for (uint32_t number = 0; number < 2; number++)
        assert_cannot_join(terms, number, "wrong secret");

    terms = true_terms;
    assert_ok(tls_create(&(secret){.key = "another"}, TLS_CLIENT, &terms.proof));
    assert_cannot_join(terms, MAIN_CONNECTION, "another secret");
    SSL_CTX_free(terms.proof);

    terms = true_terms;
    assert_cannot_join(terms, terms.stripe_count + 1, "closed");
    terms.id.client++;
    assert_cannot_join(terms, MAIN_CONNECTION, "ended this session");
    terms.id.worker++;
    assert_cannot_join(terms, MAIN_CONNECTION, "restarted");

    assert_true(fetches_what_was_sent(&own, 1000));
    hang_up(&own);
    own = other;
    assert_true(round_trip(&own, 1000));
    hang_up(&own);
}

static void an_old_connection_gets_nothing(void **state) {
    scene own;
    joining late;
    char byte;
    open_scene(&own, *state, false);
    const int before = returns;
    relay_cut_at_random(own.path, 3, 20000);
    while (returns == before) tally_check(&own.sum);
    relay_cut_at_random(own.path, 0, 0);
    tally_check(&own.sum);

    // It has the right key, and is the first that the client began.
    const session_terms *terms = monitor_terms(remote_channel(own.client.device));
    assert_ok(join_by_hand(terms, MAIN_CONNECTION, 1, &late));
    ssize_t size;
    UNTIL((size = recv(transport_socket(late.link), &byte, 1, 0)) >= 0);
    assert_int_equal(size, 0);
    transport_destroy(late.link);
    tally_check(&own.sum);
    close_scene(&own);
}

// They hold the worker's secret and have seen the session's name, and then say no more.
static void dawdlers_do_not_keep_the_client_out(void **state) {
    scene own;
    joining crowd[80];
    open_scene(&own, *state, false);
    const session_terms *terms = monitor_terms(remote_channel(own.client.device));
    for (joining *each = crowd; each < crowd + COUNT_OF(crowd); each++) {
        assert_ok(join_as_client(terms, MAIN_CONNECTION, (join_claim){0}, each));
        assert_true(socket_wait(transport_socket(each->link), joining_events(each),
                                now_nanoseconds() + PATIENCE));
        socket_finish_connecting(transport_socket(each->link));
        assert_ok(transport_shake_hands(each->link, now_nanoseconds() + PATIENCE));
    }
    relay_cut_at_random(own.path, 4, 20000);
    while (relay_cuts(own.path) < 2) tally_check(&own.sum);
    relay_cut_at_random(own.path, 0, 0);
    tally_check(&own.sum);
    for (size_t i = 0; i < COUNT_OF(crowd); i++) transport_destroy(crowd[i].link);
    close_scene(&own);
}

// This worker has room for 8 clients, and for 16 more processes that use no device.
static void a_client_returns_to_a_worker_that_is_full(void **state) {
    const private_worker *far = *state;
    scene own;
    channel *crowd[8 + 16 - 1];
    open_scene(&own, far, false);
    for (size_t i = 0; i < COUNT_OF(crowd); i++)
        assert_ok(session_connect(far->name, &crowd[i], &(const char *){NULL}));
    relay_cut_at_random(own.path, 6, 20000);
    while (relay_cuts(own.path) == 0) tally_check(&own.sum);
    relay_cut_at_random(own.path, 0, 0);
    tally_check(&own.sum);
    for (size_t i = 0; i < COUNT_OF(crowd); i++) channel_destroy(crowd[i]);
    close_scene(&own);
}

// ---- Ends ----

static void assert_stop_is_explained(const private_worker *far, bool uploads) {
    copier own = striped_to(far);
    wick_status status = WICK_OK;
    for (int i = 0; status == WICK_OK; i++) {
        if (i == 1) kill(far->id, SIGTERM);
        status = uploads ? wick_upload(own.device, own.there, own.sent, COPIER_BYTES, NULL)
                         : wick_download(own.device, own.fetched, own.there, COPIER_BYTES, NULL);
    }
    assert_fails(status, WICK_CONNECTION, "the worker is shutting down");
    hang_up(&own);
}

static void a_worker_that_stops_during_a_striped_upload_says_why(void **state) {
    assert_stop_is_explained(*state, true);
}

static void a_worker_that_stops_during_a_striped_download_says_why(void **state) {
    assert_stop_is_explained(*state, false);
}

static void a_child_that_is_forked_meanwhile_does_no_harm(void **state) {
    scene own;
    open_scene(&own, *state, false);
    relay_cut_at_random(own.path, 5, 12000);
    while (relay_cuts(own.path) < 10) {
        int status;
        tally_add(&own.sum, 50);
        const pid_t child = fork();
        if (child == 0) {
            const bool is_refused = wick_synchronize(own.client.device, NULL) == WICK_CONNECTION;
            remote_disconnect(own.client.device);
            _exit(!is_refused);
        }
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
        tally_check(&own.sum);
    }
    relay_cut_at_random(own.path, 0, 0);
    tally_check(&own.sum);
    close_scene(&own);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH(encrypting, calls_run_once_through_100_cuts),
        WITH(encrypting, striped_copies_are_whole_through_cuts),
        WITH(plain, striped_copies_are_whole_through_cuts),
        WITH(encrypting, a_silent_link_takes_a_bounded_amount_and_loses_none),
        WITH(encrypting, a_download_beyond_the_window_passes_waiting_requests),
        WITH(encrypting, only_its_own_client_joins_a_session),
        WITH(encrypting, an_old_connection_gets_nothing),
        WITH(encrypting, dawdlers_do_not_keep_the_client_out),
        WITH(plain, a_client_returns_to_a_worker_that_is_full),
        WITH(encrypting, a_child_that_is_forked_meanwhile_does_no_harm),
        WITH(doomed[0], a_worker_that_stops_during_a_striped_upload_says_why),
        WITH(doomed[1], a_worker_that_stops_during_a_striped_download_says_why)};
    const worker_options unencrypted = {8, UINT64_MAX, PATIENCE, PATIENCE, .log = log_nothing};
    wish_for_three(NULL);
    if (private_worker_start(NULL, &encrypting) != WICK_OK ||
        private_worker_start(NULL, &doomed[0]) != WICK_OK ||
        private_worker_start(NULL, &doomed[1]) != WICK_OK ||
        private_worker_start(&unencrypted, &plain) != WICK_OK)
        return puts(wick_error_message()), 1;
    channel_set_reporter(count_report);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    private_worker_stop(&encrypting), private_worker_stop(&plain);
    private_worker_stop(&doomed[0]), private_worker_stop(&doomed[1]);
    return failures;
}

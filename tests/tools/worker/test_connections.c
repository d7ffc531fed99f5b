// A real worker, with peers that know the secret but misbehave, and a client with a false worker.
#include "runtime/remote/remote.h"
#include "runtime/service/script.h"
#include "support/base/clock.h"
#include "testing.h"
#include "tools/worker/private.h"

#include <openssl/ssl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define TIMEOUT (2 * SECOND)

static private_worker far;
static wick_device *bystander;

static transport *shake_hands(int socket, tls_role role) {
    secret shared;
    SSL_CTX *tls;
    transport *link;
    assert_ok(secret_load(NULL, false, &shared));
    assert_ok(tls_create(&shared, role, &tls));
    assert_ok(transport_create(socket, tls, &link));
    SSL_CTX_free(tls);
    assert_ok(transport_shake_hands(link, now_nanoseconds() + 60 * SECOND));
    return link;
}

static void say(transport *link, const void *bytes, size_t size) {
    assert_ok(transport_seal(link, bytes, size));
    transport_send(link, true);
}

static void greet_as(transport *link, uint32_t version) {
    script hello = {0};
    text *out = script_add(&hello, FRAME_GREETING, 0);
    put_u32(out, version), put_string(out, "9.9\x1b"), PUT_EACH(int64_t, out, SECOND, 0);
    PUT_EACH(uint8_t, out, true, 0), PUT_EACH(uint32_t, out, 0, 0), put_string(out, "");
    put_bytes(out, (char[sizeof(session_id) + SECRET_BYTES]){0}, sizeof(session_id) + SECRET_BYTES);
    script_end(&hello, NULL, 0);
    say(link, hello.bytes.data, hello.bytes.length);
    text_release(&hello.bytes);
}

static transport *intrude(void) {
    int socket;
    assert_ok(
        socket_connect(far.name + strlen(REMOTE_SCHEME), now_nanoseconds() + 10 * SECOND, &socket));
    transport *link = shake_hands(socket, TLS_CLIENT);
    greet_as(link, WIRE_VERSION);
    char greeting[1024];
    for (size_t size = 0; size == 0;)
        assert_ok(transport_receive(link, greeting, sizeof greeting, true, &size));
    circuit_begin_segments(transport_circuit(link));
    return link;
}

// With `drips`, a byte goes out at every turn.
static void assert_dropped(transport *link, bool drips) {
    char piece[256];
    const int64_t deadline = now_nanoseconds() + 20 * SECOND;
    while (transport_receive(link, piece, sizeof piece, true, &(size_t){0}) == WICK_OK &&
           circuit_state_of(transport_circuit(link)) != CIRCUIT_CUT) {
        assert_true(now_nanoseconds() < deadline);
        if (drips) say(link, "x", 1);
    }
    transport_destroy(link);
    assert_ok(wick_synchronize(bystander, NULL));
}

static void bad_peers_end_only_their_own_connections(void **state) {
    (void)state;
    transport *link = intrude();
    say(link, "GET / HTTP/1.1\r\nHost: worker\r\n\r\n", 32);
    assert_dropped(link, false);

    link = intrude();
    assert_int_equal(write(transport_socket(link), "this is not a segment", 21), 21);
    assert_dropped(link, false);

    link = intrude();
    assert_true(circuit_write(transport_circuit(link), "not a record of TLS's", 21, NULL));
    assert_ok(transport_send(link, true));
    assert_dropped(link, false);

    link = intrude();
    say(link, &(frame_header){.body_size = 1 << 20, .sequence = 1, .kind = MESSAGE_OPEN},
        sizeof(frame_header));
    assert_dropped(link, true);
}

static void a_stale_handle_is_explained(void **state) {
    (void)state;
    wick_device *device;
    assert_ok(wick_device_open(far.name, &device));
    put_u32(channel_begin(remote_channel(device), REMOTE_FREE, 0), 7);
    assert_ok(channel_end(remote_channel(device), NULL, 0, NULL));
    for (int i = 0; i < 2; i++)
        assert_fails(wick_synchronize(device, NULL), WICK_CONNECTION,
                     "memory that is not allocated");
    wick_device_close(device);
    assert_ok(wick_synchronize(bystander, NULL));
}

// wick's own client finds these first, and the connection goes on.
static void bad_addresses_are_ordinary_errors(void **state) {
    (void)state;
    static const char formula[] = "x += 1";
    wick_graph *graph;
    wick_function *function;
    float values[5] = {1, 2, 3, 4};
    DLTensor x = {
        NULL, wick_device_dlpack(bystander), 1, dtype_to_dlpack(DTYPE_F32), (int64_t[]){5}, NULL,
        0};
    const wick_arg arg = wick_tensor(&x);
    assert_ok(wick_graph_parse(formula, strlen(formula), &graph));
    assert_ok(wick_compile(graph, bystander, NULL, &function));
    assert_ok(wick_alloc(bystander, 16, &x.data));
    assert_fails(wick_upload(bystander, x.data, values, 20, NULL), WICK_INVALID,
                 "not within memory");
    assert_fails(wick_download(bystander, values, values, 4, NULL), WICK_INVALID,
                 "not within memory");
    assert_fails(wick_call(function, &arg, 1, NULL), WICK_INVALID, "'x' is not within memory");
    x.shape[0] = 4;
    assert_ok(wick_upload(bystander, x.data, values, 16, NULL));
    assert_ok(wick_call(function, &arg, 1, NULL));
    assert_ok(wick_download(bystander, values, x.data, 16, NULL));
    assert_memory_equal(values, ((float[]){2, 3, 4, 5}), 16);
    wick_free(bystander, x.data), wick_free(bystander, x.data);
    assert_fails(wick_call(function, &arg, 1, NULL), WICK_INVALID, "'x' is not within memory");
    assert_ok(wick_synchronize(bystander, NULL));
    wick_function_destroy(function);
    wick_graph_destroy(graph);
}

static void a_worker_is_no_way_to_other_machines(void **state) {
    (void)state;
    char name[256];
    wick_device *device;
    snprintf(name, sizeof name, "%s/%s", far.name, far.name);
    assert_fails(wick_device_open(name, &device), WICK_INVALID, "only its own devices");
}

static void *pose_as_a_later_worker(void *listening) {
    endpoint peer;
    socket_wait(*(int *)listening, POLLIN, now_nanoseconds() + 10 * SECOND);
    transport *link = shake_hands(socket_accept(*(int *)listening, &peer), TLS_WORKER);
    greet_as(link, WIRE_VERSION + 1);
    return link;
}

static void a_mismatch_shows_both_versions(void **state) {
    (void)state;
    int listening;
    endpoint place;
    pthread_t thread;
    char name[128], both[128];
    wick_device *device;
    void *link;
    assert_ok(socket_listen("127.0.0.1:0", &listening, &place));
    assert_int_equal(pthread_create(&thread, NULL, pose_as_a_later_worker, &listening), 0);
    snprintf(name, sizeof name, REMOTE_SCHEME "%s", place.text);
    snprintf(both, sizeof both,
             "the worker is wick 9.9\\x1b (wire version %d), and this is wick %s (wire version %d)",
             WIRE_VERSION + 1, wick_version(), WIRE_VERSION);
    assert_fails(wick_device_open(name, &device), WICK_CONNECTION, both);
    pthread_join(thread, &link);
    transport_destroy(link);
    close(listening);
}

static void a_long_connection_changes_its_keys(void **state) {
    (void)state;
    int listening, socket;
    endpoint place;
    pthread_t thread;
    void *other;
    assert_ok(socket_listen("127.0.0.1:0", &listening, &place));
    assert_int_equal(pthread_create(&thread, NULL, pose_as_a_later_worker, &listening), 0);
    assert_ok(socket_connect(place.text, now_nanoseconds() + 10 * SECOND, &socket));
    transport *link = shake_hands(socket, TLS_CLIENT);
    pthread_join(thread, &other);
    transport_set_records_a_key(link, 2);
    for (char sent = 0, got = 0; sent < 10; sent++) {
        say(link, &sent, 1);
        for (size_t size = 0; size == 0;) assert_ok(transport_receive(other, &got, 1, true, &size));
        assert_int_equal(got, sent);
    }
    transport_destroy(link), transport_destroy(other);
    close(listening);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(bad_peers_end_only_their_own_connections),
                                       cmocka_unit_test(a_stale_handle_is_explained),
                                       cmocka_unit_test(bad_addresses_are_ordinary_errors),
                                       cmocka_unit_test(a_worker_is_no_way_to_other_machines),
                                       cmocka_unit_test(a_mismatch_shows_both_versions),
                                       cmocka_unit_test(a_long_connection_changes_its_keys)};
    if (private_worker_start(&(worker_options){8, UINT64_MAX, TIMEOUT, 60 * SECOND,
                                               .encrypts = true, .log = log_nothing},
                             &far) != WICK_OK ||
        wick_device_open(far.name, &bystander) != WICK_OK)
        return puts(wick_error_message()), 1;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    wick_device_close(bystander);
    private_worker_stop(&far);
    return failures;
}

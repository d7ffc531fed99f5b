// A circuit by itself, over a pair of local sockets.
#include "net/wire/circuit.h"
#include "net/wire/exercise.h"
#include "support/base/numbers.h"
#include "testing.h"

#include <sys/socket.h>
#include <unistd.h>

static void fill(uint8_t *choices, size_t size, uint64_t seed) {
    for (size_t i = 0; i < size; i++) choices[i] = (seed = hash_word(seed, i + 1)) >> 24;
}

static void every_byte_arrives_once_through_any_cuts(void **state) {
    (void)state;
    uint8_t choices[2000];
    size_t cuts = 0;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        fill(choices, sizeof choices, seed);
        cuts += exercise_honest_circuits(choices, sizeof choices);
    }
    assert_true(cuts > 1000);
}

static circuit *open_circuit(int *out_peer) {
    int sockets[2];
    circuit *line;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    assert_ok(circuit_create(sockets[0], &line));
    circuit_begin_segments(line);
    *out_peer = sockets[1];
    return line;
}

static void say(int peer, segment_header header) {
    assert_int_equal(write(peer, &header, sizeof header), sizeof header);
}

static void a_false_segment_ends_it(void **state) {
    (void)state;
    static const segment_header lies[] = {
        {SEGMENT_END + 1, 0, 4},
        {SEGMENT_DATA, 0, 11},                 // More than was sent.
        {SEGMENT_DATA, 0, 3},                  // Less than it said before.
        {SEGMENT_DATA, CIRCUIT_WINDOW + 1, 4}, // More than it may send.
        {SEGMENT_RESUME, 0, 4},                // The socket is not new.
    };
    for (size_t i = 0; i < COUNT_OF(lies); i++) {
        int peer;
        circuit *line = open_circuit(&peer);
        assert_true(circuit_write(line, "ten bytes", 10, NULL));
        assert_ok(circuit_send(line, false));
        say(peer, (segment_header){SEGMENT_DATA, 0, 4});
        assert_ok(circuit_receive(line, false));
        say(peer, lies[i]);
        assert_fails(circuit_receive(line, false), WICK_CONNECTION, "malformed");
        circuit_destroy(line);
        close(peer);
    }
}

static void a_closed_socket_is_no_end_but_the_peers_word_is(void **state) {
    (void)state;
    int peer;
    char last;
    circuit *line = open_circuit(&peer);
    close(peer);
    assert_ok(circuit_receive(line, false));
    assert_int_equal(circuit_state_of(line), CIRCUIT_CUT);
    circuit_destroy(line);

    line = open_circuit(&peer);
    say(peer, (segment_header){SEGMENT_DATA, 1, 0});
    assert_int_equal(write(peer, "!", 1), 1);
    say(peer, (segment_header){SEGMENT_END, 0, 0});
    assert_ok(circuit_receive(line, false));
    assert_int_equal(circuit_read(line, &last, 1, NULL), 1);
    assert_int_equal(last, '!');
    assert_fails(circuit_receive(line, false), WICK_CONNECTION, "closed");
    circuit_destroy(line);
    close(peer);
}

static size_t swallow(circuit *line, int peer) {
    static char sink[1 << 16];
    size_t total = 0;
    for (ssize_t size = 1; size > 0; total += max_i64(size, 0)) {
        assert_ok(circuit_send(line, false));
        size = recv(peer, sink, sizeof sink, MSG_DONTWAIT);
    }
    return total;
}

static void no_more_than_the_window_goes_unacknowledged(void **state) {
    (void)state;
    static char zeros[1 << 20];
    int peer;
    circuit *line = open_circuit(&peer);
    for (size_t i = 0; i < CIRCUIT_WINDOW / sizeof zeros + 1; i++)
        assert_true(circuit_write(line, zeros, sizeof zeros, NULL));
    assert_int_equal(swallow(line, peer), sizeof(segment_header) + CIRCUIT_WINDOW);
    assert_true(circuit_has_unsent(line));
    say(peer, (segment_header){SEGMENT_DATA, 0, 100});
    assert_ok(circuit_receive(line, false));
    assert_int_equal(swallow(line, peer), sizeof(segment_header) + 100);
    circuit_destroy(line);
    close(peer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_arrives_once_through_any_cuts),
        cmocka_unit_test(a_false_segment_ends_it),
        cmocka_unit_test(a_closed_socket_is_no_end_but_the_peers_word_is),
        cmocka_unit_test(no_more_than_the_window_goes_unacknowledged)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

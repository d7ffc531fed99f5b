#include "net/wire/exercise.h"

#include "fuzzing.h"
#include "net/wire/greeting.h"
#include "support/base/clock.h"
#include "support/base/io.h"
#include "support/base/numbers.h"

#include <unistd.h>

enum { LONGEST_WRITE = 255 * 255, LONGEST_INPUT = 32 << 10 };

// A circuit, and the other end of its socket.
typedef struct end {
    circuit *line;
    int path;
    uint64_t written, read;
} end;

static int plug_in(end *own) {
    int sockets[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    own->path = sockets[0];
    return sockets[1];
}

static end open_end(void) {
    end own = {0};
    REQUIRE(circuit_create(plug_in(&own), &own.line) == WICK_OK);
    circuit_begin_segments(own.line);
    return own;
}

static void close_end(end *own) {
    circuit_destroy(own->line);
    close(own->path);
}

static void replace_socket(end *own) {
    close(own->path);
    circuit_replace_socket(own->line, plug_in(own));
}

// A prime period, so that a stretch which is lost or repeated shows.
static const char *stream_at(uint64_t position) {
    enum { PERIOD = 65521 };
    static char pattern[PERIOD + LONGEST_WRITE];
    static bool is_made;
    for (size_t i = 0; !is_made && i < sizeof pattern; i++)
        pattern[i] = (char)(hash_word(1, i % PERIOD) >> 24);
    is_made = true;
    return pattern + position % PERIOD;
}

static void write_some(end *own, size_t size) {
    REQUIRE(circuit_write(own->line, stream_at(own->written), size, NULL));
    own->written += size;
    circuit_send(own->line, false);
}

static char scratch[LONGEST_WRITE];

static void read_and_check(end *own, size_t most) {
    REQUIRE(circuit_receive(own->line, false) == WICK_OK);
    const size_t size = circuit_read(own->line, scratch, most, NULL);
    REQUIRE(memcmp(scratch, stream_at(own->read), size) == 0);
    own->read += size;
}

static void carry(const end *from, const end *to, size_t most) {
    const ssize_t size = recv(from->path, scratch, most, MSG_DONTWAIT | MSG_PEEK);
    const ssize_t taken = size > 0 ? send(to->path, scratch, size, MSG_DONTWAIT) : 0;
    if (taken > 0) recv(from->path, scratch, taken, 0);
}

// Few bytes as often as many, so that headers are split too.
static size_t get_size(decoder *in) {
    const size_t root = get_u8(in);
    return root % 2 ? root * root : root / 8;
}

size_t exercise_honest_circuits(const uint8_t *choices, size_t size) {
    decoder in = {(const char *)choices, size, false};
    end ends[] = {open_end(), open_end()};
    size_t cuts = 0;
    while (in.left) {
        const uint8_t choice = get_u8(&in);
        end *own = &ends[choice % 2], *other = &ends[1 - choice % 2];
        switch (choice / 2 % 16) {
        case 0 ... 2: write_some(own, get_size(&in)); break;
        case 3 ... 8: carry(own, other, get_size(&in)); break;
        case 9 ... 11: read_and_check(own, get_size(&in)); break;
        case 12: circuit_read_ahead(own->line, false); break;
        case 13 ... 14: circuit_keep_alive(own->line, 0); break;
        default:
            replace_socket(own);
            replace_socket(other);
            cuts++;
        }
    }
    for (int turn = 0; ends[0].read < ends[1].written || ends[1].read < ends[0].written; turn++) {
        end *own = &ends[turn % 2], *other = &ends[1 - turn % 2];
        REQUIRE(turn < 1000000);
        circuit_keep_alive(own->line, 0);
        carry(own, other, sizeof scratch);
        read_and_check(other, sizeof scratch);
    }
    REQUIRE(ends[0].read == ends[1].written && ends[1].read == ends[0].written);
    close_end(&ends[0]);
    close_end(&ends[1]);
    return cuts;
}

// Positions are near the true ones, since those are the lies that might be believed.
static void send_header(const end *own, decoder *in) {
    segment_header header = {.kind = SEGMENT_DATA + get_u8(in) % 4};
    header.size = get_size(in);
    header.position = own->written - get_size(in) * (get_u8(in) % 8);
    send(own->path, &header, sizeof header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void exercise_lying_peer(const uint8_t *choices, size_t size) {
    decoder in = {(const char *)choices, size, false};
    end own = open_end();
    while (in.left) {
        switch (get_u8(&in) % 8) {
        case 0: write_some(&own, get_size(&in)); break;
        case 1: send_header(&own, &in); break;
        case 2: {
            const size_t length = min_i64(get_u8(&in), (int64_t)in.left - 1);
            const char *bytes = take_bytes(&in, length);
            if (bytes) send(own.path, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);
            break;
        }
        case 3: recv(own.path, scratch, sizeof scratch, MSG_DONTWAIT); break;
        case 4: circuit_read(own.line, scratch, get_size(&in), NULL); break;
        case 5: circuit_read_ahead(own.line, false); break;
        case 6: circuit_keep_alive(own.line, 0); break;
        default: replace_socket(&own);
        }
    }
    close_end(&own);
}

// With no TLS, and a peer that has said all that it will.
static transport *hearing(const void *bytes, size_t size, end *out_peer) {
    transport *link;
    REQUIRE(transport_create(plug_in(out_peer), NULL, &link) == WICK_OK);
    REQUIRE(write_all(out_peer->path, bytes, size < LONGEST_INPUT ? size : LONGEST_INPUT));
    shutdown(out_peer->path, SHUT_WR);
    return link;
}

void exercise_greeting(const uint8_t *fields, size_t size) {
    decoder in = {(const char *)fields, size, false};
    const frame_header header = {.body_size = get_u8(&in), .kind = FRAME_GREETING};
    text said = {0};
    put_bytes(&said, &header, sizeof header);
    put_u32(&said, WIRE_VERSION);
    put_bytes(&said, in.at, in.left);
    end peer;
    channel *line;
    transport *link = hearing(said.data, said.length, &peer);
    if (greet_client(link, SECOND, (session_terms){0}, &line) == WICK_OK) {
        for (frame arrived; channel_receive(line, &arrived) == WICK_OK;) channel_finish(line);
        channel_destroy(line);
    }
    close(peer.path);
    text_release(&said);
}

void exercise_joining(const uint8_t *words, size_t size) {
    static const join_stage stages[] = {JOIN_AWAITING_VERDICT, JOIN_AWAITING_CLAIM};
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        end peer;
        joining own = {.link = hearing(words, size, &peer), .stage = stages[i]};
        while (joining_advance(&own, &(session_terms){0}) == WICK_OK && own.stage != JOIN_DONE)
            continue;
        REQUIRE(own.stage != JOIN_DONE || (i == 1 && size >= sizeof(join_claim)));
        transport_destroy(own.link);
        close(peer.path);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0) return 0;
    switch (data[0] % 4) {
    case 0: exercise_honest_circuits(data + 1, size - 1); break;
    case 1: exercise_lying_peer(data + 1, size - 1); break;
    case 2: exercise_greeting(data + 1, size - 1); break;
    default: exercise_joining(data + 1, size - 1);
    }
    return 0;
}

#include "net/wire/circuit.h"

#include "net/wire/byte_queue.h"
#include "net/wire/locks.h"
#include "support/base/numbers.h"
#include "support/base/processors.h"
#include "support/base/threads.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    // An end that has nothing to send says how much it has read after this many bytes.
    ACKNOWLEDGE_EVERY = 1 << 20,
    // Bytes that follow a header in one read must be moved over it, so few are asked for.
    MOST_PAST_A_HEADER = 20 << 10,
    MOST_WAITS_ASLEEP = 255,
};

#define SLICE (WAIT_SLICE_MILLISECONDS * MILLISECOND)
#define LONGEST_ENDING (3 * SLICE)
#define CLOSED "the other end closed the connection"

// `rewind_to` when it holds no position.
#define NO_REWIND UINT64_MAX
#define REWIND_UNKNOWN (UINT64_MAX - 1) // The peer has yet to say, and no data may go until then.

// The segment that is part of the way through the socket.
typedef struct partial_segment {
    segment_header header;
    size_t header_left, data_left;
} partial_segment;

// Each half's lock guards its plain fields and the writing of its atomic ones. It is held during a
// wait on the socket, so a thread that holds one only ever tries the other.
typedef struct sending_half {
    pthread_mutex_t lock;
    byte_queue kept;
    partial_segment segment;
    bool owes_resume, has_ended;
    _Atomic uint64_t written, sent;
    _Atomic uint64_t offered;  // The furthest that any segment has reached.
    _Atomic uint64_t resent;   // What `offered` was when the socket was replaced.
    _Atomic uint64_t reported; // How much the peer has been told that this end has read.
    uint64_t segments, segments_seen;
    int64_t quiet_since;
} sending_half;

typedef struct receiving_half {
    pthread_mutex_t lock;
    byte_queue unread;
    partial_segment segment;
    _Atomic uint64_t received, read, arrivals;
    _Atomic uint64_t acknowledged; // How much the peer has read.
    int waits_asleep, penalty; // Waits left that skip the spin, and how many the next miss costs.
} receiving_half;

struct circuit {
    _Alignas(CACHE_LINE) sending_half out;
    _Alignas(CACHE_LINE) receiving_half in;
    _Alignas(CACHE_LINE) int socket; // It changes only under both locks.
    bool has_segments;
    size_t wanted; // By the latest read that a bare circuit could not serve.
    _Atomic uint32_t state;
    _Atomic uint64_t rewind_to;
    atomic_bool is_ending;
    atomic_flag has_reason;
    char reason[256]; // Why it is over.
};

// For a field that has one writer at a time, which needs no fence.
#define PUBLISH(field, value) atomic_store_explicit(&(field), value, memory_order_release)

// ---- States ----

static bool has_socket(const circuit *self) {
    return self->state < CIRCUIT_CUT;
}

static void enter(circuit *self, circuit_state state) {
    uint32_t before = self->state;
    while (before != CIRCUIT_OVER && !atomic_compare_exchange_weak(&self->state, &before, state))
        continue;
    wake_sleepers(&self->state, INT32_MAX);
}

void circuit_abandon(circuit *self, const char *reason) {
    if (atomic_flag_test_and_set(&self->has_reason)) return;
    snprintf(self->reason, sizeof self->reason, "%s", reason);
    enter(self, CIRCUIT_OVER);
}

static wick_status status_of(const circuit *self) {
    return self->state == CIRCUIT_OVER ? FAIL(WICK_CONNECTION, "%s", self->reason) : WICK_OK;
}

// `cause` is an errno, or 0 at the end of the stream.
static void lose_socket(circuit *self, int cause) {
    char reason[128] = CLOSED;
    if (cause && cause != ECONNRESET && cause != EPIPE)
        snprintf(reason, sizeof reason, "the connection failed: %s", strerror(cause));
    if (self->has_segments)
        enter(self, CIRCUIT_CUT);
    else
        circuit_abandon(self, reason);
}

static bool is_passing_error(ssize_t moved) {
    return moved < 0 && (errno == EAGAIN || errno == EINTR);
}

// ---- Taking segments from the socket, with the receiving lock ----

static bool accept_header(circuit *self, const segment_header *header) {
    receiving_half *in = &self->in;
    const bool is_in_range =
        header->position >= in->acknowledged && header->position <= self->out.offered;
    if (!is_in_range || (header->kind == SEGMENT_RESUME) != (self->rewind_to == REWIND_UNKNOWN))
        return false;
    if (self->state == CIRCUIT_UNHEARD) enter(self, CIRCUIT_UP);
    switch (header->kind) {
    case SEGMENT_DATA:
        PUBLISH(in->acknowledged, header->position);
        return in->unread.end - in->unread.start + header->size <= CIRCUIT_WINDOW;
    case SEGMENT_RESUME: self->rewind_to = header->position; return header->size == 0;
    case SEGMENT_END:
        PUBLISH(in->received, in->unread.end);
        circuit_abandon(self, CLOSED);
        return true;
    default: return false;
    }
}

// The bytes lie at the end of the queue, and the data among them stays there.
static void strip_headers(circuit *self, char *bytes, size_t size) {
    partial_segment *own = &self->in.segment;
    char *kept = bytes;
    for (size_t step; size > 0 && self->state != CIRCUIT_OVER; bytes += step, size -= step) {
        if (own->data_left) {
            step = min_i64((int64_t)size, (int64_t)own->data_left);
            if (kept != bytes) memmove(kept, bytes, step);
            kept += step;
            own->data_left -= step;
            self->in.unread.end += step;
            continue;
        }
        if (!own->header_left) own->header_left = sizeof own->header;
        step = min_i64((int64_t)size, (int64_t)own->header_left);
        memcpy((char *)(&own->header + 1) - own->header_left, bytes, step);
        own->header_left -= step;
        if (own->header_left) continue;
        own->data_left = own->header.size;
        if (!accept_header(self, &own->header))
            circuit_abandon(self, "the data was damaged on the way (a segment is malformed)");
    }
}

// Gives false if the socket had nothing to say.
static bool pull(circuit *self, int flags) {
    receiving_half *in = &self->in;
    const size_t due = in->segment.data_left;
    const size_t wanted = !self->has_segments        ? self->wanted
                          : due < MOST_PAST_A_HEADER ? due + MOST_PAST_A_HEADER
                                                     : due + sizeof(segment_header);
    size_t room;
    char *to = byte_queue_room(&in->unread, &room);
    if (!to) circuit_abandon(self, "out of memory");
    if (!to || !wanted || !has_socket(self)) return false;
    const ssize_t size = recv(self->socket, to, wanted < room ? wanted : room, flags);
    if (is_passing_error(size)) return false;
    if (size <= 0) {
        lose_socket(self, size < 0 ? errno : 0);
        return true;
    }
    if (self->has_segments) {
        strip_headers(self, to, size);
    } else {
        in->unread.end += size;
        self->wanted -= size;
    }
    PUBLISH(in->received, in->unread.end);
    PUBLISH(in->arrivals, in->arrivals + 1);
    return true;
}

// Waking a thread takes tens of microseconds, so a wait begins awake. Where that keeps failing,
// because the peer is slow or the processor is wanted, ever more waits go straight to sleep.
static void pull_or_wait(circuit *self) {
    receiving_half *in = &self->in;
    if (in->waits_asleep > 0) {
        in->waits_asleep--;
        pull(self, 0);
        return;
    }
    for (const int64_t until = now_nanoseconds() + WAIT_SPIN_NANOSECONDS; now_nanoseconds() < until;
         sched_yield()) {
        if (pull(self, MSG_DONTWAIT)) {
            in->penalty /= 2;
            return;
        }
    }
    in->waits_asleep = in->penalty;
    in->penalty = (int)min_i64(2 * in->penalty + 1, MOST_WAITS_ASLEEP);
    pull(self, 0);
}

// A peer that sent nothing but empty segments could otherwise keep this thread for ever.
static void pull_all(circuit *self) {
    for (int pulls = 0; pulls < CIRCUIT_WINDOW / MOST_PAST_A_HEADER; pulls++)
        if (!pull(self, MSG_DONTWAIT)) break;
}

// ---- Giving segments to the socket, with the sending lock ----

// The bytes that the next segment could carry.
static uint64_t sendable(const circuit *self) {
    const uint64_t rewind_to = self->rewind_to;
    if (rewind_to == REWIND_UNKNOWN) return 0;
    const uint64_t from = rewind_to == NO_REWIND ? self->out.sent : rewind_to;
    const uint64_t written = self->out.written, limit = self->in.acknowledged + CIRCUIT_WINDOW;
    const uint64_t until = written < limit ? written : limit;
    return until > from ? until - from : 0;
}

// Gives false if there is no call for one.
static bool begin_segment(circuit *self, bool even_if_empty) {
    sending_half *out = &self->out;
    segment_header next = {SEGMENT_DATA, 0, self->in.read};
    const uint64_t rewind_to = self->rewind_to;
    if (rewind_to < REWIND_UNKNOWN) {
        PUBLISH(out->sent, rewind_to);
        self->rewind_to = NO_REWIND;
    }
    if (out->owes_resume)
        next = (segment_header){SEGMENT_RESUME, 0, self->in.received};
    else if (rewind_to != REWIND_UNKNOWN) // The answer may come at any moment, and must be applied.
        next.size = sendable(self);
    if (!out->owes_resume && !next.size && self->is_ending) next.kind = SEGMENT_END;
    if (next.kind == SEGMENT_DATA && !next.size && !even_if_empty) return false;

    out->owes_resume = false;
    out->has_ended = next.kind == SEGMENT_END;
    out->segment = (partial_segment){next, self->has_segments ? sizeof next : 0, next.size};
    out->segments++;
    if (next.kind == SEGMENT_DATA) PUBLISH(out->reported, next.position);
    if (out->sent + next.size > out->offered) PUBLISH(out->offered, out->sent + next.size);
    return true;
}

static bool is_within_segment(const sending_half *out) {
    return out->segment.header_left || out->segment.data_left;
}

// For a small message, joining the parts here costs less than the kernel's handling of a list.
static ssize_t send_parts(int socket, struct iovec *parts, size_t count, size_t size, int flags) {
    char joined[1024];
    if (size > sizeof joined)
        return sendmsg(socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count}, flags);
    for (size_t i = 0, at = 0; i < count; at += parts[i++].iov_len)
        memcpy(joined + at, parts[i].iov_base, parts[i].iov_len);
    return send(socket, joined, size, flags);
}

// Gives whether the socket took all that it was offered.
static bool push_part(circuit *self, int flags) {
    sending_half *out = &self->out;
    partial_segment *own = &out->segment;
    struct iovec parts[4] = {{(char *)(&own->header + 1) - own->header_left, own->header_left}};
    size_t count = 1, data = 0;
    for (size_t size; count < COUNT_OF(parts) && data < own->data_left; data += size) {
        char *bytes = byte_queue_view(&out->kept, out->sent + data, &size);
        size = min_i64((int64_t)size, (int64_t)(own->data_left - data));
        parts[count++] = (struct iovec){bytes, size};
    }
    const ssize_t size =
        send_parts(self->socket, parts, count, own->header_left + data, flags | MSG_NOSIGNAL);
    if (size < 0) {
        if (is_passing_error(size)) return false;
        // The peer's last words may still be unread, so it is for a receiver to find the end.
        if (self->has_segments)
            shutdown(self->socket, SHUT_RDWR);
        else
            lose_socket(self, errno);
        return false;
    }
    const size_t of_header = min_i64(size, (int64_t)own->header_left);
    own->header_left -= of_header;
    own->data_left -= size - of_header;
    PUBLISH(out->sent, out->sent + size - of_header);
    if (!self->has_segments) PUBLISH(self->in.acknowledged, out->sent);
    return size - of_header == data && !own->header_left;
}

// Gives false if the socket would not take all that may be sent.
static bool push(circuit *self, int flags, bool even_if_empty) {
    sending_half *out = &self->out;
    for (; has_socket(self); even_if_empty = false) {
        if (!is_within_segment(out) && (out->has_ended || !begin_segment(self, even_if_empty)))
            return true;
        if (!push_part(self, flags)) return false;
    }
    return false;
}

// Bulk data comes from main memory and goes to it, and each copy that meets it would wait in turn.
// Asking for the next one's memory during this one makes those waits overlap.
static void copy_and_prefetch(char *to, const char *from, size_t size, const char *upcoming) {
    size_t done = 0;
    for (; upcoming && done + CACHE_LINE <= size; done += CACHE_LINE) {
        memcpy(to + done, from + done, CACHE_LINE);
        __builtin_prefetch((const void *)((uintptr_t)upcoming + done), 0, 2);
    }
    memcpy(to + done, from + done, size - done);
}

// ---- Sending ----

bool circuit_write(circuit *self, const void *from, size_t size, const void *upcoming) {
    sending_half *out = &self->out;
    pthread_mutex_lock(&out->lock);
    // A peer may claim to have read bytes that are still to be sent, or to be sent again.
    if (self->rewind_to == NO_REWIND)
        byte_queue_drop(&out->kept, min_i64((int64_t)self->in.acknowledged, (int64_t)out->sent));
    for (size_t room; size > 0; size -= room) {
        char *to = byte_queue_room(&out->kept, &room);
        if (!to) break;
        room = size < room ? size : room;
        copy_and_prefetch(to, from, room, upcoming);
        out->kept.end += room;
        from = (const char *)from + room;
    }
    PUBLISH(out->written, out->kept.end);
    pthread_mutex_unlock(&out->lock);
    return size == 0;
}

bool circuit_has_unsent(const circuit *self) {
    return self->out.sent < self->out.written;
}

// The acknowledgement may be behind data that nobody will read until this thread has sent its own.
// That data is within the peer's window, so there is room to take it all.
static void await_acknowledgement(circuit *self) {
    bool has_waited = false;
    if (pthread_mutex_trylock(&self->in.lock) == 0) {
        pull_all(self);
        has_waited = sendable(self) || !circuit_has_input(self);
        if (has_waited && !sendable(self)) pull_or_wait(self);
        pthread_mutex_unlock(&self->in.lock);
    }
    if (!has_waited) nap_while_equal(&self->state, self->state, MILLISECOND);
}

wick_status circuit_send(circuit *self, bool may_wait) {
    sending_half *out = &self->out;
    for (int64_t until = 0; circuit_has_unsent(self) && !self->is_ending;) {
        TRY(status_of(self));
        pthread_mutex_lock(&out->lock);
        const bool needs_the_peer = push(self, may_wait ? 0 : MSG_DONTWAIT, false);
        pthread_mutex_unlock(&out->lock);
        if (!may_wait || !circuit_has_unsent(self)) break;
        if (!until) until = now_nanoseconds() + SLICE / 2;
        if (now_nanoseconds() > until) break;
        if (self->state == CIRCUIT_CUT)
            nap_while_equal(&self->state, CIRCUIT_CUT, SLICE);
        else if (needs_the_peer)
            await_acknowledgement(self);
        else
            break; // The socket has been full for a whole slice, or has failed.
    }
    // Blocks that are freed early are used again while they are still in the cache.
    if (out->sent - self->in.acknowledged > ACKNOWLEDGE_EVERY && !circuit_has_input(self) &&
        pthread_mutex_trylock(&self->in.lock) == 0) {
        pull(self, MSG_DONTWAIT);
        pthread_mutex_unlock(&self->in.lock);
    }
    return circuit_has_unsent(self) ? status_of(self) : WICK_OK;
}

// ---- Receiving ----

bool circuit_has_input(const circuit *self) {
    return self->in.read < self->in.received;
}

// If another thread is sending, its segments will say as much.
static void acknowledge(circuit *self) {
    if (!self->has_segments || self->in.read - self->out.reported < ACKNOWLEDGE_EVERY ||
        pthread_mutex_trylock(&self->out.lock) != 0)
        return;
    push(self, MSG_DONTWAIT, true);
    pthread_mutex_unlock(&self->out.lock);
}

wick_status circuit_receive(circuit *self, bool may_wait) {
    acknowledge(self);
    if (may_wait && self->state == CIRCUIT_CUT && !circuit_has_input(self))
        nap_while_equal(&self->state, CIRCUIT_CUT, SLICE);
    if (has_socket(self) && lock_within(&self->in.lock, may_wait ? SLICE : 0)) {
        if (may_wait && !circuit_has_input(self))
            pull_or_wait(self);
        else if (!circuit_has_input(self))
            pull(self, MSG_DONTWAIT);
        pthread_mutex_unlock(&self->in.lock);
    }
    return self->state == CIRCUIT_OVER && !circuit_has_input(self) ? status_of(self) : WICK_OK;
}

size_t circuit_read(circuit *self, void *to, size_t most, const void *upcoming) {
    receiving_half *in = &self->in;
    if (!circuit_has_input(self)) {
        if (!self->has_segments) self->wanted = most;
        return 0;
    }
    size_t size;
    pthread_mutex_lock(&in->lock);
    const char *bytes = byte_queue_view(&in->unread, in->unread.start, &size);
    size = size < most ? size : most;
    copy_and_prefetch(to, bytes, size, upcoming);
    byte_queue_drop(&in->unread, in->unread.start + size);
    PUBLISH(in->read, in->unread.start);
    pthread_mutex_unlock(&in->lock);
    acknowledge(self);
    return size;
}

// ---- Its socket's life ----

static void prepare(int socket) {
    const struct timeval slice = {0, 1000L * WAIT_SLICE_MILLISECONDS};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &slice, sizeof slice);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &slice, sizeof slice);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

wick_status circuit_create(int socket, circuit **out) {
    circuit *self = *out = aligned_alloc(_Alignof(circuit), sizeof *self);
    if (!self) {
        close(socket);
        return FAIL_NO_MEMORY();
    }
    *self = (circuit){.socket = socket, .rewind_to = NO_REWIND};
    pthread_mutex_init(&self->out.lock, NULL);
    pthread_mutex_init(&self->in.lock, NULL);
    prepare(socket);
    return WICK_OK;
}

void circuit_begin_segments(circuit *self) {
    self->has_segments = true;
    self->out.segments = 0;
    enter(self, CIRCUIT_UNHEARD);
}

void circuit_destroy(circuit *self) {
    if (!self) return;
    // Closing with unread heartbeats would reset the connection, and lose what is still to go.
    char unread[4096];
    if (self->has_segments) recv(self->socket, unread, sizeof unread, MSG_DONTWAIT);
    if (self->socket >= 0) close(self->socket);
    byte_queue_release(&self->out.kept);
    byte_queue_release(&self->in.unread);
    pthread_mutex_destroy(&self->out.lock);
    pthread_mutex_destroy(&self->in.lock);
    free(self);
}

int circuit_socket(const circuit *self) {
    return self->socket;
}

int circuit_take_socket(circuit *self) {
    const int socket = self->socket;
    self->socket = -1;
    return socket;
}

circuit_state circuit_state_of(const circuit *self) {
    return self->state;
}

uint64_t circuit_arrivals(const circuit *self) {
    return self->in.arrivals;
}

bool circuit_is_catching_up(const circuit *self) {
    return has_socket(self) && (self->state == CIRCUIT_UNHEARD || self->rewind_to != NO_REWIND ||
                                self->out.sent < self->out.resent);
}

void circuit_read_ahead(circuit *self, bool has_hung_up) {
    if (!lock_within(&self->in.lock, has_hung_up ? SLICE : 0)) return;
    pull_all(self);
    pthread_mutex_unlock(&self->in.lock);
}

void circuit_keep_alive(circuit *self, int64_t quiet) {
    sending_half *out = &self->out;
    if (pthread_mutex_trylock(&out->lock) != 0) return;
    const int64_t now = now_nanoseconds();
    const bool is_due = out->segments == out->segments_seen && now - out->quiet_since >= quiet;
    push(self, MSG_DONTWAIT, is_due);
    if (out->segments != out->segments_seen) out->quiet_since = now;
    out->segments_seen = out->segments;
    pthread_mutex_unlock(&out->lock);
}

void circuit_replace_socket(circuit *self, int socket) {
    // Threads that are waiting on the old one wake, and let go of the locks.
    enter(self, CIRCUIT_CUT);
    shutdown(self->socket, SHUT_RDWR);
    pthread_mutex_lock(&self->out.lock);
    pthread_mutex_lock(&self->in.lock);
    close(self->socket);
    self->socket = socket;
    self->in.segment = self->out.segment = (partial_segment){0};
    self->out.owes_resume = true;
    self->out.has_ended = false;
    self->out.resent = self->out.offered;
    self->rewind_to = REWIND_UNKNOWN;
    enter(self, CIRCUIT_UNHEARD);
    // The second segment repeats any acknowledgement that was lost with the old socket.
    if (push(self, MSG_DONTWAIT, false)) push(self, MSG_DONTWAIT, true);
    pthread_mutex_unlock(&self->in.lock);
    pthread_mutex_unlock(&self->out.lock);
}

// Only this end's sending is shut. Closing with unread data would reset the connection, which can
// take the last words with it.
void circuit_end(circuit *self) {
    self->is_ending = self->has_segments;
    const int64_t deadline = now_nanoseconds() + LONGEST_ENDING;
    if (!lock_within(&self->out.lock, LONGEST_ENDING)) return;
    while (self->has_segments && !push(self, MSG_DONTWAIT, false) && has_socket(self) &&
           now_nanoseconds() < deadline) {
        circuit_read_ahead(self, false);
        nap_while_equal(&self->state, self->state, MILLISECOND);
    }
    shutdown(self->socket, SHUT_WR);
    pthread_mutex_unlock(&self->out.lock);
}

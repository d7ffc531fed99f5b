// A channel's receiving half. Each thread reads its own replies from the socket, so none waits for
// another to wake it, unless several are waiting at once.
#include "net/wire/internal.h"
#include "net/wire/stripes.h"
#include "support/base/escape.h"
#include "support/base/numbers.h"
#include "support/base/table.h"

enum { LEAST_ROOM = 32 << 10 };

#define WAIT_FOR_A_REASON SECOND

static size_t buffered(const channel *line) {
    return line->inbox_end - line->inbox_start;
}

static wick_status make_room(channel *line) {
    if (buffered(line) == 0) line->inbox_start = line->inbox_end = 0;
    if (line->inbox_capacity - line->inbox_end >= LEAST_ROOM) return WICK_OK;
    if (line->inbox_start) memmove(line->inbox, line->inbox + line->inbox_start, buffered(line));
    line->inbox_end = buffered(line);
    line->inbox_start = 0;
    const size_t last = line->inbox_end + LEAST_ROOM;
    return table_reach(&line->inbox, &line->inbox_capacity, 1, last) ? WICK_OK : FAIL_NO_MEMORY();
}

static wick_status fill(channel *line, bool may_wait, size_t *out_size) {
    TRY(break_on(line, make_room(line)));
    TRY(break_on(line, transport_receive(line->link, line->inbox + line->inbox_end, LEAST_ROOM,
                                         may_wait, out_size)));
    line->inbox_end += *out_size;
    return WICK_OK;
}

static wick_status take_farewell(channel *line, decoder body) {
    text reason = {0};
    add_shown(&reason, get_string(&body));
    line->was_left = reason.length == 0;
    mark_broken(line, reason.length ? reason.data : "the other end left");
    text_release(&reason);
    return channel_status(line);
}

static bool is_abandoned(const channel *line, uint32_t sequence) {
    for (size_t i = 0; i < line->abandoned_count && i < MOST_ABANDONED; i++)
        if (line->abandoned[i] == sequence) return true;
    return false;
}

// Drops the frames at the front that nobody will take, and says whether another is then whole.
static wick_status peek_frame(channel *line, frame *out, bool *out_is_whole) {
    frame_header *header = &out->header;
    for (*out_is_whole = false; buffered(line) >= sizeof *header;) {
        const char *start = line->inbox + line->inbox_start;
        memcpy(header, start, sizeof *header);
        const bool is_own = header->kind < FRAME_FIRST_KIND;
        if (header->body_size > FRAME_MAX_BODY ||
            header->bulk_size > (is_own ? 0 : FRAME_MAX_BULK)) {
            status_set_message("a frame of %llu bytes is too large",
                               (unsigned long long)header->body_size + header->bulk_size);
            channel_close(line, wick_error_message());
            return channel_status(line);
        }
        const push_handler *handler =
            !is_own && header->flags & FRAME_PUSHED ? line->on_push : NULL;
        const bool is_dropped =
            is_own || handler || line->seeks_farewell || is_abandoned(line, header->sequence);
        const uint16_t way = handler ? 0 : header->flags & BY_STRIPES;
        const size_t size =
            sizeof *header + header->body_size + (is_dropped && !way ? header->bulk_size : 0);
        if (buffered(line) < size) break;
        out->body = (decoder){start + sizeof *header, header->body_size, false};
        if (header->kind == FRAME_FAREWELL) return take_farewell(line, out->body);
        *out_is_whole = !is_dropped;
        if (*out_is_whole) break;
        if (handler && !handler->receive(out, out->body.at + header->body_size))
            return break_on(line, FAIL(WICK_CONNECTION, "a message from the worker is malformed"));
        if (way) TRY(stripes_expect(line, NULL, header->bulk_size, way, NULL));
        line->inbox_start += size;
        line->frames_received++;
    }
    return WICK_OK;
}

// For the reply to `sequence`, or with NULL for any frame. Another at the front is for another
// thread, which is on its way to take it, unless the peer made it up.
static wick_status wait_for_frame(channel *line, const uint32_t *sequence, frame *out) {
    for (wait_timer timer = {0};;) {
        bool is_whole;
        TRY(channel_status(line));
        TRY(peek_frame(line, out, &is_whole));
        if (is_whole && (!sequence || out->header.sequence == *sequence)) return WICK_OK;
        TRY(check_timeout(line, &timer));
        if (is_interrupted(&timer)) return FAIL(WICK_IO, "it was interrupted");
        if (is_whole)
            wait_briefly(&line->frame_taken, &line->receiving,
                         WAIT_SLICE_MILLISECONDS * MILLISECOND);
        else
            TRY(fill(line, true, &(size_t){0}));
    }
}

static void read_what_has_come(channel *line) {
    bool is_whole;
    frame next;
    for (size_t size = 1; size > 0 && line->state == SOUND;)
        if (peek_frame(line, &next, &is_whole) != WICK_OK || is_whole ||
            fill(line, false, &size) != WICK_OK)
            break;
}

void inbox_try_receive(channel *line) {
    if (pthread_mutex_trylock(&line->receiving) != 0) return;
    read_what_has_come(line);
    pthread_mutex_unlock(&line->receiving);
}

// The frames before the reason may be replies, which their own threads are still to take.
wick_status inbox_await_reason(channel *line) {
    const int64_t until = now_nanoseconds() + WAIT_FOR_A_REASON;
    for (inbox_try_receive(line); line->state == SOUND && now_nanoseconds() < until;
         inbox_try_receive(line))
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    return break_on(line, WICK_CONNECTION);
}

void channel_handle_pushes(channel *line, const push_handler *handler) {
    line->on_push = handler;
}

wick_status channel_poll(channel *line) {
    TRY(channel_flush(line));
    if (pthread_mutex_trylock(&line->receiving) != 0) return WICK_OK;
    read_what_has_come(line);
    const wick_status status = check_timeout(line, &line->polling);
    pthread_mutex_unlock(&line->receiving);
    return status;
}

static void unlock_inbox(channel *line) {
    pthread_cond_broadcast(&line->frame_taken);
    pthread_mutex_unlock(&line->receiving);
}

static wick_status take(channel *line, const uint32_t *sequence, frame *out) {
    TRY(channel_status(line));
    pthread_mutex_lock(&line->receiving);
    const wick_status status = wait_for_frame(line, sequence, out);
    if (status == WICK_IO && sequence)
        line->abandoned[line->abandoned_count++ % MOST_ABANDONED] = *sequence;
    if (status != WICK_OK) {
        unlock_inbox(line);
        return status;
    }
    line->inbox_start += sizeof out->header + out->header.body_size;
    line->bulk_left = out->header.bulk_size;
    line->bulk_way = out->header.flags & BY_STRIPES;
    out->header.flags &= ~BY_STRIPES;
    stripes_note(line, line->bulk_left, FRAME_STRIPED);
    line->frames_received++;
    return WICK_OK;
}

wick_status channel_receive(channel *line, frame *out) {
    return take(line, NULL, out);
}

wick_status channel_await(channel *line, uint32_t sequence, frame *out) {
    return take(line, &sequence, out);
}

static wick_status leave_to_stripes(channel *line, void *to, _Atomic uint32_t *fills) {
    const wick_status status = stripes_expect(line, to, line->bulk_left, line->bulk_way, fills);
    line->bulk_left = 0;
    line->bulk_way = 0;
    return status;
}

bool channel_expect_bulk(channel *line, void *to, _Atomic uint32_t *fills) {
    return line->bulk_way == FRAME_DETACHED && leave_to_stripes(line, to, fills) == WICK_OK;
}

static wick_status read_striped_bulk(channel *line, void *to) {
    const wick_status status = leave_to_stripes(line, to, NULL);
    if (!to) return status;
    if (stripes_await_arrival(line) == WICK_OK) return WICK_OK;
    // The stripes end with the session, and the reason may lie behind frames that they were to
    // fill.
    line->seeks_farewell = true;
    read_what_has_come(line);
    return break_on(line, WICK_CONNECTION);
}

// With `to` NULL, it passes through the inbox and is dropped.
wick_status channel_read_bulk(channel *line, void *to) {
    if (line->bulk_way) return read_striped_bulk(line, to);
    wait_timer timer = {0};
    for (char *next = to; line->bulk_left > 0;) {
        size_t size = min_i64((int64_t)buffered(line), (int64_t)line->bulk_left);
        if (size > 0) {
            if (to) memcpy(next, line->inbox + line->inbox_start, size);
            line->inbox_start += size;
        } else {
            TRY(check_timeout(line, &timer));
            TRY(to ? break_on(line,
                              transport_receive(line->link, next, line->bulk_left, true, &size))
                   : fill(line, true, &(size_t){0}));
        }
        line->bulk_left -= size;
        if (to) next += size;
    }
    return WICK_OK;
}

wick_status channel_finish(channel *line) {
    const wick_status status = channel_read_bulk(line, NULL);
    unlock_inbox(line);
    return status;
}

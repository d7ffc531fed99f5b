// A channel's sending half. The flusher takes the queue away before it sends it, so that writers go
// on meanwhile: one that met a held lock would sleep for as long as a hundred messages take.
#include "net/wire/internal.h"
#include "net/wire/locks.h"
#include "net/wire/monitor.h"
#include "net/wire/stripes.h"
#include "support/profile/span.h"

enum { FULL_QUEUE = 16000 }; // Just under a record.

#define WAIT_TO_SAY_FAREWELL (250 * MILLISECOND)

static wick_status seal(channel *line, text *frames) {
    const size_t length = frames->length;
    frames->length = 0;
    return break_on(line, transport_seal(line->link, frames->data, length));
}

static wick_status send_some(channel *line, bool may_wait) {
    return transport_send(line->link, may_wait) == WICK_OK ? WICK_OK : inbox_await_reason(line);
}

// A peer that is busy reads nothing for a while, but its heartbeats go on.
static wick_status send_all(channel *line) {
    wait_timer timer = {0};
    atomic_store_explicit(&line->was_cut_short, false, memory_order_relaxed);
    do {
        TRY(send_some(line, true));
        if (!transport_has_unsent(line->link)) return WICK_OK;
        inbox_try_receive(line);
        TRY(check_timeout(line, &timer));
    } while (!is_interrupted(&timer));
    line->was_cut_short = true;
    flusher_wake(line);
    return WICK_OK;
}

static wick_status send_queue_and_bulk(channel *line, const char *bulk, size_t size) {
    TRY(channel_status(line));
    TRY(seal(line, &line->queue));
    do {
        const size_t piece = size < BULK_PIECE ? size : BULK_PIECE;
        TRY(break_on(line, transport_seal(line->link, bulk, piece)));
        TRY(send_all(line));
        bulk += piece;
        size -= piece;
    } while (size > 0);
    return WICK_OK;
}

// With `queueing` held.
static wick_status flush(channel *line, const char *bulk, size_t size) {
    pthread_mutex_lock(&line->sending);
    const wick_status status = send_queue_and_bulk(line, bulk, size);
    pthread_mutex_unlock(&line->sending);
    return status;
}

wick_status channel_flush(channel *line) {
    TRY(channel_status(line));
    pthread_mutex_lock(&line->queueing);
    const wick_status status = flush(line, "", 0);
    pthread_mutex_unlock(&line->queueing);
    return status;
}

static text *begin(channel *line, frame_header header, bool is_request) {
    static _Thread_local text nowhere;
    if (is_inherited(line)) {
        nowhere = (text){.failed = true};
        return &nowhere;
    }
    pthread_mutex_lock(&line->queueing);
    line->header = header;
    line->is_request = is_request;
    line->frame_start = line->queue.length;
    put_bytes(&line->queue, &header, sizeof header);
    return &line->queue;
}

text *channel_begin(channel *line, uint16_t kind, uint16_t flags) {
    const uint32_t call = profile_is_on() ? profile_current_call() : 0;
    return begin(line, (frame_header){.call = call, .kind = kind, .flags = flags}, true);
}

text *channel_begin_reply(channel *line, uint16_t kind, uint32_t sequence) {
    return begin(line, (frame_header){.sequence = sequence, .kind = kind}, false);
}

text *channel_begin_push(channel *line, uint16_t kind) {
    return begin(line, (frame_header){.kind = kind, .flags = FRAME_PUSHED}, false);
}

static wick_status complete_frame(channel *line, size_t bulk_size) {
    text *queue = &line->queue;
    TRY(channel_status(line));
    TRY(text_status(queue));
    const size_t body_size = queue->length - line->frame_start - sizeof line->header;
    if (body_size > FRAME_MAX_BODY || bulk_size > FRAME_MAX_BULK)
        return FAIL(WICK_LIMIT, "a message to or from a worker holds at most %d MiB",
                    FRAME_MAX_BODY >> 20);
    line->header.body_size = body_size;
    line->header.bulk_size = bulk_size;
    if (line->is_request) line->header.sequence = ++line->last_sequence;
    memcpy(queue->data + line->frame_start, &line->header, sizeof line->header);
    return WICK_OK;
}

static void add_flag(channel *line, uint16_t flag) {
    line->header.flags |= flag;
    memcpy(line->queue.data + line->frame_start, &line->header, sizeof line->header);
}

// Pushed frames are read by threads that may not wait, so they are never striped.
static wick_status send_with_bulk(channel *line, const void *bulk, size_t size) {
    if (line->header.flags & FRAME_PUSHED) return flush(line, bulk, size);
    if (!stripes_offer(line, bulk, size)) {
        stripes_note(line, size, FRAME_STRIPED);
        return flush(line, bulk, size);
    }
    add_flag(line, FRAME_STRIPED);
    const wick_status status = flush(line, "", 0);
    stripes_await_sealing(line);
    return status;
}

static wick_status end(channel *line, const void *bulk, size_t size, bool may_detach) {
    const wick_status status = complete_frame(line, size);
    if (status != WICK_OK) {
        line->queue.length = line->frame_start;
        line->queue.failed = false;
        return status;
    }
    if (may_detach && stripes_detach(line, bulk, size)) {
        add_flag(line, FRAME_DETACHED);
        size = 0;
    }
    if (size >= FULL_QUEUE) return send_with_bulk(line, bulk, size);
    put_bytes(&line->queue, bulk, size);
    TRY(break_on(line, text_status(&line->queue)));
    if (line->queue.length >= FULL_QUEUE || (line->header.flags & FRAME_WANTS_REPLY))
        return flush(line, "", 0);
    if (line->is_request) flusher_wake(line);
    return WICK_OK;
}

static wick_status end_and_unlock(channel *line, const void *bulk, size_t size, bool may_detach,
                                  uint32_t *out_sequence) {
    if (is_inherited(line)) return channel_status(line);
    const wick_status status = end(line, bulk, size, may_detach);
    if (out_sequence) *out_sequence = line->header.sequence;
    pthread_mutex_unlock(&line->queueing);
    // A long copy would take the lock again before the thread that is closing had woken.
    while (size && line->is_closing && line->state == SOUND)
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    return status;
}

wick_status channel_end(channel *line, const void *bulk, size_t size, uint32_t *out_sequence) {
    return end_and_unlock(line, bulk, size, false, out_sequence);
}

wick_status channel_end_detached(channel *line, const void *bulk, size_t size) {
    return end_and_unlock(line, bulk, size, true, NULL);
}

wick_status channel_await_detached(channel *line) {
    if (!is_inherited(line)) stripes_await_detached(line);
    return channel_status(line);
}

static bool lock_both_within(channel *line, int64_t nanoseconds) {
    if (!lock_within(&line->queueing, nanoseconds)) return false;
    if (lock_within(&line->sending, nanoseconds)) return true;
    pthread_mutex_unlock(&line->queueing);
    return false;
}

static void put_own_frame(channel *line, uint16_t kind, const char *body, size_t size) {
    put_bytes(&line->queue, &(frame_header){.body_size = size, .kind = kind}, sizeof(frame_header));
    put_bytes(&line->queue, body, size);
    break_on(line, text_status(&line->queue));
}

static void take_queue(channel *line) {
    const text emptied = line->taken;
    line->taken = line->queue;
    line->queue = emptied;
}

bool outbox_try_send(channel *line, bool needs_heartbeat, bool may_sleep) {
    if (!lock_both_within(line, 0)) return true;
    const bool is_sound = line->state == SOUND, is_behind = transport_has_unsent(line->link),
               has_work = is_sound && (line->queue.length || is_behind);
    if (!has_work && needs_heartbeat && is_sound) put_own_frame(line, FRAME_HEARTBEAT, NULL, 0);
    if (!has_work && may_sleep) flusher_sleep(line);
    // Behind a peer that reads nothing, the queue must fill, so that its writers wait.
    if (!is_behind) take_queue(line);
    pthread_mutex_unlock(&line->queueing);
    if (line->state == SOUND && seal(line, &line->taken) == WICK_OK) send_some(line, false);
    pthread_mutex_unlock(&line->sending);
    return has_work;
}

void channel_close(channel *line, const char *reason) {
    if (line->state != SOUND) return;
    monitor_notice_return(line);
    char kept[sizeof line->failure] = ""; // The reason may be this thread's error message.
    const size_t size = strnlen(reason, sizeof kept - 1) + 1;
    memcpy(kept, reason, size - 1);
    // A thread that holds the queue for long is stuck behind a peer that would not read this.
    line->is_closing = true;
    if (lock_both_within(line, WAIT_TO_SAY_FAREWELL)) {
        put_own_frame(line, FRAME_FAREWELL, kept, size);
        if (line->state == SOUND && seal(line, &line->queue) == WICK_OK)
            transport_send(line->link, false);
        pthread_mutex_unlock(&line->sending);
        pthread_mutex_unlock(&line->queueing);
    }
    mark_broken(line, *kept ? kept : "the connection has been closed");
}

// A channel's life, and how it breaks.
#include "net/wire/forks.h"
#include "net/wire/internal.h"
#include "net/wire/monitor.h"
#include "net/wire/stripes.h"
#include "support/base/numbers.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

wick_status channel_create(transport *link, const char *name, int64_t timeout, channel **out) {
    channel *line = *out = calloc(1, sizeof *line);
    if (!line) {
        transport_destroy(link);
        return FAIL_NO_MEMORY();
    }
    line->link = link;
    line->timeout = timeout;
    snprintf(line->name, sizeof line->name, "%s", name);
    pthread_mutex_init(&line->queueing, NULL);
    pthread_mutex_init(&line->sending, NULL);
    pthread_mutex_init(&line->receiving, NULL);
    pthread_cond_init(&line->frame_taken, NULL);
    return WICK_OK;
}

wick_status channel_start(channel *line, int64_t peers_timeout) {
    forks_watch(line);
    TRY(flusher_start(line, peers_timeout));
    return monitor_start(line);
}

void channel_linger(channel *line, int64_t deadline) {
    circuit *own = transport_circuit(line->link);
    while (circuit_state_of(own) < CIRCUIT_CUT && now_nanoseconds() < deadline) {
        circuit_read_ahead(own, false);
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    }
}

void channel_destroy(channel *line) {
    if (!line || is_inherited(line)) return;
    channel_close(line, "");
    flusher_stop(line);
    monitor_stop(line);
    forks_forget(line);
    stripes_destroy(line);
    monitor_destroy(line);
    transport_destroy(line->link);
    pthread_mutex_destroy(&line->queueing);
    pthread_mutex_destroy(&line->sending);
    pthread_mutex_destroy(&line->receiving);
    pthread_cond_destroy(&line->frame_taken);
    text_release(&line->queue);
    text_release(&line->taken);
    free(line->inbox);
    free(line);
}

const char *channel_name(const channel *line) {
    return line->name;
}

bool channel_is_sound(const channel *line) {
    return atomic_load_explicit(&line->state, memory_order_relaxed) == SOUND;
}

wick_status channel_status(const channel *line) {
    if (channel_is_sound(line)) return WICK_OK;
    while (line->state == BREAKING) sched_yield();
    return FAIL(WICK_CONNECTION, "%s%s%s", line->name, *line->name ? ": " : "",
                is_inherited(line)
                    ? "the connection is the parent process's; open another after a fork"
                    : line->failure);
}

bool channel_was_left(const channel *line) {
    return line->was_left;
}

void mark_broken(channel *line, const char *reason) {
    if (!atomic_compare_exchange_strong(&line->state, &(int){SOUND}, BREAKING)) return;
    snprintf(line->failure, sizeof line->failure, "%s", reason);
    line->state = BROKEN;
    monitor_note_end(line);
    circuit_end(transport_circuit(line->link));
}

wick_status break_on(channel *line, wick_status status) {
    if (status == WICK_OK) return WICK_OK;
    mark_broken(line, wick_error_message());
    return channel_status(line);
}

wick_status check_timeout(channel *line, wait_timer *timer) {
    const int64_t now = now_nanoseconds(), most = 2 * MILLISECOND * WAIT_SLICE_MILLISECONDS;
    const uint64_t frames = line->frames_received;
    const bool was_silent =
        timer->last_check && timer->frames_seen == frames && !monitor_is_waiting(line);
    timer->waited = was_silent ? timer->waited + min_i64(now - timer->last_check, most) : 0;
    timer->last_check = now;
    timer->frames_seen = frames;
    if (timer->waited <= line->timeout) return channel_status(line);
    status_set_message("no whole message came for %g s", (double)line->timeout / SECOND);
    return break_on(line, WICK_CONNECTION);
}

static bool (*_Atomic interrupter)(void);

void channel_set_interrupter(bool (*hook)(void)) {
    interrupter = hook;
}

bool is_interrupted(wait_timer *timer) {
    if (!timer->last_interrupt_check) timer->last_interrupt_check = timer->last_check;
    if (!interrupter ||
        timer->last_check - timer->last_interrupt_check < WAIT_SLICE_MILLISECONDS * MILLISECOND / 2)
        return false;
    timer->last_interrupt_check = timer->last_check;
    return interrupter();
}

wick_status channel_check_interrupt(channel *line) {
    return line->was_cut_short && interrupter() ? FAIL(WICK_IO, "it was interrupted") : WICK_OK;
}

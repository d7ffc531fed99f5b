// A channel's thread, which sends what nobody waits for, and what becomes of channels at a fork.
//
// Waking a thread costs more than a message may. So once woken it looks at the queue by the clock,
// and sleeps only after a stretch with nothing to do.
#include "net/wire/line.h"
#include "net/wire/stripes.h"
#include "support/base/numbers.h"
#include "support/base/threads.h"

#include <unistd.h>

enum { ALERT, DOZING, STOPPING };
enum { TICK_NANOSECONDS = 150000, IDLE_TICKS = 50 };

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static channel *open_channels;

static void *keep_pulse(void *context) {
    channel *line = context;
    int64_t next_beat = 0;
    for (uint32_t state, idle_ticks = 0; (state = line->pulse_state) != STOPPING;) {
        nap_while_equal(&line->pulse_state, state,
                        state == ALERT ? TICK_NANOSECONDS : line->beat_interval);
        // It has just been woken, and more is probably on its way.
        if (state == DOZING && line->pulse_state == ALERT) {
            idle_ticks = 0;
            continue;
        }
        const int64_t now = now_nanoseconds();
        const bool beats = now >= next_beat;
        const push_handler *handler = line->on_push;
        const bool is_eager =
            handler && handler->expects_more && line->state == SOUND && handler->expects_more();
        if (beats) next_beat = now + line->beat_interval;
        if (beats || is_eager) inbox_tend(line);
        const bool may_doze = idle_ticks == IDLE_TICKS && !is_eager;
        idle_ticks = outbox_tend(line, beats, may_doze) || is_eager ? 0 : idle_ticks + !may_doze;
    }
    return NULL;
}

void pulse_wake(channel *line) {
    if (atomic_load_explicit(&line->pulse_state, memory_order_relaxed) == DOZING &&
        atomic_compare_exchange_strong(&line->pulse_state, &(uint32_t){DOZING}, ALERT))
        wake_sleepers(&line->pulse_state, 1);
}

void pulse_doze(channel *line) {
    atomic_compare_exchange_strong(&line->pulse_state, &(uint32_t){ALERT}, DOZING);
}

static void lock_channels(void) {
    pthread_mutex_lock(&open_lock);
}

static void unlock_channels(void) {
    pthread_mutex_unlock(&open_lock);
}

// A child must neither speak on its parent's connection, nor keep it open once the parent is gone.
static void disown_channels(void) {
    for (channel *line = open_channels; line; line = line->next_open) {
        if (is_inherited(line)) continue;
        line->state = INHERITED;
        close(transport_socket(line->link));
        stripes_disown(line);
    }
    unlock_channels();
}

static void watch_forks(void) {
    pthread_atfork(lock_channels, unlock_channels, disown_channels);
}

wick_status channel_start(channel *line, int64_t peers_patience) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    line->beat_interval = max_i64(min_i64(peers_patience / 4, SECOND), 10 * MILLISECOND);
    line->has_pulse = thread_start(&line->pulse, keep_pulse, line);
    if (!line->has_pulse) return FAIL(WICK_NO_MEMORY, "cannot start a thread");
    lock_channels();
    line->next_open = open_channels, open_channels = line;
    unlock_channels();
    return WICK_OK;
}

void pulse_stop(channel *line) {
    if (!line->has_pulse) return;
    line->pulse_state = STOPPING;
    wake_sleepers(&line->pulse_state, 1);
    pthread_join(line->pulse, NULL);
    lock_channels();
    channel **link = &open_channels;
    while (*link != line) link = &(*link)->next_open;
    *link = line->next_open;
    unlock_channels();
}

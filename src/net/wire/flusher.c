// The flusher is a channel's own thread. It sends heartbeats, and whatever is left in the queue
// with nobody waiting for it.
//
// Waking a thread costs more than a message may. So once woken it looks at the queue by the clock,
// and sleeps only after a stretch with nothing to do.
#include "net/wire/internal.h"
#include "net/wire/monitor.h"
#include "support/base/numbers.h"
#include "support/base/threads.h"

enum { AWAKE, ASLEEP, STOPPING };
enum { TICK_NANOSECONDS = 150000, TICK_WITHOUT_A_LINK = 10000000, IDLE_TICKS = 50 };

static void *keep_flushing(void *context) {
    channel *line = context;
    int64_t next_heartbeat = 0;
    for (uint32_t state, idle_ticks = 0; (state = line->flusher_state) != STOPPING;) {
        const int64_t tick = monitor_is_waiting(line) ? TICK_WITHOUT_A_LINK : TICK_NANOSECONDS;
        nap_while_equal(&line->flusher_state, state,
                        state == AWAKE ? tick : line->heartbeat_interval);
        // It has just been woken, and more is probably on its way.
        if (state == ASLEEP && line->flusher_state == AWAKE) {
            idle_ticks = 0;
            continue;
        }
        const int64_t now = now_nanoseconds();
        const bool needs_heartbeat = now >= next_heartbeat;
        const push_handler *handler = line->on_push;
        const bool expects_pushes =
            handler && handler->expects_more && line->state == SOUND && handler->expects_more();
        if (needs_heartbeat) next_heartbeat = now + line->heartbeat_interval;
        if (needs_heartbeat || expects_pushes) inbox_try_receive(line);
        const bool may_sleep = idle_ticks == IDLE_TICKS && !expects_pushes;
        const bool is_busy = outbox_try_send(line, needs_heartbeat, may_sleep) || expects_pushes;
        idle_ticks = is_busy ? 0 : min_i64(idle_ticks + 1, IDLE_TICKS);
    }
    return NULL;
}

void flusher_wake(channel *line) {
    if (atomic_load_explicit(&line->flusher_state, memory_order_relaxed) == ASLEEP &&
        atomic_compare_exchange_strong(&line->flusher_state, &(uint32_t){ASLEEP}, AWAKE))
        wake_sleepers(&line->flusher_state, 1);
}

void flusher_sleep(channel *line) {
    atomic_compare_exchange_strong(&line->flusher_state, &(uint32_t){AWAKE}, ASLEEP);
}

wick_status flusher_start(channel *line, int64_t peers_timeout) {
    line->heartbeat_interval = max_i64(min_i64(peers_timeout / 4, SECOND), 10 * MILLISECOND);
    line->has_flusher = thread_start(&line->flusher, keep_flushing, line);
    return line->has_flusher ? WICK_OK : FAIL(WICK_NO_MEMORY, "cannot start a thread");
}

void flusher_stop(channel *line) {
    if (!line->has_flusher) return;
    line->flusher_state = STOPPING;
    wake_sleepers(&line->flusher_state, 1);
    pthread_join(line->flusher, NULL);
}

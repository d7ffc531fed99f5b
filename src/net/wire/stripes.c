// Each stripe has a thread for each way, so that neither way can hold the other up.
#include "net/wire/stripes.h"

#include "net/wire/internal.h"
#include "net/wire/monitor.h"
#include "net/wire/share_queue.h"
#include "support/base/numbers.h"
#include "support/base/processors.h"
#include "support/base/threads.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/socket.h>

enum {
    LEAST_STRIPED = FRAME_MAX_BULK / 2,
    LEAST_DETACHED = FRAME_MAX_BULK / 8,
    BYTES_BEFORE_JOINING = 16 << 20,
    MOST_BY_DEFAULT = 8,
};

// A thread that moves one stripe's bytes in one direction.
typedef struct io_thread {
    _Alignas(CACHE_LINE) tally calls; // It sleeps until this changes.
    share_queue shares;
    pthread_t thread;
    atomic_bool is_running;
} io_thread;

typedef struct stripe {
    io_thread receiver, sender;
    channel *line;
    uint32_t number;
    transport *_Atomic link;
    atomic_bool is_behind;   // A whole slice was not enough to send what it had.
    atomic_bool was_cut_off; // The session ended before its share had come.
} stripe;

struct stripes {
    stripe all[MOST_STRIPES];
    uint32_t count;
    atomic_uint joined;
    atomic_size_t noted; // Bytes of large frames so far, either way.
    atomic_bool is_stopping;
    // Of detached frames, which take the stripes in turn. The channel's locks guard them.
    uint64_t detached_sent, detached_received;
};

#define EACH_STRIPE(set, name)                                                                     \
    for (stripe * (name) = (set)->all; (name) < (set)->all + (set)->count; (name)++)

// ---- Waiting ----

// The next frame of a copy comes sooner than a thread wakes.
static void wait_while_equal(tally *own, uint32_t seen) {
    const int64_t until = now_nanoseconds() + WAIT_SPIN_NANOSECONDS;
    while (own->count == seen && now_nanoseconds() < until) sched_yield();
    while (own->count == seen) tally_nap(own, seen, 3600 * SECOND);
}

// For all the shares that it has been given so far.
static void await_shares(io_thread *who) {
    const uint32_t given = who->shares.given;
    for (uint32_t seen; is_before(seen = who->shares.finished.count, given);)
        wait_while_equal(&who->shares.finished, seen);
}

// ---- The threads. A failure breaks the channel, and that ends every wait of theirs. ----

static bool start_thread(io_thread *who, void *(*work)(void *), stripe *own) {
    who->is_running = true;
    if (!thread_start(&who->thread, work, own)) who->is_running = false;
    return who->is_running;
}

static void send_for_a_slice(stripe *own) {
    if (transport_send(own->link, true) != WICK_OK) inbox_await_reason(own->line);
    own->is_behind = transport_has_unsent(own->link);
}

// A share is done once it is sealed. One that is waited for is sealed at once, so that the next is
// ready by the time that it has been sent. Nothing but the socket holds detached bulk back.
static void seal_some(stripe *own, share *work) {
    if (!channel_is_sound(own->line)) work->size = 0;
    if (work->is_detached && transport_has_unsent(own->link)) return;
    const size_t size = work->is_detached && work->size > BULK_PIECE ? BULK_PIECE : work->size;
    break_on(own->line, transport_seal(own->link, work->bytes, size));
    work->bytes += size;
    work->size -= size;
}

static void *keep_sending(void *context) {
    stripe *own = context;
    io_thread *self = &own->sender;
    share work;
    bool has_work = false;
    for (uint32_t calls = self->calls.count; !own->line->stripes->is_stopping;
         calls = self->calls.count) {
        has_work = has_work || share_take(&self->shares, &work);
        const bool was_idle = !has_work;
        if (has_work) seal_some(own, &work);
        if (has_work && work.size == 0) {
            share_finish(&self->shares, &work);
            has_work = false;
        }
        if (transport_has_unsent(own->link) && channel_is_sound(own->line))
            send_for_a_slice(own);
        else if (was_idle)
            wait_while_equal(&self->calls, calls);
    }
    return NULL;
}

// With `to` NULL, the bytes are dropped.
static wick_status receive_bytes(stripe *own, char *to, size_t left) {
    char sink[16 << 10];
    wait_timer timer = {0};
    for (size_t size; left > 0 && channel_is_sound(own->line);
         left -= size, to = to ? to + size : NULL) {
        TRY(transport_receive(own->link, to ? to : sink,
                              to || left < sizeof sink ? left : sizeof sink, true, &size));
        // Frames may go on arriving while this stripe is lost for good, so only its own bytes
        // count.
        timer.frames_seen = own->line->frames_received;
        if (size > 0) timer.waited = 0;
        check_timeout(own->line, &timer);
    }
    return WICK_OK;
}

// If the whole session has ended, it is for the channel's reader to find out why.
static void receive_or_note(stripe *own, char *to, size_t size) {
    const wick_status status = receive_bytes(own, to, size);
    if (status == WICK_OK) return;
    if (circuit_state_of(transport_circuit(own->line->link)) == CIRCUIT_OVER)
        own->was_cut_off = true;
    else
        break_on(own->line, status);
}

static void *keep_receiving(void *context) {
    stripe *own = context;
    io_thread *self = &own->receiver;
    for (uint32_t calls = self->calls.count; !own->line->stripes->is_stopping;
         calls = self->calls.count) {
        for (share work; share_take(&self->shares, &work); share_finish(&self->shares, &work))
            receive_or_note(own, work.bytes, work.size);
        wait_while_equal(&self->calls, calls);
    }
    return NULL;
}

// ---- Frames ----

// Sharing a frame out gains nothing with one stripe.
static bool suits(const stripes *set, size_t size, uint16_t way) {
    if (!set) return false;
    return way == FRAME_DETACHED ? size >= LEAST_DETACHED : size >= LEAST_STRIPED && set->count > 1;
}

static size_t share_start(const stripes *set, uint32_t number, size_t size) {
    return number == set->count ? size : size * number / set->count / CACHE_LINE * CACHE_LINE;
}

static share share_of(const stripes *set, uint32_t number, char *bulk, size_t size) {
    const size_t start = share_start(set, number, size);
    return (share){bulk ? bulk + start : NULL, .size = share_start(set, number + 1, size) - start};
}

static wick_status give(channel *line, io_thread *who, share work) {
    if (!share_give(&who->shares, work)) return break_on(line, FAIL_NO_MEMORY());
    tally_raise(&who->calls);
    return WICK_OK;
}

// A proxy may have closed them, and may not let them back.
static bool are_up(stripes *set) {
    if (set->joined < set->count) return false;
    EACH_STRIPE(set, each) {
        if (circuit_state_of(transport_circuit(each->link)) != CIRCUIT_UP) return false;
    }
    return true;
}

// Behind a busy peer they may stay full for long, and it is the channel that knows how to wait.
static bool have_room(stripes *set) {
    EACH_STRIPE(set, each) {
        if (each->is_behind || each->sender.shares.finished.count != each->sender.shares.given)
            return false;
    }
    return true;
}

bool stripes_offer(channel *line, const void *bulk, size_t size) {
    stripes *set = line->stripes;
    if (!suits(set, size, FRAME_STRIPED) || !are_up(set) || !have_room(set)) return false;
    EACH_STRIPE(set, each)
    give(line, &each->sender, share_of(set, each->number, (char *)bulk, size));
    return true;
}

void stripes_await_sealing(channel *line) {
    EACH_STRIPE(line->stripes, each) await_shares(&each->sender);
}

bool stripes_detach(channel *line, const void *bulk, size_t size) {
    stripes *set = line->stripes;
    if (!suits(set, size, FRAME_DETACHED)) return false;
    if (!are_up(set)) {
        // Any that also suits the other way is counted as it is sent.
        if (!suits(set, size, FRAME_STRIPED)) stripes_note(line, size, FRAME_DETACHED);
        return false;
    }
    stripe *next = &set->all[set->detached_sent++ % set->count];
    give(line, &next->sender, (share){(char *)bulk, size, .is_detached = true});
    return true;
}

// A peer that is busy reads nothing for a while, but its heartbeats go on. Once the channel is
// broken, the senders soon finish all that they have.
void stripes_await_detached(channel *line) {
    if (!line->stripes) return;
    wait_timer timer = {0};
    EACH_STRIPE(line->stripes, each) {
        share_queue *shares = &each->sender.shares;
        const uint32_t given = shares->given;
        for (uint32_t seen; is_before(seen = shares->finished.count, given);) {
            tally_nap(&shares->finished, seen, WAIT_SLICE_MILLISECONDS * MILLISECOND);
            inbox_try_receive(line);
            if (shares->finished.count != seen) timer.waited = 0;
            check_timeout(line, &timer);
        }
    }
}

static wick_status check_receivers(channel *line) {
    bool exist = line->stripes != NULL;
    if (exist) EACH_STRIPE(line->stripes, each) exist &= each->receiver.is_running;
    if (exist) return WICK_OK;
    return break_on(line, FAIL(WICK_CONNECTION, "a frame is striped, but there are no stripes"));
}

wick_status stripes_expect(channel *line, void *to, size_t size, uint16_t way,
                           _Atomic uint32_t *fills) {
    TRY(check_receivers(line));
    stripes *set = line->stripes;
    if (way == FRAME_DETACHED) {
        stripe *next = &set->all[set->detached_received++ % set->count];
        return give(line, &next->receiver, (share){to, size, .fills = fills});
    }
    EACH_STRIPE(set, each) TRY(give(line, &each->receiver, share_of(set, each->number, to, size)));
    return WICK_OK;
}

wick_status stripes_await_arrival(channel *line) {
    TRY(check_receivers(line));
    EACH_STRIPE(line->stripes, each) await_shares(&each->receiver);
    EACH_STRIPE(line->stripes, each) {
        if (each->was_cut_off) return FAIL(WICK_CONNECTION, "the other end closed the connection");
    }
    return channel_status(line);
}

// ---- Their life ----

// On loopback both ends share the processors, and each has a caller beside these threads.
wick_status stripes_wanted(uint32_t *out_count) {
    const char *setting = getenv("WICK_STRIPES");
    if (!setting || !*setting) {
        const int64_t spare = (int64_t)processors_available() / 2 - 2;
        *out_count = max_i64(min_i64(spare, MOST_BY_DEFAULT), 1);
        return WICK_OK;
    }
    char *end;
    const long count = strtol(setting, &end, 10);
    if (*end || count < 0 || count > MOST_STRIPES)
        return FAIL(WICK_INVALID, "WICK_STRIPES is '%.32s', which is not a number from 0 to %d",
                    setting, MOST_STRIPES);
    *out_count = count;
    return WICK_OK;
}

wick_status stripes_create(channel *line, uint32_t count) {
    if (count == 0) return WICK_OK;
    stripes *set = line->stripes = aligned_alloc(_Alignof(stripes), sizeof *set);
    if (!set) return FAIL_NO_MEMORY();
    *set = (stripes){.count = count};
    EACH_STRIPE(set, each) {
        each->line = line;
        each->number = each - set->all;
        share_queue_init(&each->receiver.shares);
        share_queue_init(&each->sender.shares);
    }
    return WICK_OK;
}

void stripes_note(channel *line, size_t size, uint16_t way) {
    stripes *set = line->stripes;
    if (!suits(set, size, way)) return;
    const size_t before = atomic_fetch_add(&set->noted, size);
    if (before < BYTES_BEFORE_JOINING && before + size >= BYTES_BEFORE_JOINING)
        monitor_open_stripes(line);
}

void stripes_adopt(channel *line, uint32_t index, transport *link) {
    stripes *set = line->stripes;
    stripe *own = &set->all[index];
    own->link = link;
    if (start_thread(&own->receiver, keep_receiving, own) &&
        start_thread(&own->sender, keep_sending, own))
        set->joined++;
    else
        circuit_abandon(transport_circuit(link), "cannot start a thread");
}

static void stop(io_thread *who) {
    if (who->is_running) {
        tally_raise(&who->calls);
        pthread_join(who->thread, NULL);
    }
    share_queue_release(&who->shares);
}

void stripes_destroy(channel *line) {
    stripes *set = line->stripes;
    if (!set) return;
    set->is_stopping = true;
    EACH_STRIPE(set, each) if (each->link) shutdown(transport_socket(each->link), SHUT_RDWR);
    EACH_STRIPE(set, each) {
        stop(&each->receiver);
        stop(&each->sender);
    }
    EACH_STRIPE(set, each) transport_destroy(each->link);
    free(set);
}

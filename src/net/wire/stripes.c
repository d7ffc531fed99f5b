// Each stripe has a thread for each way, so that neither way can hold the other up.
#include "net/wire/stripes.h"

#include "net/wire/internal.h"
#include "net/wire/monitor.h"
#include "support/base/numbers.h"
#include "support/base/processors.h"
#include "support/base/threads.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/socket.h>

enum {
    LEAST_STRIPED = FRAME_MAX_BULK / 2,
    BYTES_BEFORE_JOINING = 16 << 20,
    MOST_BY_DEFAULT = 8,
};

// A thread that moves one stripe's bytes in one direction, and its share of the current frame.
typedef struct io_thread {
    _Alignas(CACHE_LINE) _Atomic uint32_t calls; // It sleeps until this changes.
    _Atomic uint32_t has_share; // Whoever gave it the share sleeps until this is false.
    char *share;
    size_t size;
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
    atomic_size_t unwanted;  // Bytes to drop before the next share.
} stripe;

struct stripes {
    stripe all[MOST_STRIPES];
    uint32_t count;
    atomic_uint joined;
    atomic_size_t noted; // Bytes of large frames so far, either way.
    atomic_bool is_stopping;
};

#define EACH_STRIPE(set, name)                                                                     \
    for (stripe * (name) = (set)->all; (name) < (set)->all + (set)->count; (name)++)

// ---- Waiting ----

// The next frame of a copy comes sooner than a thread wakes.
static void wait_while_equal(_Atomic uint32_t *word, uint32_t value) {
    const int64_t until = now_nanoseconds() + WAIT_SPIN_NANOSECONDS;
    while (*word == value && now_nanoseconds() < until) sched_yield();
    while (*word == value) sleep_while_equal(word, value);
}

static void wake(io_thread *who) {
    who->calls++;
    wake_sleepers(&who->calls, 1);
}

static void finish_share(io_thread *self) {
    self->has_share = false;
    wake_sleepers(&self->has_share, 1);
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

// A share is done once it is sealed, so the next is waiting by the time that this has been sent.
static void *keep_sending(void *context) {
    stripe *own = context;
    io_thread *self = &own->sender;
    for (uint32_t calls = self->calls; !own->line->stripes->is_stopping; calls = self->calls) {
        if (self->has_share) {
            break_on(own->line, transport_seal(own->link, self->share, self->size));
            finish_share(self);
        }
        if (transport_has_unsent(own->link) && channel_is_sound(own->line))
            send_for_a_slice(own);
        else
            wait_while_equal(&self->calls, calls);
    }
    return NULL;
}

// With `to` NULL, the bytes are dropped.
static wick_status receive_bytes(stripe *own, char *to, size_t left) {
    char sink[16 << 10];
    wait_timer timer = {0};
    for (size_t size; left > 0; left -= size, to = to ? to + size : NULL) {
        TRY(transport_receive(own->link, to ? to : sink,
                              to || left < sizeof sink ? left : sizeof sink, true, &size));
        if (!to && size > 0) timer.waited = 0; // These may be of many frames.
        if (check_timeout(own->line, &timer) != WICK_OK) break;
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
    for (uint32_t calls = self->calls; !own->line->stripes->is_stopping; calls = self->calls) {
        const bool has_share = self->has_share;
        receive_or_note(own, NULL, atomic_exchange(&own->unwanted, 0));
        if (has_share) {
            receive_or_note(own, self->share, self->size);
            finish_share(self);
        }
        wait_while_equal(&self->calls, calls);
    }
    return NULL;
}

// ---- Frames ----

static size_t share_start(const stripes *set, uint32_t number, size_t size) {
    return number == set->count ? size : size * number / set->count / CACHE_LINE * CACHE_LINE;
}

static size_t share_size(const stripes *set, uint32_t number, size_t size) {
    return share_start(set, number + 1, size) - share_start(set, number, size);
}

static void give_share(io_thread *who, const stripes *set, uint32_t number, char *bulk,
                       size_t size) {
    who->share = bulk + share_start(set, number, size);
    who->size = share_size(set, number, size);
    who->has_share = true;
    wake(who);
}

// Behind a busy peer they may stay full for long, and it is the channel that knows how to wait. A
// proxy may also have closed them, and may not let them back.
static bool have_room(stripes *set) {
    EACH_STRIPE(set, each) {
        if (each->is_behind || circuit_state_of(transport_circuit(each->link)) != CIRCUIT_UP)
            return false;
    }
    return true;
}

bool stripes_offer(channel *line, const void *bulk, size_t size) {
    stripes *set = line->stripes;
    if (size < LEAST_STRIPED || !set || set->joined < set->count || !have_room(set)) return false;
    EACH_STRIPE(set, each) give_share(&each->sender, set, each->number, (char *)bulk, size);
    return true;
}

void stripes_await_sealing(channel *line) {
    EACH_STRIPE(line->stripes, each) wait_while_equal(&each->sender.has_share, true);
}

static wick_status check_receivers(channel *line) {
    bool exist = line->stripes != NULL;
    if (exist) EACH_STRIPE(line->stripes, each) exist &= each->receiver.is_running;
    if (exist) return WICK_OK;
    return break_on(line, FAIL(WICK_CONNECTION, "a frame is striped, but there are no stripes"));
}

wick_status stripes_receive(channel *line, void *to, size_t size) {
    TRY(check_receivers(line));
    stripes *set = line->stripes;
    EACH_STRIPE(set, each) give_share(&each->receiver, set, each->number, to, size);
    EACH_STRIPE(set, each) wait_while_equal(&each->receiver.has_share, true);
    EACH_STRIPE(set, each) {
        if (each->was_cut_off) return FAIL(WICK_CONNECTION, "the other end closed the connection");
    }
    return channel_status(line);
}

wick_status stripes_discard(channel *line, size_t size) {
    TRY(check_receivers(line));
    EACH_STRIPE(line->stripes, each) {
        each->unwanted += share_size(line->stripes, each->number, size);
        wake(&each->receiver);
    }
    return WICK_OK;
}

// ---- Their life ----

// On loopback both ends share the processors, and each has a caller beside these threads.
wick_status stripes_wanted(uint32_t *out_count) {
    const char *setting = getenv("WICK_STRIPES");
    if (!setting || !*setting) {
        const int64_t spare = (int64_t)processors_available() / 2 - 2;
        *out_count = spare < 2 ? 0 : min_i64(spare, MOST_BY_DEFAULT);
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
    }
    return WICK_OK;
}

void stripes_note(channel *line, size_t size) {
    stripes *set = line->stripes;
    if (size < LEAST_STRIPED || !set) return;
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
        wake(who);
        pthread_join(who->thread, NULL);
    }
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

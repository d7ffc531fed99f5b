// Each stripe has a thread for each way, so that neither way can hold the other up.
#include "net/wire/stripes.h"

#include "net/wire/internal.h"
#include "support/base/numbers.h"
#include "support/base/processors.h"
#include "support/base/threads.h"

#include <openssl/ssl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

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
    int socket;                 // At the worker's end, until it has joined.
    _Atomic uint32_t has_tried; // To join.
    transport *_Atomic link;
    atomic_bool is_behind;  // A whole slice was not enough to send what it had.
    atomic_size_t unwanted; // Bytes to drop before the next share.
} stripe;

struct stripes {
    stripe all[MOST_STRIPES];
    stripe_terms terms;
    atomic_uint joined;
    atomic_size_t noted; // Bytes of large frames so far, either way.
    atomic_bool is_stopping;
};

#define EACH_STRIPE(set, name)                                                                     \
    for (stripe * (name) = (set)->all; (name) < (set)->all + (set)->terms.count; (name)++)

// ---- Waiting ----

// The next frame of a copy comes sooner than a thread wakes.
static void wait_while_equal(_Atomic uint32_t *word, uint32_t value) {
    const int64_t until = now_nanoseconds() + TRANSPORT_SPIN_NANOSECONDS;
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

// It counts as running from the start, as the peer may use a stripe the moment that it has joined.
static bool start_thread(io_thread *who, void *(*work)(void *), stripe *own) {
    who->is_running = true;
    if (!thread_start(&who->thread, work, own)) who->is_running = false;
    return who->is_running;
}

static void send_for_a_slice(stripe *own) {
    if (transport_send(own->link, true) != WICK_OK) {
        // The peer may have said why, and another thread may be reading that.
        for (int tries = 0; tries < 20 && channel_is_sound(own->line); tries++) {
            inbox_try_receive(own->line);
            nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
        }
        break_on(own->line, WICK_CONNECTION);
    }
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
    if (left > 0 && !own->link) return FAIL(WICK_CONNECTION, "a stripe that never joined was used");
    for (size_t size; left > 0; left -= size, to = to ? to + size : NULL) {
        TRY(transport_receive(own->link, to ? to : sink,
                              to || left < sizeof sink ? left : sizeof sink, true, &size));
        if (!to && size > 0) timer.waited = 0; // These may be of many frames.
        if (check_timeout(own->line, &timer) != WICK_OK) break;
    }
    return WICK_OK;
}

static void join(stripe *own) {
    stripes *set = own->line->stripes;
    transport *link;
    if ((set->terms.proof
             ? join_as_client(own->line, &set->terms, own->number, &link)
             : join_as_worker(&set->terms, own->number, own->socket, &link)) != WICK_OK)
        return;
    own->link = link;
    if (start_thread(&own->sender, keep_sending, own)) set->joined++;
}

static void *keep_receiving(void *context) {
    stripe *own = context;
    io_thread *self = &own->receiver;
    join(own);
    own->has_tried = true;
    wake_sleepers(&own->has_tried, 1);
    for (uint32_t calls = self->calls; !own->line->stripes->is_stopping; calls = self->calls) {
        const bool has_share = self->has_share;
        break_on(own->line, receive_bytes(own, NULL, atomic_exchange(&own->unwanted, 0)));
        if (has_share) {
            break_on(own->line, receive_bytes(own, self->share, self->size));
            finish_share(self);
        }
        wait_while_equal(&self->calls, calls);
    }
    return NULL;
}

// ---- Frames ----

static size_t share_start(const stripes *set, uint32_t number, size_t size) {
    return number == set->terms.count ? size
                                      : size * number / set->terms.count / CACHE_LINE * CACHE_LINE;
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
// proxy may also have closed them while they were idle.
static bool have_room(stripes *set) {
    struct pollfd watched[MOST_STRIPES];
    EACH_STRIPE(set, each) {
        if (each->is_behind) return false;
        watched[each->number] = (struct pollfd){transport_socket(each->link), POLLRDHUP, 0};
    }
    return poll(watched, set->terms.count, 0) == 0;
}

bool stripes_offer(channel *line, const void *bulk, size_t size) {
    stripes *set = line->stripes;
    if (size < LEAST_STRIPED || !set || set->joined < set->terms.count || !have_room(set))
        return false;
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

wick_status stripes_create(channel *line, const stripe_terms *terms) {
    if (terms->count == 0) return WICK_OK;
    stripes *set = line->stripes = aligned_alloc(_Alignof(stripes), sizeof *set);
    if (!set) return FAIL_NO_MEMORY();
    *set = (stripes){.terms = *terms};
    if (terms->proof) SSL_CTX_up_ref(terms->proof);
    EACH_STRIPE(set, each) {
        each->line = line;
        each->number = each - set->all;
    }
    return WICK_OK;
}

void stripes_note(channel *line, size_t size) {
    stripes *set = line->stripes;
    if (size < LEAST_STRIPED || !set || !set->terms.proof) return;
    const size_t before = atomic_fetch_add(&set->noted, size);
    if (before >= BYTES_BEFORE_JOINING || before + size < BYTES_BEFORE_JOINING) return;
    EACH_STRIPE(set, each) start_thread(&each->receiver, keep_receiving, each);
    // The caller may fork or exit next, which a thread in OpenSSL's handshake would not survive.
    EACH_STRIPE(set, each) if (each->receiver.is_running) wait_while_equal(&each->has_tried, false);
}

void stripes_adopt(channel *line, uint32_t number, int socket) {
    stripes *set = line->stripes;
    stripe *own = set && number < set->terms.count ? &set->all[number] : NULL;
    const bool is_wanted = own && !own->receiver.is_running;
    if (is_wanted) own->socket = socket;
    if (!is_wanted || !start_thread(&own->receiver, keep_receiving, own)) close(socket);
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
    SSL_CTX_free(set->terms.proof);
    OPENSSL_cleanse(set->terms.key, sizeof set->terms.key);
    free(set);
}

void stripes_disown(channel *line) {
    if (line->stripes)
        EACH_STRIPE(line->stripes, each) if (each->link) close(transport_socket(each->link));
}

#include "net/wire/monitor.h"

#include "net/wire/forks.h"
#include "net/wire/internal.h"
#include "net/wire/sentinel.h"
#include "net/wire/stripes.h"
#include "support/base/numbers.h"
#include "support/base/threads.h"

#include <openssl/ssl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { MOST_ROUTES = 1 + MOST_STRIPES, MOST_ATTEMPTS = 64 };

#define TICK (100 * MILLISECOND)
#define HEARTBEAT_INTERVAL (150 * MILLISECOND)
// A link that has been silent for this long is in doubt, and the client tries for another.
#define DOUBTFUL_SILENCE (500 * MILLISECOND)
// A busy machine can cause that much, so the user is told only after this.
#define REPORTED_SILENCE (2 * SECOND)
// A client that is alive comes back at once when its own kernel has closed the connection.
#define DIRECT_RETURN (2 * SECOND)
// A client that never spoke after its greeting has probably missed the worker's, and begun afresh.
#define FIRST_RETURN (5 * SECOND)

// Attempts overlap, so that one which began while the link was dead does not delay the next.
#define LONGEST_ATTEMPT (5 * SECOND)
#define PAUSE_AFTER_FAILURE (10 * MILLISECOND)
#define PAUSE_BETWEEN_ATTEMPTS (250 * MILLISECOND)
#define LONGEST_PAUSE_FOR_A_STRIPE (30 * SECOND)

#define PROCESS_ENDED "its process ended"

// One of the session's connections, through all its sockets.
typedef struct route {
    circuit *line; // NULL for a stripe that has yet to join.
    uint64_t arrivals;
    // It is added up a tick at a time, because a tick that took far too long means that this
    // process was stopped, which is not the peer's fault.
    int64_t silence;
    uint32_t serial;                     // Of the attempt that gave it its socket.
    int64_t first_dialled, last_dialled; // 0 while it needs no socket.
} route;

typedef struct attempt {
    joining join; // Its link is NULL if there is none.
    int64_t began;
} attempt;

struct monitor {
    channel *line;
    session_terms terms;
    peer_evidence peer;
    int wake, ending;    // Both are eventfds.
    atomic_int lifeline; // The sentinel's, or -1.
    bool began_direct;
    pthread_t thread;
    bool is_running;
    atomic_bool is_stopping, wants_stripes, is_waiting;

    route routes[MOST_ROUTES];
    // These change only while forks are held, and so do the routes' sockets.
    attempt attempts[MOST_ATTEMPTS];
    uint32_t last_serial;

    uint64_t arrivals_at_greeting;
    _Atomic uint64_t arrivals_at_loss;
    _Atomic int64_t lost_at; // 0 unless the user has been told of a loss, and not of its end.
    int64_t now, cut_at;
    int64_t found_at; // When the listener last said that it has the session.
};

static bool is_client(const monitor *self) {
    return self->terms.proof != NULL;
}

static route *main_route(monitor *self) {
    return &self->routes[MAIN_CONNECTION];
}

static bool is_cut(const route *own) {
    return circuit_state_of(own->line) == CIRCUIT_CUT;
}

static bool is_in_doubt(const route *own) {
    return !own->line || is_cut(own) || own->silence >= DOUBTFUL_SILENCE;
}

static void give_up(monitor *self, const char *reason) {
    circuit_abandon(main_route(self)->line, reason);
}

// ---- Telling the user ----

static link_reporter *_Atomic reporter;

void channel_set_reporter(link_reporter *hook) {
    reporter = hook;
}

static void report_loss(monitor *self) {
    const route *own = main_route(self);
    link_reporter *hook = reporter;
    char words[CHANNEL_MAX_NAME + 96];
    if (!hook || self->lost_at || !self->terms.resume_within || !channel_is_sound(self->line) ||
        circuit_state_of(own->line) == CIRCUIT_OVER)
        return;
    snprintf(words, sizeof words, "%s: the link is lost. Waiting up to %g s for it to return",
             self->line->name, (double)self->terms.resume_within / SECOND);
    hook(true, words);
    self->arrivals_at_loss = own->arrivals;
    self->lost_at = self->now - (is_cut(own) ? 0 : own->silence);
}

static void report_return(monitor *self) {
    const int64_t lost_at = atomic_exchange(&self->lost_at, 0);
    link_reporter *hook = reporter;
    char words[CHANNEL_MAX_NAME + 96];
    if (!hook || !lost_at) return;
    snprintf(words, sizeof words, "%s: the link is back after %.1f s", self->line->name,
             (double)(now_nanoseconds() - lost_at) / SECOND);
    hook(false, words);
}

void monitor_notice_return(channel *line) {
    monitor *self = line->monitor;
    const circuit *own = transport_circuit(line->link);
    if (self && self->lost_at && circuit_state_of(own) == CIRCUIT_UP &&
        circuit_arrivals(own) != self->arrivals_at_loss)
        report_return(self);
}

// ---- Attempts to join, while forks are held ----

static void drop_attempt(attempt *gone) {
    transport_destroy(gone->join.link);
    *gone = (attempt){0};
}

// Gives how many there were for that connection.
static int count_attempts(monitor *self, uint32_t number, bool drops) {
    int count = 0;
    for (attempt *each = self->attempts; each < self->attempts + MOST_ATTEMPTS; each++) {
        if (!each->join.link || each->join.number != number) continue;
        count++;
        if (drops) drop_attempt(each);
    }
    return count;
}

// When there is no room, the oldest makes way. An honest one takes two round trips.
static attempt *new_attempt(monitor *self) {
    attempt *oldest = self->attempts;
    for (attempt *each = self->attempts; each < self->attempts + MOST_ATTEMPTS; each++)
        if (each->began < oldest->began) oldest = each;
    drop_attempt(oldest);
    oldest->began = now_nanoseconds();
    return oldest;
}

static void note_failure(monitor *self, attempt *failed) {
    const joining *join = &failed->join;
    // Behind a tunnel, a refusal may mean only that the tunnel is being restarted.
    const bool has_stopped = join->was_refused && self->peer.is_direct && is_cut(main_route(self));
    if (join->number == MAIN_CONNECTION && join->is_hopeless) give_up(self, wick_error_message());
    if (join->number == MAIN_CONNECTION && has_stopped)
        give_up(self, "the other end closed the connection, and the worker has stopped");
    drop_attempt(failed);
}

static void adopt_stripe(monitor *self, joining *done) {
    if (!self->terms.encrypts) transport_stop_encrypting(done->link);
    circuit_begin_segments(transport_circuit(done->link));
    self->routes[done->number].line = transport_circuit(done->link);
    stripes_adopt(self->line, done->number - 1, done->link);
    done->link = NULL;
}

static void adopt(monitor *self, attempt *finished) {
    joining *done = &finished->join;
    const uint32_t number = done->number;
    route *own = &self->routes[number];
    const bool has_ended = done->claim.serial == CLIENT_HAS_ENDED;
    if (has_ended) give_up(self, PROCESS_ENDED);
    if (has_ended || done->claim.serial <= own->serial ||
        done->claim.is_first != (own->line == NULL)) {
        drop_attempt(finished);
        return;
    }
    // The lines come first, since the program may end as soon as its answer can reach it.
    if (number == MAIN_CONNECTION) {
        report_loss(self);
        report_return(self);
        self->peer.is_direct = done->is_direct;
    }
    if (own->line)
        circuit_replace_socket(own->line, circuit_take_socket(transport_circuit(done->link)));
    else
        adopt_stripe(self, done);
    own->serial = done->claim.serial;
    own->silence = 0;
    drop_attempt(finished);
    if (is_client(self)) count_attempts(self, number, true);
}

static void advance(monitor *self, attempt *own) {
    const bool lacked_verdict = own->join.stage <= JOIN_AWAITING_VERDICT;
    const wick_status status = joining_advance(&own->join, &self->terms);
    if (lacked_verdict && own->join.stage > JOIN_AWAITING_VERDICT) self->found_at = self->now;
    if (status != WICK_OK)
        note_failure(self, own);
    else if (own->join.stage == JOIN_DONE)
        adopt(self, own);
    else if (self->now - own->began > LONGEST_ATTEMPT)
        drop_attempt(own);
}

// A stripe waits for the main connection, and pauses ever longer, since a proxy may never let it
// through.
static void dial_if_due(monitor *self, uint32_t number) {
    route *own = &self->routes[number];
    const bool is_main = number == MAIN_CONNECTION;
    const bool is_wanted = is_main ? self->terms.resume_within > 0
                                   : self->wants_stripes && !is_in_doubt(main_route(self));
    if (!is_wanted || !is_in_doubt(own)) {
        count_attempts(self, number, true);
        if (!is_wanted || circuit_state_of(own->line) == CIRCUIT_UP)
            own->first_dialled = own->last_dialled = 0;
        return;
    }
    const int64_t least =
        count_attempts(self, number, false) ? PAUSE_BETWEEN_ATTEMPTS : PAUSE_AFTER_FAILURE;
    const int64_t most = is_main ? PAUSE_BETWEEN_ATTEMPTS : LONGEST_PAUSE_FOR_A_STRIPE;
    const int64_t pause =
        min_i64(max_i64((own->last_dialled - own->first_dialled) / 2, least), most);
    if (own->last_dialled && self->now - own->last_dialled < pause) return;
    own->last_dialled = self->now;
    if (!own->first_dialled) own->first_dialled = self->now;
    attempt *fresh = new_attempt(self);
    const join_claim claim = {.serial = ++self->last_serial, .is_first = !own->line};
    if (join_as_client(&self->terms, number, claim, &fresh->join) != WICK_OK)
        note_failure(self, fresh);
}

static void join_what_is_missing(monitor *self) {
    forks_hold();
    for (uint32_t number = 0; is_client(self) && number <= self->terms.stripe_count; number++)
        dial_if_due(self, number);
    for (attempt *each = self->attempts; each < self->attempts + MOST_ATTEMPTS; each++)
        if (each->join.link) advance(self, each);
    forks_release();
}

// ---- Judging the link ----

static void tend(route *own, bool has_hung_up, int64_t elapsed) {
    if (has_hung_up || circuit_arrivals(own->line) == own->arrivals)
        circuit_read_ahead(own->line, has_hung_up);
    circuit_keep_alive(own->line, HEARTBEAT_INTERVAL);
    const uint64_t arrivals = circuit_arrivals(own->line);
    own->silence = arrivals == own->arrivals ? own->silence + min_i64(elapsed, 2 * TICK) : 0;
    own->arrivals = arrivals;
}

static bool has_clients_process_ended(const monitor *self) {
    if (is_client(self)) return false;
    if (self->peer.is_direct && self->cut_at && self->now - self->cut_at > DIRECT_RETURN)
        return true;
    return poll(&(struct pollfd){self->peer.process, POLLIN, 0}, 1, 0) > 0;
}

static void limit_wait(monitor *self) {
    const route *own = main_route(self);
    const int64_t allowed = self->terms.resume_within;
    const bool has_spoken = own->arrivals != self->arrivals_at_greeting;
    const int64_t limit = is_client(self) || has_spoken ? allowed : min_i64(allowed, FIRST_RETURN);
    char reason[96];
    if (has_clients_process_ended(self)) {
        give_up(self, PROCESS_ENDED);
    } else if (!allowed) {
        if (is_cut(own)) give_up(self, "the other end closed the connection");
    } else if (own->silence > limit) {
        snprintf(reason, sizeof reason, "the link was lost, and no whole message came for %g s",
                 (double)limit / SECOND);
        give_up(self, reason);
    }
}

static void judge(monitor *self) {
    const route *own = main_route(self);
    if (!is_cut(own)) self->cut_at = 0;
    if (is_cut(own) && !self->cut_at) self->cut_at = self->now;
    // If the listener can be reached, the link is sound and it is the worker that is silent.
    const bool is_reachable = self->found_at && self->now - self->found_at < SECOND;
    self->is_waiting = self->terms.resume_within && is_in_doubt(own) && !is_reachable;
    if (is_in_doubt(own)) limit_wait(self);
    monitor_notice_return(self->line);
    if (is_cut(own) || own->silence >= REPORTED_SILENCE) report_loss(self);
}

// ---- The thread ----

static int64_t next_tick(monitor *self) {
    int64_t tick = TICK;
    for (const route *each = self->routes; each <= self->routes + self->terms.stripe_count;
         each++) {
        if (each->first_dialled && self->now - each->first_dialled < SECOND)
            tick = min_i64(tick, PAUSE_AFTER_FAILURE);
        if (!is_in_doubt(each) && circuit_is_catching_up(each->line)) tick = MILLISECOND;
    }
    return tick;
}

// It does not watch the routes for data, which would wake it at every message.
static void wait_and_tend(monitor *self) {
    struct pollfd watched[MOST_ROUTES + 1 + MOST_ATTEMPTS];
    const size_t route_count = self->terms.stripe_count + 1;
    size_t count = 0;
    for (; count < route_count; count++) {
        const circuit *line = self->routes[count].line;
        const bool has_socket = line && circuit_state_of(line) < CIRCUIT_CUT;
        watched[count] = (struct pollfd){has_socket ? circuit_socket(line) : -1, POLLRDHUP, 0};
    }
    watched[count++] = (struct pollfd){self->wake, POLLIN, 0};
    forks_hold();
    for (const attempt *each = self->attempts; each < self->attempts + MOST_ATTEMPTS; each++)
        if (each->join.link)
            watched[count++] =
                (struct pollfd){transport_socket(each->join.link), joining_events(&each->join), 0};
    forks_release();
    poll(watched, count, (int)(next_tick(self) / MILLISECOND));
    if (watched[route_count].revents) eventfd_read(self->wake, &(eventfd_t){0});

    const int64_t before = self->now;
    self->now = now_nanoseconds();
    for (size_t i = 0; i < route_count; i++)
        if (self->routes[i].line) tend(&self->routes[i], watched[i].revents, self->now - before);
}

static void *keep_watch(void *context) {
    monitor *self = context;
    circuit *line = main_route(self)->line;
    self->now = now_nanoseconds();
    while (!self->is_stopping && circuit_state_of(line) != CIRCUIT_OVER &&
           channel_is_sound(self->line)) {
        wait_and_tend(self);
        judge(self);
        if (channel_is_sound(self->line)) join_what_is_missing(self);
    }
    for (uint32_t number = 1; number <= self->terms.stripe_count; number++)
        if (self->routes[number].line)
            circuit_abandon(self->routes[number].line, "the other end closed the connection");
    self->is_waiting = false;
    eventfd_write(self->ending, 1);
    // A worker's process exits without joining it, and sanitizers call an ended thread a leak.
    while (!self->is_stopping)
        if (socket_wait(self->wake, POLLIN, INT64_MAX / 2))
            eventfd_read(self->wake, &(eventfd_t){0});
    return NULL;
}

// ---- For other threads ----

wick_status monitor_create(channel *line, const session_terms *terms, peer_evidence peer) {
    monitor *self = line->monitor = calloc(1, sizeof *self);
    if (!self) {
        if (peer.process >= 0) close(peer.process);
        return FAIL_NO_MEMORY();
    }
    self->line = line;
    self->terms = *terms;
    self->peer = peer;
    self->began_direct = peer.is_direct;
    self->lifeline = -1;
    if (terms->proof) SSL_CTX_up_ref(terms->proof);
    self->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    self->ending = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    main_route(self)->line = transport_circuit(line->link);
    circuit_begin_segments(main_route(self)->line);
    self->arrivals_at_greeting = circuit_arrivals(main_route(self)->line);
    return self->wake >= 0 && self->ending >= 0 ? WICK_OK
                                                : FAIL(WICK_IO, "too many files are open");
}

wick_status monitor_start(channel *line) {
    monitor *self = line->monitor;
    self->is_running = thread_start(&self->thread, keep_watch, self);
    return self->is_running ? WICK_OK : FAIL(WICK_NO_MEMORY, "cannot start a thread");
}

void monitor_stop(channel *line) {
    monitor *self = line->monitor;
    if (!self || !self->is_running) return;
    self->is_stopping = true;
    eventfd_write(self->wake, 1);
    pthread_join(self->thread, NULL);
}

static void close_descriptors(const monitor *self) {
    const int all[] = {self->wake, self->ending, self->peer.process, self->lifeline};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i] >= 0) close(all[i]);
}

void monitor_destroy(channel *line) {
    monitor *self = line->monitor;
    if (!self) return;
    for (size_t i = 0; i < MOST_ATTEMPTS; i++) drop_attempt(&self->attempts[i]);
    close_descriptors(self);
    SSL_CTX_free(self->terms.proof);
    OPENSSL_cleanse(self->terms.key, sizeof self->terms.key);
    free(self);
}

void monitor_disown(channel *line) {
    monitor *self = line->monitor;
    for (size_t i = 0; i < MOST_ROUTES; i++)
        if (self->routes[i].line) close(circuit_socket(self->routes[i].line));
    for (size_t i = 0; i < MOST_ATTEMPTS; i++)
        if (self->attempts[i].join.link) close(transport_socket(self->attempts[i].join.link));
    close_descriptors(self);
    OPENSSL_cleanse(self->terms.key, sizeof self->terms.key);
}

void monitor_post_sentinel(channel *line, const secret *shared) {
    monitor *self = line->monitor;
    if (self->began_direct || !self->terms.resume_within) return;
    forks_hold();
    self->lifeline = sentinel_start(shared, &self->terms);
    forks_release();
}

// While the link is down the worker hears no farewell, so the sentinel may yet be of use.
void monitor_note_end(channel *line) {
    monitor *self = line->monitor;
    if (self && !self->is_waiting && circuit_state_of(transport_circuit(line->link)) != CIRCUIT_CUT)
        sentinel_dismiss(self->lifeline);
}

void monitor_open_stripes(channel *line) {
    line->monitor->wants_stripes = true;
    eventfd_write(line->monitor->wake, 1);
}

void monitor_admit(channel *line, uint32_t number, int socket) {
    monitor *self = line->monitor;
    if (number > self->terms.stripe_count) {
        close(socket);
        return;
    }
    forks_hold();
    attempt *fresh = new_attempt(self);
    if (join_as_worker(&self->terms, number, socket, &fresh->join) != WICK_OK) drop_attempt(fresh);
    forks_release();
    eventfd_write(self->wake, 1);
}

bool monitor_is_waiting(const channel *line) {
    return line->monitor && line->monitor->is_waiting;
}

int monitor_ending(const channel *line) {
    return line->monitor->ending;
}

const session_terms *monitor_terms(const channel *line) {
    return &line->monitor->terms;
}

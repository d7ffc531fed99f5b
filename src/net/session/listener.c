// The listener never waits for any one peer, and reads nothing from one but TLS's handshake.
#include "net/session/listener.h"

#include "net/session/handoff.h"
#include "net/session/process.h"
#include "net/wire/stripes.h"
#include "support/base/clock.h"
#include "support/base/escape.h"
#include "support/base/io.h"
#include "support/base/numbers.h"

#include <errno.h>
#include <ftw.h>
#include <malloc.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_HANDSHAKES = 256, SPARE_PROCESSES = 16, OWN_DESCRIPTORS = 2 };

#define LONGEST_HANDSHAKE (10 * SECOND)
#define LONGEST_SHUTDOWN (5 * SECOND)

// Anyone can be refused, so those lines are rationed: a burst of so many, then one an interval.
#define REFUSAL_BURST 500
#define REFUSAL_INTERVAL SECOND

// A connection whose peer has yet to prove the secret, or to be given a process.
typedef struct handshake {
    transport *link;
    endpoint peer;
    int64_t deadline;
    bool is_proven;
} handshake;

typedef struct process {
    pid_t id; // 0 if there is none.
    session_id session;
    int handoff;
    endpoint peer;
    char *folder; // For its temporary files, which it cannot remove if it is killed.
} process;

struct listener {
    worker_options options;
    SSL_CTX *tls;
    uint64_t id; // By which a client that returns can tell that the worker has restarted.
    client_table clients;
    int socket, signals;
    bool is_stopping;
    int64_t accepts_from; // After running out of descriptors, it pauses until then.

    handshake handshakes[MOST_HANDSHAKES]; // The oldest first.
    size_t handshake_count;
    int64_t ration_whole_at; // When the whole burst of refusals may be logged again.
    size_t unlogged_refusals;

    process *processes; // By record.
    size_t process_count, most_processes;
};

static void log_peer(const listener *self, const endpoint *peer, const char *words) {
    text shown = {0};
    add_shown(&shown, words);
    self->options.log("%s: %s", peer->text, shown.failed ? "out of memory" : shown.data);
    text_release(&shown);
}

// ---- Clients' processes ----

static char *make_temporary_folder(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/wick-client-XXXXXX", temporary_folder());
    return mkdtemp(path) ? strdup(path) : NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    remove(path);
    return 0;
}

static void forget_process(process *ended) {
    if (ended->folder) nftw(ended->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    free(ended->folder);
    close(ended->handoff);
    *ended = (process){0};
}

static _Noreturn void become_client(listener *self, size_t index, transport *link, int handoff,
                                    pid_t parent) {
    // Its own group holds any compiler that it starts, and keeps a terminal's signals from it.
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(EXIT_FAILURE);
    close(self->socket);
    close(self->signals);
    for (size_t i = 0; i < self->handshake_count; i++)
        if (self->handshakes[i].link != link) transport_destroy(self->handshakes[i].link);
    for (size_t i = 0; i < self->most_processes; i++)
        if (self->processes[i].id || i == index) close(self->processes[i].handoff);
    if (self->processes[index].folder) setenv("TMPDIR", self->processes[index].folder, true);
    const session own = {.options = &self->options,
                         .clients = &self->clients,
                         .record = &self->clients.records[index]};
    process_serve(own, self->processes[index].session, link, handoff);
}

static wick_status invent_number(uint64_t *out) {
    return RAND_bytes((unsigned char *)out, sizeof *out) == 1
               ? WICK_OK
               : FAIL(WICK_UNAVAILABLE, "there are no random numbers to name a session");
}

static wick_status start_process(listener *self, const handshake *proven) {
    session_id name = {.worker = self->id};
    TRY(invent_number(&name.client));
    size_t index = 0;
    while (self->processes[index].id) index++;
    process *fresh = &self->processes[index];
    *fresh = (process){.session = name, .peer = proven->peer, .folder = make_temporary_folder()};
    self->clients.records[index] =
        (client_record){.peer = proven->peer, .started = now_nanoseconds()};
    const pid_t parent = getpid();
    int handoff[2] = {-1, -1}; // Without them, the client has only its first connection.
    socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, handoff);
    fresh->handoff = handoff[0];
    fresh->id = fork();
    if (fresh->id == 0) become_client(self, index, proven->link, handoff[1], parent);
    const wick_status status =
        fresh->id > 0 ? WICK_OK : FAIL(WICK_IO, "cannot start a process: %s", strerror(errno));
    close(handoff[1]);
    if (status == WICK_OK)
        self->process_count++;
    else
        forget_process(fresh);
    return status;
}

// Its record's index, or most_processes if that is no client's process.
static size_t find_process(const listener *self, pid_t id) {
    size_t index = 0;
    while (index < self->most_processes && (!id || self->processes[index].id != id)) index++;
    return index;
}

// The name proves nothing. It is for the session's process to check that this is its client.
static void pass_on(const listener *self, transport *link, session_id name, uint32_t number) {
    for (const process *each = self->processes; each < self->processes + self->most_processes;
         each++) {
        if (!each->id || memcmp(&each->session, &name, sizeof name) != 0) continue;
        joining_answer(link, SESSION_FOUND);
        handoff_send(each->handoff, number, transport_socket(link));
        return;
    }
    joining_answer(link, name.worker == self->id ? SESSION_ENDED : WORKER_RESTARTED);
}

static void process_ended(listener *self, size_t index, int status) {
    process *ended = &self->processes[index];
    const client_record *record = &self->clients.records[index];
    text line = {0};
    record_describe(record, true, &line);
    if (WIFSIGNALED(status))
        text_print(&line, ": its process died: %s", strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) != EXIT_SUCCESS)
        text_print(&line, ": its process failed with status %d", WEXITSTATUS(status));
    else
        text_print(&line, ": %.*s", (int)sizeof record->ending, record->ending);
    const endpoint peer = ended->peer;
    clients_vacate_seat(&self->clients, record);
    forget_process(ended);
    self->process_count--;
    log_peer(self, &peer, line.failed ? "ended" : line.data);
    text_release(&line);
}

// Until a process is reaped, its number still names its group. Orphans come here too.
static void reap(listener *self) {
    for (siginfo_t ended = {0};
         waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid;
         ended.si_pid = 0) {
        const size_t index = find_process(self, ended.si_pid);
        if (index < self->most_processes) kill(-ended.si_pid, SIGKILL);
        int status = 0;
        waitpid(ended.si_pid, &status, 0);
        if (index < self->most_processes) process_ended(self, index, status);
    }
}

static void take_signals(listener *self) {
    for (struct signalfd_siginfo arrived; read(self->signals, &arrived, sizeof arrived) > 0;)
        self->is_stopping |= arrived.ssi_signo != SIGCHLD;
    reap(self);
}

static void end_all_processes(listener *self, int signal) {
    for (size_t i = 0; i < self->most_processes; i++)
        if (self->processes[i].id) kill(self->processes[i].id, signal);
    const int64_t deadline = now_nanoseconds() + LONGEST_SHUTDOWN;
    while (self->process_count && socket_wait(self->signals, POLLIN, deadline)) take_signals(self);
}

// ---- Peers that have yet to prove the secret ----

static bool take_ration(listener *self) {
    const int64_t now = now_nanoseconds();
    const int64_t whole_at = max_i64(self->ration_whole_at, now) + REFUSAL_INTERVAL;
    if (whole_at > now + REFUSAL_BURST * REFUSAL_INTERVAL) return false;
    self->ration_whole_at = whole_at;
    return true;
}

static void log_refusal(listener *self, const endpoint *peer, const char *reason) {
    if (self->unlogged_refusals || !take_ration(self)) {
        self->unlogged_refusals++;
        return;
    }
    status_set_message("refused: %s", reason);
    log_peer(self, peer, wick_error_message());
}

static void sum_up_refusals(listener *self) {
    self->options.log("refused %zu more: too many to log each", self->unlogged_refusals);
    self->unlogged_refusals = 0;
}

// `reason` is NULL if a process has taken it over.
static void drop_handshake(listener *self, size_t index, const char *reason) {
    handshake *gone = &self->handshakes[index];
    if (reason) log_refusal(self, &gone->peer, reason);
    transport_destroy(gone->link);
    memmove(gone, gone + 1, (--self->handshake_count - index) * sizeof *gone);
    // A handshake takes some 100 kB, and glibc would keep the largest crowd's for good.
    if (self->handshake_count == 0) malloc_trim(0);
}

static bool is_full(const listener *self) {
    return self->process_count == self->most_processes;
}

// A newcomer waits for room, but a client that has a process already must get through.
static void advance_handshake(listener *self, size_t index, bool is_readable) {
    handshake *own = &self->handshakes[index];
    session_id name;
    uint32_t number;
    if (is_readable && transport_handshake(own->link, &own->is_proven) != WICK_OK) {
        drop_handshake(self, index, wick_error_message());
    } else if (own->is_proven && is_joining(own->link, &name, &number)) {
        pass_on(self, own->link, name, number);
        drop_handshake(self, index, NULL);
    } else if (own->is_proven && !is_full(self)) {
        const wick_status status = start_process(self, own);
        drop_handshake(self, index, status == WICK_OK ? NULL : wick_error_message());
    } else if (now_nanoseconds() > own->deadline) {
        drop_handshake(self, index,
                       own->is_proven ? "no process came free in time"
                                      : "no secret was proved in time");
    }
}

// When there is no room, the oldest handshake is dropped. A real client's takes one round trip, so
// that is a peer which dawdles.
static void accept_peer(listener *self) {
    handshake fresh = {.deadline =
                           now_nanoseconds() + min_i64(LONGEST_HANDSHAKE, self->options.timeout)};
    const int socket = socket_accept(self->socket, &fresh.peer);
    const bool lacks_room =
        socket < 0 ? errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM
                   : self->handshake_count == MOST_HANDSHAKES;
    if (lacks_room && self->handshake_count > 0)
        drop_handshake(self, 0, "too many peers have yet to prove the secret");
    else if (lacks_room)
        self->accepts_from = now_nanoseconds() + 100 * MILLISECOND;
    if (socket >= 0 && transport_create(socket, self->tls, &fresh.link) == WICK_OK)
        self->handshakes[self->handshake_count++] = fresh;
}

static wick_status poll_once(listener *self) {
    const bool accepts = now_nanoseconds() >= self->accepts_from;
    struct pollfd watched[OWN_DESCRIPTORS + MOST_HANDSHAKES] = {
        {self->signals, POLLIN, 0}, {accepts ? self->socket : -1, POLLIN, 0}};
    for (size_t i = 0; i < self->handshake_count; i++)
        watched[OWN_DESCRIPTORS + i] = (struct pollfd){
            self->handshakes[i].is_proven ? -1 : transport_socket(self->handshakes[i].link), POLLIN,
            0};
    const bool has_deadline = self->handshake_count || self->unlogged_refusals || !accepts;
    if (poll(watched, OWN_DESCRIPTORS + self->handshake_count,
             has_deadline ? WAIT_SLICE_MILLISECONDS : -1) < 0 &&
        errno != EINTR)
        return FAIL(WICK_IO, "cannot wait for connections: %s", strerror(errno));
    if (watched[0].revents) take_signals(self);
    for (size_t i = self->handshake_count; i-- > 0;)
        advance_handshake(self, i, watched[OWN_DESCRIPTORS + i].revents);
    if (watched[1].revents) accept_peer(self);
    if (self->unlogged_refusals && take_ration(self)) sum_up_refusals(self);
    return WICK_OK;
}

// ---- The listener ----

wick_status listener_run(listener *self) {
    wick_status status = WICK_OK;
    while (status == WICK_OK && !self->is_stopping) status = poll_once(self);
    close(self->socket);
    self->socket = -1;
    while (self->handshake_count) drop_handshake(self, 0, "the worker is shutting down");
    if (self->unlogged_refusals) sum_up_refusals(self);
    end_all_processes(self, SIGTERM);
    end_all_processes(self, SIGKILL);
    return status;
}

static wick_status take_over_signals(listener *self) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGTERM);
    sigaddset(&wanted, SIGINT);
    sigaddset(&wanted, SIGCHLD);
    struct sigaction hang_up; // Under nohup it is ignored, and must stay so.
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
        sigaddset(&wanted, SIGHUP);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTTOU, SIG_IGN);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    self->signals = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC);
    return self->signals >= 0 ? WICK_OK
                              : FAIL(WICK_IO, "cannot watch signals: %s", strerror(errno));
}

wick_status listener_create(const char *address, const secret *shared,
                            const worker_options *options, listener **out, endpoint *out_bound) {
    listener *self = *out = calloc(1, sizeof *self);
    if (!self) return FAIL_NO_MEMORY();
    self->options = *options;
    self->socket = self->signals = -1;
    self->most_processes = self->options.most_clients + SPARE_PROCESSES;
    if (!(self->processes = calloc(self->most_processes, sizeof *self->processes)))
        return FAIL_NO_MEMORY();
    TRY(stripes_wanted(&(uint32_t){0})); // A bad setting is reported now, and not to each client.
    allow_many_open_files();             // Each client's handoff is one.
    TRY(clients_create(self->options.most_clients, self->most_processes, &self->clients));
    TRY(tls_create(shared, TLS_WORKER, &self->tls));
    TRY(invent_number(&self->id));
    TRY(take_over_signals(self));
    return socket_listen(address, &self->socket, out_bound);
}

void listener_destroy(listener *self) {
    if (!self) return;
    if (self->socket >= 0) close(self->socket);
    if (self->signals >= 0) close(self->signals);
    SSL_CTX_free(self->tls);
    clients_release(&self->clients);
    free(self->processes);
    free(self);
}

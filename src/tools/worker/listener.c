// The listener takes connections as far as the proof of the secret, and then forks. It never waits
// for any one peer, and reads nothing from one but TLS's handshake.
#include "net/wire/stripes.h"
#include "support/base/clock.h"
#include "support/base/escape.h"
#include "support/base/io.h"
#include "support/base/numbers.h"
#include "tools/worker/client.h"
#include "tools/worker/hatch.h"

#include <errno.h>
#include <ftw.h>
#include <malloc.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_STRANGERS = 256, SPARE_PROCESSES = 16, OWN_DESCRIPTORS = 2 };

#define LONGEST_HANDSHAKE (10 * SECOND)
#define LONGEST_SHUTDOWN (5 * SECOND)

// Anyone can be refused, so those lines are rationed: a burst of so many, then one an interval.
#define REFUSAL_BURST 500
#define REFUSAL_INTERVAL SECOND

// A peer that has yet to prove the secret.
typedef struct stranger {
    transport *link;
    endpoint peer;
    int64_t deadline;
} stranger;

typedef struct process {
    pid_t id; // 0 if there is none.
    int hatch;
    endpoint peer;
    char *folder; // For its temporary files, which it cannot remove if it is killed.
} process;

struct worker {
    worker_terms terms;
    SSL_CTX *tls;
    roster *visitors;
    int listener, signals;
    bool is_stopping;
    int64_t accepts_from;

    stranger strangers[MOST_STRANGERS]; // The oldest first.
    size_t stranger_count;
    int64_t ration_whole_at; // When the whole burst of refusals may be logged again.
    size_t unlogged_refusals;

    process *processes; // By record.
    size_t process_count, most_processes;
};

static void log_visit(const worker *self, const endpoint *peer, const char *words) {
    text shown = {0};
    add_shown(&shown, words);
    self->terms.log("%s: %s", peer->text, shown.failed ? "out of memory" : shown.data);
    text_release(&shown);
}

// ---- Clients' processes ----

static char *make_temporary_folder(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/wick-client-XXXXXX", temporary_folder());
    return mkdtemp(path) ? strdup(path) : NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path), 0;
}

static void forget_process(process *ended) {
    if (ended->folder) nftw(ended->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    free(ended->folder);
    close(ended->hatch);
    *ended = (process){0};
}

static _Noreturn void become_client(worker *self, size_t index, transport *link, int hatch,
                                    pid_t listener) {
    // Its own group holds any compiler that it starts, and keeps a terminal's signals from it.
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != listener) _exit(EXIT_FAILURE);
    close(self->listener), close(self->signals);
    for (size_t i = 0; i < self->stranger_count; i++)
        if (self->strangers[i].link != link) transport_destroy(self->strangers[i].link);
    for (size_t i = 0; i < self->most_processes; i++)
        if (self->processes[i].id || i == index) close(self->processes[i].hatch);
    if (self->processes[index].folder) setenv("TMPDIR", self->processes[index].folder, true);
    client_serve(link, hatch, &self->terms, self->visitors, index);
}

static wick_status start_process(worker *self, const stranger *proven) {
    size_t index = 0;
    while (self->processes[index].id) index++;
    process *fresh = &self->processes[index];
    *fresh = (process){.peer = proven->peer, .folder = make_temporary_folder()};
    *roster_record(self->visitors, index) =
        (visit_record){.peer = proven->peer, .started = now_nanoseconds()};
    const pid_t listener = getpid();
    int hatch;
    hatch_open(&fresh->hatch, &hatch);
    if ((fresh->id = fork()) == 0) become_client(self, index, proven->link, hatch, listener);
    const wick_status status =
        fresh->id > 0 ? WICK_OK : FAIL(WICK_IO, "cannot start a process: %s", strerror(errno));
    close(hatch);
    if (status != WICK_OK) return forget_process(fresh), status;
    self->process_count++;
    return WICK_OK;
}

// Its record's index, or most_processes if that is no client's process.
static size_t find_process(const worker *self, pid_t id) {
    size_t index = 0;
    while (index < self->most_processes && (!id || self->processes[index].id != id)) index++;
    return index;
}

// A stripe that comes after its client has gone is dropped.
static wick_status admit(worker *self, const stranger *proven) {
    pid_t owner;
    uint32_t number;
    if (!is_joining(proven->link, &owner, &number)) return start_process(self, proven);
    const size_t index = find_process(self, owner);
    if (index < self->most_processes)
        hatch_pass(self->processes[index].hatch, number, transport_socket(proven->link));
    return WICK_OK;
}

static void end_visit(worker *self, size_t index, int status) {
    process *ended = &self->processes[index];
    const visit_record *record = roster_record(self->visitors, index);
    text line = {0};
    visit_describe(record, true, &line);
    if (WIFSIGNALED(status))
        text_print(&line, ": its process died: %s", strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) != EXIT_SUCCESS)
        text_print(&line, ": its process failed with status %d", WEXITSTATUS(status));
    else
        text_print(&line, ": %.*s", (int)sizeof record->ending, record->ending);
    const endpoint peer = ended->peer;
    roster_vacate(self->visitors, index);
    forget_process(ended);
    self->process_count--;
    log_visit(self, &peer, line.failed ? "ended" : line.data);
    text_release(&line);
}

// Until a process is reaped, its number still names its group. Orphans come here too.
static void reap(worker *self) {
    for (siginfo_t ended = {0};
         waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid;
         ended.si_pid = 0) {
        const size_t index = find_process(self, ended.si_pid);
        if (index < self->most_processes) kill(-ended.si_pid, SIGKILL);
        int status = 0;
        waitpid(ended.si_pid, &status, 0);
        if (index < self->most_processes) end_visit(self, index, status);
    }
}

static void take_signals(worker *self) {
    for (struct signalfd_siginfo arrived; read(self->signals, &arrived, sizeof arrived) > 0;)
        self->is_stopping |= arrived.ssi_signo != SIGCHLD;
    reap(self);
}

static void end_all_processes(worker *self, int signal) {
    for (size_t i = 0; i < self->most_processes; i++)
        if (self->processes[i].id) kill(self->processes[i].id, signal);
    const int64_t deadline = now_nanoseconds() + LONGEST_SHUTDOWN;
    while (self->process_count && socket_wait(self->signals, POLLIN, deadline)) take_signals(self);
}

// ---- Strangers ----

static bool take_ration(worker *self) {
    const int64_t now = now_nanoseconds();
    const int64_t whole_at = max_i64(self->ration_whole_at, now) + REFUSAL_INTERVAL;
    if (whole_at > now + REFUSAL_BURST * REFUSAL_INTERVAL) return false;
    self->ration_whole_at = whole_at;
    return true;
}

static void log_refusal(worker *self, const endpoint *peer, const char *reason) {
    if (self->unlogged_refusals || !take_ration(self)) {
        self->unlogged_refusals++;
        return;
    }
    status_set_message("refused: %s", reason);
    log_visit(self, peer, wick_error_message());
}

static void sum_up_refusals(worker *self) {
    self->terms.log("refused %zu more: too many to log each", self->unlogged_refusals);
    self->unlogged_refusals = 0;
}

// `reason` is NULL if a process has taken it over.
static void drop_stranger(worker *self, size_t index, const char *reason) {
    stranger *gone = &self->strangers[index];
    if (reason) log_refusal(self, &gone->peer, reason);
    transport_destroy(gone->link);
    memmove(gone, gone + 1, (--self->stranger_count - index) * sizeof *gone);
    // A handshake takes some 100 kB, and glibc would keep the largest crowd's for good.
    if (self->stranger_count == 0) malloc_trim(0);
}

static bool is_full(const worker *self) {
    return self->process_count == self->most_processes;
}

static void hear_stranger(worker *self, size_t index, bool has_spoken) {
    const stranger *own = &self->strangers[index];
    bool is_proven = false;
    wick_status status =
        has_spoken && !is_full(self) ? transport_shake(own->link, &is_proven) : WICK_OK;
    if (status == WICK_OK && is_proven) status = admit(self, own);
    if (status != WICK_OK || is_proven)
        drop_stranger(self, index, status == WICK_OK ? NULL : wick_error_message());
    else if (now_nanoseconds() > own->deadline)
        drop_stranger(self, index, "no secret was proved in time");
}

// A real client needs a round trip, so it is peers that dawdle who get pushed out.
static void accept_stranger(worker *self) {
    stranger fresh = {.deadline =
                          now_nanoseconds() + min_i64(LONGEST_HANDSHAKE, self->terms.patience)};
    const int socket = socket_accept(self->listener, &fresh.peer);
    const bool lacks_room =
        socket < 0 ? errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM
                   : self->stranger_count == MOST_STRANGERS;
    if (lacks_room && self->stranger_count > 0)
        drop_stranger(self, 0, "too many peers have yet to prove the secret");
    else if (lacks_room)
        self->accepts_from = now_nanoseconds() + 100 * MILLISECOND;
    if (socket >= 0 && transport_create(socket, self->tls, &fresh.link) == WICK_OK)
        self->strangers[self->stranger_count++] = fresh;
}

static wick_status take_turn(worker *self) {
    const bool accepts = now_nanoseconds() >= self->accepts_from;
    struct pollfd watched[OWN_DESCRIPTORS + MOST_STRANGERS] = {
        {self->signals, POLLIN, 0}, {accepts && !is_full(self) ? self->listener : -1, POLLIN, 0}};
    for (size_t i = 0; i < self->stranger_count; i++)
        watched[OWN_DESCRIPTORS + i] = (struct pollfd){
            is_full(self) ? -1 : transport_socket(self->strangers[i].link), POLLIN, 0};
    const bool has_deadline = self->stranger_count || self->unlogged_refusals || !accepts;
    if (poll(watched, OWN_DESCRIPTORS + self->stranger_count,
             has_deadline ? TRANSPORT_SLICE_MILLISECONDS : -1) < 0 &&
        errno != EINTR)
        return FAIL(WICK_IO, "cannot wait for connections: %s", strerror(errno));
    if (watched[0].revents) take_signals(self);
    for (size_t i = self->stranger_count; i-- > 0;)
        hear_stranger(self, i, watched[OWN_DESCRIPTORS + i].revents);
    if (watched[1].revents) accept_stranger(self);
    if (self->unlogged_refusals && take_ration(self)) sum_up_refusals(self);
    return WICK_OK;
}

// ---- The worker ----

wick_status worker_run(worker *self) {
    wick_status status = WICK_OK;
    while (status == WICK_OK && !self->is_stopping) status = take_turn(self);
    close(self->listener), self->listener = -1;
    while (self->stranger_count) drop_stranger(self, 0, "the worker is shutting down");
    if (self->unlogged_refusals) sum_up_refusals(self);
    end_all_processes(self, SIGTERM);
    end_all_processes(self, SIGKILL);
    return status;
}

static wick_status take_over_signals(worker *self) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGTERM), sigaddset(&wanted, SIGINT), sigaddset(&wanted, SIGCHLD);
    struct sigaction hang_up; // Under nohup it is ignored, and must stay so.
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
        sigaddset(&wanted, SIGHUP);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    signal(SIGCHLD, SIG_DFL), signal(SIGPIPE, SIG_IGN), signal(SIGTTOU, SIG_IGN);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    self->signals = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC);
    return self->signals >= 0 ? WICK_OK
                              : FAIL(WICK_IO, "cannot watch signals: %s", strerror(errno));
}

static wick_status equip(worker *self, const char *address, const secret *shared,
                         endpoint *out_bound) {
    self->most_processes = self->terms.most_clients + SPARE_PROCESSES;
    if (!(self->processes = calloc(self->most_processes, sizeof *self->processes)))
        return FAIL_NO_MEMORY();
    TRY(stripes_wanted(&(uint32_t){0})); // A bad setting is reported now, and not to each client.
    allow_many_open_files();             // Each client has a hatch.
    TRY(roster_create(self->terms.most_clients, self->most_processes, &self->visitors));
    TRY(tls_create(shared, TLS_WORKER, &self->tls));
    TRY(take_over_signals(self));
    int listener;
    TRY(socket_listen(address, &listener, out_bound));
    self->listener = listener;
    return WICK_OK;
}

wick_status worker_create(const char *address, const secret *shared, const worker_terms *terms,
                          worker **out, endpoint *out_bound) {
    worker *self = *out = calloc(1, sizeof *self);
    if (!self) return FAIL_NO_MEMORY();
    self->terms = *terms;
    self->listener = self->signals = -1;
    const wick_status status = equip(self, address, shared, out_bound);
    if (status != WICK_OK) worker_destroy(self), *out = NULL;
    return status;
}

void worker_destroy(worker *self) {
    if (!self) return;
    if (self->listener >= 0) close(self->listener);
    if (self->signals >= 0) close(self->signals);
    SSL_CTX_free(self->tls);
    roster_destroy(self->visitors);
    free(self->processes);
    free(self);
}

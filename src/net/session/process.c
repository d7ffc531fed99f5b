// Nothing is released here. The process ends, which frees a device's memory too, whatever that
// device is doing.
#include "net/session/process.h"

#include "net/session/handoff.h"
#include "net/wire/monitor.h"
#include "support/base/clock.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define LONGEST_GOODBYE (500 * MILLISECOND)

typedef struct client_process {
    session session;
    session_id id;
    int handoff;
    int first_socket; // A copy, since a greeting that fails closes the transport's.
} client_process;

static client_record *own_record;

static void record_link(bool is_lost, const char *words) {
    (void)words;
    own_record->has_lost_link = is_lost;
}

// Closing with unread data would reset the connection before the client had read the greeting.
static void linger(int socket, int64_t deadline) {
    char unread[1 << 14];
    shutdown(socket, SHUT_WR);
    while (socket_wait(socket, POLLIN, deadline) &&
           recv(socket, unread, sizeof unread, MSG_DONTWAIT) > 0)
        continue;
}

static _Noreturn void leave(const client_process *self, const char *reason) {
    static atomic_flag is_leaving = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&is_leaving)) pause();
    const session *own = &self->session;
    record_ending(own->record, reason, strlen(reason));
    if (own->line) {
        channel_close(own->line, reason);
        channel_linger(own->line, now_nanoseconds() + LONGEST_GOODBYE);
    } else {
        linger(self->first_socket, now_nanoseconds() + LONGEST_GOODBYE);
    }
    for (const service *const *each = own->options->services; *each; each++)
        if ((*each)->before_exit && own->line && channel_was_left(own->line))
            (*each)->before_exit();
    _exit(EXIT_SUCCESS);
}

static void admit_connections(const client_process *self) {
    uint32_t number;
    for (int socket; handoff_receive(self->handoff, &number, &socket);)
        monitor_admit(self->session.line, number, socket);
}

// A second thread, since the first may be deep in a request when the client goes, or when the
// worker is told to stop.
static void *watch(void *context) {
    const client_process *self = context;
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    struct pollfd watched[] = {{signalfd(-1, &stop, SFD_CLOEXEC), POLLIN, 0},
                               {monitor_ending(self->session.line), POLLIN, 0},
                               {self->handoff, POLLIN, 0}};
    while (poll(watched, 3, -1) <= 0 || !(watched[0].revents || watched[1].revents))
        admit_connections(self);
    if (watched[0].revents) {
        channel_close(self->session.line, "the worker is shutting down");
        leave(self, "the worker is shutting down");
    }
    // Unless it is busy, the first thread will read why the client went, and leave before this one.
    nanosleep(&(struct timespec){.tv_nsec = LONGEST_GOODBYE}, NULL);
    leave(self, "it went during a call");
}

static wick_status serve(client_process *self, transport *link) {
    const worker_options *options = self->session.options;
    const session_terms offered = {
        .id = self->id, .encrypts = options->encrypts, .resume_within = options->resume_within};
    own_record = self->session.record;
    channel_set_reporter(record_link);
    TRY(greet_client(link, options->timeout, offered, &self->session.line));
    close(self->first_socket);
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, watch, self) != 0)
        return FAIL(WICK_NO_MEMORY, "cannot start a thread");
    return session_run(&self->session);
}

void process_serve(session own, session_id id, transport *link, int handoff) {
    client_process self = {own, id, handoff, fcntl(transport_socket(link), F_DUPFD_CLOEXEC, 0)};
    serve(&self, link);
    const channel *line = self.session.line;
    leave(&self, line && channel_was_left(line) ? "it left" : wick_error_message());
}

// Nothing is released here. The process ends, which frees a device's memory too, whatever that
// device is doing.
#include "net/session/process.h"

#include "net/session/handoff.h"
#include "net/wire/stripes.h"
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
    int socket, handoff;
} client_process;

// Closing with unread data would reset the connection before the client had read the reason.
static _Noreturn void leave(const client_process *self, const char *reason) {
    static atomic_flag is_leaving = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&is_leaving)) pause();
    const session *own = &self->session;
    record_ending(own->record, reason, strlen(reason));
    shutdown(self->socket, SHUT_WR);
    char unread[1 << 14];
    const int64_t deadline = now_nanoseconds() + LONGEST_GOODBYE;
    while (socket_wait(self->socket, POLLIN, deadline) &&
           recv(self->socket, unread, sizeof unread, MSG_DONTWAIT) > 0)
        continue;
    for (const service *const *each = own->options->services; *each; each++)
        if ((*each)->before_exit && own->line && channel_was_left(own->line))
            (*each)->before_exit();
    _exit(EXIT_SUCCESS);
}

static void take_stripes(const client_process *self) {
    uint32_t number;
    for (int socket; handoff_receive(self->handoff, &number, &socket);)
        stripes_adopt(self->session.line, number, socket);
}

// A second thread, since the first may be deep in a request when the client goes, or when the
// worker is told to stop.
static void *watch(void *context) {
    const client_process *self = context;
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    struct pollfd watched[] = {{signalfd(-1, &stop, SFD_CLOEXEC), POLLIN, 0},
                               {self->socket, POLLRDHUP, 0},
                               {self->handoff, POLLIN, 0}};
    while (poll(watched, 3, -1) <= 0 || !(watched[0].revents || watched[1].revents))
        take_stripes(self);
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
    TRY(greet_client(link, options->timeout, options->encrypts, &self->session.line));
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, watch, self) != 0)
        return FAIL(WICK_NO_MEMORY, "cannot start a thread");
    return session_run(&self->session);
}

void process_serve(session own, transport *link, int handoff) {
    // The socket is duplicated because a greeting that fails closes the transport's descriptor.
    client_process self = {own, fcntl(transport_socket(link), F_DUPFD_CLOEXEC, 0), handoff};
    serve(&self, link);
    const channel *line = self.session.line;
    leave(&self, line && channel_was_left(line) ? "it left" : wick_error_message());
}

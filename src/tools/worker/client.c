// Nothing is released here. The process ends, which frees a GPU's memory too, whatever it is doing.
#include "tools/worker/client.h"

#include "net/wire/stripes.h"
#include "runtime/api/devices.h"
#include "runtime/cpu/background.h"
#include "runtime/remote/remote.h"
#include "support/base/clock.h"
#include "tools/worker/hatch.h"
#include "tools/worker/session.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define LONGEST_GOODBYE (500 * MILLISECOND)

typedef struct client {
    const worker_terms *terms;
    roster *visitors;
    size_t index;
    int socket, hatch;
    channel *line;
    const char *refusal; // Why it was given no device.
} client;

static wick_status open_device(void *context, const char *name, wick_device **out_device) {
    client *self = context;
    // A worker that reached other machines for its clients would be a way past their firewalls.
    wick_status status = strncmp(name, REMOTE_SCHEME, strlen(REMOTE_SCHEME)) == 0
                             ? FAIL(WICK_INVALID, "a worker lends only its own devices")
                             : roster_take_seat(self->visitors, self->index);
    if (status == WICK_OK) status = wick_device_open(*name ? name : NULL, out_device);
    if (status == WICK_OK) return WICK_OK;
    roster_vacate(self->visitors, self->index);
    if (!self->refusal)
        self->refusal = strndup(wick_error_message(), strcspn(wick_error_message(), ";\n"));
    return status;
}

static wick_status admit_guest(void *context) {
    const client *self = context;
    return roster_take_seat(self->visitors, self->index);
}

static void describe(void *context, text *out) {
    const client *self = context;
    text_print(out, "wick %s, %s\n\nDevices\n", wick_version(),
               self->terms->encrypts ? "over TLS 1.3" : "with no encryption");
    devices_describe(out);
    text_print(out, "\n");
    roster_describe(self->visitors, out);
    if (self->terms->memory_limit != UINT64_MAX)
        text_print(out, "Each may hold %.1f MB.\n", (double)self->terms->memory_limit / 1e6);
}

static void warn(void *context, const char *words) {
    const client *self = context;
    self->terms->log("%.79s: warning: %s", roster_record(self->visitors, self->index)->peer.text,
                     words);
}

// Closing with unread data would reset the connection before the client had read the reason.
static _Noreturn void leave(const client *self, const char *reason) {
    static atomic_flag is_leaving = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&is_leaving)) pause();
    visit_record *record = roster_record(self->visitors, self->index);
    snprintf(record->ending, sizeof record->ending, "%s", self->refusal ? self->refusal : reason);
    shutdown(self->socket, SHUT_WR);
    char unread[1 << 14];
    const int64_t deadline = now_nanoseconds() + LONGEST_GOODBYE;
    while (socket_wait(self->socket, POLLIN, deadline) &&
           recv(self->socket, unread, sizeof unread, MSG_DONTWAIT) > 0)
        continue;
    if (self->line && channel_was_left(self->line)) orders_finish();
    _exit(EXIT_SUCCESS);
}

static void take_stripes(const client *self) {
    uint32_t number;
    for (int socket; hatch_take(self->hatch, &number, &socket);)
        stripes_adopt(self->line, number, socket);
}

// The main thread may be deep in a kernel when the client goes, or the worker is told to stop.
static void *watch(void *context) {
    const client *self = context;
    sigset_t stop;
    sigemptyset(&stop), sigaddset(&stop, SIGTERM);
    struct pollfd watched[] = {{signalfd(-1, &stop, SFD_CLOEXEC), POLLIN, 0},
                               {self->socket, POLLRDHUP, 0},
                               {self->hatch, POLLIN, 0}};
    while (poll(watched, 3, -1) <= 0 || !(watched[0].revents || watched[1].revents))
        take_stripes(self);
    if (watched[0].revents) {
        channel_close(self->line, "the worker is shutting down");
        leave(self, "the worker is shutting down");
    }
    nanosleep(&(struct timespec){.tv_nsec = LONGEST_GOODBYE}, NULL); // The main thread knows more.
    leave(self, "it went during a call");
}

static wick_status serve(client *self, transport *link) {
    TRY(greet_client(link, self->terms->patience, self->terms->encrypts, &self->line));
    const session_host host = {.context = self,
                               .open = open_device,
                               .describe = describe,
                               .warn = warn,
                               .memory_limit = self->terms->memory_limit,
                               .record = roster_record(self->visitors, self->index),
                               .admit = self->terms->refuses_guests ? NULL : admit_guest};
    pthread_t watcher;
    session *own;
    if (pthread_create(&watcher, NULL, watch, self) != 0)
        return FAIL(WICK_NO_MEMORY, "cannot start a thread");
    TRY(session_create(self->line, &host, &own));
    return session_run(own);
}

void client_serve(transport *link, int hatch, const worker_terms *terms, roster *visitors,
                  size_t index) {
    // A greeting that fails closes the transport's own descriptor.
    client self = {terms, visitors, index, fcntl(transport_socket(link), F_DUPFD_CLOEXEC, 0),
                   hatch, NULL,     NULL};
    serve(&self, link);
    leave(&self, self.line && channel_was_left(self.line) ? "it left" : wick_error_message());
}

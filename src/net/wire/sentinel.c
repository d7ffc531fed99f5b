#include "net/wire/sentinel.h"

#include "net/wire/greeting.h"
#include "support/base/clock.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONGEST_TELLING (10 * SECOND)

// The one message on the lifeline, before any dismissal.
typedef struct orders {
    uint32_t wire_version;
    secret shared;
    session_terms terms;
} orders;

// ---- In the client ----

static char *_Atomic program;

void sentinel_set_program(const char *path) {
    char *copy = program ? NULL : strdup(path);
    if (!atomic_compare_exchange_strong(&program, &(char *){NULL}, copy)) free(copy);
}

// The child leaves at once and its own child stays, so the client's program never has to reap one.
static bool spawn(int lifeline) {
    char *const words[] = {program, SENTINEL_COMMAND, NULL};
    posix_spawn_file_actions_t files;
    pid_t child;
    posix_spawn_file_actions_init(&files);
    int error = 0;
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO && !error; standard++)
        error = posix_spawn_file_actions_adddup2(&files, lifeline, standard);
    if (!error) error = posix_spawn(&child, program, &files, NULL, words, (char *const[]){NULL});
    posix_spawn_file_actions_destroy(&files);
    while (!error && waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
    return !error;
}

int sentinel_start(const secret *shared, const session_terms *terms) {
    int ends[2];
    if (!program || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return -1;
    orders given = {WIRE_VERSION, *shared, *terms};
    const bool has_started =
        send(ends[0], &given, sizeof given, MSG_NOSIGNAL) == sizeof given && spawn(ends[1]);
    explicit_bzero(&given, sizeof given);
    close(ends[1]);
    if (!has_started) close(ends[0]);
    return has_started ? ends[0] : -1;
}

void sentinel_dismiss(int lifeline) {
    if (lifeline >= 0) send(lifeline, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

// ---- In the sentinel ----

// One that it had inherited could keep a pipe of the client's from ending.
static void close_other_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    if (!folder) _exit(EXIT_FAILURE);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (descriptor > STDERR_FILENO && descriptor != dirfd(folder)) close(descriptor);
    }
    closedir(folder);
}

// Whatever ends the client, such as a signal to its group or to all of a service's processes,
// should spare the sentinel.
static void detach(void) {
    if (fork() != 0) _exit(EXIT_SUCCESS);
    if (setsid() < 0 || chdir("/") != 0) _exit(EXIT_FAILURE);
    signal(SIGTERM, SIG_IGN);
    close_other_descriptors();
}

// Gives whether there is no more to be done. Leaving before the worker has closed the connection
// could reset it, and lose the claim.
static bool try_to_tell(const session_terms *terms, int64_t deadline) {
    joining own;
    wick_status status =
        join_as_client(terms, MAIN_CONNECTION, (join_claim){.serial = CLIENT_HAS_ENDED}, &own);
    while (status == WICK_OK && own.stage != JOIN_DONE &&
           socket_wait(transport_socket(own.link), joining_events(&own), deadline))
        status = joining_advance(&own, terms);
    const bool has_told = status == WICK_OK && own.stage == JOIN_DONE;
    if (has_told) socket_wait(transport_socket(own.link), POLLRDHUP, deadline);
    transport_destroy(own.link);
    return has_told || own.is_hopeless || own.was_refused;
}

void sentinel_run(void) {
    orders given;
    if (recv(STDIN_FILENO, &given, sizeof given, MSG_DONTWAIT | MSG_TRUNC) != sizeof given ||
        given.wire_version != WIRE_VERSION)
        _exit(EXIT_FAILURE);
    detach();
    const bool has_client_ended = recv(STDIN_FILENO, &(char){0}, 1, 0) == 0;
    if (!has_client_ended || tls_create(&given.shared, TLS_CLIENT, &given.terms.proof) != WICK_OK)
        _exit(EXIT_SUCCESS);
    const int64_t deadline = now_nanoseconds() + LONGEST_TELLING;
    while (!try_to_tell(&given.terms, deadline) && now_nanoseconds() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = SECOND / 4}, NULL);
    _exit(EXIT_SUCCESS);
}

#include "runtime/cpu/janitor.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// Each line names the process group that is running, and is empty if none is. The folder is $1.
static const char script[] = "while read -r line; do group=$line; done\n"
                             "[ -z \"$group\" ] || kill -s KILL -- \"-$group\"\n"
                             "command -p rm -rf -- \"$1\"\n";

wick_status lifeline_open(lifeline *out) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return FAIL(WICK_IO, "cannot make a pair of sockets: %m");
    *out = (lifeline){.is_open = true, .ours = ends[0], .janitors = ends[1]};
    return WICK_OK;
}

// Closing would not do, since a forked process may have the socket too.
void lifeline_cut(const lifeline *line) {
    if (line->is_open) shutdown(line->ours, SHUT_WR);
}

void lifeline_close(lifeline *line) {
    if (!line->is_open) return;
    close(line->ours);
    close(line->janitors);
    line->is_open = false;
}

// It gets a process group of its own, which a terminal's Ctrl-C does not reach. Gives an errno.
static int spawn(char *const *words, char *const *environment, int input, int output,
                 pid_t *out_child) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigmask(&attributes, &none);
    int error = posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
    if (!error) error = posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    if (!error) error = posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
    if (!error) error = posix_spawn(out_child, words[0], &files, &attributes, words, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

// If the host program ignores SIGCHLD there is no status, and the output has to speak for itself.
static int wait_for(pid_t child) {
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return status;
}

wick_status janitor_start(const lifeline *line, const char *folder, pid_t *out_janitor) {
    char *const words[] = {"/bin/sh", "-c", (char *)script, "wick-janitor", (char *)folder, NULL};
    const int error =
        spawn(words, (char *const[]){NULL}, line->janitors, line->janitors, out_janitor);
    return error ? FAIL(WICK_IO, "cannot run %s: %s", words[0], strerror(error)) : WICK_OK;
}

static bool tell(const lifeline *line, const char *words) {
    return send(line->ours, words, strlen(words), MSG_NOSIGNAL) > 0;
}

int janitor_run(const lifeline *line, char *const *words, char *const *environment, int input,
                int log) {
    pid_t child;
    if (spawn(words, environment, input, log, &child) != 0) return -1;
    char group[16];
    snprintf(group, sizeof group, "%d\n", (int)child);
    if (!tell(line, group)) kill(-child, SIGKILL);
    const int status = wait_for(child);
    return tell(line, "\n") ? status : -1;
}

void janitor_dismiss(const lifeline *line, pid_t janitor) {
    lifeline_cut(line);
    wait_for(janitor);
}

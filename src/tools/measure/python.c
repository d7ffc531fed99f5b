#include "tools/measure/python.h"

#include "support/base/io.h"
#include "support/base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHANNEL = 3, MEMORY = 4, NO_MODULE = 77 };

// Exits with NO_MODULE unless the module can be found, and then runs the script. It first takes the
// working folder off Python's path, since a file there could stand in for any module.
#define LAUNCHER                                                                                   \
    "import sys; sys.path = [x for x in sys.path if x]; import importlib.util\n"                   \
    "importlib.util.find_spec(sys.argv[1]) or sys.exit(77); exec(sys.argv.pop(), {'__name__': "    \
    "__name__})"

int python_stop(python_process *process) {
    if (!process->id) return 0;
    int status = 0;
    fclose(process->channel);
    while (waitpid(process->id, &status, 0) < 0 && errno == EINTR) continue;
    *process = (python_process){0};
    return status;
}

wick_status python_send(const python_process *process, const json_t *request) {
    char *line = json_dumps(request, JSON_COMPACT);
    if (!line) return FAIL_NO_MEMORY();
    const size_t length = strlen(line);
    line[length] = '\n';
    // A failure to send means that the process has died, which python_receive will report.
    for (size_t done = 0; done <= length;) {
        const ssize_t sent =
            send(fileno(process->channel), line + done, length + 1 - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) break;
        done += max_i64(sent, 0);
    }
    free(line);
    return WICK_OK;
}

wick_status python_receive(python_process *process, json_t **out_reply) {
    char *line = NULL;
    size_t capacity = 0;
    *out_reply = getline(&line, &capacity, process->channel) > 0 ? json_loads(line, 0, NULL) : NULL;
    free(line);
    if (*out_reply) return WICK_OK;
    const int status = python_stop(process);
    if (WIFSIGNALED(status))
        return FAIL(WICK_IO, "Python was killed: %s", strsignal(WTERMSIG(status)));
    return FAIL(WEXITSTATUS(status) == NO_MODULE ? WICK_UNAVAILABLE : WICK_IO,
                "Python ended with status %d", WEXITSTATUS(status));
}

// What the script prints goes to stderr, so that it cannot get among the results.
static bool spawn(pid_t *out_id, char *const *words, int channel, int memory) {
    // Both are first copied above their new numbers, in case either has the other's already.
    const int high[] = {fcntl(channel, F_DUPFD_CLOEXEC, MEMORY + 1),
                        fcntl(memory, F_DUPFD_CLOEXEC, MEMORY + 1)};
    posix_spawn_file_actions_t files;
    bool started = posix_spawn_file_actions_init(&files) == 0;
    if (started) {
        started =
            posix_spawn_file_actions_adddup2(&files, high[0], CHANNEL) == 0 &&
            posix_spawn_file_actions_adddup2(&files, high[1], MEMORY) == 0 &&
            posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO) == 0 &&
            posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0 &&
            posix_spawnp(out_id, words[0], &files, NULL, words, environ) == 0;
        posix_spawn_file_actions_destroy(&files);
    }
    for (size_t i = 0; i < COUNT_OF(high); i++)
        if (high[i] >= 0) close(high[i]);
    return started;
}

// Gives WICK_UNAVAILABLE if there is no such program, or it lacks the module.
static wick_status start_one(python_process *out, char *const *words, int memory) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return FAIL(WICK_IO, "cannot make a socket: %m");
    FILE *channel = fdopen(ends[0], "r");
    pid_t id;
    const bool started = channel && spawn(&id, words, ends[1], memory);
    close(ends[1]);
    if (!channel) close(ends[0]);
    if (channel && !started) fclose(channel);
    if (!started) return WICK_UNAVAILABLE;
    *out = (python_process){id, channel};
    json_t *greeting;
    TRY_IN(python_receive(out, &greeting), "%s", words[0]);
    json_decref(greeting);
    return WICK_OK;
}

wick_status python_start(python_process *out, const char *module, const char *script, int memory) {
    char beside[PATH_MAX], virtual[PATH_MAX] = "";
    const char *named = getenv("WICK_PYTHON"), *environment = getenv("VIRTUAL_ENV");
    path_beside_program("python3", beside);
    if (environment) snprintf(virtual, sizeof virtual, "%s/bin/python3", environment);
    const bool is_named = named && *named;
    const char *const programs[] = {is_named ? named : beside, virtual, "python3"};
    for (size_t i = 0; i < (is_named ? 1 : COUNT_OF(programs)); i++) {
        const char *const words[] = {programs[i], "-c", (LAUNCHER), module, script, NULL};
        const wick_status status = start_one(out, (char *const *)words, memory);
        if (status != WICK_UNAVAILABLE) return status;
    }
    if (is_named)
        return FAIL(WICK_UNAVAILABLE, "WICK_PYTHON is %s, which is no Python with %s", named,
                    module);
    return FAIL(WICK_UNAVAILABLE, "no Python with %s was found; WICK_PYTHON can name one", module);
}

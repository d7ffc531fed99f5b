#include "tools/worker/private.h"

#include "support/base/clock.h"
#include "support/base/io.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void stay_quiet(const char *format, ...) {
    (void)format;
}

static _Noreturn void serve(const secret *shared, const worker_options *options, int report) {
    static const worker_options usual = {64,           UINT64_MAX,       60 * SECOND,
                                         120 * SECOND, .encrypts = true, .log = stay_quiet};
    worker_options chosen = options ? *options : usual;
    chosen.services = worker_services(true);
    listener *self;
    endpoint bound;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    const bool listens =
        listener_create("127.0.0.1:0", shared, &chosen, &self, &bound) == WICK_OK &&
        write_all(report, &bound, sizeof bound);
    close(report);
    _exit(listens && listener_run(self) == WICK_OK ? EXIT_SUCCESS : EXIT_FAILURE);
}

wick_status private_worker_start(const worker_options *options, private_worker *out) {
    secret shared;
    char digits[SECRET_DIGITS + 1];
    TRY(secret_invent(digits));
    setenv("WICK_TOKEN", digits, false);
    TRY(secret_load(NULL, false, &shared));
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return FAIL(WICK_IO, "cannot make a pipe");
    if ((out->id = fork()) == 0) {
        close(ends[0]);
        serve(&shared, options, ends[1]);
    }
    endpoint bound;
    close(ends[1]);
    const bool listens = read(ends[0], &bound, sizeof bound) == sizeof bound;
    close(ends[0]);
    if (!listens) return FAIL(WICK_IO, "cannot start a worker");
    snprintf(out->name, sizeof out->name, REMOTE_SCHEME "%s", bound.text);
    return WICK_OK;
}

void private_worker_stop(const private_worker *own) {
    if (own->id > 0 && kill(own->id, SIGTERM) == 0) waitpid(own->id, NULL, 0);
}

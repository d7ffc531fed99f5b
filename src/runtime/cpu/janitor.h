// A process that clears up after a compiler, however this one ends: by a signal or `_exit` too.
//
// It waits on a lifeline. When that is cut, or this process is gone, it kills the compiler with all
// that it has started, and removes their folder.
#pragma once

#include "support/base/status.h"

#include <stdbool.h>
#include <sys/types.h>

// A pair of sockets. A zeroed one is closed.
typedef struct lifeline {
    bool is_open;
    int ours, janitors;
} lifeline;

wick_status lifeline_open(lifeline *out);
// Any thread may do this, before or after the janitor has started.
void lifeline_cut(const lifeline *line);
void lifeline_close(lifeline *line);

wick_status janitor_start(const lifeline *line, const char *folder, pid_t *out_janitor);
// Runs a program under the janitor's watch, and gives its status as waitpid does, or -1. Both its
// outputs go to `log`.
int janitor_run(const lifeline *line, char *const *words, char *const *environment, int input,
                int log);
// Returns once the folder is gone.
void janitor_dismiss(const lifeline *line, pid_t janitor);

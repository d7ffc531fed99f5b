// A Python process that runs a script, and is spoken to in lines of JSON.
//
// The script has that channel as descriptor 3, and `memory` as 4. Its first line says that it has
// started.
#pragma once

#include "support/base/status.h"

#include <jansson.h>
#include <stdio.h>
#include <sys/types.h>

typedef struct python_process {
    pid_t id; // 0 if there is none.
    FILE *channel;
} python_process;

// It is WICK_PYTHON, or else the first of these that has `module`: the Python beside this program,
// VIRTUAL_ENV's, and python3.
wick_status python_start(python_process *out, const char *module, const char *script, int memory);
wick_status python_send(const python_process *process, const json_t *request);
// Fails if the process has died, and then stops it.
wick_status python_receive(python_process *process, json_t **out_reply);
int python_stop(python_process *process); // Waits for it, if there is one. Gives waitpid's status.

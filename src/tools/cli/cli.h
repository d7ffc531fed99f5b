// The commands of the `wick` program, and how they speak to the user.
#pragma once

#include "support/base/status.h"

#include <stdlib.h>

enum { EXIT_USAGE = 2, REPORT_SIZE = 2 * STATUS_MESSAGE_SIZE };

// Each takes its own name as argv[0], and returns the exit status. main checks stdout afterwards.
int command_info(int argc, char **argv);
int command_run(int argc, char **argv);
int command_extract(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_fatbin(int argc, char **argv);
int command_serve(int argc, char **argv);
int command_exec(int argc, char **argv);

// These write one line to stderr, after "wick: ".
void report(const char *format, ...) PRINTF_LIKE(1);
void report_warning(void *context, const char *message); // For a source_visitor.
// Gives EXIT_SUCCESS for WICK_OK. Otherwise reports wick_error_message() and gives EXIT_FAILURE.
int report_status(wick_status status);
// Points to `wick COMMAND --help` too, and gives EXIT_USAGE. `command` may be NULL.
int report_usage(const char *command, const char *format, ...) PRINTF_LIKE(2);

static inline const char *plural(size_t count) {
    return count == 1 ? "" : "s";
}

#include "tools/cli/cli.h"

#include <stdio.h>

static void report_v(const char *format, va_list arguments) {
    char line[REPORT_SIZE]; // One write, since a worker's processes share stderr.
    vsnprintf(line, sizeof line, format, arguments);
    fprintf(stderr, "wick: %s\n", line);
}

void report(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report_v(format, arguments);
    va_end(arguments);
}

void report_warning(void *context, const char *message) {
    (void)context;
    report("%s", message);
}

int report_status(wick_status status) {
    if (status == WICK_OK) return EXIT_SUCCESS;
    report("%s", wick_error_message());
    return EXIT_FAILURE;
}

int report_usage(const char *command, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report_v(format, arguments);
    va_end(arguments);
    fprintf(stderr, "Try 'wick %s%s--help'.\n", command ? command : "", command ? " " : "");
    return EXIT_USAGE;
}

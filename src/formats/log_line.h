// One line of a JIT log, split into the prefix that loggers put on it and the IR after that.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum log_line_kind { LINE_NOISE, LINE_OPENS, LINE_CLOSES, LINE_IR } log_line_kind;

// Who wrote a line, as hashes of its prefix. Neither counts spaces or time stamps.
typedef struct log_writer {
    uint64_t exact;
    // Without the numbers that are not part of a name such as `rank0` or `fuser.cpp:766`. Those
    // may be a rank, as in Slurm's `0:`, or may count lines or milliseconds.
    uint64_t loose;
} log_writer;

typedef struct log_line {
    log_line_kind kind;
    log_writer writer;
    const char *body;
    size_t length;
} log_line;

// Removes colour codes and NUL bytes in place, so `line` needs room for a terminator too.
log_line log_line_split(char *line, size_t length);

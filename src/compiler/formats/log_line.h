// One line of a JIT log, split into the prefix that loggers put on it and the IR after that.
#pragma once

#include "support/base/digest.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum log_line_kind { LINE_NOISE, LINE_OPENS, LINE_CLOSES, LINE_IR } log_line_kind;

// Who wrote a line, as digests of its prefix. Neither counts spaces or time stamps.
typedef struct log_writer {
    digest exact;
    // Without the numbers that are not part of a name such as `rank0` or `fuser.cpp:766`. Those
    // may be a rank, as in Slurm's `0:`, or may count lines or milliseconds.
    digest loose;
    bool has_logger;
    digest logger; // Of the prefix's `[DEBUG file.cpp:766]` or `[wick topic]`, or zeros.
} log_writer;

typedef struct log_line {
    log_line_kind kind;
    log_writer writer;
    const char *prefix, *body; // The one ends where the other starts.
    size_t length;
    // An opening tag with more after it may only be a sentence about tags, and open no block.
    bool may_be_prose;
} log_line;

// Removes colour codes and NUL bytes in place, so `line` needs room for a terminator too.
log_line log_line_split(char *line, size_t length);

// ---- Prefixes with noise in them ----
//
// A progress bar leaves its line open, so it ends up in the prefix of whatever is logged next.

enum { LOG_PREFIX_BYTES = 512 };

// The end of a prefix, without spaces and time stamps.
typedef struct log_prefix {
    size_t length;
    char text[LOG_PREFIX_BYTES];
    bool has_bar; // A progress bar.
} log_prefix;

void log_prefix_read(const log_line *line, log_prefix *out_prefix);
// How much the two share at their starts and ends. That is all of one, if the other only adds
// noise.
size_t log_prefix_shared(const log_prefix *a, const log_prefix *b);

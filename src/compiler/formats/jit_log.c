#include "compiler/formats/jit_log.h"

#include "compiler/formats/log_line.h"
#include "support/base/numbers.h"

#include <stdio.h>
#include <stdlib.h>

// A tag that may be only prose is forgotten, if no graph follows within this many lines.
enum { PROSE_LINES = 100 };

typedef struct open_block {
    log_writer writer;
    log_prefix prefix;
    bool may_be_prose;
    int64_t line;
    text body;
    text line_numbers; // An array of int64_t.
} open_block;

static void warn(const jit_log *log, int64_t line, const char *what) {
    char message[160];
    snprintf(message, sizeof message, "line %lld: skipped a graph that %s", (long long)line, what);
    if (log->on_warning) log->on_warning(log->context, message);
}

static void remove_block(jit_log *log, open_block *block) {
    log->held_bytes -= block->body.length;
    text_release(&block->body);
    text_release(&block->line_numbers);
    const open_block *end = log->open + log->open_count--;
    memmove(block, block + 1, (end - block - 1) * sizeof *block);
}

static void abandon_block(jit_log *log, open_block *block, const char *why) {
    if (!block->may_be_prose || (log->saw_tag && block->body.length)) warn(log, block->line, why);
    remove_block(log, block);
}

// The block with the writer's exact prefix. If there is none and `loosely` is set, the newest whose
// prefix differs only by numbers that may be counters.
static open_block *find_block(const jit_log *log, log_writer writer, bool loosely) {
    open_block *similar = NULL;
    for (size_t i = 0; i < log->open_count; i++) {
        if (same_digest(log->open[i].writer.exact, writer.exact)) return &log->open[i];
        if (loosely && same_digest(log->open[i].writer.loose, writer.loose))
            similar = &log->open[i];
    }
    return similar;
}

static bool starts_graph(const open_block *block, const log_line *line) {
    return block->body.length == 0 && strncmp(line->body, "graph(", strlen("graph(")) == 0;
}

// Whether the two prefixes can be one writer's, with noise in either or both.
static bool differs_by_noise(const open_block *block, const log_line *line,
                             const log_prefix *prefix) {
    const bool theirs = block->writer.has_logger, own = line->writer.has_logger;
    // A bar's carriage return may cut off the logger's mark.
    if (!same_digest(block->writer.logger, line->writer.logger))
        return theirs ? !own && prefix->has_bar : starts_graph(block, line);
    if (prefix->has_bar || block->prefix.has_bar || starts_graph(block, line)) return true;
    const size_t shorter = min_i64(prefix->length, block->prefix.length);
    const bool is_sure = own || line->kind == LINE_CLOSES;
    return is_sure && log_prefix_shared(prefix, &block->prefix) == shorter;
}

static bool is_cleaner(const open_block *block, const log_line *line, const log_prefix *prefix) {
    if (prefix->has_bar) return false;
    return block->prefix.has_bar || !same_digest(line->writer.logger, block->writer.logger) ||
           prefix->length < block->prefix.length;
}

// The block whose prefix is most like the line's. If the line's prefix has less noise in it, the
// block is known by that from now on.
static open_block *find_through_noise(const jit_log *log, const log_line *line) {
    log_prefix prefix;
    log_prefix_read(line, &prefix);
    open_block *best = NULL;
    size_t best_shared = 0;
    for (open_block *block = log->open; block < log->open + log->open_count; block++) {
        const size_t shared = log_prefix_shared(&prefix, &block->prefix);
        if (shared < best_shared || !differs_by_noise(block, line, &prefix)) continue;
        best = block;
        best_shared = shared;
    }
    if (best && is_cleaner(best, line, &prefix)) {
        best->writer = line->writer;
        best->prefix = prefix;
    }
    return best;
}

static wick_status start_block(jit_log *log, const log_line *tag, int64_t line) {
    if (!log->open) log->open = calloc(LOG_MAX_OPEN_BLOCKS, sizeof *log->open);
    if (!log->open) return FAIL_NO_MEMORY();
    open_block *unfinished = find_block(log, tag->writer, false);
    if (unfinished) abandon_block(log, unfinished, "is cut off by the next one");
    if (log->open_count == LOG_MAX_OPEN_BLOCKS)
        abandon_block(log, log->open, "is still open after too many others began");
    open_block *block = &log->open[log->open_count++];
    *block = (open_block){.writer = tag->writer, .may_be_prose = tag->may_be_prose, .line = line};
    log_prefix_read(tag, &block->prefix);
    return WICK_OK;
}

static wick_status add_line(jit_log *log, open_block *block, const log_line *line, int64_t number) {
    if (log->held_bytes + line->length >= SOURCE_MAX_BYTES) {
        abandon_block(log, block, "is too long");
        return WICK_OK;
    }
    const size_t before = block->body.length;
    text_append(&block->body, line->body, line->length);
    text_append(&block->body, "\n", 1);
    text_append(&block->line_numbers, (const char *)&number, sizeof number);
    log->held_bytes += block->body.length - before;
    TRY(text_status(&block->body));
    return text_status(&block->line_numbers);
}

static wick_status close_block(jit_log *log, open_block *block) {
    const jit_log_block whole = {
        .index = log->block_count++,
        .line = block->line,
        .source = {.data = block->body.data,
                   .length = block->body.length,
                   .lines_before = block->line,
                   .line_numbers = (const int64_t *)block->line_numbers.data,
                   .line_count = block->line_numbers.length / sizeof(int64_t)},
    };
    const wick_status status = log->on_block(log->context, &whole);
    remove_block(log, block);
    return status;
}

static void forget_prose(jit_log *log) {
    for (size_t i = log->open_count; i-- > 0;) {
        open_block *block = &log->open[i];
        if (block->may_be_prose && !block->body.length &&
            log->lines_ended > block->line + PROSE_LINES)
            remove_block(log, block);
    }
}

static wick_status take_line(jit_log *log) {
    TRY(text_status(&log->line));
    if (log->line.length == 0) return WICK_OK;
    const log_line line = log_line_split(log->line.data, log->line.length);
    const int64_t number = log->lines_ended + 1;
    log->line.length = 0;
    forget_prose(log);
    if (line.kind == LINE_NOISE) return WICK_OK;
    log->saw_tag |= line.kind != LINE_IR && !line.may_be_prose;
    if (line.kind == LINE_OPENS) return start_block(log, &line, number);

    open_block *block = find_block(log, line.writer, true);
    if (!block && log->open_count) block = find_through_noise(log, &line);
    if (line.kind == LINE_IR) return block ? add_line(log, block, &line, number) : WICK_OK;
    if (block) return close_block(log, block);
    warn(log, number, "ends here, but whose start is missing");
    return WICK_OK;
}

// In a block, the end of an over-long line is dropped: it is a comment, or the node is bad anyway.
// Outside one the start is dropped, since a progress bar that redraws itself with backspaces never
// ends its line, and a tag may follow it.
static void extend_line(jit_log *log, const char *bytes, size_t length) {
    enum { KEPT = 4096 };
    if (log->open_count == 0 && log->line.length + length > LOG_MAX_LINE) {
        const size_t old = min_i64(log->line.length, length < KEPT ? KEPT : 0);
        if (old) memmove(log->line.data, log->line.data + log->line.length - old, old);
        log->line.length = old;
        bytes += length - min_i64(length, KEPT);
        length = min_i64(length, KEPT);
    }
    text_append(&log->line, bytes, min_i64(length, LOG_MAX_LINE - log->line.length));
}

// A carriage return starts the line afresh, as a progress bar does, but is not counted as a line.
static wick_status feed_within_line(jit_log *log, const char *at, const char *end) {
    for (const char *stop; (stop = memchr(at, '\r', end - at)); at = stop + 1) {
        extend_line(log, at, stop - at);
        TRY(take_line(log));
    }
    extend_line(log, at, end - at);
    return WICK_OK;
}

// Most of a log is outside any block. There, whole lines are only counted, up to the next tag.
static const char *skip_to_tag(jit_log *log, const char *at, const char *end) {
    const char *tag = memmem(at, end - at, "GRAPH_EXPORT", strlen("GRAPH_EXPORT"));
    if (tag) end = tag;
    for (const char *stop; (stop = memchr(at, '\n', end - at)); at = stop + 1) log->lines_ended++;
    return at;
}

wick_status jit_log_feed(jit_log *log, const char *bytes, size_t length) {
    for (const char *at = bytes, *end = bytes + length; at < end;) {
        if (log->open_count == 0 && log->line.length == 0) at = skip_to_tag(log, at, end);
        const char *stop = memchr(at, '\n', end - at);
        TRY(feed_within_line(log, at, stop ? stop : end));
        if (!stop) break;
        TRY(take_line(log));
        log->lines_ended++;
        at = stop + 1;
    }
    return WICK_OK;
}

wick_status jit_log_finish(jit_log *log) {
    TRY(take_line(log));
    while (log->open_count > 0) abandon_block(log, log->open, "is cut off: it has no closing tag");
    return WICK_OK;
}

void jit_log_release(jit_log *log) {
    while (log->open_count > 0) remove_block(log, &log->open[log->open_count - 1]);
    free(log->open);
    log->open = NULL;
    text_release(&log->line);
}

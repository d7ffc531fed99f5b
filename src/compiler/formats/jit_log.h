// Picks the <GRAPH_EXPORT> blocks out of a PyTorch JIT log, which is fed in pieces of any size.
//
// A line belongs to a block if it looks like IR and has the prefix of the block's opening tag. So
// other threads' lines are left out, and the interleaved blocks of several ranks come apart. A
// prefix may have noise in it, such as a progress bar's.
#pragma once

#include "compiler/formats/scanner.h"
#include "support/base/text.h"

// Memory is bounded by these, and by SOURCE_MAX_BYTES for all open blocks together.
enum { LOG_MAX_LINE = 1 << 20, LOG_MAX_OPEN_BLOCKS = 1024 };

typedef struct jit_log_block {
    size_t index; // Whole blocks are numbered from 0, as they close.
    int64_t line; // Of the opening tag.
    source_text source;
} jit_log_block;

// Set the callbacks, and zero the rest.
typedef struct jit_log {
    // The block is borrowed. Anything but WICK_OK is returned by the call that was feeding the log.
    wick_status (*on_block)(void *context, const jit_log_block *block);
    void (*on_warning)(void *context, const char *message); // May be NULL.
    void *context;

    bool saw_tag; // Of a whole block or not.
    size_t block_count;

    int64_t lines_ended;
    text line; // What has come of the current one.
    struct open_block *open;
    size_t open_count, held_bytes;
} jit_log;

wick_status jit_log_feed(jit_log *log, const char *bytes, size_t length);
// Reads a last line that has no end, and warns of the blocks that are still open.
wick_status jit_log_finish(jit_log *log);
void jit_log_release(jit_log *log);

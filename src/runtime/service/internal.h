// The graph service from the inside, and the handlers of its requests.
#pragma once

#include "net/session/session.h"
#include "runtime/bandwidth/probe.h"
#include "runtime/remote/protocol.h"
#include "runtime/service/memory_pool.h"

enum { MOST_NESTED_CALLS = 8 };

typedef struct block {
    char *memory;
    uint64_t size;
    enum {
        BLOCK_UNUSED,
        BLOCK_FRESH, // Nothing has written to it.
        BLOCK_WRITTEN,
        BLOCK_SPOILED, // It was fresh, and a call that was to fill it failed.
        BLOCK_MISSING, // There was no memory for it.
        BLOCK_LENT,    // A combiner's values.
    } state;
    wick_status failure; // That spoiled it.
} block;

typedef struct graph_session {
    session *session;
    wick_device *device;

    memory_pool pool;
    block *blocks;
    wick_function **functions;
    size_t block_count, function_count;
    void *staging; // For a GPU's copies.

    // The first failure that has yet to be reported.
    wick_status fault;
    failure_record fault_record;
    wick_statistics reported; // As of the latest push_counts.

    // A combiner's requests are served within its call, and may be calls themselves.
    struct running_call {
        arena memory;
        uint32_t sequence;
        uint32_t values_block; // The number that the client chose for the values to combine.
        bool is_waiting;
        wick_status combined; // The combiner's status.
    } calls[MOST_NESTED_CALLS];
    size_t depth;

    void *probe_kernels[PROBE_MAX_ARRAYS + 1][PROBE_MAX_ARRAYS + 1][PROBE_MAX_ARRAYS + 1]
                       [CUDA_PROBE_TUNINGS];
} graph_session;

// ---- service.c ----

// Grows a table of zeroed items so that it has that one, if `number` is from 1 to below `most`.
wick_status make_slot(graph_session *self, void *table, size_t *count, size_t size, uint32_t number,
                      uint32_t most);
// Keeps a failure that nobody is waiting for, unless one is kept already.
void keep_fault(graph_session *self, wick_status status);
// Gives the fault, and forgets it.
wick_status take_fault(graph_session *self);
// Sends what has been added to wick_stats since the last time.
void push_counts(graph_session *self);

// ---- blocks.c ----

// The block that holds these bytes, or NULL once the client has been expelled.
block *find_block(graph_session *self, uint64_t address, int64_t low, uint64_t high);
// Fails if it has no memory, or if it is to be read and is spoiled.
wick_status check_block(const block *found, bool is_read);
// A number that the client may use for a new block.
wick_status vacant_block(graph_session *self, uint32_t number, block **out);

static inline char *memory_at(const block *found, uint64_t address) {
    return found->memory + (address & MAX_BLOCK_BYTES);
}

typedef wick_status request_handler(graph_session *self, request *asked);
request_handler serve_allocate, serve_free, serve_upload, serve_download, serve_probe; // blocks.c
request_handler serve_define, serve_forget, serve_call, serve_combined;                // calls.c

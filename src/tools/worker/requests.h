// A session from the inside, and the handlers of its requests.
#pragma once

#include "forward/host/host.h"
#include "runtime/remote/protocol.h"
#include "tools/measure/streams.h"
#include "tools/worker/session.h"
#include "tools/worker/stock.h"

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

typedef struct request {
    frame_header header;
    decoder in;
    bool is_held; // Its frame is still the channel's current one.
    text answer;  // The reply's own fields.
} request;

struct session {
    channel *line;
    session_host host;
    uint32_t last_sequence;
    wick_device *device;
    host *forwarding; // For a guest, which has no device.

    stock memory;
    block *blocks;
    wick_function **functions;
    size_t block_count, function_count;
    void *staging; // For a GPU's copies.

    // The first failure that has yet to be reported.
    wick_status fault;
    char fault_message[STATUS_MESSAGE_SIZE];
    wick_statistics reported;

    // A combiner's requests are served within its call, and may be calls themselves.
    struct running_call {
        arena memory;
        uint32_t sequence, loan;
        bool is_waiting;
        wick_status resumed;
    } calls[MOST_NESTED_CALLS];
    size_t depth;

    wick_profile *profile;
    void *stream_kernels[STREAMS_MAX + 1][STREAMS_MAX + 1][STREAMS_MAX + 1][CUDA_STREAM_TUNINGS];
};

// ---- session.c ----

// Serves one request. It fails only if the connection has ended.
wick_status serve_request(session *self);
// Ends the connection, and tells the client why.
wick_status expel(session *self, const char *format, ...) PRINTF_LIKE(2);
// Every handler calls this once it has its fields, and before it acts. Strings are then stale.
wick_status end_of_fields(session *self, request *asked);
// Grows a table of zeroed items so that it has that one, if `number` is from 1 to below `most`.
wick_status make_slot(session *self, void *table, size_t *count, size_t size, uint32_t number,
                      uint32_t most);
void keep_fault(session *self, wick_status status);
// Gives the fault, and forgets it.
wick_status take_fault(session *self);
void put_counts(session *self, text *out);

// ---- blocks.c ----

// The block that holds these bytes, or NULL once the client has been expelled.
block *find_block(session *self, uint64_t address, int64_t low, uint64_t high);
// Fails if it has no memory, or if it is to be read and is spoiled.
wick_status check_block(const block *found, bool is_read);
// A number that the client may use for a new block.
wick_status vacant_block(session *self, uint32_t number, block **out);

static inline char *memory_at(const block *found, uint64_t address) {
    return found->memory + (address & MAX_BLOCK_BYTES);
}

typedef wick_status request_handler(session *self, request *asked);
request_handler serve_allocate, serve_free, serve_upload, serve_download, serve_stream; // blocks.c
request_handler serve_define, serve_forget, serve_call, serve_resume;                   // calls.c
request_handler serve_read_clock, serve_start_profile, serve_stop_profile;              // profile.c

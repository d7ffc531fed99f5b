// What a remote device and a worker say to each other. A change here needs a new WIRE_VERSION.
//
// The client picks the numbers of its blocks of memory and of its functions, so that making one
// needs no reply. A request that fails, and that nobody waits for, is reported by the next wait.
#pragma once

#include "net/wire/greeting.h"
#include "runtime/device/arguments.h"
#include "support/profile/recording.h"

enum message_kind {
    // Requests, with their fields, and after the arrow those of their reply.
    MESSAGE_DESCRIBE = FRAME_FIRST_MESSAGE, // -> text
    MESSAGE_OPEN,     // device -> name, description, DLDeviceType, cache bytes, memory limit
    MESSAGE_ALLOCATE, // block, bytes
    MESSAGE_FREE,     // block
    MESSAGE_UPLOAD,   // address, and bulk
    MESSAGE_DOWNLOAD, // address, bytes -> MESSAGE_DATA...
    MESSAGE_SYNCHRONIZE,
    MESSAGE_DEFINE,     // function, has a combiner, graph
    MESSAGE_FORGET,     // function
    MESSAGE_CALL,       // function, block for a combiner's values, arguments -> MESSAGE_COMBINE...
    MESSAGE_RESUME,     // a combiner's status, message
    MESSAGE_STREAM,     // reads, updates, writes, tuning, address, bytes, pitch: see streams.h
    MESSAGE_READ_CLOCK, // -> nanoseconds
    MESSAGE_START_PROFILE, // activities
    MESSAGE_STOP_PROFILE,  // -> MESSAGE_EVENTS..., then warnings
    MESSAGE_FORWARD,       // -> the driver's version. In place of MESSAGE_OPEN.
    MESSAGE_REQUESTS_END,

    // The worker's. A reply ends with MESSAGE_DONE, and some have other frames before that.
    MESSAGE_DONE,    // counts, status, message, then the fields above
    MESSAGE_DATA,    // bulk
    MESSAGE_COMBINE, // counts, reduction, dtype, rank, length
    MESSAGE_EVENTS,  // events

    MESSAGE_FIRST_FORWARDED // See forward/messages.h.
};

// ---- Addresses ----

// An address is a block's number and an offset, so a client can do arithmetic on it as on any
// pointer. No processor maps one.
enum { OFFSET_BITS = 40, BLOCK_BITS = 22, MAX_BLOCKS = 1 << BLOCK_BITS, MAX_FUNCTIONS = 1 << 20 };

#define MAX_BLOCK_BYTES (((uint64_t)1 << OFFSET_BITS) - 1)

static inline uint64_t address_of_block(uint32_t block) {
    return ((uint64_t)MAX_BLOCKS + block) << OFFSET_BITS;
}

// MAX_BLOCKS or more for anything that is not such an address.
static inline uint32_t block_of_address(uint64_t address) {
    return (uint32_t)(address >> OFFSET_BITS) - MAX_BLOCKS;
}

// Whether the bytes from `low` to `high`, counted from the address, lie in a block of that size.
static inline bool block_holds(uint64_t size, uint64_t address, int64_t low, uint64_t high) {
    const uint64_t offset = address & MAX_BLOCK_BYTES;
    return offset <= size && low >= -(int64_t)offset && high <= size - offset;
}

// What a block counts for against a client's limit.
static inline uint64_t block_charge(uint64_t bytes) {
    return (bytes + 511) / 512 * 512;
}

static inline wick_status refuse_past_limit(uint64_t limit, uint64_t used) {
    return FAIL(WICK_NO_MEMORY, "the worker allows a client %.1f MB, and this one holds %.1f MB",
                (double)limit / 1e6, (double)used / 1e6);
}

// ---- Fields ----

static inline void put_status(text *out, wick_status status, const char *message) {
    put_u8(out, status);
    if (status != WICK_OK) put_string(out, message);
}

// A failure becomes this thread's error.
static inline wick_status get_status(decoder *in) {
    const wick_status status = get_below(in, WICK_CONNECTION + 1);
    return status == WICK_OK ? WICK_OK : FAIL(status, "%s", get_string(in));
}

void put_scalar(text *out, const wick_scalar *scalar);
wick_scalar get_scalar(decoder *in);

void put_event(text *out, const event *each, const char *track_name);

void put_graph(text *out, const wick_graph *graph);
// It is built as a user's would be, with every check. Anything amiss is an error.
wick_status get_graph(decoder *in, wick_graph **out_graph);

void put_arguments(text *out, const argument_table *table);

// Gives the memory for the bytes that a tensor touches, or raises. `at->data` is its address.
typedef void *address_finder(void *context, size_t argument_index, const extent *at);

// Runs under arena_try. Tensors get `device`, apart from numbers that the host holds.
wick_arg *get_arguments(decoder *in, arena *memory, size_t count, DLDevice device,
                        address_finder *find, void *context);

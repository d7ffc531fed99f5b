// What a remote device and a worker's graph service say to each other.
//
// The client picks the numbers of its blocks of memory and of its functions, so that making one
// needs no reply. A request that fails, and that nobody waits for, is reported by the next wait.
#pragma once

#include "net/session/protocol.h"
#include "runtime/device/arguments.h"

// Its MESSAGE_OPEN has: device -> name, description, DLDeviceType, cache bytes, memory limit
#define GRAPH_SERVICE "graphs"

enum {
    // Requests, with their fields, and after the arrow the frames before their MESSAGE_DONE.
    REMOTE_ALLOCATE = MESSAGE_FIRST_OF_SERVICE, // block, bytes
    REMOTE_FREE,                                // block
    REMOTE_UPLOAD,                              // address, and bulk
    REMOTE_DOWNLOAD,                            // address, bytes -> REMOTE_DATA...
    REMOTE_SYNCHRONIZE,
    REMOTE_DEFINE,   // function, has a combiner, graph
    REMOTE_FORGET,   // function
    REMOTE_CALL,     // function, block for a combiner's values, arguments -> REMOTE_COMBINE...
    REMOTE_COMBINED, // the combiner's status
    REMOTE_PROBE,    // reads, updates, writes, tuning, address, bytes, pitch: see probe.h

    // The worker's.
    REMOTE_DATA,    // bulk
    REMOTE_COMBINE, // reduction, dtype, rank, length
    REMOTE_COUNTS,  // compiles and launches since the last of these. It is pushed before a reply.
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

void put_scalar(text *out, const wick_scalar *scalar);
wick_scalar get_scalar(decoder *in);

void put_graph(text *out, const wick_graph *graph);
// It is built as a user's would be, with every check. Anything amiss is an error.
wick_status get_graph(decoder *in, wick_graph **out_graph);

void put_arguments(text *out, const argument_table *table);

// Gives the memory for the bytes that a tensor touches, or raises. `at->data` is its address.
typedef void *address_finder(void *context, size_t argument_index, const extent *at);

// Runs under arena_try. Tensors get `device`, apart from numbers that the host holds.
wick_arg *get_arguments(decoder *in, arena *memory, size_t count, DLDevice device,
                        address_finder *find, void *context);

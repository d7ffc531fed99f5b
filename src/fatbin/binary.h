// A binary from the inside, while its fatbins are being found.
//
// binary.c tells what kind of file it is, archive.c walks an archive, search.c finds the fatbins of
// any other file, and container.c reads their entries. All run under arena_try on `memory`.
#pragma once

#include "fatbin/bytes.h"
#include "support/base/arena.h"

#include <wick/fatbin.h>

struct wick_binary {
    arena memory;
    bytes *mappings;
    wick_fatbin **fatbins;
    const char **faults;
    size_t mapping_count, fatbin_count, fault_count;
};

typedef struct stored_entry {
    wick_entry entry;     // First, so that the pointer that callers are given leads back to this.
    bytes whole;          // With its header, unless it is bare.
    uint64_t packed_size; // Without its padding.
} stored_entry;

// Where some bytes are, for messages and for the fatbins that are found in them.
typedef struct origin {
    wick_binary *binary;
    const uint8_t *file_start; // Offsets count from here.
    const char *member, *section;
} origin;

// binary.c
void add_fault(const origin *where, const uint8_t *at, const char *format, ...) PRINTF_LIKE(3);
wick_fatbin *add_fatbin(const origin *where, bytes whole);
// `at` is the entry's header, or its payload if it is bare.
stored_entry *add_entry(const origin *where, wick_fatbin *fatbin, const uint8_t *at);
// The mapping lasts as long as the binary. With `may_wait`, the file may be a pipe.
wick_status map_file(wick_binary *binary, const char *path, bool may_wait, bytes *out);
// Any file but an archive. False if it is no kind that wick knows, and holds no fatbin.
bool read_plain_file(const origin *where, bytes whole);

// archive.c. `path` is NULL for memory.
bool is_archive(bytes whole);
void read_archive(const origin *where, bytes whole, const char *path);

// search.c
void search_elf(const origin *where, bytes whole);
// With `only_fatbins`, anything but fatbins and zeros is a fault.
void search_bytes(const origin *where, bytes stretch, bool only_fatbins);

// container.c
#define CONTAINER_MAGIC "\x50\xed\x55\xba\x01\x00\x10\x00"
enum { CONTAINER_MAGIC_SIZE = 8 };
// For a magic number among other data: whether a sensible entry follows.
bool is_likely_container(bytes rest);
// Reads the fatbin that `rest` starts with. Gives how far it is sound, which is more than 0.
uint64_t read_container(const origin *where, bytes rest);

// The cache's folder: finding it, trusting it, and keeping it within its size.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

// An entry's name is its key in hexadecimal and this. While it is being written, the name goes on
// with a dot and more. No file of any other name is ever removed.
#define ENTRY_SUFFIX ".wick"
enum { ENTRY_DIGITS = 64 };

typedef struct cache_folder {
    int descriptor; // Everything goes through this, so the folder checked is the folder used.
    uint64_t limit; // In bytes.
    char path[PATH_MAX];
    const char *refusal; // Why it could not be opened, unless errno says.
} cache_folder;

// If it succeeds, the caller closes the descriptor.
bool cache_folder_open(cache_folder *out_folder, bool create);

// Counts a new file, and evicts the least recently used if the folder is now too full.
void cache_folder_charge(const cache_folder *folder, uint64_t bytes);

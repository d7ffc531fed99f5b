// Compiled kernels and programs on disk, shared by all of a user's processes and threads. The
// cache is only ever a short cut: whatever goes wrong with it is a miss.
//
// The folder is WICK_CACHE_DIR, else XDG_CACHE_HOME/wick, else ~/.cache/wick, and a WICK_CACHE_DIR
// that is empty or "off" means none. Entries are code that will run, so a folder that anyone else
// owns or can write to is not used. WICK_CACHE_SIZE bounds it, in megabytes.
#pragma once

#include "support/base/text.h"
#include "support/cache/folder.h"

enum { CACHE_KEY_BYTES = 32 };

typedef struct cache_key {
    uint8_t bytes[CACHE_KEY_BYTES];
} cache_key;

// The parts are everything that the entry depends on. Where one ends and the next begins matters.
cache_key cache_key_of(const char *const *parts, size_t count);
// For an entry that is known by its contents. No list of parts has the same key.
cache_key cache_key_of_bytes(const void *bytes, size_t size);

// The bytes are malloc'd, and followed by a NUL that the size leaves out. A damaged entry is
// removed.
bool cache_get(const cache_key *key, void **out_bytes, size_t *out_size);
void cache_put(const cache_key *key, const void *bytes, size_t size);
// This one does not read the environment.
void cache_put_into(const cache_folder *folder, const cache_key *key, const void *bytes,
                    size_t size);
void cache_remove(const cache_key *key);

// Appends the folder and how full it is, or why it is not used, with no newline.
void cache_describe(text *out);

// Bytes that are found by a digest, and their form in a file. It has no lock of its own.
#pragma once

#include "net/wire/codec.h"
#include "support/base/digest.h"

typedef struct map_entry {
    digest key;
    struct map_entry *next;
    uint32_t size;
    bool is_used, is_saved; // Its owner sets the first, and only such entries are written.
    char bytes[];
} map_entry;

// A zeroed map is empty and ready. One that grows past 32 MiB forgets everything, since a program
// whose shapes never repeat would otherwise grow for ever.
typedef struct digest_map {
    map_entry **buckets;
    size_t bytes;
} digest_map;

// An entry stays valid until the map is next changed.
map_entry *map_find(const digest_map *map, digest key);
// Replaces any other bytes that the key had. NULL if there is no room.
map_entry *map_put(digest_map *map, digest key, const void *bytes, size_t size);
void map_clear(digest_map *map);

static inline decoder bytes_of(const map_entry *entry) {
    return (decoder){entry->bytes, entry->size, false};
}

static inline decoder decoder_of(const text *bytes) {
    return (decoder){bytes->data, bytes->length, bytes->failed};
}

static inline void put_digest(text *out, digest value) {
    put_bytes(out, &value, sizeof value);
}

static inline digest get_digest(decoder *in) {
    digest value;
    get_bytes(in, &value, sizeof value);
    return value;
}

// ---- Records, each of which is a key, a size and the bytes ----

void put_record(text *out, digest key, const void *bytes, size_t size);
// Puts each in the map, as far as they are well formed.
void map_read(digest_map *map, decoder records, bool are_saved);
// The entries that were used, and then the `older` records of other keys, while they fit in
// `most_bytes`. So what has gone unused for longest is dropped.
void map_write(digest_map *map, decoder older, size_t most_bytes, text *out);

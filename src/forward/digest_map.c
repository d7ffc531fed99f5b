#include "forward/digest_map.h"

#include <stdlib.h>

enum { BUCKETS = 1 << 15, MOST_MAP_BYTES = 32 << 20 };
enum { RECORD_HEADER_BYTES = sizeof(digest) + sizeof(uint32_t) };

static map_entry **link_to(const digest_map *map, digest key) {
    map_entry **link = &map->buckets[key.low % BUCKETS];
    while (*link && !same_digest((*link)->key, key)) link = &(*link)->next;
    return link;
}

map_entry *map_find(const digest_map *map, digest key) {
    return map->buckets ? *link_to(map, key) : NULL;
}

map_entry *map_put(digest_map *map, digest key, const void *bytes, size_t size) {
    if (size > MOST_MAP_BYTES) return NULL;
    if (map->bytes > MOST_MAP_BYTES) map_clear(map);
    if (!map->buckets && !(map->buckets = calloc(BUCKETS, sizeof(map_entry *)))) return NULL;
    map_entry **link = link_to(map, key), *before = *link;
    if (before && before->size == size && (!size || memcmp(before->bytes, bytes, size) == 0))
        return before;
    if (before) {
        *link = before->next;
        map->bytes -= sizeof *before + before->size;
        free(before);
    }
    map_entry *fresh = malloc(sizeof *fresh + size);
    if (!fresh) return NULL;
    *fresh = (map_entry){.key = key, .next = *link, .size = size};
    if (size) memcpy(fresh->bytes, bytes, size);
    map->bytes += sizeof *fresh + size;
    *link = fresh;
    return fresh;
}

void map_clear(digest_map *map) {
    for (size_t i = 0; map->buckets && i < BUCKETS; i++)
        for (map_entry *first; (first = map->buckets[i]); free(first))
            map->buckets[i] = first->next;
    free(map->buckets);
    *map = (digest_map){0};
}

// ---- Records ----

void put_record(text *out, digest key, const void *bytes, size_t size) {
    put_digest(out, key);
    put_u32(out, size);
    if (size) put_bytes(out, bytes, size);
}

static bool get_record(decoder *in, digest *out_key, decoder *out_bytes) {
    *out_key = get_digest(in);
    const uint32_t size = get_u32(in);
    *out_bytes = (decoder){take_bytes(in, size), size, false};
    return !in->failed;
}

void map_read(digest_map *map, decoder records, bool are_saved) {
    digest key;
    for (decoder bytes; get_record(&records, &key, &bytes);) {
        map_entry *own = map_put(map, key, bytes.at, bytes.left);
        if (own && are_saved) own->is_saved = true;
    }
}

static void put_if_room(text *out, size_t most_bytes, digest key, decoder bytes) {
    if (out->length + RECORD_HEADER_BYTES + bytes.left <= most_bytes)
        put_record(out, key, bytes.at, bytes.left);
}

void map_write(digest_map *map, decoder older, size_t most_bytes, text *out) {
    for (size_t i = 0; map->buckets && i < BUCKETS; i++) {
        for (map_entry *each = map->buckets[i]; each; each = each->next) {
            if (!each->is_used) continue;
            put_if_room(out, most_bytes, each->key, bytes_of(each));
            each->is_saved = true;
        }
    }
    digest key;
    for (decoder bytes; get_record(&older, &key, &bytes);) {
        const map_entry *own = map_find(map, key);
        if (!own || !own->is_used) put_if_room(out, most_bytes, key, bytes);
    }
}

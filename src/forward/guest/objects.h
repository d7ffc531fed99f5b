// What a program's handles point at. The worker knows each object by its number.
#pragma once

#include "forward/calls.h"
#include "forward/guest/link.h"

// Of everything that made an object what it is. A question about objects with the same digests has
// the same answer.
typedef struct digest {
    uint64_t low, high;
} digest;

digest digest_word(digest so_far, word next);
digest digest_bytes(digest so_far, const void *bytes, size_t size);
digest unique_digest(void);

typedef struct object object;

// A capture, for as long as its graph has that id.
typedef struct capture_link {
    object *graph;
    uint64_t id;
} capture_link;

struct object {
    handle_kind kind;
    int device;
    uint32_t next_free;
    digest digest;
    // These two may be read of an object that has gone, so nothing else shares their place.
    atomic_uint_least64_t awaited; // The ticket of an event's record, until the GPU passes it.
    uint64_t capture_id;           // Of a graph that is being captured.
    capture_link capture;          // That a stream or an event is part of.
    union {
        word slots[3];    // A library's handle: what has been set, its stream first.
        bool is_replayed; // An event that a graph records, without the guest's knowing when.
        struct graph_state *graph;
        struct user_object *user;
        struct module_state *module;
        struct function_state *function;
        struct {
            bool is_pack, has_run;
            uint32_t cell_count;
            const void **cells; // For each of its addresses, the host's number there, or NULL.
        } backend;
    };
};

// Zeroed, with a digest of its own. NULL if there is no room.
object *object_create(handle_kind kind, int device);
// Only once the worker has been told, since the number will be used again.
void object_release(object *gone);
// NULL unless `handle` is a live object of that kind.
object *object_at(const void *handle, handle_kind kind);
// 0 for NULL.
uint32_t number_of(const object *own);
// NULL if no object has ever had that number.
object *object_numbered(uint32_t number);

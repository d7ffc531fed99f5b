// What a program's handles point at. The worker knows each object by its number.
#pragma once

#include "forward/calls.h"
#include "forward/guest/connection.h"
#include "support/base/digest.h"

// A digest that equals no other of this run.
digest unique_digest(void);

typedef struct object object;

// A stream's or an event's place in a capture. It is stale once the graph's capture_id differs.
typedef struct capture_link {
    object *graph;
    uint64_t id;
    struct step *latest; // The last download or join before this place: see replays.c.
} capture_link;

struct object {
    handle_kind kind;
    int device;
    uint32_t next_free;
    // Of all that makes it what it is. Objects with the same digests get the same answers.
    digest digest;
    bool is_lasting; // The digest would be the same in another run.
    // These two may still be read after the object has been released, so they are not in the union.
    atomic_uint_least64_t awaited; // The ticket of an event's record, until the GPU passes it.
    uint64_t capture_id;           // Of a graph that is being captured.
    capture_link capture;          // That a stream or an event is part of.
    struct mirrors *held;          // Of the pinned memory that a descriptor points at, or NULL.
    union {                        // At most one block of the heap, which is freed with the object.
        void *owned;
        struct lt_settings *settings;
        struct library_state *library;
        struct link_state *link;
        struct function_state *function;
        struct outline *outline; // Of another of cuDNN's descriptors, or NULL.
        const void **scalars;    // For each address in a cuDNN pack: NULL, or the program's scalar.
    };
    union {
        word slots[SLOTS]; // A library's handle.
        uint64_t serial;   // Of cuSPARSELt's. It tells one from later ones of its number.
        struct {
            uint64_t serial; // Tells it from later ones of its number, once a graph has it.
            // The worker does not report a record that a graph makes. If the latest is such a one,
            // `proxy` is an event that the guest records after it and the downloads before it.
            bool is_replayed;
            void *proxy;
            // It was made to be shared, and has been. Only the worker knows that one's state.
            bool is_interprocess, is_shared;
        } event;
        struct {
            uint32_t setting_count;
            int pointer_mode;
        } lt;
        struct {
            uint64_t serial; // Tells it from later ones of its number.
            bool is_non_blocking;
        } stream;
        struct graph_state *graph;
        struct user_object {
            void *data;
            void (*destroy)(void *);
            atomic_uint references;
        } user;
        struct {
            uint64_t ticket;
            int ranks, rank;
            atomic_int state; // The worker pushes each change.
        } communicator;
        struct member *members; // Of a module.
        struct {
            int type;
            bool is_complete; // It has been finalized, or filled by cuDNN.
            bool has_run;
            uint64_t names; // A bit for each attribute that has been set, by its name modulo 64.
            uint32_t scalar_count;
        } backend;
    };
};

// Zeroed, with a digest of its own. NULL if there is no room.
object *object_create(handle_kind kind, int device);
// Only once the worker has been told, since the number will be used again.
void object_release(object *gone);
// That, for one that could not be set up. It may be NULL, and `status`, the reason, is returned.
int object_discard(object *gone, int status);
// NULL unless `handle` is a live object of that kind.
object *object_at(const void *handle, handle_kind kind);
// 0 for NULL.
uint32_t number_of(const object *own);
// NULL if no object has ever had that number.
object *object_numbered(uint32_t number);

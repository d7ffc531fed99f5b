// The thread that tells the guest what the GPU has finished. A process has one.
#pragma once

#include "forward/host/chunks.h"
#include "forward/host/internal.h"

// What the watcher is to do once a stream has got as far as it is now.
typedef struct action {
    enum {
        ACTION_RECYCLE, // Only give an upload's chunk back.
        ACTION_DELIVER, // Send a piece of a download.
        ACTION_PASS,    // Say that an event has passed.
        ACTION_ANSWER,  // Answer a request that waits for the GPU.
    } kind;
    int status;      // If it is not 0, there is nothing to wait for.
    uint64_t ticket; // The guest's name for a download or an event's record.
    uint32_t number; // The event, or the request to answer.
    chunk *staged;
    uint64_t offset, bytes;
    bool is_last;
} action;

wick_status watcher_start(channel *to_guest);

// For a stream of the GPU that is current.
void watch(const host *self, CUstream stream, action wanted);
// Once that ticket's actions are done, or at once if there are none.
void watch_after(uint64_t ticket, action wanted);

// Keeps the first failure of a call that nobody waits for. `code` is its own library's.
void watcher_note_failure(int status, const char *name, int code);
bool watcher_has_failure(void);
// `fields` may be NULL.
void watcher_answer(uint32_t sequence, int status, bool reports_earlier, const text *fields);

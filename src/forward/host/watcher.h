// Tells the guest what the GPU has finished.
#pragma once

#include "forward/host/chunks.h"
#include "forward/messages.h"
#include "support/nvidia/driver.h"

typedef struct watcher watcher;

// What to do once a stream has got as far as it is now.
typedef struct errand {
    enum { ERRAND_RECYCLE, ERRAND_DELIVER, ERRAND_PASS, ERRAND_ANSWER } kind;
    int status;      // If it is not 0, there is nothing to wait for.
    uint64_t ticket; // The guest's name for a download or an event's record.
    uint32_t number; // The event, or the request to answer.
    chunk *staged;
    uint64_t offset, bytes;
    bool is_last;
} errand;

wick_status watcher_create(channel *line, watcher **out);
void watcher_add_device(watcher *self, int device, CUcontext context);

// These need the device's context to be current.
void watch(watcher *self, int device, CUstream stream, errand wanted);
// Once that ticket's errands are done, or at once if there are none.
void watch_after(watcher *self, uint64_t ticket, errand wanted);

// Keeps the first failure of a call that nobody waits for. `code` is its own library's.
void watcher_note_failure(watcher *self, int status, const char *name, int code);
bool watcher_has_failure(const watcher *self);
// `fields` may be NULL.
void watcher_answer(watcher *self, uint32_t sequence, int status, bool reports_earlier,
                    const text *fields);

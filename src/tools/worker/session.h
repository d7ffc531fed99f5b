// Carries out one client's requests, in order.
//
// Nothing that the client says is trusted. A request that a sound client would never send, such as
// one with a stale handle or a tensor outside its block, ends the connection.
#pragma once

#include "net/wire/greeting.h"
#include "tools/worker/roster.h"

// What a session needs of the program around it.
typedef struct session_host {
    void *context;
    wick_status (*open)(void *context, const char *name,
                        wick_device **out_device); // "" for the best.
    void (*describe)(void *context, text *out);
    void (*warn)(void *context, const char *words);
    uint64_t memory_limit;
    visit_record *record;
    wick_status (*admit)(void *context); // A guest, as it starts CUDA. NULL to refuse them all.
} session_host;

typedef struct session session;

// A process has one at a time.
wick_status session_create(channel *line, const session_host *host, session **out);
// Gives the error that ended the connection.
wick_status session_run(session *self);
void session_destroy(session *self);

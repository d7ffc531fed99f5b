// The worker's end of a session: one client's requests, carried out in order.
//
// The session numbers and checks the requests, and answers those of protocol.h. The client's
// MESSAGE_OPEN chooses one of the worker's services, which is then given all the others.
//
// Nothing that the client says is trusted. A request that a sound client would never send, such as
// one with a stale handle, ends the connection.
#pragma once

#include "net/session/client_table.h"
#include "net/session/protocol.h"
#include "support/profile/span.h"

typedef struct session session;

typedef struct request {
    session *from;
    frame_header header;
    decoder in;
    bool is_held;     // Its frame is still the channel's current one, so no other can be read.
    bool is_answered; // The service sees to the reply, and the session sends no MESSAGE_DONE.
    text answer;      // The reply's own fields.
} request;

// Something that a worker offers. `state` is what `open` made. Only the first three are required.
typedef struct service {
    const char *name;
    // Reads its fields of MESSAGE_OPEN. If it fails, the client may open a service again.
    wick_status (*open)(request *asked, void **out_state);
    // For any kind from MESSAGE_FIRST_OF_SERVICE on. The status is that of the reply.
    wick_status (*serve)(void *state, request *asked);
    // After every request, the session's own too, and before its reply if it has one.
    void (*after_request)(void *state, const request *asked, wick_status status);
    void (*close)(void *state);

    // These two are called whether or not the service is open.
    void (*describe)(text *out); // Its part of the reply to MESSAGE_DESCRIBE.
    void (*before_exit)(void);   // On any thread, if the client has left with no complaint.
} service;

typedef struct worker_options {
    size_t most_clients;
    uint64_t memory_limit; // For each. UINT64_MAX for none.
    int64_t timeout;       // Nanoseconds for which a client may be silent.
    int64_t resume_within; // And for which one that has lost its link is waited for.
    bool encrypts;
    void (*log)(const char *format, ...) PRINTF_LIKE(1); // One line, of printable ASCII.
    const service *const *services;                      // The last is NULL.

    uint64_t total_memory; // For all clients together, on each GPU. 0 for no limit.
    int64_t parked_memory; // The most bytes of all guests' that may be parked on the host.
    int64_t idle_after;    // Nanoseconds without work, before a guest's memory may be parked.
} worker_options;

// Its owner sets the first four fields, and zeroes the rest. A process has one at a time.
struct session {
    channel *line;
    const worker_options *options;
    client_table *clients;
    client_record *record; // This client's.

    uint32_t last_sequence;
    const service *service; // NULL until one is open.
    void *state;
    wick_profile *profile;
};

// Serves requests until the connection ends, and gives the error that ended it.
wick_status session_run(session *self);
void session_release(session *self);

// ---- For services ----

// Serves one request, for a service that must hear from its client in the middle of another. It
// fails only if the connection has ended.
wick_status session_serve_next(session *self);
// Ends the connection, and tells the client why.
wick_status expel(session *self, const char *format, ...) PRINTF_LIKE(2);

static inline bool wants_reply(const request *asked) {
    return asked->header.flags & FRAME_WANTS_REPLY;
}

// Lets the channel go on to the next frame. Strings that were read from this one are then stale.
wick_status request_release(request *asked);
// Likewise, but expels the client unless exactly all of the fields have been read. A handler calls
// this before it acts.
wick_status end_of_fields(request *asked);

// ---- profile.c, for session.c ----

wick_status serve_read_clock(request *asked);
wick_status serve_start_profile(session *self, request *asked);
wick_status serve_stop_profile(session *self, request *asked);

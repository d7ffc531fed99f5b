// Streams and events, and waiting for them.
#pragma once

#include "forward/guest/objects.h"

// Set during a call of a program that was compiled with `--default-stream per-thread`.
extern _Thread_local bool is_default_stream_own;

// The legacy stream is NULL, and is the current device's. It waits for the stream's host functions.
int stream_at(void *handle, object **out);
// That, after guest_enter.
int enter_stream(void *handle, object **out);

int stream_create(void **out, unsigned flags, int priority);
int stream_device(void *stream, int *out);
int stream_context(void *stream, void **out);
int stream_wait(void *stream, void *event, unsigned flags);
int stream_query(void *stream);
// These follow a request of this thread's. The first is for one that gives the GPU no work. The
// second is for an upload from pageable memory to an address that is known to be good. After only
// such requests, a stream that this thread has waited for needs no round trip to synchronise.
void note_no_work(void);
void note_plain_upload(const object *stream);

int stream_synchronize(void *stream);
int device_synchronize(const void *context); // NULL is the current one.
// Waits for that download or record. With 0, only for all that the worker has already pushed.
int await_ticket(uint64_t ticket);
// After a call that has made the worker wait for the GPU, as it would have made the program. The
// program may then count on the copies and events that came before.
int catch_up(void);

int enter_event(void *handle, object **out);
int event_create(void **out, unsigned flags);
int event_destroy(void *event);
int event_record(void *event, void *stream, unsigned flags);
// For an event that a graph has recorded: the program sees it as passed only once `stream` has got
// as far as it is now.
int event_record_proxy(object *event, object *stream);
int event_query(void *event);
int event_synchronize(void *event);
int event_elapsed(float *out, void *start, void *end);

// For the channel's push_handler.
bool receive_passed(decoder *in);

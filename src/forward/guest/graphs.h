// CUDA graphs. The worker captures them, and the guest tracks which streams are being captured.
#pragma once

#include "forward/guest/replays.h"

// The graph that a stream or an event is being captured into, or NULL.
static inline object *capture_of(const object *own) {
    return own && own->capture.graph && own->capture.graph->capture_id == own->capture.id
               ? own->capture.graph
               : NULL;
}

int capture_begin(void *stream);
int capture_end(void *stream, void **out_graph);
int capture_info(void *stream, int *out_status, uint64_t *out_id, void **out_graph,
                 bool wants_nodes);
int capture_exchange_mode(int *mode);
// Returns `status`, which is that of a call that no capture allows. A failure ruins the capture.
int capture_invalidate(object *stream, int status);
// Of a stream that is being captured.
replay *replay_of(const object *stream);

int graph_nodes(void *graph, const void *out_nodes, size_t *out_count);
int graph_instantiate(void **out, void *graph, unsigned long long flags);
int graph_launch(void *executable, void *stream);
int graph_destroy(void *graph, handle_kind kind);

int user_object_create(void **out, void *data, void (*destroy)(void *), unsigned references);
int user_object_release(void *handle, unsigned count);
int graph_retain_object(void *graph, void *handle, unsigned count, unsigned flags);

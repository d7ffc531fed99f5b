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
int capture_begin_to(void *stream, void *graph, void *const *dependencies, const void *edges,
                     size_t count);
int capture_end(void *stream, void **out_graph);
int capture_info(void *stream, int *out_status, uint64_t *out_id, void **out_graph,
                 bool wants_nodes);
int capture_exchange_mode(int *mode);
// Returns `status`, which is that of a call that no capture allows. A failure ruins the capture.
int capture_invalidate(object *stream, int status);
// Of a stream that is being captured.
replay *replay_of(const object *stream);

// `kind` is GRAPH or GRAPH_EXEC.
int enter_graph(void *handle, handle_kind kind, object **out);
int enter_child_graph(void *handle, object **out);

int graph_create(void **out, unsigned flags);
// An object for a graph that the worker will make in some other way. NULL if there is no memory.
object *graph_stand_in(int device);
// Those, and a graph that is moved into another, last as long as their parent.
int graph_make_bodies(object *parent, size_t count, void ***out);
void graph_adopt(object *parent, object *child);

// `out_result` is the first field of the driver's struct.
int graph_update(void *executable, void *graph, int *out_result);
int graph_instantiate(void **out, void *graph, unsigned long long flags);
int graph_launch(void *executable, void *stream);
int graph_destroy(void *graph, handle_kind kind);

int user_object_create(void **out, void *data, void (*destroy)(void *), unsigned references);
int user_object_release(void *handle, unsigned count);
int graph_retain_object(void *graph, void *handle, unsigned count, unsigned flags);

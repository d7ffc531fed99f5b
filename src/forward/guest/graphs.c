#include "forward/guest/graphs.h"

#include "forward/guest/callbacks.h"
#include "forward/guest/calls.h"
#include "forward/guest/devices.h"
#include "forward/guest/heap.h"
#include "forward/guest/refusals.h"
#include "forward/guest/streams.h"

#include <stdlib.h>

typedef struct held_object {
    object *held;
    unsigned count;
    struct held_object *next;
} held_object;

// Graphs that belong to another, and that the program never destroys.
typedef struct inner_graphs {
    struct inner_graphs *next;
    size_t count;
    void *each[];
} inner_graphs;

// A graph shares this with its executables.
typedef struct graph_state {
    atomic_int users;
    object *origin;
    bool is_invalidated;
    bool is_programs; // The program had it before the capture, and so still has it if that fails.
    replay replay;
    held_object *held_objects;
    inner_graphs *inner;
    void *last_launch; // An event after its latest launch, if it has copies or held objects.
} graph_state;

// ---- Lifetimes ----

int user_object_create(void **out, void *data, void (*destroy)(void *), unsigned references) {
    if (!out || !destroy || !references) return INVALID_VALUE;
    object *own = object_create(USER_OBJECT, 0);
    if (!own) return OUT_OF_MEMORY;
    own->user = (struct user_object){data, destroy, references};
    *out = own;
    return 0;
}

int user_object_release(void *handle, unsigned count) {
    object *own = object_at(handle, USER_OBJECT);
    if (!own || count > own->user.references) return INVALID_VALUE;
    if (atomic_fetch_sub(&own->user.references, count) > count) return 0;
    own->user.destroy(own->user.data);
    object_release(own);
    return 0;
}

int graph_retain_object(void *graph, void *handle, unsigned count, unsigned flags) {
    object *own = object_at(graph, GRAPH), *held = object_at(handle, USER_OBJECT);
    if (!own || !held || !count) return INVALID_VALUE;
    held_object *fresh = malloc(sizeof *fresh);
    if (!fresh) return OUT_OF_MEMORY;
    if (!(flags & MOVE_REFERENCES)) held->user.references += count;
    pthread_mutex_lock(&guest_lock);
    *fresh = (held_object){held, count, own->graph->held_objects};
    own->graph->held_objects = fresh;
    pthread_mutex_unlock(&guest_lock);
    return 0;
}

static void release_state(graph_state *state) {
    if (--state->users) return;
    if (state->last_launch) {
        event_synchronize(state->last_launch);
        event_destroy(state->last_launch);
    }
    replay_release(&state->replay);
    for (held_object *first; (first = state->held_objects); free(first)) {
        state->held_objects = first->next;
        user_object_release(first->held, first->count);
    }
    for (inner_graphs *first; (first = state->inner); free(first)) {
        state->inner = first->next;
        for (size_t i = 0; i < first->count; i++) {
            release_state(((object *)first->each[i])->graph);
            object_release(first->each[i]);
        }
    }
    free(state);
}

static bool give_state(object *graph) {
    graph->graph = calloc(1, sizeof *graph->graph);
    if (graph->graph) graph->graph->users = 1;
    return graph->graph != NULL;
}

object *graph_stand_in(int device) {
    object *graph = object_create(GRAPH, device);
    if (graph && give_state(graph)) return graph;
    object_discard(graph, 0);
    return NULL;
}

int graph_create(void **out, unsigned flags) {
    PASS(inner_create_graph(out, (int)flags));
    if (give_state(*out)) return 0;
    inner_destroy_graph(*out);
    return OUT_OF_MEMORY;
}

static inner_graphs *add_inner(object *parent, size_t room) {
    inner_graphs *fresh = malloc(sizeof *fresh + room * sizeof *fresh->each);
    if (!fresh) return NULL;
    *fresh = (inner_graphs){.next = parent->graph->inner};
    parent->graph->inner = fresh;
    return fresh;
}

int graph_make_bodies(object *parent, size_t count, void ***out) {
    inner_graphs *bodies = add_inner(parent, count);
    if (!bodies) return OUT_OF_MEMORY;
    for (; bodies->count < count; bodies->count++)
        if (!(bodies->each[bodies->count] = graph_stand_in(parent->device))) return OUT_OF_MEMORY;
    *out = bodies->each;
    return 0;
}

void graph_adopt(object *parent, object *child) {
    inner_graphs *one = add_inner(parent, 1);
    if (one) one->each[one->count++] = child;
}

int graph_destroy(void *graph, handle_kind kind) {
    PASS(guest_enter());
    const object *own = object_at(graph, kind);
    if (!own || own->capture_id) return INVALID_VALUE;
    graph_state *state = own->graph;
    const int status = (kind == GRAPH ? inner_destroy_graph : inner_destroy_executable)(graph);
    release_state(state);
    return status;
}

// ---- Capturing ----

// Returns `status`, which is why the capture came to nothing.
static int abandon(object *graph, int status) {
    release_state(graph->graph);
    return object_discard(graph, status);
}

// The mode is always relaxed. The others forbid some calls by thread, and the worker makes the
// calls of all the program's threads on one.
static int start_capture(object *stream, object *graph, void *const *dependencies,
                         const void *edges, size_t count) {
    heap_capture_begins();
    const int status = graph->graph->is_programs
                           ? inner_begin_capture_to(stream, graph, (void *)dependencies,
                                                    (void *)edges, (int64_t)count, CAPTURE_RELAXED)
                           : inner_begin_capture(stream, CAPTURE_RELAXED);
    if (status) heap_capture_ends();
    PASS(status);
    graph->graph->origin = stream;
    graph->graph->is_invalidated = false;
    graph->capture_id = take_ticket();
    stream->capture = (capture_link){graph, graph->capture_id, NULL};
    return 0;
}

int capture_begin(void *stream) {
    object *own;
    PASS(enter_stream(stream, &own));
    if (!own) return CAPTURE_UNSUPPORTED;
    object *graph = graph_stand_in(own->device);
    if (!graph) return OUT_OF_MEMORY;
    const int status = start_capture(own, graph, NULL, NULL, 0);
    return status ? abandon(graph, status) : 0;
}

int capture_begin_to(void *stream, void *graph, void *const *dependencies, const void *edges,
                     size_t count) {
    object *own, *target;
    PASS(enter_stream(stream, &own));
    PASS(enter_graph(graph, GRAPH, &target));
    target->graph->is_programs = true;
    return own ? start_capture(own, target, dependencies, edges, count) : CAPTURE_UNSUPPORTED;
}

int capture_end(void *stream, void **out_graph) {
    object *own;
    PASS(enter_stream(stream, &own));
    object *graph = capture_of(own);
    if (!graph) return ILLEGAL_STATE;
    if (graph->graph->origin != own) return CAPTURE_UNMATCHED;
    const int status = inner_end_capture(own, graph);
    graph->capture_id = 0;
    heap_capture_ends();
    if (out_graph) *out_graph = status ? NULL : graph;
    if (graph->graph->is_programs) return status;
    if (status) return abandon(graph, status);
    return out_graph ? 0 : graph_destroy(graph, GRAPH);
}

int capture_info(void *stream, int *out_status, uint64_t *out_id, void **out_graph,
                 bool wants_nodes) {
    object *own;
    PASS(guest_start());
    PASS(ONLY_ORDERING(stream_at(stream, &own)));
    object *graph = capture_of(own);
    if (!graph) return give_int(out_status, NOT_CAPTURING, 0);
    if (wants_nodes) return REFUSE("asking for the nodes of a capture");
    if (out_id) *out_id = graph->capture_id;
    if (out_graph) *out_graph = graph;
    return give_int(out_status, graph->graph->is_invalidated ? CAPTURE_INVALIDATED : CAPTURING, 0);
}

int capture_exchange_mode(int *mode) {
    static _Thread_local int current;
    if (!mode) return INVALID_VALUE;
    const int before = current;
    current = *mode;
    *mode = before;
    return 0;
}

int capture_invalidate(object *stream, int status) {
    if (status) capture_of(stream)->graph->is_invalidated = true;
    return status;
}

replay *replay_of(const object *stream) {
    return &capture_of(stream)->graph->replay;
}

// ---- Replaying ----

int enter_graph(void *handle, handle_kind kind, object **out) {
    PASS(guest_enter());
    if (!(*out = object_at(handle, kind))) return INVALID_VALUE;
    return (*out)->capture_id ? REFUSE("using a graph before its capture has ended") : 0;
}

// Only a launch of the graph itself takes those steps, or keeps those objects alive.
int enter_child_graph(void *handle, object **out) {
    PASS(enter_graph(handle, GRAPH, out));
    const graph_state *state = (*out)->graph;
    return state->replay.first || state->held_objects
               ? REFUSE("a graph inside another, if it has copies with the host, external events "
                        "or user objects")
               : 0;
}

int graph_update(void *executable, void *graph, int *out_result) {
    object *own, *model;
    PASS(enter_graph(executable, GRAPH_EXEC, &own));
    PASS(enter_graph(graph, GRAPH, &model));
    if (!out_result) return INVALID_VALUE;
    const int status = inner_update_graph(own, model, out_result);
    if (status) *out_result = UPDATE_FAILED;
    PASS(status);
    graph_state *before = own->graph;
    own->graph = model->graph;
    own->graph->users++;
    release_state(before);
    return 0;
}

int graph_instantiate(void **out, void *graph, unsigned long long flags) {
    object *own;
    PASS(enter_graph(graph, GRAPH, &own));
    PASS(inner_instantiate(out, graph, (int64_t)flags));
    ((object *)*out)->graph = own->graph;
    own->graph->users++;
    return 0;
}

int graph_launch(void *executable, void *stream) {
    object *own, *where;
    PASS(enter_graph(executable, GRAPH_EXEC, &own));
    PASS(stream_at(stream, &where));
    graph_state *state = own->graph;
    // Launches in two streams would otherwise share the copies' memory on the GPU.
    const bool has_copies = state->replay.has_copies;
    if (has_copies && state->last_launch) PASS(stream_wait(where, state->last_launch, 0));
    PASS(replay_launch(&state->replay, own, where));
    if (!(state->held_objects || has_copies) || own->device != device_of(where)) return 0;
    if (!state->last_launch)
        PASS(ON_DEVICE(own->device, event_create(&state->last_launch, EVENT_UNTIMED)));
    return event_record(state->last_launch, where, 0);
}

#include "forward/guest/graphs.h"

#include "forward/guest/copies.h"
#include "forward/guest/devices.h"
#include "forward/guest/memory.h"
#include "forward/guest/refusals.h"
#include "forward/guest/streams.h"
#include "forward/guest/travel.h"

#include <stdlib.h>

// The worker's graph cannot reach the host's memory, so it copies to or from this, on the GPU. Each
// replay fills it first, or fetches it afterwards.
typedef struct shadow {
    char *here, *there;
    size_t bytes;
    bool is_upload;
    struct shadow *next;
} shadow;

typedef struct user_object {
    void *data;
    void (*destroy)(void *);
    atomic_uint references;
} user_object;

typedef struct holding {
    object *held;
    unsigned count;
    struct holding *next;
} holding;

// A graph shares this with its executables.
typedef struct graph_state {
    atomic_int users;
    object *origin;
    bool is_spoiled;
    shadow *shadows; // In the order of their copies.
    holding *holdings;
    void *last_launch; // An event, if it holds anything that must outlast that.
} graph_state;

// ---- Lifetimes ----

int user_object_create(void **out, void *data, void (*destroy)(void *), unsigned references) {
    if (!out || !destroy || !references) return INVALID_VALUE;
    object *own = object_create(USER_OBJECT, 0);
    if (!own || !(own->user = malloc(sizeof *own->user))) return object_release(own), OUT_OF_MEMORY;
    *own->user = (user_object){data, destroy, references};
    *out = own;
    return 0;
}

int user_object_release(void *handle, unsigned count) {
    object *own = object_at(handle, USER_OBJECT);
    if (!own || count > own->user->references) return INVALID_VALUE;
    if (atomic_fetch_sub(&own->user->references, count) > count) return 0;
    own->user->destroy(own->user->data);
    free(own->user), object_release(own);
    return 0;
}

int graph_retain_object(void *graph, void *handle, unsigned count, unsigned flags) {
    object *own = object_at(graph, GRAPH), *held = object_at(handle, USER_OBJECT);
    if (!own || !held || !count) return INVALID_VALUE;
    holding *fresh = malloc(sizeof *fresh);
    if (!fresh) return OUT_OF_MEMORY;
    if (!(flags & MOVE_REFERENCES)) held->user->references += count;
    pthread_mutex_lock(&guest_lock);
    *fresh = (holding){held, count, own->graph->holdings};
    own->graph->holdings = fresh;
    pthread_mutex_unlock(&guest_lock);
    return 0;
}

static void release_state(graph_state *state) {
    if (--state->users) return;
    if (state->last_launch)
        event_synchronize(state->last_launch), inner_destroy_event(state->last_launch);
    for (shadow *first; (first = state->shadows); free(first))
        state->shadows = first->next, memory_free(first->there);
    for (holding *first; (first = state->holdings); free(first))
        state->holdings = first->next, user_object_release(first->held, first->count);
    free(state);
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

// It is always relaxed, since the worker has one thread for all of the program's.

static void abandon(object *graph) {
    if (graph && graph->graph) release_state(graph->graph);
    object_release(graph);
}

int capture_begin(void *stream) {
    object *own;
    PASS(enter_stream(stream, &own));
    if (!own) return CAPTURE_UNSUPPORTED;
    object *graph = object_create(GRAPH, own->device);
    if (!graph || !(graph->graph = calloc(1, sizeof *graph->graph)))
        return abandon(graph), OUT_OF_MEMORY;
    *graph->graph = (graph_state){.users = 1, .origin = own};
    const int status = inner_begin_capture(own, CAPTURE_RELAXED);
    if (status) return abandon(graph), status;
    own->capture = (capture_link){graph, graph->capture_id = take_ticket()};
    return 0;
}

int capture_end(void *stream, void **out_graph) {
    object *own;
    PASS(enter_stream(stream, &own));
    object *graph = capture_of(own);
    if (!graph) return ILLEGAL_STATE;
    if (graph->graph->origin != own) return CAPTURE_UNMATCHED;
    const int status = inner_end_capture(own, graph);
    graph->capture_id = 0;
    if (out_graph) *out_graph = status ? NULL : graph;
    if (status) return abandon(graph), status;
    return out_graph ? 0 : graph_destroy(graph, GRAPH);
}

int capture_info(void *stream, int *out_status, uint64_t *out_id, void **out_graph,
                 bool wants_nodes) {
    object *own;
    PASS(guest_start());
    PASS(stream_at(stream, &own));
    object *graph = capture_of(own);
    if (!graph) return give_int(out_status, NOT_CAPTURING, 0);
    if (wants_nodes) return REFUSE("asking for the nodes of a capture");
    if (out_id) *out_id = graph->capture_id;
    if (out_graph) *out_graph = graph;
    return give_int(out_status, graph->graph->is_spoiled ? CAPTURE_SPOILED : CAPTURING, 0);
}

int capture_exchange_mode(int *mode) {
    static _Thread_local int current;
    if (!mode) return INVALID_VALUE;
    const int before = current;
    current = *mode, *mode = before;
    return 0;
}

int capture_spoil(object *stream, int status) {
    if (status) capture_of(stream)->graph->is_spoiled = true;
    return status;
}

// What the graph itself downloads has not reached the host by the time that it uploads it again.
static int overlay_downloads(const graph_state *state, const shadow *upload, char *to,
                             object *stream) {
    for (const shadow *each = state->shadows; each != upload; each = each->next) {
        char *start = each->here > upload->here ? each->here : upload->here;
        const char *its_end = each->here + each->bytes, *our_end = upload->here + upload->bytes;
        const char *end = its_end < our_end ? its_end : our_end;
        if (!each->is_upload && start < end)
            PASS(inner_copy_there(to + (start - upload->here), each->there + (start - each->here),
                                  end - start, stream));
    }
    return 0;
}

int capture_copy(void *to, const void *from, size_t bytes, bool is_upload, object *stream) {
    graph_state *state = capture_of(stream)->graph;
    void *there;
    PASS(memory_allocate_on(stream->device, &there, bytes));
    shadow *fresh = malloc(sizeof *fresh), **link = &state->shadows;
    if (!fresh) return memory_free(there), OUT_OF_MEMORY;
    *fresh = (shadow){is_upload ? (char *)from : to, there, bytes, is_upload, NULL};
    pthread_mutex_lock(&guest_lock);
    while (*link) link = &(*link)->next;
    *link = fresh;
    pthread_mutex_unlock(&guest_lock);
    if (!is_upload) return inner_copy_there(there, (void *)from, (int64_t)bytes, stream);
    PASS(inner_copy_there(to, there, (int64_t)bytes, stream));
    return overlay_downloads(state, fresh, to, stream);
}

// ---- Replaying ----

static int enter_graph(void *handle, handle_kind kind, object **out) {
    PASS(guest_enter());
    if (!(*out = object_at(handle, kind))) return INVALID_VALUE;
    return (*out)->capture_id ? REFUSE("using a graph before its capture has ended") : 0;
}

int graph_nodes(void *graph, const void *out_nodes, size_t *out_count) {
    PASS(enter_graph(graph, GRAPH, &(object *){NULL}));
    return out_nodes ? REFUSE("asking for the nodes of a graph")
                     : inner_count_nodes(graph, NULL, out_count);
}

int graph_instantiate(void **out, void *graph, unsigned long long flags) {
    object *own;
    PASS(enter_graph(graph, GRAPH, &own));
    PASS(inner_instantiate(out, graph, (int64_t)flags));
    ((object *)*out)->graph = own->graph;
    own->graph->users++;
    return 0;
}

static int move_shadows(const graph_state *state, bool uploads, object *stream) {
    for (const shadow *each = state->shadows; each; each = each->next) {
        if (each->is_upload != uploads) continue;
        PASS(uploads ? copy_in(each->there, each->here, each->bytes, COPY_UP, stream)
                     : copy_in(each->here, each->there, each->bytes, COPY_DOWN, stream));
    }
    return 0;
}

int graph_launch(void *executable, void *stream) {
    object *own, *where;
    PASS(enter_graph(executable, GRAPH_EXEC, &own));
    PASS(stream_at(stream, &where));
    graph_state *state = own->graph;
    PASS(move_shadows(state, true, where));
    PASS(inner_launch_graph(own, where));
    PASS(move_shadows(state, false, where));
    if (!state->holdings || own->device != device_of(where)) return 0;
    if (!state->last_launch) PASS(event_create(&state->last_launch, EVENT_UNTIMED));
    return event_record(state->last_launch, where, 0);
}

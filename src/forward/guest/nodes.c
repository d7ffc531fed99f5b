#include "forward/guest/nodes.h"

#include "forward/guest/addresses.h"
#include "forward/guest/calls.h"
#include "forward/guest/devices.h"
#include "forward/guest/graphs.h"
#include "forward/guest/launches.h"
#include "forward/guest/refusals.h"
#include "support/base/numbers.h"

#include <search.h>
#include <stdlib.h>

// A node on its way to the worker.
typedef struct outgoing_node {
    node_parameters parameters;
    int device;
    object *graph;
    text trailer; // What follows the parameters.
} outgoing_node;

// ---- Each kind's parameters ----

static int take_context(outgoing_node *node, const void *context) {
    return context ? context_device(&node->device, context) : 0;
}

static int refuse_host_memory(void) {
    return REFUSE("a graph's node that is given the host's memory. Capture the copy instead");
}

static int prepare_kernel(outgoing_node *node) {
    kernel_node *given = &node->parameters.kernel;
    if (!given->function) PASS(take_context(node, given->context));
    object *function;
    PASS(ON_DEVICE(node->device, pack_kernel_node(given, &function, &node->trailer)));
    node->device = function->device;
    given->function = pointer_of_word(number_of(function));
    return 0;
}

static int prepare_copy(outgoing_node *node) {
    const copy_node *given = &node->parameters.copy.sides;
    const struct copy_side *sides[] = {&given->from, &given->to};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        const int type = sides[i]->memory_type;
        if ((type != ON_DEVICE_MEMORY && type != ON_UNIFIED_MEMORY) ||
            !is_on_device(sides[i]->device))
            return refuse_host_memory();
    }
    return take_context(node, node->parameters.copy.context);
}

static int prepare_fill(outgoing_node *node) {
    if (!is_on_device(node->parameters.fill.area.to)) return refuse_host_memory();
    return take_context(node, node->parameters.fill.context);
}

static int prepare_child(outgoing_node *node) {
    object *child;
    PASS(enter_child_graph(node->parameters.child.graph, &child));
    node->parameters.child.graph = pointer_of_word(number_of(child));
    return 0;
}

// The bodies belong to the graph, and so does the array of them that the program is given.
static int prepare_conditional(outgoing_node *node) {
    const unsigned count = node->parameters.conditional.body_count;
    if (!node->graph || node->graph->kind != GRAPH || !count || count > MOST_BODIES)
        return INVALID_VALUE;
    PASS(take_context(node, node->parameters.conditional.context));
    void **bodies;
    PASS(graph_make_bodies(node->graph, count, &bodies));
    for (unsigned i = 0; i < count; i++) put_u32(&node->trailer, number_of(bodies[i]));
    node->parameters.conditional.bodies = bodies;
    return 0;
}

static int prepare(outgoing_node *node) {
    switch (node->parameters.type) {
    case KERNEL_NODE: return prepare_kernel(node);
    case COPY_NODE: return prepare_copy(node);
    case FILL_NODE: return prepare_fill(node);
    case CHILD_NODE: return prepare_child(node);
    case CONDITIONAL_NODE: return prepare_conditional(node);
    case EMPTY_NODE: return 0;
    default: return REFUSE("that kind of a graph's node");
    }
}

// ---- Sending ----

// Programs that edit an executable do so at every step, so only adding a node waits.
static int send_node(const node_target *target, const outgoing_node *node) {
    if (node->trailer.failed) return OUT_OF_MEMORY;
    const bool adds = target->verb == ADD_NODE;
    text *out = (adds ? begin_question : begin_message)(FORWARD_NODE, node->device);
    put_u8(out, target->verb);
    put_u32(out, number_of(node->graph));
    put_u64(out, word_of_pointer(target->node));
    put_u32(out, target->count);
    put_bytes(out, target->dependencies, target->count * sizeof(void *));
    put_u8(out, target->edges != NULL);
    if (target->edges) put_bytes(out, target->edges, target->count * sizeof *target->edges);
    put_bytes(out, &node->parameters, sizeof node->parameters);
    put_bytes(out, node->trailer.data, node->trailer.length);
    return adds ? ask_for(target->out, sizeof *target->out) : send_message(NULL, 0);
}

static int check_target(const node_target *target, object **out_graph) {
    if (target->verb == SET_NODE) return target->node ? guest_enter() : INVALID_VALUE;
    if (target->verb == SET_EXECUTABLE_NODE)
        return target->node ? enter_graph(target->graph, GRAPH_EXEC, out_graph) : INVALID_VALUE;
    if (!target->out || target->count > MOST_LISTED_NODES ||
        (target->count && !target->dependencies))
        return INVALID_VALUE;
    return enter_graph(target->graph, GRAPH, out_graph);
}

int node_put(const node_target *target, node_parameters *given) {
    if (!given) return INVALID_VALUE;
    outgoing_node node = {.parameters = *given};
    PASS(check_target(target, &node.graph));
    node.device = device_of(NULL);
    int status = prepare(&node);
    if (!status) status = send_node(target, &node);
    text_release(&node.trailer);
    PASS(status);
    if (given->type == CONDITIONAL_NODE)
        given->conditional.bodies = node.parameters.conditional.bodies;
    if (given->type == CHILD_NODE && given->child.is_moved && target->verb == ADD_NODE)
        graph_adopt(node.graph, given->child.graph);
    return 0;
}

int node_put_empty(const node_target *target) {
    return node_put(target, &(node_parameters){.type = EMPTY_NODE});
}

int node_put_kernel(const node_target *target, const kernel_node *given) {
    if (!given) return INVALID_VALUE;
    node_parameters whole = {.type = KERNEL_NODE};
    memcpy(&whole.kernel, given, given->function ? offsetof(kernel_node, kernel) : sizeof *given);
    return node_put(target, &whole);
}

int node_put_fill(const node_target *target, const fill_node *given, void *context) {
    if (!given) return INVALID_VALUE;
    node_parameters whole = {.type = FILL_NODE};
    whole.fill.area = *given;
    whole.fill.context = context;
    return node_put(target, &whole);
}

int node_put_copy(const node_target *target, const copy_node *given, void *context) {
    if (!given) return INVALID_VALUE;
    node_parameters whole = {.type = COPY_NODE};
    whole.copy.sides = *given;
    whole.copy.context = context;
    return node_put(target, &whole);
}

int node_put_plain_copy(const node_target *target, void *to, const void *from, size_t bytes) {
    const copy_node sides = {{.memory_type = ON_DEVICE_MEMORY, .device = from},
                             {.memory_type = ON_DEVICE_MEMORY, .device = to},
                             bytes,
                             1,
                             1};
    return node_put_copy(target, &sides, NULL);
}

int node_put_child(const node_target *target, void *graph) {
    node_parameters whole = {.type = CHILD_NODE};
    whole.child.graph = graph;
    return node_put(target, &whole);
}

// ---- Questions ----

typedef struct borrowed_graph {
    uintptr_t node;
    void *graph;
} borrowed_graph;

static int by_node(const void *left, const void *right) {
    const uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
    return (a > b) - (a < b);
}

// Programs ask at every step, and never give the graph back. So each node's address has one object,
// which is bound anew each time.
int node_child_graph(void *node, void **out) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static void *known;
    PASS(guest_enter());
    if (!node || !out) return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    borrowed_graph **found = tfind(&(uintptr_t){(uintptr_t)node}, &known, by_node);
    borrowed_graph *fresh = found ? NULL : malloc(sizeof *fresh);
    if (fresh) *fresh = (borrowed_graph){(uintptr_t)node, graph_stand_in(device_of(NULL))};
    if (fresh && fresh->graph) found = tsearch(fresh, &known, by_node);
    pthread_mutex_unlock(&lock);
    if (!found) free(fresh);
    if (!found) return OUT_OF_MEMORY;
    *out = (*found)->graph;
    return inner_find_child(node, *out);
}

typedef struct listing {
    void **nodes;
    uint64_t *edges;
    size_t room, count;
} listing;

static int read_nodes(void *context, decoder in) {
    listing *wanted = context;
    wanted->count = get_u32(&in);
    if (!wanted->nodes) return 0;
    wanted->count = min_i64((int64_t)wanted->count, (int64_t)wanted->room);
    memset(wanted->nodes, 0, wanted->room * sizeof *wanted->nodes);
    get_bytes(&in, wanted->nodes, wanted->count * sizeof *wanted->nodes);
    if (wanted->edges) get_bytes(&in, wanted->edges, wanted->count * sizeof *wanted->edges);
    return 0;
}

int nodes_list(node_list which, void *subject, void **out, uint64_t *out_edges, size_t *count) {
    object *graph = NULL;
    PASS(which <= ROOT_NODES ? enter_graph(subject, GRAPH, &graph) : guest_enter());
    if (!subject || !count) return INVALID_VALUE;
    listing wanted = {out, out_edges, out ? min_i64((int64_t)*count, MOST_LISTED_NODES) : 0, 0};
    text *fields = begin_question(FORWARD_NODES, device_of(graph));
    PUT_EACH(uint8_t, fields, which, out_edges != NULL);
    put_u64(fields, graph ? number_of(graph) : word_of_pointer(subject));
    put_u32(fields, wanted.room);
    PASS(ask_question(read_nodes, &wanted));
    *count = wanted.count;
    return 0;
}

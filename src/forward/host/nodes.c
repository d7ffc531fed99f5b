// Adding, editing and listing the nodes of a graph: see forward/nodes.h.
#include "forward/nodes.h"

#include "forward/host/internal.h"
#include "support/base/numbers.h"

#include <stdlib.h>

typedef struct incoming_node {
    node_verb verb;
    void *graph, *node;
    uint32_t count;
    void *dependencies, *edges;
    node_parameters parameters;
    uint32_t bodies[MOST_BODIES];
} incoming_node;

// NULL if there are none, or no memory for them.
static void *get_words(decoder *in, size_t count) {
    const char *words = take_bytes(in, count * sizeof(word));
    void *aligned = words && count ? malloc(count * sizeof(word)) : NULL;
    return aligned ? memcpy(aligned, words, count * sizeof(word)) : NULL;
}

static int read_kernel(host *self, request *asked, kernel_node *kernel) {
    host_object *own = find_handle(self, asked, (uintptr_t)kernel->function, FUNCTION);
    if (asked->in.failed) return INVALID_VALUE;
    const int missing = read_parameters(self, asked, own, &kernel->parameters);
    kernel->function = own->real;
    kernel->extra = NULL;
    kernel->kernel = kernel->context = NULL;
    return missing;
}

static void read_bodies(request *asked, incoming_node *node) {
    const unsigned count = node->parameters.conditional.body_count;
    if (fail_if(&asked->in, count > MOST_BODIES || node->verb != ADD_NODE)) return;
    get_bytes(&asked->in, node->bodies, count * sizeof *node->bodies);
    node->parameters.conditional.bodies = NULL;
}

static bool is_on_a_device(const struct copy_side *side) {
    return side->memory_type == ON_DEVICE_MEMORY || side->memory_type == ON_UNIFIED_MEMORY;
}

// Puts the worker's own handles into the parameters.
static int translate(host *self, request *asked, incoming_node *node) {
    node_parameters *own = &node->parameters;
    CUcontext context = self->gpus[self->current].context;
    switch (own->type) {
    case KERNEL_NODE: return read_kernel(self, asked, &own->kernel);
    case COPY_NODE:
        own->copy.context = context;
        asked->in.failed |=
            !is_on_a_device(&own->copy.sides.from) || !is_on_a_device(&own->copy.sides.to);
        return 0;
    case FILL_NODE: own->fill.context = context; return 0;
    case CHILD_NODE:
        own->child.graph = find_handle(self, asked, (uintptr_t)own->child.graph, GRAPH)->real;
        return 0;
    case CONDITIONAL_NODE:
        own->conditional.context = context;
        read_bodies(asked, node);
        return 0;
    default: asked->in.failed |= own->type != EMPTY_NODE; return 0;
    }
}

static int read_node(host *self, request *asked, incoming_node *out) {
    decoder *in = &asked->in;
    out->verb = get_below(in, NODE_VERBS);
    const uint32_t graph = get_u32(in);
    if (out->verb != SET_NODE)
        out->graph =
            find_handle(self, asked, graph, out->verb == ADD_NODE ? GRAPH : GRAPH_EXEC)->real;
    out->node = pointer_of_word(get_u64(in));
    out->count = get_count(in);
    out->dependencies = get_words(in, out->count);
    const bool has_edges = get_u8(in);
    if (has_edges) out->edges = get_words(in, out->count);
    get_bytes(in, &out->parameters, sizeof out->parameters);
    if (out->count && (!out->dependencies || (has_edges && !out->edges))) return OUT_OF_MEMORY;
    return in->failed ? INVALID_VALUE : translate(self, asked, out);
}

static int add_node(host *self, request *asked, incoming_node *node) {
    const int status =
        DRIVER("cuGraphAddNode_v2", (void **, void *, void *, void *, size_t, void *), &node->node,
               node->graph, node->dependencies, node->edges, node->count, &node->parameters);
    if (status) return status;
    const bool has_bodies = node->parameters.type == CONDITIONAL_NODE;
    for (unsigned i = 0; has_bodies && i < node->parameters.conditional.body_count; i++)
        renew_handle(self, asked, node->bodies[i], GRAPH)->real =
            node->parameters.conditional.bodies[i];
    put_u64(&asked->answer, word_of_pointer(node->node));
    return 0;
}

static int put_node(host *self, request *asked, incoming_node *node) {
    if (node->verb == ADD_NODE) return add_node(self, asked, node);
    if (node->verb == SET_NODE)
        return DRIVER("cuGraphNodeSetParams", (void *, void *), node->node, &node->parameters);
    return DRIVER("cuGraphExecNodeSetParams", (void *, void *, void *), node->graph, node->node,
                  &node->parameters);
}

int host_node(host *self, request *asked) {
    static incoming_node node;
    node.graph = node.dependencies = node.edges = NULL;
    int status = read_node(self, asked, &node);
    if (!status) status = is_well_formed(asked) ? put_node(self, asked, &node) : INVALID_VALUE;
    free(node.dependencies);
    free(node.edges);
    return status;
}

// ---- Lists ----

static int list_nodes(node_list which, void *subject, word *nodes, word *edges, size_t *count) {
#define OF_GRAPH (void *, word *, size_t *), subject, nodes, count
#define OF_NODE (void *, word *, word *, size_t *), subject, nodes, edges, count
    switch (which) {
    case ALL_NODES: return APPLY(DRIVER, "cuGraphGetNodes", OF_GRAPH);
    case ROOT_NODES: return APPLY(DRIVER, "cuGraphGetRootNodes", OF_GRAPH);
    case NODES_BEFORE: return APPLY(DRIVER, "cuGraphNodeGetDependencies_v2", OF_NODE);
    default: return APPLY(DRIVER, "cuGraphNodeGetDependentNodes_v2", OF_NODE);
    }
#undef OF_GRAPH
#undef OF_NODE
}

int host_nodes(host *self, request *asked) {
    const node_list which = get_below(&asked->in, NODE_LISTS);
    const bool wants_edges = get_u8(&asked->in);
    const uint64_t named = get_u64(&asked->in);
    const size_t room = get_u32(&asked->in);
    void *subject =
        which <= ROOT_NODES ? find_handle(self, asked, named, GRAPH)->real : pointer_of_word(named);
    asked->in.failed |= room > MOST_LISTED_NODES;
    if (!is_well_formed(asked)) return INVALID_VALUE;
    word *nodes = room ? calloc(2 * room, sizeof *nodes) : NULL;
    if (room && !nodes) return OUT_OF_MEMORY;
    word *edges = nodes && wants_edges ? nodes + room : NULL;
    size_t count = room;
    const int status = list_nodes(which, subject, nodes, edges, &count);
    const size_t bytes = min_i64((int64_t)count, (int64_t)room) * sizeof *nodes;
    put_u32(&asked->answer, count);
    if (nodes) put_bytes(&asked->answer, nodes, bytes);
    if (edges) put_bytes(&asked->answer, edges, bytes);
    free(nodes);
    return status;
}

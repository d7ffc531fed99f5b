// Graphs that are built node by node, and the linker. Nodes run in the order that they were added.
// A condition keeps its default, and a link gives its last input.
#include "double.h"

#include <stdio.h>

typedef struct built {
    CUgraphNodeParams parameters;
    CUgraphNode first_dependency;
    CUgraph body;
} built;

// An executable's own parameters for a node, the latest first.
static struct edit {
    CUgraphExec executable;
    const built *node;
    CUgraphNodeParams parameters;
    struct edit *next;
} * edits;

static CUgraphNodeParams kept(const CUgraphNodeParams *given) {
    CUgraphNodeParams own = *given;
    if (own.type != CU_GRAPH_NODE_TYPE_KERNEL) return own;
    own.kernel.kernelParams = zeroed(MAX_PARAMETERS * sizeof(void *));
    for (size_t i = 0, offset, size; !cuFuncGetParamInfo(own.kernel.func, i, &offset, &size); i++)
        own.kernel.kernelParams[i] = duplicate(given->kernel.kernelParams[i], size);
    return own;
}

CUresult built_node(const void *data) {
    return CUDA_ERROR_ILLEGAL_STATE; // Only its address is used.
}

CUresult cuGraphAddNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                        const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *given) {
    NOTE("type=%d dependencies=%zu", given->type, count);
    built own = {kept(given), count ? dependencies[0] : NULL, NULL};
    if (given->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
        cuGraphCreate(&own.body, 0);
        given->conditional.phGraph_out = duplicate(&own.body, sizeof own.body);
    }
    *out = add_to_graph(graph, built_node, &own, sizeof own);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeSetParams(CUgraphNode node, CUgraphNodeParams *given) {
    ((built *)data_of_node(node))->parameters = kept(given);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                  CUgraphNodeParams *given) {
    const built *own = data_of_node(node);
    if (own->parameters.type != given->type) return CUDA_ERROR_INVALID_VALUE;
    edits = duplicate(&(struct edit){executable, own, kept(given), edits}, sizeof *edits);
    return CUDA_SUCCESS;
}

void forget_edits(CUgraphExec executable) {
    for (struct edit *each = edits; each; each = each->next)
        if (each->executable == executable) each->executable = NULL;
}

static CUresult fill(const CUDA_MEMSET_NODE_PARAMS_v2 *own, CUstream stream) {
    if (own->elementSize == 4) return cuMemsetD32Async(own->dst, own->value, own->width, stream);
    return cuMemsetD8Async(own->dst, own->value, own->width * own->elementSize, stream);
}

CUresult submit_built(const void *data, CUgraphExec executable, CUstream stream) {
    const built *node = data;
    const struct edit *edit = edits;
    while (edit && (edit->executable != executable || edit->node != node)) edit = edit->next;
    const CUgraphNodeParams *own = edit ? &edit->parameters : &node->parameters;
    const CUDA_KERNEL_NODE_PARAMS_v3 *kernel = &own->kernel;
    const CUDA_MEMCPY3D *copy = &own->memcpy.copyParams;
    switch (own->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return cuLaunchKernel(kernel->func, kernel->gridDimX, kernel->gridDimY, kernel->gridDimZ,
                              kernel->blockDimX, kernel->blockDimY, kernel->blockDimZ,
                              kernel->sharedMemBytes, stream, kernel->kernelParams, NULL);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return cuMemcpyDtoDAsync(copy->dstDevice, copy->srcDevice, copy->WidthInBytes, stream);
    case CU_GRAPH_NODE_TYPE_MEMSET: return fill(&own->memset, stream);
    case CU_GRAPH_NODE_TYPE_GRAPH: return submit_graph(own->graph.graph, executable, stream);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
        return own->conditional.handle ? submit_graph(node->body, executable, stream) : 0;
    default: return CUDA_SUCCESS;
    }
}

int cudaGraphConditionalHandleCreate(uint64_t *out, CUgraph graph, unsigned value, unsigned flags) {
    *out = value;
    return 0;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID which,
                                       const CUkernelNodeAttrValue *value) {
    NOTE("attribute=%d", which);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *out) {
    *out = ((const built *)data_of_node(node))->parameters.type;
    return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *out) {
    *out = ((const built *)data_of_node(node))->parameters.graph.graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *out, CUgraphEdgeData *edges,
                                    size_t *count) {
    CUgraphNode first = ((const built *)data_of_node(node))->first_dependency;
    if (out && *count) *out = first;
    *count = first != NULL;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode *out, size_t *count) {
    CUgraphNode first = NULL;
    size_t found = 1;
    cuGraphGetNodes(graph, &first, &found);
    if (out && *count) *out = first;
    *count = found;
    return CUDA_SUCCESS;
}

// ---- Linking ----

struct CUlinkState_st {
    char *errors;
    void *image;
    size_t size;
};

CUresult cuLinkCreate(unsigned count, CUjit_option *options, void **values, CUlinkState *out) {
    *out = zeroed(sizeof **out);
    for (unsigned i = 0; i < count; i++)
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER) (*out)->errors = values[i];
    return check_context();
}

CUresult cuLinkAddData(CUlinkState link, CUjitInputType type, void *data, size_t size,
                       const char *name, unsigned count, CUjit_option *options, void **values) {
    if (type == CU_JIT_INPUT_PTX && !strstr(data, ".version")) {
        sprintf(link->errors, "%.100s: fatal: it has no .version", name);
        return CUDA_ERROR_INVALID_PTX;
    }
    link->image = duplicate(data, size);
    link->size = size;
    return CUDA_SUCCESS;
}

CUresult cuLinkComplete(CUlinkState link, void **out_image, size_t *out_size) {
    *out_image = link->image;
    *out_size = link->size;
    return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState link) {
    free(link->image);
    free(link);
    return CUDA_SUCCESS;
}

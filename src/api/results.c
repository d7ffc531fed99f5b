// Working out the results of a call, and allocating them.
#include "api/function.h"
#include "base/numbers.h"
#include "fuse/shape.h"

#include <stdlib.h>

enum { RESULT_ALIGNMENT = 256 };

typedef struct inference {
    arena memory;
    const callee *callee;
    const wick_arg *inputs;
    size_t count, position;
    wick_layout *layouts;
} inference;

static void infer(void *context) {
    inference *call = context;
    const wick_graph *graph = call->callee->graph;
    argument_table table = {.graph = graph, .device = call->callee->device->dlpack};
    arguments_read(&table, &call->memory, call->inputs, call->count, &call->position);
    const signature given = callee_signature(call->callee, &table, 0);
    const wick_status status = plan_infer(&given, call->layouts);
    if (status != WICK_OK && table.positions == 0) {
        // What stands in for an empty list need not suit the graph.
        for (size_t i = 0; i < graph->result_count; i++)
            call->layouts[i] = (wick_layout){
                .dtype = dtype_to_dlpack(DTYPE_F32), .per_position = true, .view_of = -1};
        return;
    }
    if (status != WICK_OK && table.listed) status_add_context("position %zu", call->position);
    arena_check(&call->memory, status);
}

wick_status wick_infer(wick_function *function, const wick_arg *inputs, size_t count,
                       size_t position, wick_layout *out_layouts) {
    if (!function || (!out_layouts && function->callee.graph->result_count))
        return FAIL(WICK_INVALID, "the function or out_layouts is NULL");
    inference call = {{0}, &function->callee, inputs, count, position, out_layouts};
    const wick_status status = arena_try(&call.memory, infer, &call);
    arena_release(&call.memory);
    return status;
}

struct wick_results {
    arena memory;
    wick_device *device;
    void *data;
    size_t count;
    wick_arg *values, *targets;
};

typedef struct evaluation {
    wick_results *results;
    wick_function *function;
    const wick_arg *inputs;
    size_t input_count, positions;
    wick_stream stream;
    DLTensor **tensors; // By result, then position, as is the next.
    int **view_of;
    size_t bytes;
} evaluation;

static size_t length_of(const wick_arg *result) {
    return result->kind == WICK_ARG_TENSORS ? result->count : 1;
}

// Until the memory exists, byte_offset holds a tensor's place in it, or in the tensor that it
// views.
static void describe(evaluation *e, const wick_layout *layout, size_t index, size_t position) {
    arena *memory = &e->results->memory;
    int64_t bytes = layout->dtype.bits / 8;
    DLTensor *tensor = &e->tensors[index][position];
    *tensor = (DLTensor){
        .device = e->results->device->dlpack,
        .ndim = layout->ndim,
        .dtype = layout->dtype,
        .shape = arena_copy(memory, layout->shape, layout->ndim, sizeof(int64_t)),
        .strides = arena_copy(memory, layout->strides, layout->ndim, sizeof(int64_t)),
        .byte_offset = layout->view_of < 0 ? e->bytes : (uint64_t)(layout->offset * bytes)};
    e->view_of[index][position] = layout->view_of;
    if (layout->view_of >= 0) return;
    for (int d = 0; d < layout->ndim; d++) bytes *= layout->shape[d];
    e->bytes += round_up(bytes, RESULT_ALIGNMENT);
    if (e->bytes > SIZE_MAX / 4) arena_check(memory, FAIL_NO_MEMORY());
}

// A target is wanted at every position or at none. So a result that is a view at only some of them,
// as a reshape can be, is a copy at all.
static bool is_always_view(const evaluation *e, size_t index) {
    for (size_t position = 0; position < length_of(&e->results->values[index]); position++)
        if (e->view_of[index][position] < 0) return false;
    return true;
}

static void describe_all(evaluation *e) {
    wick_results *results = e->results;
    arena *memory = &results->memory;
    wick_layout *layouts = ARENA_NEW(memory, wick_layout, results->count);
    for (size_t position = 0; position == 0 || position < e->positions; position++) {
        arena_check(memory, wick_infer(e->function, e->inputs, e->input_count, position, layouts));
        for (size_t i = 0; i < results->count; i++) {
            if (position == 0) {
                const size_t length = layouts[i].per_position ? e->positions : 1;
                e->tensors[i] = ARENA_NEW(memory, DLTensor, length);
                e->view_of[i] = ARENA_NEW(memory, int, length);
                results->values[i] = layouts[i].per_position ? wick_tensors(e->tensors[i], length)
                                                             : wick_tensor(e->tensors[i]);
            }
            if (position < length_of(&results->values[i])) describe(e, &layouts[i], i, position);
        }
    }
}

static void make_own(evaluation *e, size_t index, size_t position) {
    const DLTensor *view = &e->tensors[index][position];
    shape size = {.rank = view->ndim};
    wick_layout layout = {.dtype = view->dtype, .ndim = view->ndim, .view_of = -1};
    for (int d = 0; d < view->ndim; d++) size.size[d] = layout.shape[d] = view->shape[d];
    strides_preserved(&size, view->strides, layout.strides);
    describe(e, &layout, index, position);
}

static void point(DLTensor *tensor, const void *base, uint64_t base_offset) {
    tensor->data = (void *)((uintptr_t)base + base_offset + tensor->byte_offset);
    tensor->byte_offset = 0;
}

static void evaluate(void *context) {
    evaluation *e = context;
    wick_results *results = e->results;
    arena *memory = &results->memory;
    const size_t count = results->count;
    wick_arg *args = ARENA_NEW(memory, wick_arg, e->input_count + count);
    results->targets = args + e->input_count;
    results->values = ARENA_NEW(memory, wick_arg, count);
    e->tensors = ARENA_NEW(memory, DLTensor *, count);
    e->view_of = ARENA_NEW(memory, int *, count);
    describe_all(e);
    for (size_t i = 0; i < count; i++) {
        if (is_always_view(e, i) && length_of(&results->values[i]) > 0) continue;
        results->targets[i] = results->values[i];
        for (size_t position = 0; position < length_of(&results->values[i]); position++)
            if (e->view_of[i][position] >= 0) make_own(e, i, position);
    }

    arena_check(memory, wick_alloc(results->device, e->bytes, &results->data));
    for (size_t i = 0; i < count; i++)
        for (size_t position = 0;
             position < length_of(&results->targets[i]) && results->targets[i].kind; position++)
            point(&e->tensors[i][position], results->data, 0);
    for (size_t i = 0; i < count; i++) {
        for (size_t position = 0;
             !results->targets[i].kind && position < length_of(&results->values[i]); position++) {
            const size_t owner = e->view_of[i][position];
            const wick_arg *base = owner < e->input_count
                                       ? &e->inputs[owner]
                                       : &results->values[owner - e->input_count];
            const DLTensor *viewed = &base->tensors[base->kind == WICK_ARG_TENSORS ? position : 0];
            point(&e->tensors[i][position], viewed->data, viewed->byte_offset);
        }
    }
    for (size_t i = 0; i < e->input_count; i++) args[i] = e->inputs[i];
    arena_check(memory, wick_call(e->function, args, e->input_count + count, e->stream));
}

wick_status wick_evaluate(wick_function *function, const wick_arg *inputs, size_t count,
                          wick_stream stream, wick_results **out_results) {
    if (!function || !out_results) return FAIL(WICK_INVALID, "the function or out_results is NULL");
    const wick_graph *graph = function->callee.graph;
    if (count != graph->input_count || (count > 0 && !inputs))
        return FAIL(WICK_INVALID, "the graph has %zu inputs, but the call has %zu",
                    graph->input_count, inputs ? count : 0);
    wick_results *results = calloc(1, sizeof *results);
    if (!results) return FAIL_NO_MEMORY();
    results->device = device_retain(function->callee.device);
    results->count = graph->result_count;
    evaluation e = {results, function, inputs, count, .positions = 1, .stream = stream};
    for (size_t i = 0; i < count; i++)
        if (inputs[i].kind == WICK_ARG_TENSORS || inputs[i].kind == WICK_ARG_SCALARS)
            e.positions = inputs[i].count;
    const wick_status status = arena_try(&results->memory, evaluate, &e);
    if (status != WICK_OK) wick_results_destroy(results);
    *out_results = status == WICK_OK ? results : NULL;
    return status;
}

wick_arg wick_results_get(const wick_results *results, size_t index) {
    return results && index < results->count ? results->values[index] : wick_none();
}

wick_arg wick_results_target(const wick_results *results, size_t index) {
    return results && index < results->count ? results->targets[index] : wick_none();
}

void wick_results_destroy(wick_results *results) {
    if (!results) return;
    wick_free(results->device, results->data);
    wick_device_close(results->device);
    arena_release(&results->memory);
    free(results);
}

// Working out the results of a call, and allocating them.
#include "compiler/fuse/shape.h"
#include "runtime/api/function.h"
#include "support/base/numbers.h"

#include <stdlib.h>

enum { RESULT_ALIGNMENT = 256 };

typedef struct inference {
    arena memory;
    const callee *callee;
    const wick_arg *inputs;
    size_t count, position;
    char *out_layouts;
    size_t layout_size;
} inference;

static void infer(void *context) {
    inference *call = context;
    const wick_graph *graph = call->callee->graph;
    argument_table table = {.graph = graph, .device = call->callee->device->dlpack};
    arguments_read(&table, &call->memory, call->inputs, call->count, &call->position);
    const signature given = callee_signature(call->callee, &table, 0);
    wick_layout *layouts = ARENA_NEW(&call->memory, wick_layout, graph->result_count);
    const wick_status status = plan_infer(&given, layouts);
    // What stands in for an empty list need not suit the graph.
    if (status != WICK_OK && table.positions > 0) {
        if (table.listed) status_add_position(call->position);
        arena_unwind(&call->memory, status);
    }
    const wick_layout unknown = {
        .dtype = dtype_to_dlpack(DTYPE_F32), .per_position = true, .view_of = -1};
    const size_t size = call->layout_size;
    for (size_t i = 0; i < graph->result_count; i++) {
        char *out = memset(call->out_layouts + i * size, 0, size);
        memcpy(out, status == WICK_OK ? &layouts[i] : &unknown,
               size < sizeof unknown ? size : sizeof unknown);
    }
}

wick_status(wick_infer)(wick_function *function, const wick_arg *inputs, size_t count,
                        size_t position, wick_layout *out_layouts) {
    const size_t size = offsetof(wick_layout, offset) + sizeof out_layouts->offset;
    return wick_infer_sized(size, function, inputs, count, position, out_layouts);
}

wick_status wick_infer_sized(size_t layout_size, wick_function *function, const wick_arg *inputs,
                             size_t count, size_t position, wick_layout *out_layouts) {
    if (!function || (!out_layouts && function->callee.graph->result_count))
        return FAIL(WICK_INVALID, "the function or out_layouts is NULL");
    inference call = {{0},      &function->callee,   inputs,     count,
                      position, (char *)out_layouts, layout_size};
    const wick_status status = arena_try(&call.memory, infer, &call);
    arena_release(&call.memory);
    return status;
}

// Empty lists have no plan, if what stands in for them does not suit the graph.
bool outline_is_list(const binding *outline, size_t result) {
    return !outline->plans[0] || outline->plans[0]->results[result].per_position;
}

size_t outline_length(const binding *outline, size_t result) {
    return outline_is_list(outline, result) ? outline->table.positions : 1;
}

bool outline_is_view(const binding *outline, size_t result) {
    for (size_t position = 0; position < outline_length(outline, result); position++)
        if (outline->plans[position]->results[result].view_of < 0) return false;
    return outline_length(outline, result) > 0;
}

wick_layout outline_copy(const binding *outline, size_t result, size_t position) {
    const wick_layout *planned = &outline->plans[position]->results[result];
    wick_layout layout = *planned;
    if (layout.view_of < 0) return layout;
    shape size = {.rank = layout.ndim};
    memcpy(size.size, layout.shape, sizeof size.size);
    strides_preserved(&size, planned->strides, layout.strides);
    return layout;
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
    const binding *outline;
    const wick_arg *inputs;
    size_t input_count;
    wick_arg *args;
    size_t bytes;
} evaluation;

// Until the memory exists, byte_offset holds a tensor's place in it, or in the tensor that it
// views.
static DLTensor describe(evaluation *e, wick_layout layout, bool is_view) {
    arena *memory = &e->results->memory;
    int64_t bytes = layout.dtype.bits / 8;
    const DLTensor tensor = {
        .device = e->results->device->dlpack,
        .ndim = layout.ndim,
        .dtype = layout.dtype,
        .shape = arena_copy(memory, layout.shape, layout.ndim, sizeof(int64_t)),
        .strides = arena_copy(memory, layout.strides, layout.ndim, sizeof(int64_t)),
        .byte_offset = is_view ? (uint64_t)(layout.offset * bytes) : e->bytes};
    for (int d = 0; d < layout.ndim; d++) bytes *= layout.shape[d];
    if (!is_view) e->bytes += round_up(bytes, RESULT_ALIGNMENT);
    if (e->bytes > SIZE_MAX / 4) arena_check(memory, FAIL_NO_MEMORY());
    return tensor;
}

static DLTensor *describe_result(evaluation *e, size_t index) {
    const binding *outline = e->outline;
    const size_t length = outline_length(outline, index);
    const bool is_view = outline_is_view(outline, index);
    DLTensor *tensors = ARENA_NEW(&e->results->memory, DLTensor, length);
    for (size_t position = 0; position < length; position++)
        tensors[position] = describe(e,
                                     is_view ? outline->plans[position]->results[index]
                                             : outline_copy(outline, index, position),
                                     is_view);
    e->results->values[index] =
        outline_is_list(outline, index) ? wick_tensors(tensors, length) : wick_tensor(tensors);
    if (!is_view) e->results->targets[index] = e->results->values[index];
    return tensors;
}

static void point(DLTensor *tensor, const void *base, uint64_t base_offset) {
    tensor->data = (void *)((uintptr_t)base + base_offset + tensor->byte_offset);
    tensor->byte_offset = 0;
}

static void allocate_results(void *context) {
    evaluation *e = context;
    wick_results *results = e->results;
    arena *memory = &results->memory;
    const size_t count = results->count;
    e->args = ARENA_NEW(memory, wick_arg, e->input_count + count);
    for (size_t i = 0; i < e->input_count; i++) e->args[i] = e->inputs[i];
    results->targets = e->args + e->input_count;
    results->values = ARENA_NEW(memory, wick_arg, count);
    DLTensor **tensors = ARENA_NEW(memory, DLTensor *, count);
    for (size_t i = 0; i < count; i++) tensors[i] = describe_result(e, i);

    arena_check(memory, wick_alloc(results->device, e->bytes, &results->data));
    for (size_t i = 0; i < count; i++)
        for (size_t position = 0; position < results->targets[i].count; position++)
            point(&tensors[i][position], results->data, 0);
    for (size_t i = 0; i < count; i++) {
        for (size_t position = 0; !results->targets[i].kind && position < results->values[i].count;
             position++) {
            const size_t owner = e->outline->plans[position]->results[i].view_of;
            const wick_arg *base = owner < e->input_count
                                       ? &e->inputs[owner]
                                       : &results->values[owner - e->input_count];
            const DLTensor *viewed = &base->tensors[base->kind == WICK_ARG_TENSORS ? position : 0];
            point(&tensors[i][position], viewed->data, viewed->byte_offset);
        }
    }
}

static wick_status evaluate(wick_function *function, const wick_arg *inputs, size_t count,
                            wick_stream stream, wick_results **out_results) {
    const wick_graph *graph = function->callee.graph;
    if (count != graph->input_count || (count > 0 && !inputs))
        return FAIL(WICK_INVALID, "the graph has %zu inputs, but the call has %zu",
                    graph->input_count, inputs ? count : 0);
    binding *outline = function_take(function, BINDING_OUTLINE, inputs, count, NULL);
    if (!outline) TRY(function_bind(function, BINDING_OUTLINE, inputs, count, &outline));
    wick_results *results = calloc(1, sizeof *results);
    if (!results) {
        binding_destroy(outline);
        return FAIL_NO_MEMORY();
    }
    results->device = device_retain(function->callee.device);
    results->count = graph->result_count;
    evaluation e = {results, outline, inputs, .input_count = count};
    wick_status status = arena_try(&results->memory, allocate_results, &e);
    function_keep(function, outline, NULL);
    if (status == WICK_OK) status = function_call(function, e.args, count + results->count, stream);
    if (status != WICK_OK) wick_results_destroy(results);
    *out_results = status == WICK_OK ? results : NULL;
    return status;
}

wick_status wick_evaluate(wick_function *function, const wick_arg *inputs, size_t count,
                          wick_stream stream, wick_results **out_results) {
    if (!function || !out_results) return FAIL(WICK_INVALID, "the function or out_results is NULL");
    RETURN_TIMED(EVENT_CALL, function->callee.label, 0,
                 evaluate(function, inputs, count, stream, out_results));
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

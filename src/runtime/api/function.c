// Compiling, calling and binding.
#include "runtime/api/function.h"

#include "support/base/table.h"

#include <stdlib.h>

// Idle bindings are dropped, oldest first, once their workspaces pass this.
#define IDLE_WORKSPACE_BYTES ((size_t)256 << 20)

wick_statistics wick_stats(void) {
    return (wick_statistics){.compiles = process_counts.compiles,
                             .launches = process_counts.launches};
}

static wick_status read_options(const wick_options *given, size_t size, wick_options *out) {
    *out = (wick_options){0};
    if (!given) return WICK_OK;
    for (size_t at = sizeof *out; at < size; at++)
        if (((const char *)given)[at] != 0)
            return FAIL(WICK_UNSUPPORTED, "an option is set that wick " WICK_VERSION " lacks");
    memcpy(out, given, size < sizeof *out ? size : sizeof *out);
    return WICK_OK;
}

wick_status(wick_compile)(wick_graph *graph, wick_device *device, const wick_options *options,
                          wick_function **out_function) {
    const size_t size = offsetof(wick_options, combiner_context) + sizeof options->combiner_context;
    return wick_compile_sized(size, graph, device, options, out_function);
}

wick_status wick_compile_sized(size_t options_size, wick_graph *graph, wick_device *device,
                               const wick_options *options, wick_function **out_function) {
    TRY(wick_graph_status(graph));
    wick_options known;
    TRY(read_options(options, options_size, &known));
    if (!device || !out_function) return FAIL(WICK_INVALID, "the device or out_function is NULL");
    wick_function *function = *out_function = calloc(1, sizeof *function);
    if (!function) return FAIL_NO_MEMORY();
    function->callee = (callee){.graph = graph_retain(graph), .device = device_retain(device)};
    function->callee.options = known;
    function->references = 1;
    pthread_mutex_init(&function->lock, NULL);
    label_callee(&function->callee);
    const wick_status status =
        device->operations->adopt ? device->operations->adopt(&function->callee) : WICK_OK;
    if (status == WICK_OK) return WICK_OK;
    wick_function_destroy(function);
    *out_function = NULL;
    return status;
}

void wick_function_destroy(wick_function *function) {
    if (!function || --function->references > 0) return;
    for (size_t i = 0; i < function->idle_count; i++) binding_destroy(function->idle[i].bound);
    if (function->callee.number) function->callee.device->operations->disown(&function->callee);
    wick_graph_destroy(function->callee.graph);
    wick_device_close(function->callee.device);
    pthread_mutex_destroy(&function->lock);
    free(function->kernels);
    free(function);
}

// Returns whether the kernel is new to the function.
static bool note_kernel(wick_function *function, const kernel *used) {
    const uint64_t hash = used->hash ^ used->direct;
    for (size_t i = 0; i < function->kernel_count; i++)
        if (function->kernels[i] == hash) return false;
    TABLE_APPEND(function->kernels, function->kernel_count, &hash);
    return true;
}

static void count_compile(wick_function *function, const binding *bound) {
    bool is_new = false;
    pthread_mutex_lock(&function->lock);
    for (size_t i = 0; i < bound->bucket_count; i++)
        is_new |= note_kernel(function, bound->buckets[i].launch.kernel);
    pthread_mutex_unlock(&function->lock);
    process_counts.compiles += is_new;
}

wick_status function_bind(wick_function *function, binding_kind kind, const wick_arg *args,
                          size_t count, binding **out) {
    TRY(binding_create(&function->callee, kind, args, count, out));
    count_compile(function, *out);
    return WICK_OK;
}

wick_status function_run(wick_function *function, binding **bound, wick_stream stream) {
    const uintptr_t before = (uintptr_t)*bound;
    const wick_status status = binding_run(bound, stream);
    if ((uintptr_t)*bound != before) count_compile(function, *bound);
    return status;
}

// Streams do not share a workspace, or each would wait for the other.
binding *function_take(wick_function *function, binding_kind kind, const wick_arg *args,
                       size_t count, wick_stream stream) {
    binding *found = NULL;
    pthread_mutex_lock(&function->lock);
    for (size_t i = 0; i < function->idle_count && !found; i++) {
        struct idle_binding *idle = &function->idle[i];
        if (idle->bound->kind != kind || (idle->bound->workspace_bytes && idle->stream != stream))
            continue;
        if (!arguments_update(&idle->bound->table, args, count)) continue;
        found = idle->bound;
        memmove(idle, idle + 1, (--function->idle_count - i) * sizeof *idle);
    }
    pthread_mutex_unlock(&function->lock);
    return found;
}

void function_keep(wick_function *function, binding *bound, wick_stream stream) {
    pthread_mutex_lock(&function->lock);
    size_t kept = 0, bytes = 0;
    for (size_t i = 0; i < function->idle_count; i++) {
        const struct idle_binding idle = function->idle[i];
        bytes += idle.bound->workspace_bytes;
        if (kept + 1 < FUNCTION_IDLE_BINDINGS &&
            (bytes <= IDLE_WORKSPACE_BYTES || !idle.bound->workspace_bytes))
            function->idle[kept++] = idle;
        else
            binding_destroy(idle.bound);
    }
    memmove(function->idle + 1, function->idle, kept * sizeof *function->idle);
    function->idle[0] = (struct idle_binding){bound, stream};
    function->idle_count = kept + 1;
    pthread_mutex_unlock(&function->lock);
}

void function_shrink(wick_function *function) {
    pthread_mutex_lock(&function->lock);
    for (size_t i = 0; i < function->idle_count; i++)
        binding_close_workspace(function->idle[i].bound);
    pthread_mutex_unlock(&function->lock);
}

wick_status function_call(wick_function *function, const wick_arg *args, size_t count,
                          wick_stream stream) {
    binding *bound = function_take(function, BINDING_WHOLE, args, count, stream);
    if (!bound) TRY(function_bind(function, BINDING_WHOLE, args, count, &bound));
    const wick_status status = function_run(function, &bound, stream);
    function_keep(function, bound, stream);
    return status;
}

wick_status wick_call(wick_function *function, const wick_arg *args, size_t count,
                      wick_stream stream) {
    if (!function) return FAIL(WICK_INVALID, "the function is NULL");
    RETURN_TIMED(EVENT_CALL, function->callee.label, 0,
                 function_call(function, args, count, stream));
}

wick_status wick_bind(wick_function *function, const wick_arg *args, size_t count,
                      wick_binding **out_binding) {
    if (!function || !out_binding) return FAIL(WICK_INVALID, "the function or out_binding is NULL");
    binding *bound;
    TRY(function_bind(function, BINDING_WHOLE, args, count, &bound));
    *out_binding = malloc(sizeof **out_binding);
    if (!*out_binding) {
        binding_destroy(bound);
        return FAIL_NO_MEMORY();
    }
    function->references++;
    **out_binding = (wick_binding){function, bound, true};
    return WICK_OK;
}

static wick_status run_held(wick_binding *held, const wick_arg *args, size_t count,
                            wick_stream stream) {
    if (!args && !held->can_repeat)
        return FAIL(WICK_INVALID, "the latest call was refused, so it cannot be repeated");
    if (args && !arguments_update(&held->bound->table, args, count)) {
        held->can_repeat = false;
        binding *fresh;
        TRY(function_bind(held->function, BINDING_WHOLE, args, count, &fresh));
        binding_destroy(held->bound);
        held->bound = fresh;
    }
    held->can_repeat = true;
    return function_run(held->function, &held->bound, stream);
}

wick_status wick_run(wick_binding *held, const wick_arg *args, size_t count, wick_stream stream) {
    if (!held) return FAIL(WICK_INVALID, "the binding is NULL");
    RETURN_TIMED(EVENT_CALL, held->function->callee.label, 0, run_held(held, args, count, stream));
}

void wick_binding_destroy(wick_binding *held) {
    if (!held) return;
    binding_destroy(held->bound);
    wick_function_destroy(held->function);
    free(held);
}

#include "tools/measure/runners.h"

#include "runtime/device/arguments.h"
#include "support/base/numbers.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 64 };

extern const char runners_script[]; // The text of runners.py.

const char *const runner_names[RUNNER_COUNT] = {"eager", "nnc-static", "nnc-dynamic", "inductor"};

// ---- The request ----

static json_t *integers(const int64_t *numbers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) json_array_append_new(list, json_integer(numbers[i]));
    return list;
}

// Copies all the memory that the tensor spans to the end of the shared file.
static wick_status add_tensor(json_t *list, FILE *memory, wick_device *device,
                              const DLTensor *tensor) {
    const dtype type = dtype_from_dlpack(tensor->dtype);
    extent span;
    TRY(tensor_measure(tensor, &span));
    const int64_t bytes = span.high, start = round_up(ftello(memory), ALIGNMENT);
    char *copy = malloc(bytes + 1);
    if (!copy) return FAIL_NO_MEMORY();
    wick_status status = wick_download(device, copy, span.data, bytes, NULL);
    // With the extra byte, the file reaches the start of even an empty tensor.
    copy[bytes] = 0;
    if (status == WICK_OK &&
        (fseeko(memory, start, SEEK_SET) != 0 || fwrite(copy, bytes + 1, 1, memory) != 1))
        status = FAIL(WICK_IO, "cannot pass a tensor to PyTorch: %m");
    free(copy);
    json_array_append_new(list, json_pack("{sssIsIsoso}", "dtype", dtypes[type].name, "start",
                                          (json_int_t)start, "end", (json_int_t)start + bytes,
                                          "sizes", integers(tensor->shape, tensor->ndim), "strides",
                                          integers(tensor->strides, tensor->ndim)));
    return status;
}

static wick_status add_argument(json_t *list, FILE *memory, wick_device *device, wick_arg arg) {
    if (arg.kind == WICK_ARG_TENSOR) return add_tensor(list, memory, device, arg.tensors);
    json_array_append_new(list, arg.scalar.kind == WICK_BOOL  ? json_boolean(arg.scalar.integer)
                                : arg.scalar.kind == WICK_INT ? json_integer(arg.scalar.integer)
                                                              : json_real(arg.scalar.real));
    return WICK_OK;
}

static bool is_comparable(const wick_graph *graph) {
    for (const graph_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->kind == GRAPH_OP && op_has(node->op, TRAIT_RANDOM) &&
            node->op != OP_native_dropout)
            return false;
    return true;
}

// PyTorch compares the results, and then the input tensors if the graph updates any.
static wick_status add_arguments(json_t *request, FILE *memory, const runner_call *call) {
    json_t *inputs = json_object_get(request, "inputs"),
           *results = json_object_get(request, "results");
    const bool compares = is_comparable(call->graph);
    const bool compares_inputs = compares && graph_updates_inputs(call->graph);
    rewind(memory);
    fputc(0, memory); // An empty file could not be mapped.
    for (size_t i = 0; i < call->graph->input_count; i++)
        TRY(add_argument(inputs, memory, call->device, call->inputs_before[i]));
    for (size_t i = 0; compares && i < call->graph->result_count; i++)
        TRY(add_argument(results, memory, call->device, wick_results_get(call->results, i)));
    for (size_t i = 0; compares_inputs && i < call->graph->input_count; i++)
        if (call->inputs_after[i].kind == WICK_ARG_TENSOR)
            TRY(add_argument(results, memory, call->device, call->inputs_after[i]));
    return fflush(memory) == 0 ? WICK_OK : FAIL(WICK_IO, "cannot pass tensors to PyTorch: %m");
}

// ---- The replies ----

static runner_report report_with(int outcome, const char *note) {
    runner_report made = {.outcome = outcome};
    snprintf(made.note, sizeof made.note, "%s", note);
    return made;
}

static runner_report report_of(const json_t *reply) {
    const char *error = json_string_value(json_object_get(reply, "error"));
    const char *difference = json_string_value(json_object_get(reply, "difference"));
    if (error)
        return report_with(json_is_true(json_object_get(reply, "missing")) ? RUNNER_MISSING
                                                                           : RUNNER_FAILED,
                           error);
    runner_report made =
        report_with(!difference   ? RUNNER_NOT_COMPARED
                    : *difference ? RUNNER_DIFFERS
                                  : RUNNER_AGREES,
                    difference ? difference : "not compared: its results are random, or none");
    made.microseconds = json_number_value(json_object_get(reply, "us"));
    made.first_milliseconds = json_number_value(json_object_get(reply, "first_ms"));
    return made;
}

static bool is_asked(const runners *all, runner which) {
    return all->wanted[which] && all->missing[which].outcome != RUNNER_MISSING;
}

// Asks for the runners from `first` on. A process that has died is replaced.
static wick_status ask(runners *all, json_t *request, runner first) {
    if (!all->python.id)
        TRY(python_start(&all->python, "torch", runners_script, fileno(all->memory)));
    json_t *names = json_array();
    for (runner which = first; which < RUNNER_COUNT; which++)
        if (is_asked(all, which)) json_array_append_new(names, json_string(runner_names[which]));
    json_object_set_new(request, "runners", names);
    return python_send(&all->python, request);
}

static void gather_replies(runners *all, json_t *request, runner_report *reports) {
    bool has_asked = false;
    for (runner which = 0; which < RUNNER_COUNT; which++) {
        if (!is_asked(all, which)) continue;
        if (!(has_asked && all->python.id) && ask(all, request, which) != WICK_OK) {
            reports[which] = all->missing[which] =
                report_with(RUNNER_MISSING, wick_error_message());
            continue;
        }
        has_asked = true;
        json_t *reply = NULL;
        reports[which] = python_receive(&all->python, &reply) == WICK_OK
                             ? report_of(reply)
                             : report_with(RUNNER_FAILED, wick_error_message());
        if (reports[which].outcome == RUNNER_MISSING) all->missing[which] = reports[which];
        if (json_is_true(json_object_get(reply, "restart"))) python_stop(&all->python);
        json_decref(reply);
    }
}

bool runners_are_wanted(const runners *all) {
    return memchr(all->wanted, true, sizeof all->wanted) != NULL;
}

wick_status runners_run(runners *all, const runner_call *call,
                        runner_report out_reports[RUNNER_COUNT]) {
    memcpy(out_reports, all->missing, sizeof all->missing);
    if (!all->memory) all->memory = fdopen(memfd_create("tensors", MFD_CLOEXEC), "w");
    if (!all->memory) return FAIL(WICK_IO, "cannot make memory to share with PyTorch: %m");
    json_t *request = json_pack(
        "{sssssIsIsIs[]s[]}", "text", call->ir, "device", wick_device_name(call->device), "sets",
        (json_int_t)call->instance_count, "threads", (json_int_t)wick_thread_count(),
        "result_count", (json_int_t)call->graph->result_count, "inputs", "results");
    if (!request) return FAIL(WICK_INVALID, "PyTorch cannot be given a graph that is not UTF-8");
    const wick_status status = add_arguments(request, all->memory, call);
    if (status == WICK_OK) gather_replies(all, request, out_reports);
    json_decref(request);
    return status;
}

void runners_release(runners *all) {
    python_stop(&all->python);
    if (all->memory) fclose(all->memory);
}

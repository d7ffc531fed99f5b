#include "tools/cli/peers.h"

#include "runtime/device/arguments.h"
#include "support/base/numbers.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 64 };

extern const char runners_script[]; // The text of runners.py.

const char *const peer_names[PEER_COUNT] = {"eager", "nnc-static", "nnc-dynamic", "inductor"};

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
    // The extra byte keeps the file from being empty, which could not be mapped.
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

static wick_status add_arguments(json_t *list, FILE *memory, wick_device *device,
                                 const wick_arg *args, size_t count) {
    for (const wick_arg *arg = args; arg < args + count; arg++) {
        if (arg->kind == WICK_ARG_TENSOR)
            TRY(add_tensor(list, memory, device, arg->tensors));
        else
            json_array_append_new(list,
                                  arg->scalar.kind == WICK_BOOL  ? json_boolean(arg->scalar.integer)
                                  : arg->scalar.kind == WICK_INT ? json_integer(arg->scalar.integer)
                                                                 : json_real(arg->scalar.real));
    }
    return WICK_OK;
}

static wick_status add_tensors(json_t *request, FILE *memory, const exhibit *ours) {
    rewind(memory);
    fputc(0, memory);
    TRY(add_arguments(json_object_get(request, "inputs"), memory, ours->device, ours->inputs,
                      ours->input_count));
    TRY(add_arguments(json_object_get(request, "results"), memory, ours->device, ours->outcome,
                      ours->outcome_count));
    return fflush(memory) == 0 ? WICK_OK : FAIL(WICK_IO, "cannot pass tensors to PyTorch: %m");
}

// ---- The replies ----

static peer_report failure(int outcome, const char *note) {
    peer_report made = {.outcome = outcome};
    snprintf(made.note, sizeof made.note, "%s", note);
    return made;
}

static peer_report report_of(const json_t *reply) {
    const char *error = json_string_value(json_object_get(reply, "error"));
    const char *difference = json_string_value(json_object_get(reply, "difference"));
    if (error)
        return failure(json_is_true(json_object_get(reply, "missing")) ? PEER_MISSING : PEER_FAILED,
                       error);
    peer_report made =
        failure(!difference   ? PEER_NOT_COMPARED
                : *difference ? PEER_DIFFERS
                              : PEER_AGREES,
                difference ? difference : "not compared: its results are random, or none");
    made.microseconds = json_number_value(json_object_get(reply, "us"));
    made.first_milliseconds = json_number_value(json_object_get(reply, "first_ms"));
    return made;
}

static bool is_asked(const peers *all, peer which) {
    return all->wanted[which] && all->missing[which].outcome != PEER_MISSING;
}

// Asks for the runners from `first` on. A process that has died is replaced.
static wick_status ask(peers *all, json_t *request, peer first) {
    if (!all->python.id)
        TRY(python_start(&all->python, "torch", runners_script, fileno(all->memory)));
    json_t *names = json_array();
    for (peer which = first; which < PEER_COUNT; which++)
        if (is_asked(all, which)) json_array_append_new(names, json_string(peer_names[which]));
    json_object_set_new(request, "runners", names);
    return python_send(&all->python, request);
}

static void gather_replies(peers *all, json_t *request, peer_report *reports) {
    bool has_asked = false;
    for (peer which = 0; which < PEER_COUNT; which++) {
        if (!is_asked(all, which)) continue;
        if (!(has_asked && all->python.id) && ask(all, request, which) != WICK_OK) {
            for (; which < PEER_COUNT; which++)
                if (is_asked(all, which))
                    reports[which] = all->missing[which] =
                        failure(PEER_MISSING, wick_error_message());
            return;
        }
        has_asked = true;
        json_t *reply = NULL;
        reports[which] = python_receive(&all->python, &reply) == WICK_OK
                             ? report_of(reply)
                             : failure(PEER_FAILED, wick_error_message());
        if (reports[which].outcome == PEER_MISSING) all->missing[which] = reports[which];
        if (json_is_true(json_object_get(reply, "restart"))) python_stop(&all->python);
        json_decref(reply);
    }
}

wick_status peers_run(peers *all, const exhibit *ours, const char *text, size_t sets,
                      peer_report out_reports[PEER_COUNT]) {
    memcpy(out_reports, all->missing, sizeof all->missing);
    if (!all->memory) all->memory = fdopen(memfd_create("tensors", MFD_CLOEXEC), "w");
    if (!all->memory) return FAIL(WICK_IO, "cannot make memory to share with PyTorch: %m");
    json_t *request = json_pack("{sssssIsIsIs[]s[]}", "text", text ? text : ours->fallback,
                                "device", wick_device_name(ours->device), "sets", (json_int_t)sets,
                                "threads", (json_int_t)wick_thread_count(), "result_count",
                                (json_int_t)ours->result_count, "inputs", "results");
    if (!request) return FAIL(WICK_INVALID, "PyTorch cannot be given a graph that is not UTF-8");
    const wick_status status = add_tensors(request, all->memory, ours);
    if (status == WICK_OK) gather_replies(all, request, out_reports);
    json_decref(request);
    return status;
}

void peers_release(peers *all) {
    python_stop(&all->python);
    if (all->memory) fclose(all->memory);
}

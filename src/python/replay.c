// _core.Recorder, and the _core.CapturedGraph that it makes.
#include "python/replay.h"

#include "python/pytorch.h"
#include "runtime/cuda/replay.h"
#include "support/profile/span.h"

#include <stdlib.h>

static PyTypeObject *graph_type;

// ---- Whether to replay ----

// A GPU's device is never closed.
static wick_device *open_gpu(call *c, int gpu) {
    static wick_device *opened[64];
    if (gpu < 0 || (size_t)gpu >= sizeof opened / sizeof *opened)
        arena_raise(&c->memory, WICK_INVALID, "there is no GPU %d", gpu);
    if (!opened[gpu])
        arena_check(&c->memory,
                    wick_device_open(arena_print(&c->memory, "cuda:%d", gpu), &opened[gpu]));
    return opened[gpu];
}

static wick_stream current_stream(call *c, int gpu) {
    wick_stream stream;
    call_require(c, torch_prepare((DLDevice){kDLCUDA, gpu}, &stream));
    return stream;
}

// The per-thread stream's one handle stands for many streams, on which replays could overlap.
static PyObject *replay_stream(call *c) {
    int gpu;
    call_parse(c, "i", &gpu);
    call_check(c, torch_connect());
    if (profile_is_on() || !or_clear_error(torch_is_unwatched())) Py_RETURN_NONE;
    wick_device *device = open_gpu(c, gpu);
    wick_stream stream = current_stream(c, gpu);
    if (stream == CU_STREAM_PER_THREAD || device->operations->is_capturing(device, stream))
        Py_RETURN_NONE;
    return PyLong_FromVoidPtr(stream);
}

DEFINE_METHOD(replay_stream)

// ---- Captured graphs ----

typedef struct captured_input {
    char *address;  // Where the graph reads it: at its own address, or at a stand-in's.
    size_t bytes;   // From its first element to the end of its last.
    bool is_copied; // To a stand-in, and back again if it is written.
    bool is_written;
    size_t word_count; // Its words follow those of the input before it.
} captured_input;

typedef struct graph_object {
    PyObject base;
    recording recorded;
    size_t input_count, result_count;
    captured_input *inputs;
    uint64_t *words;
    device_copy *results; // Each lacks its `to`.
} graph_object;

static int gpu_of(const graph_object *self) {
    return self->recorded.maker->device->dlpack.device_id;
}

static captured_input declared_input(call *c, const graph_object *self, PyObject *example,
                                     PyObject *facts, uint64_t *out_words) {
    unsigned long long stand_in_address, bytes;
    int is_written;
    call_require(c, PyArg_ParseTuple(facts, "KKp", &stand_in_address, &bytes, &is_written));
    frozen_argument frozen;
    if (!freeze_argument(example, gpu_of(self), &frozen) || (stand_in_address && bytes > INT32_MAX))
        arena_raise(&c->memory, WICK_INVALID, "a graph cannot be given that argument");
    memcpy(out_words, frozen.words, frozen.word_count * sizeof *frozen.words);
    return (captured_input){.address = stand_in_address ? (char *)(uintptr_t)stand_in_address
                                                        : frozen.address,
                            .bytes = bytes,
                            .is_copied = stand_in_address != 0,
                            .is_written = is_written,
                            .word_count = frozen.word_count};
}

static device_copy declared_result(call *c, PyObject *facts) {
    unsigned long long address;
    int bytes;
    call_require(c, PyArg_ParseTuple(facts, "Ki", &address, &bytes));
    return (device_copy){NULL, (void *)(uintptr_t)address, bytes};
}

static void *lasting_copy(call *c, const void *from, size_t bytes) {
    void *copy = malloc(bytes + 1);
    if (!copy) arena_unwind(&c->memory, FAIL_NO_MEMORY());
    return memcpy(copy, from, bytes);
}

static PyObject *declare(call *c) {
    graph_object *self = (graph_object *)c->self;
    PyObject *examples, *facts, *copied;
    call_parse(c, "O!O!O!", &PyList_Type, &examples, &PyList_Type, &facts, &PyList_Type, &copied);
    const size_t input_count = PyList_Size(examples), result_count = PyList_Size(copied);
    if (self->words || (size_t)PyList_Size(facts) != input_count)
        arena_raise(&c->memory, WICK_INVALID,
                    "a graph's inputs are declared once, and all at once");
    captured_input *inputs = ARENA_NEW(&c->memory, captured_input, input_count);
    uint64_t *words = ARENA_NEW(&c->memory, uint64_t, input_count * SIGNATURE_MOST_WORDS);
    size_t word_count = 0;
    for (size_t i = 0; i < input_count; i++) {
        inputs[i] = declared_input(c, self, PyList_GetItem(examples, (Py_ssize_t)i),
                                   PyList_GetItem(facts, (Py_ssize_t)i), words + word_count);
        word_count += inputs[i].word_count;
    }
    device_copy *results = ARENA_NEW(&c->memory, device_copy, result_count);
    for (size_t i = 0; i < result_count; i++)
        results[i] = declared_result(c, PyList_GetItem(copied, (Py_ssize_t)i));
    self->words = lasting_copy(c, words, word_count * sizeof *words);
    self->results = lasting_copy(c, results, result_count * sizeof *results);
    self->inputs = lasting_copy(c, inputs, input_count * sizeof *inputs);
    self->input_count = input_count;
    self->result_count = result_count;
    Py_RETURN_NONE;
}

// The address of each input, or NULL if they are not as they were captured.
static char **addresses_if_alike(call *c, const graph_object *self, PyObject *inputs) {
    if (!self->inputs || (size_t)PyList_Size(inputs) != self->input_count) return NULL;
    char **addresses = ARENA_NEW(&c->memory, char *, self->input_count);
    const uint64_t *words = self->words;
    for (size_t i = 0; i < self->input_count; i++) {
        const captured_input *wanted = &self->inputs[i];
        frozen_argument given;
        if (!freeze_argument(PyList_GetItem(inputs, (Py_ssize_t)i), gpu_of(self), &given) ||
            (!wanted->is_copied && given.address != wanted->address) ||
            given.word_count != wanted->word_count ||
            memcmp(given.words, words, given.word_count * sizeof *given.words) != 0)
            return NULL;
        addresses[i] = given.address;
        words += given.word_count;
    }
    return addresses;
}

// A write would not show through a copy of the same memory, nor a write to a copy elsewhere.
static bool copies_hide_a_write(const graph_object *self, char *const *addresses) {
    for (size_t i = 0; i < self->input_count; i++) {
        const captured_input *written = &self->inputs[i];
        for (size_t j = 0; written->is_written && j < self->input_count; j++) {
            const captured_input *other = &self->inputs[j];
            if (j == i || !(written->is_copied || other->is_copied)) continue;
            const uintptr_t first = (uintptr_t)addresses[i], second = (uintptr_t)addresses[j];
            if (first < second + other->bytes && second < first + written->bytes) return true;
        }
    }
    return false;
}

static PyObject *fits(call *c) {
    const graph_object *self = (graph_object *)c->self;
    PyObject *inputs;
    call_parse(c, "O!", &PyList_Type, &inputs);
    char **addresses = addresses_if_alike(c, self, inputs);
    return PyBool_FromLong(addresses && !copies_hide_a_write(self, addresses));
}

static char *address_at(call *c, PyObject *tensors, size_t index) {
    PyObject *tensor = PyList_GetItem(tensors, (Py_ssize_t)index);
    DLTensor read = {0};
    call_require(c, tensor && torch_read(tensor, &read));
    return (char *)read.data + read.byte_offset;
}

static PyObject *launch_graph(call *c) {
    const graph_object *self = (graph_object *)c->self;
    PyObject *inputs, *results;
    call_parse(c, "O!O!", &PyList_Type, &inputs, &PyList_Type, &results);
    device_copy *before = NULL, *after = NULL;
    size_t before_count = 0, after_count = 0;
    for (size_t i = 0; i < self->input_count; i++) {
        const captured_input *own = &self->inputs[i];
        if (!own->is_copied) continue;
        char *given = address_at(c, inputs, i);
        *ARENA_PUSH(&c->memory, before, before_count) =
            (device_copy){own->address, given, own->bytes};
        if (own->is_written)
            *ARENA_PUSH(&c->memory, after, after_count) =
                (device_copy){given, own->address, own->bytes};
    }
    for (size_t i = 0; i < self->result_count; i++) {
        const device_copy *own = &self->results[i];
        if (own->bytes)
            *ARENA_PUSH(&c->memory, after, after_count) =
                (device_copy){address_at(c, results, i), own->from, own->bytes};
    }
    arena_check(&c->memory, WITHOUT_LOCK(recording_launch(&self->recorded,
                                                          (device_copies){before, before_count},
                                                          (device_copies){after, after_count})));
    for (size_t i = 0; i < self->input_count; i++)
        if (self->inputs[i].is_written)
            call_check(c, torch_bump_version(PyList_GetItem(inputs, (Py_ssize_t)i)));
    Py_RETURN_NONE;
}

static PyObject *workspace_bytes(call *c) {
    return PyLong_FromSize_t(((graph_object *)c->self)->recorded.counts.workspace_bytes);
}

DEFINE_METHOD(declare)
DEFINE_METHOD(fits)
DEFINE_METHOD(launch_graph)
DEFINE_METHOD(workspace_bytes)

static void destroy_graph(PyObject *object) {
    graph_object *self = (graph_object *)object;
    if (self->recorded.graph) RUN_WITHOUT_LOCK(recording_release(&self->recorded));
    free(self->inputs);
    free(self->words);
    free(self->results);
    free_object(object);
}

static PyMethodDef graph_methods[] = {
    {"declare", declare_method, METH_VARARGS, NULL},
    {"fits", fits_method, METH_VARARGS, NULL},
    {"launch", launch_graph_method, METH_VARARGS, NULL},
    {"workspace_bytes", workspace_bytes_method, METH_NOARGS, NULL},
    {0}};
static PyType_Slot graph_slots[] = {
    {Py_tp_dealloc, destroy_graph}, {Py_tp_methods, graph_methods}, {0}};
static PyType_Spec graph_spec = {"wick._core.CapturedGraph", sizeof(graph_object), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                 graph_slots};

// ---- Recorders ----

typedef struct recorder_object {
    PyObject base;
    recorder *own;
} recorder_object;

static recorder *recorder_of(const call *c) {
    return ((recorder_object *)c->self)->own;
}

static PyObject *construct(call *c) {
    int gpu;
    call_parse(c, "i", &gpu);
    call_check(c, torch_connect());
    wick_device *device = open_gpu(c, gpu);
    wick_stream stream = current_stream(c, gpu);
    PyObject *object = call_own(c, PyType_GenericAlloc((PyTypeObject *)c->self, 0));
    arena_check(&c->memory,
                WITHOUT_LOCK(recorder_create(device, stream, &((recorder_object *)object)->own)));
    return Py_NewRef(object);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    return call_run(&(call){.self = (PyObject *)type, .arguments = arguments}, construct);
}

static PyObject *streams(call *c) {
    const recorder *own = recorder_of(c);
    PyObject *all = call_own(c, PyList_New(0));
    call_append(c, all, PyLong_FromVoidPtr(own->capture_stream));
    for (int i = 0; i < RECORDER_SIDE_STREAMS; i++)
        call_append(c, all, PyLong_FromVoidPtr(own->side_streams[i]));
    return Py_NewRef(all);
}

static PyObject *begin(call *c) {
    return none_or_raise(WITHOUT_LOCK(recorder_begin(recorder_of(c))));
}

static PyObject *abandon(call *c) {
    return PyBool_FromLong(WITHOUT_LOCK(recorder_end(recorder_of(c), NULL)) == WICK_OK);
}

static PyObject *finish(call *c) {
    recording made;
    arena_check(&c->memory, WITHOUT_LOCK(recorder_end(recorder_of(c), &made)));
    PyObject *object = PyType_GenericAlloc(graph_type, 0);
    if (object)
        ((graph_object *)object)->recorded = made;
    else
        recording_release(&made);
    return object;
}

static PyObject *wait_for_replays(call *c) {
    return none_or_raise(WITHOUT_LOCK(recorder_wait(recorder_of(c))));
}

DEFINE_METHOD(streams)
DEFINE_METHOD(begin)
DEFINE_METHOD(abandon)
DEFINE_METHOD(finish)
DEFINE_METHOD(wait_for_replays)

static PyMethodDef recorder_methods[] = {{"streams", streams_method, METH_NOARGS, NULL},
                                         {"begin", begin_method, METH_NOARGS, NULL},
                                         {"abandon", abandon_method, METH_NOARGS, NULL},
                                         {"finish", finish_method, METH_NOARGS, NULL},
                                         {"wait", wait_for_replays_method, METH_NOARGS, NULL},
                                         {0}};
static PyType_Slot recorder_slots[] = {{Py_tp_new, create}, {Py_tp_methods, recorder_methods}, {0}};
static PyType_Spec recorder_spec = {"wick._core.Recorder", sizeof(recorder_object), 0,
                                    Py_TPFLAGS_DEFAULT, recorder_slots};

void add_replay(call *c, PyObject *module) {
    static PyMethodDef functions[] = {{"replay_stream", replay_stream_method, METH_VARARGS, NULL},
                                      {"hash_layouts", hash_layouts, METH_VARARGS, NULL},
                                      {"addresses_of", addresses_of, METH_VARARGS, NULL},
                                      {0}};
    call_check(c, PyModule_AddFunctions(module, functions));
    graph_type = (PyTypeObject *)PyType_FromSpec(&graph_spec);
    call_require(c, graph_type);
    PyObject *members = PyModule_GetDict(module);
    call_put(c, members, "CapturedGraph", Py_NewRef((PyObject *)graph_type));
    call_put(c, members, "Recorder", PyType_FromSpec(&recorder_spec));
    call_put(c, members, "KEPT_ALIGNMENT", PyLong_FromLong(KEPT_ALIGNMENT));
}

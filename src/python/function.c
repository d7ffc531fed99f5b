// _core.Function: a graph, compiled for each device that its calls use.
#include "python/lender.h"
#include "python/pytorch.h"
#include "python/remote.h"
#include "runtime/remote/remote.h"

#include <stdio.h>
#include <stdlib.h>

enum { DEVICE_SLOTS = 65 }; // The CPU, then the GPUs.

typedef struct function_object {
    PyObject base;
    wick_graph *graph;
    PyObject *combine; // A callable, or None.
    bool is_group;     // Of torch.compile's.
    sharing sharing;
    DLDevice home; // Where it was prepared, for a call whose inputs do not say.
    wick_function *compiled[DEVICE_SLOTS];
    wick_function **on_workers;
    size_t worker_count;
} function_object;

// ---- Devices ----

static wick_status combine_in_python(void *callable, wick_reduction reduction,
                                     const DLTensor *values, wick_stream stream) {
    (void)stream;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(callable, "Ni", torch_borrow(values), reduction);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return result ? WICK_OK : WICK_DEVICE_FAULT;
}

// A missing compiler or driver becomes CannotFuse, since the call can still run eagerly.
static void check_compiled(call *c, wick_status status) {
    const bool lacks_kernel = status == WICK_UNAVAILABLE || status == WICK_DEVICE_FAULT;
    arena_check(&c->memory, lacks_kernel ? WICK_UNSUPPORTED : status);
}

static bool is_cut_off(const wick_function *function) {
    return !channel_is_sound(remote_channel(function->callee.device));
}

// Two threads may both compile it for one worker, which only leaves an unused copy.
static wick_function *compiled_on_worker(call *c, function_object *self) {
    wick_device *device = c->remote->connection->device;
    for (size_t i = 0; i < self->worker_count; i++)
        if (self->on_workers[i]->callee.device == device) return self->on_workers[i];
    if (self->combine != Py_None)
        arena_raise(&c->memory, WICK_UNSUPPORTED,
                    "a process group cannot reach a worker's tensors");
    wick_function *fresh;
    arena_check(&c->memory, WITHOUT_LOCK(wick_compile(self->graph, device, NULL, &fresh)));
    for (size_t i = self->worker_count; i-- > 0;) {
        if (!is_cut_off(self->on_workers[i])) continue;
        wick_function_destroy(self->on_workers[i]);
        self->on_workers[i] = self->on_workers[--self->worker_count];
    }
    wick_function **grown = realloc(self->on_workers, (self->worker_count + 1) * sizeof *grown);
    if (!grown) {
        RUN_WITHOUT_LOCK(wick_function_destroy(fresh));
        arena_raise(&c->memory, WICK_NO_MEMORY, "out of memory");
    }
    self->on_workers = grown;
    grown[self->worker_count++] = fresh;
    return fresh;
}

static void open_device(call *c, int slot, wick_device **out_device) {
    char name[32] = "cpu";
    if (slot > 0) snprintf(name, sizeof name, "cuda:%d", c->device.device_id);
    wick_device *opened;
    wick_status status = wick_device_open(name, &opened);
    if (status == WICK_NO_MEMORY && slot > 0 && c->has_torch) {
        torch_lender(c->device)->make_room(c->device);
        status = wick_device_open(name, &opened);
    }
    check_compiled(c, status);
    *out_device = opened;
}

static wick_function *compiled_for(call *c, function_object *self) {
    if (c->remote) return compiled_on_worker(c, self);
    static wick_device *devices[DEVICE_SLOTS];
    const int slot = c->device.device_type == kDLCPU ? 0 : 1 + c->device.device_id;
    if (slot >= DEVICE_SLOTS)
        arena_raise(&c->memory, WICK_LIMIT, "there are over %d GPUs", DEVICE_SLOTS - 1);
    if (self->compiled[slot]) return self->compiled[slot];
    if (!devices[slot]) open_device(c, slot, &devices[slot]);
    const wick_options options = {self->combine == Py_None ? NULL : combine_in_python,
                                  self->combine};
    arena_check(&c->memory,
                wick_compile(self->graph, devices[slot], &options, &self->compiled[slot]));
    return self->compiled[slot];
}

// ---- Calling ----

typedef struct invocation {
    call call;
    function_object *self;
    PyObject *inputs, *second, *result; // The second argument is as _core.pyi says.
    wick_function *function;
    wick_stream stream;
    binding *outline, *bound;
    span timed;
} invocation;

// Other threads run while a new binding is made, since that may compile.
static void find_binding(invocation *job, binding_kind kind, binding **out) {
    call *c = &job->call;
    const size_t count = kind == BINDING_OUTLINE ? c->graph->input_count : argument_count(c->graph);
    if ((*out = function_take(job->function, kind, c->args, count, job->stream))) return;
    check_compiled(c, WITHOUT_LOCK(function_bind(job->function, kind, c->args, count, out)));
}

// Takes a reference, since another thread may close the function's worker during the call.
static void find_function(invocation *job) {
    job->function = compiled_for(&job->call, job->self);
    job->function->references++;
    callee *called = &job->function->callee;
    if (!called->lender && job->call.has_torch && !job->call.remote)
        called->lender = torch_lender(job->call.device);
}

// The call will run eagerly, a position at a time, so bad arguments are found first.
static void refuse_gradients(invocation *job) {
    call *c = &job->call;
    const Py_ssize_t count = PyTuple_Size(job->second);
    if (count == 0 || !call_check(c, torch_grad_is_enabled())) return;
    for (Py_ssize_t i = 0; i < count; i++) {
        size_t index = PyLong_AsSize_t(PyTuple_GetItem(job->second, i)), position;
        if (index >= c->graph->input_count)
            arena_raise(&c->memory, WICK_INVALID, "there is no such input");
        if (!find_gradient(c, index, &position)) continue;
        find_binding(job, BINDING_OUTLINE, &job->outline);
        call_refuse(c, CannotFuse, index, position,
                    "requires a gradient, and this is not under torch.no_grad()");
    }
}

static void read_arguments(invocation *job) {
    call *c = &job->call;
    size_t count;
    PyObject **inputs = hold_items(c, job->inputs, &count);
    if (count != c->graph->input_count)
        arena_raise(&c->memory, WICK_INVALID, "the graph has %zu inputs, but the call has %zu",
                    c->graph->input_count, count);
    read_inputs(c, inputs, count, argument_count(c->graph));
    if (c->is_mixed) {
        PyErr_SetNone(MixedDevices);
        arena_unwind(&c->memory, WICK_INVALID);
    }
    if (!c->has_device && job->self->home.device_type) {
        c->device = job->self->home;
        c->has_torch = true;
    }
    find_function(job);
    refuse_gradients(job);
}

static void run(void *context) {
    invocation *job = context;
    call *c = &job->call;
    read_arguments(job);
    job->timed = span_begin(EVENT_CALL, job->function->callee.label, 0);
    if (!c->remote) call_check(c, torch_prepare(c->device, &job->stream) - 1);
    if (c->graph->result_count > 0) {
        find_binding(job, BINDING_OUTLINE, &job->outline);
        allocate_results(c, job->outline);
    }
    find_binding(job, BINDING_WHOLE, &job->bound);
    refuse_read_only(c, job->bound);
    refuse_shared_stand_ins(c, job->inputs);
    arena_check(&c->memory, WITHOUT_LOCK(function_run(job->function, &job->bound, job->stream)));
    note_writes(c, job->bound);
    job->result = collect_results(c, job->outline);
}

static void check(void *context) {
    invocation *job = context;
    call *c = &job->call;
    read_arguments(job);
    find_binding(job, BINDING_OUTLINE, &job->outline);
    refuse_read_only(c, job->outline);
    arena_check(&c->memory, binding_check_pointers(job->outline));
    arena_check(&c->memory, binding_take_scalars(job->outline));
    refuse_shared_stand_ins(c, job->inputs);
    PyObject *written = call_own(c, PyList_New(0));
    for (size_t i = 0; i < c->graph->input_count; i++) {
        bool is_written = false;
        for (size_t j = 0; j < job->outline->distinct_count; j++)
            is_written |=
                job->outline->distinct_plans[j] && job->outline->distinct_plans[j]->written[i];
        call_check(c, PyList_Append(written, is_written ? Py_True : Py_False));
    }
    job->result = Py_NewRef(written);
}

static PyObject *result_types(call *c, const wick_layout *results) {
    PyObject *types = call_own(c, PyList_New(0));
    for (size_t i = 0; i < c->graph->result_count; i++) {
        const wick_layout *each = &results[i];
        PyObject *type = Py_BuildValue("sN", dtypes[dtype_from_dlpack(each->dtype)].name,
                                       tuple_of(each->shape, each->ndim));
        call_check(c, PyList_Append(types, call_own(c, type)));
    }
    return types;
}

static void infer(void *context) {
    invocation *job = context;
    call *c = &job->call;
    read_arguments(job);
    find_binding(job, BINDING_OUTLINE, &job->outline);
    const plan *made = job->outline->plans[0];
    if (!made) arena_raise(&c->memory, WICK_INVALID, "there is no position to infer at");
    PyObject *pinned = call_own(c, PyList_New(0));
    for (size_t i = 0; i < c->graph->input_count; i++)
        call_check(c, PyList_Append(pinned, made->pinned[i] ? Py_True : Py_False));
    job->result = PyTuple_Pack(2, result_types(c, made->results), pinned);
}

// It opens no device, so it answers for a GPU that wick cannot use too.
static void probe(void *context) {
    invocation *job = context;
    call *c = &job->call;
    fake_inputs(c, job->inputs, job->second);
    argument_table table = {.graph = c->graph, .device = c->device};
    arguments_read(&table, &c->memory, c->args, c->graph->input_count, NULL);
    const signature given = callee_signature(&(callee){.graph = job->self->graph}, &table, 0);
    const decomposition *made = decompose(&c->memory, &given);
    bool reduces = false;
    for (size_t id = 0; id < made->pool.count; id++)
        reduces |= made->pool.all[id]->kind == EXPR_REDUCE;
    job->result = PyTuple_Pack(2, result_types(c, made->results), reduces ? Py_True : Py_False);
}

static void prepare(void *context) {
    invocation *job = context;
    call *c = &job->call;
    c->has_torch = call_check(c, torch_connect());
    const uintptr_t next_address = fake_inputs(c, job->inputs, job->second);
    job->self->home = c->device;
    find_function(job);
    find_binding(job, BINDING_OUTLINE, &job->outline);
    fake_results(c, job->outline, next_address);
    find_binding(job, BINDING_WHOLE, &job->bound);
    job->result = Py_NewRef(Py_None);
}

static PyObject *invoke(void (*work)(void *), PyObject *self, PyObject *const *arguments,
                        Py_ssize_t count) {
    if (count != 2 || !PyTuple_Check(arguments[0]) || !PyTuple_Check(arguments[1]))
        return PyErr_Format(PyExc_TypeError, "expected two tuples");
    invocation job = {
        .self = (function_object *)self, .inputs = arguments[0], .second = arguments[1]};
    job.call.graph = job.self->graph;
    job.call.sharing = &job.self->sharing;
    job.call.is_unseen = job.self->is_group;
    const bool succeeded = call_try(&job.call, work, &job);
    if (!succeeded && job.call.has_torch && !job.call.remote)
        torch_name_lack_of_memory(job.call.device);
    span_end(job.timed, succeeded ? WICK_OK : WICK_INVALID);
    if (job.outline) function_keep(job.function, job.outline, NULL);
    if (job.bound) function_keep(job.function, job.bound, job.stream);
    wick_function_destroy(job.function);
    return job.result;
}

#define DEFINE_METHOD(name)                                                                        \
    static PyObject *name##_method(PyObject *self, PyObject *const *arguments, Py_ssize_t count) { \
        return invoke(name, self, arguments, count);                                               \
    }
DEFINE_METHOD(run)
DEFINE_METHOD(check)
DEFINE_METHOD(infer)
DEFINE_METHOD(probe)
DEFINE_METHOD(prepare)

// ---- The type ----

static PyObject *nodes_method(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return nodes_of_graph(((function_object *)self)->graph);
}

static PyObject *declare_sharing_method(PyObject *object, PyObject *arguments) {
    function_object *self = (function_object *)object;
    return sharing_declare(&self->sharing, self->graph, arguments) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *source, *combine = Py_None, *examples = NULL;
    if (!PyArg_ParseTuple(arguments, "O|OO!", &source, &combine, &PyTuple_Type, &examples))
        return NULL;
    function_object *self = (function_object *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->combine = Py_NewRef(combine);
    const wick_status status = graph_from_python(source, examples, &self->graph);
    self->is_group = examples != NULL;
    if (status == WICK_OK) self->graph->lays_out_as_declared = self->is_group;
    if (status == WICK_OK) return &self->base;
    Py_DECREF(&self->base);
    return raise_status(status);
}

static void destroy(PyObject *object) {
    function_object *self = (function_object *)object;
    for (int slot = 0; slot < DEVICE_SLOTS; slot++) wick_function_destroy(self->compiled[slot]);
    for (size_t i = 0; i < self->worker_count; i++)
        RUN_WITHOUT_LOCK(wick_function_destroy(self->on_workers[i]));
    free(self->on_workers);
    sharing_release(&self->sharing);
    wick_graph_destroy(self->graph);
    Py_DECREF(self->combine);
    free_object(object);
}

#define FAST_METHOD(name)                                                                          \
    { #name, (PyCFunction)(void (*)(void))name##_method, METH_FASTCALL, NULL }
static PyMethodDef methods[] = {FAST_METHOD(run),
                                FAST_METHOD(check),
                                FAST_METHOD(infer),
                                FAST_METHOD(probe),
                                FAST_METHOD(prepare),
                                {"nodes", nodes_method, METH_NOARGS, NULL},
                                {"declare_sharing", declare_sharing_method, METH_VARARGS, NULL},
                                {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
PyType_Spec function_spec = {"wick._core.Function", sizeof(function_object), 0, Py_TPFLAGS_DEFAULT,
                             slots};

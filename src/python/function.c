// _core.Function: a graph, compiled for each device that its calls use.
#include "python/pytorch.h"
#include "python/remote.h"
#include "runtime/cpu/cpu.h"
#include "runtime/remote/remote.h"
#include "support/base/table.h"

#include <stdio.h>
#include <stdlib.h>

enum { DEVICE_SLOTS = 65 }; // The CPU, then the GPUs.
enum { FIRST_FAKE_ADDRESS = 4096 };

typedef struct function_object {
    PyObject base;
    wick_graph *graph;
    PyObject *combine; // A callable, or None.
    bool is_group;     // Of torch.compile's.
    sharing sharing;
    DLDevice home;            // Where it was prepared, for a call whose inputs do not say.
    wick_function **compiled; // For each device that its calls have used.
    size_t compiled_count;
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

static wick_device *local_device(call *c) {
    static wick_device *devices[DEVICE_SLOTS];
    const int slot = c->device.device_type == kDLCPU ? 0 : 1 + c->device.device_id;
    if (slot >= DEVICE_SLOTS)
        arena_raise(&c->memory, WICK_LIMIT, "there are over %d GPUs", DEVICE_SLOTS - 1);
    if (devices[slot]) return devices[slot];
    char name[32] = "cpu";
    if (slot > 0) snprintf(name, sizeof name, "cuda:%d", c->device.device_id);
    wick_device *opened;
    wick_status status = wick_device_open(name, &opened);
    if (status == WICK_NO_MEMORY && slot > 0 && c->has_torch) {
        torch_lender(c->device)->make_room(c->device);
        status = wick_device_open(name, &opened);
    }
    check_compiled(c, status);
    devices[slot] = opened;
    return opened;
}

static void forget_lost_workers(function_object *self) {
    for (size_t i = self->compiled_count; i-- > 0;) {
        channel *line = remote_channel(self->compiled[i]->callee.device);
        if (!line || channel_is_sound(line)) continue;
        wick_function_destroy(self->compiled[i]);
        self->compiled[i] = self->compiled[--self->compiled_count];
    }
}

static wick_function *compiled_for(call *c, function_object *self) {
    wick_device *device = c->remote ? c->remote->connection->device : local_device(c);
    for (size_t i = 0; i < self->compiled_count; i++)
        if (self->compiled[i]->callee.device == device) return self->compiled[i];
    const bool combines = self->combine != Py_None;
    if (c->remote && combines)
        arena_raise(&c->memory, WICK_UNSUPPORTED,
                    "a process group cannot reach a worker's tensors");
    const wick_options options = {combines ? combine_in_python : NULL, self->combine};
    wick_function *fresh;
    // Two threads may both compile it for one worker, which only leaves an unused copy.
    arena_check(&c->memory, c->remote
                                ? WITHOUT_LOCK(wick_compile(self->graph, device, NULL, &fresh))
                                : wick_compile(self->graph, device, &options, &fresh));
    forget_lost_workers(self);
    if (TABLE_APPEND(self->compiled, self->compiled_count, &fresh)) return fresh;
    RUN_WITHOUT_LOCK(wick_function_destroy(fresh));
    arena_unwind(&c->memory, FAIL_NO_MEMORY());
}

// ---- Calling ----

typedef struct invocation {
    call call;
    function_object *self;
    PyObject *inputs, *second; // The second argument is as _core.pyi says.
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

static void read_arguments(invocation *job) {
    call *c = &job->call;
    size_t count;
    PyObject *const *inputs = hold_items(c, job->inputs, &count);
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
}

static PyObject *key_for_autograd(invocation *job) {
    find_binding(job, BINDING_OUTLINE, &job->outline);
    return key_of_call(&job->call, job->outline);
}

static PyObject *run(call *c) {
    invocation *job = (invocation *)c;
    read_arguments(job);
    if (needs_gradients(c, job->second)) return key_for_autograd(job);
    job->timed = span_begin(EVENT_CALL, job->function->callee.label, 0);
    if (!c->remote) call_require(c, torch_prepare(c->device, &job->stream));
    if (c->graph->result_count > 0) {
        find_binding(job, BINDING_OUTLINE, &job->outline);
        allocate_results(c, job->outline);
    }
    find_binding(job, BINDING_WHOLE, &job->bound);
    refuse_read_only(c, job->bound);
    refuse_shared_stand_ins(c, job->inputs);
    arena_check(&c->memory, WITHOUT_LOCK(function_run(job->function, &job->bound, job->stream)));
    note_writes(c, job->bound);
    return collect_results(c, job->outline);
}

static PyObject *run_over(call *c) {
    c->takes_donors = true;
    return run(c);
}

static PyObject *check(call *c) {
    invocation *job = (invocation *)c;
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
    return Py_NewRef(written);
}

static PyObject *key(call *c) {
    invocation *job = (invocation *)c;
    read_arguments(job);
    return needs_gradients(c, job->second) ? key_for_autograd(job) : Py_NewRef(Py_None);
}

static PyObject *values(call *c) {
    invocation *job = (invocation *)c;
    read_arguments(job);
    find_binding(job, BINDING_OUTLINE, &job->outline);
    return values_of_call(c, job->outline);
}

// The device keeps the kernels. They are counted when a call first uses them.
static PyObject *compile(call *c) {
    invocation *job = (invocation *)c;
    read_arguments(job);
    find_binding(job, BINDING_OUTLINE, &job->outline);
    if (job->outline->table.listed) arena_raise(&c->memory, WICK_INVALID, "it takes no lists");
    fake_results(c, job->outline->plans[0]->results, FIRST_FAKE_ADDRESS);
    binding *unused;
    check_compiled(c, WITHOUT_LOCK(binding_create(&job->function->callee, BINDING_WHOLE, c->args,
                                                  argument_count(c->graph), &unused)));
    binding_destroy(unused);
    Py_RETURN_NONE;
}

static PyObject *result_types(call *c, const wick_layout *results) {
    PyObject *types = call_own(c, PyList_New(0));
    for (size_t i = 0; i < c->graph->result_count; i++) {
        const wick_layout *each = &results[i];
        const char *name = dtypes[dtype_from_dlpack(each->dtype)].name;
        call_append(c, types, Py_BuildValue("sN", name, tuple_of(each->shape, each->ndim)));
    }
    return types;
}

static PyObject *infer(call *c) {
    invocation *job = (invocation *)c;
    read_arguments(job);
    find_binding(job, BINDING_OUTLINE, &job->outline);
    const plan *made = job->outline->plans[0];
    if (!made) arena_raise(&c->memory, WICK_INVALID, "there is no position to infer at");
    PyObject *pinned = call_own(c, PyList_New(0));
    for (size_t i = 0; i < c->graph->input_count; i++)
        call_check(c, PyList_Append(pinned, made->pinned[i] ? Py_True : Py_False));
    PyObject *strides = call_own(c, PyList_New(0));
    for (size_t i = 0; i < c->graph->result_count; i++)
        call_append(c, strides, tuple_of(made->results[i].strides, made->results[i].ndim));
    return PyTuple_Pack(3, result_types(c, made->results), pinned, strides);
}

// It opens no device, so it answers for a GPU that wick cannot use too.
static PyObject *probe(call *c) {
    invocation *job = (invocation *)c;
    fake_inputs(c, job->inputs, job->second);
    const signature given = fake_signature(c, c->graph->input_count);
    const decomposition *made = decompose(&c->memory, &given);
    bool reduces = false;
    for (size_t id = 0; id < made->pool.count; id++) {
        const expr_kind kind = made->pool.all[id]->kind;
        reduces |= kind == EXPR_REDUCE || kind == EXPR_FOLD || kind == EXPR_SCAN;
    }
    return PyTuple_Pack(2, result_types(c, made->results), reduces ? Py_True : Py_False);
}

static PyObject *estimate(call *c) {
    invocation *job = (invocation *)c;
    const uintptr_t next_address = fake_inputs(c, job->inputs, job->second);
    const signature inputs_alone = fake_signature(c, c->graph->input_count);
    wick_layout *layouts = ARENA_NEW(&c->memory, wick_layout, c->graph->result_count);
    arena_check(&c->memory, plan_infer(&inputs_alone, layouts));
    fake_results(c, layouts, next_address);
    const signature whole = fake_signature(c, argument_count(c->graph));
    plan *made;
    arena_check(&c->memory, plan_create(&whole, &made));
    const plan_cost cost = cost_of(made);
    plan_destroy(made);
    return Py_BuildValue("LL", (long long)cost.stages, (long long)cost.bytes);
}

static PyObject *prepare(call *c) {
    invocation *job = (invocation *)c;
    c->has_torch = call_check(c, torch_connect());
    const uintptr_t next_address = fake_inputs(c, job->inputs, job->second);
    job->self->home = c->device;
    find_function(job);
    find_binding(job, BINDING_OUTLINE, &job->outline);
    fake_results(c, job->outline->plans[0]->results, next_address);
    PyObject *offered = call_own(c, PyTuple_GetSlice(job->second, 1, PY_SSIZE_T_MAX));
    PyObject *taken = call_own(c, choose_donors(c, job->function, offered, &job->self->sharing));
    find_binding(job, BINDING_WHOLE, &job->bound);
    PyThreadState *waiting = PyEval_SaveThread();
    cpu_compile_ahead(job->bound);
    PyEval_RestoreThread(waiting);
    return Py_NewRef(taken);
}

static PyObject *invoke(call_work *work, PyObject *self, PyObject *const *arguments,
                        Py_ssize_t count) {
    if (count != 2 || !PyTuple_Check(arguments[0]) || !PyTuple_Check(arguments[1]))
        return PyErr_Format(PyExc_TypeError, "expected two tuples");
    invocation job = {
        .self = (function_object *)self, .inputs = arguments[0], .second = arguments[1]};
    job.call.graph = job.self->graph;
    job.call.sharing = &job.self->sharing;
    job.call.is_unseen = job.self->is_group;
    PyObject *result = call_run(&job.call, work);
    if (!result && job.call.has_torch && !job.call.remote)
        torch_name_lack_of_memory(job.call.device);
    span_end(job.timed, result ? WICK_OK : WICK_INVALID);
    if (job.outline) function_keep(job.function, job.outline, NULL);
    if (job.bound) function_keep(job.function, job.bound, job.stream);
    wick_function_destroy(job.function);
    return result;
}

#define DEFINE_FAST_METHOD(name)                                                                   \
    static PyObject *name##_method(PyObject *self, PyObject *const *arguments, Py_ssize_t count) { \
        return invoke(name, self, arguments, count);                                               \
    }
DEFINE_FAST_METHOD(run)
DEFINE_FAST_METHOD(run_over)
DEFINE_FAST_METHOD(check)
DEFINE_FAST_METHOD(key)
DEFINE_FAST_METHOD(compile)
DEFINE_FAST_METHOD(values)
DEFINE_FAST_METHOD(infer)
DEFINE_FAST_METHOD(probe)
DEFINE_FAST_METHOD(estimate)
DEFINE_FAST_METHOD(prepare)

// ---- The type ----

static PyObject *nodes(call *c) {
    return nodes_of_graph(c, ((function_object *)c->self)->graph);
}

static PyObject *declare_sharing(call *c) {
    function_object *self = (function_object *)c->self;
    return sharing_declare(c, self->graph, &self->sharing);
}

DEFINE_METHOD(nodes)
DEFINE_METHOD(declare_sharing)

static PyObject *construct(call *c) {
    PyObject *source, *combine = Py_None, *examples = NULL;
    call_parse(c, "O|OO!", &source, &combine, &PyTuple_Type, &examples);
    PyObject *object = call_own(c, PyType_GenericAlloc((PyTypeObject *)c->self, 0));
    function_object *self = (function_object *)object;
    self->combine = Py_NewRef(combine);
    self->is_group = examples != NULL;
    graph_from_python(c, source, examples, &self->graph);
    self->graph->lays_out_as_declared = self->is_group;
    return Py_NewRef(object);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    return call_run(&(call){.self = (PyObject *)type, .arguments = arguments}, construct);
}

static void destroy(PyObject *object) {
    function_object *self = (function_object *)object;
    for (size_t i = 0; i < self->compiled_count; i++)
        RUN_WITHOUT_LOCK(wick_function_destroy(self->compiled[i]));
    free(self->compiled);
    sharing_release(&self->sharing);
    wick_graph_destroy(self->graph);
    Py_DECREF(self->combine);
    free_object(object);
}

#define FAST_METHOD(name)                                                                          \
    { #name, (PyCFunction)(void (*)(void))name##_method, METH_FASTCALL, NULL }
static PyMethodDef methods[] = {FAST_METHOD(run),
                                FAST_METHOD(run_over),
                                FAST_METHOD(check),
                                FAST_METHOD(key),
                                FAST_METHOD(compile),
                                FAST_METHOD(values),
                                FAST_METHOD(infer),
                                FAST_METHOD(probe),
                                FAST_METHOD(estimate),
                                FAST_METHOD(prepare),
                                {"nodes", nodes_method, METH_NOARGS, NULL},
                                {"declare_sharing", declare_sharing_method, METH_VARARGS, NULL},
                                {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
PyType_Spec function_spec = {"wick._core.Function", sizeof(function_object), 0, Py_TPFLAGS_DEFAULT,
                             slots};

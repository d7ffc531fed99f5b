// _core.Program: the steps of a compiled graph, run one after another over numbered slots.
#include "python/call.h"

#include <stdlib.h>

// Each is the number of a slot, or for an operand, the complement of a constant's.
typedef struct places {
    const Py_ssize_t *items;
    Py_ssize_t count;
} places;

// The objects are borrowed from the program's `source`.
typedef struct step {
    PyObject *function;
    places operands, results, frees;
    Py_ssize_t keywords;
    int is_unpacked;

    // A group's kernel. `run` is NULL for any other step, and once the kernel has refused a call.
    PyObject *run, *run_over, *has_other_holders;
    places saved;
} step;

typedef struct program_object {
    PyObject base;
    PyObject *source; // The constructor's arguments: tuples all the way down, so they stay.
    arena memory;
    PyObject **constants;
    step *steps;
    Py_ssize_t constant_count, step_count, input_count, slot_count, output;
} program_object;

// ---- Running ----

typedef struct frame {
    const program_object *program;
    PyObject **slots;
} frame;

// Gives a new reference.
static PyObject *fetch(const frame *now, Py_ssize_t place) {
    PyObject *found = place < 0 ? now->program->constants[~place] : now->slots[place];
    return found ? Py_NewRef(found) : PyErr_Format(InvalidArgument, "slot %zd is empty", place);
}

static PyObject *fetch_all(const frame *now, places wanted) {
    PyObject *all = PyTuple_New(wanted.count);
    for (Py_ssize_t i = 0; all && i < wanted.count; i++) {
        PyObject *item = fetch(now, wanted.items[i]);
        if (!item || PyTuple_SetItem(all, i, item) < 0) Py_CLEAR(all);
    }
    return all;
}

// A saved tensor is the graph's own only if it is not retained, and no hook has kept it.
static int must_keep_donors(const frame *now, const step *group) {
    for (Py_ssize_t i = 0; i < group->saved.count; i++) {
        PyObject *tensor = now->slots[group->saved.items[i]];
        if (!tensor || Py_REFCNT(tensor) > 1) return true;
        PyObject *answer = PyObject_CallFunctionObjArgs(group->has_other_holders, tensor, NULL);
        const int is_held = answer ? answer != Py_False : -1;
        Py_XDECREF(answer);
        if (is_held) return is_held;
    }
    return false;
}

static bool was_refused(void) {
    return PyErr_ExceptionMatches(CannotFuse) || PyErr_ExceptionMatches(InvalidArgument) ||
           PyErr_ExceptionMatches(MixedDevices);
}

// A refused call has changed nothing. From then on the step goes through its function, which knows
// what to fall back on.
static PyObject *run_kernel(step *group, PyObject *operands, bool keeps_donors) {
    PyObject *method = keeps_donors ? group->run : group->run_over, *untracked = PyTuple_New(0);
    PyObject *made = PyObject_CallFunctionObjArgs(method, operands, untracked, NULL);
    Py_XDECREF(untracked);
    if (made || !was_refused()) return made;
    PyErr_Clear();
    group->run = NULL;
    return PyObject_Call(group->function, operands, NULL);
}

static PyObject *apply(const frame *now, const step *next, PyObject *operands) {
    if (next->function == (PyObject *)&PyTuple_Type) return Py_NewRef(operands);
    if (next->function == (PyObject *)&PyList_Type) return PySequence_List(operands);
    PyObject *keywords = fetch(now, next->keywords);
    if (!keywords) return NULL;
    PyObject *made =
        PyObject_Call(next->function, operands, PyDict_Check(keywords) ? keywords : NULL);
    Py_DECREF(keywords);
    return made;
}

static bool store(const frame *now, const step *next, PyObject *made) {
    for (Py_ssize_t i = 0; i < next->results.count; i++) {
        PyObject *item = next->is_unpacked ? PySequence_GetItem(made, i) : Py_NewRef(made);
        if (!item) return false;
        Py_CLEAR(now->slots[next->results.items[i]]);
        now->slots[next->results.items[i]] = item;
    }
    return true;
}

static bool run_step(const frame *now, step *next) {
    // This comes first, since the tuple of operands holds them too.
    const int keeps_donors = next->run ? must_keep_donors(now, next) : false;
    PyObject *operands = keeps_donors < 0 ? NULL : fetch_all(now, next->operands);
    if (!operands) return false;
    PyObject *made =
        next->run ? run_kernel(next, operands, keeps_donors) : apply(now, next, operands);
    Py_DECREF(operands);
    const bool is_stored = made && store(now, next, made);
    Py_XDECREF(made);
    for (Py_ssize_t i = 0; i < next->frees.count; i++) Py_CLEAR(now->slots[next->frees.items[i]]);
    return is_stored;
}

// It takes the inputs out of their list, so that each can be freed at its last use.
static PyObject *run_in(const frame *now, PyObject *inputs) {
    const program_object *self = now->program;
    for (Py_ssize_t i = 0; i < self->input_count; i++)
        now->slots[i] = Py_NewRef(PyList_GetItem(inputs, i));
    if (PyList_SetSlice(inputs, 0, self->input_count, NULL) < 0) return NULL;
    for (Py_ssize_t i = 0; i < self->step_count; i++)
        if (!run_step(now, &self->steps[i]) || PyErr_CheckSignals() < 0) return NULL;
    return fetch(now, self->output);
}

static PyObject *run(PyObject *object, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    const program_object *self = (program_object *)object;
    PyObject *inputs;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &inputs)) return NULL;
    if (PyList_Size(inputs) != self->input_count)
        return PyErr_Format(PyExc_TypeError, "the graph has %zd inputs, but the call has %zd",
                            self->input_count, PyList_Size(inputs));
    const frame now = {self, (PyObject **)calloc(self->slot_count + 1, sizeof(PyObject *))};
    if (!now.slots) return PyErr_NoMemory();
    PyObject *outputs = run_in(&now, inputs);
    for (Py_ssize_t i = 0; i < self->slot_count; i++) Py_XDECREF(now.slots[i]);
    free((void *)now.slots);
    return outputs;
}

// ---- The type ----

typedef struct reader {
    arena *memory;
    program_object *program;
    PyObject *steps, *constants;
} reader;

static void require(const reader *in, bool condition) {
    if (!condition) arena_raise(in->memory, WICK_INVALID, "a step is malformed");
}

static void check_place(const reader *in, Py_ssize_t place, bool may_be_constant) {
    const Py_ssize_t least = may_be_constant ? -in->program->constant_count : 0;
    require(in, place >= least && place < in->program->slot_count);
}

static places read_places(const reader *in, PyObject *tuple, bool may_be_constants) {
    const Py_ssize_t count = PyTuple_Size(tuple);
    require(in, count >= 0);
    Py_ssize_t *items = ARENA_NEW(in->memory, Py_ssize_t, count);
    for (Py_ssize_t i = 0; i < count; i++) {
        items[i] = PyLong_AsSsize_t(PyTuple_GetItem(tuple, i));
        require(in, !PyErr_Occurred());
        check_place(in, items[i], may_be_constants);
    }
    return (places){items, count};
}

static void read_step(const reader *in, PyObject *source, step *out) {
    PyObject *operands, *results, *kernel, *frees, *saved;
    require(in, PyArg_ParseTuple(source, "OOnOpOO", &out->function, &operands, &out->keywords,
                                 &results, &out->is_unpacked, &kernel, &frees));
    check_place(in, out->keywords, true);
    out->operands = read_places(in, operands, true);
    out->results = read_places(in, results, false);
    out->frees = read_places(in, frees, false);
    if (kernel == Py_None) return;
    require(in, PyArg_ParseTuple(kernel, "OOOO", &out->run, &out->run_over, &out->has_other_holders,
                                 &saved));
    out->saved = read_places(in, saved, false);
}

static void read_program(void *context) {
    const reader *in = context;
    program_object *self = in->program;
    self->constant_count = PyTuple_Size(in->constants);
    self->constants = ARENA_NEW(in->memory, PyObject *, self->constant_count);
    for (Py_ssize_t i = 0; i < self->constant_count; i++)
        self->constants[i] = PyTuple_GetItem(in->constants, i);
    require(in, self->input_count >= 0 && self->input_count <= self->slot_count);
    check_place(in, self->output, true);
    self->step_count = PyTuple_Size(in->steps);
    self->steps = ARENA_NEW(in->memory, step, self->step_count);
    for (Py_ssize_t i = 0; i < self->step_count; i++)
        read_step(in, PyTuple_GetItem(in->steps, i), &self->steps[i]);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *object = PyType_GenericAlloc(type, 0);
    if (!object) return NULL;
    program_object *self = (program_object *)object;
    self->source = Py_NewRef(arguments);
    reader in = {.memory = &self->memory, .program = self};
    const bool is_parsed =
        PyArg_ParseTuple(arguments, "O!O!nnn", &PyTuple_Type, &in.steps, &PyTuple_Type,
                         &in.constants, &self->input_count, &self->slot_count, &self->output);
    const wick_status status = is_parsed ? arena_try(in.memory, read_program, &in) : WICK_INVALID;
    if (status == WICK_OK) return object;
    raise_status(status);
    Py_DECREF(object);
    return NULL;
}

static int traverse(PyObject *object, visitproc visit, void *arg) {
    Py_VISIT(((program_object *)object)->source);
    Py_VISIT(Py_TYPE(object));
    return 0;
}

static void destroy(PyObject *object) {
    program_object *self = (program_object *)object;
    PyObject_GC_UnTrack(object);
    arena_release(&self->memory);
    Py_XDECREF(self->source);
    free_object(object);
}

static PyType_Slot slots[] = {{Py_tp_new, create},
                              {Py_tp_call, run},
                              {Py_tp_traverse, traverse},
                              {Py_tp_dealloc, destroy},
                              {0}};
PyType_Spec program_spec = {"wick._core.Program", sizeof(program_object), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};

// One call from Python. Its steps run under arena_try, and stop by raising on `memory`, with a
// Python exception set or else with the engine's status.
#pragma once

#include "python/extension.h"

// A tensor whose conjugate or negative bit is set, and the plain copy that stands in for it.
typedef struct stand_in {
    size_t index, position;
    PyObject *original;
} stand_in;

typedef struct held_array {
    Py_buffer view;
    size_t index, position;
    struct held_array *next;
} held_array;

// See Function.declare_sharing. All zero, it declares nothing.
typedef struct sharing {
    size_t base_count;    // The graph's last results, which are made only for others to view.
    wick_value *origins;  // By result: the earliest value that it may be the very tensor of.
    bool *is_unversioned; // By input: it is updated only through `.data`.
    int *donors;          // By result: the input that Function.run_over writes it over, or -1.
} sharing;

typedef struct call {
    arena memory;
    PyObject *self, *arguments;   // As Python passed them to a method.
    const wick_graph *graph;      // Names the arguments. It may be NULL.
    const sharing *sharing;       // Of a call that runs.
    wick_arg *args;               // The inputs, then the results.
    PyObject ***objects;          // By argument: one, or one for each position.
    _Atomic uint32_t ***versions; // Likewise: an input's version count, if fields.h has found it.
    DLDevice device;
    struct remote_object *remote; // An argument that is on a worker, for results to be like.
    bool has_device, has_torch, is_mixed;
    bool is_unseen; // PyTorch's modes and tracers expect to see nothing of it, as of any compiled
                    // code.
    bool takes_donors; // The caller has no more use for the inputs in `sharing->donors`.

    // Released when the call ends.
    struct held_objects {
        PyObject **items;
        size_t count;
        struct held_objects *next;
    } * held;
    held_array *arrays;
    stand_in *stand_ins;
    size_t stand_in_count;
} call;

// Gives a new reference, or NULL with an exception set, unless it stops.
typedef PyObject *call_work(call *c);
// Runs `work`, then releases what it held. Gives its result, or NULL with an exception set.
PyObject *call_run(call *c, call_work *work);

// Defines WORK_method, for a table of Python's methods.
#define DEFINE_METHOD(work)                                                                        \
    static PyObject *work##_method(PyObject *self, PyObject *arguments) {                          \
        return call_run(&(call){.self = self, .arguments = arguments}, work);                      \
    }

// As PyArg_ParseTuple, on the call's arguments.
void call_parse(call *c, const char *format, ...);
// Room for references, all NULL, that the call will release.
PyObject **call_hold(call *c, size_t count);
// Takes over a new reference, or stops if it is NULL.
PyObject *call_own(call *c, PyObject *object);
// As call_own, and they add it to the list or the dict.
void call_append(call *c, PyObject *list, PyObject *item);
void call_put(call *c, PyObject *dict, const char *key, PyObject *value);
// These stop with the exception that is set, unless `succeeded`, or if `answer` is negative.
void call_require(call *c, bool succeeded);
int call_check(call *c, int answer);
// Stops with an exception that names the argument.
_Noreturn void call_refuse(call *c, PyObject *type, size_t index, size_t position,
                           const char *format, ...) PRINTF_LIKE(5);
_Noreturn void call_refuse_because(call *c, PyObject *type, wick_reason reason, size_t index,
                                   size_t position, const char *cause);

// operands.c
// The items of a list or a tuple, which another thread may change while a kernel runs.
PyObject *const *hold_items(call *c, PyObject *list, size_t *out_count);
void read_inputs(call *c, PyObject *const *inputs, size_t count, size_t room);
void read_tensor(call *c, size_t index, size_t position, DLTensor *out);

// results.c. These read the outline, or the binding, that the call's arguments fit.
void allocate_results(call *c, const binding *outline);
PyObject *collect_results(call *c, const binding *outline);
void refuse_read_only(call *c, const binding *bound);
void note_writes(call *c, const binding *bound);

// gradients.c. `tracked` and the answers are as for Function.key and Function.values.
bool needs_gradients(call *c, PyObject *tracked);
PyObject *key_of_call(call *c, const binding *outline);
PyObject *values_of_call(call *c, const binding *outline);

// graphs.c. `source` and `examples` are as for _core.Function. `examples` may be NULL.
void graph_from_python(call *c, PyObject *source, PyObject *examples, wick_graph **out_graph);
PyObject *nodes_of_graph(call *c, const wick_graph *graph);

// optimizer.c and numbers.c: functions of the module.
call_work gather_state, are_same, join, dtypes_of, find_overlaps, are_numbers_on, read_numbers,
    write_numbers;

// tables.c. `members` is the module's dict.
void add_tables(call *c, PyObject *members);

// donors.c. The second takes a call with made-up inputs and results, and gives each result that
// it chooses a donor for that donor's address. It returns a list of those donors.
bool can_hold(const DLTensor *donor, const DLTensor *result);
PyObject *choose_donors(call *c, wick_function *function, PyObject *offered, sharing *out);

// sharing.c
size_t index_at(call *c, PyObject *tuple, size_t at, size_t limit);
PyObject *sharing_declare(call *c, wick_graph *graph, sharing *out);
void sharing_release(sharing *declared);
void refuse_shared_stand_ins(call *c, PyObject *inputs);

// fake_tensors.c. `inputs` and `place` are as for Function.probe. The first gives an unused
// address.
uintptr_t fake_inputs(call *c, PyObject *inputs, PyObject *place);
void fake_results(call *c, const wick_layout *layouts, uintptr_t next_address);
// Of the first `count` arguments. It needs no device.
signature fake_signature(call *c, size_t count);

typedef struct plan_cost {
    int64_t stages, tasks, bytes, temporary_bytes;
} plan_cost;

plan_cost cost_of(const plan *made);

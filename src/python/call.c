#include "python/call.h"

#include <stdio.h>

enum { MOST_SPARE_BYTES = 8 << 20 };

// The last call's memory, which spares the next its page faults. The interpreter's lock guards it.
static arena spare;

typedef struct attempt {
    call *call;
    call_work *work;
    PyObject *result;
} attempt;

static void make_attempt(void *context) {
    attempt *own = context;
    own->result = own->work(own->call);
}

PyObject *call_run(call *c, call_work *work) {
    attempt own = {c, work, NULL};
    c->memory = spare;
    spare = (arena){0};
    const wick_status status = arena_try(&c->memory, make_attempt, &own);
    if (status != WICK_OK) raise_status(status);
    for (held_array *array = c->arrays; array; array = array->next) PyBuffer_Release(&array->view);
    for (const struct held_objects *held = c->held; held; held = held->next)
        for (size_t i = 0; i < held->count; i++) Py_XDECREF(held->items[i]);
    arena_recycle(&c->memory, MOST_SPARE_BYTES);
    arena_release(&spare);
    spare = c->memory;
    return own.result;
}

void call_parse(call *c, const char *format, ...) {
    va_list outputs;
    va_start(outputs, format);
    const bool is_parsed = PyArg_VaParse(c->arguments, format, outputs);
    va_end(outputs);
    call_require(c, is_parsed);
}

PyObject **call_hold(call *c, size_t count) {
    struct held_objects *held = ARENA_NEW(&c->memory, struct held_objects, 1);
    *held = (struct held_objects){ARENA_NEW(&c->memory, PyObject *, count), count, c->held};
    c->held = held;
    return held->items;
}

void call_require(call *c, bool succeeded) {
    if (!succeeded) arena_unwind(&c->memory, WICK_INVALID);
}

int call_check(call *c, int answer) {
    call_require(c, answer >= 0);
    return answer;
}

PyObject *call_own(call *c, PyObject *object) {
    call_require(c, object);
    *call_hold(c, 1) = object;
    return object;
}

void call_append(call *c, PyObject *list, PyObject *item) {
    call_check(c, PyList_Append(list, call_own(c, item)));
}

void call_put(call *c, PyObject *dict, const char *key, PyObject *value) {
    call_check(c, PyDict_SetItemString(dict, key, call_own(c, value)));
}

void call_refuse_because(call *c, PyObject *type, wick_reason reason, size_t index, size_t position,
                         const char *cause) {
    const argument_label label = {c->graph ? argument_name(c->graph, index) : "an argument", index,
                                  is_list(c->args[index].kind), position};
    const wick_status status = FAIL_IN_ARGUMENT(label, reason, " %s", cause);
    PyErr_Clear();
    raise_failure_as(type);
    arena_unwind(&c->memory, status);
}

void call_refuse(call *c, PyObject *type, size_t index, size_t position, const char *format, ...) {
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    call_refuse_because(c, type, WICK_REASON_OTHER, index, position, cause);
}

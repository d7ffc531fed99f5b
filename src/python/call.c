#include "python/call.h"

#include <stdio.h>

enum { MOST_SPARE_BYTES = 8 << 20 };

// The last call's memory, which spares the next its page faults. The interpreter's lock guards it.
static arena spare;

bool call_try(call *c, void (*work)(void *context), void *context) {
    c->memory = spare;
    spare = (arena){0};
    const wick_status status = arena_try(&c->memory, work, context);
    if (status != WICK_OK) raise_status(status);
    for (held_array *array = c->arrays; array; array = array->next) PyBuffer_Release(&array->view);
    for (const struct held_objects *held = c->held; held; held = held->next)
        for (size_t i = 0; i < held->count; i++) Py_XDECREF(held->items[i]);
    arena_recycle(&c->memory, MOST_SPARE_BYTES);
    arena_release(&spare);
    spare = c->memory;
    return status == WICK_OK;
}

PyObject **call_hold(call *c, size_t count) {
    struct held_objects *held = ARENA_NEW(&c->memory, struct held_objects, 1);
    *held = (struct held_objects){ARENA_NEW(&c->memory, PyObject *, count), count, c->held};
    c->held = held;
    return held->items;
}

int call_check(call *c, int status) {
    if (status < 0) arena_check(&c->memory, WICK_INVALID);
    return status;
}

PyObject *call_own(call *c, PyObject *object) {
    call_check(c, object ? 0 : -1);
    return *call_hold(c, 1) = object;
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

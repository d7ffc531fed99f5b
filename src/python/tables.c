// The compiler's tables, as constants of the module. wick/_tables.py reads them.
#include "python/call.h"

#include "compiler/fuse/sorting.h"
#include "compiler/graph/spellings.h"

// Gives a borrowed reference to a new, empty dict.
static PyObject *add_table(call *c, PyObject *members, const char *name) {
    PyObject *table = PyDict_New();
    call_put(c, members, name, table);
    return table;
}

static void put_operator(call *c, PyObject *table, const char *name) {
    const op_info *op = &ops[op_spelled(name, NULL)];
    call_put(c, table, name, Py_BuildValue("ssiz", op->name, op->signature, op->traits, op->axes));
}

static void put_spellings(call *c, PyObject *table, spelling_kind kind) {
    for (const spelling_row *row = spellings; row->ours; row++)
        if (row->kind == kind)
            call_put(c, table, row->theirs, Py_BuildValue("sz", row->ours, row->detail));
}

void add_tables(call *c, PyObject *members) {
    PyObject *operators = add_table(c, members, "OPERATORS");
    for (op_code op = 0; op < OP_COUNT; op++) put_operator(c, operators, ops[op].name);
    for (const spelling_row *row = spellings; row->ours; row++)
        if (row->kind == SPELLING_ALIAS) put_operator(c, operators, row->theirs);

    PyObject *traits = add_table(c, members, "TRAITS");
#define TRAIT(name, bit) call_put(c, traits, #name, PyLong_FromLong(TRAIT_##name));
#include "compiler/graph/traits.def"

    put_spellings(c, add_table(c, members, "KEYWORDS"), SPELLING_KEYWORD);
    put_spellings(c, add_table(c, members, "ATTRIBUTES"), SPELLING_ATTRIBUTE);
    put_spellings(c, add_table(c, members, "NUMPY_NAMES"), SPELLING_NUMPY);
    put_spellings(c, add_table(c, members, "WRITTEN_CALLS"), SPELLING_WRITE);

    call_put(c, members, "MOST_COMPARED_POSITIONS", PyLong_FromLong(MOST_COMPARED_POSITIONS));

    PyObject *numbers = add_table(c, members, "DTYPES");
    PyObject *facts = add_table(c, members, "DTYPE_TRAITS");
    for (const dtype_traits *row = dtypes; row < dtypes + DTYPE_COUNT; row++) {
        call_put(c, numbers, row->name, PyLong_FromLong(row->scalar_type));
        call_put(c, facts, row->name, Py_BuildValue("iiz", row->kind, row->size, row->method));
    }
}

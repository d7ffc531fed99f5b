// The tables of src/compiler/graph, as constants of the module. wick/_tables.py reads them.
#include "python/extension.h"

#include "compiler/graph/spellings.h"

// Takes over the reference to `value`. After a failure, the table is NULL.
static void put(PyObject **table, const char *key, PyObject *value) {
    if (*table && (!value || PyDict_SetItemString(*table, key, value) < 0)) Py_CLEAR(*table);
    Py_XDECREF(value);
}

static void put_operator(PyObject **table, const char *name) {
    const op_info *op = &ops[op_spelled(name, NULL)];
    put(table, name, Py_BuildValue("ssiz", op->name, op->signature, op->traits, op->axes));
}

static PyObject *operator_table(void) {
    PyObject *table = PyDict_New();
    for (op_code op = 0; op < OP_COUNT; op++) put_operator(&table, ops[op].name);
    for (const spelling_row *row = spellings; row->ours; row++)
        if (row->kind == SPELLING_ALIAS) put_operator(&table, row->theirs);
    return table;
}

static PyObject *trait_table(void) {
    PyObject *table = PyDict_New();
#define TRAIT(name, bit) put(&table, #name, PyLong_FromLong(TRAIT_##name));
#include "compiler/graph/traits.def"
    return table;
}

static PyObject *spelling_table(spelling_kind kind) {
    PyObject *table = PyDict_New();
    for (const spelling_row *row = spellings; row->ours; row++)
        if (row->kind == kind)
            put(&table, row->theirs, Py_BuildValue("sz", row->ours, row->detail));
    return table;
}

static void put_dtype_tables(PyObject **members) {
    PyObject *numbers = PyDict_New(), *traits = PyDict_New();
    for (const dtype_traits *row = dtypes; row < dtypes + DTYPE_COUNT; row++) {
        put(&numbers, row->name, PyLong_FromLong(row->scalar_type));
        put(&traits, row->name, Py_BuildValue("iiz", row->kind, row->size, row->method));
    }
    put(members, "DTYPES", numbers);
    put(members, "DTYPE_TRAITS", traits);
}

bool add_tables(PyObject *module) {
    PyObject *members = Py_NewRef(PyModule_GetDict(module));
    put(&members, "OPERATORS", operator_table());
    put(&members, "TRAITS", trait_table());
    put(&members, "KEYWORDS", spelling_table(SPELLING_KEYWORD));
    put(&members, "ATTRIBUTES", spelling_table(SPELLING_ATTRIBUTE));
    put(&members, "NUMPY_NAMES", spelling_table(SPELLING_NUMPY));
    put(&members, "WRITTEN_CALLS", spelling_table(SPELLING_WRITE));
    put_dtype_tables(&members);
    Py_XDECREF(members);
    return members != NULL;
}

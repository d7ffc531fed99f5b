// _core.View: a chain of views, which remembers what ATen made of the latest layout.
#include "python/pytorch.h"

enum { MOST_NUMBERS = 16 };

// What a view's layout follows from: its base's rank, sizes and strides, then the numbers.
typedef struct question {
    size_t count;
    int64_t words[1 + 2 * WICK_MAX_RANK + MOST_NUMBERS];
} question;

typedef struct view_object {
    PyObject base;
    question asked;
    PyObject *answer; // The view's shape, its strides, and its offset from the base's. Or NULL.
} view_object;

// Gives false, with no exception, for operands that only ATen can make a view of.
static bool read_question(PyObject *operands, question *out) {
    const Py_ssize_t count = PyTuple_Size(operands);
    if (count < 1 || count > 1 + MOST_NUMBERS) return false;
    PyObject *tensor = PyTuple_GetItem(operands, 0);
    DLTensor base;
    if (torch_kind(tensor) != TORCH_PLAIN || !or_clear_error(torch_read(tensor, &base)) ||
        base.ndim > WICK_MAX_RANK)
        return false;
    int64_t *next = out->words;
    *next++ = base.ndim;
    for (int d = 0; d < base.ndim; d++) {
        *next++ = base.shape[d];
        *next++ = base.strides[d];
    }
    for (Py_ssize_t i = 1; i < count; i++) {
        wick_scalar number;
        if (!read_number(PyTuple_GetItem(operands, i), &number) || number.kind != WICK_INT)
            return false;
        *next++ = number.integer;
    }
    out->count = (size_t)(next - out->words);
    return true;
}

static bool knows(const view_object *self, const question *asked) {
    return self->answer && self->asked.count == asked->count &&
           memcmp(self->asked.words, asked->words, asked->count * sizeof *asked->words) == 0;
}

static PyObject *make_as_before(const view_object *self, PyObject *base) {
    PyObject *answer = Py_NewRef(self->answer); // Another thread may replace it meanwhile.
    PyObject *view = torch_reinterpret_at(base, PyTuple_GetItem(answer, 0),
                                          PyTuple_GetItem(answer, 1), PyTuple_GetItem(answer, 2));
    Py_DECREF(answer);
    return view;
}

static PyObject *call_view(PyObject *object, PyObject *operands, PyObject *Py_UNUSED(keywords)) {
    view_object *self = (view_object *)object;
    if (torch_connect() < 0) return NULL;
    question asked;
    if (!read_question(operands, &asked)) return PyObject_CallMethod(object, "make", "O", operands);
    if (!knows(self, &asked)) {
        PyObject *answer = PyObject_CallMethod(object, "find_layout", "O", operands);
        if (!answer) return NULL;
        PyObject *outdated = self->answer;
        self->answer = answer;
        self->asked = asked;
        Py_XDECREF(outdated);
    }
    return make_as_before(self, PyTuple_GetItem(operands, 0));
}

static void destroy(PyObject *object) {
    Py_XDECREF(((view_object *)object)->answer);
    free_object(object);
}

static PyType_Slot slots[] = {{Py_tp_call, call_view}, {Py_tp_dealloc, destroy}, {0}};
PyType_Spec view_spec = {"wick._core.View", sizeof(view_object), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

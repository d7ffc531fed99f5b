// An optimizer's loops over its parameters. They remember nothing between steps, so nothing that a
// program does to its parameters or state can leave them stale, or keep freed memory alive.
#include "python/call.h"
#include "python/pytorch.h"
#include "runtime/device/arguments.h"
#include "support/base/numbers.h"
#include "support/base/processors.h"

#include <stdlib.h>

// ---- Gathering ----

// Thousands of objects outgrow the cache. So each loop here takes one step for all the parameters,
// and the processor waits for many of their loads at once.

// A tuple that takes over the references of those objects that are not None.
static PyObject *move_to_tuple(call *c, PyObject **objects, size_t count, size_t kept) {
    PyObject *tuple = call_own(c, PyTuple_New((Py_ssize_t)kept)), **next = tuple_items(tuple);
    for (size_t i = 0; i < count; i++) {
        if (objects[i] == Py_None) continue;
        *next++ = objects[i];
        objects[i] = NULL;
    }
    return tuple;
}

// Appends the parameters that have gradients, and those, to `columns`.
static void gather_gradients(call *c, PyObject *given, PyObject *columns) {
    PyObject *parameters = call_own(c, PySequence_Tuple(given));
    size_t count, active = 0;
    PyObject *const *all = hold_items(c, parameters, &count);
    PyObject **grads = call_hold(c, count);
    call_require(c, torch_get_gradients(&c->memory, all, count, grads));
    for (size_t i = 0; i < count; i++) active += grads[i] != Py_None;
    if (active < count) {
        PyObject **chosen = call_hold(c, count);
        for (size_t i = 0; i < count; i++)
            chosen[i] = Py_NewRef(grads[i] == Py_None ? Py_None : all[i]);
        parameters = move_to_tuple(c, chosen, count, active);
    }
    call_check(c, PyList_Append(columns, parameters));
    call_check(c, PyList_Append(columns, move_to_tuple(c, grads, count, active)));
}

// Whether all are real, plain tensors on one device.
static bool are_plain(PyObject *const *parameters, size_t count) {
    DLDevice device = {0};
    for (size_t i = 0; i < count; i++) {
        DLTensor read;
        if (torch_kind(parameters[i]) != TORCH_PLAIN) return false;
        if (!or_clear_error(torch_read_kind(parameters[i], &read))) return false;
        if (i == 0) device = read.device;
        if (read.dtype.code == kDLComplex || !same_device(device, read.device)) return false;
    }
    return true;
}

// State is made in the order of the parameters, so one walk through the dict mostly finds it all.
static bool find_in_order(PyObject *by_parameter, PyObject *const *parameters, size_t count,
                          PyObject **out) {
    PyObject *key, *state;
    size_t found = 0;
    for (Py_ssize_t at = 0; found < count && PyDict_Next(by_parameter, &at, &key, &state);)
        if (key == parameters[found]) out[found++] = state;
    return found == count;
}

static void find_in_any_order(call *c, PyObject *by_parameter, PyObject *const *parameters,
                              size_t count, PyObject **out) {
    const size_t mask = power_of_two_above(2 * (int64_t)count + 1) - 1;
    uint32_t *numbers = ARENA_NEW(&c->memory, uint32_t, mask + 1); // A position plus 1, or 0.
    for (size_t i = 0; i < count; i++) {
        size_t slot = hash_word(0, (uintptr_t)parameters[i]) & mask;
        while (numbers[slot]) slot = (slot + 1) & mask;
        numbers[slot] = i + 1;
    }
    PyObject *key, *state;
    for (Py_ssize_t at = 0; PyDict_Next(by_parameter, &at, &key, &state);)
        for (size_t slot = hash_word(0, (uintptr_t)key) & mask; numbers[slot];
             slot = (slot + 1) & mask)
            if (parameters[numbers[slot] - 1] == key) out[numbers[slot] - 1] = state;
}

// Each parameter's state or NULL, which lasts until Python next runs. A tensor's __hash__ is
// written in Python, so it is quicker to go through the whole dict, unless they are a small share
// of it.
static PyObject **find_states(call *c, PyObject *by_parameter, PyObject *const *parameters,
                              size_t count) {
    enum { COST_OF_HASHING = 32 };
    if ((size_t)PyDict_Size(by_parameter) > COST_OF_HASHING * count) {
        PyObject **held = call_hold(c, count);
        for (size_t i = 0; i < count; i++)
            held[i] = Py_XNewRef(PyDict_GetItem(by_parameter, parameters[i]));
        return held;
    }
    PyObject **states = ARENA_NEW(&c->memory, PyObject *, count);
    if (!find_in_order(by_parameter, parameters, count, states))
        find_in_any_order(c, by_parameter, parameters, count, states);
    return states;
}

// In CPython the fifth word of a dict points to its entries. If it does not, this only wastes time.
PREFETCHER prefetch_entries(PyObject *dict) {
    const uintptr_t entries = ((const uintptr_t *)dict)[4];
    __builtin_prefetch((const void *)entries);
    __builtin_prefetch((const void *)(entries + CACHE_LINE));
    __builtin_prefetch((const void *)(entries + 2 * (uintptr_t)CACHE_LINE));
}

// One parameter's dict mostly has the very same keys as the one before, in the same order. So each
// place in that order remembers its key, and which of the names that is.
typedef struct entry_finder {
    PyObject *const *names;
    size_t name_count;
    struct {
        const PyObject *key;
        size_t name; // `name_count` if it is none of them.
    } places[16];
} entry_finder;

static size_t name_at(entry_finder *finder, size_t place, PyObject *key) {
    place %= COUNT_OF(finder->places);
    if (finder->places[place].key == key) return finder->places[place].name;
    size_t name = PyUnicode_Check(key) ? 0 : finder->name_count;
    while (name < finder->name_count && PyUnicode_Compare(key, finder->names[name]) != 0) name++;
    finder->places[place].key = key;
    finder->places[place].name = name;
    return name;
}

// Puts the entry for each name in `out`, `stride` apart. Gives whether it has them all.
static bool take_entries(entry_finder *finder, PyObject *state, PyObject **out, size_t stride) {
    PyObject *key, *entry;
    size_t found = 0, place = 0;
    for (Py_ssize_t at = 0; found < finder->name_count && PyDict_Next(state, &at, &key, &entry);) {
        const size_t name = name_at(finder, place++, key);
        if (name == finder->name_count) continue;
        out[name * stride] = entry;
        found++;
    }
    if (found == finder->name_count) return true;
    // A name may have been asked for twice.
    for (size_t name = 0; name < finder->name_count; name++) {
        out[name * stride] = PyDict_GetItem(state, finder->names[name]);
        if (!out[name * stride]) return false;
    }
    return true;
}

// By name, then parameter. NULL if one is missing.
static PyObject **find_entries(call *c, PyObject *const *states, size_t count,
                               PyObject *const *names, size_t name_count) {
    enum { STATES_AHEAD = 12 };
    for (size_t j = 0; j < name_count; j++)
        if (!PyUnicode_Check(names[j]))
            arena_raise(&c->memory, WICK_INVALID, "the names of an optimizer's state are strings");
    for (size_t i = 0; i < count; i++)
        if (!states[i] || !(PyDict_CheckExact(states[i]) || PyDict_Check(states[i]))) return NULL;
    PyObject **entries = ARENA_NEW(&c->memory, PyObject *, name_count * count);
    entry_finder finder = {.names = names, .name_count = name_count};
    for (size_t i = 0; i < count; i++) {
        if (i + STATES_AHEAD < count) prefetch_entries(states[i + STATES_AHEAD]);
        if (!take_entries(&finder, states[i], &entries[i], count)) return NULL;
    }
    return entries;
}

// Appends a tuple to `columns` for each name. Gives whether every entry is there, and a tensor.
static bool gather_entries(call *c, PyObject *by_parameter, PyObject *const *parameters,
                           size_t count, PyObject *name_tuple, PyObject *columns) {
    size_t name_count;
    PyObject *const *names = hold_items(c, name_tuple, &name_count);
    if (name_count == 0) return true;
    // These come first, since making one may collect garbage, and so run Python.
    PyObject **tuples = ARENA_NEW(&c->memory, PyObject *, name_count);
    for (size_t j = 0; j < name_count; j++) tuples[j] = call_own(c, PyTuple_New((Py_ssize_t)count));
    PyObject *const *states = find_states(c, by_parameter, parameters, count);
    PyObject *const *entry = find_entries(c, states, count, names, name_count);
    if (!entry) return false;
    for (size_t j = 0; j < name_count; j++) {
        PyObject **items = tuple_items(tuples[j]);
        for (size_t i = 0; i < count; i++, entry++) {
            if (!*entry || !torch_kind(*entry)) return false;
            items[i] = Py_NewRef(*entry);
        }
        call_check(c, PyList_Append(columns, tuples[j]));
    }
    return true;
}

PyObject *gather_state(call *c) {
    PyObject *given, *state, *names;
    call_parse(c, "OO!O!", &given, &PyDict_Type, &state, &PyTuple_Type, &names);
    call_check(c, torch_connect());
    PyObject *columns = call_own(c, PyList_New(0));
    gather_gradients(c, given, columns);
    size_t count;
    PyObject *const *parameters = hold_items(c, PyList_GetItem(columns, 0), &count);
    const bool is_plain = are_plain(parameters, count);
    if (!gather_entries(c, state, parameters, count, names, columns)) Py_RETURN_NONE;
    return Py_BuildValue("ON", columns, PyBool_FromLong(is_plain));
}

// ---- Lists ----

PyObject *are_same(call *c) {
    PyObject *first, *second;
    call_parse(c, "OO", &first, &second);
    size_t count, other_count;
    PyObject *const *a = hold_items(c, first, &count), *const *b =
                                                           hold_items(c, second, &other_count);
    return PyBool_FromLong(count == other_count && memcmp(a, b, count * sizeof(PyObject *)) == 0);
}

PyObject *join(call *c) {
    PyObject *given;
    call_parse(c, "O", &given);
    size_t part_count, total = 0;
    PyObject *const *parts = hold_items(c, given, &part_count);
    PyObject *const **items = ARENA_NEW(&c->memory, PyObject *const *, part_count);
    size_t *lengths = ARENA_NEW(&c->memory, size_t, part_count);
    for (size_t j = 0; j < part_count; j++) {
        items[j] = hold_items(c, parts[j], &lengths[j]);
        total += lengths[j];
    }
    PyObject *joined = call_own(c, PyTuple_New((Py_ssize_t)total)), **next = tuple_items(joined);
    for (size_t j = 0; j < part_count; j++)
        for (size_t i = 0; i < lengths[j]; i++) *next++ = Py_NewRef(items[j][i]);
    return Py_NewRef(joined);
}

PyObject *dtypes_of(call *c) {
    PyObject *given;
    call_parse(c, "O", &given);
    call_check(c, torch_connect());
    size_t count;
    PyObject *const *tensors = hold_items(c, given, &count);
    PyObject *found = call_own(c, PySet_New(NULL));
    DLDataType latest = {0};
    for (size_t i = 0; i < count; i++) {
        DLTensor read;
        const bool is_read = torch_kind(tensors[i]) == TORCH_PLAIN &&
                             or_clear_error(torch_read_kind(tensors[i], &read));
        if (is_read && memcmp(&read.dtype, &latest, sizeof latest) == 0) continue;
        if (is_read) latest = read.dtype;
        call_check(c, PySet_Add(found, call_own(c, PyObject_GetAttrString(tensors[i], "dtype"))));
    }
    return Py_NewRef(found);
}

// ---- Tensors that share memory ----

typedef struct address_range {
    uintptr_t start, end;
    Py_ssize_t index;
} address_range;

// False for what has no memory that wick can read.
static bool measure(PyObject *object, address_range *out) {
    DLTensor read;
    extent found;
    if (!torch_kind(object)) return false;
    if (!or_clear_error(torch_read(object, &read))) return false;
    if (!read.data || (read.ndim > 0 && !read.strides)) return false;
    if (dtype_from_dlpack(read.dtype) == DTYPE_UNKNOWN) return false;
    if (tensor_measure(&read, &found) != WICK_OK) return false;
    out->start = (uintptr_t)found.data + found.low;
    out->end = (uintptr_t)found.data + found.high;
    return out->start < out->end;
}

static int compare_starts(const void *a, const void *b) {
    const uintptr_t left = ((const address_range *)a)->start,
                    right = ((const address_range *)b)->start;
    return (left > right) - (left < right);
}

PyObject *find_overlaps(call *c) {
    PyObject *given;
    Py_ssize_t written_count;
    call_parse(c, "On", &given, &written_count);
    call_check(c, torch_connect());
    size_t given_count, count = 0;
    PyObject *const *tensors = hold_items(c, given, &given_count);
    address_range *all = ARENA_NEW(&c->memory, address_range, given_count + 1);
    for (size_t i = 0; i < given_count; i++)
        if (measure(tensors[i], &all[count])) all[count++].index = (Py_ssize_t)i;
    qsort(all, count, sizeof *all, compare_starts);
    PyObject *pairs = call_own(c, PyList_New(0));
    for (const address_range *a = all; a < all + count; a++)
        for (const address_range *b = a + 1; b < all + count && b->start < a->end; b++)
            if (a->index < written_count || b->index < written_count)
                call_append(c, pairs, Py_BuildValue("nn", a->index, b->index));
    return Py_NewRef(pairs);
}

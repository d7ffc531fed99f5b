// Replaying a stretch of a compiled graph: what python/wick/_compile/replay does at every call.
#pragma once

#include "python/call.h"

// ---- signatures.c ----

// Libraries choose their kernels, and so the order of their sums, by alignment to this many bytes.
enum { KEPT_ALIGNMENT = 32 };
enum { SIGNATURE_MOST_WORDS = 1 + 2 * WICK_MAX_RANK };

// All that a capture freezes of one argument. For a tensor on the GPU that is its layout and its
// address. Kernels take a number, or a tensor of one element on the CPU, by its value.
typedef struct frozen_argument {
    char *address; // NULL for all but a tensor on the GPU that has elements.
    size_t word_count;
    uint64_t words[SIGNATURE_MOST_WORDS];
} frozen_argument;

// Gives false, with no exception, for an argument that no capture on that GPU can be given.
bool freeze_argument(PyObject *argument, int gpu, frozen_argument *out);

PyObject *hash_layouts(PyObject *module, PyObject *arguments);
PyObject *addresses_of(PyObject *module, PyObject *arguments);

// ---- replay.c ----

// Adds the types and functions of both files to the module.
void add_replay(call *c, PyObject *module);

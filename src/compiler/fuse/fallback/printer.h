// What the files that write a fallback share. They read the values that lowering gives each node,
// and note in each tensor the name that it has been printed by.
#pragma once

#include "compiler/fuse/fallback.h"
#include "compiler/fuse/lower/lower.h"

typedef struct printer {
    arena *memory;
    const char *device;
    text body;
    int next_number;
    struct known_constant {
        const char *definition, *name;
    } * constants;
    size_t constant_count;
    lowering *l; // Of the list position that is being printed.
} printer;

#define FORMATTED(p, ...) arena_print((p)->memory, __VA_ARGS__)

// ---- statements.c: each `print_` adds a line, and gives the name that it defines ----

const char *appended(printer *p, const char *names, const char *name); // With a comma between.
const char *tensor_type(printer *p, const value *tensor, const char *device);
// `kind` is such as "aten::add", and `operands` is their names, split by commas.
const char *print_statement(printer *p, const char *type, const char *kind, const char *operands);
const char *print_integer(printer *p, int64_t number);
const char *print_flag(printer *p, bool flag);
const char *print_none(printer *p);
const char *print_string(printer *p, const char *type, const char *string);
const char *print_real(printer *p, double number);
// A tensor by its name, and anything else as a constant or a list of its own type.
const char *print_value(printer *p, const value *given);
// What ATen takes as a Scalar, which is neither a tensor nor a bool.
const char *print_scalar(printer *p, const value *given);
// A tensor with no dimensions.
const char *print_as_tensor(printer *p, const value *number, dtype type);

// ---- indices.c ----

const char *print_aten(printer *p, const char *name, const char *operands); // It gives a tensor.
const char *print_range(printer *p, int64_t end, dtype type);
// The size of what the current operator's indices are into.
int64_t indexed_size(lowering *l);
// A list with a tensor or None for each axis of `whole`, up to the last that has a tensor.
const char *print_indices(printer *p, const shape *whole, const value *const *by_axis);
void print_embedding_bag(printer *p, value *result);
void print_segments(printer *p, value *result);

// ---- calls.c ----

// Prints the current operator of `p->l`, and names its results.
void print_operator(printer *p, value *result);
// Likewise for one over the whole list, which has a lowering for each position.
void print_total(printer *p, lowering *const *positions, size_t count, value *result);

// ---- windows.c and blocks.c ----

// Either prints the current operator and gives true, or leaves it as one that a row can write.
bool print_window(printer *p, value *result);
bool print_blocks(printer *p, value *result);

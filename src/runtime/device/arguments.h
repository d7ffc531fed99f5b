// A checked copy of a call's arguments, which a later call is compared with.
#pragma once

#include "compiler/fuse/primitive.h"
#include "compiler/fuse/signature.h"

enum { ARGUMENTS_MAX_POSITIONS = 1 << 24 };

static inline bool is_list(wick_arg_kind kind) {
    return kind == WICK_ARG_TENSORS || kind == WICK_ARG_SCALARS;
}

static inline bool has_tensors(wick_arg_kind kind) {
    return kind == WICK_ARG_TENSOR || kind == WICK_ARG_TENSORS;
}

// The bytes that a tensor touches, as offsets from its first element. They are equal if it is
// empty.
typedef struct extent {
    char *data;
    int64_t low, high;
} extent;

// For a tensor whose dtype and shape are valid, and which has strides.
wick_status tensor_measure(const DLTensor *tensor, extent *out);

// The number of elements of a tensor that is laid out in row-major order with no gaps, or else -1.
int64_t contiguous_length(int rank, const int64_t *sizes, const int64_t *strides);

// All that comparing a tensor reads. Thousands of these are compared at every step, so they are
// small and side by side, and a run of tensors with one layout shares it.
typedef struct watched {
    const argument *layout;
    char *data;
} watched;

// Each position has a tuple of `width` arguments. An empty list still has one, in which an empty
// tensor stands in for it. An argument that all positions share is current in tuple 0 alone.
typedef struct argument_table {
    const wick_graph *graph;
    DLDevice device;
    bool listed;
    size_t width, positions, tuples;
    argument *arguments;
    extent *extents;
    wick_arg_kind *kinds;
    watched **watched; // By argument, then tuple.
    // By argument, then tuple: the numbers of a list. arguments_tuple copies them to their cells.
    wick_scalar **numbers;
    wick_scalar **lists; // Those of `numbers` that are not NULL.
    size_t list_count;
    bool has_aliases;               // Some `same_as` names another argument.
    bool *pinned;                   // Scalars that must keep their value for the table to match.
    dtype widest[WICK_COMPLEX + 1]; // As in a signature.
    bool checks_differ;             // Likewise.
    bool scalars_changed;
    bool *pointers_changed; // By argument: since the launches last took them.
    // The cells whose pointers have changed since the last check. A count of SIZE_MAX means any.
    size_t *moved, moved_count;
} argument_table;

// Checks everything but the pointers. If `only` is not NULL, tuple 0 is just that position.
void arguments_read(argument_table *table, arena *memory, const wick_arg *args, size_t count,
                    const size_t *only);
// If `args` differ only in pointers and scalars, takes those and returns true.
bool arguments_update(argument_table *table, const wick_arg *args, size_t count);
// A copy in other memory.
void arguments_copy(argument_table *to, arena *memory, const argument_table *from);

static inline size_t arguments_index(const argument_table *table, size_t tuple, size_t index) {
    return table->arguments[index].per_position ? tuple * table->width + index : index;
}

// To the bit, so that NaN equals itself and -0.0 does not equal 0.0.
static inline bool same_scalar(const wick_scalar *a, const wick_scalar *b) {
    return a->kind == b->kind && scalar_part(a, 0).integer == scalar_part(b, 0).integer &&
           (a->kind != WICK_COMPLEX || scalar_part(a, 1).integer == scalar_part(b, 1).integer);
}

static inline bool same_layout(const argument *a, const argument *b) {
    if (a->kind != b->kind || a->dtype != b->dtype || a->rank != b->rank) return false;
    for (int d = 0; d < a->rank; d++)
        if (a->shape[d] != b->shape[d] || a->strides[d] != b->strides[d]) return false;
    return true;
}

// A whole tuple, with the numbers and the shared arguments brought up to date.
const argument *arguments_tuple(const argument_table *table, size_t tuple);

argument_label arguments_label(const argument_table *table, size_t tuple, size_t index);

static inline argument_label label_of_cell(const argument_table *table, size_t cell) {
    return arguments_label(table, cell / table->width, cell % table->width);
}

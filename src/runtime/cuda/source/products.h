// What the files that write a product's section share.
//
// A thread has a tile of M x N results. In each round of an element loop it takes U vectors of K
// points of their sums. A value is an array over just those of m, n and k that it depends on, so
// work on the rows is shared by N results, and work on the matrix by M.
//
// The sums then pass through shared memory to a thread for each result, which runs the epilogue.
#pragma once

#include "compiler/fuse/render.h"
#include "runtime/cuda/products.h"

enum { ALONG_M = 1, ALONG_N = 2, ALONG_K = 4 };
enum { IN_EPILOGUE = 1 << PROGRAM_MAX_LOOPS };

typedef struct product_role {
    int axes;    // That it changes along.
    int read_in; // A bit for each element loop that needs it, and one for the epilogue.
} product_role;

typedef struct product_codegen {
    writer w;
    product_variant variant;
    product_role *roles;
    bool in_epilogue;
} product_codegen;

static inline bool runs_along_sums(const product_codegen *g) {
    return g->w.code->schedule == SCHEDULE_ROWS;
}

// It is loaded a vector at a time, into the packs rN.
static inline bool is_vector_load(const instruction *step) {
    return step->code == DO_LOAD && !is_indexed(step) && step->level == LEVEL_ELEMENT;
}

// products/values.c
void product_find_roles(product_codegen *g);
phrase product_value(const writer *w, int index);
phrase product_address(const product_codegen *g, const instruction *step);
// "M" or "1", and "m" or "0", by whether the axes have that one.
const char *product_extent(int axes, int axis);
const char *product_counter(int axes, int axis);
// The heads of the loops over those axes.
phrase product_loops(int axes);
void product_write_value(product_codegen *g, int index);

// products/loads.c
typedef enum load_set {
    SETTLED_MATRICES = 1,
    OTHER_MATRICES = 2,
    MATRICES = SETTLED_MATRICES | OTHER_MATRICES,
    SMALL_OPERANDS = 4,
    ALL_LOADS = MATRICES | SMALL_OPERANDS,
} load_set;

// Declares `ns`, the thread's places on the long axis, in the tile that starts at `first_n`.
void product_write_columns(product_codegen *g, const char *first_n);
// The vectors of the round at `base` that lie within the sums.
void product_open_vectors(product_codegen *g);
void product_declare_loads(product_codegen *g, int loop);
// These take the round at `base` of the tile at `ns`, or that of `step` unless it is NULL.
void product_write_loads(product_codegen *g, int loop, load_set which, const char *step);
void product_write_prefetches(product_codegen *g, int loop, load_set which, const char *step);

// products/nest.c
size_t cuda_product_bytes(const section *part); // Of `shared.tile`.
wick_status cuda_write_product(const writer *w, const section *part);

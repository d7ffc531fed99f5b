// Expressions: what is left of a graph once its operators are decomposed.
//
// An expression is a function from one index, the element's place in row-major order, to a real
// number. So it has a length but no shape, a reshape is nothing at all, and every other view is a
// change of index. Equal expressions are one object, and they are simplified as they are built.
#pragma once

#include "compiler/fuse/primitive.h"
#include "support/base/arena.h"
#include "support/base/digest.h"

enum { EXPR_LIMIT = 1 << 18 };

// Sizes with a stride for each, outermost first. Adjacent dimensions that act as one are merged.
typedef struct dims {
    int rank;
    int64_t size[WICK_MAX_RANK], stride[WICK_MAX_RANK];
} dims;

dims dims_merged(int rank, const int64_t *sizes, const int64_t *strides);
int64_t dims_length(const dims *of);
// Where the element at `index`, in row-major order, lies by the strides.
int64_t dims_offset(const dims *of, int64_t index);

typedef enum expr_kind {
    // These ignore the index, and the host computes them.
    EXPR_LITERAL,  // Compiled into the kernel.
    EXPR_KNOWN,    // Known to the plan, as a size is, but passed at run time.
    EXPR_SCALAR,   // Argument `index`; `part` 1 is its imaginary part.
    EXPR_POSITION, // The position in the list.

    EXPR_PRIMITIVE, // The host computes this too, if it computes all the operands.
    EXPR_INDEX,     // The index itself.
    EXPR_MEMORY,    // Argument `index`, as a flat array of `storage`.
    EXPR_GATHER, // Operand 1, which is memory or will be stored, at the index that operand 0 gives.
    EXPR_VIEW,   // The operand, at offset + the coordinates in `layout` times its strides.
    EXPR_CAT,    // The operands, joined along the middle of layout's three dimensions.
    EXPR_REDUCE, // The operand combined over `reduced`, at each place in `layout`.
    EXPR_TOTAL,  // All of the operand, combined with others outside this plan: total `index`.
} expr_kind;

typedef struct expr {
    expr_kind kind;
    compute_type type;
    int id; // Operands have smaller ids.
    int operand_count;
    struct expr **operands;
    int64_t length;    // 0 if `on_host`.
    uint64_t hash;     // For the pool's table.
    digest identity;   // If `on_host`: a digest of its structure, which compares across plans.
    bool on_host;      // A scalar that the host computes before the launch.
    bool per_task;     // On the host, and may differ between positions.
    bool is_evaluated; // A size or an axis needed this primitive, so `evaluated` has its value.
    host_value evaluated;

    primitive op;
    wick_reduction reduction;
    host_value value;
    int index, part;
    dtype storage; // For anything but memory: a dtype that is known to hold the value exactly.
    int64_t offset;
    const dims *layout, *reduced;
    bool whole_tensor; // A reduction over every axis.
} expr;

// It is computed from its operands at its own index, which for a gather is true of the first.
static inline bool is_pointwise(const expr *value) {
    return value->kind == EXPR_PRIMITIVE || value->kind == EXPR_GATHER;
}

static inline int pointwise_operands(const expr *value) {
    return value->kind == EXPR_GATHER ? 1 : value->operand_count;
}

typedef struct expr_pool {
    arena *memory;
    expr **all; // By id.
    size_t count;
    expr **table;
    size_t table_size;
} expr_pool;

// The pool's expression that equals `wanted`, made if it is new.
expr *expr_intern(expr_pool *pool, expr wanted);

expr *expr_literal(expr_pool *pool, compute_type type, host_value value);
expr *expr_number(expr_pool *pool, compute_type type, double value);
expr *expr_integer(expr_pool *pool, compute_type type, int64_t value);
expr *expr_known(expr_pool *pool, int64_t value);
expr *expr_index(expr_pool *pool, int64_t length);
expr *expr_view(expr_pool *pool, expr *source, const dims *layout, int64_t offset);
// Every element of `index` must lie within `source`.
expr *expr_gather(expr_pool *pool, expr *source, expr *index, int64_t length);
// The same values, with a length even if `source` is a scalar on the host.
expr *expr_with_length(expr_pool *pool, expr *source, int64_t length);
bool expr_is_literal(const expr *candidate, double value);

// Defined in simplify.c. Operands past the primitive's arity are NULL.
expr *expr_apply(expr_pool *pool, primitive op, expr *a, expr *b, expr *c);
expr *expr_cast(expr_pool *pool, expr *operand, compute_type type);

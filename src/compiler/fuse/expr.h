// Expressions: what is left of a graph once its operators are decomposed.
//
// An expression is a function from one index, the element's place in row-major order, to a real
// number. So it has a length but no shape, a reshape is nothing at all, and every other view is a
// change of index. Equal expressions are one object, and they are simplified as they are built.
#pragma once

#include "compiler/fuse/primitive.h"
#include "compiler/fuse/routine.h"
#include "compiler/graph/ops.h"
#include "support/base/arena.h"
#include "support/base/digest.h"

enum { EXPR_LIMIT = 1 << 18 };
enum { SCALED_BLOCK_BITS = 6, SCALED_BLOCK = 1 << SCALED_BLOCK_BITS }; // See lower/blocks.c.

// Beside the four wick_reductions, a scan of floats can combine as logaddexp does.
#define SCAN_LOG_ADD_EXP ((wick_reduction)(WICK_MIN + 1))

// Sizes with a stride for each, outermost first. Adjacent dimensions that act as one are merged.
typedef struct dims {
    int rank;
    int64_t size[WICK_MAX_RANK], stride[WICK_MAX_RANK];
} dims;

dims dims_merged(int rank, const int64_t *sizes, const int64_t *strides);
int64_t dims_length(const dims *of);
bool dims_equal(const dims *a, const dims *b); // Either may be NULL.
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
    EXPR_GATHER,    // The last operand, in memory or to be stored, at `offset` plus the others.
    EXPR_COUNTER,   // It runs from operand 0 to just below operand 1: see expr_counter.
    EXPR_FOLD,   // Operand 1 combined, in order, over the values of the counter that is operand 0.
    EXPR_VIEW,   // The operand, at offset + the coordinates in `layout` times its strides.
    EXPR_CAT,    // The operands, joined along the middle of layout's three dimensions.
    EXPR_REDUCE, // The operand combined over `reduced`, at each place in `layout`.
    EXPR_TOTAL,  // All of the operand, combined with others outside this plan: total `index`.
    EXPR_SCAN,   // The operand combined along `reduced`, from each place in `layout` up to its own.
    // What variant `part` of the hand-written routine `index` makes of the operands, in the chunks
    // of `layout`: see expr_routine_of.
    EXPR_ROUTINE,
    // A table with a row for each block of the operand's rows, which holds that block's column
    // sums. Its rows start at the places in `layout`, and run along `reduced`.
    EXPR_PARTIAL_SUMS,
    EXPR_BLOCK_MAX, // The operand's largest in the run of SCALED_BLOCK that the index lies in.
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
    // The innermost counter that it depends on, which for a counter is itself. Such a value exists
    // only inside its loop, so it is never stored, reduced, scanned, joined or gathered from.
    struct expr *counter;
    op_code made_by; // The first operator that needed it. It names kernels, and tells a product.
} expr;

// It is computed from its operands at its own index, but for the source of a gather.
static inline bool is_pointwise(const expr *value) {
    return value->kind == EXPR_PRIMITIVE || value->kind == EXPR_GATHER ||
           value->kind == EXPR_COUNTER || value->kind == EXPR_FOLD;
}

static inline int pointwise_operands(const expr *value) {
    return value->operand_count - (value->kind == EXPR_GATHER);
}

static inline expr *gathered_source(const expr *gather) {
    return gather->operands[gather->operand_count - 1];
}

// The counter of the loop that this counter's loop lies in, or NULL.
static inline expr *outer_counter(const expr *counter) {
    return counter->operand_count > 2 ? counter->operands[2] : NULL;
}

typedef struct expr_pool {
    arena *memory;
    expr **all; // By id.
    size_t count;
    expr **table;
    size_t table_size;
    op_code op; // The graph's operator in hand, or OP_UNKNOWN.
} expr_pool;

// The pool's expression that equals `wanted`, made if it is new.
expr *expr_intern(expr_pool *pool, expr wanted);

expr *expr_literal(expr_pool *pool, compute_type type, host_value value);
expr *expr_number(expr_pool *pool, compute_type type, double value);
expr *expr_integer(expr_pool *pool, compute_type type, int64_t value);
expr *expr_known(expr_pool *pool, int64_t value);
expr *expr_index(expr_pool *pool, int64_t length);
// What a reduction of no elements gives.
expr *expr_identity(expr_pool *pool, compute_type type, wick_reduction reduction);
// Strides may be negative. A view of what depends on a counter is the same work on views of all
// that it is made from, the counter's bounds included.
expr *expr_view(expr_pool *pool, expr *source, const dims *layout, int64_t offset);
// `index` is i32 or i64. It must lie within `source` whatever is in memory and whatever value any
// counter has, so it ends in a clamp. Lowerings call `taken`, which sees to that.
expr *expr_gather(expr_pool *pool, expr *source, expr *index, int64_t length);
// `source` at `index` plus the place that a view would give. That place becomes the load's strides,
// and so costs no arithmetic. As an operand, it is a view of an EXPR_INDEX.
expr *expr_gather_from(expr_pool *pool, expr *source, const dims *layout, int64_t offset,
                       expr *index);
// The same values, with a length even if `source` is a scalar on the host.
expr *expr_with_length(expr_pool *pool, expr *source, int64_t length);
bool expr_is_literal(const expr *candidate, double value);

// ---- folds.c ----

// The variable of a loop over begin <= counter < end, which is empty unless begin < end. The bounds
// are both i32 or both i64, as the counter then is, and are scalars or have `length` elements.
// A loop inside another names that one's counter as `outer`, which is otherwise NULL. Its bounds
// and its body may then depend on `outer`. `usual_rounds` is a guess at the mean of end - begin,
// by which devices share out the work.
expr *expr_counter(expr_pool *pool, expr *begin, expr *end, int64_t length, double usual_rounds,
                   expr *outer);
// The identity, combined with `body` at each value of the counter in turn, in the type of `body`.
// Folds over one counter share a loop, unless one needs the other's result.
expr *expr_fold(expr_pool *pool, wick_reduction reduction, expr *counter, expr *body);

// For expr_intern and expr_view.
expr *innermost_counter(expr_pool *pool, const expr *value);
expr *view_under_counter(expr_pool *pool, expr *source, const dims *layout, int64_t offset);

// How many loops lie round the values that have this counter, which may be NULL.
static inline int counter_depth(const expr *counter) {
    int depth = 0;
    for (; counter; counter = outer_counter(counter)) depth++;
    return depth;
}

// How many times such a value is usually computed for each element.
double counter_rounds(const expr *counter);

// ---- expr.c ----

// The inclusive scan along the middle axis of `source`, seen as [before, count, after].
expr *expr_scan(expr_pool *pool, wick_reduction reduction, expr *source, int64_t before,
                int64_t count, int64_t after);

// ---- routines.c ----

typedef struct routine_request {
    routine which;
    int variant; // A number below 256 that its code is compiled for.
    expr *inputs[ROUTINE_MAX_INPUTS];
    int64_t parameters[ROUTINE_MAX_PARAMETERS];
    int64_t length; // Of what it writes.
    dims chunks;    // The axes of its task. They have no strides.
} routine_request;

// What a routine writes: see routine.h. Its operands are the inputs, which are stored first unless
// they are an argument's memory, and then the parameters.
expr *expr_routine_of(expr_pool *pool, const routine_request *call);
// The same, for one with no variants, whose task has one axis.
expr *expr_routine(expr_pool *pool, routine which, expr *const *inputs, const int64_t *parameters,
                   int64_t length, int64_t chunks);
// If `source` is a routine that can round to a half itself, or a view of one, this is the same with
// that done. Otherwise it is NULL.
expr *rounded_by_routine(expr_pool *pool, const expr *source, dtype half);
int routine_inputs(routine which);
int routine_parameters(routine which);
const char *routine_name(routine which);

// Defined in simplify.c. Operands past the primitive's arity are NULL.
expr *expr_apply(expr_pool *pool, primitive op, expr *a, expr *b, expr *c);
expr *expr_cast(expr_pool *pool, expr *operand, compute_type type);

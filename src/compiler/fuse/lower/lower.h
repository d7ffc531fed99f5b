// What the operators' lowerings share: values as eager PyTorch would have them, over expressions.
#pragma once

#include "compiler/fuse/decompose.h"
#include "compiler/fuse/shape.h"
#include "support/base/numbers.h"

typedef enum value_kind {
    VALUE_NONE,
    VALUE_NUMBER,
    VALUE_TENSOR,
    VALUE_STRING,
    VALUE_LIST
} value_kind;

// A complex value is two real ones. Otherwise `imaginary` is NULL.
typedef struct parts {
    expr *real, *imaginary;
} parts;

typedef struct value {
    value_kind kind;
    bool per_position;
    int epoch; // How many totals it waits for, one after another.

    // A number has a rank of 0, and the dtype that Python would compute it in.
    dtype dtype;
    parts data;
    shape shape;
    // For a computed integer: 0 if it fits in 64 bits, or else its value as a double. Or NULL.
    expr *excess;
    bool is_huge_power; // A float that stands for an integer such as 10 ** 20.

    // Where eager would keep a tensor. This decides strides and aliasing, and never what is stored.
    int64_t strides[WICK_MAX_RANK], offset;
    struct value *base; // The owner of the storage, perhaps itself.
    int input;          // The argument that an owner is, or -1.
    bool updated;
    bool is_view_in_eager; // But a copy here, so an update of it would be lost.

    // A view is taken again when it is next used after an update of its base.
    struct value *parent;
    int version; // The updates of the base that `data` has seen.
    dims window; // Its strides over the parent's row-major index.
    int64_t window_offset;

    const char *string;
    struct value **items;
    int item_count;

    const char *name; // In the fallback, once that has printed it.
} value;

struct lowering;

// A bit cast, or a part or the conjugate of a complex tensor. It is a view in eager and a copy
// here, so it must follow its source's updates.
typedef struct copied_view {
    value *view;
    value *source;
    op_code op;
    parts (*take)(struct lowering *l,
                  const struct copied_view *of); // From the source as it is now.
    int version; // The updates of the source that the view has seen.
} copied_view;

// Where one axis of a tensor is read, for each element of a result.
typedef struct selector {
    // i32 or i64, and a scalar or as long as the result. It is clamped to the axis, so negative
    // indices must be wrapped first. A broadcast of a shorter expression is worked out once for
    // each of that one's elements, where the loops allow.
    expr *index;
    // If there is no index: the axis of the result whose coordinate this one has, or -1 for 0.
    int axis;
} selector;

// `after` is `before`, a tensor of the shape `whole`, but for the places that the selectors give
// for a result of the shape `part`. Those where `mask` is not 0 are distinct, and have `values`.
typedef struct sparse_update {
    expr *before, *after, *values, *mask;
    shape whole, part;
    selector selectors[WICK_MAX_RANK];
} sparse_update;

typedef struct lowering {
    arena *memory;
    expr_pool *pool;
    const signature *call;
    decomposition *out;
    value **values;     // By graph node.
    parts *initial;     // By input: its data before any update.
    const bool *rounds; // By graph node: it is stored, so a half is rounded at once.
    value *skip_condition;
    expr *has_fault; // Whether any check of elements has failed, or NULL if there is none.
    copied_view *copied_views;
    size_t copied_view_count;
    sparse_update *sparse_updates;
    size_t sparse_update_count;
    int random_ops;
    int steps_followed; // By gathers.

    // The operator in hand. New values take the last two fields.
    const graph_node *node;
    op_code op;
    value **operands;
    int totals_made, checks_made;
    bool makes_total; // In the current epoch.
    bool per_position;
    int epoch;
} lowering;

#define REFUSE(l, ...) arena_raise((l)->memory, __VA_ARGS__)
// For a reason that callers act on.
#define REFUSE_BECAUSE(l, reason, ...)                                                             \
    arena_unwind((l)->memory, FAIL_BECAUSE(WICK_INVALID, WICK_REASON_##reason, __VA_ARGS__))

#define POINTWISE(...)
#define CUSTOM(name, signature, function, ...) value *lower_##function(lowering *l);
#include "compiler/graph/ops.def" // NOLINT(readability-redundant-declaration): operators share lowerings.

// Gives every node its value. decompose.c then collects the outputs.
lowering *lower_graph(arena *memory, const signature *call);
// Makes `node` the operator in hand.
void make_current(lowering *l, const graph_node *node);

// ---- operands.c: the operands of the operator in hand, by their names in its signature ----

// None if the signature has no such parameter.
value *operand(lowering *l, const char *name);
value *tensor_operand(lowering *l, const char *name);
value *numeric_operand(lowering *l, const char *name); // A tensor or a number.
void require_numeric(lowering *l, const value *given, const char *name);
_Noreturn void refuse_shape(lowering *l, const value *given, const char *name, const shape *wanted);
void require_floating(lowering *l, dtype type); // Complex numbers will do.
void require_real_floats(lowering *l, dtype type);
// These are in the compute type of `type`. The first must have the shape exactly, or is NULL.
expr *optional_tensor(lowering *l, const char *name, dtype type, const shape *expected);
expr *coefficient(lowering *l, const char *name, dtype type, const shape *target);
expr *coefficient_or(lowering *l, const char *name, dtype type, const shape *target,
                     double if_none);
// A tensor with as many elements as `like`, in any shape.
expr *reshaped_tensor(lowering *l, const char *name, dtype type, const shape *like);

// These fix the value in the plan. A scalar argument that it depends on is pinned.
host_value static_value(lowering *l, expr *of);
int64_t static_integer(lowering *l, const value *given, const char *name);
double static_real(lowering *l, const value *given, const char *name);
int64_t integer_operand(lowering *l, const char *name);
bool flag_operand(lowering *l, const char *name); // False for None.
int axis_operand(lowering *l, const char *name, int rank);
int checked_axis(lowering *l, int64_t axis, int rank);
// A list of integers or a single one. Gives the count, which is at most WICK_MAX_RANK.
int integers_operand(lowering *l, const char *name, int64_t *out_items);
// Sets `out_named` for each axis in `dim`, and gives how many there are.
int axes_operand(lowering *l, int rank, bool *out_named);
dtype dtype_operand(lowering *l, dtype if_none);

// ---- values.c ----

value *new_value(lowering *l, value_kind kind);
value *new_number(lowering *l, dtype type, parts data);
value *new_tensor(lowering *l, dtype type, const shape *of, parts data); // Contiguous.
value *new_list(lowering *l, value *const *items, int count);
void update_in_place(lowering *l, value *target, const value *source);
void note_copied_view(lowering *l, copied_view made);
void retake_copied_views(lowering *l); // After an update.

dtype result_dtype(value *const *operands, int count); // torch.result_type
// A tensor, or a number if they all are, with the shape and strides of a pointwise result.
value *pointwise_result(lowering *l, dtype type, value *const *operands, int count);
// The value in the compute type of `type`. Halves are not rounded, and a float8 is.
parts converted(lowering *l, const value *source, dtype type);
// The same, broadcast to `target`.
parts broadcast(lowering *l, const value *source, dtype type, const shape *target);
// `source`, which has the shape `from`, broadcast to `to`. NULL stays NULL.
expr *stretched(lowering *l, expr *source, const shape *from, const shape *to);
// For what is about to become a half or a float8: a double that would be rounded twice on the way
// is made safe for that, if eager rounds it once.
expr *ready_to_narrow(lowering *l, expr *source);
// Brings a value of the compute type into the range and precision of `type`.
expr *narrowed(lowering *l, expr *source, dtype type);

static inline parts real_parts(expr *real) {
    return (parts){real, NULL};
}

static inline bool is_complex(dtype type) {
    return dtypes[type].kind == WICK_COMPLEX;
}

static inline bool is_string(const value *given, const char *text) {
    return given->kind == VALUE_STRING && strcmp(given->string, text) == 0;
}

static inline expr *apply1(lowering *l, primitive op, expr *a) {
    return expr_apply(l->pool, op, a, NULL, NULL);
}

static inline expr *apply2(lowering *l, primitive op, expr *a, expr *b) {
    return expr_apply(l->pool, op, a, b, NULL);
}

static inline expr *apply3(lowering *l, primitive op, expr *a, expr *b, expr *c) {
    return expr_apply(l->pool, op, a, b, c);
}

// ---- gelu.c ----

expr *gelu_of_halves(lowering *l, expr *x);
expr *gelu_gradient_of_halves(lowering *l, expr *gradient, expr *x);

// ---- recipe.c ----

// The recipe of a pointwise operator, on one expression for each of its parameters.
expr *recipe_of_op(lowering *l, op_code op, dtype type, expr *const *arguments);
// A recipe over x, y, z and w. Its literals have the type of x.
expr *recipe(lowering *l, const char *text, expr *const *arguments);
#define RECIPE(l, text, ...) recipe(l, text, (expr *const[4]){__VA_ARGS__})

// ---- checks.c: what fails a call at run time, and cancels its updates ----

// These two take scalars that the host computes.
void require(lowering *l, expr *number, demand wanted);
void require_that(lowering *l, expr *holds, const char *fault);
// Every position of a list must make the same totals, so the second of these
// makes an empty check where a position of another dtype may have a real one.
void check_elements(lowering *l, expr *holds, int64_t length, element_fault fault);
void match_other_checks(lowering *l);

// ---- numbers.c ----

bool rounds_quotient(op_code op); // `//` and `%`, in all their forms.
void require_64_bits(lowering *l, const value *number);
// The number itself, unless it is an integer that may not fit in 64 bits.
value *large_as_float(lowering *l, value *number);
// Holds a pointwise result of numbers to Python's rules.
void finish_number(lowering *l, op_code op, value *const *operands, value *result);

// ---- moves.c ----

// Gives each output of a half or a float8 its most exact form, and its cheapest.
void prepare_narrow_floats(lowering *l);
// The bits of a value of such a dtype, in the low end of an i32. A NaN that was only moved keeps
// its own.
expr *bits_of_narrow_float(lowering *l, expr *source, dtype type);

// ---- missing_kernels.c ----

// Refuses the operator in hand if eager has no kernel for its dtype on this device.
void refuse_missing_kernel(lowering *l);

// ---- float8.c ----

// Refuses the operator in hand if it would compute on a float8. That is checked before it is
// lowered, and then with its result.
void check_float8_operands(lowering *l);
void check_float8_result(lowering *l, const value *result);

// ---- gather.c and take.c ----

// Whether each of `length` indices is below `count`. One that is used, and is not, fails the call.
// Give it the index tensor's own elements, before any broadcast. It makes one check.
expr *is_in_range(lowering *l, expr *index, expr *is_used, int64_t count, int64_t length);
// The same check of every index, where one from -count on counts back from the end. Gives them with
// that done.
expr *wrapped_index(lowering *l, expr *index, int64_t count, int64_t length);
// `source`, which has the shape `from`, read where a selector for each of its axes says. The result
// has the shape `to`. The source's pointwise work and views are done on the chosen elements alone,
// where that is cheaper than storing it. Indices may depend on a counter, and the source may not.
expr *taken(lowering *l, expr *source, const shape *from, const selector *selectors,
            const shape *to);
// The same, always from memory: for a source that costs more to compute again than to load.
expr *taken_from_memory(lowering *l, expr *source, const shape *from, const selector *selectors,
                        const shape *to);
// Each element's coordinate on one axis, as an i64. Its cast to i32 costs nothing.
expr *coordinate_on(lowering *l, const shape *of, int axis);
// i32 if that holds every number up to `largest`, and else i64. It is much the cheaper.
compute_type index_type(int64_t largest);
// As torch.gather, where `index` has the shape `to`. A bad index gives some element.
expr *gathered(lowering *l, expr *source, const shape *from, int axis, expr *index,
               const shape *to);
// NaN where it is not valid, or for integers 0.
expr *nan_unless(lowering *l, expr *is_valid, expr *value);

// ---- blocks.c ----

// From the largest stride to the least. Gives the rank.
int axes_in_memory_order(const value *tensor, int *out_axes);
// Has an update that is made of blocks' maxima written from the loops over their elements.
void store_by_blocks(lowering *l, output *made);

// ---- outputs.c ----

// If `after` comes to be written over the tensor that `before` was read from, only the places that
// differ are written. Anything else that reads `after` computes it as usual.
void note_sparse_update(lowering *l, const sparse_update *update);

// ---- The other files ----

// An explicit cast rounds as eager does: to the dtype that the value had, then to the new one.
parts cast(lowering *l, const value *input, dtype type);
// Piece i has the shape `joined`, but for `sizes[i]` along the axis.
expr *concatenated(lowering *l, expr **pieces, const int64_t *sizes, int count, const shape *joined,
                   int axis);

// A tensor with no data yet, like `input` if the operator has one, or else of `size`.
value *blank_tensor(lowering *l, dtype if_none);

value *apply_pointwise(lowering *l, op_code op, value *const *operands);
parts apply_complex(lowering *l, op_code op, const parts *arguments);

// Brings a view up to date with its base. Any other value is left as it is.
void refresh_view(lowering *l, value *view);

// The axes of a reduction.
typedef struct scope {
    shape source;
    bool reduced[WICK_MAX_RANK];
    bool whole_list;
} scope;

// From the operator's `dim` and `keepdim`.
scope scope_operand(lowering *l, const value *input);
value *reduced_tensor(lowering *l, dtype type, const scope *over, parts data);
scope scope_of_axes(const shape *source, int first, int end);
// The axes that `normalized_shape` names, and all but a batch norm's channels.
scope trailing_scope(lowering *l, const value *input, shape *out_trailing);
scope channel_scope(lowering *l, const value *input, shape *out_channels);
shape scope_result(const scope *over, bool keep_axes);
expr *reduce(lowering *l, expr *source, const scope *over, wick_reduction reduction);
expr *reduce_mean(lowering *l, expr *source, const scope *over);
// The number of elements that go into each result.
expr *scope_count(lowering *l, const scope *over, compute_type type);
// A result of the reduction, at every element that went into it.
expr *spread(lowering *l, expr *reduced, const scope *over);
// Makes a total of the greatest `fault`, which fails the call if it is above 0: see fault.h.
void add_check(lowering *l, expr *fault, int64_t length);

// In var(x, False), the flag is `unbiased`, though it stands where `dim` does. This swaps the two.
void place_unbiased_flag(lowering *l);
void validate_numbers(lowering *l, const value *result);
bool *find_stored_nodes(arena *memory, const wick_graph *graph);

wick_layout result_layout(const lowering *l, size_t index);
void collect_outputs(lowering *l);

// What the operators share that read or write at indices which are data.
#pragma once

#include "compiler/fuse/lower/lower.h"

// ---- indices.c ----

// Index tensors for some axes of a tensor. They broadcast together, and each of their elements
// then names a row: all that lies along the other axes.
typedef struct indexing {
    shape whole;
    bool is_indexed[WICK_MAX_RANK];
    const value *tensors[WICK_MAX_RANK]; // By axis.
    shape common;
    int axis; // How many of the other axes come before the common shape in what is picked.
    // These have the common shape. Negative indices have been wrapped, where they are allowed.
    expr *coordinates[WICK_MAX_RANK], *is_valid;
} indexing;

// A tensor with no dimensions is indexed as one of a single element.
static inline shape with_an_axis(const shape *of) {
    return of->rank ? *of : (shape){1, {1}};
}

static inline shape resized(shape of, int axis, int64_t size) {
    of.size[axis] = size;
    return of;
}

const value *index_operand_of(lowering *l, const char *name, bool must_be_int64);
// The index's shape, with 1 on the axes that it only repeats along, other than `axis`.
shape own_shape_of(const value *index, int axis, bool by_strides_alone);
// Both check every index. With `counts_back`, negative ones count from the end.
indexing indexing_of_axis(lowering *l, const shape *whole, int axis, const value *index,
                          bool counts_back);
indexing indexing_of_list(lowering *l, const shape *whole, value *const *items, int count);
// Gives each axis its item of a list of tensors, Nones and one '...', or NULL for all of the axis.
void place_indices(lowering *l, const shape *whole, value *const *items, int count,
                   const value **out_tensors);
const value *list_operand(lowering *l, const char *name);
bool is_mask(const value *index);
_Noreturn void refuse_mask(lowering *l);
_Noreturn void refuse_scalar_among_indices(lowering *l);
shape picked_shape(lowering *l, const indexing *by);
// The same with the common shape as one axis.
shape rows_shape(const indexing *by);

// `line`, which has an element for each place on `axis`, broadcast to `to`.
expr *along(lowering *l, expr *line, const shape *to, int axis);
expr *sliced(lowering *l, expr *source, const shape *from, int axis, int64_t start, int64_t count);
// The first elements of each axis.
expr *corner(lowering *l, expr *source, const shape *from, const shape *to);
// The `count` rows at `indices` along `axis`.
expr *rows_at(lowering *l, expr *source, const shape *from, int axis, expr *indices, int64_t count);
// The same values, which whatever gathers from them will load, and not compute again.
expr *stored(lowering *l, expr *source, int64_t length);
expr *known_as(lowering *l, int64_t number, compute_type type);

// ---- take.c ----

// About how many loads an element of `source` takes, if `taken` follows it.
int count_loads(lowering *l, const expr *source);
// One that comes to every element, in no order.
typedef struct scattered_reader {
    // An operand that is broadcast is stored first if it takes more than so many loads, unless it
    // is longer than this.
    int most_loads;
    int64_t longest_stored;
} scattered_reader;

// `taken`, by such a reader. It also loads the graph's own results where they would take many loads
// to compute again.
expr *taken_throughout(lowering *l, expr *source, const shape *from, const selector *selectors,
                       const shape *to, const scattered_reader *reader);

// ---- lookups.c ----

value *indexed(lowering *l, const value *input, value *const *items, int count);
// The rows that `by` names, in its picked shape. A bad index gives NaN.
expr *looked_up(lowering *l, const indexing *by, expr *source);
// 'padding_idx' as a row, or -1 if there is none. `counts_back` is as in torch.nn.functional.
expr *padding_row(lowering *l, int64_t rows, bool counts_back);

// ---- scatter.c ----

typedef enum combination {
    COMBINE_SUM = WICK_SUM,
    COMBINE_PRODUCT = WICK_PRODUCT,
    COMBINE_MAX = WICK_MAX,
    COMBINE_MIN = WICK_MIN,
    COMBINE_MEAN,
    COMBINE_LAST,
} combination;

// Each element of a source goes to the place in a target that its key names.
typedef struct scatter {
    shape target;
    bool is_keyed[WICK_MAX_RANK]; // A key counts through these axes of the target, in their order.
    shape source; // The target's other axes, with the positions among them at `axis`.
    int axis;
    shape key_shape;        // The source's, with 1 on the axes that the keys do not vary along.
    expr *keys;             // i64. One past the last place drops the element.
    bool drops_only_faults; // No element is dropped but in a call that fails.
    int64_t lines;          // If it is not 0, the keys are in lines, as segments_of has them.
    const value *segments;  // If the keys have been sorted already.
    dtype dtype;
    combination how;
    bool includes_target; // What the target has counts as one more element.
} scatter;

// A scatter to the rows that `by` names, whose source has the shape of those rows.
scatter scatter_to_rows(lowering *l, const indexing *by, dtype type, combination how);
int64_t key_count_of(const scatter *s);
// The target, which was `before`. A place that no key names keeps its bits.
expr *scattered(lowering *l, const scatter *s, expr *before, expr *source);

// ---- matches.c: scatters of few positions, whose keys are each compared with every place ----

bool is_worth_comparing(const scatter *s, int64_t places);
// For each of `count` wanted keys, the elements of `source` that have it, combined. `of` is the
// scatter's source shape or its key shape, and the result has it too, with `count` positions.
// `wanted` has the key shape, likewise.
expr *combine_matches(lowering *l, const scatter *s, expr *wanted, int64_t count, expr *source,
                      const shape *of, combination how);

// ---- segments.c: the others, whose keys are sorted ----

// Positions in the order of their keys.
typedef struct sorted_keys {
    int64_t length;
    expr *order;     // The position at each sorted place, or NULL if that is the place itself.
    expr *keys;      // At each sorted place.
    expr *starts;    // The first place of each key, and then where the last one ends.
    int64_t longest; // No segment has more places.
} sorted_keys;

// Each of these runs of sorted places holds all those with one key, or is empty.
typedef struct runs {
    int64_t count;
    expr *begin, *end;
} runs;

sorted_keys sort_keys(lowering *l, const scatter *s);
// What `with_segments` has attached to an index, or NULL.
const value *segments_attached_to(const lowering *l, const value *index);
compute_type place_type(int64_t length);
// For each of `count` numbers, how many of the `length` sorted ones are less.
expr *count_below(lowering *l, expr *sorted, int64_t length, expr *numbers, int64_t count);
// Combines the rows of `source` along `axis`, over each run.
expr *combine_runs(lowering *l, const sorted_keys *by, const runs *over, expr *source,
                   const shape *of, int axis, wick_reduction reduction);

// ---- scatter_operators.c ----

// The rows of `gradients` added up by their indices, for a table of 'num_weights' rows.
value *embedding_gradient(lowering *l, const value *indices, expr *gradients, dtype type,
                          int64_t width, combination how);

// ---- bags.c ----

// PyTorch's numbers for a bag's `mode`.
enum { BAG_SUM, BAG_MEAN, BAG_MAX };
int bag_mode_operand(lowering *l);

// ---- views.c ----

value *whole_view(lowering *l, value *input);

// Windows: each element of a result combines a few elements of a source, which are its taps.
//
// Pooling, resizing and padding all choose their taps one axis at a time, and so do their backward
// passes, which therefore gather and never scatter. An operator says where the taps lie along each
// axis, and window.c decides how they are read.
#pragma once

#include "compiler/fuse/lower/lower.h"

enum { WINDOW_MAX_RANK = 3 };
// The taps that may be written out. That takes in a 3 x 3 x 3 and a 5 x 5 kernel.
enum { WINDOW_MOST_UNROLLED = 27 };

// One tap, along one axis. All but the index may be NULL.
typedef struct tap {
    expr *index; // In the source. It is clamped when it is read.
    expr *is_used;
    expr *weight;
    expr *place; // Which element of a pool's kernel joins the two coordinates.
} tap;

typedef struct tap_range {
    expr *begin, *end;
} tap_range;

typedef struct window_axis window_axis;
struct window_axis {
    int64_t from, to;  // The sizes of the source and of the result.
    compute_type type; // Of coordinates and counters.
    int64_t most_taps;
    double usual_taps;
    // The values of the counter for the result's coordinate `at`. NULL means 0 to `most_taps`.
    tap_range (*range_at)(lowering *l, const window_axis *axis, expr *at);
    // NULL means that the counter is the index.
    tap (*tap_at)(lowering *l, const window_axis *axis, expr *at, expr *counter);
    // Unless `overlap` is 0, the windows move on steadily, none is empty, and each ends before the
    // `overlap`th after it begins. That is 2 or 4. An element then lies in no other windows than so
    // many from `first_window_at` on.
    int overlap;
    expr *(*first_window_at)(lowering *l, const window_axis *axis, expr *element);
    const void *rule; // For those functions.

    // Unless `repeats` is 0, the taps are a view: tap j is at / repeats * step + j * dilation, and
    // is always used, with no weight.
    int64_t repeats, step, dilation;
};

// It covers the last `rank` axes of a tensor.
typedef struct window {
    int rank;
    window_axis axes[WINDOW_MAX_RANK];
    const value *tensor; // What is read. A temporary of it takes its dtype.
} window;

// ---- window.c ----

// Each element of the source `repeats` times, and each run of `count` elements as one window.
window_axis repeating_axis(int64_t size, int64_t repeats);
window_axis tiling_axis(int64_t size, int64_t count);

shape window_result(const window *over, const shape *from);
// The sum of the taps times their weights. A lone tap with no weight is only moved.
expr *window_sum(lowering *l, const window *over, expr *source, const shape *from);

// A pass over all the taps, for work that is not a plain sum.
typedef struct sweep {
    lowering *l;
    const window *over;
    shape from, to;
    shape points; // Of what is computed for a tap: `to`, and in a reduction an axis for each count.
    bool is_view, is_unrolled;
    bool loops[WINDOW_MAX_RANK];
    expr *stored; // A source that is read from memory whatever it costs, or NULL.

    // The tap in hand.
    tap taps[WINDOW_MAX_RANK];
    int64_t numbers[WINDOW_MAX_RANK];
} sweep;

typedef expr *tap_function(sweep *s, void *context);

sweep sweep_of(lowering *l, const window *over, const shape *from);
// `source`, which has the shape `from`, at the tap in hand.
expr *at_tap(sweep *s, expr *source);
// `result`, which has the shape `to`, as the tap in hand sees it.
expr *for_tap(const sweep *s, expr *result);
// Combines `function` over the taps that are used. Weights apply to a sum.
expr *combine_taps(sweep *s, wick_reduction reduction, tap_function *function, void *context);
// If the sweep is unrolled, this takes one of an axis's taps in hand, and gives whether it is used.
expr *choose_tap(sweep *s, int axis, int64_t number);

// A number that the plan knows, in the type of the axis's coordinates.
expr *on_axis(lowering *l, const window_axis *axis, int64_t number);
// `dividend` is not negative.
expr *divided(lowering *l, expr *dividend, int64_t divisor);

// ---- separable.c ----

// The same as window_sum, or NULL unless the target has a routine that suits these windows.
expr *separable_sums(lowering *l, const window *over, expr *source, const shape *from);

// ---- arguments.c ----

// The number in the operator's name: 2 for avg_pool2d.
int spatial_rank(const lowering *l);
// The operator with such a name as "avg_pool" 2 "d_backward", or OP_UNKNOWN.
op_code op_of_rank(lowering *l, const char *prefix, int rank, const char *suffix);
// Refuses a shape that is not channels and then `rank` sizes, with or without a batch before them.
void require_spatial(lowering *l, const shape *given, const char *name, int rank);
const value *spatial_operand(lowering *l, const char *name, int rank);
// An integer for each of `rank` axes, from a list of them or from one for all.
void spatial_integers(lowering *l, const char *name, int rank, int64_t least, int64_t *out);
// The operand "grad_output", which must have that shape and dtype.
expr *gradient_operand(lowering *l, const shape *wanted, dtype type);
// Makes the result channels-last if the model, a batch with `rank` spatial axes, is.
value *keeping_format(value *result, const value *model, int rank);

// ---- functional.c ----

// If the operator in hand is one of torch.nn.functional's that calls one of ATen's, this makes that
// one the operator in hand.
void restate_functional(lowering *l);

// What the passes between decomposition and the plan share.
//
// Fusion is optimistic. It starts with nothing in memory but the outputs, and tries to make tasks
// of that: stages.c, group.c, then linearise.c, then schedule.c. Where a pass cannot fuse, it sets
// a mark, most often that some value is a temporary, and the attempt starts again. Marks are only
// ever added, so this ends.
//
// The first few attempts stop at their first mark, since that can change every group. A long chain
// would need one of those for each link, so later attempts collect all the marks that they can,
// though some may prove needless. They also look ahead: each new temporary is walked as a group of
// its own, to find the marks that it will need in turn.
#pragma once

#include "compiler/fuse/orders.h"
#include "compiler/fuse/plan.h"

enum { FUSION_MAX_VISITS = 1 << 24, MOST_KEPT_SCRATCH = 4 << 20 };

// What earlier attempts have decided about an expression or an output.
typedef struct marks {
    temporary_reason temporary; // Unless NOT_STORED: it is stored, and read by later stages.
    bool alone;                 // It shares no task with other roots.
    bool with_family;           // It shares a task only with its family: see orders.h.
    bool is_awaited;            // It is a temporary that all its readers wait for: see share_stage.
    bool delayed;               // It is an update that follows everything else.
    bool in_index_order;        // It is a temporary that some loops could not follow otherwise.
    bool small_pieces;          // Its loops are cut into many pieces, so each may do little.
} marks;

// What the current attempt knows of an expression.
typedef struct expr_state {
    int64_t stage;            // The first in which it can be computed.
    int64_t temporary_offset; // In bytes, if it is a temporary.
    const dims *layout;       // How its temporary lies, unless that is in the order of its index.
    const output *home;       // The result that it is kept in, in place of a temporary. Or NULL.
    const expr *anchor;       // The latest reduction or scan that computing it involves.
    // The stage that it could have if the stored results of these rows were computed along with it.
    int64_t early_stage;
    const expr *early_rows;
    int depth;              // The most arithmetic on any path from an input to it.
    int repeats;            // The earlier stages whose arithmetic computing it goes over again.
    int groups, last_group; // How many groups have computed it, and the number of the last.
    bool runs_folds;        // Computing it involves a fold that is not stored.
    bool is_live;           // An output or a total depends on it.
    bool is_fresh;          // It has been marked as a temporary since the groups were found.
} expr_state;

// How an argument that the call updates might be read while it is half written: see hazards.c.
typedef struct hazards {
    const struct root *writers[2]; // Its real and imaginary parts.
    bool is_loaded, is_gathered;   // By an affine load, or by an indexed one.
} hazards;

// Something that must be computed and kept: an output, a temporary or a total.
typedef struct root {
    const expr *value;
    const output *output; // Or NULL.
    marks *marks;
    int64_t length, stage;
    const expr *anchor; // The reduction whose loops it is computed in, or NULL.
    bool once;          // Only the first position of a list computes it.
    bool per_row; // It has an element for each of the anchor's rows, not for each of their points.
    bool lost_anchor;  // In a look-ahead: its anchor has just been stored, and no other is known.
    const dims *order; // From its group's index to its own, or NULL if they are equal.
    const index_map *index; // During a walk: its own index.
    const index_map *place; // During a walk: where it goes in its memory.
    struct root *next;      // In its group.
} root;

// Roots that share their loops, and so their loads and their arithmetic.
typedef struct group {
    domain loops;
    int64_t stage;
    bool once;
    bool of_totals;    // Its reductions leave the plan: see `total`.
    bool is_lookahead; // It is only searched for marks.
    root *first, *last;
    int root_count;
} group;

typedef struct fusion {
    const signature *call;
    const decomposition *source;
    const families *families;
    marks *expr_marks, *output_marks;
    struct use **uses; // By expression, for a walk. All NULL between walks.
    size_t visits;     // To expressions, by all the attempts so far.

    // The current attempt.
    arena memory;
    arena scratch, walking; // For one group, and for one walk.
    bool collects_marks;    // It goes on after its first mark.
    bool limits_repeats;    // It stores what too many stages would compute: see stages.c.
    bool shares_stages;     // Some temporary is in the stage of another that it reads.
    bool must_retry;        // It has set a mark.
    expr_state *states;     // By expression.
    int *waiting;           // For a walk: room for every expression's id.
    int groups_walked;
    const expr **fresh; // The temporaries that it has marked.
    hazards *hazards;
    int64_t *unchanged_bytes; // As in the plan.
    temporary *temporaries;   // In order of stage.
    int64_t temporary_bytes;
    root *roots;
    group *groups; // In order of stage.
    task *tasks;   // Until they are in the plan, their scalars are expression ids.
    size_t fresh_count, temporary_count, root_count, group_count, task_count;
} fusion;

// Leaves the tasks in `f`, whose `memory` the caller releases. Faults are raised on `lasting`.
void fuse(fusion *f, arena *lasting);
// The same, with column sums taken in the pass of a row reduction where the target wants that: see
// partial_sums.c. This may replace the fusion's `source`.
void fuse_with_partial_sums(fusion *f, arena *lasting);
void count_visits(fusion *f, size_t count);

static inline bool must_stop(const fusion *f) {
    return f->must_retry && !f->collects_marks;
}

static inline void set_mark(fusion *f, bool *mark) {
    f->must_retry |= !*mark;
    *mark = true;
}

// The value must not depend on a counter.
static inline void make_temporary(fusion *f, const expr *value, temporary_reason reason) {
    marks *own = &f->expr_marks[value->id];
    if (own->temporary && f->shares_stages) set_mark(f, &own->is_awaited);
    if (own->temporary) return;
    own->temporary = reason;
    f->must_retry = true;
    f->states[value->id].is_fresh = true;
    *ARENA_PUSH(&f->memory, f->fresh, f->fresh_count) = value;
}

static inline bool is_stored(const fusion *f, const expr *value) {
    return value->kind == EXPR_TOTAL || f->expr_marks[value->id].temporary;
}

static inline bool is_update(const fusion *f, const output *out) {
    return (size_t)out->argument < f->call->graph->input_count;
}

static inline bool is_sparse(const root *r) {
    return r->output && r->output->index;
}

// What the index of the root's own loops counts.
static inline const expr *elements_of(const root *r) {
    return r->anchor ? r->anchor->operands[0] : r->value;
}

static inline bool runs_routine(const root *r) {
    return !r->output && r->value->kind == EXPR_ROUTINE;
}

// The narrowest dtype that is known to hold a temporary exactly.
static inline dtype temporary_storage(const expr *value) {
    const dtype known = value->storage;
    return known != DTYPE_BOOL && type_of_dtype(known) == value->type ? known
                                                                      : dtype_of_type(value->type);
}

// These two take an argument's memory, or what is stored.
static inline int64_t length_of_source(const fusion *f, const expr *source) {
    if (source->kind != EXPR_MEMORY) return source->length;
    const argument *tensor = &f->call->arguments[source->index];
    int64_t length = 1;
    for (int d = 0; d < tensor->rank; d++) length *= tensor->shape[d];
    return length;
}

static inline dtype storage_of_source(const expr *value) {
    return value->kind == EXPR_MEMORY ? value->storage : temporary_storage(value);
}

// A group's instructions, before its axes are put in order.
typedef struct body {
    domain loops;
    struct body_step {
        instruction instruction; // Without its pattern, slot, level and phase.
        const expr *origin;
        address address;
        const index_map *map; // In elements, for an access or index.
    } * steps;
    size_t count;
} body;

void find_roots(fusion *f);
// Gives false if the attempt must stop.
bool find_groups(fusion *f);
root lookahead_root(fusion *f, const expr *value);
domain loops_of_root(const root *r);
// The `order` of a root whose group begins with `first`.
const dims *order_in_group(fusion *f, const root *first, const root *r);
// By expression: the last stage that needs it.
int64_t *find_last_stages(fusion *f);
void lay_out_temporaries(fusion *f);
void place_temporaries(fusion *f);
// Gives one body for each piece that a `cat` cuts the group into. One that needs a mark is empty.
body *linearise(fusion *f, const group *roots, size_t *out_count);
task schedule_body(fusion *f, const group *roots, body *source);
task schedule_routine(fusion *f, const root *only);
// Of an element of an argument's memory, a total or a temporary.
address address_of(const fusion *f, const expr *value, int64_t element);

// The axes of a body, in their order for a program.
typedef struct axis_order {
    schedule schedule;
    int rank, outer_rank;
    struct ordered_axis {
        int64_t size;
        int source;    // The domain's axis that gives the stride, or -1 for padding.
        int64_t scale; // What to multiply that stride by.
    } axes[PROGRAM_MAX_AXES];
} axis_order;

// This may unroll short axes, and so change the steps.
axis_order order_axes(fusion *f, body *code);
// Unrolls the short axes that lie between the lanes of a load or store, if there are any.
void unroll_short_axes(fusion *f, body *code, axis_order *order, const struct body_step *access);
// That axis of pointwise work becomes the inner side, as if it were reduced.
void run_down_axis(axis_order *order, int axis);
// Reorders pointwise work to suit its indices, if the target gains by it. Gives whether it did.
bool order_windows(fusion *f, const body *code, axis_order *order);
bool can_interleave(const target_description *on, schedule kind, int64_t members);
void find_interleaved(const target_description *on, program *code, const task *numbers);

static inline int64_t ordered_stride(const axis_order *order, const index_map *map, int axis) {
    return order->axes[axis].source < 0
               ? 0
               : map->stride[order->axes[axis].source] * order->axes[axis].scale;
}

// Finds the updates that `code`, a body of `roots`, could see half done. An attempt that collects
// marks only notes them, and sets their marks together at its end.
void find_hazards(fusion *f, const group *roots, const body *code);
void resolve_hazards(fusion *f);

// What the passes between decomposition and the plan share.
//
// Fusion is optimistic. It starts with nothing in memory but the outputs, and tries to make tasks
// of that: group.c, then linearise.c, then schedule.c. Whatever a pass cannot fuse, it marks as a
// temporary, and the attempt starts again. Marks are only ever added, so this ends.
#pragma once

#include "fuse/plan.h"

// What has been learnt about an expression or an output.
typedef struct marks {
    bool temporary; // Stored, and read by later stages.
    bool alone;     // Shares no task with other roots.
    bool delayed;   // An update that follows everything else.
} marks;

// Something that must be computed and kept: an output, a temporary or a total.
typedef struct root {
    const expr *value;
    const output *output; // Or NULL.
    marks *marks;
    int64_t length, stage;
    const expr *anchor; // The reduction whose loops it is computed in, or NULL.
    bool once, per_row;
    struct root *next; // In its group.
} root;

// Roots that share their loops, and so their loads and their arithmetic.
typedef struct group {
    domain loops;
    int64_t stage;
    bool once, closed, of_totals;
    root *first, *last;
    int root_count;
} group;

typedef struct fusion {
    const signature *call;
    const decomposition *source;
    marks *expr_marks, *output_marks;
    struct use **uses; // By expression, for linearise.c. All NULL between its calls.

    // The current attempt.
    arena memory;
    bool must_retry;
    bool is_hasty, is_void;              // It goes on after a mark, and it has done so.
    int64_t *stages, *temporary_offsets; // By expression.
    int64_t temporary_bytes;
    group *groups; // In order of stage.
    task *tasks;   // Until they are in the plan, their scalars are expression ids.
    size_t group_count, task_count;
} fusion;

static inline void set_mark(fusion *f, bool *mark) {
    f->must_retry |= !*mark || f->is_void;
    *mark = true;
}

static inline void make_temporary(fusion *f, const expr *value) {
    set_mark(f, &f->expr_marks[value->id].temporary);
}

static inline bool is_stored(const fusion *f, const expr *value) {
    return value->kind == EXPR_TOTAL || f->expr_marks[value->id].temporary;
}

static inline bool is_update(const fusion *f, const output *out) {
    return (size_t)out->argument < f->call->graph->input_count;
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

void find_groups(fusion *f);
// Gives one body for each piece that a `cat` cuts the group into, unless it sets a mark.
body *linearise(fusion *f, const group *roots, size_t *out_count);
task schedule_body(fusion *f, const group *roots, body *source);

// The axes of a body, in their order for a program.
typedef struct axis_order {
    schedule schedule;
    int rank, outer_rank;
    int64_t size[PROGRAM_MAX_AXES];
    int source[PROGRAM_MAX_AXES];    // The domain's axis that gives the step, or -1 for padding.
    int64_t scale[PROGRAM_MAX_AXES]; // What to multiply that step by.
} axis_order;

// On a CPU, this may write short axes out, and so change the steps.
axis_order order_axes(fusion *f, body *code);
// Writes out the short axes that lie between the lanes of a load or store, if there are any.
void unroll_strands(arena *memory, body *code, axis_order *order, const struct body_step *access);
void find_weaves(program *code, const task *numbers);

static inline int64_t ordered_step(const axis_order *order, const index_map *map, int axis) {
    return order->source[axis] < 0 ? 0 : map->step[order->source[axis]] * order->scale[axis];
}

// Marks an update that `code`, a body of `roots`, could see half done.
void find_hazards(fusion *f, const group *roots, const body *code);

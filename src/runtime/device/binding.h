// A binding: a call with its plans made, its kernels loaded and its tables laid out.
//
// bind.c plans each position, buckets.c gathers their tasks into launches, scalars.c fills in the
// numbers, pointers.c fills in the addresses, and run.c launches.
#pragma once

#include "runtime/device/device.h"
#include "runtime/device/overlap.h"

typedef struct loan {
    void *memory;
    size_t bytes;
    void *owner; // Whatever else the lender needs in order to take it back.
} loan;

// A host program's allocator, for large temporaries. A loan is ordered on the call's stream, so it
// ends as soon as the work is queued.
typedef struct lender {
    wick_status (*lend)(DLDevice device, size_t bytes, loan *out);
    void (*take_back)(const loan *ended);
    // Only for an allocator whose cache may come to hold all of the device's memory: gives what it
    // can back to the driver. Such an allocator also lends large partial results, and a workspace
    // if the driver has no room for one.
    void (*make_room)(DLDevice device);
} lender;

// What is being called.
typedef struct callee {
    wick_graph *graph;
    wick_device *device;
    wick_options options;
    const lender *lender;        // Or NULL.
    char label[80];              // Its operators, for the profile.
    size_t most_workspace_bytes; // 0 for no limit.
    uint32_t number;             // What a device that has adopted it knows it by.
} callee;

static inline bool lender_can_make_room(const callee *called) {
    return called->lender && called->lender->make_room;
}

// The status of `call`, which asks the driver for memory. It is tried again if room can be made.
#define MAKING_ROOM(called, call)                                                                  \
    ({                                                                                             \
        wick_status outcome_ = call;                                                               \
        if (outcome_ == WICK_NO_MEMORY && lender_can_make_room(called)) {                          \
            (called)->lender->make_room((called)->device->dlpack);                                 \
            outcome_ = call;                                                                       \
        }                                                                                          \
        outcome_;                                                                                  \
    })

typedef struct bucket {
    launch launch;
    int64_t stage;
    uint64_t key; // Of the programs that a position runs in this stage.
    size_t next;  // In its chain: see buckets.c.
    kernel wanted;
    const task *first_tasks[KERNEL_MAX_SECTIONS];
    size_t task_count;
    bool in_workspace; // Or else the table travels with the launch.
    size_t table_offset;
    bool table_changed;
} bucket;

static inline void bucket_patch(bucket *owner, uint64_t *word, uint64_t value) {
    owner->table_changed |= *word != value;
    *word = value;
}

// A task at one position.
typedef struct placed_task {
    const task *task;
    size_t position, bucket;
    int section;
    bool sets_common; // The first of its section.
    tiling tiling;
    uint64_t *record;
    record_layout at;
    size_t tickets;       // An offset in the workspace.
    size_t partials;      // Likewise, or in what is borrowed.
    int64_t *first_parts; // By total of the task.
} placed_task;

// One total, across the positions. It has one instance, or one for each if it is per position.
typedef struct bound_total {
    total total;
    bool has_elements;
    size_t results, tickets; // Offsets in the workspace.
    struct total_instance {
        int64_t parts;
        size_t partials;
    } * instances;
} bound_total;

static inline size_t instance_index(const bound_total *of, size_t position) {
    return of->total.per_position ? position : 0;
}

// An outline stops at the plans, which say how the results are laid out. It cannot run.
typedef enum binding_kind { BINDING_WHOLE, BINDING_OUTLINE } binding_kind;

typedef struct binding {
    arena memory;
    const callee *callee;
    binding_kind kind;
    argument_table table;
    overlap_checker overlap;
    bool is_stale; // The table has aliases that the plans do not know of.

    plan **distinct_plans;
    const plan **plans;  // By position.
    size_t *temporaries; // By position: an offset in what is borrowed, or else in the workspace.
    placed_task *tasks;  // In order of position.
    bucket *buckets;
    bucket **schedule; // In order of stage.
    bound_total *totals;
    size_t distinct_count, task_count, bucket_count, total_count;
    struct scalar_patches *scalar_patches;
    struct pointer_patches *pointer_patches;

    size_t workspace_bytes, zeroed_bytes;
    workspace *workspace; // From the first run on.
    size_t borrowed_bytes;
    void *borrowed;        // For the latest run.
    bool has_own_pointers; // The launches point at the present workspace and loan.
    bool borrows_partials;
    bool borrows_workspace; // The driver had no memory for it, so each run sets one up anew.
} binding;

signature callee_signature(const callee *called, const argument_table *table, size_t position);

wick_status binding_create(const callee *called, binding_kind kind, const wick_arg *args,
                           size_t count, binding **out);
// A new binding of the arguments that `original` has now.
wick_status binding_recreate(const binding *original, binding **out);
void binding_destroy(binding *bound);

// Its next run opens another.
void binding_close_workspace(binding *bound);

// Refuses pointers that are misaligned, or overlap what is written. A run does this first.
wick_status binding_check_pointers(binding *bound);
// Refuses numbers that eager would, and puts the others in the launches. A run does this next.
wick_status binding_take_scalars(binding *bound);
// Runs with the arguments in the table. If they have come to alias each other, it replaces
// `*bound`.
wick_status binding_run(binding **bound, wick_stream stream);

// buckets.c. The first refuses positions whose totals do not agree.
void match_totals(binding *bound);
void build_buckets(binding *bound);

// scalars.c and pointers.c. These list the words of the launches that a run may have to change.
void list_scalar_patches(binding *bound);
void list_pointer_patches(binding *bound);

// pointers.c. The first is for a new workspace. The second follows the arguments and the loan.
void point_at_workspace(binding *bound);
void patch_pointers(binding *bound);

static inline uint64_t in_workspace(const binding *bound, size_t offset) {
    return (uintptr_t)bound->workspace->base + offset;
}

static inline uint64_t total_result(const binding *bound, const bound_total *of, size_t position) {
    return in_workspace(bound, of->results + instance_index(of, position) * sizeof(uint64_t));
}

// report.c. The first logs the fallback, once there are plans. The second logs the launches.
void report_fallback(binding *bound);
void report_group(const binding *bound);
// Names a function for the profiler by its operators, or by as many of them as fit.
void label_callee(callee *called);

// A plan: the tasks that compute a graph for one signature, in stages.
//
// Planning uses real sizes, which keeps it simple, and takes microseconds. What it hands a device
// to compile, the programs, has no sizes in it.
#pragma once

#include "compiler/fuse/decompose.h"
#include "compiler/fuse/program.h"
#include "compiler/fuse/temporary.h"

// A stage's number is its epoch (see `total`) times this, plus its place in the epoch.
#define STAGES_PER_EPOCH ((int64_t)1 << 32)

typedef struct address {
    enum { IN_NOTHING, IN_ARGUMENT, IN_TEMPORARY, IN_TOTAL } space;
    int index;      // Of the argument or total, or the temporary's expression id.
    int64_t offset; // In bytes.
    bool is_number; // The kernel adds an index to it as an integer, so it has a slot of its own.
    // It is in an argument that the call does not write, and an earlier stage has been launched. So
    // whatever wrote it before the call has ended by the time that stage starts its work.
    bool is_settled;
} address;

// Which of a tensor's blocks a task has for rows: see blocks.h.
typedef enum block_part { NO_BLOCKS, WHOLE_BLOCKS, LAST_BLOCK } block_part;

// One program over one loop nest. The tasks of a stage do not depend on each other.
typedef struct task {
    const program *code;
    uint64_t code_hash;
    digest common_identity; // Equal for tasks whose common scalars are computed the same way.
    int64_t stage;
    bool once;    // Only the first position runs it.
    bool vacuous; // All that it does is to add no elements to totals.
    block_part blocks;
    int64_t outer_count, inner_count;
    int64_t block_count; // With partial sums: the blocks that its rows are shared among.
    int64_t bytes;       // Read and written. For an indexed access this is a guess.
    // The instructions, each times the usual rounds of the folds' loops that it lies in.
    int64_t steps_per_point;
    double usual_rounds; // The most of any of its folds' loops, or 0 if it has none.
    const int64_t *sizes;
    int64_t *strides; // By pattern, then axis.
    address *pointers;
    int *common, *parameters; // Steps of the plan's scalar code.
    int *totals;
    op_code *made_by; // By instruction, for the kernel's name, and to tell a product.
} task;

// A step of the scalar arithmetic that the host does before a launch.
typedef struct scalar_step {
    expr_kind kind;
    compute_type type;
    primitive op;
    int operands[3]; // For EXPR_SCALAR: the argument, then the part.
    host_value value;
} scalar_step;

typedef struct plan {
    arena memory;
    task *tasks; // In order of stage.
    scalar_step *scalars;
    total *totals;
    requirement *requirements;
    temporary *temporaries; // In order of stage.
    size_t task_count, scalar_count, total_count, requirement_count, temporary_count;
    size_t task_scalar_count;  // The later steps serve the requirements alone.
    uint64_t requirement_hash; // Equal for plans that require the same of the same numbers.
    int64_t temporary_bytes;
    // By argument: how much of an update is known to equal the old value, and so is not stored.
    int64_t *unchanged_bytes;
    size_t visits; // To expressions, while it was made.
    bool reads_position;
    // These three are copied from the decomposition.
    bool *pinned, *written;
    wick_layout *results;
} plan;

wick_status plan_create(const signature *call, plan **out_plan);
void plan_destroy(plan *made);

// The results' layouts alone.
wick_status plan_infer(const signature *call, wick_layout *out_layouts);

// Runs the first `count` steps of the scalar code. `out_values` gets a value for each.
void plan_evaluate(const plan *made, size_t count, const argument *arguments, int64_t position,
                   host_value *out_values);
// Holds the values of all the steps to the requirements.
wick_status plan_check(const plan *made, const host_value *values);

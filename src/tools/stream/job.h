// The state of one call of stream_files. job.c lists the steps in order, and each has its own file.
//
// The steps run under arena_try on `memory`, and raise their errors. Whatever they open is kept in
// the job, so one function releases it all.
#pragma once

#include "tools/files/checkpoint.h"
#include "tools/stream/rewrite.h"
#include "tools/stream/slabs.h"
#include "tools/stream/staging.h"
#include "tools/stream/stream.h"
#include "tools/stream/totals.h"

#include <string.h>

typedef struct job_input {
    const char *path; // NULL if it is `constant`.
    wick_arg constant;
    file npy;
    stored_tensor npy_tensor; // Its `file` is NULL unless the input is an npy file.
    checkpoint *list;         // NULL unless it is a checkpoint, which the graph sees as a list.
} job_input;

typedef enum destination_kind { TO_CALLER, TO_NPY, TO_FILE, TO_FOLDER } destination_kind;

typedef struct destination {
    destination_kind kind;
    const char *path;
    const job_input *replaces; // NULL unless it is the path of a checkpoint that is read.
    bool keeps_rest;           // It gets the tensors that were not chosen.
    size_t result_count, tensor_count;
    stored_tensor *tensors;
} destination;

typedef struct job_result {
    destination *to;    // NULL if it is not wanted.
    bool per_position;  // Otherwise there is one for the whole list, as of a total.
    int64_t not_finite; // In the slab that was last written.
} job_result;

// A result at one position.
typedef struct result_plan {
    stored_tensor tensor;             // Its `file` is NULL if it is not written from this position.
    const stored_tensor *copied_from; // NULL if it is computed.
    bool absent;                      // The output has no tensor of this name.
    bool may_overflow; // Some conversion on its way could turn a finite value into one that is not.
} result_plan;

// One tensor name of the checkpoints. A job without any has one position, with no name.
typedef struct position {
    const char *name;
    size_t shard;
    // An entry is NULL for a constant, or if a checkpoint lacks a name that is not chosen.
    const stored_tensor **inputs;
    const stored_tensor *opaque; // If it is chosen: an input that can only be copied, if any.
    result_plan *results;
    slabs slabs;
    bool chosen;   // By the request's globs.
    bool computed; // Some result is computed there.
    bool copied;   // Some result is copied there.
} position;

// A graph, compiled twice.
typedef struct job_functions {
    wick_function *plain;     // For a call that sees all the data of its reductions.
    wick_function *combining; // For one that sees a part, and hands its share to `totals`.
} job_functions;

typedef struct job {
    arena memory;
    const stream_request *request;
    bool misused; // The error lies in the request.

    wick_graph *graph; // If it is random, it has one input more than `input_count`: see seeds.h.
    size_t input_count, result_count;
    bool is_random, has_totals, has_updates, has_casts;
    bool has_floats;  // In the checkpoints, at some chosen position.
    bool only_copies; // Each result is an input, as it was.
    wick_device *device;
    job_functions functions;
    job_functions without_overflow; // See overflow.h. Compiled when it is first needed.

    job_input *inputs;
    const job_input *first_list; // The first checkpoint given. Its tensors set the positions.
    job_result *results;
    // By result: whether it is a half at some position, and whether it is then not stored as one.
    // The engine rounds a half result before later work reads it, which suits only a stored one.
    bool *half_results, *unrounded_results;
    size_t destination_count, position_count;
    destination *destinations;
    position *positions;
    position *representative; // Its call writes the results that are one for the whole list.

    output *files;
    file in_memory; // Holds the results that go to the caller.
    wick_arg *args; // The graph's inputs, then its results. `staging` has a window for each.
    size_t arg_count;
    staging staging;
    totals totals;
    int64_t bytes_read, total_bytes;
} job;

#define JOB_CHECK(work, call) arena_check(&(work)->memory, call)
#define JOB_FAIL(work, ...) arena_raise(&(work)->memory, __VA_ARGS__)
#define JOB_MISUSED(work, ...) ((work)->misused = true, JOB_FAIL(work, WICK_INVALID, __VA_ARGS__))

// As JOB_CHECK, and names the tensor.
void job_check_at(job *work, const position *at, wick_status status);

wick_status job_compile(job *work, rewriting changes, job_functions *out_functions);
// Makes `args` of the windows that are in use, the constants, and the offset for the seeds.
void job_set_args(job *work, int64_t offset);
_Noreturn void job_refuse_opaque(job *work, const position *at);
// The scale that goes with the quantized weight of that name, or NULL.
const stored_tensor *job_scale_of(job *work, const char *name);

void job_open_inputs(job *work);
void job_choose_destinations(job *work);
void job_match_positions(job *work);
size_t job_note_unequal_shapes(job *work); // Gives how many names have them.
void job_plan_results(job *work);
void job_check_copies(job *work);
void job_create_outputs(job *work);
void job_execute(job *work);
void job_commit_outputs(job *work);

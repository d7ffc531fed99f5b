// One `wick run`. run.c holds the steps in order, and each step has a file named job_*.c.
//
// The steps run under arena_try on `memory`, and raise their errors. Whatever they open hangs on
// the job, so one function releases it all.
#pragma once

#include "compiler/graph/graph.h"
#include "tools/cli/options.h"
#include "tools/cli/progress.h"
#include "tools/cli/rewrite.h"
#include "tools/cli/staging.h"
#include "tools/cli/totals.h"
#include "tools/files/checkpoint.h"

#include <string.h>

typedef struct job_options {
    word_list outputs, only, except;
    const char *rest; // "keep", "drop" or NULL.
    bool broadcast, force;
} job_options;

typedef struct job_input {
    const char *text; // After the '=' on the command line.
    wick_arg constant;
    file npy;
    stored_tensor shared; // Its `file` is NULL unless the input is an npy file.
    checkpoint *list;
} job_input;

typedef enum destination_kind { TO_STDOUT, TO_NPY, TO_FILE, TO_FOLDER } destination_kind;

typedef struct destination {
    destination_kind kind;
    const char *path;
    const job_input *replaces; // NULL unless it is the path of a checkpoint that is read.
    bool keeps_rest;           // It gets the tensors that were not chosen.
    size_t result_count, tensor_count;
    stored_tensor *tensors;
} destination;

typedef struct job_result {
    destination *to; // NULL if it is not wanted.
    bool per_position;
} job_result;

// A result at one position.
typedef struct outcome {
    stored_tensor tensor;             // Its `file` is NULL if it is not written from this position.
    const stored_tensor *copied_from; // NULL if it is computed.
    bool absent;
    bool may_overflow; // Some conversion on its way could turn a finite value into an infinity.
} outcome;

// One tensor name of the lists. A run without lists has one position, with no name.
typedef struct position {
    const char *name;
    size_t shard;
    const stored_tensor *
        *inputs; // NULL for a constant, or if a list lacks a name that is not chosen.
    outcome *outcomes;
    bool chosen;
    bool computed; // False if it is only copied, or left out.
} position;

// A graph, compiled twice.
typedef struct job_functions {
    wick_function *plain;
    wick_function *staged; // With `totals` as its combiner.
} job_functions;

typedef struct job {
    arena memory;
    const job_options *options;
    bool misused; // The error is in the command line.

    wick_graph *graph;
    size_t input_count, result_count; // `input_count` leaves out the salt.
    bool salted;                      // See salt.h.
    bool has_totals, has_updates, has_casts;
    bool only_copies; // Each result is an input, as it was.
    wick_device *device;
    job_functions functions;
    job_functions tamed; // See overflow.h. Made when it is first needed.

    job_input *inputs;
    const job_input *first_list; // On the command line. It gives the order and the metadata.
    job_result *results;
    // By result: whether it is a half at some position, and whether it is then not stored as one.
    // The engine rounds a half result before later work reads it, which suits only a stored one.
    bool *half_results, *unrounded_results;
    dtype float_dtype; // DTYPE_UNKNOWN without --dtype.
    size_t destination_count, position_count;
    destination *destinations;
    position *positions;
    position *carrier; // Writes the results that are one for the whole list.

    output *files;
    file printed; // Holds the results that go to stdout.
    staging staging;
    totals totals;
    progress progress;
} job;

#define JOB_CHECK(work, call) arena_check(&(work)->memory, call)
#define JOB_FAIL(work, ...) arena_raise(&(work)->memory, __VA_ARGS__)
#define JOB_MISUSED(work, ...) ((work)->misused = true, JOB_FAIL(work, WICK_INVALID, __VA_ARGS__))

// As JOB_CHECK, and names the tensor.
void job_check_at(job *work, const position *at, wick_status status);

wick_status job_compile(job *work, rewriting changes, job_functions *out_functions);
// With the home folder for "~/", which most shells leave alone after an '='.
const char *job_expand_path(job *work, const char *path);
// A tensor there whose dtype wick cannot compute, or NULL.
const stored_tensor *job_opaque_input(const job *work, const position *at);
_Noreturn void job_refuse_opaque(job *work, const position *at);

// Whether it could be NAME=VALUE. So could the path lr=0.1/x.npy, but not runs/lr=0.1/x.npy.
static inline bool is_assignment(const char *word) {
    return word[strcspn(word, "/=")] == '=';
}

void job_open_inputs(job *work, char *const *assignments, size_t count);
void job_choose_destinations(job *work);
void job_match_positions(job *work);
size_t job_report_shapes(const job *work); // How many names have tensors of different shapes.
void job_plan_outcomes(job *work);
void job_check_copies(job *work);
void job_create_outputs(job *work);
void job_execute(job *work);
void job_print_results(job *work);

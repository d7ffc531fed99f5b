// Runs a graph over tensors that lie in files, a slab at a time, and writes its results to files.
// Memory does not grow with the size of a checkpoint. docs/cli.md has the rules, under `wick run`.
#pragma once

#include "tools/files/stored.h"

typedef struct stream_input {
    size_t index;     // Among the graph's inputs.
    const char *path; // Of an npy file or a checkpoint. NULL if the input is `constant`.
    wick_arg constant;
} stream_input;

typedef struct stream_output {
    size_t index;     // Among the graph's results.
    const char *path; // NULL in every output, to have the results given to `on_result`.
} stream_output;

// What becomes of the tensors that the globs do not choose.
typedef enum stream_rest { REST_BY_DESTINATION, REST_KEEP, REST_DROP } stream_rest;

typedef struct stream_request {
    wick_graph *graph;
    const char *device; // As wick_device_open takes it.
    // One for each of the graph's. The first checkpoint among them gives the outputs their layout.
    stream_input *inputs;
    stream_output *outputs; // At most one for each result. A result without one is not computed.
    size_t output_count;
    const char *const *only, *const *except; // Globs of tensor names. Each list ends with NULL.
    stream_rest rest;
    dtype float_dtype; // For floating results. DTYPE_UNKNOWN leaves each its own.
    bool broadcast;    // Tensors of one name may differ in shape.
    bool force;        // An output may replace tensors that it lacks.

    void (*note)(const char *format, ...) PRINTF_LIKE(1); // A warning for the user.
    void (*note_item)(const char *item);                  // One of a list that the last note began.
    // The total can change on the way, since a reduction may call for another pass over the data.
    void (*on_progress)(int64_t bytes_read, int64_t total_bytes);
    void (*on_result)(const stored_tensor *tensor, const void *data);
} stream_request;

// The outputs appear only if all of the work succeeds. `*out_misused` says whether a failure lies
// in the request itself, and not in the files.
wick_status stream_files(const stream_request *request, bool *out_misused);

// cuDNN's backend API on the worker, and what the worker knows of each of a guest's descriptors.
#pragma once

#include "forward/descriptors.h"

typedef struct backend {
    int (*create)(int type, void **out);
    int (*destroy)(void *descriptor);
    int (*set)(void *descriptor, int name, int type, int64_t count, const void *values);
    int (*finalize)(void *descriptor);
    int (*get)(void *descriptor, int name, int type, int64_t most, int64_t *out_count, void *out);
    void (*last_error)(char *out, size_t size);
} backend;

// NULL, after a line to the guest, if cuDNN cannot be loaded.
const backend *backend_load(void);

// Appends the start of an answer: the status, and after a failure the words for it.
void put_status_of(const backend *dnn, int status, text *out_answer);

// Appends the answer to a query, and gives its status. `targets` are the descriptors to fill, if
// that is what it asks for. `out_count` is cuDNN's count, or all the room if it gave none.
int backend_query(const backend *dnn, void *source, query asked, void **targets, text *out_answer,
                  int64_t *out_count);

// Where a descriptor comes from. One that is set to another, or filled from it, inherits this.
typedef struct lineage {
    digest graph; // The finalized graph that it is about, if `has_graph`.
    bool has_graph;
    bool is_fused;  // That graph is more than a convolution.
    bool is_chosen; // It is a plan, the engine's configuration in one, or a part of that.
    bool has_peers; // The program is likely to ask the same of others that were filled with it.
} lineage;

typedef struct descriptor {
    int type;
    digest digest;
    bool is_lasting;
    // Of a call that the guest has reported as a success. Whatever needs the descriptor fails so.
    int failure;
    text recipe;
    void *handle; // The one of cuDNN's that has been set in it, or NULL.
    lineage from;
    digest origin; // The key of the query that filled it, and its place among that one's targets.
    int64_t index;
    struct {
        int name;
        int64_t count;
    } counted;                  // The latest query that asked only how many there are.
    struct early_plan *adopted; // If it is a plan that was built ahead.
} descriptor;

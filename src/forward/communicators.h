// What both ends know of NCCL's communicators.
//
// Making or ending one waits for the other ranks, and several may have to wait together. So
// FORWARD_COMMUNICATORS is a list of steps, which the worker takes in one group of NCCL's, on a
// thread of their own. Its answer has a step_result for each.
#pragma once

#include "forward/nccl_layouts.h"
#include "net/wire/codec.h"

typedef enum step_kind {
    STEP_JOIN,   // `numbers` are the count of ranks and this one's. The list has unique ids.
    STEP_SPLIT,  // They are the color and the key.
    STEP_SHRINK, // The first has the flags. The list has the ranks that are left out.
    STEP_FINALIZE,
    STEP_DESTROY,
    STEP_ABORT,
    STEP_KINDS
} step_kind;

static inline bool makes_communicator(step_kind kind) {
    return kind <= STEP_SHRINK;
}

// It is followed by its list, by its config, and by that config's two names.
typedef struct step_header {
    uint64_t ticket; // The guest's name for a new communicator, which it never uses again.
    uint32_t kind, device, handle, parent;
    int32_t numbers[2];
    uint32_t list_bytes, config_bytes;
} step_header;

typedef struct step_result {
    int32_t status, exists, ranks, rank;
} step_result;

// It names a guest's host to another process of the worker's, and proves that the guest has sent.
typedef struct abort_key {
    uint64_t name[2], proof[2];
} abort_key;

enum { MOST_STEPS = 1024, MOST_STEP_LIST_BYTES = 1 << 20 };

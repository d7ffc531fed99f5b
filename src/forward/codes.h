// NVIDIA's numbers, as far as either end reads them. A test holds each row to the constant it
// names.
#pragma once

#include <stdbool.h>

#define CODE(name, value, theirs) name = (value),
enum {
#include "forward/codes.def"
};

// A kernel's fault, after which the context is of no more use.
static inline bool is_sticky(int status) {
    return status == ECC_FAULT || status == ILLEGAL_ADDRESS || status == TIMED_OUT ||
           status == ASSERTED || (status >= STACK_FAULT && status <= LAUNCH_FAILED) ||
           status == TENSOR_MEMORY_LEAK;
}

// Only attributes that are plain numbers can travel.
static inline bool is_plain_launch_attribute(unsigned id) {
    return id <= LAST_PLAIN_ATTRIBUTE && id != PROGRAMMATIC_EVENT && id != COMPLETION_EVENT &&
           id != UPDATABLE_NODE;
}

// NVIDIA's numbers, as far as either end reads them. A test holds each row to the constant it
// names.
#pragma once

#include <stdbool.h>

#define CODE(name, value, theirs) name = (value),
#define NEWER_CODE CODE
enum {
#include "forward/codes.def"
};

// A fault after which CUDA is of no more use to the process.
static inline bool is_sticky(int status) {
    switch (status) {
    case ECC_FAULT:
    case CONTAINED_FAULT:
    case ILLEGAL_ADDRESS:
    case TIMED_OUT:
    case ASSERTED:
    case TENSOR_MEMORY_LEAK:
    case ENDED_BY_MPS:
    case EXTERNAL_FAULT: return true;
    default: return status >= STACK_FAULT && status <= LAUNCH_FAILED;
    }
}

// Only attributes that are plain numbers can be sent.
static inline bool is_plain_launch_attribute(unsigned id) {
    return id <= LAST_PLAIN_ATTRIBUTE && id != PROGRAMMATIC_EVENT && id != COMPLETION_EVENT &&
           id != UPDATABLE_NODE;
}

// Likewise of a compiler's options: those whose value is a number that goes in.
static inline bool is_plain_jit_option(int id) {
    return id == JIT_REGISTERS || (id >= JIT_OPTIMIZATION && id <= JIT_CACHE_MODE) ||
           (id >= JIT_RELOCATABLE && id <= JIT_SPLIT);
}

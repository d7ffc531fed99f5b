// What lies at an address: the memory of a GPU, pinned memory, or neither.
#pragma once

#include "forward/guest/connection.h"

typedef enum range_kind {
    PAGEABLE,
    PINNED,
    REGISTERED,
    ALLOCATED,
    RESERVED,
    VARIABLE,
    IMPORTED
} range_kind;

typedef struct range {
    char *start;
    size_t bytes;
    range_kind kind;
    int device;
} range;

static inline bool is_pinned(range_kind kind) {
    return kind == PINNED || kind == REGISTERED;
}

// A GPU's addresses are the worker's own, so this also keeps the process from mapping any near
// them. It gives ALREADY_REGISTERED if the range overlaps another.
int range_add(range fresh);
// The one of that kind that starts there. It is zeroed if there is none.
range range_remove(const void *start, range_kind kind);
// Zeroed if the address is in none.
range range_around(const void *address);

// Of all that device's allocations. If it has any, `out_any` is set to one of them.
uint64_t allocated_bytes(int device, void **out_any);

// These two are quick when the answer is no. The first is also true just past an allocation.
bool is_on_device(const void *address);
bool is_in_pinned_memory(const void *address);

// The bytes that a call must move: each input read once, and each output written once.
#pragma once

#include <wick/wick.h>

// Bytes that are updated in place are both read and written, and are counted in neither of the
// others.
typedef struct traffic {
    double read, written, updated;
} traffic;

traffic traffic_of(const wick_binding *held);

static inline double traffic_bytes(traffic moved) {
    return moved.read + moved.written + 2 * moved.updated;
}

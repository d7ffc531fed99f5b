// The instruction sets that the CPU device is built for.
#pragma once

#include "runtime/cpu/lanes.h"
#include "runtime/cpu/tile_ops.h"

typedef struct isa {
    const char *name;
    const char *flags; // For the compiler, separated by spaces.
    bool (*is_supported)(void);
    const tile_ops *ops_32, *ops_64; // For programs without, and with, 64-bit lanes.
} isa;

// The best that this processor has, or the one that WICK_CPU_ISA names.
wick_status isa_choose(const isa **out_isa);

static inline const tile_ops *isa_ops_for(const isa *set, const program *code) {
    return needs_64_bit_lanes(code) ? set->ops_64 : set->ops_32;
}

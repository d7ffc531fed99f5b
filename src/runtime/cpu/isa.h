// The instruction sets that the CPU device is built for.
#pragma once

#include "compiler/fuse/program.h"
#include "runtime/cpu/tile_ops.h"

typedef struct isa {
    const char *name;
    const char *flags; // For the compiler, separated by spaces.
    bool (*is_supported)(void);
    const tile_ops *ops_32, *ops_64; // For programs without, and with, 64-bit values.
} isa;

// The best that this processor has, or the one that WICK_CPU_ISA names.
wick_status isa_choose(const isa **out_isa);

static inline const tile_ops *isa_ops_for(const isa *set, const program *code) {
    for (int i = 0; i < code->instruction_count; i++)
        if (type_size(code->instructions[i].type) == 8) return set->ops_64;
    return set->ops_32;
}

// Reading the kernels of a cubin or of PTX. These run under arena_try on the list's memory.
#pragma once

#include "fatbin/bytes.h"
#include "support/base/arena.h"

#include <wick/fatbin.h>

// CUDA allows 32,764 bytes of them.
enum { MOST_PARAMETERS = 1 << 15 };

struct wick_kernels {
    arena memory;
    wick_kernel *items;
    size_t count;
};

typedef struct code_version {
    uint16_t major, minor;
} code_version;

// cubin.c
bool is_cubin(bytes whole);
wick_status cubin_target(bytes whole, wick_target *out);
code_version cubin_version(bytes whole);
void read_cubin(wick_kernels *out, bytes whole);

// ptx.c
bool ptx_target(bytes whole, wick_target *out); // False if it is not PTX.
code_version ptx_version(bytes whole);
void read_ptx(wick_kernels *out, bytes whole, int gpu);

// The code of a CPU kernel, and the decision to compile it.
#pragma once

#include "runtime/cpu/background.h"
#include "runtime/cpu/interpreter.h"
#include "runtime/cpu/source.h"

// WICK_CPU_TIER: "auto", "interpret" or "compile".
typedef enum tier_policy { TIER_AUTO, TIER_INTERPRET, TIER_COMPILE } tier_policy;

typedef struct toolchain {
    const isa *set;
    compiler cc;
    tier_policy policy;
    bool compiles_at_once; // Every kernel counts as hot, and its caller waits for the compiler.
} toolchain;

typedef struct cpu_kernel {
    arena memory;
    const toolchain *tools; // Its device's.
    const interpreter *interpreters[KERNEL_MAX_SECTIONS];
    section_function *functions[KERNEL_MAX_SECTIONS];
    void *libraries[KERNEL_MAX_SECTIONS];
    order *orders[KERNEL_MAX_SECTIONS];
    atomic_bool is_compiled;    // `functions` is ready.
    atomic_int progress;        // See tiers.c.
    atomic_uint_least64_t cost; // Of interpreting it so far.
} cpu_kernel;

wick_status toolchain_find(toolchain *out);
wick_status cpu_kernel_load(const toolchain *tools, kernel *fresh);
void cpu_kernel_unload(kernel *loaded);

// Whether this launch runs compiled code. If the kernel has proved hot, this has it compiled in
// the background, and a later launch finds it ready.
bool cpu_kernel_warm(const launch *ready);
// Waits for the kernel to be compiled, if repeats of this launch would make it hot.
void cpu_kernel_expect_repeats(const launch *ready);
// The interpreter has started so many of its instructions, each of which has a cost of its own.
void cpu_kernel_count_dispatches(cpu_kernel *code, int64_t dispatches);

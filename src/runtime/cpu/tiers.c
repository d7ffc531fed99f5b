#include "runtime/cpu/tiers.h"

#include "support/base/log.h"
#include "support/profile/span.h"

#include <dlfcn.h>
#include <stdlib.h>

// Cost is counted in instructions times points, of which the interpreter does about 25 a
// nanosecond. Counting, in place of timing, keeps clocks out of small calls.
#define COST_OF_A_CALL 4e3
#define COST_OF_A_DISPATCH 200
#define COST_BEFORE_LOOKUP 2e7  // Under a millisecond, which is what a look in the cache takes.
#define COST_BEFORE_COMPILE 1e9 // Tens of milliseconds, as a compile does.
#define EXPECTED_REPEATS 1e4    // Of a launch that is known to repeat.

// How far a kernel is on the way to being compiled. The thread that moves it on sets BUSY first,
// and other threads go on interpreting meanwhile.
enum { NOTHING_TRIED, CACHE_TRIED, ORDERED, BUSY, SETTLED };

wick_status toolchain_find(toolchain *out) {
    static const char *const names[] = {"auto", "interpret", "compile"};
    TRY(isa_choose(&out->set));
    compiler_find(&out->cc);
    const char *wanted = getenv("WICK_CPU_TIER");
    for (out->policy = TIER_AUTO; out->policy <= TIER_COMPILE; out->policy++)
        if (!wanted || !*wanted || strcmp(wanted, names[out->policy]) == 0) return WICK_OK;
    return FAIL(WICK_INVALID, "WICK_CPU_TIER is '%.32s': expected auto, interpret or compile",
                wanted);
}

// What to do about a section that the cache lacks.
typedef enum effort { LEAVE_IT, ORDER_IT, COMPILE_IT } effort;

static wick_status obtain_library(const kernel *of, int i, effort most) {
    cpu_kernel *code = of->loaded;
    const toolchain *tools = code->tools;
    const char *flags = tools->set->flags;
    text source = {0};
    wick_status status = cpu_write_source(&source, &of->sections[i], tools->set);
    if (status == WICK_OK)
        status =
            compiler_load(&tools->cc, flags, source.data, most != COMPILE_IT, &code->libraries[i]);
    if (status == WICK_UNAVAILABLE && most == ORDER_IT)
        status = order_place(&tools->cc, flags, source.data, &code->orders[i]);
    text_release(&source);
    return status;
}

// It may succeed with the section still on order.
static wick_status advance_section(const kernel *of, int i, effort most) {
    cpu_kernel *code = of->loaded;
    if (code->orders[i]) TRY(order_collect(&code->orders[i], &code->libraries[i]));
    if (!code->libraries[i] && (!code->orders[i] || most == COMPILE_IT))
        TRY(obtain_library(of, i, most));
    if (!code->libraries[i]) return WICK_OK;
    code->functions[i] = (section_function *)dlsym(code->libraries[i], "section");
    return code->functions[i]
               ? WICK_OK
               : FAIL(WICK_DEVICE_FAULT, "%s made an empty kernel", code->tools->cc.path);
}

// A routine is compiled into the library, and has no tiers.
static bool is_generated(const section *part) {
    return part->code->schedule != SCHEDULE_ROUTINE;
}

static wick_status advance_sections(const kernel *of, effort most) {
    cpu_kernel *code = of->loaded;
    bool has_all = true;
    for (int i = 0; i < of->section_count; i++) {
        if (!is_generated(&of->sections[i])) continue;
        if (!code->functions[i]) TRY(advance_section(of, i, most));
        has_all &= code->functions[i] != NULL;
    }
    code->is_compiled = has_all;
    return WICK_OK;
}

static void prepare_interpreters(void *context) {
    const kernel *fresh = context;
    cpu_kernel *code = fresh->loaded;
    for (int i = 0; i < fresh->section_count; i++)
        if (is_generated(&fresh->sections[i]))
            code->interpreters[i] =
                interpreter_create(&code->memory, fresh->sections[i].code, code->tools->set);
}

// A kernel that stays cold is never compiled, but whoever asks for source wants to see it.
static void log_source(const toolchain *tools, const kernel *of) {
    for (int i = 0; i < of->section_count; i++) {
        if (!is_generated(&of->sections[i])) continue;
        text source = {0};
        cpu_write_source(&source, &of->sections[i], tools->set);
        text_release(&source);
    }
}

wick_status cpu_kernel_load(const toolchain *tools, kernel *fresh) {
    if (log_wants(LOG_SOURCE)) log_source(tools, fresh);
    cpu_kernel *code = fresh->loaded = calloc(1, sizeof *code);
    if (!code) return FAIL_NO_MEMORY();
    code->tools = tools;
    if (tools->policy != TIER_AUTO || !tools->cc.path[0]) code->progress = SETTLED;
    const wick_status status = tools->policy == TIER_COMPILE
                                   ? advance_sections(fresh, COMPILE_IT)
                                   : arena_try(&code->memory, prepare_interpreters, fresh);
    if (status != WICK_OK) cpu_kernel_unload(fresh);
    return status;
}

void cpu_kernel_unload(kernel *loaded) {
    cpu_kernel *code = loaded->loaded;
    for (int i = 0; i < loaded->section_count; i++) {
        order_release(code->orders[i]);
        if (code->libraries[i]) dlclose(code->libraries[i]);
    }
    arena_release(&code->memory);
    free(code);
}

// `progress` is what the caller saw. If another thread has moved the kernel on, this does nothing.
static bool advance(const kernel *of, int progress, effort most) {
    cpu_kernel *code = of->loaded;
    if (!atomic_compare_exchange_strong(&code->progress, &progress, BUSY)) return false;
    static const char *const names[] = {"search the cache", "order a hot kernel",
                                        "compile a hot kernel"};
    const bool only_looks = progress == ORDERED && most == ORDER_IT;
    const span step = only_looks ? (span){0} : span_begin(EVENT_COMPILE, names[most], 0);
    const wick_status status = advance_sections(of, most);
    span_end(step, WICK_OK);
    // A compiler that fails costs only speed, and is not asked again.
    const bool is_settled = code->is_compiled || (status != WICK_OK && most != LEAVE_IT);
    code->progress = is_settled ? SETTLED : most == LEAVE_IT ? CACHE_TRIED : ORDERED;
    return code->is_compiled;
}

bool cpu_kernel_warm(const launch *ready) {
    cpu_kernel *code = ready->kernel->loaded;
    const int progress = code->progress;
    if (progress >= BUSY) return code->is_compiled;
    // Only earlier launches count, so a kernel that runs once is never compiled.
    const double cost =
        (double)atomic_fetch_add(&code->cost, (uint64_t)(ready->work + COST_OF_A_CALL));
    const effort most = code->tools->compiles_at_once ? COMPILE_IT
                        : cost >= COST_BEFORE_COMPILE ? ORDER_IT
                                                      : LEAVE_IT;
    if (most == LEAVE_IT && (progress != NOTHING_TRIED || cost < COST_BEFORE_LOOKUP)) return false;
    return advance(ready->kernel, progress, most);
}

void cpu_kernel_expect_repeats(const launch *ready) {
    const cpu_kernel *code = ready->kernel->loaded;
    const int progress = code->progress;
    if (progress < BUSY && ready->work * EXPECTED_REPEATS >= COST_BEFORE_COMPILE)
        advance(ready->kernel, progress, COMPILE_IT);
}

void cpu_kernel_count_dispatches(cpu_kernel *code, int64_t dispatches) {
    atomic_fetch_add_explicit(&code->cost, dispatches * COST_OF_A_DISPATCH, memory_order_relaxed);
}

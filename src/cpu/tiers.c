#include "cpu/tiers.h"

#include "base/log.h"
#include "device/dump.h"
#include "profile/span.h"

#include <dlfcn.h>
#include <stdlib.h>

// Cost is counted in instructions times points, of which the interpreter does about 25 a
// nanosecond. Counting, in place of timing, keeps clocks out of small calls.
#define COST_OF_A_CALL 4e3
#define COST_BEFORE_LOOKUP 2e7  // Under a millisecond, which is what a look in the cache takes.
#define COST_BEFORE_COMPILE 1e9 // Tens of milliseconds, as a compile does.

// A thread takes a step by swapping in BUSY. Others go on interpreting meanwhile.
enum { NOTHING_TRIED, CACHE_TRIED, BUSY, SETTLED };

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

static wick_status compile_sections(const toolchain *tools, const kernel *of, bool cached_only) {
    cpu_kernel *code = of->loaded;
    for (int i = 0; i < of->section_count; i++) {
        if (code->functions[i]) continue;
        text source = {0};
        wick_status status = cpu_write_source(&source, &of->sections[i], tools->set);
        if (status == WICK_OK) dump_source(source.data, cpu_prelude, "c");
        if (status == WICK_OK)
            status = compiler_load(&tools->cc, tools->set->flags, source.data, cached_only,
                                   &code->libraries[i]);
        text_release(&source);
        TRY(status);
        code->functions[i] = (section_function *)dlsym(code->libraries[i], "section");
        if (!code->functions[i])
            return FAIL(WICK_DEVICE_FAULT, "%s made an empty kernel", tools->cc.path);
    }
    code->is_compiled = true;
    return WICK_OK;
}

typedef struct loading {
    const toolchain *tools;
    const kernel *fresh;
} loading;

static void prepare_interpreters(void *context) {
    const loading *job = context;
    cpu_kernel *code = job->fresh->loaded;
    for (int i = 0; i < job->fresh->section_count; i++)
        code->interpreters[i] =
            interpreter_create(&code->memory, job->fresh->sections[i].code, job->tools->set);
}

// A kernel that stays cold is never compiled, but whoever asks for source wants to see it.
static void log_source(const toolchain *tools, const kernel *of) {
    for (int i = 0; i < of->section_count; i++) {
        text source = {0};
        if (cpu_write_source(&source, &of->sections[i], tools->set) == WICK_OK)
            dump_source(source.data, cpu_prelude, "c");
        text_release(&source);
    }
}

wick_status cpu_kernel_load(const toolchain *tools, kernel *fresh) {
    if (log_wants(LOG_SOURCE)) log_source(tools, fresh);
    cpu_kernel *code = fresh->loaded = calloc(1, sizeof *code);
    if (!code) return FAIL_NO_MEMORY();
    if (tools->policy != TIER_AUTO || !tools->cc.path[0]) code->progress = SETTLED;
    const wick_status status =
        tools->policy == TIER_COMPILE
            ? compile_sections(tools, fresh, false)
            : arena_try(&code->memory, prepare_interpreters, &(loading){tools, fresh});
    if (status != WICK_OK) cpu_kernel_unload(fresh);
    return status;
}

void cpu_kernel_unload(kernel *loaded) {
    cpu_kernel *code = loaded->loaded;
    for (int i = 0; i < loaded->section_count; i++)
        if (code->libraries[i]) dlclose(code->libraries[i]);
    arena_release(&code->memory);
    free(code);
}

bool cpu_kernel_warm(const toolchain *tools, const launch *ready) {
    cpu_kernel *code = ready->kernel->loaded;
    int progress = code->progress;
    if (progress >= BUSY) return code->is_compiled;
    // Only earlier launches count, so a first result never waits for a compiler.
    const double cost =
        (double)atomic_fetch_add(&code->cost, (uint64_t)(ready->work + COST_OF_A_CALL));
    const bool compiles = tools->is_impatient || cost >= COST_BEFORE_COMPILE;
    if (!compiles && (progress == CACHE_TRIED || cost < COST_BEFORE_LOOKUP)) return false;
    if (!atomic_compare_exchange_strong(&code->progress, &progress, BUSY)) return false;
    // A compiler that fails costs only speed, and is not asked again.
    const span compiling =
        span_begin(EVENT_COMPILE, compiles ? "compile a hot kernel" : "search the cache", 0);
    const bool succeeded = compile_sections(tools, ready->kernel, !compiles) == WICK_OK;
    span_end(compiling, WICK_OK);
    code->progress = succeeded || compiles ? SETTLED : CACHE_TRIED;
    return succeeded;
}

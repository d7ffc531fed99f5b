#include "runtime/cpu/cpu.h"

#include "runtime/cpu/routines.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/tiers.h"
#include "runtime/cpu/tiling.h"
#include "runtime/device/binding.h"
#include "support/base/numbers.h"
#include "support/base/pool.h"
#include "support/profile/span.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20, ALIGNMENT = 256, USUAL_CACHE_BYTES = 32 << 20 };

// Instructions times points. Less than this is not worth another thread's waking up.
#define WORK_OF_A_JOB 1e5

// A job starts with nothing prefetched, and prefetches past its end in vain. So one takes this many
// bytes, where that leaves the threads enough jobs to balance.
#define BYTES_OF_A_JOB 8e6
enum { JOBS_A_THREAD = 32 };

typedef struct cpu_device {
    wick_device base;
    toolchain tools;
} cpu_device;

// ---- Memory ----

static wick_status allocate(wick_device *device, size_t bytes, void **out_memory) {
    (void)device;
    const bool is_large = bytes >= 2 * (size_t)HUGE_PAGE;
    if (posix_memalign(out_memory, is_large ? HUGE_PAGE : ALIGNMENT, bytes) != 0)
        return FAIL_NO_MEMORY();
    if (is_large) madvise(*out_memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return WICK_OK;
}

static void release(wick_device *device, void *memory) {
    (void)device;
    free(memory);
}

static wick_status copy(wick_device *device, void *to, const void *from, size_t bytes,
                        wick_stream stream) {
    (void)device;
    (void)stream;
    memmove(to, from, bytes);
    return WICK_OK;
}

static wick_status synchronize(wick_device *device, wick_stream stream) {
    (void)device;
    (void)stream;
    return WICK_OK;
}

static wick_status open_workspace(wick_device *device, size_t bytes, size_t zeroed,
                                  wick_stream stream, workspace **out_workspace) {
    (void)stream;
    void *memory;
    TRY(allocate(device, ALIGNMENT + bytes, &memory));
    *out_workspace = memory;
    (*out_workspace)->base = memset((char *)memory + ALIGNMENT, 0, zeroed);
    return WICK_OK;
}

static void close_workspace(wick_device *device, workspace *space) {
    release(device, space);
}

// ---- Launching ----

typedef struct running_launch {
    const launch *launch;
    int64_t chunks_per_job, threads;
    bool is_compiled, streams;
    atomic_bool lacked_scratch;
} running_launch;

static void run_chunks(running_launch *all, size_t job) {
    const launch *ready = all->launch;
    const kernel *shape = ready->kernel;
    const cpu_kernel *code = shape->loaded;
    char *scratch = scratch_of_thread();
    if (!scratch) {
        all->lacked_scratch = true;
        return;
    }
    const uint64_t first = job * all->chunks_per_job,
                   end = min_i64(first + all->chunks_per_job, ready->chunks);
    const uint64_t *table = launch_table(ready);
    uint32_t task_number;
    memcpy(&task_number,
           (const char *)(table + ready->words[LAUNCH_DIRECTORY]) +
               (first >> ready->words[LAUNCH_SHIFT]) * sizeof task_number,
           sizeof task_number);
    const uint64_t *record = table + (size_t)task_number * shape->record_words;
    int64_t dispatches = 0;
    for (uint64_t chunk = first; chunk < end; chunk++) {
        while (chunk >= record[RECORD_END_CHUNK]) record += shape->record_words;
        const uint64_t part = record[RECORD_SECTION];
        const uint64_t *common =
            ready->words + LAUNCH_HEADER_WORDS + shape->sections[part].common_start;
        const int64_t own = (int64_t)(chunk - record[RECORD_FIRST_CHUNK]);
        if (shape->sections[part].code->schedule == SCHEDULE_ROUTINE)
            routine_run(shape->sections[part].code, record, own, scratch, all->threads);
        else if (all->is_compiled)
            code->functions[part](record, common, own, scratch, all->streams);
        else
            dispatches += interpreter_run(code->interpreters[part], record, common, own, scratch);
    }
    if (dispatches > 0) cpu_kernel_count_dispatches(shape->loaded, dispatches);
}

// The host program may have set its threads to flush denormals, or to round another way.
static void run_job(void *context, size_t job) {
#ifdef __x86_64__
    enum { USUAL_MODE = 0x1f80, EXCEPTION_FLAGS = 0x3f };
    const unsigned mode = __builtin_ia32_stmxcsr();
    const bool is_unusual = (mode & ~EXCEPTION_FLAGS) != USUAL_MODE;
    if (is_unusual) __builtin_ia32_ldmxcsr(USUAL_MODE);
    run_chunks(context, job);
    if (is_unusual) __builtin_ia32_ldmxcsr(mode);
#else
    run_chunks(context, job);
#endif
}

static int64_t chunks_per_job(const launch *ready) {
    double jobs = ready->work / WORK_OF_A_JOB;
    if (jobs > JOBS_A_THREAD)
        jobs = fmin(jobs, fmax(ready->bytes / BYTES_OF_A_JOB,
                               (double)(JOBS_A_THREAD * wick_thread_count())));
    return (int64_t)((double)ready->chunks / jobs) + 1;
}

static wick_status launch_kernel(wick_device *device, const launch *ready, wick_stream stream) {
    (void)stream;
    running_launch all = {.launch = ready,
                          .chunks_per_job = chunks_per_job(ready),
                          .is_compiled = cpu_kernel_warm(ready),
                          // Whoever reads the outputs next would not find them in the cache anyway.
                          .streams = ready->bytes > (double)device->cache_bytes / 2};
    const span running = span_begin(EVENT_CPU, ready->name, ready->bytes);
    span_name_kernel(running, ready->kernel->name);
    const int64_t jobs = divide_up(ready->chunks, all.chunks_per_job);
    all.threads = jobs > 1 ? min_i64(jobs, (int64_t)wick_thread_count()) : 1;
    if (jobs > 1)
        pool_run(run_job, &all, jobs);
    else
        run_job(&all, 0);
    return span_end(running, all.lacked_scratch ? FAIL_NO_MEMORY() : WICK_OK);
}

static wick_status load(wick_device *device, kernel *fresh) {
    return cpu_kernel_load(&((cpu_device *)device)->tools, fresh);
}

static void destroy(wick_device *device) {
    free(device);
}

static const device_operations operations = {
    .destroy = destroy,
    .alloc = allocate,
    .free = release,
    .upload = copy,
    .download = copy,
    .synchronize = synchronize,
    .tile = cpu_tile,
    .load = load,
    .unload = cpu_kernel_unload,
    .launch = launch_kernel,
    .open_workspace = open_workspace,
    .close_workspace = close_workspace,
};

// ---- Opening ----

// The rest of the first line of a system file that starts with `key`. Empty if there is none.
static void read_fact(const char *path, const char *key, char *out, size_t size) {
    FILE *file = fopen(path, "re");
    char line[256];
    out[0] = '\0';
    while (file && !out[0] && fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0) continue;
        const char *value = line + strlen(key) + strspn(line + strlen(key), " \t:");
        snprintf(out, size, "%.*s", (int)strcspn(value, "\n"), value);
    }
    if (file) fclose(file);
}

static size_t last_level_cache_bytes(void) {
    char size[32];
    read_fact("/sys/devices/system/cpu/cpu0/cache/index3/size", "", size, sizeof size);
    const size_t kilobytes = strtoul(size, NULL, 10);
    return kilobytes ? kilobytes << 10 : USUAL_CACHE_BYTES;
}

wick_status cpu_open(wick_device **out_device) {
    toolchain found = {0};
    TRY(toolchain_find(&found));
    cpu_device *device = calloc(1, sizeof *device);
    if (!device) return FAIL_NO_MEMORY();
    device->tools = found;

    wick_device *base = *out_device = &device->base;
    device_initialise(base, &operations);
    base->kind = kDLCPU;
    base->dlpack = (DLDevice){kDLCPU, 0};
    base->inline_words = SIZE_MAX;
    base->cache_bytes = last_level_cache_bytes();
    const toolchain *tools = &device->tools;
    const bool compiles = tools->cc.path[0] && tools->policy != TIER_INTERPRET;
    char model[64];
    read_fact("/proc/cpuinfo", "model name", model, sizeof model);
    snprintf(base->name, sizeof base->name, "cpu");
    snprintf(base->description, sizeof base->description, "%s, %zu threads, %s, %s%.100s",
             model[0] ? model : "CPU", wick_thread_count(), tools->set->name,
             compiles ? "hot kernels compiled by " : "interpreter only",
             compiles ? tools->cc.path : "");
    return WICK_OK;
}

void cpu_treat_all_as_hot(wick_device *device) {
    ((cpu_device *)device)->tools.compiles_at_once = true;
}

void cpu_compile_ahead(const binding *bound) {
    if (bound->callee->device->operations != &operations) return;
    for (size_t i = 0; i < bound->bucket_count; i++)
        cpu_kernel_expect_repeats(&bound->buckets[i].launch);
}

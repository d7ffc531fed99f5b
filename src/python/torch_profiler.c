#include "python/torch_profiler.h"

#include "support/profile/span.h"

#include <dlfcn.h>

static bool (*is_profiling)(void);
static int32_t (*start_range)(const char *name, void *keywords, const void *inputs, uint64_t count,
                              void **out_range);
static int32_t (*end_range)(void *range);

static void *begin(const char *kernel) {
    void *range = NULL;
    return is_profiling() && start_range(kernel, NULL, NULL, 0, &range) == 0 ? range : NULL;
}

static void end(void *range) {
    end_range(range);
}

void torch_profiler_attach(void *libtorch) {
    static const foreign_profiler ranges = {begin, end};
    is_profiling = dlsym(libtorch, "_ZN5torch8profiler4impl15profilerEnabledEv");
    start_range = dlsym(libtorch, "aoti_record_function_start");
    end_range = dlsym(libtorch, "aoti_record_function_end");
    if (is_profiling && start_range && end_range) host_profiler = &ranges;
}

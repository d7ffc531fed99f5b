#include "forward/guest/refusals.h"

#include "forward/calls.h"
#include "forward/guest/errors.h"
#include "forward/stand_ins/stand_in.h"
#include "support/base/numbers.h"
#include "support/base/words.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

// ---- Saying so ----

static atomic_int refusals;
static const char *_Atomic first_refusal;

int refuse_because(const char *format, ...) {
    text words = {0};
    va_list arguments;
    va_start(arguments, format);
    text_print_v(&words, format, arguments);
    va_end(arguments);
    SAY("%s", words.failed ? format : words.data);
    if (refusals++ == 0)
        first_refusal = words.data;
    else
        text_release(&words);
    return NOT_SUPPORTED;
}

void refusals_forget(void) {
    refusals = 0;
    first_refusal = NULL;
}

void refusals_report(void) {
    const char *first = first_refusal;
    if (!first) return;
    char others[32] = "";
    if (refusals > 1) snprintf(others, sizeof others, " (and %d more above)", refusals - 1);
    SAY("%s met a refusal%s, so some of its work may have run on the CPU, or not at all: %s. "
        "Otherwise, run it on the GPU's own machine. 'wick exec --list' shows what is forwarded",
        program_invocation_short_name, others, first);
}

int refuse(const char *what, atomic_bool *was_said) {
    if (atomic_exchange(was_said, true)) return NOT_SUPPORTED;
    return refuse_because("wick exec does not support %s", what);
}

int wick_guest_refuse(library_id library, const char *name, atomic_bool *was_said) {
    refuse(name, was_said);
    if (library == LIBRARY_CUDART) note_error(NOT_SUPPORTED);
    return libraries[library].unsupported;
}

int refuse_export_table(const void *caller) {
    static const void *_Atomic last_named;
    Dl_info found = {0};
    dladdr(caller, &found);
    if (atomic_exchange(&last_named, found.dli_fbase) == found.dli_fbase) return NOT_SUPPORTED;
    const char *path = found.dli_fname ? found.dli_fname : "the program",
               *version = strstr(path, ".so.");
    const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
    // The compilers ask for the driver's cache, and do without it.
    if (starts_with(file, "libnvrtc") || starts_with(file, "libnvJitLink")) return NOT_SUPPORTED;
    if (version && starts_with(file, "libcudart"))
        return refuse_because(
            "the program loads %s, for CUDA %d, but wick exec runs programs for CUDA %d", path,
            (int)strtol(version + strlen(".so."), NULL, 10), FORWARDED_CUDA / 1000);
    return refuse_because(
        "%s has CUDA's runtime linked into it, so its calls cannot be forwarded. If it is "
        "yours, build it with 'nvcc -cudart shared'",
        path);
}

// ---- Entry points ----

enum { NEWEST_SUFFIX = 4 };

// Forms whose arguments have changed since CUDA 11. Any older caller gets the one before.
static bool is_too_new(const char *symbol, int version) {
    static const struct {
        const char *symbol;
        int since;
    } changed[] = {{"cuGetProcAddress_v2", 12000},
                   {"cuStreamGetCaptureInfo_v3", 12030},
                   {"cuGraphExecUpdate_v2", 12000},
                   {"cuGraphAddKernelNode_v2", 12000},
                   {"cuGraphKernelNodeSetParams_v2", 12000},
                   {"cuGraphExecKernelNodeSetParams_v2", 12000},
                   {"cuGraphAddNode_v2", 12030},
                   {"cuGraphAddDependencies_v2", 12030},
                   {"cuGraphNodeGetDependencies_v2", 12030},
                   {"cuGraphNodeGetDependentNodes_v2", 12030},
                   {"cuCtxGetDevice_v2", 13000},
                   {"cuCtxSynchronize_v2", 13000},
                   {"cuLaunchHostFunc_v2", 13020}};
    for (size_t i = 0; i < COUNT_OF(changed); i++)
        if (strcmp(changed[i].symbol, symbol) == 0) return version < changed[i].since;
    return false;
}

static void *find_form(void *driver, const char *name, int suffix, int version,
                       bool is_per_thread) {
    static const char *const endings[] = {"_ptsz", "_ptds", ""};
    char base[128], symbol[sizeof base + 8];
    snprintf(base, sizeof base, suffix > 1 ? "%s_v%d" : "%s", name, suffix);
    void *found = NULL;
    for (size_t i = is_per_thread ? 0 : 2;
         i < COUNT_OF(endings) && !found && !is_too_new(base, version); i++) {
        snprintf(symbol, sizeof symbol, "%s%s", base, endings[i]);
        found = dlsym(driver, symbol);
    }
    return found;
}

int find_entry_point(const char *name, int version, uint64_t flags, void **out, int *out_found) {
    if (!name || !out) return INVALID_VALUE;
    void *driver = dlopen(libraries[LIBRARY_CUDA].file, RTLD_NOW | RTLD_NODELETE);
    *out = NULL;
    for (int suffix = NEWEST_SUFFIX; driver && suffix > 0 && !*out && starts_with(name, "cu");
         suffix--)
        *out = find_form(driver, name, suffix, version, flags & FOR_PER_THREAD_STREAM);
    if (driver) dlclose(driver);
    if (out_found) *out_found = *out ? SYMBOL_FOUND : NO_SUCH_SYMBOL;
    return *out || out_found ? 0 : NOT_FOUND;
}

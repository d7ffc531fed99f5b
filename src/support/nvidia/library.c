#include "support/nvidia/library.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local const char *missing_symbol;
static _Thread_local lazy_library *wanted;

static void note_place(lazy_library *library, const char *place) {
    text_print(&library->tried, "\n  %s", place);
}

void library_try(lazy_library *library, const char *path) {
    if (library->handle) return;
    library->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library->handle) {
        struct link_map *map;
        library->path = dlinfo(library->handle, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
        return;
    }
    // The loader's reason begins with the path, unless the fault is in one of its dependencies.
    const char *reason = dlerror();
    note_place(library, path);
    if (!reason) return;
    const size_t length = strlen(path);
    const bool repeats = strncmp(reason, path, length) == 0 && reason[length] == ':';
    text_print(&library->tried, "%s%s", repeats ? "" : ": ", repeats ? reason + length : reason);
}

void library_try_under(lazy_library *library, const char *folder, const char *pattern) {
    if (library->handle || !folder || !*folder) return;
    text escaped = {0};
    for (const char *at = folder; *at; at++)
        text_print(&escaped, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    text_print(&escaped, "/%s", pattern);
    glob_t matches = {0};
    if (!escaped.failed && glob(escaped.data, 0, NULL, &matches) == 0) {
        for (size_t index = 0; index < matches.gl_pathc; index++)
            library_try(library, matches.gl_pathv[index]);
    } else {
        note_place(library, folder);
        text_print(&library->tried, "/%s", pattern);
    }
    globfree(&matches);
    text_release(&escaped);
}

// pthread_once passes no argument, but it calls this on the thread that set `wanted`.
static void open_wanted(void) {
    lazy_library *library = wanted;
    const char *chosen = secure_getenv(library->variable);
    if (chosen && *chosen)
        library_try(library, chosen);
    else
        library->search(library);
    if (library->handle && library->after_opening) library->after_opening(library->path);
}

static void *handle_of(lazy_library *library) {
    wanted = library;
    pthread_once(&library->once, open_wanted);
    return library->handle;
}

wick_status library_load(lazy_library *library, const char **out_path) {
    if (!handle_of(library))
        return FAIL(WICK_UNAVAILABLE, "cannot load %s; %s chooses its path. Tried:%s",
                    library->title, library->variable,
                    library->tried.data ? library->tried.data : "");
    if (out_path) *out_path = library->path;
    return WICK_OK;
}

void *library_symbol(lazy_library *library, const char *symbol) {
    void *address = handle_of(library) ? dlsym(library->handle, symbol) : NULL;
    if (!address) missing_symbol = symbol;
    return address;
}

wick_status library_explain_missing(lazy_library *library) {
    TRY(library_load(library, NULL));
    return FAIL(WICK_UNAVAILABLE, "%s, at %s, has no %s; wick needs CUDA 12 or later",
                library->title, library->path, missing_symbol ? missing_symbol : "such function");
}

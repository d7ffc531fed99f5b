// For LD_AUDIT: it sends every search for one of NVIDIA's libraries to the stand-in beside it.
// Nothing else wins over an absolute path or an RPATH, and PyTorch uses both.
#include "forward/stand_ins/ranks.h"
#include "forward/stand_ins/stand_in.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

#define FILE_OF(id, file, ...) file,
static const char *const files[LIBRARY_COUNT] = {LIBRARIES(FILE_OF)};

static char paths[LIBRARY_COUNT][PATH_MAX];

EXPORTED unsigned la_version(unsigned version) {
    Dl_info own;
    const char *slash = dladdr(paths, &own) ? strrchr(own.dli_fname, '/') : NULL;
    for (int id = 0; slash && id < LIBRARY_COUNT; id++)
        snprintf(paths[id], sizeof paths[id], "%.*s/%s", (int)(slash - own.dli_fname),
                 own.dli_fname, files[id]);
    place_rank();
    return slash ? version : 0;
}

// libcudart.so and libcudart.so.13.0.96 are both libcudart.so.13. libcudart.so.12 is not.
static bool is_name_for(const char *name, const char *file) {
    const size_t length = strlen(file), stem = strrchr(file, '.') - file;
    if (strncmp(name, file, length) == 0) return name[length] == '\0' || name[length] == '.';
    return strncmp(name, file, stem) == 0 && name[stem] == '\0';
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
EXPORTED char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag) {
    (void)cookie;
    const char *slash = strrchr(name, '/');
    for (int id = 0; flag == LA_SER_ORIG && id < LIBRARY_COUNT; id++)
        if (is_name_for(slash ? slash + 1 : name, files[id])) return paths[id];
    return (char *)name;
}

// Turns a kernel's CUDA C++ into a function of this process, by the system's C++ compiler.
#include "emulator.h"
#include "support/cache/cache.h"

#include <ctype.h>
#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

extern const char emulator_intrinsics[];

static const char *after_parentheses(const char *open) {
    int depth = 0;
    do {
        depth += (*open == '(') - (*open == ')');
        open++;
    } while (depth > 0);
    return open;
}

// `asm("cvt.f32.f16 %0, %1;" : "=f"(a) : "h"(b))` becomes `ptx_cvt_f32_f16((a), (b))`.
static const char *append_instruction(text *out, const char *open) {
    const char *end = after_parentheses(open), *at = strchr(open, '"') + 1;
    text_print(out, "ptx_");
    for (; isalnum(*at) || *at == '_' || *at == '.' || *at == ':'; at++)
        text_append(out, isalnum(*at) ? at : "_", 1);
    text_print(out, "(");
    for (const char *comma = ""; (at = strstr(at, "\"(")) && at < end; comma = ", ") {
        const char *operand = at + 1;
        at = after_parentheses(operand);
        text_print(out, "%s%.*s", comma, (int)(at - operand), operand);
    }
    text_print(out, ")");
    return end;
}

static void append_without_assembly(text *out, const char *source) {
    for (const char *at = source; *at;) {
        const bool starts_word = at == source || !(isalnum(at[-1]) || at[-1] == '_');
        if (starts_word && (strncmp(at, "asm(", 4) == 0 || strncmp(at, "asm volatile(", 13) == 0))
            at = append_instruction(out, strchr(at, '('));
        else
            text_append(out, at++, 1);
    }
}

typedef struct memory_file {
    int descriptor;
    char path[64];
} memory_file;

static memory_file file_of(const void *bytes, size_t size) {
    memory_file made = {.descriptor = memfd_create("kernel", MFD_CLOEXEC)};
    snprintf(made.path, sizeof made.path, "/proc/%d/fd/%d", getpid(), made.descriptor);
    if (write(made.descriptor, bytes, size) != (ssize_t)size) abort();
    return made;
}

// A misaligned access ends the program, as on a GPU, and so does one past the end of an array.
static bool compile(const text *source, memory_file *library) {
    memory_file input = file_of(source->data, source->length);
    char *words[] = {"c++",
                     "-std=c++17",
                     "-O0",
                     "-w",
                     "-fPIC",
                     "-shared",
                     "-nostdlib",
                     "-pipe",
                     "-ffp-contract=off",
                     "-fno-exceptions",
                     "-fno-gnu-unique",
                     "-fsanitize=alignment,bounds",
                     "-fno-sanitize-recover=all",
                     "-xc++",
                     input.path,
                     "-lubsan",
                     "-lm",
                     "-lc",
                     "-o",
                     library->path,
                     NULL};
    pid_t child;
    int status = -1;
    if (posix_spawnp(&child, words[0], NULL, NULL, words, environ) == 0) waitpid(child, &status, 0);
    close(input.descriptor);
    return status == 0;
}

static void keep(const cache_key *key, const memory_file *library) {
    const size_t size = lseek(library->descriptor, 0, SEEK_END);
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, library->descriptor, 0);
    cache_put(key, bytes, size);
    munmap(bytes, size);
}

emulated_kernel *translate(const char *source, const char *name) {
    text whole = {0};
    text_print(&whole, "%s", emulator_intrinsics);
    append_without_assembly(&whole, source);
    text_print(&whole, "ENTRY(%s)\n", name);
    const cache_key key = cache_key_of_bytes(whole.data, whole.length);
    void *bytes = NULL;
    size_t size = 0;
    const bool is_known = cache_get(&key, &bytes, &size);
    // It stays open, since the loader would take a later file of the same path for this one.
    memory_file library = file_of(bytes, size);
    const bool is_made = !is_known && compile(&whole, &library);
    if (is_made) keep(&key, &library);
    free(bytes);
    text_release(&whole);
    if (!is_known && !is_made) return NULL;
    void *loaded = dlopen(library.path, RTLD_NOW);
    if (!loaded) fprintf(stderr, "%s\n", dlerror());
    return loaded ? (emulated_kernel *)dlsym(loaded, "emulated_entry") : NULL;
}

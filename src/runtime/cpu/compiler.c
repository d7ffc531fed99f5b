#include "runtime/cpu/compiler.h"

#include "support/base/io.h"
#include "support/base/numbers.h"
#include "support/base/text.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// A sanitized build of wick sanitizes its kernels too.
#define COMMON_FLAGS                                                                               \
    "-O2 -fPIC -shared -nostartfiles -pipe -w -ffp-contract=off -fno-math-errno "                  \
    "-fno-strict-aliasing -fno-stack-protector " WICK_KERNEL_FLAGS

// gcc interleaves independent chains only when asked. Other compilers do so anyway, and refuse
// these.
#define GCC_FLAGS "-fschedule-insns -fsched-pressure"

#define TMPDIR_IS "TMPDIR="

enum { MAX_WORDS = 48 };

static bool try_path(compiler *out, const char *folder, int folder_length, const char *name) {
    struct stat file;
    const int length = snprintf(out->path, sizeof out->path, "%.*s%s%s", folder_length, folder,
                                folder_length ? "/" : "", name);
    if ((size_t)length >= sizeof out->path || stat(out->path, &file) != 0 ||
        !S_ISREG(file.st_mode) || access(out->path, X_OK) != 0) {
        out->path[0] = '\0';
        return false;
    }
    snprintf(out->identity, sizeof out->identity, "%lld %lld", (long long)file.st_size,
             (long long)file.st_mtime);
    return true;
}

// Relative folders are passed over: what they name depends on where the user happens to be.
static bool search(compiler *out, const char *name) {
    if (strchr(name, '/')) return try_path(out, "", 0, name);
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : "/usr/bin"; *at; at += *at == ':') {
        const size_t length = strcspn(at, ":");
        if (*at == '/' && try_path(out, at, (int)length, name)) return true;
        at += length;
    }
    return false;
}

void compiler_find(compiler *out) {
    static const char *const usual[] = {"cc", "gcc", "clang"};
    const char *chosen = getenv("WICK_CC");
    out->path[0] = out->identity[0] = '\0';
    if (chosen) return (void)search(out, chosen);
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (search(out, usual[i])) return;
}

static void read_all(int file, text *out) {
    char block[16384];
    for (ssize_t got;
         (got = pread(file, block, sizeof block, (off_t)out->length)) > 0 && !out->failed;)
        text_append(out, block, got);
}

static int memory_file(const char *bytes, size_t size) {
    const int file = memfd_create("wick-kernel", MFD_CLOEXEC);
    if (file < 0 || (write_all(file, bytes, size) && lseek(file, 0, SEEK_SET) == 0)) return file;
    close(file);
    return -1;
}

// Loading from memory runs just the bytes that were checked, and works where no disk allows code.
wick_status compiler_load_image(const char *image, size_t size, void **out_library) {
    const int file = memory_file(image, size);
    if (file < 0) return FAIL(WICK_IO, "cannot hold a kernel in memory: %m");
    // dlopen knows a library by its path, and descriptors are reused. So the path spells out the
    // image's digest, which also keeps it apart from those of another copy of wick in this process.
    const cache_key digest = cache_key_of_bytes(image, size);
    char path[32 + 2 * CHAR_BIT * sizeof digest], *end = stpcpy(path, "/proc/self/fd/");
    for (size_t bit = 0; bit < CHAR_BIT * sizeof digest; bit++)
        end = stpcpy(end, digest.bytes[bit / CHAR_BIT] >> bit % CHAR_BIT & 1 ? "./" : "/");
    sprintf(end, "%d", file);
    *out_library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    close(file);
    return *out_library ? WICK_OK : FAIL(WICK_DEVICE_FAULT, "cannot load a kernel: %s", dlerror());
}

// The compiler's own temporary files go into the run's folder too.
void compilation_capture_environment(void *context) {
    compilation *work = context;
    arena *memory = &work->memory;
    size_t count = 0, kept = 0;
    while (environ && environ[count]) count++;
    work->environment = ARENA_NEW(memory, char *, count + 2);
    work->environment[kept++] = arena_print(memory, TMPDIR_IS "%s/wick-XXXXXX", temporary_folder());
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], TMPDIR_IS, strlen(TMPDIR_IS)) != 0)
            work->environment[kept++] = arena_string(memory, environ[i], strlen(environ[i]));
}

static char *folder_of(const compilation *work) {
    return work->environment[0] + strlen(TMPDIR_IS);
}

// Runs the compiler with no shell. The source is its standard input, and `log` takes its messages.
static bool run_compiler(const compilation *work, const char *more_flags, int source, int log,
                         const char *output) {
    char line[512], *words[MAX_WORDS] = {(char *)work->cc->path}, *rest;
    size_t count = 1;
    snprintf(line, sizeof line, COMMON_FLAGS " %s %s -x c - -lm -o", more_flags, work->flags);
    for (char *word = strtok_r(line, " ", &rest); word && count < MAX_WORDS - 2;
         word = strtok_r(NULL, " ", &rest))
        words[count++] = word;
    words[count] = (char *)output;
    return janitor_run(&work->lifeline, words, work->environment, source, log) == 0;
}

static wick_status compile_with(const compilation *work, const char *more_flags, text *image) {
    char output[PATH_MAX + 16];
    snprintf(output, sizeof output, "%s/kernel.so", folder_of(work));
    const int input = memory_file(work->source, strlen(work->source)), log = memory_file("", 0);
    const bool compiled =
        input >= 0 && log >= 0 && run_compiler(work, more_flags, input, log, output);
    const int built = compiled ? open(output, O_RDONLY | O_CLOEXEC) : -1;
    read_all(built >= 0 ? built : log, image);
    const int files[] = {input, log, built};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (files[i] >= 0) close(files[i]);
    if (built < 0)
        return FAIL(WICK_DEVICE_FAULT, "%s failed: %s", work->cc->path,
                    image->data ? image->data : "no message");
    return text_status(image);
}

static wick_status compile(const compilation *work, text *image) {
    const wick_status status = compile_with(work, GCC_FLAGS, image);
    if (status != WICK_DEVICE_FAULT) return status;
    text_release(image);
    return compile_with(work, "", image);
}

wick_status compiler_run(const compilation *work, text *out_image) {
    char *folder = folder_of(work);
    if (!mkdtemp(folder)) return FAIL(WICK_IO, "cannot make %s: %m", folder);
    pid_t janitor;
    wick_status status = janitor_start(&work->lifeline, folder, &janitor);
    if (status == WICK_OK) {
        status = compile(work, out_image);
        janitor_dismiss(&work->lifeline, janitor);
    } else {
        rmdir(folder);
    }
    return status;
}

static wick_status compile_here(const compiler *cc, const char *flags, const char *source,
                                text *out_image) {
    compilation work = {.cc = cc, .flags = flags, .source = source};
    wick_status status = arena_try(&work.memory, compilation_capture_environment, &work);
    if (status == WICK_OK) status = lifeline_open(&work.lifeline);
    if (status == WICK_OK) status = compiler_run(&work, out_image);
    lifeline_close(&work.lifeline);
    arena_release(&work.memory);
    return status;
}

cache_key compiler_key(const compiler *cc, const char *flags, const char *source) {
    const char *const parts[] = {"cpu", cc->path, cc->identity, (COMMON_FLAGS GCC_FLAGS),
                                 flags, source};
    return cache_key_of(parts, COUNT_OF(parts));
}

wick_status compiler_load(const compiler *cc, const char *flags, const char *source,
                          bool cached_only, void **out_library) {
    if (!cc->path[0])
        return FAIL(WICK_UNAVAILABLE,
                    "no C compiler: tried WICK_CC, or cc, gcc and clang on the PATH");
    const cache_key key = compiler_key(cc, flags, source);
    void *cached;
    size_t size;
    if (cache_get(&key, &cached, &size)) {
        const wick_status status = compiler_load_image(cached, size, out_library);
        free(cached);
        if (status == WICK_OK) return WICK_OK;
        cache_remove(&key);
    }
    if (cached_only) return FAIL(WICK_UNAVAILABLE, "the kernel is not in the cache");

    text image = {0};
    wick_status status = compile_here(cc, flags, source, &image);
    if (status == WICK_OK) status = compiler_load_image(image.data, image.length, out_library);
    if (status == WICK_OK) cache_put(&key, image.data, image.length);
    text_release(&image);
    return status;
}

#include "cpu/compiler.h"

#include "base/io.h"
#include "base/numbers.h"
#include "base/text.h"
#include "cache/cache.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// A sanitized build of wick sanitizes its kernels too.
#define COMMON_FLAGS                                                                               \
    "-O2 -fPIC -shared -nostartfiles -pipe -w -ffp-contract=off -fno-math-errno "                  \
    "-fno-strict-aliasing -fno-stack-protector " WICK_KERNEL_FLAGS

// gcc interleaves independent chains only when asked. Other compilers do so anyway, and refuse
// these.
#define GCC_FLAGS "-fschedule-insns -fsched-pressure"

enum { MAX_WORDS = 48 };

static bool try_path(compiler *out, const char *folder, int folder_length, const char *name) {
    struct stat file;
    const int length = snprintf(out->path, sizeof out->path, "%.*s%s%s", folder_length, folder,
                                folder_length ? "/" : "", name);
    if ((size_t)length >= sizeof out->path || stat(out->path, &file) != 0 ||
        !S_ISREG(file.st_mode) || access(out->path, X_OK) != 0)
        return out->path[0] = '\0', false;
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
    for (size_t i = 0; i < COUNT_OF(usual) && !search(out, usual[i]);) i++;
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
static wick_status load_image(const char *image, size_t size, void **out_library) {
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

// Runs the compiler with no shell. The source is its standard input, and `log` takes its messages.
static bool run_compiler(const compiler *cc, const char *flags, int source, int log,
                         const char *output) {
    char line[512], *words[MAX_WORDS] = {(char *)cc->path}, *rest;
    size_t count = 1;
    snprintf(line, sizeof line, COMMON_FLAGS " %s -x c - -lm -o", flags);
    for (char *word = strtok_r(line, " ", &rest); word && count < MAX_WORDS - 2;
         word = strtok_r(NULL, " ", &rest))
        words[count++] = word;
    words[count] = (char *)output;

    posix_spawn_file_actions_t files;
    if (posix_spawn_file_actions_init(&files) != 0) return false;
    pid_t child;
    const bool started = posix_spawn_file_actions_adddup2(&files, source, STDIN_FILENO) == 0 &&
                         posix_spawn_file_actions_adddup2(&files, log, STDOUT_FILENO) == 0 &&
                         posix_spawn_file_actions_adddup2(&files, log, STDERR_FILENO) == 0 &&
                         posix_spawn(&child, cc->path, &files, NULL, words, environ) == 0;
    posix_spawn_file_actions_destroy(&files);
    // If the host program ignores SIGCHLD there is no status, and the output has to speak for
    // itself.
    int status = 0;
    while (started && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return started && status == 0;
}

static wick_status compile_in(const char *folder, const compiler *cc, const char *flags,
                              const char *source, text *image) {
    char output[PATH_MAX + 16];
    snprintf(output, sizeof output, "%s/kernel.so", folder);
    const int input = memory_file(source, strlen(source)), log = memory_file("", 0);
    const bool compiled = input >= 0 && log >= 0 && run_compiler(cc, flags, input, log, output);
    const int built = compiled ? open(output, O_RDONLY | O_CLOEXEC) : -1;
    read_all(built >= 0 ? built : log, image);
    const int files[] = {input, log, built};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (files[i] >= 0) close(files[i]);
    unlink(output);
    if (built < 0)
        return FAIL(WICK_DEVICE_FAULT, "%s failed: %s", cc->path,
                    image->data ? image->data : "no message");
    return text_status(image);
}

static wick_status compile(const compiler *cc, const char *flags, const char *source, text *image) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/wick-XXXXXX", temporary_folder());
    if (!mkdtemp(folder)) return FAIL(WICK_IO, "cannot make %s: %m", folder);
    char with_gcc_flags[256];
    snprintf(with_gcc_flags, sizeof with_gcc_flags, GCC_FLAGS " %s", flags);
    wick_status status = compile_in(folder, cc, with_gcc_flags, source, image);
    if (status == WICK_DEVICE_FAULT) {
        text_release(image);
        status = compile_in(folder, cc, flags, source, image);
    }
    rmdir(folder);
    return status;
}

wick_status compiler_load(const compiler *cc, const char *flags, const char *source,
                          bool cached_only, void **out_library) {
    if (!cc->path[0])
        return FAIL(WICK_UNAVAILABLE,
                    "no C compiler: tried WICK_CC, or cc, gcc and clang on the PATH");
    const char *const parts[] = {"cpu", cc->path, cc->identity, (COMMON_FLAGS GCC_FLAGS),
                                 flags, source};
    const cache_key key = cache_key_of(parts, COUNT_OF(parts));
    void *cached;
    size_t size;
    if (cache_get(&key, &cached, &size)) {
        const wick_status status = load_image(cached, size, out_library);
        free(cached);
        if (status == WICK_OK) return WICK_OK;
        cache_remove(&key);
    }
    if (cached_only) return FAIL(WICK_UNAVAILABLE, "the kernel is not in the cache");

    text image = {0};
    wick_status status = compile(cc, flags, source, &image);
    if (status == WICK_OK) status = load_image(image.data, image.length, out_library);
    if (status == WICK_OK) cache_put(&key, image.data, image.length);
    text_release(&image);
    return status;
}

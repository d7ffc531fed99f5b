#include "forward/calls.h"
#include "forward/ipc.h"
#include "forward/settings.h"
#include "forward/workers.h"
#include "net/wire/sockets.h"
#include "support/base/io.h"
#include "support/base/numbers.h"
#include "support/base/words.h"
#include "tools/cli/profiling.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static const char usage[] =
    "Usage: wick exec --worker HOST:PORT[,...] [OPTIONS] -- PROGRAM [ARGUMENTS]\n"
    "\n"
    "Runs an unmodified program for CUDA 13, such as one that uses PyTorch, on a worker's GPUs. "
    "This\n"
    "machine needs no GPU and no driver. The program takes this command's place, so its terminal,\n"
    "signals and exit status are its own.\n"
    "\n"
    "With several workers, the ranks that torchrun starts are spread over their GPUs, in order.\n";

#define AUDITOR "libwick-audit.so"

// With an auditor, glibc sizes its static thread-local storage before it has seen any library.
#define ROOM_FOR_LIBRARIES "glibc.rtld.optional_static_tls=65536"

enum { CANNOT_RUN = 126, NO_SUCH_PROGRAM = 127 }; // As shells have them.

static void list_functions(void) {
    static const char *const costs[] = {
        [LOCAL] = "local", [ONCE] = "once",  [ONCE_EARLY] = "once", [SENT] = "sent",
        [RUNS] = "sent",   [TRIES] = "once", [WAITS] = "waits",     [SYNCS] = "waits"};
    for (library_id library = 0; library < LIBRARY_COUNT; library++)
        for (const call_traits *row = call_table; row < call_table + CALL_COUNT; row++)
            if (row->library == library && !row->is_inner)
                printf("%-18s %-6s %s\n", libraries[library].file, costs[row->mode], row->name);
}

static wick_status find_auditor(char out_path[PATH_MAX]) {
    static const char *const places[] = {"guest/" AUDITOR, "../lib/wick/" AUDITOR};
    char path[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (!path_beside_program(places[i], path) || !realpath(path, out_path)) continue;
        return strchr(out_path, ':')
                   ? FAIL(WICK_UNSUPPORTED, "the loader cannot use %s, whose path has a colon",
                          out_path)
                   : WICK_OK;
    }
    return FAIL(WICK_UNAVAILABLE, "the guest's libraries are missing: there is no %s", path);
}

PRINTF_LIKE(2) static wick_status set(const char *variable, const char *format, ...) {
    text value = {0};
    va_list arguments;
    va_start(arguments, format);
    text_print_v(&value, format, arguments);
    va_end(arguments);
    const bool is_set = !value.failed && setenv(variable, value.data, true) == 0;
    text_release(&value);
    return is_set ? WICK_OK : FAIL_NO_MEMORY();
}

static wick_status prepend(const char *variable, const char *item) {
    const char *before = getenv(variable);
    if (before && strstr(before, item)) return WICK_OK;
    return before && *before ? set(variable, "%s:%s", item, before) : set(variable, "%s", item);
}

// ---- Workers ----

static wick_status add_worker(worker_list *all, const char *name, size_t length) {
    if (starts_with(name, REMOTE_SCHEME)) {
        name += strlen(REMOTE_SCHEME);
        length -= strlen(REMOTE_SCHEME);
    }
    if (all->count == MOST_WORKERS) return FAIL(WICK_LIMIT, "the most is %d workers", MOST_WORKERS);
    if (length >= WORKER_ADDRESS_SIZE)
        return FAIL(WICK_INVALID, "the worker's address is too long");
    char *address = all->each[all->count].address;
    snprintf(address, WORKER_ADDRESS_SIZE, "%.*s", (int)length, name);
    for (int i = 0; i < all->count; i++)
        if (strcmp(all->each[i].address, address) == 0)
            return FAIL(WICK_INVALID, "the worker %s is named twice", address);
    all->count++;
    return WICK_OK;
}

static wick_status list_workers(const word_list *given, worker_list *out) {
    for (size_t i = 0; i < given->count; i++)
        for (const char *name = given->words[i];; name++) {
            const size_t length = strcspn(name, ",");
            TRY(add_worker(out, name, length));
            if (!*(name += length)) break;
        }
    return WICK_OK;
}

// So that a program never starts, finds no GPU, and quietly goes on with its CPU.
static wick_status try_worker(struct listed_worker *worker, bool needs_count) {
    channel *line;
    TRY(reach_host(worker->address, &line, &(int){0}));
    const wick_status status = needs_count ? count_gpus(line, &worker->gpus) : WICK_OK;
    channel_destroy(line);
    TRY(status);
    return needs_count && !worker->gpus
               ? FAIL(WICK_UNAVAILABLE, "NVML shows no GPU on the worker %s", worker->address)
               : WICK_OK;
}

static wick_status set_workers(const word_list *given) {
    static worker_list workers;
    TRY(list_workers(given, &workers));
    const bool are_several = workers.count > 1;
    unsetenv(SETTING_WORKERS);
    unsetenv(SETTING_NETWORK);
    for (int i = 0; i < workers.count; i++) {
        struct listed_worker *own = &workers.each[i];
        TRY(try_worker(own, are_several));
        if (!are_several) break;
        const char *before = i ? getenv(SETTING_WORKERS) : "";
        TRY(set(SETTING_WORKERS, "%s%s%d@%s", before, i ? "," : "", own->gpus, own->address));
        if (!is_loopback_address(own->address)) TRY(set(SETTING_NETWORK, "1"));
    }
    return set(SETTING_WORKER, "%s", workers.each[0].address);
}

// ---- Running ----

// With no PATH, a program looks in the system's own folders.
static wick_status add_programs(const char *folder) {
    const char *before = getenv("PATH");
    TRY(set("PATH", "%s/bin:%s", folder, before ? before : "/bin:/usr/bin"));
    char modules[PATH_MAX + sizeof "/python"];
    snprintf(modules, sizeof modules, "%s/python", folder);
    return prepend("PYTHONPATH", modules);
}

static wick_status set_profile(const profiling *wanted) {
    char folder[PATH_MAX] = "";
    if (*wanted->path != '/' && !getcwd(folder, sizeof folder))
        return FAIL(WICK_IO, "cannot find the working folder: %m");
    TRY(set(SETTING_PROFILE, "%s%s%s", folder, *folder ? "/" : "", wanted->path));
    TRY(set(SETTING_ACTIVITIES, "%u", wanted->kernels));
    return set(SETTING_PROCESS, "%d", getpid());
}

static wick_status set_family(void) {
    ipc_family family;
    if (getentropy(&family, sizeof family) != 0) return FAIL(WICK_IO, "no random numbers: %m");
    return set(SETTING_FAMILY, "%016" PRIx64 "%016" PRIx64, family.secret[0], family.secret[1]);
}

static wick_status prepare(const word_list *workers, bool wants_stats, const profiling *profile) {
    char path[PATH_MAX];
    TRY(find_auditor(path));
    TRY(set_workers(workers));
    TRY(set_family());
    TRY(prepend("LD_AUDIT", path));
    TRY(prepend("GLIBC_TUNABLES", ROOM_FOR_LIBRARIES));
    *strrchr(path, '/') = '\0';
    TRY(set("TRITON_LIBCUDA_PATH", "%s", path));
    TRY(add_programs(path));
    if (realpath("/proc/self/exe", path)) TRY(set(SETTING_PROGRAM, "%s", path));
    if (wants_stats) TRY(set(SETTING_STATS, "1"));
    return profile->path ? set_profile(profile) : WICK_OK;
}

int command_exec(int argc, char **argv) {
    static word_list workers;
    bool wants_stats = false, wants_list = false;
    profiling profile = {0};
    const option options[] = {
        {"worker", 0, "HOST:PORT",
         "Where 'wick serve' runs; there may be several (default: $" SETTING_WORKER ")",
         .words = &workers},
        {"stats", 0, NULL, "Print calls, bytes and waits by function, at the end",
         .flag = &wants_stats},
        PROFILING_OPTIONS(profile),
        {"list", 0, NULL, "Print the functions that are forwarded, and what each costs",
         .flag = &wants_list},
    };
    command_line line = {.usage = usage,
                         .options = options,
                         .option_count = COUNT_OF(options),
                         .ends_at_operand = true};
    if (!options_parse(&line, argc, argv)) return line.exit_status;
    if (wants_list) {
        list_functions();
        return EXIT_SUCCESS;
    }
    if (!workers.count) workers = (word_list){1, {getenv(SETTING_WORKER)}};
    if (!workers.words[0] || !*workers.words[0])
        return report_usage("exec", "--worker must name a worker");
    if (!line.operand_count) return report_usage("exec", "there is no program to run");
    int status = profiling_check(&profile, "exec");
    if (status == EXIT_SUCCESS) status = report_status(prepare(&workers, wants_stats, &profile));
    if (status != EXIT_SUCCESS) return status;
    line.operands[line.operand_count] = NULL;
    execvp(line.operands[0], line.operands);
    const int cause = errno;
    report("cannot run %s: %s", line.operands[0], strerror(cause));
    return cause == ENOENT ? NO_SUCH_PROGRAM : CANNOT_RUN;
}

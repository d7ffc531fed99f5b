#include "tools/files/output.h"

#include "support/base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

typedef enum entry_kind { ENTRY_FILE, ENTRY_FOLDER, ENTRY_REMOVAL } entry_kind;

typedef struct entry {
    struct entry *next, *previous;
    entry_kind kind;
    file file;       // Its path is the one that the user gave.
    char *temporary; // NULL when there is nothing to clean up.
    char *target;
    bool in_new_folder; // Then it has its final name at once, and appears with the folder.
} entry;

struct output {
    output *next;
    entry *first, *last;
    bool removes_files;
};

// ---- Signals ----

// A handler may run on any thread, so masking signals would not keep it out of the lists. It takes
// this lock instead, or leaves its signal's number in it for the holder to raise.
enum { UNLOCKED = 0, LOCKED = -1 };
static atomic_int lock_state;
static output *live_outputs;

static void lock(void) {
    for (int seen = UNLOCKED; !atomic_compare_exchange_weak(&lock_state, &seen, LOCKED);
         seen = UNLOCKED)
        sched_yield();
}

static void unlock(void) {
    const int deferred = atomic_exchange(&lock_state, UNLOCKED);
    if (deferred > 0) raise(deferred);
}

// Backwards, so that a folder is empty when its turn comes.
static void remove_temporaries(const output *files) {
    for (const entry *item = files->last; item; item = item->previous) {
        if (!item->temporary) continue;
        if (item->kind == ENTRY_FOLDER)
            rmdir(item->temporary);
        else
            unlink(item->temporary);
    }
}

static void on_signal(int number) {
    int seen = atomic_load(&lock_state);
    while (!atomic_compare_exchange_weak(&lock_state, &seen, seen == UNLOCKED ? LOCKED : number)) {
    }
    if (seen != UNLOCKED) return;
    for (const output *files = live_outputs; files; files = files->next) remove_temporaries(files);
    signal(number, SIG_DFL);
    raise(number);
}

void output_guard_against_signals(void) {
    // SIGBUS comes from a mapped input that someone truncates.
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXCPU, SIGBUS};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < COUNT_OF(fatal); i++) {
        struct sigaction inherited;
        // A signal that nohup has switched off stays off.
        if (sigaction(fatal[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaction(fatal[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); // The write fails instead, as on a full disk.
}

// ---- Adding ----

wick_status output_create(output **out_files) {
    output *files = *out_files = calloc(1, sizeof *files);
    if (!files) return FAIL_NO_MEMORY();
    lock();
    files->next = live_outputs;
    live_outputs = files;
    unlock();
    return WICK_OK;
}

void output_destroy(output *files) {
    if (!files) return;
    // NFS keeps a deleted file's folder from being removed while the file is open.
    for (entry *item = files->first; item; item = item->next) file_close(&item->file);
    lock();
    remove_temporaries(files);
    output **link = &live_outputs;
    while (*link != files) link = &(*link)->next;
    *link = files->next;
    unlock();
    for (entry *item = files->first, *next; item; item = next) {
        next = item->next;
        free(item->temporary);
        free(item->target);
        free(item);
    }
    free(files);
}

// The canonical path, so that two names of one place compare equal. Its last part is not resolved:
// a symbolic link is replaced, as writing through it would corrupt a cache like Hugging Face's.
static wick_status find_target(const output *files, entry *item) {
    const char *path = item->file.path;
    const char *parent = dirname(strdupa(path)), *folder = parent;
    for (const entry *other = files->first; other; other = other->next)
        if (other->kind == ENTRY_FOLDER && other->temporary &&
            strcmp(other->file.path, parent) == 0)
            folder = other->temporary;
    item->in_new_folder = folder != parent;
    char resolved[PATH_MAX];
    if (!realpath(folder, resolved)) return FAIL_ERRNO(path, "create");
    item->target = path_join(resolved, path_last_part(path));
    return item->target ? WICK_OK : FAIL_NO_MEMORY();
}

static wick_status add_entry(output *files, entry_kind kind, const char *path, entry **out_item) {
    entry *item = *out_item = calloc(1, sizeof *item);
    if (!item) return FAIL_NO_MEMORY();
    size_t length = strlen(path);
    while (kind == ENTRY_FOLDER && length > 1 && path[length - 1] == '/') length--;
    *item = (entry){.previous = files->last, .kind = kind, .file = {strndup(path, length), -1, 0}};
    lock();
    *(files->last ? &files->last->next : &files->first) = item;
    files->last = item;
    unlock();

    if (!item->file.path) return FAIL_NO_MEMORY();
    TRY(find_target(files, item));
    for (const entry *other = item->previous; other; other = other->previous)
        if (other->target && strcmp(other->target, item->target) == 0)
            return FAIL(WICK_INVALID, "%s: two outputs have this path", path);
    return WICK_OK;
}

static char *temporary_path(const entry *item) {
    if (item->in_new_folder) return strdup(item->target);
    enum { LONGEST_STEM = 200 }; // Leaves room for the suffix in a file name.
    const char *name = path_last_part(item->target);
    const int stem = (int)(name - item->target + strnlen(name, LONGEST_STEM));
    uint32_t noise;
    if (getrandom(&noise, sizeof noise, 0) < 0) noise = getpid();
    char *path;
    return asprintf(&path, "%.*s.partial-%08x", stem, item->target, noise) < 0 ? NULL : path;
}

// Not by mkstemp, whose files ignore the umask and default access lists.
static wick_status create_temporary(entry *item) {
    char *path = temporary_path(item);
    if (!path) return FAIL_NO_MEMORY();
    lock();
    const int result =
        item->kind == ENTRY_FOLDER
            ? mkdir(path, 0777)
            : (item->file.descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    const wick_status status = result < 0 ? FAIL_ERRNO(item->file.path, "create") : WICK_OK;
    if (status == WICK_OK)
        item->temporary = path;
    else
        free(path);
    unlock();
    return status;
}

wick_status output_add_folder(output *files, const char *path) {
    struct stat facts;
    if (path_is_folder(path)) return WICK_OK;
    entry *item;
    TRY(add_entry(files, ENTRY_FOLDER, path, &item));
    if (lstat(item->target, &facts) == 0)
        return FAIL(WICK_IO, "%s: exists, and is not a folder", path);
    return create_temporary(item);
}

static wick_status reserve(file *out, int64_t size) {
    out->size = size;
    if (size == 0 || fallocate(out->descriptor, 0, 0, size) == 0) return WICK_OK;
    if (errno == EOPNOTSUPP && ftruncate(out->descriptor, size) == 0) return WICK_OK;
    return FAIL(WICK_IO, "%s: cannot write %lld bytes: %m", out->path, (long long)size);
}

// `out_old->st_mode` is 0 if there is no file to replace.
static wick_status check_replaceable(const entry *item, struct stat *out_old) {
    if (stat(item->target, out_old) != 0) {
        out_old->st_mode = 0;
        return errno == ENOENT ? WICK_OK : FAIL_ERRNO(item->file.path, "create");
    }
    if (S_ISREG(out_old->st_mode)) return WICK_OK;
    return FAIL(WICK_IO, "%s: exists, and is not a regular file", item->file.path);
}

wick_status output_add_file(output *files, const char *path, int64_t size, const file **out_file) {
    entry *item;
    struct stat old;
    TRY(add_entry(files, ENTRY_FILE, path, &item));
    TRY(check_replaceable(item, &old));
    TRY(create_temporary(item));
    // The new file gets the old one's mode, so a private one stays private. A failure is ignored,
    // since some file systems have no modes.
    if (old.st_mode) fchmod(item->file.descriptor, old.st_mode & 0777);
    *out_file = &item->file;
    return reserve(&item->file, size);
}

static wick_status finish_file(const output *files, entry *item) {
    struct stat old;
    TRY(check_replaceable(item, &old));
    // Waiting for the disk is slow, so it is done only where a power cut could cost the old data.
    if ((old.st_mode || files->removes_files) && fsync(item->file.descriptor) != 0)
        return FAIL_ERRNO(item->file.path, "write");
    const int result = close(item->file.descriptor);
    item->file.descriptor = -1;
    return result == 0 ? WICK_OK : FAIL_ERRNO(item->file.path, "write");
}

wick_status output_add_bytes(output *files, const char *path, const void *data, size_t size) {
    const file *out;
    TRY(output_add_file(files, path, (int64_t)size, &out));
    TRY(file_write(out, 0, data, size));
    return finish_file(files, files->last); // Closed now, as there may be thousands of these.
}

wick_status output_add_inside(output *files, const char *folder, const char *name, const void *data,
                              size_t size) {
    char *path = path_join(folder, name);
    const wick_status status = path ? output_add_bytes(files, path, data, size) : FAIL_NO_MEMORY();
    free(path);
    return status;
}

wick_status output_add_removal(output *files, const char *path) {
    entry *item;
    files->removes_files = true;
    return add_entry(files, ENTRY_REMOVAL, path, &item);
}

wick_status output_open_scratch(file *scratch, const char *folder, int64_t size) {
    *scratch = (file){.path = path_join(folder, "wick-scratch-XXXXXX"), .descriptor = -1};
    if (!scratch->path) return FAIL_NO_MEMORY();
    lock();
    scratch->descriptor = mkostemp(scratch->path, O_CLOEXEC);
    wick_status status = scratch->descriptor < 0 ? FAIL_ERRNO(scratch->path, "create") : WICK_OK;
    if (status == WICK_OK) unlink(scratch->path);
    unlock();
    if (status == WICK_OK) status = reserve(scratch, size);
    if (status != WICK_OK) file_close(scratch);
    return status;
}

// ---- Committing ----

static wick_status rename_all(output *files, entry_kind kind) {
    for (entry *item = files->first; item; item = item->next) {
        if (item->kind != kind || item->in_new_folder || !item->temporary) continue;
        if (rename(item->temporary, item->target) != 0)
            return FAIL_ERRNO(item->file.path, "replace");
        free(item->temporary);
        item->temporary = NULL;
    }
    return WICK_OK;
}

static wick_status publish(output *files) {
    TRY(rename_all(files, ENTRY_FILE));
    TRY(rename_all(files, ENTRY_FOLDER));
    for (const entry *item = files->first; item; item = item->next)
        if (item->kind == ENTRY_REMOVAL && unlink(item->target) != 0 && errno != ENOENT)
            return FAIL_ERRNO(item->file.path, "remove");
    return WICK_OK;
}

wick_status output_commit(output *files) {
    for (entry *item = files->first; item; item = item->next)
        if (item->file.descriptor >= 0) TRY(finish_file(files, item));
    lock();
    const wick_status status = publish(files);
    unlock();
    return status;
}

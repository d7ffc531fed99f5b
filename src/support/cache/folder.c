#include "support/cache/folder.h"

#include "support/base/io.h"
#include "support/base/numbers.h"
#include "support/cache/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    MEGABYTE = 1 << 20,
    DEFAULT_MEGABYTES = 256,
    BLOCK_BYTES = 4096,
    ABANDONED_AFTER_SECONDS = 3600,
};

// Listing a full cache takes longer than compiling a kernel. So this file keeps count: its length
// is the number of blocks in use. Appending is atomic, and needs no lock that a stopped process
// could hold. Each listing sets it right.
static const char tally_name[] = "wick-cache-tally";

// ---- Opening ----

static uint64_t size_limit(void) {
    const char *setting = getenv("WICK_CACHE_SIZE");
    char *end = NULL;
    const long long megabytes = setting ? strtoll(setting, &end, 10) : -1;
    const bool valid = megabytes >= 0 && end != setting && *end == '\0';
    return (uint64_t)(valid ? min_i64(megabytes, INT32_MAX) : DEFAULT_MEGABYTES) * MEGABYTE;
}

// Gives the reason if there is no path.
static const char *choose_path(char *out_path) {
    const char *chosen = secure_getenv("WICK_CACHE_DIR");
    const char *caches = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    int length;
    if (chosen && (!*chosen || strcmp(chosen, "off") == 0)) return "WICK_CACHE_DIR turns it off";
    if (chosen)
        length = snprintf(out_path, PATH_MAX, "%s", chosen);
    else if (caches && *caches == '/')
        length = snprintf(out_path, PATH_MAX, "%s/wick", caches);
    else if (home && *home == '/')
        length = snprintf(out_path, PATH_MAX, "%s/.cache/wick", home);
    else
        return "there is no home folder, and WICK_CACHE_DIR is not set";
    return length < PATH_MAX ? NULL : "the path is too long";
}

static const char *reason_to_distrust(int descriptor) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return "its owner is unknown";
    if (status.st_uid != geteuid()) return "another user owns it";
    return status.st_mode & (S_IWGRP | S_IWOTH) ? "other users can write to it" : NULL;
}

bool cache_folder_open(cache_folder *out_folder, bool create) {
    out_folder->path[0] = '\0';
    out_folder->limit = size_limit();
    out_folder->refusal = choose_path(out_folder->path);
    if (out_folder->refusal) return false;

    const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
    out_folder->descriptor = open(out_folder->path, flags);
    if (out_folder->descriptor < 0 && errno == ENOENT && create) {
        make_private_parents(out_folder->path);
        mkdir(out_folder->path, S_IRWXU);
        out_folder->descriptor = open(out_folder->path, flags);
    }
    if (out_folder->descriptor < 0) return false;
    out_folder->refusal = reason_to_distrust(out_folder->descriptor);
    if (out_folder->refusal) close(out_folder->descriptor);
    return !out_folder->refusal;
}

// ---- Listing ----

typedef struct listed_file {
    char name[ENTRY_DIGITS + 48];
    struct timespec used;
    uint64_t blocks;
    bool unfinished;
} listed_file;

typedef struct listing {
    listed_file *files;
    size_t count;
    uint64_t blocks;
} listing;

// What follows the suffix in one of our names, or NULL for any other name.
static const char *after_suffix(const char *name) {
    if (strspn(name, "0123456789abcdef") != ENTRY_DIGITS) return NULL;
    if (strncmp(name + ENTRY_DIGITS, ENTRY_SUFFIX, strlen(ENTRY_SUFFIX)) != 0) return NULL;
    const char *rest = name + ENTRY_DIGITS + strlen(ENTRY_SUFFIX);
    const bool is_temporary = *rest == '.' && rest[strspn(rest, ".0123456789")] == '\0';
    return *rest == '\0' || is_temporary ? rest : NULL;
}

static void list_file(listing *found, int folder, const char *name) {
    const char *rest = after_suffix(name);
    struct stat status;
    if (!rest || strlen(name) >= sizeof found->files->name ||
        fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode))
        return;
    listed_file *file = &found->files[found->count++];
    *file = (listed_file){.used = status.st_mtim,
                          .blocks = divide_up(status.st_size, BLOCK_BYTES),
                          .unfinished = *rest != '\0'};
    memcpy(file->name, name, strlen(name));
    found->blocks += file->blocks;
}

// The caller frees `files`, which is NULL after a failure.
static listing list_folder(int folder) {
    struct dirent **entries;
    const int count = scandirat(folder, ".", &entries, NULL, NULL);
    if (count < 0) return (listing){0};
    listing found = {.files = calloc(count + 1, sizeof *found.files)};
    for (int i = 0; i < count; i++) {
        if (found.files) list_file(&found, folder, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return found;
}

// ---- Evicting ----

static int by_last_use(const void *first, const void *second) {
    const struct timespec a = ((const listed_file *)first)->used;
    const struct timespec b = ((const listed_file *)second)->used;
    if (a.tv_sec != b.tv_sec) return a.tv_sec < b.tv_sec ? -1 : 1;
    return (a.tv_nsec > b.tv_nsec) - (a.tv_nsec < b.tv_nsec);
}

// It frees an eighth more than it must, so that the next entries need no listing.
static void evict(const cache_folder *folder, listing *found) {
    const uint64_t limit = folder->limit / BLOCK_BYTES, goal = limit - limit / 8;
    const time_t abandoned_before = time(NULL) - ABANDONED_AFTER_SECONDS;
    if (found->count > 0) qsort(found->files, found->count, sizeof *found->files, by_last_use);
    for (size_t index = 0; index < found->count; index++) {
        const listed_file *file = &found->files[index];
        const bool abandoned = file->unfinished && file->used.tv_sec < abandoned_before;
        if (found->blocks <= goal && !abandoned) continue;
        if (unlinkat(folder->descriptor, file->name, 0) == 0 || errno == ENOENT)
            found->blocks -= file->blocks;
    }
}

// The tally with `blocks` added, or 0 if it cannot be relied on.
static uint64_t add_to_tally(int tally, uint64_t blocks) {
    static const char marks[BLOCK_BYTES];
    struct stat status;
    if (blocks > sizeof marks || write(tally, marks, blocks) != (ssize_t)blocks ||
        fstat(tally, &status) != 0)
        return 0;
    // A tally that was empty has only just been made, and knows nothing of older entries.
    return (uint64_t)status.st_size > blocks ? (uint64_t)status.st_size : 0;
}

void cache_folder_charge(const cache_folder *folder, uint64_t bytes) {
    const int flags = O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    const int tally = openat(folder->descriptor, tally_name, flags, S_IRUSR | S_IWUSR);
    const uint64_t blocks = tally < 0 ? 0 : add_to_tally(tally, divide_up(bytes, BLOCK_BYTES));
    if (blocks == 0 || blocks > folder->limit / BLOCK_BYTES) {
        listing found = list_folder(folder->descriptor);
        evict(folder, &found);
        if (!found.files || tally < 0 || ftruncate(tally, (off_t)found.blocks) != 0)
            unlinkat(folder->descriptor, tally_name, 0);
        free(found.files);
    }
    if (tally >= 0) close(tally);
}

// ---- Describing ----

void cache_describe(text *out) {
    cache_folder folder;
    if (!cache_folder_open(&folder, false)) {
        const char *reason = folder.refusal ? folder.refusal : strerror(errno);
        if (!folder.refusal && errno == ENOENT)
            text_print(out, "%s (not created yet)", folder.path);
        else if (*folder.path)
            text_print(out, "%s (not used: %s)", folder.path, reason);
        else
            text_print(out, "none (%s)", reason);
        return;
    }
    const listing found = list_folder(folder.descriptor);
    const bool writable = faccessat(folder.descriptor, ".", W_OK, AT_EACCESS) == 0;
    text_print(out, "%s (%zu %s, %lld of %lld MB%s)", folder.path, found.count,
               found.count == 1 ? "entry" : "entries",
               (long long)divide_up(found.blocks, MEGABYTE / BLOCK_BYTES),
               (long long)(folder.limit / MEGABYTE), writable ? "" : ", read-only");
    free(found.files);
    close(folder.descriptor);
}

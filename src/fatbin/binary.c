#include "fatbin/binary.h"

#include "fatbin/elf_file.h"
#include "fatbin/kernels.h"
#include "support/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_FAULTS = 100 };
#define MOST_PIPED_BYTES ((int64_t)4 << 30)

void add_fault(const origin *where, const uint8_t *at, const char *format, ...) {
    wick_binary *binary = where->binary;
    if (binary->fault_count > MOST_FAULTS) return;
    char cause[512], message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    snprintf(message, sizeof message, "%.256s%soffset 0x%" PRIx64 ": %s", where->member,
             *where->member ? ": " : "", (uint64_t)(at - where->file_start),
             binary->fault_count < MOST_FAULTS ? cause : "there are more faults from here on");
    const char *kept = arena_string(&binary->memory, message, strlen(message));
    *ARENA_PUSH(&binary->memory, binary->faults, binary->fault_count) = kept;
}

wick_fatbin *add_fatbin(const origin *where, bytes whole) {
    wick_binary *binary = where->binary;
    wick_fatbin *made = ARENA_NEW(&binary->memory, wick_fatbin, 1);
    *made = (wick_fatbin){.index = binary->fatbin_count,
                          .offset = whole.data - where->file_start,
                          .size = whole.size,
                          .member = where->member,
                          .section = where->section};
    *ARENA_PUSH(&binary->memory, binary->fatbins, binary->fatbin_count) = made;
    return made;
}

stored_entry *add_entry(const origin *where, wick_fatbin *fatbin, const uint8_t *at) {
    arena *memory = &where->binary->memory;
    stored_entry *made = ARENA_NEW(memory, stored_entry, 1);
    made->entry = (wick_entry){.fatbin = fatbin,
                               .index = fatbin->entry_count,
                               .offset = at - where->file_start,
                               .source = ""};
    const wick_entry **entries = (const wick_entry **)fatbin->entries;
    *ARENA_PUSH(memory, entries, fatbin->entry_count) = &made->entry;
    fatbin->entries = entries;
    return made;
}

static void add_bare(const origin *where, bytes whole, int kind, wick_target target) {
    if (whole.size > WICK_ENTRY_MAX_SIZE)
        return add_fault(where, whole.data, "a cubin or PTX may have at most 1 GiB");
    wick_fatbin *fatbin = add_fatbin(where, whole);
    fatbin->is_bare = true;
    stored_entry *made = add_entry(where, fatbin, whole.data);
    made->entry.kind = kind;
    made->entry.target = target;
    made->entry.payload = whole.data;
    made->entry.size = made->entry.stored_size = made->packed_size = whole.size;
}

bool read_plain_file(const origin *where, bytes whole) {
    const size_t before = where->binary->fatbin_count + where->binary->fault_count;
    wick_target target;
    if (is_cubin(whole)) {
        if (cubin_target(whole, &target) != WICK_OK)
            add_fault(where, whole.data, "a cubin: %s", wick_error_message());
        else
            add_bare(where, whole, WICK_ENTRY_ELF, target);
    } else if (elf_starts(whole)) {
        search_elf(where, whole);
    } else if (ptx_target(whole, &target)) {
        add_bare(where, whole, WICK_ENTRY_PTX, target);
    } else {
        search_bytes(where, whole, whole.size >= 4 && memcmp(whole.data, CONTAINER_MAGIC, 4) == 0);
    }
    return bytes_start_with(whole, ELFMAG) ||
           where->binary->fatbin_count + where->binary->fault_count > before;
}

// ---- Opening ----

// Replaces a pipe with a file in memory that has all that came through it.
static bool spool(int *descriptor, struct stat *facts) {
    const int copy = memfd_create("binary", MFD_CLOEXEC);
    char block[1 << 16];
    ssize_t got = 0;
    for (int64_t total = 0; copy >= 0 && (got = read(*descriptor, block, sizeof block)) != 0;) {
        if (got < 0 && errno == EINTR) continue;
        total += got;
        if (total > MOST_PIPED_BYTES) errno = EFBIG;
        if (got < 0 || total > MOST_PIPED_BYTES || !write_all(copy, block, got)) break;
    }
    const int cause = errno;
    close(*descriptor);
    *descriptor = copy;
    errno = cause;
    return copy >= 0 && got == 0 && fstat(copy, facts) == 0;
}

static wick_status map_open_file(int *descriptor, bool may_wait, bytes *out) {
    struct stat facts;
    if (*descriptor < 0 || fstat(*descriptor, &facts) != 0) return FAIL(WICK_IO, "cannot open: %m");
    const bool is_stream = S_ISFIFO(facts.st_mode) || S_ISSOCK(facts.st_mode);
    if (is_stream && may_wait && !spool(descriptor, &facts))
        return FAIL(WICK_IO, "cannot read: %m");
    if (!S_ISREG(facts.st_mode))
        return FAIL(WICK_IO, "%s",
                    S_ISDIR(facts.st_mode) ? "is a folder" : "is not a regular file");
    *out = (bytes){(const uint8_t *)"", facts.st_size};
    if (out->size > 0) out->data = mmap(NULL, out->size, PROT_READ, MAP_PRIVATE, *descriptor, 0);
    return out->data == MAP_FAILED ? FAIL(WICK_IO, "cannot map: %m") : WICK_OK;
}

wick_status map_file(wick_binary *binary, const char *path, bool may_wait, bytes *out) {
    bytes *kept = ARENA_PUSH(&binary->memory, binary->mappings, binary->mapping_count);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | (may_wait ? 0 : O_NONBLOCK));
    const wick_status status = map_open_file(&descriptor, may_wait, out);
    if (descriptor >= 0) close(descriptor);
    *kept = status == WICK_OK ? *out : (bytes){0};
    return status;
}

typedef struct opening {
    wick_binary *binary;
    const char *path;
    bytes whole;
} opening;

static void find_fatbins(void *context) {
    opening *job = context;
    arena *memory = &job->binary->memory;
    if (job->path) arena_check(memory, map_file(job->binary, job->path, true, &job->whole));
    const origin where = {job->binary, job->whole.data, "", ""};
    // A search of a zip file would find what it stores uncompressed, and silently miss the rest.
    if (bytes_start_with(job->whole, "PK\3\4"))
        arena_raise(memory, WICK_UNSUPPORTED, "is a zip file, such as a wheel: unpack it first");
    if (is_archive(job->whole))
        read_archive(&where, job->whole, job->path);
    else if (!read_plain_file(&where, job->whole))
        arena_raise(memory, WICK_MALFORMED,
                    "offset 0x0: it is no ELF file, archive, fatbin, cubin or PTX");
}

static wick_status open_binary(opening job, wick_binary **out_binary) {
    if (!out_binary || (!job.path && !job.whole.data))
        return FAIL(WICK_INVALID, "an argument is NULL");
    *out_binary = NULL;
    job.binary = calloc(1, sizeof *job.binary);
    if (!job.binary) return FAIL_NO_MEMORY();
    const wick_status status = arena_try(&job.binary->memory, find_fatbins, &job);
    if (status != WICK_OK && job.path) status_add_context("%s", job.path);
    if (status != WICK_OK) wick_binary_close(job.binary);
    *out_binary = status == WICK_OK ? job.binary : NULL;
    return status;
}

wick_status wick_binary_open(const char *path, wick_binary **out_binary) {
    return open_binary((opening){.path = path}, out_binary);
}

wick_status wick_binary_from_memory(const void *data, size_t size, wick_binary **out_binary) {
    return open_binary((opening){.whole = {data, size}}, out_binary);
}

void wick_binary_close(wick_binary *binary) {
    if (!binary) return;
    for (size_t i = 0; i < binary->mapping_count; i++)
        if (binary->mappings[i].size)
            munmap((void *)binary->mappings[i].data, binary->mappings[i].size);
    arena_release(&binary->memory);
    free(binary);
}

const wick_fatbin *wick_binary_fatbin(const wick_binary *binary, size_t index) {
    return binary && index < binary->fatbin_count ? binary->fatbins[index] : NULL;
}

const char *wick_binary_fault(const wick_binary *binary, size_t index) {
    return binary && index < binary->fault_count ? binary->faults[index] : NULL;
}

// Unpacking an entry, and reading its kernels.
#include "fatbin/binary.h"
#include "fatbin/kernels.h"

#include <inttypes.h>
#include <lz4.h>
#include <stdlib.h>
#include <zstd.h>

static wick_status with_place(wick_status status, const wick_entry *entry) {
    const char *member = entry->fatbin->member;
    if (status != WICK_OK)
        status_add_context("%.256s%soffset 0x%" PRIx64 ": entry %zu of fatbin %zu", member,
                           *member ? ": " : "", entry->offset, entry->index, entry->fatbin->index);
    return status;
}

static wick_status unpack(const wick_entry *entry, void *out) {
    const uint64_t packed_size = ((const stored_entry *)entry)->packed_size;
    int64_t made = (int64_t)entry->size;
    if (entry->packing == WICK_PACKING_ZSTD) {
        const size_t result = ZSTD_decompress(out, entry->size, entry->payload, packed_size);
        if (ZSTD_isError(result))
            return FAIL(WICK_MALFORMED, "zstd: %s", ZSTD_getErrorName(result));
        made = (int64_t)result;
    } else if (entry->packing == WICK_PACKING_LZ4) {
        made = packed_size > INT32_MAX
                   ? -1
                   : LZ4_decompress_safe(entry->payload, out, (int)packed_size, (int)entry->size);
        if (made < 0)
            return FAIL(WICK_MALFORMED, "its LZ4 data is damaged, or longer than it claims");
    } else {
        memcpy(out, entry->payload, entry->size);
    }
    if ((uint64_t)made == entry->size) return WICK_OK;
    return FAIL(WICK_MALFORMED, "it unpacks to %" PRId64 " bytes, but claims %" PRIu64, made,
                entry->size);
}

wick_status wick_entry_unpack(const wick_entry *entry, void *out) {
    if (!entry || !out) return FAIL(WICK_INVALID, "an argument is NULL");
    return with_place(unpack(entry, out), entry);
}

typedef struct reading {
    wick_kernels *kernels;
    const wick_entry *entry;
    const void *unpacked;
    int gpu;
} reading;

static void read_kernels(void *context) {
    const reading *job = context;
    const bytes whole = {job->unpacked, job->entry->size};
    if (job->entry->kind == WICK_ENTRY_ELF)
        read_cubin(job->kernels, whole);
    else
        read_ptx(job->kernels, whole, job->gpu ? job->gpu : job->entry->target.sm);
}

static wick_status unpack_and_read(reading job) {
    const wick_entry *entry = job.entry;
    if (!wick_entry_is_readable(entry)) return WICK_OK;
    if (!job.unpacked && entry->packing == WICK_PACKING_NONE) job.unpacked = entry->payload;
    if (job.unpacked || entry->packing == WICK_PACKING_NONE)
        return arena_try(&job.kernels->memory, read_kernels, &job);
    void *own = malloc(entry->size + 1);
    wick_status status = own ? unpack(entry, own) : FAIL_NO_MEMORY();
    job.unpacked = own;
    if (status == WICK_OK) status = arena_try(&job.kernels->memory, read_kernels, &job);
    free(own);
    return status;
}

bool wick_entry_is_readable(const wick_entry *entry) {
    return entry && entry->packing != WICK_PACKING_OBFUSCATED &&
           (entry->kind == WICK_ENTRY_ELF || entry->kind == WICK_ENTRY_PTX ||
            entry->kind == WICK_ENTRY_RELOCATABLE_PTX);
}

wick_status wick_entry_kernels(const wick_entry *entry, const void *unpacked, int gpu,
                               wick_kernels **out_kernels) {
    if (!entry || !out_kernels) return FAIL(WICK_INVALID, "an argument is NULL");
    wick_kernels *kernels = calloc(1, sizeof *kernels);
    const wick_status status =
        kernels ? unpack_and_read((reading){kernels, entry, unpacked, gpu}) : FAIL_NO_MEMORY();
    if (status != WICK_OK) wick_kernels_destroy(kernels);
    *out_kernels = status == WICK_OK ? kernels : NULL;
    return with_place(status, entry);
}

const wick_kernel *wick_kernels_get(const wick_kernels *kernels, size_t index) {
    return kernels && index < kernels->count ? &kernels->items[index] : NULL;
}

void wick_kernels_destroy(wick_kernels *kernels) {
    if (kernels) arena_release(&kernels->memory);
    free(kernels);
}

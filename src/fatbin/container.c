// A fatbin's headers: reading them, and writing a fatbin of chosen entries.
#include "fatbin/binary.h"
#include "fatbin/kernels.h"
#include "support/base/numbers.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

typedef struct container_header {
    char magic[CONTAINER_MAGIC_SIZE]; // Its last four bytes are the version and this header's size.
    uint64_t entries_size;
} container_header;

// The payload follows at `header_size`. Offsets count from the start of this header.
typedef struct entry_header {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t padded_size;
    uint32_t packed_size, options_offset;
    uint16_t code_minor, code_major;
    uint32_t sm, source_offset, source_length;
    uint64_t flags, obfuscation, unpacked_size;
} entry_header;

static_assert(sizeof(entry_header) == 64, "it is as the file has it");

enum {
    ENTRY_VERSION = 0x0101,
    FLAGS_64_BIT_LINUX = 0x11,
    FLAG_LZ4 = 0x2000,
    FLAG_ZSTD = 0x8000,
    FLAG_OBFUSCATED = 0x10000,
    FLAG_SUFFIX_A = 0x100000,
    FLAG_SUFFIX_F = 0x200000,
    OPTIONS_RECORD_SIZE = 8,
    LONGEST_SOURCE_NAME = 4096,
};

// Zeroed if it is cut off.
static entry_header header_at(bytes rest) {
    entry_header header = {0};
    if (rest.size >= sizeof header) memcpy(&header, rest.data, sizeof header);
    return header;
}

static bool is_sensible(const entry_header *header) {
    return header->header_size >= sizeof *header && header->header_size % 8 == 0;
}

bool is_likely_container(bytes rest) {
    const entry_header first = header_at(bytes_from(rest, sizeof(container_header)));
    return first.version == ENTRY_VERSION && is_sensible(&first) &&
           bytes_number(rest, CONTAINER_MAGIC_SIZE, sizeof(uint64_t)) >= sizeof first;
}

static wick_packing packing_of(uint64_t flags) {
    return flags & FLAG_OBFUSCATED ? WICK_PACKING_OBFUSCATED
           : flags & FLAG_ZSTD     ? WICK_PACKING_ZSTD
           : flags & FLAG_LZ4      ? WICK_PACKING_LZ4
                                   : WICK_PACKING_NONE;
}

// `whole` is all there. An entry with false sizes is left out, but the next can still be found.
static void read_entry(const origin *where, wick_fatbin *fatbin, bytes whole) {
    const entry_header header = header_at(whole);
    const wick_packing packing = packing_of(header.flags);
    const bool is_packed = packing == WICK_PACKING_LZ4 || packing == WICK_PACKING_ZSTD;
    const uint64_t size = is_packed ? header.unpacked_size : header.padded_size;
    if (size > WICK_ENTRY_MAX_SIZE)
        return add_fault(where, whole.data,
                         "an entry claims %" PRIu64 " bytes, and may have at most 1 GiB", size);
    if (is_packed && header.packed_size > header.padded_size)
        return add_fault(where, whole.data,
                         "an entry claims %" PRIu32 " packed bytes, but has %" PRIu64,
                         header.packed_size, header.padded_size);

    stored_entry *made = add_entry(where, fatbin, whole.data);
    made->whole = whole;
    made->packed_size = is_packed ? header.packed_size : size;
    wick_entry *entry = &made->entry;
    entry->kind = header.kind;
    entry->target.sm = (int)min_i64(header.sm, INT32_MAX);
    entry->target.suffix = header.flags & FLAG_SUFFIX_A   ? 'a'
                           : header.flags & FLAG_SUFFIX_F ? 'f'
                                                          : '\0';
    entry->packing = packing;
    entry->stored_size = whole.size;
    entry->size = size;
    entry->payload = whole.data + header.header_size;
    const bytes source = bytes_part(bytes_part(whole, 0, header.header_size), header.source_offset,
                                    min_i64(header.source_length, LONGEST_SOURCE_NAME));
    if (header.source_offset && source.size)
        entry->source =
            arena_string(&where->binary->memory, (const char *)source.data, source.size);
}

uint64_t read_container(const origin *where, bytes rest) {
    if (rest.size < sizeof(container_header)) {
        add_fault(where, rest.data, "a fatbin's header is cut off");
        return rest.size;
    }
    const uint64_t claimed = bytes_number(rest, CONTAINER_MAGIC_SIZE, sizeof claimed);
    bytes entries = bytes_part(rest, sizeof(container_header), claimed);
    const bool is_cut_off = entries.size < claimed;
    wick_fatbin *fatbin = add_fatbin(where, bytes_part(rest, 0, sizeof(container_header)));
    while (entries.size > 0) {
        const entry_header header = header_at(entries);
        if (!is_sensible(&header) || !bytes_hold(entries, header.header_size, header.padded_size))
            break;
        const uint64_t size = header.header_size + header.padded_size;
        read_entry(where, fatbin, bytes_part(entries, 0, size));
        entries = bytes_from(entries, size);
        fatbin->size += size;
    }
    if (is_cut_off)
        add_fault(where, entries.data,
                  "fatbin %zu is cut off: it claims %" PRIu64 " bytes of entries", fatbin->index,
                  claimed);
    else if (entries.size > 0)
        add_fault(where, entries.data, "the sizes of an entry do not fit fatbin %zu",
                  fatbin->index);
    return fatbin->size;
}

// ---- Writing ----

// PTX must have a record of its compiler's options: their offset and length, then the text.
static uint32_t made_header_size(const wick_entry *entry) {
    return sizeof(entry_header) + (entry->kind == WICK_ENTRY_PTX ? 2 * OPTIONS_RECORD_SIZE : 0);
}

// The driver finds the end of PTX by a zero byte.
static uint64_t written_size(const wick_entry *entry) {
    if (!entry->fatbin->is_bare) return entry->stored_size;
    return made_header_size(entry) +
           round_up((int64_t)entry->size + (entry->kind == WICK_ENTRY_PTX), 8);
}

static void write_entry(uint8_t *to, const wick_entry *entry) {
    if (!entry->fatbin->is_bare) {
        memcpy(to, ((const stored_entry *)entry)->whole.data, entry->stored_size);
        return;
    }
    const char suffix = entry->target.suffix;
    entry_header header = {.kind = entry->kind,
                           .version = ENTRY_VERSION,
                           .header_size = made_header_size(entry),
                           .padded_size = written_size(entry) - made_header_size(entry),
                           .sm = entry->target.sm,
                           .flags = FLAGS_64_BIT_LINUX | (suffix == 'a'   ? FLAG_SUFFIX_A
                                                          : suffix == 'f' ? FLAG_SUFFIX_F
                                                                          : 0)};
    const bytes payload = {entry->payload, entry->size};
    const code_version version =
        entry->kind == WICK_ENTRY_PTX ? ptx_version(payload) : cubin_version(payload);
    header.code_major = version.major;
    header.code_minor = version.minor;
    if (entry->kind == WICK_ENTRY_PTX) {
        header.options_offset = sizeof header;
        memcpy(to + sizeof header, &(uint32_t){sizeof header + OPTIONS_RECORD_SIZE},
               sizeof(uint32_t));
    }
    memcpy(to, &header, sizeof header);
    memcpy(to + header.header_size, payload.data, payload.size);
}

wick_status wick_fatbin_write(const wick_entry *const *entries, size_t count, void **out_data,
                              size_t *out_size) {
    if (!out_data || !out_size || (count && !entries))
        return FAIL(WICK_INVALID, "an argument is NULL");
    container_header header = {.entries_size = 0};
    memcpy(header.magic, CONTAINER_MAGIC, sizeof header.magic);
    for (size_t i = 0; i < count; i++) {
        if (!entries[i]) return FAIL(WICK_INVALID, "entry %zu is NULL", i);
        header.entries_size += written_size(entries[i]);
    }
    *out_size = sizeof header + header.entries_size;
    *out_data = calloc(1, *out_size);
    if (!*out_data) return FAIL_NO_MEMORY();
    uint8_t *next = mempcpy(*out_data, &header, sizeof header);
    for (size_t i = 0; i < count; i++) {
        write_entry(next, entries[i]);
        next += written_size(entries[i]);
    }
    return WICK_OK;
}

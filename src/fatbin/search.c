// Finding fatbins by their magic number. They are mostly in two sections, but libraries keep more
// among their data, and a file that is cut off has lost its table of sections.
#include "fatbin/binary.h"
#include "fatbin/elf_file.h"
#include "support/base/numbers.h"
#include "support/base/pool.h"
#include "support/base/words.h"

#include <stdlib.h>

enum { CHUNK_BYTES = 2 << 20 };

typedef uint8_t vector __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint64_t word_pair __attribute__((vector_size(16)));

static bool has_magic(bytes stretch, uint64_t at) {
    return bytes_hold(stretch, at, CONTAINER_MAGIC_SIZE) &&
           memcmp(stretch.data + at, CONTAINER_MAGIC, CONTAINER_MAGIC_SIZE) == 0;
}

// Where the first magic number from `at` up to `end` starts, or else `end`. Its rarest two bytes
// are looked for a vector at a time, which is several times as fast as memmem.
static uint64_t find_magic(bytes stretch, uint64_t at, uint64_t end) {
    while (at < end) {
        for (; at + sizeof(vector) + 3 <= end; at += sizeof(vector)) {
            const uint8_t *here = stretch.data + at;
            const word_pair found = (word_pair)((*(const vector *)(here + 1) == 0xed) &
                                                (*(const vector *)(here + 3) == 0xba));
            if (found[0] | found[1]) break;
        }
        for (size_t i = 0; i < sizeof(vector) && at < end; i++, at++)
            if (has_magic(stretch, at)) return at;
    }
    return end;
}

typedef struct magic_search {
    bytes stretch;
    uint64_t *firsts; // By chunk: its first magic number, or its end.
} magic_search;

static uint64_t chunk_end(const magic_search *all, uint64_t chunk) {
    return min_i64((int64_t)(chunk + 1) * CHUNK_BYTES, (int64_t)all->stretch.size);
}

static void search_chunk(void *context, size_t chunk) {
    const magic_search *all = context;
    all->firsts[chunk] = find_magic(all->stretch, chunk * CHUNK_BYTES, chunk_end(all, chunk));
}

// Most chunks have no magic number, so all threads first look for each chunk's first one.
static void search_among_data(const origin *where, bytes stretch) {
    const size_t chunks = divide_up((int64_t)stretch.size, CHUNK_BYTES);
    magic_search all = {stretch, ARENA_NEW(&where->binary->memory, uint64_t, chunks)};
    pool_run(search_chunk, &all, chunks);
    for (uint64_t at = 0; at < stretch.size;) {
        const uint64_t chunk = at / CHUNK_BYTES, end = chunk_end(&all, chunk);
        at = at <= all.firsts[chunk] ? all.firsts[chunk] : find_magic(stretch, at, end);
        if (at == end) continue;
        const bytes rest = bytes_from(stretch, at);
        at += is_likely_container(rest) ? read_container(where, rest) : 1;
    }
}

void search_bytes(const origin *where, bytes stretch, bool only_fatbins) {
    const size_t faults = where->binary->fault_count;
    while (only_fatbins && stretch.size > 0 && where->binary->fault_count == faults) {
        if (has_magic(stretch, 0))
            stretch = bytes_from(stretch, read_container(where, stretch));
        else if (stretch.data[0] == 0)
            stretch = bytes_from(stretch, 1);
        else
            add_fault(where, stretch.data, "a fatbin should start here");
    }
    // After a fault, too: the fatbins that follow may be sound.
    search_among_data(where, stretch);
}

// ---- ELF files ----

static int compare_offsets(const void *left, const void *right) {
    const Elf64_Shdr *a = left, *b = right;
    return a->sh_offset != b->sh_offset ? (a->sh_offset > b->sh_offset ? 1 : -1)
                                        : (a->sh_size < b->sh_size) - (a->sh_size > b->sh_size);
}

static bool may_hold_fatbins(const elf_file *file, const Elf64_Shdr *section) {
    return section->sh_type == SHT_PROGBITS && section->sh_size > 0 &&
           !elf_name_starts_with(file, section, ".debug_");
}

// Linking leaves the relocatable code in place, beside what was made of it.
static void mark_superseded(const wick_binary *binary, size_t first) {
    bool is_linked = false;
    for (size_t i = first; i < binary->fatbin_count; i++)
        is_linked |= strcmp(binary->fatbins[i]->section, ".nv_fatbin") == 0;
    for (size_t i = first; i < binary->fatbin_count && is_linked; i++)
        binary->fatbins[i]->is_superseded =
            strcmp(binary->fatbins[i]->section, "__nv_relfatbin") == 0;
}

void search_elf(const origin *where, bytes whole) {
    elf_file file;
    if (elf_open(&file, whole) != WICK_OK)
        add_fault(where, whole.data, "an ELF file: %s", wick_error_message());
    if (file.section_count == 0) return search_bytes(where, whole, false);

    Elf64_Shdr *sections = NULL;
    size_t count = 0;
    for (size_t i = 0; i < file.section_count; i++) {
        const Elf64_Shdr section = elf_section(&file, i);
        if (may_hold_fatbins(&file, &section))
            *ARENA_PUSH(&where->binary->memory, sections, count) = section;
    }
    if (count > 1) qsort(sections, count, sizeof *sections, compare_offsets);
    const size_t first = where->binary->fatbin_count;
    // No byte is searched twice, however the sections overlap.
    const uint8_t *searched = whole.data;
    for (const Elf64_Shdr *section = sections; count > 0 && section < sections + count; section++) {
        const char *name = elf_string(file.names, section->sh_name);
        const bytes contents = elf_contents(&file, section);
        origin inside = *where;
        inside.section = name ? name : "";
        if (contents.size < section->sh_size)
            add_fault(where, contents.data, "the section '%.64s' runs past the end of the file",
                      inside.section);
        const bytes unsearched =
            bytes_from(contents, searched > contents.data ? searched - contents.data : 0);
        search_bytes(&inside, unsearched,
                     is_one_of(inside.section, ".nv_fatbin __nv_relfatbin") &&
                         unsearched.size == contents.size);
        if (unsearched.size > 0) searched = unsearched.data + unsearched.size;
    }
    mark_superseded(where->binary, first);
}

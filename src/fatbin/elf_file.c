#include "fatbin/elf_file.h"

#include <inttypes.h>

enum { LONGEST_NAME = 1 << 16 };

bool elf_starts(bytes whole) {
    return bytes_start_with(whole, ELFMAG "\2\1");
}

wick_status elf_open(elf_file *out, bytes whole) {
    *out = (elf_file){.whole = whole, .names = {whole.data, 0}};
    if (!elf_starts(whole) || whole.size < sizeof out->header)
        return FAIL(WICK_MALFORMED, "there is no whole ELF header");
    const Elf64_Ehdr *header = memcpy(&out->header, whole.data, sizeof *header);
    if (header->e_shoff == 0) return WICK_OK;

    // Numbers too large for the header are in the first section's.
    out->table = bytes_from(whole, header->e_shoff);
    out->section_count = out->table.size / sizeof(Elf64_Shdr);
    const Elf64_Shdr first = elf_section(out, 0);
    const uint64_t count = header->e_shnum ? header->e_shnum : first.sh_size;
    if (header->e_shentsize != sizeof first || count > out->section_count || count == 0) {
        out->section_count = 0;
        return FAIL(WICK_MALFORMED,
                    "its table of sections, at 0x%" PRIx64 " in it, is cut off or out of range",
                    header->e_shoff);
    }
    out->section_count = count;
    const Elf64_Shdr names =
        elf_section(out, header->e_shstrndx == SHN_XINDEX ? first.sh_link : header->e_shstrndx);
    out->names = elf_contents(out, &names);
    return WICK_OK;
}

Elf64_Shdr elf_section(const elf_file *file, size_t index) {
    Elf64_Shdr section = {0};
    if (index < file->section_count)
        memcpy(&section, file->table.data + index * sizeof section, sizeof section);
    return section;
}

bytes elf_contents(const elf_file *file, const Elf64_Shdr *section) {
    return bytes_part(file->whole, section->sh_offset, section->sh_size);
}

const char *elf_string(bytes table, uint64_t offset) {
    const bytes rest = bytes_part(table, offset, LONGEST_NAME);
    return memchr(rest.data, '\0', rest.size) ? (const char *)rest.data : NULL;
}

bool elf_name_starts_with(const elf_file *file, const Elf64_Shdr *section, const char *prefix) {
    return bytes_start_with(bytes_from(file->names, section->sh_name), prefix);
}

// The sections of a 64-bit little-endian ELF file: a host's, or a cubin.
#pragma once

#include "fatbin/bytes.h"
#include "support/base/status.h"

#include <elf.h>

enum { ELF_MACHINE_CUDA = 190 };

typedef struct elf_file {
    bytes whole, table, names;
    Elf64_Ehdr header;
    size_t section_count;
} elf_file;

bool elf_starts(bytes whole);
// The header is read even if this fails, as it does when the table of sections is not all there.
wick_status elf_open(elf_file *out, bytes whole);
Elf64_Shdr elf_section(const elf_file *file, size_t index); // Zeroed past the last.
// As far as the file goes.
bytes elf_contents(const elf_file *file, const Elf64_Shdr *section);
// The string at `offset` of a string table. NULL if it does not end there, or is absurdly long.
const char *elf_string(bytes table, uint64_t offset);
bool elf_name_starts_with(const elf_file *file, const Elf64_Shdr *section, const char *prefix);

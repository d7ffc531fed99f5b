#include "fatbin/image.h"

#include "fatbin/binary.h"
#include "support/base/numbers.h"

#include <elf.h>

#define WRAPPER_MAGIC "\xb1\x43\x62\x46"

enum { MAGIC_SIZE = 4, WRAPPED_AT = 8 };

// Not by memcmp, since the image may be text that is shorter than the magic number.
static bool starts_with(const void *image, const char *magic) {
    return strncmp(image, magic, MAGIC_SIZE) == 0;
}

const void *image_unwrap(const void *image) {
    if (starts_with(image, WRAPPER_MAGIC))
        memcpy(&image, (const char *)image + WRAPPED_AT, sizeof image);
    return image;
}

static size_t cubin_size(const char *start) {
    Elf64_Ehdr header;
    memcpy(&header, start, sizeof header);
    Elf64_Shdr section = {0};
    if (header.e_shoff) memcpy(&section, start + header.e_shoff, sizeof section);
    const size_t count = header.e_shnum ? header.e_shnum : section.sh_size;
    int64_t end = max_i64((int64_t)(header.e_shoff + count * sizeof section),
                          (int64_t)header.e_phoff + header.e_phnum * header.e_phentsize);
    // NVIDIA has kinds of section that take no room, so only those with code or data count.
    for (size_t i = 0; i < count; i++) {
        memcpy(&section, start + header.e_shoff + i * sizeof section, sizeof section);
        if (section.sh_type == SHT_PROGBITS)
            end = max_i64(end, (int64_t)(section.sh_offset + section.sh_size));
    }
    return end;
}

size_t image_size(const void *image) {
    if (starts_with(image, ELFMAG)) return cubin_size(image);
    if (!starts_with(image, CONTAINER_MAGIC)) return strlen(image) + 1;
    uint64_t entries;
    memcpy(&entries, (const char *)image + CONTAINER_MAGIC_SIZE, sizeof entries);
    return CONTAINER_MAGIC_SIZE + sizeof entries + entries;
}

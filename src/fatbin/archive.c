// Static libraries: GNU's, plain and thin, and BSD's.
#include "fatbin/binary.h"

#include <ar.h>
#include <limits.h>
#include <stdio.h>

#define THIN_MAGIC "!<thin>\n"

enum { LONGEST_MEMBER_NAME = 1024 };

bool is_archive(bytes whole) {
    return bytes_start_with(whole, ARMAG) || bytes_start_with(whole, THIN_MAGIC);
}

// Decimal digits, then blanks. Gives UINT64_MAX for anything else.
static uint64_t number_in(const char *field, size_t width) {
    uint64_t number = 0;
    size_t at = 0;
    for (; at < width && field[at] >= '0' && field[at] <= '9'; at++)
        number = 10 * number + (field[at] - '0');
    return at > 0 && (at == width || field[at] == ' ') ? number : UINT64_MAX;
}

static const char *name_from(arena *memory, bytes spelling) {
    size_t length = 0;
    while (length < spelling.size && length < LONGEST_MEMBER_NAME && spelling.data[length] &&
           spelling.data[length] != '\n')
        length++;
    while (length > 0 && strchr("/ ", spelling.data[length - 1])) length--;
    return arena_string(memory, (const char *)spelling.data, length);
}

// BSD puts a long name before the contents, and GNU in a member of its own.
static const char *name_of(arena *memory, const struct ar_hdr *header, bytes long_names,
                           bytes *contents) {
    const bytes own = {(const uint8_t *)header->ar_name, sizeof header->ar_name};
    if (own.data[0] == '/')
        return name_from(memory,
                         bytes_from(long_names, number_in(header->ar_name + 1, own.size - 1)));
    if (!bytes_start_with(own, "#1/")) return name_from(memory, own);
    const bytes spelling = bytes_part(*contents, 0, number_in(header->ar_name + 3, own.size - 3));
    *contents = bytes_from(*contents, spelling.size);
    return name_from(memory, spelling);
}

static void read_thin_member(origin member, const uint8_t *header, const char *archive_path) {
    if (!archive_path)
        return add_fault(&member, header, "a thin archive is read only from its file");
    const char *last_slash = strrchr(archive_path, '/');
    const int folder =
        member.member[0] == '/' || !last_slash ? 0 : (int)(last_slash + 1 - archive_path);
    char path[PATH_MAX + LONGEST_MEMBER_NAME];
    snprintf(path, sizeof path, "%.*s%s", folder, archive_path, member.member);
    bytes contents;
    if (map_file(member.binary, path, false, &contents) != WICK_OK)
        return add_fault(&member, header, "%s", wick_error_message());
    member.file_start = contents.data;
    read_plain_file(&member, contents);
}

void read_archive(const origin *where, bytes whole, const char *path) {
    const bool is_thin = bytes_start_with(whole, THIN_MAGIC);
    bytes long_names = {whole.data, 0};
    for (bytes rest = bytes_from(whole, SARMAG); rest.size > 0;) {
        const struct ar_hdr *header = (const struct ar_hdr *)rest.data;
        const uint64_t size = rest.size < sizeof *header || memcmp(header->ar_fmag, ARFMAG, 2) != 0
                                  ? UINT64_MAX
                                  : number_in(header->ar_size, sizeof header->ar_size);
        if (size == UINT64_MAX) {
            add_fault(where, rest.data, "the header of an archive's member is cut off or damaged");
            return search_bytes(where, rest, false);
        }
        // The tables of symbols and of long names are there even in a thin archive.
        const bool is_table =
            header->ar_name[0] == '/' && (header->ar_name[1] < '0' || header->ar_name[1] > '9');
        const uint64_t stored = is_thin && !is_table ? 0 : size;
        bytes contents = bytes_part(rest, sizeof *header, stored);
        if (contents.size < stored) add_fault(where, rest.data, "an archive's member is cut off");
        if (is_table && header->ar_name[1] == '/') long_names = contents;
        if (!is_table) {
            origin member = *where;
            member.member = name_of(&where->binary->memory, header, long_names, &contents);
            if (is_thin)
                read_thin_member(member, rest.data, path);
            else
                read_plain_file(&member, contents);
        }
        rest = bytes_from(rest, sizeof *header + stored + stored % 2);
    }
}

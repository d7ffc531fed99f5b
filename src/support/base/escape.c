#include "support/base/escape.h"

// Copies up to the first byte that needs escaping, and gives its address.
static const unsigned char *add_plain(text *out, const unsigned char *at, int quote) {
    size_t plain = 0;
    while (at[plain] >= ' ' && at[plain] <= '~' && at[plain] != '\\' && at[plain] != quote) plain++;
    text_append(out, (const char *)at, plain);
    return at + plain;
}

void add_shown(text *out, const char *string) {
    for (const unsigned char *at = (const unsigned char *)string; *(at = add_plain(out, at, 0));)
        text_print(out, "\\x%02x", *at++);
}

static uint32_t take_character(const unsigned char **at) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char lead = *(*at)++;
    const int more = lead >= 0xf8 ? 0 : lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : lead >= 0xc0;
    uint32_t code = lead & (0x3f >> more);
    for (int i = 0; i < more; i++) {
        if (((*at)[i] & 0xc0) != 0x80) return lead;
        code = code << 6 | ((*at)[i] & 0x3f);
    }
    if (!more || code < least[more] || code > 0x10ffff || code >> 11 == 0xd800 >> 11) return lead;
    *at += more;
    return code;
}

void add_quoted(text *out, const char *string) {
    text_append(out, "\"", 1);
    for (const unsigned char *at = (const unsigned char *)string;
         *(at = add_plain(out, at, '"'));) {
        const uint32_t code = take_character(&at);
        if (code < 0x10000)
            text_print(out, "\\u%04x", code);
        else
            text_print(out, "\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10),
                       0xdc00 + (code & 0x3ff));
    }
    text_append(out, "\"", 1);
}

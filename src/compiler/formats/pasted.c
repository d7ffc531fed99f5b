#include "compiler/formats/pasted.h"

#include "support/base/numbers.h"

// Each replacement is no longer than the UTF-8 that it replaces.
static const struct {
    uint32_t first, last;
    const char *ascii;
} lookalikes[] = {
    {0x0085, 0x0085, "\n"},  // Next line
    {0x00a0, 0x00a0, " "},   // No-break space
    {0x00ad, 0x00ad, ""},    // Soft hyphen
    {0x00b7, 0x00b7, "*"},   // Middle dot
    {0x00d7, 0x00d7, "*"},   // Multiplication sign
    {0x00f7, 0x00f7, "/"},   // Division sign
    {0x02dc, 0x02dc, "~"},   // Small tilde
    {0x2000, 0x200a, " "},   // Spaces of set widths
    {0x200b, 0x200f, ""},    // Zero-width characters and direction marks
    {0x2010, 0x2013, "-"},   // Hyphens and the en dash. An em dash may have been "--".
    {0x2018, 0x201b, "'"},   // Quotes
    {0x201c, 0x201f, "\""},  // Double quotes
    {0x2026, 0x2026, "..."}, // Ellipsis
    {0x2028, 0x2029, "\n"},  // Line and paragraph separators
    {0x202a, 0x202c, ""},    // Embeddings of a direction
    {0x202f, 0x202f, " "},   // Narrow no-break space
    {0x2044, 0x2044, "/"},   // Fraction slash
    {0x205f, 0x205f, " "},   // Mathematical space
    {0x2060, 0x2061, ""},    // Word joiner, and function application
    {0x2062, 0x2062, "*"},   // Invisible times
    {0x2066, 0x2069, ""},    // Isolates of a direction
    {0x2212, 0x2212, "-"},   // Minus sign
    {0x2215, 0x2215, "/"},   // Division slash
    {0x2217, 0x2217, "*"},   // Asterisk operator
    {0x2219, 0x2219, "*"},   // Bullet operator
    {0x221e, 0x221e, "inf"}, // Infinity
    {0x2260, 0x2260, "!="},  // Not equal
    {0x2264, 0x2264, "<="},  // Less or equal
    {0x2265, 0x2265, ">="},  // Greater or equal
    {0x22c5, 0x22c5, "*"},   // Dot operator
    {0x3000, 0x3000, " "},   // Ideographic space
    {0xfe0e, 0xfe0f, ""},    // Variation selectors
    {0xfeff, 0xfeff, ""},    // Byte-order mark
    {0xfb00, 0xfb00, "ff"},  // Ligatures, as in a PDF's "float"
    {0xfb01, 0xfb01, "fi"},  {0xfb02, 0xfb02, "fl"},
};

// What an East Asian keyboard types for '!' to '~'.
enum { FULL_WIDTH_FIRST = 0xff01, FULL_WIDTH_LAST = 0xff5e };

size_t pasted_decode(const char *at, size_t available, uint32_t *out_code) {
    const uint8_t lead = *at;
    const size_t length = lead >= 0xf5   ? 0
                          : lead >= 0xf0 ? 4
                          : lead >= 0xe0 ? 3
                          : lead >= 0xc2 ? 2
                                         : 0;
    if (length == 0 || length > available) return 0;
    *out_code = lead & 0x7f >> length;
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80) return 0;
        *out_code = *out_code << 6 | (at[i] & 0x3f);
    }
    return length;
}

static const char *ascii_for(uint32_t code) {
    for (size_t i = 0; i < COUNT_OF(lookalikes); i++)
        if (code >= lookalikes[i].first && code <= lookalikes[i].last) return lookalikes[i].ascii;
    return NULL;
}

size_t pasted_to_ascii(char *data, size_t length) {
    size_t kept = 0;
    for (size_t at = 0; at < length;) {
        uint32_t code = 0;
        const size_t size = pasted_decode(data + at, length - at, &code);
        const char narrow[] = {(char)(code - FULL_WIDTH_FIRST + '!'), '\0'};
        const bool is_full_width = code >= FULL_WIDTH_FIRST && code <= FULL_WIDTH_LAST;
        const char *ascii = size == 0 ? NULL : is_full_width ? narrow : ascii_for(code);
        if (!ascii) {
            data[kept++] = data[at++];
            continue;
        }
        while (*ascii) data[kept++] = *ascii++;
        at += size;
    }
    return kept;
}

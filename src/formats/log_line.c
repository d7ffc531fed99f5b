#include "formats/log_line.h"

#include "base/numbers.h"
#include "formats/scanner.h"

enum { ESCAPE = 0x1b, TIME_STAMP_DIGITS = 8 };

static void strip_decoration(char *line, size_t length) {
    size_t kept = 0;
    for (size_t at = 0; at < length; at++) {
        if (line[at] == ESCAPE && at + 1 < length && (line[at + 1] == '[' || line[at + 1] == '(')) {
            // Parameters, and then the one character that ends the code.
            for (at += 2; at < length && line[at] >= ' ' && line[at] < '@';) at++;
        } else if (length - at >= 3 && memcmp(line + at, "\xef\xbb\xbf", 3) == 0) {
            at += 2;
        } else if (line[at] != '\0') {
            line[kept++] = line[at];
        }
    }
    while (kept > 0 && (line[kept - 1] == ' ' || line[kept - 1] == '\t')) kept--;
    line[kept] = '\0';
}

// Digits, with the punctuation that dates and times have between them.
static const char *skip_number(const char *at, bool *out_is_time) {
    int digits = 0, dots = 0, colons = 0;
    for (; is_digit(*at) || (*at && strchr(":.,/-+T", *at) && is_digit(at[1])); at++) {
        digits += is_digit(*at);
        dots += *at == '.';
        colons += *at == ':' && is_digit(at[2]);
    }
    *out_is_time = dots == 1 || colons > 0 || digits >= TIME_STAMP_DIGITS;
    return at;
}

static bool ends_a_name(const char *prefix, const char *at) {
    if (at > prefix && strchr(":=-_", at[-1])) at--;
    return at > prefix && is_letter(at[-1]);
}

static log_writer writer_of(const char *prefix, const char *end) {
    log_writer writer = {0};
    for (const char *at = prefix, *next; at < end; at = next) {
        bool is_time = false;
        next = is_digit(*at) ? skip_number(at, &is_time) : at + 1;
        if (*at == ' ' || *at == '\t') continue;
        const uint64_t part = is_time ? 0 : hash_bytes(0, at, next - at);
        writer.exact = hash_word(writer.exact, part);
        writer.loose =
            hash_word(writer.loose, is_digit(*at) && !ends_a_name(prefix, at) ? 0 : part);
    }
    return writer;
}

static bool starts_with(const char *at, const char *start) {
    return *at == *start && strncmp(at, start, strlen(start)) == 0;
}

static const char *skip_name(const char *at) {
    while (is_name_part(*at) || *at == '.') at++;
    return at;
}

static log_line_kind kind_at(const char *at) {
    if (*at == '<') {
        if (strcmp(at, "<GRAPH_EXPORT>") == 0) return LINE_OPENS;
        return starts_with(at, "</GRAPH_EXPORT>") ? LINE_CLOSES : LINE_NOISE;
    }
    if (*at == '%') {
        const char *end = skip_name(at + 1);
        const char next = end[*end == ' '];
        return end > at + 1 && next && strchr(":=,)", next) ? LINE_IR : LINE_NOISE;
    }
    if (starts_with(at, "= ")) return starts_with(skip_name(at + 2), "::") ? LINE_IR : LINE_NOISE;
    return starts_with(at, "graph(") || starts_with(at, "return (") ? LINE_IR : LINE_NOISE;
}

log_line log_line_split(char *line, size_t length) {
    strip_decoration(line, length);
    for (const char *at = line; *(at += strcspn(at, "<%=gr")); at++) {
        const log_line_kind kind = kind_at(at);
        if (kind != LINE_NOISE) return (log_line){kind, writer_of(line, at), at, strlen(at)};
    }
    return (log_line){.kind = LINE_NOISE};
}

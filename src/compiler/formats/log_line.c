#include "compiler/formats/log_line.h"

#include "compiler/formats/scanner.h"
#include "support/base/numbers.h"
#include "support/base/words.h"

#define OPENING "<GRAPH_EXPORT>"
#define CLOSING "</GRAPH_EXPORT>"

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

// A number that does not tell writers apart, such as a time stamp, is digested as one NUL. No line
// has a NUL of its own.
static digest digest_prefix(const char *prefix, const char *end, bool is_loose) {
    digest all = {0};
    char kept[256];
    size_t length = 0;
    for (const char *at = prefix, *next; at < end; at = next) {
        bool is_time = false;
        next = is_digit(*at) ? skip_number(at, &is_time) : at + 1;
        if (*at == ' ' || *at == '\t') continue;
        const bool counts = !is_time && !(is_loose && is_digit(*at) && !ends_a_name(prefix, at));
        for (const char *each = at; each < (counts ? next : at + 1); each++) {
            if (length == sizeof kept) {
                all = digest_after(all, kept, length);
                length = 0;
            }
            kept[length++] = counts ? *each : '\0';
        }
    }
    return digest_after(all, kept, length);
}

static log_writer writer_of(const char *prefix, const char *end, const char *logger) {
    log_writer writer = {.exact = digest_prefix(prefix, end, false),
                         .loose = digest_prefix(prefix, end, true),
                         .has_logger = logger && logger < end};
    if (writer.has_logger) writer.logger = digest_of(logger, strcspn(logger, "]"));
    return writer;
}

static const char *skip_name(const char *at) {
    while (is_name_part(*at) || *at == '.') at++;
    return at;
}

static bool starts_ir(const char *at) {
    if (*at == '%') {
        const char *end = skip_name(at + 1);
        const char next = end[*end == ' '];
        return end > at + 1 && next && strchr(":=,)", next);
    }
    if (starts_with(at, "= ")) return starts_with(skip_name(at + 2), "::");
    return starts_with(at, "graph(") || starts_with(at, "return (");
}

// The mark that PyTorch or wick puts on each line, or NULL.
static const char *find_logger(const char *line) {
    static const char *const marks[] = {"[DEBUG ", "[DUMP ", "[UPDATE ", "[wick "};
    for (const char *at = line; (at = strchr(at, '[')); at++)
        for (size_t i = 0; i < COUNT_OF(marks); i++)
            if (starts_with(at, marks[i])) return at;
    return NULL;
}

static const char *find_ir(const char *at) {
    for (; *(at += strcspn(at, "%=gr")); at++)
        if (starts_ir(at)) return at;
    return NULL;
}

// Noise may look like IR too, so a tag wins, and IR is sought only after the logger's mark.
log_line log_line_split(char *line, size_t length) {
    strip_decoration(line, length);
    const char *logger = find_logger(line), *opening = strstr(line, OPENING);
    const char *closing = strstr(line, CLOSING);
    const char *body = opening ? opening : closing ? closing : find_ir(logger ? logger : line);
    if (!body) return (log_line){.kind = LINE_NOISE};
    return (log_line){.kind = opening   ? LINE_OPENS
                              : closing ? LINE_CLOSES
                                        : LINE_IR,
                      .writer = writer_of(line, body, logger),
                      .prefix = line,
                      .body = body,
                      .length = strlen(body),
                      .may_be_prose = opening && opening[strlen(OPENING)]};
}

// ---- Prefixes with noise in them ----

// Of tqdm, Keras, rich, pip and wget.
static bool has_bar(const char *prefix, size_t length) {
    static const char *const signs[] = {
        "%|", "it/s", "s/it", "B/s", "/step", "ETA", "==>", "\b", "\xe2\x94\x81", "\xe2\x96\x88",
    };
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (memmem(prefix, length, signs[i], strlen(signs[i]))) return true;
    return false;
}

void log_prefix_read(const log_line *line, log_prefix *out_prefix) {
    const char *at = line->body - min_i64(line->body - line->prefix, LOG_PREFIX_BYTES);
    out_prefix->length = 0;
    out_prefix->has_bar = has_bar(at, line->body - at);
    for (const char *next; at < line->body; at = next) {
        bool is_time = false;
        next = is_digit(*at) ? skip_number(at, &is_time) : at + 1;
        if (is_time || *at == ' ' || *at == '\t') continue;
        memcpy(out_prefix->text + out_prefix->length, at, next - at);
        out_prefix->length += next - at;
    }
}

size_t log_prefix_shared(const log_prefix *a, const log_prefix *b) {
    const size_t most = min_i64(a->length, b->length);
    size_t start = 0, end = 0;
    while (end < most && a->text[a->length - 1 - end] == b->text[b->length - 1 - end]) end++;
    while (start + end < most && a->text[start] == b->text[start]) start++;
    return start + end;
}

#include "compiler/formats/scanner.h"

#include "compiler/formats/pasted.h"
#include "support/base/decimal.h"
#include "support/base/numbers.h"

#include <stdlib.h>

enum { LONGEST_NUMBER = 512, LONGEST_QUOTE = 24 };

size_t source_tidy(char *data, size_t length) {
    size_t kept = 0;
    length = pasted_to_ascii(data, length);
    for (size_t at = 0;; at++) {
        if (at < length && data[at] != '\n' && data[at] != '\r') {
            data[kept++] = data[at];
            continue;
        }
        while (kept > 0 && (data[kept - 1] == ' ' || data[kept - 1] == '\t')) kept--;
        if (at == length) return kept;
        if (data[at] == '\r' && at + 1 < length && data[at + 1] == '\n') at++;
        data[kept++] = '\n';
    }
}

scanner scanner_start(arena *memory, const source_text *source) {
    if (source->length > SOURCE_MAX_BYTES)
        arena_raise(memory, WICK_LIMIT, "a graph's text is at most %d MB", SOURCE_MAX_BYTES >> 20);
    char *copy = arena_string(memory, source->data, source->length);
    const size_t length = source_tidy(copy, source->length);
    copy[length] = '\0';
    scanner in = {.memory = memory, .source = source, .at = copy, .line_start = copy};
    if (strlen(copy) == length) return in;
    while (*in.at)
        if (!scan_newline(&in)) in.at++;
    scanner_refuse(&in, scanner_place(&in), WICK_MALFORMED, "a NUL byte: this is not UTF-8 text");
}

place scanner_place(const scanner *in) {
    const source_text *source = in->source;
    if (source->line_count == 0)
        return (place){source->lines_before + in->line_index + 1, in->at - in->line_start + 1};
    return (place){source->line_numbers[min_i64(in->line_index, source->line_count - 1)], 0};
}

void scanner_refuse(const scanner *in, place where, wick_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status_set_message_v(format, arguments);
    va_end(arguments);
    const long long line = where.line;
    const char *cause = wick_error_message();
    if (where.column == 0) arena_raise(in->memory, status, "line %lld: %s", line, cause);
    arena_raise(in->memory, status, "line %lld, column %d: %s", line, where.column, cause);
}

void scanner_expected(const scanner *in, const char *what) {
    const place where = scanner_place(in);
    const unsigned char first = *in->at;
    if (first == '\0' || first == '\n')
        scanner_refuse(in, where, WICK_MALFORMED, "expected %s, but the %s ends", what,
                       first ? "line" : "text");
    uint32_t code;
    const int size = (int)pasted_decode(in->at, SIZE_MAX, &code);
    if (size)
        scanner_refuse(in, where, WICK_MALFORMED, "expected %s, but found '%.*s' (U+%04X)", what,
                       size, in->at, code);
    if (first < ' ' || first > '~')
        scanner_refuse(in, where, WICK_MALFORMED,
                       "expected %s, but found the byte 0x%02x, which is not UTF-8 text", what,
                       first);
    int length = 1;
    while (length < LONGEST_QUOTE && is_name_part(in->at[length])) length++;
    scanner_refuse(in, where, WICK_MALFORMED, "expected %s, but found '%.*s'", what, length,
                   in->at);
}

void scanner_enter(scanner *in) {
    if (++in->nesting > SOURCE_MAX_NESTING)
        scanner_refuse(in, scanner_place(in), WICK_LIMIT, "nested more than %d deep",
                       SOURCE_MAX_NESTING);
}

void scanner_leave(scanner *in) {
    in->nesting--;
}

void scan_blanks(scanner *in) {
    while (*in->at == ' ' || *in->at == '\t' || *in->at == '\f') in->at++;
    if (*in->at == '#') in->at = strchrnul(in->at, '\n');
}

bool scan_newline(scanner *in) {
    if (*in->at != '\n') return false;
    in->line_start = ++in->at;
    in->line_index++;
    return true;
}

void scan_blank_lines(scanner *in) {
    do scan_blanks(in);
    while (scan_newline(in));
}

bool scan_symbol(scanner *in, const char *symbol) {
    if (*in->at != *symbol || strncmp(in->at, symbol, strlen(symbol)) != 0) return false;
    in->at += strlen(symbol);
    return true;
}

bool scan_word(scanner *in, const char *word) {
    const char *start = in->at;
    if (scan_symbol(in, word) && !is_name_part(*in->at)) return true;
    in->at = start;
    return false;
}

// In bytes, or 0. Names may have Latin, Greek and Cyrillic letters, as in Python.
static size_t name_part_length(const char *at) {
    uint32_t code;
    const size_t size = pasted_decode(at, SIZE_MAX, &code);
    if (size == 0) return is_name_part(*at);
    return code == 0xb5 || (code >= 0xc0 && code <= 0x24f) || (code >= 0x391 && code <= 0x481)
               ? size
               : 0;
}

const char *scan_name(scanner *in) {
    size_t length = 0;
    for (size_t size; length <= SOURCE_MAX_NAME && (size = name_part_length(in->at + length));)
        length += size;
    return length == 0 || is_digit(*in->at) ? NULL : scanner_take_name(in, length);
}

const char *scanner_take_name(scanner *in, size_t length) {
    if (length > SOURCE_MAX_NAME)
        scanner_refuse(in, scanner_place(in), WICK_LIMIT, "a name has at most %d characters",
                       SOURCE_MAX_NAME);
    in->at += length;
    return arena_string(in->memory, in->at - length, length);
}

// Escapes are kept as written: the strings that operators take are plain words.
const char *scan_string(scanner *in) {
    const char quote = *in->at, *start = in->at + 1, *end = start;
    if (quote != '\'' && quote != '"') return NULL;
    for (; *end != quote; end++) {
        if (*end == '\\') end++;
        if (*end == '\0' || *end == '\n')
            scanner_refuse(in, scanner_place(in), WICK_MALFORMED, "this string is never closed");
    }
    in->at = end + 1;
    return arena_string(in->memory, start, end - start);
}

static int digit_value(char c) {
    return is_digit(c) ? c - '0' : is_letter(c) ? (c | ' ') - 'a' + 10 : INT8_MAX;
}

static const char *skip_digits(const char *at, int base) {
    while (digit_value(*at) < base) at += at[1] == '_' && digit_value(at[2]) < base ? 2 : 1;
    return at;
}

static int base_of(const char *number) {
    if (number[0] != '0') return 10;
    const char letter = (char)(number[1] | ' ');
    const int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    return base != 10 && digit_value(number[2]) < base ? base : 10;
}

static const char *skip_fraction_and_exponent(const char *at) {
    if (*at == '.') at = skip_digits(at + 1, 10);
    if (*at != 'e' && *at != 'E') return at;
    const char *digits = at + (at[1] == '+' || at[1] == '-' ? 2 : 1);
    return is_digit(*digits) ? skip_digits(digits, 10) : at;
}

// `digits` has room for LONGEST_NUMBER characters.
static void copy_without_underscores(const char *start, const char *end, char *digits) {
    for (const char *at = start; at < end; at++)
        if (*at != '_') *digits++ = *at;
    *digits = '\0';
}

const char *scan_large_integer(scanner *in) {
    const char *end = skip_digits(in->at, 10);
    if (is_name_part(*end) || *end == '.' || end - in->at >= LONGEST_NUMBER) return NULL;
    char digits[LONGEST_NUMBER];
    copy_without_underscores(in->at, end, digits);
    if (strtoull(digits, NULL, 10) <= INT64_MAX) return NULL;
    in->at = end;
    return arena_string(in->memory, digits, strlen(digits));
}

bool scan_number(scanner *in, bool negative, wick_scalar *out_number) {
    if (!is_digit(in->at[*in->at == '.'])) return false;
    const int base = base_of(in->at);
    const char *start = in->at + (base == 10 ? 0 : 2), *whole_end = skip_digits(start, base);
    const char *end = base == 10 ? skip_fraction_and_exponent(whole_end) : whole_end;
    const bool imaginary = base == 10 && (*end == 'j' || *end == 'J');
    if (is_name_part(end[imaginary]))
        scanner_refuse(in, scanner_place(in), WICK_MALFORMED, "a number runs into '%c'",
                       end[imaginary]);
    if (end - start >= LONGEST_NUMBER)
        scanner_refuse(in, scanner_place(in), WICK_LIMIT, "a number has fewer than %d characters",
                       LONGEST_NUMBER);

    char digits[LONGEST_NUMBER];
    copy_without_underscores(start, end, digits);
    if (end == whole_end && !imaginary) {
        const uint64_t magnitude = strtoull(digits, NULL, base);
        if (magnitude > (uint64_t)INT64_MAX + negative)
            scanner_refuse(in, scanner_place(in), WICK_LIMIT, "this integer overflows 64 bits");
        *out_number = wick_int((int64_t)(negative ? -magnitude : magnitude)).scalar;
    } else {
        const double value = (negative ? -1 : 1) * decimal_parse(digits, NULL);
        *out_number = imaginary ? (wick_scalar){.kind = WICK_COMPLEX, .imaginary = value}
                                : wick_float(value).scalar;
    }
    in->at = end + imaginary;
    return true;
}

// A cursor over source text, with the words, numbers and strings that formulas and IR share.
// Faults are raised on the arena, with their place. Copy a scanner to look ahead.
#pragma once

#include "support/base/arena.h"
#include "support/base/words.h"

enum { SOURCE_MAX_BYTES = 16 << 20, SOURCE_MAX_NESTING = 200, SOURCE_MAX_NAME = 256 };

typedef struct source_text {
    const char *data;
    size_t length;
    int64_t lines_before;        // Where the text is the latter part of a file.
    const int64_t *line_numbers; // Where it was picked out of a log: one for each line.
    size_t line_count;
} source_text;

typedef struct place {
    int64_t line;
    int column; // 0 in a log, whose lines have lost their prefixes.
} place;

typedef struct scanner {
    arena *memory;
    const source_text *source;
    const char *at, *line_start; // In a tidied copy, which ends with a NUL.
    size_t line_index;
    int nesting;
} scanner;

// Undoes typesetting (pasted.h), drops trailing spaces, and ends lines with '\n'. Returns the new
// length.
size_t source_tidy(char *data, size_t length);

scanner scanner_start(arena *memory, const source_text *source);
place scanner_place(const scanner *in);
_Noreturn void scanner_refuse(const scanner *in, place where, wick_status status,
                              const char *format, ...) PRINTF_LIKE(4);
// "expected WHAT, but found" whatever is at the cursor.
_Noreturn void scanner_expected(const scanner *in, const char *what);

// Each recursive rule calls these, which bounds the stack.
void scanner_enter(scanner *in);
void scanner_leave(scanner *in);

const char *scanner_take_name(scanner *in, size_t length); // Copies it, and moves past it.

void scan_blanks(scanner *in); // Spaces and a comment, up to the end of the line.
bool scan_newline(scanner *in);
void scan_blank_lines(scanner *in);

// These skip nothing, and move only if they find what they are for.
bool scan_symbol(scanner *in, const char *symbol);
bool scan_word(scanner *in, const char *word);
const char *scan_name(scanner *in); // NULL if there is none.
const char *scan_string(scanner *in);
// Python's literals, which have no sign. With `negative`, the least int64 fits too.
bool scan_number(scanner *in, bool negative, wick_scalar *out_number);
// The digits of a decimal integer that int64 cannot hold. NULL if there is none.
const char *scan_large_integer(scanner *in);

static inline bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static inline bool is_name_part(char c) {
    return is_letter(c) || is_digit(c) || c == '_';
}

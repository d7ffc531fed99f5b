// The signatures of PTX's kernels, and where ptxas would put their parameters.
#include "fatbin/kernels.h"
#include "support/base/numbers.h"

#include <stdlib.h>

enum {
    LONGEST_WORD = 1 << 16,
    LARGEST_NUMBER = 1 << 20, // Of a size, a count or an alignment.
    SMALL_PARAMETER_BYTES = 4352,
    OPAQUE_OFFSET = 0xffff, // As a cubin has it, for a texture or a surface.
};

// ---- Words ----

typedef struct scanner {
    const char *start, *at, *end;
    bytes word; // The latest. A symbol or a string is a word too, and it is empty at the end.
} scanner;

static scanner scanner_over(bytes whole) {
    if (bytes_start_with(whole, "\xef\xbb\xbf")) whole = bytes_from(whole, 3);
    const char *start = (const char *)whole.data;
    return (scanner){start, start, start + whole.size, {whole.data, 0}};
}

static const char *past(const scanner *in, const char *from, const char *closing) {
    const char *found = memmem(from, in->end - from, closing, strlen(closing));
    return found ? found + strlen(closing) : in->end;
}

// Gives what follows the comment or string that starts at `at`, or else `at`.
static const char *past_comment_or_string(const scanner *in, const char *at) {
    if (*at == '/' && at + 1 < in->end && (at[1] == '/' || at[1] == '*'))
        return past(in, at + 2, at[1] == '/' ? "\n" : "*/");
    if (*at != '"') return at;
    for (at++; at < in->end && *at != '"' && *at != '\n'; at++)
        at += *at == '\\' && at + 1 < in->end;
    return at + (at < in->end);
}

static bool is_in_word(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '$' || c == '%' || (unsigned char)c >= 0x80;
}

// A dot starts a word, since `.ptr.global.align` needs no blanks. A zero byte ends the text.
static bool advance(scanner *in) {
    while (in->at < in->end && *in->at) {
        const char *after = *in->at == '/' ? past_comment_or_string(in, in->at) : in->at;
        if (after == in->at && (unsigned char)*in->at > ' ') break;
        in->at = after == in->at ? after + 1 : after;
    }
    const char *first = in->at;
    if (first < in->end && *first) {
        in->at = *first == '"' ? past_comment_or_string(in, first) : first + 1;
        if (is_in_word(*first) || *first == '.')
            while (in->at < in->end && is_in_word(*in->at)) in->at++;
    }
    in->word = (bytes){(const uint8_t *)first, in->at - first};
    return in->word.size > 0;
}

static bool is(const scanner *in, const char *word) {
    return in->word.size == strlen(word) && bytes_start_with(in->word, word);
}

// What follows `prefix` in the word, such as 90 in "sm_90a". It is 0 if there are no digits.
static uint32_t number_after(const scanner *in, size_t prefix, char *out_next) {
    char digits[24] = "", *end;
    const bytes rest = bytes_part(in->word, prefix, sizeof digits - 1);
    memcpy(digits, rest.data, rest.size);
    const uint64_t number = strtoull(digits, &end, 0);
    if (out_next) *out_next = *end;
    return number < LARGEST_NUMBER ? number : LARGEST_NUMBER;
}

// Goes to the brace that closes the one just read. Bodies are most of the text, so not by words.
static bool skip_block(scanner *in) {
    static const bool matters[256] = {['{'] = true, ['}'] = true, ['/'] = true, ['"'] = true};
    for (int64_t depth = 1; depth > 0;) {
        while (in->at < in->end && !matters[(uint8_t)*in->at]) in->at++;
        if (in->at == in->end) return false;
        const char *after = past_comment_or_string(in, in->at);
        depth += (*in->at == '{') - (*in->at == '}');
        in->at = after == in->at ? after + 1 : after;
    }
    return true;
}

// ---- The header ----

code_version ptx_version(bytes whole) {
    scanner in = scanner_over(whole);
    if (!advance(&in) || !is(&in, ".version") || !advance(&in)) return (code_version){0};
    const uint16_t major = number_after(&in, 0, NULL);
    advance(&in);
    return (code_version){major, number_after(&in, 1, NULL)};
}

bool ptx_target(bytes whole, wick_target *out) {
    enum { MOST_WORDS_BEFORE = 16 };
    if (ptx_version(whole).major == 0) return false;
    scanner in = scanner_over(whole);
    *out = (wick_target){0};
    for (int i = 0; i < MOST_WORDS_BEFORE && out->sm == 0 && advance(&in); i++) {
        const size_t prefix = bytes_start_with(in.word, "sm_")        ? 3
                              : bytes_start_with(in.word, "compute_") ? 8
                                                                      : 0;
        if (prefix) out->sm = (int)number_after(&in, prefix, &out->suffix);
    }
    if (out->suffix != 'a' && out->suffix != 'f') out->suffix = '\0';
    return true;
}

// ---- Kernels ----

static _Noreturn void refuse(arena *memory, const scanner *in, const char *cause) {
    arena_raise(memory, WICK_MALFORMED, "at 0x%tx in its PTX, %s",
                (const char *)in->word.data - in->start, cause);
}

// The bytes of a type such as .u64, .bf16 or .f16x2, or else 0.
static uint32_t size_of_type(const scanner *in) {
    const size_t letters = bytes_start_with(in->word, ".bf") ? 3 : 2;
    if (in->word.size <= letters || in->word.data[0] != '.' || !strchr("bsuf", in->word.data[1]))
        return 0;
    char next;
    const uint32_t size = number_after(in, letters, &next) / 8;
    return next == 'x' ? 2 * size : size;
}

// Reads up to the next comma or bracket. `offset` holds the alignment, until lay_out replaces it.
static wick_parameter read_parameter(arena *memory, scanner *in) {
    uint64_t element = 0, count = 1, alignment = 1;
    bool is_pointer = false, is_opaque = false;
    for (; !is(in, ",") && !is(in, ")"); advance(in)) {
        if (in->word.size == 0) refuse(memory, in, "a list of parameters is cut off");
        is_pointer |= is(in, ".ptr");
        is_opaque |= is(in, ".texref") || is(in, ".surfref") || is(in, ".samplerref");
        // After .ptr, an alignment is that of what it points to.
        if (is(in, ".align") && advance(in) && !is_pointer)
            alignment = number_after(in, 0, NULL);
        else if (is(in, "[") && advance(in))
            count = min_i64((int64_t)count * number_after(in, 0, NULL), LARGEST_NUMBER);
        else if (is(in, ".v2") || is(in, ".v4"))
            element = number_after(in, 2, NULL);
        else if (size_of_type(in))
            element = min_i64(max_i64((int64_t)element, 1) * size_of_type(in), LARGEST_NUMBER);
    }
    if (is_opaque) return (wick_parameter){0, 0};
    if (element == 0 || alignment == 0 || alignment >= LARGEST_NUMBER ||
        element * count >= LARGEST_NUMBER)
        refuse(memory, in, "a parameter has no sensible type, size or alignment");
    return (wick_parameter){max_i64((int64_t)alignment, (int64_t)element), element * count};
}

// Gives where they end. They are aligned in the constant bank, in which they start at `base`.
static int64_t lay_out(wick_parameter *parameters, size_t count, int64_t base, bool sets_offsets) {
    int64_t end = 0;
    for (wick_parameter *each = parameters; count > 0 && each < parameters + count; each++) {
        const int64_t offset =
            each->offset ? round_up(base + end, each->offset) - base : OPAQUE_OFFSET;
        if (each->offset) end = offset + each->size;
        if (sets_offsets) each->offset = offset;
    }
    return end;
}

static void read_parameters(arena *memory, scanner *in, int gpu, wick_kernel *kernel) {
    wick_parameter *parameters = NULL;
    size_t count = 0;
    while (!is(in, ")") && advance(in) && !is(in, ")")) {
        if (count == MOST_PARAMETERS) refuse(memory, in, "a kernel has too many parameters");
        const wick_parameter read = read_parameter(memory, in);
        *ARENA_PUSH(memory, parameters, count) = read;
    }
    // Where the parameters start in the constant bank, by generation of GPU.
    int64_t base = gpu >= 100 ? 0 : gpu >= 90 ? 0x210 : gpu >= 70 ? 0x160 : 0x140;
    if (gpu < 90 && lay_out(parameters, count, base, false) > SMALL_PARAMETER_BYTES) base = 0x1a80;
    if (lay_out(parameters, count, base, true) >= LARGEST_NUMBER)
        refuse(memory, in, "a kernel's parameters are too large");
    kernel->parameters = parameters;
    kernel->parameter_count = count;
}

// After `.entry`. One that is only declared is no kernel of this file's.
static void read_kernel(wick_kernels *out, scanner *in, int gpu) {
    arena *memory = &out->memory;
    const char *start = (const char *)in->word.data;
    if (!advance(in) || !is_in_word((char)in->word.data[0]) || in->word.size > LONGEST_WORD)
        refuse(memory, in, "a kernel has no sensible name");
    wick_kernel kernel = {.name = arena_string(memory, (const char *)in->word.data, in->word.size),
                          .registers = -1,
                          .shared_size = -1};
    if (advance(in) && is(in, "(")) read_parameters(memory, in, gpu, &kernel);
    for (bool is_in_pragma = false; !is(in, "{"); advance(in)) {
        if (in->word.size == 0) refuse(memory, in, "a kernel is cut off");
        if (is(in, ";") && !is_in_pragma) return;
        is_in_pragma = is(in, ".pragma") || (is_in_pragma && !is(in, ";"));
    }
    if (!skip_block(in)) refuse(memory, in, "a kernel's body is cut off");
    kernel.code_size = in->at - start;
    *ARENA_PUSH(memory, out->items, out->count) = kernel;
}

void read_ptx(wick_kernels *out, bytes whole, int gpu) {
    scanner in = scanner_over(whole);
    if (ptx_version(whole).major == 0) refuse(&out->memory, &in, "there is no .version");
    while (advance(&in)) {
        if (is(&in, ".entry"))
            read_kernel(out, &in, gpu);
        else if (is(&in, "{") && !skip_block(&in))
            refuse(&out->memory, &in, "a block is cut off");
    }
}

// Labels for what a binary holds, and its kernels' names: demangled, matched and grouped.
#include "support/base/numbers.h"
#include "tools/cli/fatbin/fatbin.h"

#include <ctype.h>
#include <setjmp.h>

// Debian keeps libiberty's headers in a folder of their own, and Fedora does not.
#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif

// The demangler recurses through a name, and back-references can make what it gives enormous.
enum { LONGEST_MANGLED = 8 << 10, LONGEST_DEMANGLED = 256 << 10 };

label kind_label(int kind) {
    switch (kind) {
    case WICK_ENTRY_PTX: return (label){"ptx"};
    case WICK_ENTRY_ELF: return (label){"elf"};
    case WICK_ENTRY_LTO_IR: return (label){"lto-ir"};
    case WICK_ENTRY_RELOCATABLE_PTX: return (label){"relocatable-ptx"};
    default: break;
    }
    label made;
    snprintf(made.text, sizeof made.text, "unknown-0x%x", kind);
    return made;
}

label target_label(wick_target of) {
    label made;
    snprintf(made.text, sizeof made.text, "sm_%d%.1s", of.sm, &of.suffix);
    return made;
}

label bytes_label(uint64_t count) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double amount = (double)count;
    size_t unit = 0;
    for (; amount >= 999.95; unit++) amount /= 1000;
    label made;
    snprintf(made.text, sizeof made.text, "%.*f %s", unit > 0, amount, units[unit]);
    return made;
}

// sm_90a, compute_90, 90 or 9.0
bool read_target(const char *word, wick_target *out) {
    if (strncmp(word, "sm_", 3) == 0 || strncmp(word, "compute_", 8) == 0)
        word = strchr(word, '_') + 1;
    *out = (wick_target){0};
    for (int digits = 0; digits < 4 && isdigit((unsigned char)*word); digits++) {
        out->sm = 10 * out->sm + *word++ - '0';
        word += word[0] == '.' && isdigit((unsigned char)word[1]);
    }
    if (*word == 'a' || *word == 'f') out->suffix = *word++;
    return out->sm >= 10 && !*word;
}

// ---- C++ ----

typedef struct demangling {
    text *out;
    jmp_buf too_long;
} demangling;

static void take_piece(const char *piece, size_t length, void *context) {
    demangling *job = context;
    text_append(job->out, piece, length);
    if (job->out->length > LONGEST_DEMANGLED || job->out->failed) longjmp(job->too_long, 1);
}

// The demangler's form with a callback allocates only on the stack, so a longjmp can abandon it.
static bool try_demangling(text *out, const char *name, int options) {
    demangling job = {.out = out};
    if (strlen(name) > LONGEST_MANGLED) return false;
    if (setjmp(job.too_long)) return false;
    return cplus_demangle_v3_callback(name, options | DMGL_NO_RECURSE_LIMIT, take_piece, &job);
}

// Relocatable code renames a static kernel to __nv_static_<length>_<an id>_<its name>.
static const char *without_static_prefix(const char *name) {
    static const char prefix[] = "__nv_static_";
    if (strncmp(name, prefix, strlen(prefix)) != 0) return name;
    char *id;
    const size_t length = strtoul(name + strlen(prefix), &id, 10);
    return length < strlen(id) && id[length + 1] == '_' ? id + length + 2 : name;
}

void demangle(text *out, const char *name) {
    out->length = 0;
    if (try_demangling(out, without_static_prefix(name), DMGL_PARAMS)) return;
    out->length = 0;
    text_append(out, name, strlen(name));
}

// The qualified name that a mangled one starts with. It needs no demangler, which is far slower.
static void add_qualified_name(text *out, const char *at) {
    const bool is_nested = *at == 'N';
    for (at += is_nested;;) {
        if (*at == 'L') at++; // Marks a name with internal linkage.
        if (*at < '1' || *at > '9') return;
        char *word;
        const size_t length = strtoul(at, &word, 10);
        if (strnlen(word, length) < length) return;
        // An anonymous namespace, and what nvcc wraps a file's own names in, differ for each file.
        if (strncmp(word, "_GLOBAL__N_", strlen("_GLOBAL__N_")) != 0 &&
            strncmp(word, "_INTERNAL_", strlen("_INTERNAL_")) != 0)
            text_print(out, "%s%.*s", out->length ? "::" : "", (int)length, word);
        at = word + length;
        if (!is_nested) return;
    }
}

// Generated kernels spell their options in their names, as in sm90_xmma_gemm_bf16bf16_tn.
void family_of(text *out, const char *name) {
    out->length = 0;
    name = without_static_prefix(name);
    if (strncmp(name, "_Z", 2) == 0) add_qualified_name(out, name + 2);
    if (out->length > 0) return;
    size_t length = strspn(name, "_");
    length += strcspn(name + length, "_");
    while (name[length]) {
        const size_t next = 1 + strcspn(name + length + 1, "_");
        if (strcspn(name + length, "0123456789") < next) break;
        length += next;
    }
    text_print(out, "%.*s%s", (int)length, name, name[length] ? "_*" : "");
}

bool is_matched(const inspection *job, const char *name) {
    if (!job->pattern || regexec(job->pattern, name, 0, NULL, 0) == 0) return true;
    text spelt = {0};
    demangle(&spelt, name);
    const bool is_found = !spelt.failed && regexec(job->pattern, spelt.data, 0, NULL, 0) == 0;
    text_release(&spelt);
    return is_found;
}

void report_escaped(const inspection *job, const char *message) {
    text shown = {0};
    add_shown(&shown, message);
    report("%s: %s", job->path, shown.failed ? "out of memory" : shown.data);
    text_release(&shown);
}

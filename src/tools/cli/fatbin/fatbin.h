// What the parts of `wick fatbin` share.
#pragma once

#include "fatbin/scan.h"
#include "support/base/escape.h"
#include "tools/cli/cli.h"

#include <regex.h>
#include <stdio.h>
#include <wick/fatbin.h>

enum { MOST_TARGETS = 64 };

// One run of the command.
typedef struct inspection {
    const char *path;
    wick_binary *binary;
    bool as_json, demangles, keeps_all;
    const char *folder, *format;
    size_t rows_shown; // Of each ranking.

    // An entry is chosen if it passes all of these.
    wick_target targets[MOST_TARGETS];
    size_t target_count;
    int gpu;  // Or 0.
    int kind; // Or 0.
    regex_t *pattern;

    const wick_entry **chosen;
    size_t chosen_count;
    bool has_faults; // Some have been reported, so the command fails.
} inspection;

wick_status list_entries(inspection *job);
wick_status list_kernels(inspection *job);
wick_status measure_sizes(inspection *job);
wick_status dump_entries(inspection *job);

static inline bool is_filtered(const inspection *job) {
    return job->target_count || job->gpu || job->kind;
}

void report_fault(void *context, const char *fault); // `context` is the inspection.
wick_status scan_chosen(inspection *job, visit_entry *visit, void *context);

// ---- names.c ----

typedef struct label {
    char text[24];
} label;

label kind_label(int kind);         // "elf"
label target_label(wick_target of); // "sm_90a"
label bytes_label(uint64_t count);  // "1.5 MB"
bool read_target(const char *word, wick_target *out);

// Replaces what `out` holds. A name that is not C++'s stays as it is.
void demangle(text *out, const char *name);
// What a kernel shares with its other instantiations and tilings.
void family_of(text *out, const char *name);
// Whether the pattern, if there is one, is found in the name as it is or demangled.
bool is_matched(const inspection *job, const char *name);

// For a message that may hold a binary's own strings, which could control a terminal.
void report_escaped(const inspection *job, const char *message);

// ---- listing.c ----

// The first opens a JSON object. The second goes on with one, and closes it.
void open_entry_object(text *out, const wick_entry *entry);
void close_with_kernel(text *out, const inspection *job, const wick_kernel *kernel);
// Writes the text to stdout, and empties it.
wick_status flush_text(text *out);

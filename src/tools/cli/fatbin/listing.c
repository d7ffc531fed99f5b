// `wick fatbin list` and `wick fatbin kernels`.
#include "tools/cli/fatbin/fatbin.h"

#include <inttypes.h>

static const char *const packings[] = {"none", "lz4", "zstd", "obfuscated"};

wick_status flush_text(text *out) {
    TRY(text_status(out));
    if (out->length > 0) fwrite(out->data, 1, out->length, stdout);
    out->length = 0;
    return WICK_OK;
}

void open_entry_object(text *out, const wick_entry *entry) {
    text_print(out, "{\"fatbin\": %zu, \"entry\": %zu, \"kind\": \"%s\", \"arch\": \"%s\"",
               entry->fatbin->index, entry->index, kind_label(entry->kind).text,
               target_label(entry->target).text);
}

typedef void add_escaped(text *out, const char *string);

static void add_if_any(text *out, const char *before, const char *string, add_escaped *add) {
    if (!*string) return;
    text_print(out, "%s", before);
    add(out, string);
}

// ---- Entries ----

static void add_entry_object(text *out, const wick_entry *entry) {
    open_entry_object(out, entry);
    text_print(out,
               ", \"size\": %" PRIu64 ", \"stored_size\": %" PRIu64 ", \"offset\": %" PRIu64
               ", \"compression\": \"%s\"",
               entry->size, entry->stored_size, entry->offset, packings[entry->packing]);
    add_if_any(out, ", \"section\": ", entry->fatbin->section, add_quoted);
    add_if_any(out, ", \"member\": ", entry->fatbin->member, add_quoted);
    add_if_any(out, ", \"source\": ", entry->source, add_quoted);
    text_print(out, "%s}\n", entry->fatbin->is_superseded ? ", \"superseded\": true" : "");
}

static void add_fatbin_heading(text *out, const wick_fatbin *fatbin) {
    text_print(out, "fatbin %zu: %s at 0x%" PRIx64, fatbin->index, bytes_label(fatbin->size).text,
               fatbin->offset);
    add_if_any(out, " in ", fatbin->section, add_shown);
    add_if_any(out, " in ", fatbin->member, add_shown);
    text_print(out, "%s%s\n", fatbin->is_superseded ? ", superseded by linking" : "",
               fatbin->entry_count ? "" : ", with no entries");
}

static void add_entry_row(text *out, const wick_entry *entry) {
    text_print(out, "  %4zu  %-7s %-8s %9s", entry->index, kind_label(entry->kind).text,
               target_label(entry->target).text, bytes_label(entry->size).text);
    if (entry->packing != WICK_PACKING_NONE)
        text_print(out, "  %9s as %s", bytes_label(entry->stored_size).text,
                   packings[entry->packing]);
    add_if_any(out, "  ", entry->source, add_shown);
    text_print(out, "\n");
}

wick_status list_entries(inspection *job) {
    const wick_entry *const *next = job->chosen; // It ends with NULL.
    const wick_fatbin *fatbin;
    text out = {0};
    size_t shown = 0;
    for (size_t i = 0; (fatbin = wick_binary_fatbin(job->binary, i)) && flush_text(&out) == WICK_OK;
         i++) {
        if (is_filtered(job) && !(*next && (*next)->fatbin == fatbin)) continue;
        shown++;
        if (!job->as_json) add_fatbin_heading(&out, fatbin);
        for (; *next && (*next)->fatbin == fatbin; next++)
            (job->as_json ? add_entry_object : add_entry_row)(&out, *next);
    }
    if (!job->as_json && shown)
        text_print(&out, "%zu entr%s in %zu fatbin%s\n", job->chosen_count,
                   job->chosen_count == 1 ? "y" : "ies", shown, plural(shown));
    const wick_status status = flush_text(&out);
    text_release(&out);
    return status;
}

// ---- Kernels ----

static void add_demangled(text *out, const char *name, add_escaped *add) {
    text spelt = {0};
    demangle(&spelt, name);
    out->failed |= spelt.failed;
    if (!spelt.failed) add(out, spelt.data);
    text_release(&spelt);
}

void close_with_kernel(text *out, const inspection *job, const wick_kernel *kernel) {
    text_print(out, "\"name\": ");
    add_quoted(out, kernel->name);
    if (job->demangles) {
        text_print(out, ", \"demangled\": ");
        add_demangled(out, kernel->name, add_quoted);
    }
    text_print(out, ", \"params\": [");
    for (size_t i = 0; i < kernel->parameter_count; i++)
        text_print(out, "%s{\"offset\": %" PRIu32 ", \"size\": %" PRIu32 "}", i ? ", " : "",
                   kernel->parameters[i].offset, kernel->parameters[i].size);
    if (kernel->registers < 0)
        text_print(out, "], \"registers\": null, \"shared\": null");
    else
        text_print(out, "], \"registers\": %" PRId64 ", \"shared\": %" PRId64, kernel->registers,
                   kernel->shared_size);
    text_print(out, ", \"code_size\": %" PRIu64 "}", kernel->code_size);
}

static void add_kernel_rows(text *out, const inspection *job, const wick_kernel *kernel) {
    text_print(out, "  ");
    if (job->demangles)
        add_demangled(out, kernel->name, add_shown);
    else
        add_shown(out, kernel->name);
    text_print(out, "\n      ");
    if (kernel->registers >= 0)
        text_print(out, "%" PRId64 " registers, %" PRId64 " B shared, ", kernel->registers,
                   kernel->shared_size);
    text_print(out, "%" PRIu64 " B of code, %s", kernel->code_size,
               kernel->parameter_count ? "parameters (offset+size)" : "no parameters");
    for (size_t i = 0; i < kernel->parameter_count; i++)
        text_print(out, " %" PRIu32 "+%" PRIu32, kernel->parameters[i].offset,
                   kernel->parameters[i].size);
    text_print(out, "\n");
}

typedef struct listing {
    inspection *job;
    text out;
    size_t count;
} listing;

static wick_status add_kernels(void *context, const wick_entry *entry,
                               const wick_kernels *kernels) {
    listing *all = context;
    text *out = &all->out;
    const size_t before = all->count;
    const wick_kernel *kernel;
    for (size_t i = 0; (kernel = wick_kernels_get(kernels, i)); i++) {
        if (!is_matched(all->job, kernel->name)) continue;
        if (all->count++ == before && !all->job->as_json)
            text_print(out, "fatbin %zu, entry %zu: %s %s\n", entry->fatbin->index, entry->index,
                       kind_label(entry->kind).text, target_label(entry->target).text);
        if (all->job->as_json) {
            open_entry_object(out, entry);
            text_print(out, ", ");
            close_with_kernel(out, all->job, kernel);
            text_print(out, "\n");
        } else {
            add_kernel_rows(out, all->job, kernel);
        }
        TRY(flush_text(out));
    }
    return WICK_OK;
}

wick_status list_kernels(inspection *job) {
    listing all = {.job = job};
    const wick_status status = scan_chosen(job, add_kernels, &all);
    text_release(&all.out);
    if (status == WICK_OK && !job->as_json) printf("%zu kernel%s\n", all.count, plural(all.count));
    return status;
}

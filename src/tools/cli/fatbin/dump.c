// `wick fatbin dump`. No string of the binary's goes into a file's name, so none can be a path.
#include "tools/cli/fatbin/fatbin.h"
#include "tools/files/output.h"

#include <string.h>

enum { INDEX_VERSION = 1 };

typedef struct dump {
    inspection *job;
    output *files;
    bool as_fatbins;
    text index;
    size_t file_count, skipped;

    // Of the current fatbin: its sound entries so far, and what the index says of each.
    const wick_fatbin *fatbin;
    const wick_entry **entries;
    text *descriptions;
    size_t count, kernel_count;
} dump;

static wick_status write_file(dump *all, const char *name, const void *data, size_t size,
                              size_t first, size_t count) {
    text_print(&all->index, "%s\n{\"file\": \"%s\", \"entries\": [", all->file_count++ ? "," : "",
               name);
    for (size_t i = first; i < first + count; i++) {
        text_print(&all->index, i > first ? ",\n " : "\n ");
        text_append(&all->index, all->descriptions[i].data, all->descriptions[i].length);
    }
    text_print(&all->index, "]}");
    return output_add_inside(all->files, all->job->folder, name, data, size);
}

static wick_status write_fatbin(dump *all) {
    char name[64];
    snprintf(name, sizeof name, "%05zu.fatbin", all->fatbin->index);
    void *data;
    size_t size;
    TRY(wick_fatbin_write(all->entries, all->count, &data, &size));
    const wick_status status = write_file(all, name, data, size, 0, all->count);
    free(data);
    return status;
}

static wick_status write_entry(dump *all, size_t place) {
    const wick_entry *entry = all->entries[place];
    const bool is_text = wick_entry_is_readable(entry) && entry->kind != WICK_ENTRY_ELF;
    char name[128];
    snprintf(name, sizeof name, "%05zu-%02zu.%s.%s", all->fatbin->index, entry->index,
             target_label(entry->target).text,
             is_text                         ? "ptx"
             : wick_entry_is_readable(entry) ? "cubin"
                                             : kind_label(entry->kind).text);
    char *data = malloc(entry->size + 1);
    wick_status status = data ? wick_entry_unpack(entry, data) : FAIL_NO_MEMORY();
    if (status == WICK_OK)
        status = write_file(all, name, data, is_text ? strnlen(data, entry->size) : entry->size,
                            place, 1);
    free(data);
    if (status != WICK_MALFORMED) return status;
    report_fault(all->job, wick_error_message());
    return WICK_OK;
}

static wick_status finish_fatbin(dump *all) {
    const bool is_kept = all->kernel_count > 0 || all->job->keeps_all;
    all->skipped += !is_kept;
    if (is_kept && all->as_fatbins) TRY(write_fatbin(all));
    for (size_t i = 0; is_kept && !all->as_fatbins && i < all->count; i++) TRY(write_entry(all, i));
    all->count = all->kernel_count = 0;
    return WICK_OK;
}

// Finishes every fatbin before `next`, or all of them. One with no entries is never visited.
static wick_status move_to(dump *all, const wick_fatbin *next) {
    const inspection *job = all->job;
    size_t index = all->fatbin ? all->fatbin->index + 1 : 0;
    if (all->fatbin) TRY(finish_fatbin(all));
    for (; (all->fatbin = wick_binary_fatbin(job->binary, index)) != next; index++)
        if (!is_filtered(job)) TRY(finish_fatbin(all));
    return WICK_OK;
}

static wick_status take_entry(void *context, const wick_entry *entry, const wick_kernels *kernels) {
    dump *all = context;
    if (entry->fatbin != all->fatbin) TRY(move_to(all, entry->fatbin));
    if (!kernels) return WICK_OK;
    text *out = &all->descriptions[all->count];
    out->length = 0; // It may hold an earlier fatbin's.
    all->entries[all->count++] = entry;
    open_entry_object(out, entry);
    text_print(out, ", \"kernels\": [");
    const wick_kernel *kernel;
    for (size_t i = 0; (kernel = wick_kernels_get(kernels, i)); i++) {
        all->kernel_count += is_matched(all->job, kernel->name);
        text_print(out, "%s\n  {", i ? "," : "");
        close_with_kernel(out, all->job, kernel);
    }
    text_print(out, "]}");
    return text_status(out);
}

static wick_status write_all_files(dump *all) {
    inspection *job = all->job;
    TRY(output_create(&all->files));
    TRY(output_add_folder(all->files, job->folder));
    text_print(&all->index,
               "{\"format\": \"wick-fatbin-index\", \"version\": %d, \"source\": ", INDEX_VERSION);
    add_quoted(&all->index, path_last_part(job->path));
    text_print(&all->index, ", \"files\": [");
    TRY(scan_chosen(job, take_entry, all));
    TRY(move_to(all, NULL));
    text_print(&all->index, "],\n\"skipped\": %zu}\n", all->skipped);
    TRY(text_status(&all->index));
    TRY(output_add_inside(all->files, job->folder, "index.json", all->index.data,
                          all->index.length));
    return output_commit(all->files);
}

wick_status dump_entries(inspection *job) {
    dump all = {.job = job, .as_fatbins = !job->format || strcmp(job->format, "fatbin") == 0};
    all.entries = calloc(job->chosen_count + 1, sizeof(wick_entry *));
    all.descriptions = calloc(job->chosen_count + 1, sizeof(text));
    const wick_status status =
        all.entries && all.descriptions ? write_all_files(&all) : FAIL_NO_MEMORY();
    for (size_t i = 0; all.descriptions && i < job->chosen_count; i++)
        text_release(&all.descriptions[i]);
    free(all.descriptions);
    free(all.entries);
    output_destroy(all.files);
    text_release(&all.index);
    TRY(status);
    report("wrote %zu file%s and index.json to %s", all.file_count, plural(all.file_count),
           job->folder);
    if (all.skipped)
        report("skipped %zu fatbin%s with no kernel%s; --all keeps them", all.skipped,
               plural(all.skipped), job->pattern ? " that matches" : "");
    if (job->as_json) printf("{\"files\": %zu, \"skipped\": %zu}\n", all.file_count, all.skipped);
    return WICK_OK;
}

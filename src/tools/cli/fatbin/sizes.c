// `wick fatbin size`: where the bytes are, and the GPUs that they serve.
#include "support/base/arena.h"
#include "support/base/numbers.h"
#include "tools/cli/fatbin/fatbin.h"

#include <inttypes.h>
#include <search.h>
#include <sys/stat.h>

enum { BAR_WIDTH = 24 };

static const struct {
    int sm;
    const char *examples;
} gpus[] = {
    {50, "GTX 750"},     {52, "GTX 980, M40"},  {60, "P100"},       {61, "GTX 1080, P40"},
    {70, "V100"},        {75, "T4, RTX 2080"},  {80, "A100, A30"},  {86, "RTX 3090, A10"},
    {87, "Jetson Orin"}, {89, "RTX 4090, L40"}, {90, "H100, H200"}, {100, "B200"},
    {103, "B300"},       {110, "Jetson Thor"},  {120, "RTX 5090"},  {121, "DGX Spark"},
};

// The bytes of a target, a fatbin or a family.
typedef struct tally {
    const char *name;
    uint64_t bytes, unpacked; // A family's bytes are its code, unpacked.
    size_t entries, kernels;
    const wick_entry *first;
    struct largest_kernel {
        uint64_t size;
        const char *family;
    } largest;
} tally;

typedef struct ranking {
    void *tree; // For tsearch: unlike a hash table, it stays fast whatever names a binary has.
    tally **rows;
    size_t count;
} ranking;

typedef struct sizes {
    inspection *job;
    arena memory;
    ranking targets, fatbins, families;
    text name, out;
    const wick_entry *entry; // The one that is being counted, and its kernels.
    const wick_kernels *kernels;
} sizes;

static int compare_names(const void *a, const void *b) {
    return strcmp(((const tally *)a)->name, ((const tally *)b)->name);
}

// The row that is called `all->name`. It is added if it is new.
static tally *row_of(sizes *all, ranking *among) {
    arena_check(&all->memory, text_status(&all->name));
    tally *const *known = tfind(&(tally){.name = all->name.data}, &among->tree, compare_names);
    if (known) return *known;
    tally *made = ARENA_NEW(&all->memory, tally, 1);
    *made = (tally){.name = arena_string(&all->memory, all->name.data, all->name.length),
                    .first = all->entry,
                    .largest.family = ""};
    if (!tsearch(made, &among->tree, compare_names)) arena_check(&all->memory, FAIL_NO_MEMORY());
    *ARENA_PUSH(&all->memory, among->rows, among->count) = made;
    return made;
}

static void add_to_row(tally *row, const wick_entry *entry, const tally *own) {
    row->bytes += entry->stored_size;
    row->unpacked += entry->size;
    row->entries++;
    row->kernels += own->kernels;
    if (own->largest.size > row->largest.size) row->largest = own->largest;
}

static void count_entry(void *context) {
    sizes *all = context;
    const wick_entry *entry = all->entry;
    tally own = {.largest.family = ""};
    const wick_kernel *kernel;
    for (size_t i = 0; (kernel = wick_kernels_get(all->kernels, i)); i++) {
        if (!is_matched(all->job, kernel->name)) continue;
        family_of(&all->name, kernel->name);
        tally *family = row_of(all, &all->families);
        family->bytes += kernel->code_size;
        family->kernels++;
        own.kernels++;
        if (kernel->code_size >= own.largest.size)
            own.largest = (struct largest_kernel){kernel->code_size, family->name};
    }
    if (all->job->pattern && own.kernels == 0) return;
    all->name.length = 0;
    text_print(&all->name, "%zu", entry->fatbin->index);
    add_to_row(row_of(all, &all->fatbins), entry, &own);
    all->name.length = 0;
    text_print(&all->name, "%s %s", kind_label(entry->kind).text, target_label(entry->target).text);
    add_to_row(row_of(all, &all->targets), entry, &own);
}

static wick_status take_entry(void *context, const wick_entry *entry, const wick_kernels *kernels) {
    sizes *all = context;
    all->entry = entry;
    all->kernels = kernels;
    return arena_try(&all->memory, count_entry, all);
}

// ---- Rankings ----

static int compare_bytes(const void *left, const void *right) {
    const tally *a = *(tally *const *)left, *b = *(tally *const *)right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes ? 1 : -1) : strverscmp(a->name, b->name);
}

static bool has_unicode(void) {
    static const char *const variables[] = {"LC_ALL", "LC_CTYPE", "LANG"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *locale = getenv(variables[i]);
        if (locale && *locale) return strcasestr(locale, "utf-8") || strcasestr(locale, "utf8");
    }
    return false;
}

static void add_row(sizes *all, const ranking *of, const tally *row, uint64_t total) {
    text *out = &all->out;
    const int filled =
        (int)((double)row->bytes / (double)max_i64((int64_t)of->rows[0]->bytes, 1) * BAR_WIDTH +
              0.5);
    text_print(out, "  %9s %5.1f%% ", bytes_label(row->bytes).text,
               100 * (double)row->bytes / (double)max_i64((int64_t)total, 1));
    for (int i = 0; i < BAR_WIDTH; i++)
        text_print(out, "%s", i >= filled ? " " : has_unicode() ? "█" : "#");
    text_print(out, " %7zu  ", row->kernels);
    add_shown(out, row->name);
    if (of == &all->targets) text_print(out, " (%s unpacked)", bytes_label(row->unpacked).text);
    if (of == &all->fatbins) {
        const char *member = row->first->fatbin->member;
        text_print(out, "  ");
        add_shown(out, *member               ? member
                       : *row->first->source ? row->first->source
                                             : row->largest.family);
    }
    text_print(out, "\n");
}

static void add_object(sizes *all, const ranking *of, const tally *row) {
    text *out = &all->out;
    if (of == &all->targets)
        text_print(out, "{\"by\": \"target\", \"kind\": \"%s\", \"arch\": \"%s\"",
                   kind_label(row->first->kind).text, target_label(row->first->target).text);
    else if (of == &all->fatbins)
        text_print(out, "{\"by\": \"fatbin\", \"fatbin\": %s", row->name);
    else
        text_print(out, "{\"by\": \"family\", \"family\": ");
    if (of == &all->families)
        add_quoted(out, row->name);
    else
        text_print(out, ", \"stored_size\": %" PRIu64 ", \"entries\": %zu", row->bytes,
                   row->entries);
    text_print(out, ", \"size\": %" PRIu64 ", \"kernels\": %zu}\n",
               of == &all->families ? row->bytes : row->unpacked, row->kernels);
}

static void add_ranking(sizes *all, const ranking *of, const char *title, size_t most) {
    if (of->count == 0) return;
    qsort(of->rows, of->count, sizeof(tally *), compare_bytes);
    uint64_t total = 0, rest = 0;
    for (size_t i = 0; i < of->count; i++) total += of->rows[i]->bytes;
    for (size_t i = most; i < of->count; i++) rest += of->rows[i]->bytes;
    if (!all->job->as_json)
        text_print(&all->out, "%-33s %9s kernels\n", title, bytes_label(total).text);
    for (size_t i = 0; i < of->count && i < most; i++) {
        if (all->job->as_json)
            add_object(all, of, of->rows[i]);
        else
            add_row(all, of, of->rows[i], total);
    }
    if (all->job->as_json) return;
    if (of->count > most)
        text_print(&all->out, "  %9s in %zu more\n", bytes_label(rest).text, of->count - most);
    text_print(&all->out, "\n");
}

// ---- GPUs ----

// Only the fatbins with kernels count. `all->fatbins` is still in the binary's order.
static void add_gpu(sizes *all, int sm, const char *examples) {
    enum { BY_CUBIN, BY_PTX, BY_NOTHING };
    size_t served[3] = {0};
    const wick_entry *const *next = all->job->chosen;
    for (size_t i = 0; i < all->fatbins.count; i++) {
        const wick_fatbin *fatbin = all->fatbins.rows[i]->first->fatbin;
        while (*next && (*next)->fatbin != fatbin) next++;
        size_t count = 0;
        while (next[count] && next[count]->fatbin == fatbin) count++;
        if (all->fatbins.rows[i]->kernels == 0 || fatbin->is_superseded) continue;
        // The entry that the GPU would use, if only the chosen ones were there.
        const wick_entry *used =
            wick_fatbin_choose(&(wick_fatbin){.entries = next, .entry_count = count}, sm);
        served[!used ? BY_NOTHING : used->kind == WICK_ENTRY_ELF ? BY_CUBIN : BY_PTX]++;
    }
    const char *verdict = served[BY_CUBIN] + served[BY_PTX] == 0 ? "no"
                          : served[BY_NOTHING]                   ? "partly"
                          : served[BY_PTX]                       ? "jit"
                                                                 : "yes";
    if (all->job->as_json)
        text_print(&all->out,
                   "{\"by\": \"gpu\", \"arch\": \"sm_%d\", \"runs\": \"%s\", \"by_cubin\": %zu, "
                   "\"by_ptx\": %zu, \"by_nothing\": %zu}\n",
                   sm, verdict, served[BY_CUBIN], served[BY_PTX], served[BY_NOTHING]);
    else
        text_print(&all->out, "  sm_%-4d %-15s %-7s %8zu %8zu %8zu\n", sm, examples, verdict,
                   served[BY_CUBIN], served[BY_PTX], served[BY_NOTHING]);
}

static void keep_row(void *row) {
    (void)row; // The arena has it.
}

wick_status measure_sizes(inspection *job) {
    sizes all = {.job = job};
    wick_status status = scan_chosen(job, take_entry, &all);
    if (status == WICK_OK && all.fatbins.count > 0) {
        // Ranking sorts the fatbins, so the GPUs are worked out first, and shown last.
        if (!job->as_json)
            text_print(
                &all.out,
                "GPUs, and how the fatbins with kernels serve them\n  %23s %-7s %8s %8s %8s\n", "",
                "runs", "cubin", "PTX", "nothing");
        for (size_t i = 0; i < COUNT_OF(gpus); i++) add_gpu(&all, gpus[i].sm, gpus[i].examples);
        text last = all.out;
        all.out = (text){0};
        struct stat file;
        if (!job->as_json && stat(job->path, &file) == 0 && S_ISREG(file.st_mode))
            text_print(&all.out, "The file has %s, with its host code and data.\n\n",
                       bytes_label(file.st_size).text);
        add_ranking(&all, &all.targets, "By target, as stored", SIZE_MAX);
        add_ranking(&all, &all.fatbins, "By fatbin, as stored", job->rows_shown);
        add_ranking(&all, &all.families, "By family of kernels, unpacked", job->rows_shown);
        status = flush_text(&all.out);
        if (status == WICK_OK) status = flush_text(&last);
        text_release(&last);
    }
    tdestroy(all.targets.tree, keep_row);
    tdestroy(all.fatbins.tree, keep_row);
    tdestroy(all.families.tree, keep_row);
    text_release(&all.name);
    text_release(&all.out);
    arena_release(&all.memory);
    return status;
}

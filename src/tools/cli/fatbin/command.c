#include "support/base/numbers.h"
#include "support/base/words.h"
#include "tools/cli/fatbin/fatbin.h"
#include "tools/cli/options.h"
#include "tools/files/output.h"

static const char usage[] =
    "Usage: wick fatbin list|kernels|size|dump FILE [OPTIONS]\n"
    "\n"
    "Reads the CUDA code in a shared library, executable, object, archive, fatbin, cubin or PTX.\n"
    "\n"
    "  list      Its fatbins, and their entries\n"
    "  kernels   Each kernel's parameters, registers, shared memory and code size\n"
    "  size      Bytes by target, fatbin and family of kernels, and the GPUs that it runs on\n"
    "  dump      Its fatbins, cubins or PTX as files, with an index of their kernels\n";

static const struct action {
    const char *name;
    wick_status (*run)(inspection *job);
    const char *own_options; // Beyond those that all take.
} actions[] = {
    {"list", list_entries, ""},
    {"kernels", list_kernels, "match demangle"},
    {"size", measure_sizes, "match top"},
    {"dump", dump_entries, "match demangle out format all"},
};

// A target with no suffix stands for those with one too.
static bool has_target(const inspection *job, wick_target own) {
    for (const wick_target *each = job->targets; each < job->targets + job->target_count; each++)
        if (each->sm == own.sm && (!each->suffix || each->suffix == own.suffix)) return true;
    return job->target_count == 0;
}

static wick_status choose_entries(inspection *job) {
    size_t most = 1;
    const wick_fatbin *fatbin;
    for (size_t i = 0; (fatbin = wick_binary_fatbin(job->binary, i)); i++)
        most += fatbin->entry_count;
    job->chosen = calloc(most, sizeof(wick_entry *));
    if (!job->chosen) return FAIL_NO_MEMORY();
    for (size_t i = 0; (fatbin = wick_binary_fatbin(job->binary, i)); i++) {
        const wick_entry *used =
            job->gpu && !fatbin->is_superseded ? wick_fatbin_choose(fatbin, job->gpu) : NULL;
        for (size_t j = 0; j < fatbin->entry_count; j++) {
            const wick_entry *entry = fatbin->entries[j];
            if (has_target(job, entry->target) && (!job->gpu || entry == used) &&
                (!job->kind || entry->kind == job->kind))
                job->chosen[job->chosen_count++] = entry;
        }
    }
    if (job->chosen_count == 0 && !wick_binary_fault(job->binary, 0))
        report_escaped(job, most == 1 ? "it holds no CUDA code"
                                      : "none of its entries is of that target or kind");
    return WICK_OK;
}

void report_fault(void *context, const char *fault) {
    inspection *job = context;
    report_escaped(job, fault);
    job->has_faults = true;
}

wick_status scan_chosen(inspection *job, visit_entry *visit, void *context) {
    const fault_reporter faults = {report_fault, job};
    return scan_entries(job->chosen, job->chosen_count, job->gpu, faults, visit, context);
}

static int inspect(inspection *job, const struct action *action) {
    wick_status status =
        wick_binary_open(strcmp(job->path, "-") == 0 ? "/dev/stdin" : job->path, &job->binary);
    if (status == WICK_OK) status = choose_entries(job);
    if (status == WICK_OK) status = action->run(job);
    fflush(stdout);
    const char *fault;
    for (size_t i = 0; (fault = wick_binary_fault(job->binary, i)); i++) report_fault(job, fault);
    free(job->chosen);
    wick_binary_close(job->binary);
    return job->has_faults && status == WICK_OK ? EXIT_FAILURE : report_status(status);
}

// ---- The command line ----

typedef struct option_values {
    word_list targets;
    const char *gpu, *kind, *pattern, *top;
} option_values;

static wick_status read_targets(inspection *job, const word_list *given) {
    for (size_t i = 0; i < given->count; i++) {
        for (const char *at = given->words[i]; *at; at += strspn(at, ",")) {
            char word[32];
            snprintf(word, sizeof word, "%.*s", (int)strcspn(at, ","), at);
            at += strcspn(at, ",");
            if (job->target_count == MOST_TARGETS)
                return FAIL(WICK_LIMIT, "--arch takes at most %d targets", MOST_TARGETS);
            if (!read_target(word, &job->targets[job->target_count++]))
                return FAIL(WICK_INVALID, "'%s' is not a target, such as sm_90 or sm_90a", word);
        }
    }
    return WICK_OK;
}

static wick_status read_kind(inspection *job, const char *word) {
    static const int kinds[] = {WICK_ENTRY_ELF, WICK_ENTRY_PTX, WICK_ENTRY_LTO_IR,
                                WICK_ENTRY_RELOCATABLE_PTX};
    const char *label_text = strcmp(word, "cubin") == 0 ? "elf" : word;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(label_text, kind_label(kinds[i]).text) == 0) job->kind = kinds[i];
    if (job->kind) return WICK_OK;
    return FAIL(WICK_INVALID, "--kind takes elf, ptx, lto-ir or relocatable-ptx, not '%s'", word);
}

static wick_status read_values(inspection *job, const option_values *given, regex_t *pattern) {
    TRY(read_targets(job, &given->targets));
    wick_target gpu = {0};
    if (given->gpu && !read_target(given->gpu, &gpu))
        return FAIL(WICK_INVALID, "'%s' is not a GPU's compute capability, such as sm_89",
                    given->gpu);
    job->gpu = gpu.sm;
    if (given->kind) TRY(read_kind(job, given->kind));
    if (job->format && !is_one_of(job->format, "fatbin cubin ptx entry"))
        return FAIL(WICK_INVALID, "--format takes fatbin, cubin, ptx or entry, not '%s'",
                    job->format);
    if (job->format && is_one_of(job->format, "cubin ptx")) {
        if (given->kind)
            return FAIL(WICK_INVALID, "--format %s has said the kind already", job->format);
        TRY(read_kind(job, job->format));
    }
    if (given->top) {
        if (given->top[strspn(given->top, "0123456789")])
            return FAIL(WICK_INVALID, "--top takes a count, not '%s'", given->top);
        job->rows_shown = strtoull(given->top, NULL, 10);
    }
    if (!given->pattern) return WICK_OK;
    const int fault = regcomp(pattern, given->pattern, REG_EXTENDED | REG_NOSUB);
    char cause[128];
    regerror(fault, pattern, cause, sizeof cause);
    job->pattern = fault ? NULL : pattern;
    return fault ? FAIL(WICK_INVALID, "--match: %s", cause) : WICK_OK;
}

int command_fatbin(int argc, char **argv) {
    enum { SHARED_OPTIONS = 4 };
    inspection job = {0};
    option_values given = {0};
    const option options[] = {
        {"arch", 0, "TARGET", "Only entries for these, such as sm_90a or sm_80,sm_90",
         .words = &given.targets},
        {"gpu", 0, "TARGET", "Only the entry of each fatbin that such a GPU would use",
         .word = &given.gpu},
        {"kind", 0, "KIND", "Only entries of this kind: elf, ptx, lto-ir", .word = &given.kind},
        {"json", 0, NULL, "Print one JSON object a line", .flag = &job.as_json},
        {"match", 0, "REGEX", "Only kernels whose name has this, mangled or not",
         .word = &given.pattern},
        {"demangle", 'C', NULL, "Show names as C++ has them", .flag = &job.demangles},
        {"top", 0, "N", "size: the fatbins and families shown (default: 15, or all in JSON)",
         .word = &given.top},
        {"out", 'o', "DIR", "dump: where to write", .word = &job.folder},
        {"format", 0, "FORMAT", "dump: fatbin (the default), cubin, ptx, or entry for any kind",
         .word = &job.format},
        {"all", 0, NULL, "dump: keep the fatbins that have no kernel", .flag = &job.keeps_all},
    };
    command_line line = {.usage = usage, .options = options, .option_count = COUNT_OF(options)};
    if (!options_parse(&line, argc, argv)) return line.exit_status;
    const struct action *action = NULL;
    for (size_t i = 0; line.operand_count && i < COUNT_OF(actions); i++)
        if (strcmp(line.operands[0], actions[i].name) == 0) action = &actions[i];
    if (!action) return report_usage("fatbin", "give one of list, kernels, size and dump");
    if (line.operand_count != 2) return report_usage("fatbin", "give one file");
    for (const option *each = options + SHARED_OPTIONS; each < options + COUNT_OF(options); each++)
        if ((each->flag ? *each->flag : *each->word != NULL) &&
            !is_one_of(each->name, action->own_options))
            return report_usage("fatbin", "%s does not take --%s", action->name, each->name);
    if (action->run == dump_entries && !job.folder)
        return report_usage("fatbin", "dump needs --out DIR");

    job.path = line.operands[1];
    job.rows_shown = job.as_json ? SIZE_MAX : 15;
    regex_t pattern;
    if (read_values(&job, &given, &pattern) != WICK_OK)
        return report_usage("fatbin", "%s", wick_error_message());
    output_guard_against_signals();
    const int exit_status = inspect(&job, action);
    if (job.pattern) regfree(job.pattern);
    return exit_status;
}

// Opens the `name=value` inputs, and lines up the lists by tensor name.
#include "compiler/formats/pasted.h"
#include "compiler/formats/scanner.h"
#include "support/base/decimal.h"
#include "support/base/text.h"
#include "tools/cli/job.h"
#include "tools/files/npy.h"

#include <errno.h>
#include <string.h>

static bool parse_number(job *work, const char *word, wick_arg *out) {
    char *integer_end;
    errno = 0;
    const bool is_hex = strncasecmp(word + (*word == '-'), "0x", 2) == 0;
    *out = wick_int(strtoll(word, &integer_end, is_hex ? 16 : 10));
    if (!*integer_end && errno) JOB_MISUSED(work, "%s does not fit in an int64", word);
    if (!*integer_end) return true;

    const char *end, *rest;
    *out = wick_float(decimal_parse(word, &end));
    if (end == word || !*end) return end != word;
    out->scalar.kind = WICK_COMPLEX;
    if (strcmp(end, "j") == 0) {
        out->scalar = (wick_scalar){.kind = WICK_COMPLEX, .imaginary = out->scalar.real};
        return true;
    }
    out->scalar.imaginary = decimal_parse(end, &rest);
    return (*end == '+' || *end == '-') && strcmp(rest, "j") == 0;
}

// As in 1_000_000.
static void drop_underscores(char *word) {
    char *to = word;
    for (const char *at = word; *at; at++)
        if (*at != '_' || to == word || !is_digit(to[-1]) || !is_digit(at[1])) *to++ = *at;
    *to = '\0';
}

static bool parse_constant(job *work, const char *typed, wick_arg *out) {
    char *word = arena_print(&work->memory, "%s", typed);
    word[pasted_to_ascii(word, strlen(word))] = '\0';
    if (!*word) return false;
    if (!path_exists(typed)) drop_underscores(word);
    *out = wick_bool(strcasecmp(word, "True") == 0);
    if (out->scalar.integer || strcasecmp(word, "False") == 0) return true;
    *out = wick_none();
    return strcmp(word, "None") == 0 || parse_number(work, word, out);
}

const char *job_expand_path(job *work, const char *path) {
    const char *home = getenv("HOME");
    if (!home || strncmp(path, "~/", 2) != 0 || path_exists("~")) return path;
    return path_inside(&work->memory, home, path + 2);
}

static void report_unread(const checkpoint *list) {
    if (list->unread_count == 0) return;
    report("%s is read as from_pretrained reads it, without %s%s", list->path, list->unread[0],
           list->unread_count > 1 ? " and other files" : "");
}

static wick_status open_file(job_input *input) {
    if (path_is_folder(input->text)) return checkpoint_open(input->text, &input->list);
    TRY(file_open(&input->npy, input->text));
    if (path_ends_with(input->text, ".npy") || npy_has_magic(&input->npy))
        return npy_read_header(&input->npy, &input->shared);
    file_close(&input->npy);
    return checkpoint_open(input->text, &input->list);
}

static void open_input(job *work, size_t index) {
    job_input *input = &work->inputs[index];
    const graph_input *wanted = &work->graph->inputs[index];
    if (parse_constant(work, input->text, &input->constant)) {
        if (path_is_folder(input->text))
            report("%s=%s is a number; for the folder, write %s/", wanted->name, input->text,
                   input->text);
        const bool wants_float =
            wanted->declared.kind == DECLARED_SCALAR && wanted->declared.scalar_kind == WICK_FLOAT;
        if (wants_float && input->constant.scalar.kind == WICK_INT)
            input->constant = wick_float((double)input->constant.scalar.integer);
        return;
    }
    input->text = job_expand_path(work, input->text);
    const wick_status status = open_file(input);
    if (status != WICK_OK) JOB_FAIL(work, status, "%s: %s", wanted->name, wick_error_message());
    if (input->list && input->list->count == 0)
        JOB_FAIL(work, WICK_INVALID, "%s: %s holds no tensors", wanted->name, input->text);
    if (input->list) report_unread(input->list);
    if (input->list && !work->first_list) work->first_list = input;
}

// Gives `input_count` if there is no such input.
static size_t find_input(const job *work, const char *assignment) {
    const char *name = assignment + (assignment[0] == '%'); // As TorchScript spells it.
    const size_t length = strcspn(name, "=");
    for (size_t i = 0; i < work->input_count; i++) {
        const char *known = work->graph->inputs[i].name;
        if (strlen(known) == length && memcmp(known, name, length) == 0) return i;
    }
    return work->input_count;
}

static void add_name(text *names, const char *name) {
    text_print(names, "%s%.*s", names->length ? ", " : "", (int)strcspn(name, "="), name);
}

static void check_names(job *work, char *const *assignments, size_t count) {
    text unknown = {0}, missing = {0}, all = {0};
    for (size_t i = 0; i < count; i++)
        if (find_input(work, assignments[i]) == work->input_count)
            add_name(&unknown, assignments[i]);
    for (size_t i = 0; i < work->input_count; i++) {
        add_name(&all, work->graph->inputs[i].name);
        if (!work->inputs[i].text) add_name(&missing, work->graph->inputs[i].name);
    }
    work->misused = unknown.length || missing.length;
    if (unknown.length) report("unknown inputs: %s", unknown.data);
    if (missing.length) report("missing inputs: %s", missing.data);
    status_set_message("give each input as name=value; the inputs are: %s",
                       all.length ? all.data : "(none)");
    const bool complete = !unknown.failed && !missing.failed;
    text_release(&unknown), text_release(&missing), text_release(&all);
    JOB_CHECK(work, work->misused ? WICK_INVALID : complete ? WICK_OK : FAIL_NO_MEMORY());
}

void job_open_inputs(job *work, char *const *assignments, size_t count) {
    work->inputs = ARENA_NEW(&work->memory, job_input, work->input_count);
    for (size_t i = 0; i < count; i++) {
        const char *equals = strchr(assignments[i], '=');
        if (!equals || equals == assignments[i] || !equals[1])
            JOB_MISUSED(work, "expected name=value, not '%s'", assignments[i]);
        const size_t index = find_input(work, assignments[i]);
        if (index == work->input_count) continue;
        if (work->inputs[index].text)
            JOB_MISUSED(work, "the input %s is given twice", work->graph->inputs[index].name);
        work->inputs[index].text = equals + 1;
    }
    check_names(work, assignments, count);
    for (size_t i = 0; i < count; i++) open_input(work, find_input(work, assignments[i]));
}

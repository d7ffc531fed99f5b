// Parses the inputs, NAME=VALUE, and the outputs, -o [RESULT=]PATH.
#include "compiler/formats/pasted.h"
#include "compiler/formats/scanner.h"
#include "compiler/graph/graph.h"
#include "support/base/decimal.h"
#include "tools/cli/run/run.h"

#include <errno.h>

#define MISUSED(memory, ...) arena_raise(memory, WICK_INVALID, __VA_ARGS__)

static bool assigns_to(const char *assignment, const char *name) {
    const size_t length = strcspn(assignment, "=");
    return strncmp(name, assignment, length) == 0 && !name[length];
}

// Puts the home folder for "~/", which most shells leave alone after an '='.
static const char *expand_home(arena *memory, const char *path) {
    const char *home = getenv("HOME");
    if (!home || strncmp(path, "~/", 2) != 0 || path_exists("~")) return path;
    return path_inside(memory, home, path + 2);
}

// ---- Inputs ----

static bool parse_number(arena *memory, const char *word, wick_arg *out) {
    char *integer_end;
    errno = 0;
    const bool is_hex = strncasecmp(word + (*word == '-'), "0x", 2) == 0;
    *out = wick_int(strtoll(word, &integer_end, is_hex ? 16 : 10));
    if (!*integer_end && errno) MISUSED(memory, "%s does not fit in an int64", word);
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

static bool parse_constant(arena *memory, const char *typed, wick_arg *out) {
    char *word = arena_print(memory, "%s", typed);
    word[pasted_to_ascii(word, strlen(word))] = '\0';
    if (!*word) return false;
    if (!path_exists(typed)) drop_underscores(word);
    *out = wick_bool(strcasecmp(word, "True") == 0);
    if (out->scalar.integer || strcasecmp(word, "False") == 0) return true;
    *out = wick_none();
    return strcmp(word, "None") == 0 || parse_number(memory, word, out);
}

// Gives `input_count` if there is no such input.
static size_t find_input(const wick_graph *graph, const char *assignment) {
    const char *name = assignment + (assignment[0] == '%'); // As TorchScript spells it.
    size_t index = 0;
    while (index < graph->input_count && !assigns_to(name, graph->inputs[index].name)) index++;
    return index;
}

static stream_input parse_input(arena *memory, const wick_graph *graph, const char *assignment) {
    stream_input input = {.index = find_input(graph, assignment)};
    const graph_input *wanted = &graph->inputs[input.index];
    const char *value = strchr(assignment, '=') + 1;
    if (!parse_constant(memory, value, &input.constant)) {
        input.path = expand_home(memory, value);
        return input;
    }
    if (path_is_folder(value))
        report("%s=%s is a number; for the folder, write %s/", wanted->name, value, value);
    const bool wants_float =
        wanted->declared.kind == DECLARED_SCALAR && wanted->declared.scalar_kind == WICK_FLOAT;
    if (wants_float && input.constant.scalar.kind == WICK_INT)
        input.constant = wick_float((double)input.constant.scalar.integer);
    return input;
}

// Adds a name, or that of an assignment, to a list with commas.
static const char *with_name(arena *memory, const char *names, const char *name) {
    if (strlen(names) > REPORT_SIZE) return names; // The rest would be cut off anyway.
    return arena_print(memory, "%s%s%.*s", names, *names ? ", " : "", (int)strcspn(name, "="),
                       name);
}

void parse_inputs(arena *memory, stream_request *request, char *const *assignments, size_t count) {
    const wick_graph *graph = request->graph;
    bool *is_given = ARENA_NEW(memory, bool, graph->input_count);
    const char *unknown = "", *missing = "", *all = "";
    for (size_t i = 0; i < count; i++) {
        const char *equals = strchr(assignments[i], '=');
        if (!equals || equals == assignments[i] || !equals[1])
            MISUSED(memory, "expected name=value, not '%s'", assignments[i]);
        const size_t index = find_input(graph, assignments[i]);
        if (index == graph->input_count)
            unknown = with_name(memory, unknown, assignments[i]);
        else if (is_given[index])
            MISUSED(memory, "the input %s is given twice", graph->inputs[index].name);
        else
            is_given[index] = true;
    }
    for (size_t i = 0; i < graph->input_count; i++) {
        all = with_name(memory, all, graph->inputs[i].name);
        if (!is_given[i]) missing = with_name(memory, missing, graph->inputs[i].name);
    }
    if (*unknown) report("unknown inputs: %s", unknown);
    if (*missing) report("missing inputs: %s", missing);
    if (*unknown || *missing)
        MISUSED(memory, "give each input as name=value; the inputs are: %s", *all ? all : "(none)");
    request->inputs = ARENA_NEW(memory, stream_input, count);
    for (size_t i = 0; i < count; i++)
        request->inputs[i] = parse_input(memory, graph, assignments[i]);
}

// ---- Outputs ----

// Gives `result_count` if the word before the '=' is no result's name.
static size_t find_result(const wick_graph *graph, const char *word) {
    size_t index = 0;
    while (index < graph->result_count && !assigns_to(word, graph->results[index].name)) index++;
    return index;
}

// RESULT=PATH, as opposed to a path that has a setting in it, such as lr=0.1/y.npy or t=0.5.npy.
static bool names_a_result(arena *memory, const wick_graph *graph, const char *word) {
    if (!is_assignment(word)) return false;
    const char *top = arena_string(memory, word, strcspn(word, "/"));
    const char *value = strchr(top, '=') + 1;
    if (*value && path_exists(top)) return false;
    if (find_result(graph, word) < graph->result_count) return true;
    // What is left is a path, or else a misspelt result, which must not become a file.
    const bool has_number = is_digit(value[*value == '-']);
    if (has_number || strpbrk(arena_string(memory, top, value - top), " -,+")) return false;
    MISUSED(memory, "there is no result '%.*s'; for a file of that name, write ./%s",
            (int)(value - top - 1), word, word);
}

static void add_output(arena *memory, stream_request *request, size_t result, const char *path) {
    if (path && !*path) MISUSED(memory, "expected -o RESULT=PATH");
    for (size_t i = 0; i < request->output_count; i++)
        if (request->outputs[i].index == result)
            MISUSED(memory, "the result %s has two outputs", request->graph->results[result].name);
    const stream_output added = {result, path ? expand_home(memory, path) : NULL};
    *ARENA_PUSH(memory, request->outputs, request->output_count) = added;
}

void parse_outputs(arena *memory, stream_request *request, const word_list *paths) {
    const wick_graph *graph = request->graph;
    for (size_t i = 0; i < paths->count; i++) {
        const char *word = paths->words[i];
        if (names_a_result(memory, graph, word))
            add_output(memory, request, find_result(graph, word), strchr(word, '=') + 1);
    }
    const size_t named = request->output_count, count = graph->result_count;
    if (named > 0 && named == paths->count) return;
    if (named > 0 || (paths->count > 1 && paths->count != count))
        MISUSED(memory,
                "there %s %zu result%s: give one -o for all, one for each, or -o RESULT=PATH",
                count == 1 ? "is" : "are", count, plural(count));
    for (size_t i = 0; i < count; i++)
        add_output(memory, request, i,
                   paths->count ? paths->words[paths->count > 1 ? i : 0] : NULL);
}

#include "tools/cli/options.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static void print_help(const command_line *line) {
    printf("%s\nOptions:\n", line->usage);
    for (size_t i = 0; i < line->option_count; i++) {
        const option *entry = &line->options[i];
        const char short_form[] = {'-', entry->letter, ',', '\0'};
        char long_form[64];
        snprintf(long_form, sizeof long_form, "--%s%s %s", entry->choice ? "[no-]" : "",
                 entry->name, entry->value_name ? entry->value_name : "");
        printf("  %-3s %-22s %s\n", entry->letter ? short_form : "", long_form, entry->help);
    }
    printf("  -h, %-22s Print this help\n", "--help");
}

static bool is_negative(const char *word) {
    return strncmp(word, "--no-", strlen("--no-")) == 0;
}

// `*out_value` is a value that is part of the same word, or NULL.
static const option *find_option(const command_line *line, const char *word,
                                 const char **out_value) {
    const size_t length = strcspn(word + 2, "=");
    const char *rest = word[1] == '-' ? word + 2 + length : word + 2;
    *out_value = *rest == '=' ? rest + 1 : *rest ? rest : NULL;
    for (size_t i = 0; i < line->option_count; i++) {
        const option *entry = &line->options[i];
        if (word[1] == entry->letter) return entry;
        const size_t skipped = entry->choice && is_negative(word) ? strlen("no-") : 0;
        if (word[1] == '-' && strlen(entry->name) + skipped == length &&
            memcmp(entry->name, word + 2 + skipped, length - skipped) == 0)
            return entry;
    }
    return NULL;
}

static bool holds_indices(const char *word) {
    return word[0] >= '0' && word[0] <= '9' && word[strspn(word, "0123456789,")] == '\0';
}

static wick_status add_indices(const option *entry, const char *word) {
    index_list *list = entry->indices;
    if (!holds_indices(word))
        return FAIL(WICK_INVALID, "--%s takes integers from 0 up, not '%s'", entry->name, word);
    for (char *end; *word; word = end + strspn(end, ",")) {
        if (list->count == OPTION_MAX_VALUES)
            return FAIL(WICK_LIMIT, "--%s takes at most %d values", entry->name, OPTION_MAX_VALUES);
        errno = 0;
        list->indices[list->count++] = strtoull(word, &end, 10);
        if (errno) return FAIL(WICK_LIMIT, "--%s: %s is too large", entry->name, word);
    }
    return WICK_OK;
}

static wick_status add_value(const option *entry, const char *value) {
    if (entry->indices) return add_indices(entry, value);
    if (entry->word) {
        if (*entry->word) return FAIL(WICK_INVALID, "--%s is given twice", entry->name);
        *entry->word = value;
        return WICK_OK;
    }
    if (entry->words->count == OPTION_MAX_VALUES)
        return FAIL(WICK_LIMIT, "--%s takes at most %d values", entry->name, OPTION_MAX_VALUES);
    entry->words->words[entry->words->count++] = value;
    return WICK_OK;
}

// Reads the option at argv[*at], and leaves *at on its last word.
static wick_status read_option(const command_line *line, int argc, char **argv, int *at) {
    const char *word = argv[*at], *value;
    const option *entry = find_option(line, word, &value);
    if (!entry) return FAIL(WICK_INVALID, "unknown option '%s'", word);
    if (entry->flag || entry->choice) {
        if (entry->flag)
            *entry->flag = true;
        else
            *entry->choice = is_negative(word) ? CHOICE_NO : CHOICE_YES;
        return value ? FAIL(WICK_INVALID, "--%s takes no value", entry->name) : WICK_OK;
    }
    if (!value && *at + 1 < argc) value = argv[++*at];
    if (!value || !*value) return FAIL(WICK_INVALID, "%s needs %s", word, entry->value_name);
    TRY(add_value(entry, value));
    while (entry->indices && *at + 1 < argc && holds_indices(argv[*at + 1]))
        TRY(add_indices(entry, argv[++*at]));
    return WICK_OK;
}

bool options_parse(command_line *line, int argc, char **argv) {
    line->operands = argv + 1;
    line->operand_count = 0;
    line->exit_status = EXIT_SUCCESS;
    bool only_operands = false;
    for (int at = 1; at < argc; at++) {
        char *word = argv[at];
        if (only_operands || word[0] != '-' || word[1] == '\0') {
            line->operands[line->operand_count++] = word;
            only_operands |= line->ends_at_operand;
        } else if (strcmp(word, "--") == 0) {
            only_operands = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            print_help(line);
            return false;
        } else if (read_option(line, argc, argv, &at) != WICK_OK) {
            line->exit_status = report_usage(argv[0], "%s", wick_error_message());
            return false;
        }
    }
    return true;
}

wick_status selection_check(const index_list *selection, size_t graph_count) {
    for (size_t i = 0; i < selection->count; i++)
        if (selection->indices[i] >= graph_count)
            return FAIL(WICK_INVALID, "there is no graph %zu: found %zu graph%s, numbered from 0",
                        selection->indices[i], graph_count, plural(graph_count));
    return WICK_OK;
}

bool selection_has(const index_list *selection, size_t index) {
    for (size_t i = 0; i < selection->count; i++)
        if (selection->indices[i] == index) return true;
    return selection->count == 0;
}

// Reading a command's options from a table, which also makes its help.
//
// Options go anywhere among the operands, as `--name value`, `--name=value`, `-n value` or
// `-nvalue`. After `--`, every word is an operand.
#pragma once

#include "tools/cli/cli.h"

enum { OPTION_MAX_VALUES = 1024 };

typedef struct word_list {
    size_t count;
    const char *words[OPTION_MAX_VALUES + 1]; // NULL follows the last.
} word_list;

typedef struct index_list {
    size_t count;
    size_t indices[OPTION_MAX_VALUES];
} index_list;

typedef enum choice { CHOICE_UNSAID, CHOICE_YES, CHOICE_NO } choice;

// Exactly one destination is set, and it starts zeroed.
typedef struct option {
    const char *name;       // Without its dashes.
    char letter;            // The short form, or 0.
    const char *value_name; // For the help. NULL for a flag.
    const char *help;
    bool *flag;
    choice *choice;      // `--name` or `--no-name`, whichever comes last.
    const char **word;   // May be given once.
    word_list *words;    // May be repeated.
    index_list *indices; // Takes all the integers that follow: `--graphs 0 3` or `--graphs=0,3`.
} option;

typedef struct command_line {
    const char *usage; // The help, up to the list of options.
    const option *options;
    size_t option_count;
    bool ends_at_operand; // The first is a program, and the rest are its own.

    // Filled by options_parse.
    char **operands;
    size_t operand_count;
    int exit_status;
} command_line;

#define DEVICE_HELP "cpu, cuda[:N] or wick://HOST:PORT[/DEVICE] (default: the best present)"

// Reorders argv. False means that it has printed the help or a usage error, and that the command
// should return `exit_status`.
bool options_parse(command_line *line, int argc, char **argv);

// What `--graphs` means. Fails if an index is not below `graph_count`.
wick_status selection_check(const index_list *selection, size_t graph_count);
// An empty selection holds every graph.
bool selection_has(const index_list *selection, size_t index);

#include "compiler/formats/graph_source.h"
#include "support/base/numbers.h"
#include "support/base/text.h"
#include "tools/cli/options.h"
#include "tools/files/output.h"

static const char usage[] =
    "Usage: wick extract LOG... [--graphs N...] [--out DIR]\n"
    "\n"
    "Prints the graphs of PyTorch JIT logs, as IR that wick and torch.parse_ir both read. They "
    "are\n"
    "numbered from 0, across all the logs. '-' is standard input. To make a log:\n"
    "\n"
    "  WICK_LOG=fallbacks python train.py 2> train.log\n"
    "  PYTORCH_JIT_LOG_LEVEL='>>tensorexpr_fuser' python train.py 2> train.log\n";

typedef struct extraction {
    index_list selection;
    const char *folder;
    const char *path; // Of the log being read.
    output *files;
    text held; // Selected graphs wait here, until every index is known to exist.
    size_t found, kept, broken;
} extraction;

static wick_status write_graph(const extraction *state, size_t index, const char *source) {
    char name[32];
    snprintf(name, sizeof name, "%zu.ir", index);
    return output_add_inside(state->files, state->folder, name, source, strlen(source));
}

static wick_status take_graph(void *context, const source_graph *graph) {
    extraction *state = context;
    if (graph->is_formula)
        return FAIL(WICK_INVALID, "%s holds no graphs; to log some, " HOW_TO_LOG, state->path);
    const size_t index = state->found++;
    if (!selection_has(&state->selection, index)) return WICK_OK;
    if (!graph->clean_text) {
        report("graph %zu is left out: %s", index, graph->error);
        state->broken++;
        return WICK_OK;
    }
    const char *gap = state->kept++ ? "\n" : "";
    if (state->folder) return write_graph(state, index, graph->clean_text);
    if (state->selection.count)
        text_print(&state->held, "%s%s", gap, graph->clean_text);
    else
        printf("%s%s", gap, graph->clean_text);
    return text_status(&state->held);
}

static wick_status extract(extraction *state, char *const *paths, size_t count) {
    TRY(output_create(&state->files));
    if (state->folder) TRY(output_add_folder(state->files, state->folder));
    const source_visitor visitor = {take_graph, report_warning, state};
    for (size_t i = 0; i < count; i++) {
        state->path = paths[i];
        TRY(graph_source_read(paths[i], &visitor));
    }
    TRY(selection_check(&state->selection, state->found));
    // One damaged graph should not cost the rest of a log, unless it was asked for by number.
    if (state->broken && (state->selection.count || !state->kept))
        return FAIL(WICK_MALFORMED, "%zu graph%s could not be read", state->broken,
                    plural(state->broken));
    TRY(output_commit(state->files));
    if (state->held.data) fputs(state->held.data, stdout);
    if (state->folder)
        report("wrote %zu graph%s to %s", state->kept, plural(state->kept), state->folder);
    return WICK_OK;
}

int command_extract(int argc, char **argv) {
    extraction state = {0};
    const option options[] = {
        {"graphs", 0, "N...", "Only the graphs with these numbers", .indices = &state.selection},
        {"out", 'o', "DIR", "Write DIR/0.ir, DIR/1.ir and so on", .word = &state.folder},
    };
    command_line line = {.usage = usage, .options = options, .option_count = COUNT_OF(options)};
    if (!options_parse(&line, argc, argv)) return line.exit_status;
    if (line.operand_count == 0) return report_usage("extract", "give at least one log");

    output_guard_against_signals();
    const int exit_status = report_status(extract(&state, line.operands, line.operand_count));
    output_destroy(state.files);
    text_release(&state.held);
    return exit_status;
}

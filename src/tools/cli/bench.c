#include "runtime/remote/remote.h"
#include "support/base/numbers.h"
#include "support/base/text.h"
#include "tools/cli/bench_table.h"
#include "tools/cli/profiling.h"

static const char usage[] =
    "Usage: wick bench FILE... [--graphs N...] [--device NAME] [--torch] [--json]\n"
    "\n"
    "Runs each graph of JIT logs, IR files or formulas on seeded inputs: fused, and with each of "
    "its\n"
    "operators as a wick kernel of its own (the baseline). It compares the two results, and times\n"
    "both beside the floor, which is what a tuned streaming kernel takes to move the same bytes.\n"
    "PyTorch's runners are compared and timed too, if they are asked for.\n";

typedef struct bench_command {
    index_list selection;
    benchmark bench;
    bench_table table;
    bool prints_graphs;
    text graphs;
    const char *path; // Of the file being read.
    size_t found;
} bench_command;

// For --output: a Python list of strings, as PyTorch's scripts/jit/log_extract.py prints it.
static void keep_text(bench_command *state, const char *source) {
    text_print(&state->graphs, "%s\"\"\"", state->graphs.length ? ", " : "");
    for (; *source; source++)
        text_print(&state->graphs, "%s%c", strchr("\"\\", *source) ? "\\" : "", *source);
    text_print(&state->graphs, "\"\"\"");
}

static wick_status take_graph(void *context, const source_graph *graph) {
    bench_command *state = context;
    bench_row row = {.path = state->path, .index = state->found++, .graph = graph->graph};
    if (!selection_has(&state->selection, row.index)) return WICK_OK;
    if (state->prints_graphs && graph->clean_text) keep_text(state, graph->clean_text);
    if (benchmark_graph(&state->bench, graph, state->path, &row.measured) != WICK_OK)
        row.error = wick_error_message();
    bench_table_add(&state->table, &row);
    if (row.error) report("graph %zu: %s", row.index, row.error);
    return WICK_OK;
}

static wick_status bench_files(bench_command *state, const char *device, char *const *paths,
                               size_t count) {
    TRY(benchmark_open(&state->bench, device));
    const source_visitor visitor = {take_graph, report_warning, state};
    size_t unread = 0;
    for (size_t i = 0; i < count; i++) {
        state->path = paths[i];
        unread += report_status(graph_source_read(paths[i], &visitor)) != EXIT_SUCCESS;
    }
    bench_table_print_summary(&state->table);
    TRY(text_status(&state->graphs));
    if (state->graphs.length) printf("[%s]\n", state->graphs.data);
    if (unread) return FAIL(WICK_IO, "%zu file%s could not be read", unread, plural(unread));
    TRY(selection_check(&state->selection, state->found));
    const size_t failed = state->table.failed;
    return failed ? FAIL(WICK_INVALID, "%zu graph%s failed", failed, plural(failed)) : WICK_OK;
}

// `chosen` is what each runner's own flag says.
static void choose_runners(benchmark *bench, choice with_torch, const choice *chosen) {
    for (runner which = 0; which < RUNNER_COUNT; which++)
        bench->runners.wanted[which] = (chosen[which] ? chosen[which] : with_torch) == CHOICE_YES;
    bench->times_baseline = chosen[RUNNER_EAGER] != CHOICE_NO;
}

static bool read_shape(const char *words, shape *out) {
    for (out->rank = 0; out->rank < WICK_MAX_RANK && *words >= '0' && *words <= '9';) {
        char *end;
        out->size[out->rank++] = strtoll(words, &end, 10);
        if (!*end) return shape_is_valid(out);
        words = end + (*end == 'x' || *end == ',');
    }
    return false;
}

int command_bench(int argc, char **argv) {
    bench_command state = {
        .table.bench = &state.bench,
        .bench.defaults = {.dtype = DTYPE_F32, .shape = {2, {4096, 1024}}, .symbolic_size = 32}};
    const char *device = NULL, *size = NULL, *type = NULL;
    profiling profile = {0};
    choice with_torch = CHOICE_UNSAID, output = CHOICE_UNSAID,
           chosen[RUNNER_COUNT] = {CHOICE_UNSAID};
    const option options[] = {
        {"graphs", 0, "N...", "Only the graphs with these numbers", .indices = &state.selection},
        {"device", 0, "NAME", DEVICE_HELP, .word = &device},
        {"torch", 0, NULL, "Add all of PyTorch's runners", .choice = &with_torch},
        {"baseline", 0, NULL, "Add eager PyTorch. Its opposite drops wick's baseline too",
         .choice = &chosen[RUNNER_EAGER]},
        {"nnc-static", 0, NULL, "Add NNC, for these sizes", .choice = &chosen[RUNNER_NNC_STATIC]},
        {"nnc-dynamic", 0, NULL, "Add NNC, for any sizes", .choice = &chosen[RUNNER_NNC_DYNAMIC]},
        {"inductor", 0, NULL, "Add Inductor", .choice = &chosen[RUNNER_INDUCTOR]},
        {"output", 0, NULL, "End with the graphs, as a Python list", .choice = &output},
        {"json", 0, NULL, "Print one JSON object a line", .flag = &state.table.as_json},
        {"shape", 0, "AxB", "For inputs with no declared shape (default: 4096x1024)",
         .word = &size},
        {"dtype", 0, "TYPE", "For inputs with no declared dtype (default: float32)", .word = &type},
        PROFILING_OPTIONS(profile),
    };
    command_line line = {.usage = usage, .options = options, .option_count = COUNT_OF(options)};
    if (!options_parse(&line, argc, argv)) return line.exit_status;
    if (line.operand_count == 0) return report_usage("bench", "give at least one file");
    if (size && !read_shape(size, &state.bench.defaults.shape))
        return report_usage("bench", "'%s' is not a shape, such as 4096x1024", size);
    if (type) state.bench.defaults.dtype = dtype_from_name(type);
    if (state.bench.defaults.dtype == DTYPE_UNKNOWN)
        return report_usage("bench", "'%s' is not a dtype", type);
    state.prints_graphs = output == CHOICE_YES;
    if (state.prints_graphs && state.table.as_json)
        return report_usage("bench", "--output is not JSON; 'wick extract' prints the graphs");
    choose_runners(&state.bench, with_torch, chosen);
    if (runners_are_wanted(&state.bench.runners) && device &&
        strncmp(device, REMOTE_SCHEME, strlen(REMOTE_SCHEME)) == 0)
        return report_usage("bench", "PyTorch's runners need a device of this machine's");
    const int started = profiling_start(&profile, "bench");
    if (started != EXIT_SUCCESS) return started;

    const int exit_status =
        report_status(bench_files(&state, device, line.operands, line.operand_count));
    benchmark_close(&state.bench);
    text_release(&state.graphs);
    return profiling_finish(&profile, exit_status);
}

#include "compiler/formats/graph_source.h"
#include "runtime/cpu/cpu.h"
#include "runtime/remote/remote.h"
#include "support/base/numbers.h"
#include "support/base/text.h"
#include "tools/cli/profiling.h"
#include "tools/cli/scores.h"
#include "tools/measure/timing.h"

static const char usage[] =
    "Usage: wick bench FILE... [--graphs N...] [--device NAME] [--torch] [--json]\n"
    "\n"
    "Runs each graph of JIT logs, IR files or formulas on seeded inputs: fused, and with each of "
    "its\n"
    "operators as a wick kernel of its own (the baseline). It compares the two results, and times\n"
    "both beside the floor, which is what a tuned streaming kernel takes to move the same bytes.\n"
    "PyTorch's runners are compared and timed too, if they are asked for.\n";

typedef struct benchmark {
    index_list selection;
    trial_options options;
    wick_device *device;
    floor_meter *meter;
    peers peers;
    bool has_peers, prints_graphs;
    scores scores;
    text graphs;
    const char *path;
    size_t found;
} benchmark;

static void explain(const comparison *check) {
    if (check->wrong == 0)
        status_set_message("no inputs were found that keep its results finite");
    else
        status_set_message("%lld of %lld values differ; the first is %.9g fused and %.9g unfused",
                           (long long)check->wrong, (long long)check->elements, check->got,
                           check->expected);
}

static wick_status run_peers(benchmark *s, const source_graph *graph, graph_outcome *out) {
    exhibit *ours;
    TRY(exhibit_create(graph->graph, s->device, &s->options, out->trial, &ours));
    const wick_status status =
        peers_run(&s->peers, ours, graph->is_formula ? NULL : graph->clean_text,
                  rotation_for(s->device, out->trial->bytes), out->peers);
    exhibit_destroy(ours);
    TRY(status);
    // The others are held to eager too, so only here is a difference wick's fault.
    const peer_report *eager = &out->peers[PEER_EAGER];
    return eager->outcome == PEER_DIFFERS ? FAIL(WICK_INVALID, "against eager, %s", eager->note)
                                          : WICK_OK;
}

static wick_status measure(benchmark *s, const source_graph *graph, trial_report *trial,
                           graph_outcome *out) {
    if (!graph->graph) return FAIL(graph->status, "%s", graph->error);
    TRY_IN(trial_run(graph->graph, s->device, s->meter, &s->options, trial),
           "%s: the graph at line %lld", s->path, (long long)graph->line);
    out->trial = trial;
    if (!trial_passed(trial)) return explain(&trial->check), WICK_INVALID;
    return s->has_peers ? run_peers(s, graph, out) : WICK_OK;
}

// As PyTorch's script prints them: a Python list of strings.
static void keep_text(benchmark *s, const char *source) {
    text_print(&s->graphs, "%s\"\"\"", s->graphs.length ? ", " : "");
    for (; *source; source++)
        text_print(&s->graphs, "%s%c", strchr("\"\\", *source) ? "\\" : "", *source);
    text_print(&s->graphs, "\"\"\"");
}

static wick_status take_graph(void *context, const source_graph *graph) {
    benchmark *s = context;
    graph_outcome found = {.path = s->path, .index = s->found++, .graph = graph->graph};
    if (!selection_has(&s->selection, found.index)) return WICK_OK;
    if (!s->meter) TRY(floor_meter_create(s->device, &s->meter));
    if (s->prints_graphs && graph->clean_text) keep_text(s, graph->clean_text);
    trial_report trial;
    if (measure(s, graph, &trial, &found) != WICK_OK) found.error = wick_error_message();
    scores_add(&s->scores, &found);
    if (found.error) report("graph %zu: %s", found.index, found.error);
    return WICK_OK;
}

static wick_status bench(benchmark *s, const char *device, char *const *paths, size_t count) {
    TRY(wick_device_open(device, &s->device));
    s->scores.device = s->device;
    if (wick_device_dlpack(s->device).device_type == kDLCPU) cpu_treat_all_as_hot(s->device);
    const source_visitor visitor = {take_graph, report_warning, s};
    size_t unread = 0;
    for (size_t i = 0; i < count; i++) {
        s->path = paths[i];
        unread += report_status(graph_source_read(paths[i], &visitor)) != EXIT_SUCCESS;
    }
    scores_print_summary(&s->scores);
    TRY(text_status(&s->graphs));
    if (s->graphs.length) printf("[%s]\n", s->graphs.data);
    if (unread) return FAIL(WICK_IO, "%zu file%s could not be read", unread, plural(unread));
    TRY(selection_check(&s->selection, s->found));
    const size_t failed = s->scores.failed;
    return failed ? FAIL(WICK_INVALID, "%zu graph%s failed", failed, plural(failed)) : WICK_OK;
}

// `chosen` is what each runner's own flag says.
static void choose_runners(benchmark *s, choice with_torch, const choice *chosen) {
    for (peer which = 0; which < PEER_COUNT; which++) {
        s->peers.wanted[which] = (chosen[which] ? chosen[which] : with_torch) == CHOICE_YES;
        s->has_peers |= s->peers.wanted[which];
    }
    s->scores.has_baseline = s->options.times_baseline = chosen[PEER_EAGER] != CHOICE_NO;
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
    benchmark s = {
        .options.defaults = {.dtype = DTYPE_F32, .shape = {2, {4096, 1024}}, .symbolic_size = 32}};
    const char *device = NULL, *size = NULL, *type = NULL;
    profiling profile = {0};
    choice with_torch = CHOICE_UNSAID, output = CHOICE_UNSAID, chosen[PEER_COUNT] = {CHOICE_UNSAID};
    const option options[] = {
        {"graphs", 0, "N...", "Only the graphs with these numbers", .indices = &s.selection},
        {"device", 0, "NAME", DEVICE_HELP, .word = &device},
        {"torch", 0, NULL, "Add all of PyTorch's runners", .choice = &with_torch},
        {"baseline", 0, NULL, "Add eager PyTorch. Its opposite drops wick's baseline too",
         .choice = &chosen[PEER_EAGER]},
        {"nnc-static", 0, NULL, "Add NNC, for these sizes", .choice = &chosen[PEER_NNC_STATIC]},
        {"nnc-dynamic", 0, NULL, "Add NNC, for any sizes", .choice = &chosen[PEER_NNC_DYNAMIC]},
        {"inductor", 0, NULL, "Add Inductor", .choice = &chosen[PEER_INDUCTOR]},
        {"output", 0, NULL, "End with the graphs, as a Python list", .choice = &output},
        {"json", 0, NULL, "Print one JSON object a line", .flag = &s.scores.as_json},
        {"shape", 0, "AxB", "For inputs with no declared shape (default: 4096x1024)",
         .word = &size},
        {"dtype", 0, "TYPE", "For inputs with no declared dtype (default: float32)", .word = &type},
        PROFILING_OPTIONS(profile),
    };
    command_line line = {.usage = usage, .options = options, .option_count = COUNT_OF(options)};
    if (!options_parse(&line, argc, argv)) return line.exit_status;
    if (line.operand_count == 0) return report_usage("bench", "give at least one file");
    if (size && !read_shape(size, &s.options.defaults.shape))
        return report_usage("bench", "'%s' is not a shape, such as 4096x1024", size);
    if (type) s.options.defaults.dtype = dtype_from_name(type);
    if (s.options.defaults.dtype == DTYPE_UNKNOWN)
        return report_usage("bench", "'%s' is not a dtype", type);
    s.prints_graphs = output == CHOICE_YES;
    if (s.prints_graphs && s.scores.as_json)
        return report_usage("bench", "--output is not JSON; 'wick extract' prints the graphs");
    choose_runners(&s, with_torch, chosen);
    if (s.has_peers && device && strncmp(device, REMOTE_SCHEME, strlen(REMOTE_SCHEME)) == 0)
        return report_usage("bench", "PyTorch's runners need a device of this machine's");
    const int started = profiling_start(&profile, "bench");
    if (started != EXIT_SUCCESS) return started;

    const int exit_status = report_status(bench(&s, device, line.operands, line.operand_count));
    peers_release(&s.peers);
    text_release(&s.graphs);
    floor_meter_destroy(s.meter);
    wick_device_close(s.device);
    return profiling_finish(&profile, exit_status);
}

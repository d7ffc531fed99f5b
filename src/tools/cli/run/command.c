#include "compiler/formats/graph_source.h"
#include "compiler/graph/graph.h"
#include "support/base/io.h"
#include "support/base/numbers.h"
#include "support/base/words.h"
#include "tools/cli/profiling.h"
#include "tools/cli/run/run.h"
#include "tools/files/output.h"

static const char usage[] =
    "Usage: wick run (-e FORMULA | FILE) NAME=VALUE... [-o OUT]\n"
    "\n"
    "Runs a formula, or a FILE that holds a formula or TorchScript IR. A VALUE is a number, True,\n"
    "False, None, an .npy file, or a checkpoint: a .safetensors file or a model's folder. The\n"
    "formula runs once for each tensor name of the checkpoints. Without -o, small results are\n"
    "printed.\n"
    "\n"
    "  wick run -e 'w = lerp(a, b, t)' a=x.safetensors b=y.safetensors t=0.5 -o w.safetensors\n"
    "  wick run -e 'norm = total_norm(w)' w=model/\n"
    "  wick run graph.ir x=x.npy -o y.npy\n";

typedef struct run_command {
    arena memory;
    const char *formula, *graph_path, *dtype_name, *rest;
    word_list outputs, only, except;
    char **assignments;
    size_t assignment_count;
    stream_request request;
} run_command;

// By PyTorch's name or by that of safetensors. DTYPE_UNKNOWN unless it is a floating dtype.
static dtype parse_float_dtype(const char *name) {
    dtype type = dtype_from_name(name);
    for (dtype other = 0; other < DTYPE_COUNT; other++)
        if (dtypes[other].safetensors && strcasecmp(name, dtypes[other].safetensors) == 0)
            type = other;
    return type != DTYPE_UNKNOWN && dtypes[type].kind == WICK_FLOAT ? type : DTYPE_UNKNOWN;
}

static wick_status parse_settings(run_command *run) {
    stream_request *request = &run->request;
    request->float_dtype = run->dtype_name ? parse_float_dtype(run->dtype_name) : DTYPE_UNKNOWN;
    if (run->dtype_name && request->float_dtype == DTYPE_UNKNOWN)
        return FAIL(WICK_INVALID,
                    "--dtype takes float8_e4m3fn, float8_e5m2, float16, bfloat16, float32 or "
                    "float64, not '%s'",
                    run->dtype_name);
    if (run->rest && !is_one_of(run->rest, "keep drop"))
        return FAIL(WICK_INVALID, "--rest takes keep or drop, not '%s'", run->rest);
    if (run->rest) request->rest = strcmp(run->rest, "keep") == 0 ? REST_KEEP : REST_DROP;
    return WICK_OK;
}

static wick_status keep_only_graph(void *context, const source_graph *found) {
    run_command *run = context;
    if (found->index > 0)
        return FAIL(WICK_INVALID,
                    "%s holds several graphs; write them apart with 'wick extract --out DIR'",
                    run->graph_path);
    if (found->status != WICK_OK) return FAIL(found->status, "%s", found->error);
    run->request.graph = graph_retain(found->graph);
    return WICK_OK;
}

static wick_status read_graph(run_command *run) {
    const source_visitor visitor = {keep_only_graph, report_warning, run};
    TRY(run->formula ? wick_graph_parse(run->formula, strlen(run->formula), &run->request.graph)
                     : graph_source_read(run->graph_path, &visitor));
    const bool has_results = run->request.graph->result_count > 0;
    return has_results ? WICK_OK : FAIL(WICK_INVALID, "the graph has no results");
}

static void parse_arguments(void *context) {
    run_command *run = context;
    parse_inputs(&run->memory, &run->request, run->assignments, run->assignment_count);
    parse_outputs(&run->memory, &run->request, &run->outputs);
}

static void print_item(const char *item) {
    fprintf(stderr, "  %s\n", item);
}

static wick_status parse_and_stream(run_command *run, bool *out_misused) {
    *out_misused = parse_settings(run) != WICK_OK;
    if (*out_misused) return WICK_INVALID;
    TRY(read_graph(run));
    const wick_status parsed = arena_try(&run->memory, parse_arguments, run);
    *out_misused = parsed == WICK_INVALID;
    TRY(parsed);
    allow_many_open_files(); // Every shard stays open.
    output_guard_against_signals();
    return stream_files(&run->request, out_misused);
}

// The first word that is not NAME=VALUE. Failing that, the first that names a file, since a path
// such as lr=0.1/f.txt looks like an assignment.
static const char *find_graph_path(const command_line *line) {
    for (size_t i = 0; i < line->operand_count; i++)
        if (!is_assignment(line->operands[i])) return line->operands[i];
    for (size_t i = 0; i < line->operand_count; i++)
        if (path_exists(line->operands[i])) return line->operands[i];
    return NULL;
}

int command_run(int argc, char **argv) {
    run_command run = {.request = {.only = run.only.words,
                                   .except = run.except.words,
                                   .note = report,
                                   .note_item = print_item,
                                   .on_progress = progress_show,
                                   .on_result = print_tensor}};
    profiling profile = {0};
    const option options[] = {
        {"expression", 'e', "FORMULA", "The formula, in place of a FILE", .word = &run.formula},
        {"out", 'o', "[RESULT=]PATH", "An .npy or .safetensors file, or a folder; may be repeated",
         .words = &run.outputs},
        {"device", 0, "DEVICE", DEVICE_HELP, .word = &run.request.device},
        {"dtype", 0, "DTYPE", "For floating results: float8_e4m3fn, bfloat16, float32 and so on",
         .word = &run.dtype_name},
        {"only", 0, "GLOB", "Run only on the tensors whose names match; may be repeated",
         .words = &run.only},
        {"except", 0, "GLOB", "Leave the tensors whose names match alone; may be repeated",
         .words = &run.except},
        {"rest", 0, "keep|drop", "For tensors not chosen (default: keep, in a folder or an input)",
         .word = &run.rest},
        {"broadcast", 0, NULL, "Allow tensors of one name to differ in shape",
         .flag = &run.request.broadcast},
        {"force", 0, NULL, "Replace a checkpoint even if the output lacks some of its tensors",
         .flag = &run.request.force},
        PROFILING_OPTIONS(profile),
    };
    command_line line = {.usage = usage, .options = options, .option_count = COUNT_OF(options)};
    if (!options_parse(&line, argc, argv)) return line.exit_status;

    run.assignments = line.operands;
    if (!run.formula) run.graph_path = find_graph_path(&line);
    for (size_t i = 0; i < line.operand_count; i++)
        if (line.operands[i] != run.graph_path)
            run.assignments[run.assignment_count++] = line.operands[i];
    if (!run.formula && !run.graph_path)
        return report_usage("run", "give a formula with -e, or a file that holds one");

    const int started = profiling_start(&profile, "run");
    if (started != EXIT_SUCCESS) return started;
    bool misused;
    const wick_status status = parse_and_stream(&run, &misused);
    progress_end();
    const int exit_status =
        misused ? report_usage("run", "%s", wick_error_message()) : report_status(status);
    wick_graph_destroy(run.request.graph);
    arena_release(&run.memory);
    return profiling_finish(&profile, exit_status);
}

#include "compiler/formats/graph_source.h"
#include "support/base/io.h"
#include "support/base/numbers.h"
#include "support/base/words.h"
#include "tools/cli/axes.h"
#include "tools/cli/job.h"
#include "tools/cli/overflow.h"
#include "tools/cli/profiling.h"
#include "tools/cli/salt.h"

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

typedef struct request {
    job work;
    const char *formula, *graph_path, *device_name, *dtype_name;
    job_options options;
    char **assignments;
    size_t assignment_count;
} request;

static dtype parse_float_dtype(job *work, const char *name) {
    if (!name) return DTYPE_UNKNOWN;
    dtype type = dtype_from_name(name);
    for (dtype other = 0; other < DTYPE_COUNT; other++)
        if (dtypes[other].safetensors && strcasecmp(name, dtypes[other].safetensors) == 0)
            type = other;
    if (type == DTYPE_UNKNOWN || dtypes[type].kind != WICK_FLOAT)
        JOB_MISUSED(work, "--dtype takes float16, bfloat16, float32 or float64, not '%s'", name);
    return type;
}

static void check_rest(job *work) {
    const char *rest = work->options->rest;
    if (rest && !is_one_of(rest, "keep drop"))
        JOB_MISUSED(work, "--rest takes keep or drop, not '%s'", rest);
}

static wick_status keep_only_graph(void *context, const source_graph *found) {
    request *asked = context;
    if (found->index > 0)
        return FAIL(WICK_INVALID,
                    "%s holds several graphs; write them apart with 'wick extract --out DIR'",
                    asked->graph_path);
    if (found->status != WICK_OK) return FAIL(found->status, "%s", found->error);
    asked->work.graph = graph_retain(found->graph);
    return WICK_OK;
}

static void read_graph(request *asked) {
    job *work = &asked->work;
    const source_visitor visitor = {keep_only_graph, report_warning, asked};
    JOB_CHECK(work, asked->formula
                        ? wick_graph_parse(asked->formula, strlen(asked->formula), &work->graph)
                        : graph_source_read(asked->graph_path, &visitor));
    work->input_count = work->graph->input_count;
    work->result_count = work->graph->result_count;
    if (work->result_count == 0) JOB_FAIL(work, WICK_INVALID, "the graph has no results");
    for (size_t i = 0; i < work->graph->node_count; i++) {
        const graph_node *node = &work->graph->nodes[i];
        if (node->kind != GRAPH_OP) continue;
        work->has_totals |= op_is_list_wide(node->op);
        work->has_updates |= node->in_place;
        work->has_casts |= overflow_is_cast(node);
        work->salted |= op_is_random(node->op);
    }
    if (!work->salted) return;
    wick_graph *plain = work->graph;
    JOB_CHECK(work, salt_graph(plain, &work->graph));
    wick_graph_destroy(plain);
}

static void destroy_functions(job_functions *functions) {
    wick_function_destroy(functions->staged);
    wick_function_destroy(functions->plain);
    *functions = (job_functions){0};
}

wick_status job_compile(job *work, rewriting changes, job_functions *out_functions) {
    const wick_options staged = {.combiner = totals_combine, .combiner_context = &work->totals};
    wick_graph *graph;
    destroy_functions(out_functions);
    TRY(rewrite_graph(work->graph, changes, &graph));
    wick_status status = wick_compile(graph, work->device, NULL, &out_functions->plain);
    if (status == WICK_OK)
        status = wick_compile(graph, work->device, &staged, &out_functions->staged);
    wick_graph_destroy(graph);
    return status;
}

// Shapes that the formula cannot take at all get its own error, which no --broadcast would cure.
static void plan(job *work) {
    const size_t unequal = job_report_shapes(work);
    job_plan_outcomes(work);
    if (unequal)
        JOB_FAIL(work, WICK_INVALID, "tensors of one name must have one shape; %zu differ%s",
                 unequal, unequal == 1 ? "s" : "");
    job_check_copies(work);
}

// Apart from an overflow, what can be refused is refused before any data is read.
static void run_steps(void *context) {
    request *asked = context;
    job *work = &asked->work;
    work->float_dtype = parse_float_dtype(work, asked->dtype_name);
    check_rest(work);
    read_graph(asked);
    job_open_inputs(work, asked->assignments, asked->assignment_count);
    job_choose_destinations(work);
    job_match_positions(work);
    JOB_CHECK(work, wick_device_open(asked->device_name, &work->device));
    JOB_CHECK(work, job_compile(work, (rewriting){0}, &work->functions));
    plan(work);
    JOB_CHECK(work,
              job_compile(work, (rewriting){.widened = work->unrounded_results}, &work->functions));
    job_create_outputs(work);
    job_execute(work);
    progress_end(&work->progress);
    JOB_CHECK(work, output_commit(work->files));
    job_print_results(work);
}

static void release(job *work) {
    output_destroy(work->files);
    file_close(&work->printed);
    staging_release(&work->staging);
    for (size_t i = 0; work->inputs && i < work->input_count; i++) {
        file_close(&work->inputs[i].npy);
        checkpoint_close(work->inputs[i].list);
    }
    destroy_functions(&work->tamed);
    destroy_functions(&work->functions);
    wick_device_close(work->device);
    wick_graph_destroy(work->graph);
    arena_release(&work->memory);
}

// The first word that is no NAME=VALUE, or else the first that is a file, as lr=0.1/f.txt may be.
static const char *find_graph_path(const command_line *line) {
    for (size_t i = 0; i < line->operand_count; i++)
        if (!is_assignment(line->operands[i])) return line->operands[i];
    for (size_t i = 0; i < line->operand_count; i++)
        if (path_exists(line->operands[i])) return line->operands[i];
    return NULL;
}

int command_run(int argc, char **argv) {
    request asked = {.work.options = &asked.options};
    profiling profile = {0};
    const option options[] = {
        {"expression", 'e', "FORMULA", "The formula, in place of a FILE", .word = &asked.formula},
        {"out", 'o', "[RESULT=]PATH", "An .npy or .safetensors file, or a folder; may be repeated",
         .words = &asked.options.outputs},
        {"device", 0, "DEVICE", DEVICE_HELP, .word = &asked.device_name},
        {"dtype", 0, "DTYPE", "For floating results: float16, bfloat16, float32 or float64",
         .word = &asked.dtype_name},
        {"only", 0, "GLOB", "Run only on the tensors whose names match; may be repeated",
         .words = &asked.options.only},
        {"except", 0, "GLOB", "Leave the tensors whose names match alone; may be repeated",
         .words = &asked.options.except},
        {"rest", 0, "keep|drop", "For tensors not chosen (default: keep, in a folder or an input)",
         .word = &asked.options.rest},
        {"broadcast", 0, NULL, "Allow tensors of one name to differ in shape",
         .flag = &asked.options.broadcast},
        {"force", 0, NULL, "Replace a checkpoint even if the output lacks some of its tensors",
         .flag = &asked.options.force},
        PROFILING_OPTIONS(profile),
    };
    command_line line = {.usage = usage, .options = options, .option_count = COUNT_OF(options)};
    if (!options_parse(&line, argc, argv)) return line.exit_status;

    asked.assignments = line.operands;
    if (!asked.formula) asked.graph_path = find_graph_path(&line);
    for (size_t i = 0; i < line.operand_count; i++)
        if (line.operands[i] != asked.graph_path)
            asked.assignments[asked.assignment_count++] = line.operands[i];
    if (!asked.formula && !asked.graph_path)
        return report_usage("run", "give a formula with -e, or a file that holds one");

    const int started = profiling_start(&profile, "run");
    if (started != EXIT_SUCCESS) return started;
    allow_many_open_files(); // Every shard stays open.
    output_guard_against_signals();
    const wick_status status = arena_try(&asked.work.memory, run_steps, &asked);
    progress_end(&asked.work.progress);
    const int exit_status = asked.work.misused ? report_usage("run", "%s", wick_error_message())
                                               : report_status(status);
    release(&asked.work);
    return profiling_finish(&profile, exit_status);
}

#include "tools/stream/job.h"

#include "tools/stream/overflow.h"
#include "tools/stream/seeds.h"

static void take_graph(job *work) {
    wick_graph *graph = work->request->graph;
    work->input_count = graph->input_count;
    work->result_count = graph->result_count;
    for (const graph_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->kind != GRAPH_OP) continue;
        work->has_totals |= op_has(node->op, TRAIT_LIST_WIDE);
        work->has_updates |= node->in_place;
        work->has_casts |= overflow_is_cast(node);
        work->is_random |= op_has(node->op, TRAIT_RANDOM);
    }
    const rewriting offset_seeds = {.rule = seed_add_offset, .extra_input = "seed_offset"};
    if (work->is_random)
        JOB_CHECK(work, rewrite_graph(&work->memory, graph, offset_seeds, &work->graph));
    else
        work->graph = graph_retain(graph);
    work->arg_count = work->graph->input_count + work->result_count;
    work->staging.windows = ARENA_NEW(&work->memory, window, work->arg_count);
    work->staging.window_count = work->arg_count;
    work->args = ARENA_NEW(&work->memory, wick_arg, work->arg_count);
}

static void destroy_functions(job_functions *functions) {
    wick_function_destroy(functions->combining);
    wick_function_destroy(functions->plain);
    *functions = (job_functions){0};
}

wick_status job_compile(job *work, rewriting changes, job_functions *out_functions) {
    const wick_options combining = {.combiner = totals_combine, .combiner_context = &work->totals};
    wick_graph *graph = NULL;
    destroy_functions(out_functions);
    wick_status status = rewrite_graph(&work->memory, work->graph, changes, &graph);
    if (status == WICK_OK) status = wick_compile(graph, work->device, NULL, &out_functions->plain);
    if (status == WICK_OK)
        status = wick_compile(graph, work->device, &combining, &out_functions->combining);
    wick_graph_destroy(graph);
    return status;
}

void job_set_args(job *work, int64_t offset) {
    const size_t first_result = work->graph->input_count;
    for (size_t i = 0; i < work->arg_count; i++) {
        const window *view = &work->staging.windows[i];
        const bool is_input = i < work->input_count;
        const bool is_list =
            is_input ? work->inputs[i].list != NULL
                     : i >= first_result && work->results[i - first_result].per_position;
        work->args[i] = is_list ? wick_tensors(&view->tensor, 1) : wick_tensor(&view->tensor);
        if (!view->stored) work->args[i] = is_input ? work->inputs[i].constant : wick_none();
    }
    if (work->is_random) work->args[work->input_count] = wick_int(offset);
}

// Unequal shapes are refused only after planning. Where the formula cannot take them at all, its
// own error is the better one, since --broadcast would not help.
static void plan(job *work) {
    const size_t unequal = job_note_unequal_shapes(work);
    job_plan_results(work);
    if (unequal)
        JOB_FAIL(work, WICK_INVALID, "tensors of one name must have one shape; %zu differ%s",
                 unequal, unequal == 1 ? "s" : "");
    job_check_copies(work);
}

// Apart from an overflow, what can be refused is refused before any data is read. The graph is
// compiled once to infer its results' dtypes, and again when those say which are to be rounded.
static void run_steps(void *context) {
    job *work = context;
    take_graph(work);
    job_open_inputs(work);
    job_choose_destinations(work);
    job_match_positions(work);
    JOB_CHECK(work, wick_device_open(work->request->device, &work->device));
    JOB_CHECK(work, job_compile(work, (rewriting){0}, &work->functions));
    plan(work);
    const rewriting unrounded = {.widened = work->unrounded_results};
    JOB_CHECK(work, job_compile(work, unrounded, &work->functions));
    job_create_outputs(work);
    job_execute(work);
    job_commit_outputs(work);
}

static void release(job *work) {
    output_destroy(work->files);
    file_close(&work->in_memory);
    staging_release(&work->staging);
    for (size_t i = 0; work->inputs && i < work->input_count; i++) {
        file_close(&work->inputs[i].npy);
        checkpoint_close(work->inputs[i].list);
    }
    destroy_functions(&work->without_overflow);
    destroy_functions(&work->functions);
    wick_device_close(work->device);
    wick_graph_destroy(work->graph);
    arena_release(&work->memory);
}

wick_status stream_files(const stream_request *request, bool *out_misused) {
    job work = {.request = request};
    const wick_status status = arena_try(&work.memory, run_steps, &work);
    *out_misused = work.misused;
    // Closing a worker's device can fail too, and must not hide the job's own error.
    const failure_record failure = *status_failure();
    release(&work);
    *status_failure() = failure;
    return status;
}

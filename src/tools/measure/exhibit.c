#include "tools/measure/exhibit.h"

#include "compiler/fuse/fallback.h"
#include "runtime/api/function.h"
#include "tools/measure/lane.h"

#include <stdlib.h>

typedef struct whole_exhibit {
    exhibit shown;
    lane before, after;
    text fallback;
    wick_arg *outcome;
} whole_exhibit;

static bool draws_numbers(const wick_graph *graph) {
    for (const graph_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->kind == GRAPH_OP && op_is_random(node->op) && node->op != OP_native_dropout)
            return true;
    return false;
}

static wick_status fill_exhibit(const subject *on, whole_exhibit *made) {
    const wick_graph *graph = on->graph;
    TRY(lane_fill(&made->before, on));
    TRY(lane_fill(&made->after, on));
    TRY(lane_run_fused(&made->after, on));
    const binding *bound = made->after.binding->bound;
    const signature call = callee_signature(bound->callee, &bound->table, 0);
    TRY(fallback_write(&made->fallback, &call, 1, wick_device_name(on->device)));

    wick_arg *next = made->outcome = calloc(argument_count(graph) + 1, sizeof *next);
    if (!next) return FAIL_NO_MEMORY();
    for (size_t i = 0; i < graph->result_count; i++)
        *next++ = wick_results_get(made->after.results, i);
    const size_t updated_count = graph_updates_inputs(graph) ? graph->input_count : 0;
    for (size_t i = 0; i < updated_count; i++)
        if (made->after.inputs.args[i].kind == WICK_ARG_TENSOR)
            *next++ = made->after.inputs.args[i];
    made->shown = (exhibit){.device = on->device,
                            .fallback = made->fallback.data,
                            .inputs = made->before.inputs.args,
                            .outcome = made->outcome,
                            .input_count = graph->input_count,
                            .result_count = graph->result_count,
                            .outcome_count = draws_numbers(graph) ? 0 : next - made->outcome};
    return WICK_OK;
}

wick_status exhibit_create(wick_graph *graph, wick_device *device, const trial_options *options,
                           const trial_report *report, exhibit **out) {
    whole_exhibit *made = calloc(1, sizeof *made);
    if (!made) return FAIL_NO_MEMORY();
    subject on = {graph, device, &options->defaults, .choice = report->choice};
    graph->skips_dropout = true;
    wick_status status = wick_compile(graph, device, NULL, &on.function);
    if (status == WICK_OK) status = fill_exhibit(&on, made);
    graph->skips_dropout = false;
    wick_function_destroy(on.function);
    if (status != WICK_OK) return exhibit_destroy(&made->shown), status;
    *out = &made->shown;
    return WICK_OK;
}

void exhibit_destroy(exhibit *made) {
    whole_exhibit *whole = (whole_exhibit *)made;
    lane_release(&whole->before), lane_release(&whole->after);
    text_release(&whole->fallback);
    free(whole->outcome);
    free(whole);
}

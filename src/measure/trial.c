#include "measure/trial.h"

#include "api/function.h"
#include "fuse/fallback.h"
#include "measure/timing.h"
#include "measure/unfused.h"

#include <stdlib.h>

// One set of inputs, and what runs on them.
typedef struct lane {
    input_set inputs;
    wick_results *results;
    wick_binding *binding;
    unfused *steps;
} lane;

typedef struct trial {
    wick_graph *graph;
    wick_device *device;
    const trial_options *options;
    wick_function *function;
    int choice;
    lane *lanes;
    size_t lane_count;
    trial_report *report;
} trial;

static void release_lane(lane *own) {
    unfused_destroy(own->steps);
    wick_binding_destroy(own->binding);
    wick_results_destroy(own->results);
    inputs_release(&own->inputs);
    *own = (lane){0};
}

static wick_status fill_lane(const trial *t, lane *own) {
    TRY(inputs_create(&own->inputs, t->graph, t->device, &t->options->defaults));
    return inputs_fill(&own->inputs, t->graph, t->choice);
}

static wick_status run_fused(const trial *t, lane *own) {
    const size_t inputs = t->graph->input_count, results = t->graph->result_count;
    TRY(wick_synchronize(t->device, NULL));
    const uint64_t before = wick_stats().launches;
    const double start = now_microseconds();
    TRY(wick_evaluate(t->function, own->inputs.args, inputs, NULL, &own->results));
    TRY(wick_synchronize(t->device, NULL));
    if (t->report->first_milliseconds == 0)
        t->report->first_milliseconds = (now_microseconds() - start) / 1e3;
    t->report->launches = wick_stats().launches - before;
    for (size_t i = 0; i < results; i++)
        own->inputs.args[inputs + i] = wick_results_target(own->results, i);
    return wick_bind(t->function, own->inputs.args, inputs + results, &own->binding);
}

static wick_status run_unfused(const trial *t, lane *own) {
    TRY(wick_synchronize(t->device, NULL));
    const uint64_t before = wick_stats().launches;
    TRY_IN(unfused_create(t->graph, t->device, own->inputs.args, &own->steps), "unfused");
    TRY_IN(wick_synchronize(t->device, NULL), "unfused");
    t->report->baseline_launches = wick_stats().launches - before;
    return WICK_OK;
}

// ---- Checking ----

typedef struct check {
    lane fused, unfused, exact;
} check;

static bool updates_inputs(const wick_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i].in_place || graph->nodes[i].op == OP_batch_norm ||
            graph->nodes[i].op == OP_native_batch_norm)
            return true;
    return false;
}

static wick_status compare_lanes(const trial *t, const check *c, comparison *out) {
    *out = (comparison){0};
    for (size_t i = 0; i < t->graph->result_count; i++)
        TRY(compare_tensors(t->device, wick_results_get(c->fused.results, i).tensors,
                            unfused_result(c->unfused.steps, i),
                            c->exact.steps ? unfused_result(c->exact.steps, i) : NULL, out));
    for (size_t i = 0; i < t->graph->input_count && updates_inputs(t->graph); i++)
        if (c->fused.inputs.args[i].kind == WICK_ARG_TENSOR)
            TRY(compare_tensors(t->device, c->fused.inputs.args[i].tensors,
                                c->unfused.inputs.args[i].tensors,
                                c->exact.steps ? c->exact.inputs.args[i].tensors : NULL, out));
    return WICK_OK;
}

// Unfused, or a fault of the fuser's would be in the reference too.
static wick_status run_exact(const trial *t, lane *own) {
    lane narrow = {0};
    wick_status status = fill_lane(t, &narrow);
    if (status == WICK_OK) status = inputs_widen(&own->inputs, &narrow.inputs, t->graph);
    release_lane(&narrow);
    TRY(status);
    return unfused_create(t->graph, t->device, own->inputs.args, &own->steps);
}

static wick_status check_choice(const trial *t, check *c, comparison *out) {
    TRY(fill_lane(t, &c->fused));
    TRY(run_fused(t, &c->fused));
    TRY(fill_lane(t, &c->unfused));
    TRY(run_unfused(t, &c->unfused));
    TRY(compare_lanes(t, c, out));
    if (out->wrong == 0) return WICK_OK;
    TRY(run_exact(t, &c->exact));
    return compare_lanes(t, c, out);
}

// Takes the first choice of inputs that gives the most finite results, whether or not they agree.
static wick_status check_results(trial *t) {
    comparison *best = &t->report->check;
    int best_choice = 0;
    for (t->choice = 0; t->choice < INPUT_CHOICES; t->choice++) {
        check c = {0};
        comparison found;
        const wick_status status = check_choice(t, &c, &found);
        if (status == WICK_OK) {
            const traffic moved = traffic_of(c.fused.binding);
            t->report->bytes = traffic_bytes(moved);
            t->report->is_constant = moved.read + moved.updated == 0;
            t->report->takes_no_floats = !inputs_have_floats(&c.fused.inputs);
        }
        release_lane(&c.fused), release_lane(&c.unfused), release_lane(&c.exact);
        TRY(status);
        if (t->choice == 0 || found.not_finite < best->not_finite)
            *best = found, best_choice = t->choice;
        if (best->not_finite == 0) break;
    }
    t->choice = t->report->choice = best_choice;
    return WICK_OK;
}

// ---- Timing ----

static wick_status call_fused(void *context, size_t turn) {
    const trial *t = context;
    return wick_run(t->lanes[turn % t->lane_count].binding, NULL, 0, NULL);
}

static wick_status call_unfused(void *context, size_t turn) {
    const trial *t = context;
    return unfused_run(t->lanes[turn % t->lane_count].steps);
}

static wick_status time_both(trial t, floor_meter *meter) {
    for (size_t i = 0; i < t.lane_count; i++) {
        TRY(fill_lane(&t, &t.lanes[i]));
        TRY(run_fused(&t, &t.lanes[i]));
    }
    timed fused = {call_fused, &t, t.lane_count, 0};
    TRY(floor_measure(meter, &fused, traffic_of(t.lanes[0].binding), &t.report->floor));
    t.report->fused = fused.microseconds;
    if (!t.options->times_baseline) return WICK_OK;

    // Unfused, a graph moves more, and so fewer sets pass through the cache as often.
    TRY(run_unfused(&t, &t.lanes[0]));
    const size_t enough = rotation_for(t.device, unfused_bytes(t.lanes[0].steps));
    if (enough < t.lane_count) t.lane_count = enough;
    for (size_t i = 1; i < t.lane_count; i++) TRY(run_unfused(&t, &t.lanes[i]));
    timed baseline = {call_unfused, &t, t.lane_count, 0};
    TRY(time_calls(t.device, &baseline, 1));
    t.report->baseline = baseline.microseconds;
    return WICK_OK;
}

wick_status trial_run(wick_graph *graph, wick_device *device, floor_meter *meter,
                      const trial_options *options, trial_report *out_report) {
    *out_report = (trial_report){0};
    trial t = {.graph = graph, .device = device, .options = options, .report = out_report};
    TRY(wick_compile(graph, device, NULL, &t.function));
    wick_status status = check_results(&t);
    if (status == WICK_OK) {
        t.lane_count = rotation_for(device, out_report->bytes);
        t.lanes = calloc(t.lane_count, sizeof *t.lanes);
        status = t.lanes ? time_both(t, meter) : FAIL_NO_MEMORY();
    }
    for (size_t i = 0; t.lanes && i < t.lane_count; i++) release_lane(&t.lanes[i]);
    free(t.lanes);
    wick_function_destroy(t.function);
    return status;
}

// ---- Exhibits ----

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

static wick_status fill_exhibit(const trial *t, whole_exhibit *made) {
    const wick_graph *graph = t->graph;
    TRY(fill_lane(t, &made->before));
    TRY(fill_lane(t, &made->after));
    TRY(run_fused(t, &made->after));
    const binding *bound = made->after.binding->bound;
    const signature call = callee_signature(bound->callee, &bound->table, 0);
    TRY(fallback_write(&made->fallback, &call, 1, wick_device_name(t->device)));

    wick_arg *next = made->outcome = calloc(argument_count(graph) + 1, sizeof *next);
    if (!next) return FAIL_NO_MEMORY();
    for (size_t i = 0; i < graph->result_count; i++)
        *next++ = wick_results_get(made->after.results, i);
    for (size_t i = 0; i < graph->input_count && updates_inputs(graph); i++)
        if (made->after.inputs.args[i].kind == WICK_ARG_TENSOR)
            *next++ = made->after.inputs.args[i];
    made->shown = (exhibit){.device = t->device,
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
    trial_report ignored = {0};
    trial t = {graph, device, options, .choice = report->choice, .report = &ignored};
    graph->skips_dropout = true;
    wick_status status = wick_compile(graph, device, NULL, &t.function);
    if (status == WICK_OK) status = fill_exhibit(&t, made);
    graph->skips_dropout = false;
    wick_function_destroy(t.function);
    if (status != WICK_OK) return exhibit_destroy(&made->shown), status;
    *out = &made->shown;
    return WICK_OK;
}

void exhibit_destroy(exhibit *made) {
    whole_exhibit *whole = (whole_exhibit *)made;
    release_lane(&whole->before), release_lane(&whole->after);
    text_release(&whole->fallback);
    free(whole->outcome);
    free(whole);
}

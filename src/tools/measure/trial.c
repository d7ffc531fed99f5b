#include "tools/measure/trial.h"

#include "runtime/api/function.h"
#include "tools/measure/lane.h"
#include "tools/measure/timing.h"

#include <stdlib.h>

typedef struct trial {
    subject on;
    bool times_baseline;
    lane *lanes;
    size_t lane_count;
    trial_report *report;
} trial;

static wick_status run_fused(const trial *t, lane *own) {
    TRY(lane_run_fused(own, &t->on));
    if (t->report->first_milliseconds == 0) t->report->first_milliseconds = own->milliseconds;
    t->report->launches = own->launches;
    return WICK_OK;
}

static wick_status run_unfused(const trial *t, lane *own) {
    TRY_IN(lane_run_unfused(own, &t->on), "unfused");
    t->report->baseline_launches = own->launches;
    return WICK_OK;
}

// ---- Checking ----

typedef struct check {
    lane fused, unfused, exact;
} check;

static wick_status compare_lanes(const trial *t, const check *c, comparison *out) {
    *out = (comparison){0};
    for (size_t i = 0; i < t->on.graph->result_count; i++)
        TRY(compare_tensors(t->on.device, wick_results_get(c->fused.results, i).tensors,
                            unfused_result(c->unfused.steps, i),
                            c->exact.steps ? unfused_result(c->exact.steps, i) : NULL, out));
    if (!graph_updates_inputs(t->on.graph)) return WICK_OK;
    for (size_t i = 0; i < t->on.graph->input_count; i++)
        if (c->fused.inputs.args[i].kind == WICK_ARG_TENSOR)
            TRY(compare_tensors(t->on.device, c->fused.inputs.args[i].tensors,
                                c->unfused.inputs.args[i].tensors,
                                c->exact.steps ? c->exact.inputs.args[i].tensors : NULL, out));
    return WICK_OK;
}

// Unfused, or a fault of the fuser's would be in the reference too.
static wick_status run_exact(const trial *t, lane *own) {
    lane narrow = {0};
    wick_status status = lane_fill(&narrow, &t->on);
    if (status == WICK_OK) status = inputs_widen(&own->inputs, &narrow.inputs, t->on.graph);
    lane_release(&narrow);
    TRY(status);
    return unfused_create(t->on.graph, t->on.device, own->inputs.args, &own->steps);
}

static wick_status check_choice(const trial *t, check *c, comparison *out) {
    TRY(lane_fill(&c->fused, &t->on));
    TRY(run_fused(t, &c->fused));
    TRY(lane_fill(&c->unfused, &t->on));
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
    for (t->on.choice = 0; t->on.choice < INPUT_CHOICES; t->on.choice++) {
        check c = {0};
        comparison found;
        const wick_status status = check_choice(t, &c, &found);
        if (status == WICK_OK) {
            const traffic moved = traffic_of(c.fused.binding);
            t->report->bytes = traffic_bytes(moved);
            t->report->is_constant = moved.read + moved.updated == 0;
            t->report->takes_no_floats = !inputs_have_floats(&c.fused.inputs);
        }
        lane_release(&c.fused), lane_release(&c.unfused), lane_release(&c.exact);
        TRY(status);
        if (t->on.choice == 0 || found.not_finite < best->not_finite)
            *best = found, best_choice = t->on.choice;
        if (best->not_finite == 0) break;
    }
    t->on.choice = t->report->choice = best_choice;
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
        TRY(lane_fill(&t.lanes[i], &t.on));
        TRY(run_fused(&t, &t.lanes[i]));
    }
    timed fused = {call_fused, &t, t.lane_count, 0};
    TRY(floor_measure(meter, &fused, traffic_of(t.lanes[0].binding), &t.report->floor));
    t.report->fused = fused.microseconds;
    if (!t.times_baseline) return WICK_OK;

    // Unfused, a graph moves more, and so fewer sets pass through the cache as often.
    TRY(run_unfused(&t, &t.lanes[0]));
    const size_t enough = rotation_for(t.on.device, unfused_bytes(t.lanes[0].steps));
    if (enough < t.lane_count) t.lane_count = enough;
    for (size_t i = 1; i < t.lane_count; i++) TRY(run_unfused(&t, &t.lanes[i]));
    timed baseline = {call_unfused, &t, t.lane_count, 0};
    TRY(time_calls(t.on.device, &baseline, 1));
    t.report->baseline = baseline.microseconds;
    return WICK_OK;
}

wick_status trial_run(wick_graph *graph, wick_device *device, floor_meter *meter,
                      const trial_options *options, trial_report *out_report) {
    *out_report = (trial_report){0};
    trial t = {.on = {.graph = graph, .device = device, .defaults = &options->defaults},
               .times_baseline = options->times_baseline,
               .report = out_report};
    TRY(wick_compile(graph, device, NULL, &t.on.function));
    wick_status status = check_results(&t);
    if (status == WICK_OK) {
        t.lane_count = rotation_for(device, out_report->bytes);
        t.lanes = calloc(t.lane_count, sizeof *t.lanes);
        status = t.lanes ? time_both(t, meter) : FAIL_NO_MEMORY();
    }
    for (size_t i = 0; t.lanes && i < t.lane_count; i++) lane_release(&t.lanes[i]);
    free(t.lanes);
    wick_function_destroy(t.on.function);
    return status;
}

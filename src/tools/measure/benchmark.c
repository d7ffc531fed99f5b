#include "tools/measure/benchmark.h"

#include "compiler/fuse/fallback.h"
#include "runtime/api/function.h"
#include "runtime/cpu/cpu.h"
#include "tools/measure/compare.h"
#include "tools/measure/unfused.h"

// One set of a graph's inputs, and what has run on them. A zeroed one can be filled, or released.
typedef struct instance {
    input_set inputs;
    wick_results *results;
    wick_binding *binding; // Repeats the fused call,
    unfused *steps;        // and these the unfused ones.
} instance;

// The graph that is being measured.
typedef struct workload {
    benchmark *bench;
    wick_graph *graph;
    wick_function *function;
    int choice;          // Of the inputs' values: see INPUT_CHOICES.
    comparison check;    // Of the fused results with the unfused, on that choice.
    bool shows_enough;   // Enough of them are finite for their agreement to count.
    instance *instances; // They take turns while it is timed, so that none stays in the cache.
    size_t instance_count;
    measurement *found;
} workload;

static wick_status fill(const workload *work, instance *own) {
    return inputs_create(&own->inputs, work->graph, work->bench->device, &work->bench->defaults,
                         work->choice);
}

static wick_status run_fused(const workload *work, instance *own) {
    const size_t inputs = work->graph->input_count, results = work->graph->result_count;
    TRY(fill(work, own));
    TRY(wick_synchronize(work->bench->device, NULL));
    const uint64_t before = wick_stats().launches;
    const double start = now_microseconds();
    TRY(wick_evaluate(work->function, own->inputs.args, inputs, NULL, &own->results));
    TRY(wick_synchronize(work->bench->device, NULL));
    if (work->found->first_milliseconds == 0)
        work->found->first_milliseconds = (now_microseconds() - start) / 1e3;
    work->found->launches = wick_stats().launches - before;
    for (size_t i = 0; i < results; i++)
        own->inputs.args[inputs + i] = wick_results_target(own->results, i);
    return wick_bind(work->function, own->inputs.args, inputs + results, &own->binding);
}

// On inputs that are filled already.
static wick_status run_unfused(const workload *work, instance *own) {
    wick_device *device = work->bench->device;
    TRY(wick_synchronize(device, NULL));
    const uint64_t before = wick_stats().launches;
    TRY_IN(unfused_create(work->graph, device, own->inputs.args, &own->steps), "unfused");
    TRY_IN(wick_synchronize(device, NULL), "unfused");
    work->found->baseline_launches = wick_stats().launches - before;
    return WICK_OK;
}

static void release(instance *all, size_t count) {
    for (instance *own = all; own < all + count; own++) {
        unfused_destroy(own->steps);
        wick_binding_destroy(own->binding);
        wick_results_destroy(own->results);
        inputs_release(&own->inputs);
    }
}

// ---- Checking ----

// The instances of a check. EXACT is in float64, and is run only if the other two differ.
enum { FUSED, UNFUSED, EXACT, CHECKED_COUNT };

static wick_status compare_outputs(const workload *work, const instance *runs, comparison *out) {
    wick_device *device = work->bench->device;
    const unfused *exact = runs[EXACT].steps;
    *out = (comparison){0};
    for (size_t i = 0; i < work->graph->result_count; i++)
        TRY(compare_tensors(device, wick_results_get(runs[FUSED].results, i).tensors,
                            unfused_result(runs[UNFUSED].steps, i),
                            exact ? unfused_result(exact, i) : NULL, out));
    if (!graph_updates_inputs(work->graph)) return WICK_OK;
    for (size_t i = 0; i < work->graph->input_count; i++)
        if (runs[FUSED].inputs.args[i].kind == WICK_ARG_TENSOR)
            TRY(compare_tensors(device, runs[FUSED].inputs.args[i].tensors,
                                runs[UNFUSED].inputs.args[i].tensors,
                                exact ? runs[EXACT].inputs.args[i].tensors : NULL, out));
    return WICK_OK;
}

// NaN and infinity agree without showing anything, so a quarter of the results must be finite: a
// mask can make half of them infinite. A graph that makes a mask, from integers, needs only one. A
// graph that reads no input needs none, since no choice of inputs could help.
static bool shows_enough(const instance *fused, const comparison *check) {
    const traffic moved = traffic_of(fused->binding);
    const int64_t finite = check->elements - check->not_finite;
    return 4 * finite >= check->elements || (finite > 0 && !inputs_have_floats(&fused->inputs)) ||
           moved.read + moved.updated == 0;
}

static wick_status check_choice(const workload *work, instance *runs, comparison *out) {
    TRY(run_fused(work, &runs[FUSED]));
    work->found->bytes = traffic_bytes(traffic_of(runs[FUSED].binding));
    TRY(fill(work, &runs[UNFUSED]));
    TRY(run_unfused(work, &runs[UNFUSED]));
    TRY(compare_outputs(work, runs, out));
    if (out->wrong == 0) return WICK_OK;
    // The reference is run unfused, or a fault of the fuser's would be in it too.
    instance *exact = &runs[EXACT];
    TRY(fill(work, exact));
    TRY(inputs_widen(&exact->inputs));
    TRY(unfused_create(work->graph, work->bench->device, exact->inputs.args, &exact->steps));
    return compare_outputs(work, runs, out);
}

// Takes the first choice of inputs that gives the most finite results, whether or not they agree.
static wick_status check_results(workload *work) {
    for (workload next = *work; next.choice < INPUT_CHOICES; next.choice++) {
        instance runs[CHECKED_COUNT] = {0};
        const wick_status status = check_choice(&next, runs, &next.check);
        next.shows_enough = status == WICK_OK && shows_enough(&runs[FUSED], &next.check);
        release(runs, CHECKED_COUNT);
        TRY(status);
        if (next.choice == 0 || next.check.not_finite < work->check.not_finite) *work = next;
        if (work->check.not_finite == 0) break;
    }
    return WICK_OK;
}

// ---- Timing ----

static wick_status call_fused(void *context, size_t turn) {
    const workload *work = context;
    return wick_run(work->instances[turn % work->instance_count].binding, NULL, 0, NULL);
}

static wick_status call_unfused(void *context, size_t turn) {
    const workload *work = context;
    return unfused_run(work->instances[turn % work->instance_count].steps);
}

static wick_status time_both(workload work) {
    for (size_t i = 0; i < work.instance_count; i++) TRY(run_fused(&work, &work.instances[i]));
    timed fused = {call_fused, &work, work.instance_count, 0};
    const traffic moved = traffic_of(work.instances[0].binding);
    TRY(floor_measure(&work.bench->meter, &fused, moved, &work.found->floor));
    work.found->fused = fused.microseconds;
    if (!work.bench->times_baseline) return WICK_OK;

    // An unfused graph moves more bytes, so fewer instances are enough to flush the cache.
    TRY(run_unfused(&work, &work.instances[0]));
    const size_t enough = rotation_for(work.bench->device, unfused_bytes(work.instances[0].steps));
    if (enough < work.instance_count) work.instance_count = enough;
    for (size_t i = 1; i < work.instance_count; i++) TRY(run_unfused(&work, &work.instances[i]));
    timed baseline = {call_unfused, &work, work.instance_count, 0};
    TRY(time_calls(work.bench->device, &baseline, 1));
    work.found->baseline = baseline.microseconds;
    return WICK_OK;
}

static wick_status check_and_time(workload *work) {
    TRY(wick_compile(work->graph, work->bench->device, NULL, &work->function));
    TRY(check_results(work));
    work->instance_count = rotation_for(work->bench->device, work->found->bytes);
    return time_both(*work);
}

// ---- PyTorch ----

// A formula has no IR of its own, so PyTorch is given that of its fallback.
static wick_status ask_runners(workload work, const source_graph *source) {
    enum { BEFORE, AFTER };
    instance runs[2] = {0};
    text fallback = {0};
    runner_report *reports = work.found->runners;
    work.found = &(measurement){0}; // This call's launches are not those that were timed.
    wick_status status = fill(&work, &runs[BEFORE]);
    if (status == WICK_OK) status = run_fused(&work, &runs[AFTER]);
    if (status == WICK_OK) {
        const binding *bound = runs[AFTER].binding->bound;
        const signature call = callee_signature(bound->callee, &bound->table, 0);
        status = fallback_write(&fallback, &call, 1, wick_device_name(work.bench->device));
    }
    const runner_call call = {.device = work.bench->device,
                              .graph = work.graph,
                              .ir = source->is_formula ? fallback.data : source->clean_text,
                              .instance_count = work.instance_count,
                              .inputs_before = runs[BEFORE].inputs.args,
                              .inputs_after = runs[AFTER].inputs.args,
                              .results = runs[AFTER].results};
    if (status == WICK_OK) status = runners_run(&work.bench->runners, &call, reports);
    text_release(&fallback);
    release(runs, 2);
    return status;
}

static wick_status compare_with_pytorch(workload *work, const source_graph *source) {
    work->graph->skips_dropout = true; // PyTorch would drop other elements.
    wick_status status = wick_compile(work->graph, work->bench->device, NULL, &work->function);
    if (status == WICK_OK) {
        status = ask_runners(*work, source);
        wick_function_destroy(work->function);
    }
    work->graph->skips_dropout = false;
    // The other runners are held to eager too, so only a difference from eager is wick's fault.
    const runner_report *eager = &work->found->runners[RUNNER_EAGER];
    if (status != WICK_OK || eager->outcome != RUNNER_DIFFERS) return status;
    return FAIL(WICK_INVALID, "against eager, %s", eager->note);
}

// ---- The whole ----

wick_status benchmark_graph(benchmark *bench, const source_graph *source, const char *path,
                            measurement *out) {
    *out = (measurement){0};
    if (!source->graph) return FAIL(source->status, "%s", source->error);
    instance instances[MOST_ROTATION] = {0};
    workload work = {.bench = bench, .graph = source->graph, .instances = instances, .found = out};
    const wick_status status = check_and_time(&work);
    release(instances, work.instance_count);
    wick_function_destroy(work.function);
    if (status != WICK_OK) *out = (measurement){0};
    TRY_IN(status, "%s: the graph at line %lld", path, (long long)source->line);
    out->has_times = true;
    if (work.check.wrong > 0)
        return FAIL(WICK_INVALID,
                    "%lld of %lld values differ; the first is %.9g fused and %.9g unfused",
                    (long long)work.check.wrong, (long long)work.check.elements, work.check.got,
                    work.check.expected);
    if (!work.shows_enough)
        return FAIL(WICK_INVALID, "no inputs were found that keep its results finite");
    return runners_are_wanted(&bench->runners) ? compare_with_pytorch(&work, source) : WICK_OK;
}

wick_status benchmark_open(benchmark *bench, const char *device) {
    TRY(wick_device_open(device, &bench->device));
    if (wick_device_dlpack(bench->device).device_type == kDLCPU)
        cpu_treat_all_as_hot(bench->device);
    bench->meter.device = bench->device;
    return WICK_OK;
}

void benchmark_close(benchmark *bench) {
    runners_release(&bench->runners);
    floor_meter_release(&bench->meter);
    wick_device_close(bench->device);
}

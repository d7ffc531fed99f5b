// Settles the dtype and shape of every result at every position, and which are only copied.
//
// Checkpoints hold integer buffers, such as step counts and position ids, among their weights. A
// formula that would turn one into floats, or that takes no integers, was not meant for it.
#include "base/numbers.h"
#include "cli/job.h"

#include <stdio.h>

enum { NAMES_SHOWN = 5 };

typedef struct planner {
    job *work;
    window *windows;
    wick_arg *args;
    wick_layout *layouts;
    bool has_floats; // At some position.
} planner;

void job_check_at(job *work, const position *at, wick_status status) {
    if (status == WICK_OK || !at->name) {
        JOB_CHECK(work, status);
        return;
    }
    // Each call has lists of one, so the engine's position would only mislead.
    const char *message = wick_error_message(), *prefix = "position 0: ";
    if (strncmp(message, prefix, strlen(prefix)) == 0) message += strlen(prefix);
    JOB_FAIL(work, status, "tensor '%.200s': %s", at->name, message);
}

static bool is_integral(dtype type) {
    return dtypes[type].kind <= WICK_INT;
}

static bool holds_only_integers(const job *work, const position *at) {
    for (size_t i = 0; i < work->input_count; i++)
        if (work->inputs[i].list && !is_integral(at->inputs[i]->dtype)) return false;
    return work->first_list != NULL;
}

static wick_status infer(const planner *plan, const position *at, bool as_floats) {
    const job *work = plan->work;
    for (size_t i = 0; i < work->input_count; i++) {
        plan->args[i] = work->inputs[i].constant;
        if (!at->inputs[i]) continue;
        window *view = &plan->windows[i];
        *view = (window){.stored = at->inputs[i], .part = region_whole(at->inputs[i])};
        window_describe(view, work->device);
        const bool listed = work->inputs[i].list != NULL;
        if (listed && as_floats) view->tensor.dtype = dtype_to_dlpack(DTYPE_F32);
        plan->args[i] = listed ? wick_tensors(&view->tensor, 1) : wick_tensor(&view->tensor);
    }
    if (work->salted) plan->args[work->input_count] = wick_int(0);
    return wick_infer(work->function, plan->args, work->graph->input_count, 0, plan->layouts);
}

// The list of the result's own name, as for `m` in `return p, m`, or else the first.
static const stored_tensor *source_of(const job *work, const position *at, size_t result) {
    for (size_t i = 0; i < work->input_count; i++)
        if (work->inputs[i].list &&
            strcmp(work->graph->inputs[i].name, work->graph->results[result].name) == 0)
            return at->inputs[i];
    return at->inputs[work->first_list - work->inputs];
}

static void plan_outcome(const planner *plan, position *at, size_t result, bool copied) {
    job *work = plan->work;
    const wick_layout *layout = &plan->layouts[result];
    outcome *out = &at->outcomes[result];
    out->tensor = (stored_tensor){.dtype = dtype_from_dlpack(layout->dtype), .rank = layout->ndim};
    memcpy(out->tensor.shape, layout->shape, layout->ndim * sizeof *layout->shape);
    if (out->tensor.dtype == DTYPE_UNKNOWN)
        JOB_FAIL(work, WICK_UNSUPPORTED, "the result %s is not a tensor or a number",
                 work->graph->results[result].name);
    if (dtypes[out->tensor.dtype].kind == WICK_FLOAT && work->float_dtype != DTYPE_UNKNOWN)
        out->tensor.dtype = work->float_dtype;
    if (!copied) return;
    out->copied_from = source_of(work, at, result);
    out->tensor = *out->copied_from;
    out->tensor.file = NULL;
}

static void plan_position(const planner *plan, position *at) {
    job *work = plan->work;
    const bool integers = holds_only_integers(work, at);
    wick_status status = infer(plan, at, false);
    // A total is over floats or over integers, and never a mixture.
    bool set_aside = integers && plan->has_floats && work->has_totals;
    if (integers && (status == WICK_UNSUPPORTED || status == WICK_INVALID)) {
        set_aside = infer(plan, at, true) == WICK_OK && (plan->has_floats || !work->has_totals);
        status = set_aside ? WICK_OK : infer(plan, at, false); // For its message.
    }
    job_check_at(work, at, status);

    for (size_t i = 0; i < work->result_count; i++) {
        const wick_layout *layout = &plan->layouts[i];
        work->results[i].per_position = layout->per_position;
        if (!work->results[i].to) continue;
        const dtype type = dtype_from_dlpack(layout->dtype);
        const bool turns_float =
            integers && plan->has_floats && type != DTYPE_UNKNOWN && !is_integral(type);
        plan_outcome(plan, at, i, layout->per_position && (set_aside || turns_float));
        at->computed |= !set_aside && !at->outcomes[i].copied_from;
    }
}

static bool is_empty(const job *work, const position *at) {
    for (size_t i = 0; i < work->input_count; i++)
        if (work->inputs[i].list && stored_bytes(at->inputs[i]) == 0) return true;
    return false;
}

// A total of bfloat16 and float32 tensors is float32, so the widest position gives it.
static void choose_carrier(job *work) {
    int best = -1;
    dtype all = DTYPE_BOOL;
    for (position *at = work->positions; at < work->positions + work->position_count; at++) {
        if (!at->computed) continue;
        dtype widest = DTYPE_BOOL;
        for (size_t i = 0; i < work->input_count; i++)
            if (work->inputs[i].list) widest = dtype_promote(widest, at->inputs[i]->dtype);
        if (work->has_totals && work->carrier &&
            (dtypes[widest].kind == WICK_COMPLEX) != (dtypes[all].kind == WICK_COMPLEX))
            JOB_FAIL(work, WICK_UNSUPPORTED, "a total cannot mix real and complex tensors");
        all = dtype_promote(all, widest);
        const int rank = (int)widest + (is_empty(work, at) ? 0 : DTYPE_COUNT);
        if (rank > best) best = rank, work->carrier = at;
    }
    for (size_t i = 0; i < work->result_count && !work->carrier; i++)
        if (work->results[i].to && !work->results[i].per_position)
            JOB_FAIL(work, WICK_UNSUPPORTED,
                     "the formula needs floats, and the checkpoint has none");
}

static bool is_copied(const job *work, const position *at) {
    for (size_t i = 0; i < work->result_count; i++)
        if (at->outcomes[i].copied_from) return true;
    return false;
}

static void report_set_aside(const job *work) {
    size_t count = 0;
    bool copies = false;
    for (size_t n = 0; n < work->position_count; n++) {
        copies |= is_copied(work, &work->positions[n]);
        count += is_copied(work, &work->positions[n]) || !work->positions[n].computed;
    }
    if (count == 0) return;
    report("%zu integer or bool tensor%s %s%s%s:", count, plural(count),
           copies ? "copied through unchanged, as the formula needs floats" : "",
           copies && work->has_totals ? ", and " : "",
           work->has_totals || !copies ? "left out of the totals" : "");
    for (size_t n = 0, shown = 0; n < work->position_count && shown < NAMES_SHOWN; n++) {
        const position *at = &work->positions[n];
        if (at->computed && !is_copied(work, at)) continue;
        fprintf(stderr, "  %s\n", at->name);
        shown++;
    }
    if (count > NAMES_SHOWN) fprintf(stderr, "  and %zu more\n", count - NAMES_SHOWN);
}

void job_plan_outcomes(job *work) {
    planner plan = {.work = work,
                    .windows = ARENA_NEW(&work->memory, window, work->input_count),
                    .args = ARENA_NEW(&work->memory, wick_arg, work->graph->input_count),
                    .layouts = ARENA_NEW(&work->memory, wick_layout, work->result_count)};
    for (size_t n = 0; n < work->position_count; n++)
        plan.has_floats |= !holds_only_integers(work, &work->positions[n]);
    for (size_t n = 0; n < work->position_count; n++) plan_position(&plan, &work->positions[n]);
    choose_carrier(work);
    report_set_aside(work);
}

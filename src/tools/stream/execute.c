// Runs the function over the files, a slab at a time, in as many passes as totals.h needs.
#include "support/base/numbers.h"
#include "tools/stream/job.h"
#include "tools/stream/overflow.h"
#include "tools/stream/seeds.h"

static void add_progress(job *work, int64_t bytes_read) {
    work->bytes_read += bytes_read;
    work->request->on_progress(work->bytes_read, work->total_bytes);
}

static void copy_through(job *work, const result_plan *out) {
    char buffer[1 << 16];
    const int64_t size = stored_bytes(&out->tensor);
    for (int64_t done = 0; done < size; done += sizeof buffer) {
        const int64_t count = min_i64(size - done, sizeof buffer);
        JOB_CHECK(work, file_read(out->copied_from->file, out->copied_from->offset + done, buffer,
                                  count));
        JOB_CHECK(work, file_write(out->tensor.file, out->tensor.offset + done, buffer, count));
        add_progress(work, count);
    }
}

static slabs plan_slabs(job *work, const position *at) {
    const stored_tensor **tensors =
        ARENA_NEW(&work->memory, const stored_tensor *, work->arg_count);
    for (size_t i = 0; i < work->input_count; i++) {
        tensors[i] = at->inputs[i];
        work->args[i] = at->inputs[i] ? wick_tensor(NULL) : work->inputs[i].constant;
    }
    for (size_t i = 0; i < work->result_count; i++) {
        const result_plan *out = &at->results[i];
        // Every call must meet the same totals, so all of them compute the same results.
        const bool needed = out->tensor.file || (work->results[i].to && work->has_totals);
        if (needed && !out->copied_from) tensors[work->graph->input_count + i] = &out->tensor;
    }
    return slabs_plan(&work->memory, work->graph, tensors, work->args);
}

// Returns whether the slab holds a part of some result that is yet to be written.
static bool set_windows(job *work, const slabs *plan, int64_t slab) {
    bool adds = false;
    for (size_t i = 0; i < work->arg_count; i++) {
        window *view = &work->staging.windows[i];
        view->stored = plan->tensors[i];
        if (!view->stored) continue;
        const bool is_new = slabs_region(plan, slab, i, &view->part);
        const bool is_result = i >= work->graph->input_count;
        view->use = is_result ? WINDOW_WRITE : work->has_updates ? WINDOW_UPDATE : WINDOW_READ;
        adds |= is_result && is_new && view->stored->file;
    }
    return adds;
}

static wick_status call(job *work, const job_functions *functions, const position *at,
                        int64_t slab) {
    TRY(staging_load(&work->staging));
    job_set_args(work, seed_offset(at->name, slab));
    const bool combines = work->totals.list.active || work->totals.tensor.active;
    return totals_call(&work->totals, combines ? functions->combining : functions->plain,
                       work->args, work->arg_count);
}

static int64_t not_finite_in(const window *view) {
    return overflow_count_not_finite(view->stored->dtype, view->host,
                                     region_bytes(view->stored, &view->part));
}

static wick_status call_without_overflow(job *work, const position *at, int64_t slab) {
    const rewriting changes = {.rule = overflow_avoid, .widened = work->half_results};
    if (!work->without_overflow.plain) TRY(job_compile(work, changes, &work->without_overflow));
    return call(work, &work->without_overflow, at, slab);
}

static wick_status refuse_overflow(const job *work, size_t result, dtype stored) {
    const bool is_wide = !dtype_is_narrow_float(stored) && (work->has_casts || work->has_updates);
    return FAIL(WICK_INVALID,
                "finite values of %s would overflow to %s %s%s: use a dtype of more range, "
                "clamp them%s",
                work->graph->results[result].name, stored == DTYPE_E4M3 ? "NaN" : "infinity",
                is_wide ? "in a cast" : "as ", is_wide ? "" : dtypes[stored].name,
                work->first_list ? ", or leave the tensor out with --except" : "");
}

// Fails if some of a result's infinities or NaNs were finite values. overflow.h says how it tells.
static wick_status check_overflow(job *work, const position *at, int64_t slab, size_t result) {
    window *view = &work->staging.windows[work->graph->input_count + result];
    const stored_tensor *narrow = view->stored;
    stored_tensor wide = *narrow;
    wide.dtype = dtype_promote(narrow->dtype, DTYPE_F64);
    wide.file = NULL;
    view->stored = &wide;
    wick_status status = call_without_overflow(work, at, slab);
    // The rewritten graph is refused if a cast or an update is of a number, and not of a tensor.
    // The ordinary graph then still shows an overflow in the result's own rounding.
    if (status == WICK_INVALID || status == WICK_UNSUPPORTED) {
        staging_unload(&work->staging);
        status = call(work, &work->functions, at, slab);
    }
    if (status == WICK_OK) status = staging_fetch(&work->staging, view);
    if (status == WICK_OK && not_finite_in(view) < work->results[result].not_finite)
        status = refuse_overflow(work, result, narrow->dtype);
    staging_unload(&work->staging);
    view->stored = narrow;
    return status;
}

static wick_status run_slab(job *work, const position *at, int64_t slab) {
    TRY(call(work, &work->functions, at, slab));
    for (size_t i = 0; i < work->result_count; i++) {
        const window *view = &work->staging.windows[work->graph->input_count + i];
        work->results[i].not_finite = 0;
        if (work->totals.waits_for || !view->stored || !view->stored->file) continue;
        TRY(staging_fetch(&work->staging, view));
        if (at->results[i].may_overflow) work->results[i].not_finite = not_finite_in(view);
        TRY(staging_store(view));
    }
    staging_unload(&work->staging);
    for (size_t i = 0; i < work->result_count; i++)
        if (work->results[i].not_finite > 0) TRY(check_overflow(work, at, slab, i));
    return WICK_OK;
}

static int64_t input_bytes(const job *work, const position *at) {
    int64_t bytes = 0;
    for (size_t i = 0; at->computed && i < work->input_count; i++)
        if (at->inputs[i]) bytes += stored_bytes(at->inputs[i]);
    return bytes;
}

// A slab that adds nothing to the results is run only for its share of a reduction.
static void run_slabs(job *work, const position *at) {
    const slabs *plan = &at->slabs;
    const int64_t bytes = input_bytes(work, at);
    for (int64_t slab = 0; slab < plan->count; slab++) {
        const bool gathering = work->totals.list.gathering || work->totals.tensor.gathering;
        const int64_t share = bytes / plan->count + (slab < bytes % plan->count);
        if (!set_windows(work, plan, slab) && !gathering) {
            work->total_bytes -= share;
            continue;
        }
        job_check_at(work, at, run_slab(work, at, slab));
        add_progress(work, share);
    }
}

static void run_position(job *work, const position *at) {
    const slabs *plan = &at->slabs;
    total_scope *scope = &work->totals.tensor;
    scope->active = plan->count > 1 && plan->axes.has_tensor_wide_reduction;
    scope->known = 0;
    run_slabs(work, at);
    while (totals_end_pass(scope)) {
        work->total_bytes += input_bytes(work, at);
        run_slabs(work, at);
    }
}

// The representative goes first. It always has a result to write, so it is always called, and so
// finds out whether this pass gathers a total, for which the other positions must be called too.
static void run_pass(job *work) {
    for (size_t n = 0; n < work->position_count; n++)
        work->total_bytes += input_bytes(work, &work->positions[n]);
    if (work->has_totals) run_position(work, work->representative);
    for (position *at = work->positions; at < work->positions + work->position_count; at++)
        if (at->computed && !(work->has_totals && at == work->representative))
            run_position(work, at);
}

void job_execute(job *work) {
    work->staging.device = work->totals.device = work->device;
    int64_t calls = 0;
    for (position *at = work->positions; at < work->positions + work->position_count; at++) {
        if (at->computed) at->slabs = plan_slabs(work, at);
        calls += at->slabs.count;
    }
    work->totals.list.active = work->has_totals && calls > 1;
    add_progress(work, 0);
    do run_pass(work);
    while (totals_end_pass(&work->totals.list));

    for (size_t n = 0; n < work->position_count; n++) {
        for (size_t i = 0; i < work->result_count; i++) {
            const result_plan *out = &work->positions[n].results[i];
            if (!out->copied_from) continue;
            work->total_bytes += stored_bytes(&out->tensor);
            copy_through(work, out);
        }
    }
}

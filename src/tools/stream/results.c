// Settles the dtype and shape of every result at every position, and which are only copied.
//
// Checkpoints hold integer buffers, such as step counts and position ids, among their weights. A
// formula that would turn one into floats, or that takes no integers, was not meant for it.
#include "support/base/numbers.h"
#include "tools/stream/job.h"

void job_check_at(job *work, const position *at, wick_status status) {
    // Each call has lists of one, so the position that the engine names would only mislead.
    if (status != WICK_OK && at->name)
        JOB_FAIL(work, status, "tensor '%.200s': %s", at->name, status_message_after_position());
    JOB_CHECK(work, status);
}

static bool is_integral(dtype type) {
    return dtypes[type].kind <= WICK_INT;
}

static bool holds_floats(const stored_tensor *tensor) {
    return tensor->opaque ? tensor->opaque->is_float : !is_integral(tensor->dtype);
}

static bool takes_float_arithmetic(const stored_tensor *tensor) {
    return !tensor->opaque && !dtype_is_float8(tensor->dtype) && holds_floats(tensor);
}

void job_refuse_opaque(job *work, const position *at) {
    if (dtype_is_float8(at->opaque->dtype))
        JOB_FAIL(work, WICK_UNSUPPORTED,
                 "%s: tensor '%.200s' is %s, and fp8 takes no arithmetic: cast it first, as in "
                 "x.float(), or leave it out with --except",
                 at->opaque->file->path, at->name, dtypes[at->opaque->dtype].safetensors);
    JOB_FAIL(work, WICK_UNSUPPORTED,
             "%s: tensor '%.200s' is %s, which wick can only copy: "
             "convert it first, or leave it out with --except",
             at->opaque->file->path, at->name, at->opaque->opaque->name);
}

static bool holds_only_integers(const job *work, const position *at) {
    for (size_t i = 0; i < work->input_count; i++)
        if (work->inputs[i].list && holds_floats(at->inputs[i])) return false;
    return work->first_list != NULL;
}

static wick_status infer(job *work, const position *at, bool as_floats, wick_layout *out_layouts) {
    for (size_t i = 0; i < work->input_count; i++) {
        if (!at->inputs[i]) continue;
        window *view = &work->staging.windows[i];
        *view = (window){.stored = at->inputs[i], .part = region_whole(at->inputs[i])};
        window_describe(view, work->device);
        if (work->inputs[i].list && as_floats) view->tensor.dtype = dtype_to_dlpack(DTYPE_F32);
    }
    job_set_args(work, 0);
    return wick_infer(work->functions.plain, work->args, work->graph->input_count, 0, out_layouts);
}

// The list that the result is, as in `w = b`, or NULL.
static const job_input *list_returned(const job *work, size_t result) {
    const graph_node *node = &work->graph->nodes[work->graph->results[result].value];
    const bool is_list = node->kind == GRAPH_INPUT && work->inputs[node->input].list;
    return is_list ? &work->inputs[node->input] : NULL;
}

// The checkpoint that a result is copied from: the one that it is, or the one of its own name, as
// for `m` in `return p, m`, or else the first.
static const job_input *source_of(const job *work, size_t result) {
    if (list_returned(work, result)) return list_returned(work, result);
    for (size_t i = 0; i < work->input_count; i++)
        if (work->inputs[i].list &&
            strcmp(work->graph->inputs[i].name, work->graph->results[result].name) == 0)
            return &work->inputs[i];
    return work->first_list;
}

static void plan_copy(const job *work, position *at, size_t result) {
    result_plan *out = &at->results[result];
    // Where the output replaces an input, the tensors that are not chosen stay as they were.
    const job_input *replaced = at->chosen ? NULL : work->results[result].to->replaces;
    out->copied_from = at->inputs[(replaced ? replaced : source_of(work, result)) - work->inputs];
    out->absent = !out->copied_from;
    if (out->absent) return;
    out->tensor = *out->copied_from;
    out->tensor.file = NULL;
    at->copied = true;
}

static bool is_reduced(const job *work, const position *at, const stored_tensor *result) {
    for (size_t i = 0; i < work->input_count; i++)
        if (at->inputs[i] && shape_length(&result->shape) < shape_length(&at->inputs[i]->shape))
            return true;
    return result->shape.rank == 0;
}

// A sum of halves is a float32 until it is stored, and printing it is no reason to round it.
static dtype stored_dtype(const job *work, const position *at, size_t result) {
    const stored_tensor *made = &at->results[result].tensor;
    if (dtypes[made->dtype].kind != WICK_FLOAT) return made->dtype;
    if (work->request->float_dtype != DTYPE_UNKNOWN) return work->request->float_dtype;
    const bool is_printed = work->results[result].to->kind == TO_CALLER;
    const bool widens = is_printed && dtype_is_half(made->dtype) && is_reduced(work, at, made);
    return widens ? DTYPE_F32 : made->dtype;
}

static bool may_overflow(const job *work, const position *at, dtype made, dtype stored) {
    if (is_integral(stored) || (work->only_copies && made == stored)) return false;
    for (size_t i = 0; work->has_updates && i < work->input_count; i++)
        if (at->inputs[i] && at->inputs[i]->dtype != stored) return true;
    return work->has_casts || dtype_is_narrow_float(stored) ||
           dtypes[stored].size < dtypes[made].size;
}

static void plan_computed(job *work, position *at, size_t result, const wick_layout *layout) {
    const dtype made = dtype_from_dlpack(layout->dtype);
    if (made == DTYPE_UNKNOWN)
        JOB_FAIL(work, WICK_UNSUPPORTED, "the result %s is not a tensor or a number",
                 work->graph->results[result].name);
    result_plan *out = &at->results[result];
    out->tensor = (stored_tensor){.dtype = made, .shape.rank = layout->ndim};
    memcpy(out->tensor.shape.size, layout->shape, layout->ndim * sizeof *layout->shape);
    out->tensor.dtype = stored_dtype(work, at, result);
    work->unrounded_results[result] |= dtype_is_half(made) && out->tensor.dtype != made;
    out->may_overflow = may_overflow(work, at, made, out->tensor.dtype);
}

// The float8 of a checkpoint that can only be copied, or NULL. It is a quantized weight, whose
// scale is a tensor of its own, or one that the formula would do arithmetic on.
static const stored_tensor *unusable_float8(job *work, const position *at, wick_layout *layouts) {
    for (size_t i = 0; i < work->input_count; i++) {
        if (!work->inputs[i].list || !dtype_is_float8(at->inputs[i]->dtype)) continue;
        if (job_scale_of(work, at->name)) return at->inputs[i];
        const bool needs_cast =
            infer(work, at, false, layouts) != WICK_OK && infer(work, at, true, layouts) == WICK_OK;
        return needs_cast ? at->inputs[i] : NULL;
    }
    return NULL;
}

static void plan_position(job *work, position *at, wick_layout *layouts) {
    const bool integers = holds_only_integers(work, at);
    wick_status status = infer(work, at, false, layouts);
    // A total is over floats or over integers, and never a mixture.
    bool only_copied = integers && work->has_floats && work->has_totals;
    if (integers && (status == WICK_UNSUPPORTED || status == WICK_INVALID)) {
        only_copied =
            infer(work, at, true, layouts) == WICK_OK && (work->has_floats || !work->has_totals);
        status = only_copied ? WICK_OK
                             : infer(work, at, false, layouts); // Again, for the first message.
    }
    job_check_at(work, at, status);

    for (size_t i = 0; i < work->result_count; i++) {
        const wick_layout *layout = &layouts[i];
        work->results[i].per_position = layout->per_position;
        const dtype type = dtype_from_dlpack(layout->dtype);
        work->half_results[i] |= dtype_is_half(type);
        // A total that is not stored need not be rounded. Other results are rounded even then,
        // since a formula such as a Kahan sum reads the rounding error.
        const bool is_unwanted_total = !work->results[i].to && layout->ndim == 0;
        work->unrounded_results[i] |= dtype_is_half(type) && is_unwanted_total;
        if (!work->results[i].to) continue;
        const bool turns_float =
            integers && work->has_floats && type != DTYPE_UNKNOWN && !is_integral(type);
        if (layout->per_position && (only_copied || turns_float))
            plan_copy(work, at, i);
        else
            plan_computed(work, at, i, layout);
        at->computed |= !only_copied && !at->results[i].copied_from;
    }
}

// For a position that the formula never sees: one that is not chosen, or whose dtype is opaque.
static void plan_skipped(job *work, position *at) {
    // Copying is no answer where another checkpoint has weights that were meant to be merged.
    for (size_t i = 0; at->opaque && !work->only_copies && i < work->input_count; i++)
        if (work->inputs[i].list && takes_float_arithmetic(at->inputs[i]))
            job_refuse_opaque(work, at);
    for (size_t i = 0; i < work->result_count; i++) {
        const job_result *result = &work->results[i];
        if (!result->to || !result->per_position) continue;
        if (at->chosen || result->to->keeps_rest)
            plan_copy(work, at, i);
        else
            at->results[i].absent = true;
    }
}

// A total has the dtype of the call that writes it, and one of bfloat16 and float32 tensors must be
// float32. So the representative has the widest dtype, and is not empty if that is possible.
static void choose_representative(job *work) {
    int best = -1;
    dtype all = DTYPE_BOOL;
    for (position *at = work->positions; at < work->positions + work->position_count; at++) {
        if (!at->computed) continue;
        dtype widest = DTYPE_BOOL;
        bool is_empty = false;
        for (size_t i = 0; i < work->input_count; i++) {
            if (!work->inputs[i].list) continue;
            widest = dtype_promote(widest, at->inputs[i]->dtype);
            is_empty |= stored_bytes(at->inputs[i]) == 0;
        }
        if (work->has_totals && work->representative &&
            (dtypes[widest].kind == WICK_COMPLEX) != (dtypes[all].kind == WICK_COMPLEX))
            JOB_FAIL(work, WICK_UNSUPPORTED, "a total cannot mix real and complex tensors");
        all = dtype_promote(all, widest);
        const int merit = (int)widest + (is_empty ? 0 : DTYPE_COUNT);
        if (merit <= best) continue;
        best = merit;
        work->representative = at;
    }
}

void job_plan_results(job *work) {
    wick_layout *layouts = ARENA_NEW(&work->memory, wick_layout, work->result_count);
    position *const end = work->positions + work->position_count;
    work->half_results = ARENA_NEW(&work->memory, bool, work->result_count);
    work->unrounded_results = ARENA_NEW(&work->memory, bool, work->result_count);
    work->only_copies = !work->has_updates;
    for (size_t i = 0; i < work->result_count; i++) {
        work->results[i].per_position = list_returned(work, i) != NULL;
        work->only_copies &= work->results[i].per_position;
    }
    for (position *at = work->positions; at < end; at++)
        work->has_floats |= at->chosen && !holds_only_integers(work, at);
    for (position *at = work->positions; at < end; at++)
        if (at->chosen && !at->opaque) at->opaque = unusable_float8(work, at, layouts);
    for (position *at = work->positions; at < end; at++)
        if (at->chosen && !at->opaque) plan_position(work, at, layouts);
    for (position *at = work->positions; at < end; at++)
        if (!at->chosen || at->opaque) plan_skipped(work, at);
    choose_representative(work);
}

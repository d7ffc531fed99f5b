#include "cli/totals.h"

#include "base/numbers.h"

#include <math.h>

static double combine_reals(wick_reduction reduction, double a, double b) {
    switch (reduction) {
    case WICK_SUM: return a + b;
    case WICK_PRODUCT: return a * b;
    case WICK_MAX: return a > b || isnan(a) ? a : b;
    default: return a < b || isnan(a) ? a : b;
    }
}

static int64_t combine_integers(wick_reduction reduction, int64_t a, int64_t b) {
    switch (reduction) {
    case WICK_SUM: return (int64_t)((uint64_t)a + (uint64_t)b);
    case WICK_PRODUCT: return (int64_t)((uint64_t)a * (uint64_t)b);
    case WICK_MAX: return max_i64(a, b);
    default: return min_i64(a, b);
    }
}

wick_status totals_combine(void *context, wick_reduction reduction, const DLTensor *values,
                           wick_stream stream) {
    totals *state = context;
    total_scope *scope = values->ndim == 0 ? &state->list : &state->tensor;
    if (!scope->active) return WICK_OK;
    if (scope->seen == TOTALS_MAX)
        return FAIL(WICK_LIMIT, "a run over files has at most %d reductions", TOTALS_MAX);
    void *on_device = (char *)values->data + values->byte_offset;
    total_value *total = &scope->values[scope->seen], share;
    if (scope->seen++ < scope->known)
        return wick_upload(state->device, on_device, total, sizeof *total, stream);

    TRY(wick_download(state->device, &share, on_device, sizeof share, stream));
    if (!scope->gathering)
        *total = share;
    else if (values->dtype.code == kDLFloat)
        total->real = combine_reals(reduction, total->real, share.real);
    else
        total->integer = combine_integers(reduction, total->integer, share.integer);
    scope->gathering = true;
    state->stopped_by = scope;
    return FAIL(WICK_INVALID, "a reduction is not complete");
}

wick_status totals_call(totals *state, wick_function *function, const wick_arg *args,
                        size_t count) {
    state->tensor.seen = state->list.seen = 0;
    state->stopped_by = NULL;
    const wick_status status = wick_call(function, args, count, NULL);
    return state->stopped_by ? WICK_OK : status;
}

bool totals_end_pass(total_scope *scope) {
    const bool gathered = scope->gathering;
    scope->known += gathered;
    scope->gathering = false;
    return gathered;
}

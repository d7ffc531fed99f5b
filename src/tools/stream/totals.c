#include "tools/stream/totals.h"

#include "support/base/numbers.h"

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

static wick_status take_share(totals *state, wick_reduction reduction, const DLTensor *values,
                              wick_stream stream) {
    total_scope *scope = state->waits_for;
    total_value *total = &scope->values[scope->known + scope->shares++], share;
    TRY(wick_download(state->device, &share, (char *)values->data + values->byte_offset,
                      sizeof share, stream));
    if (!scope->gathering)
        *total = share;
    else if (values->dtype.code == kDLFloat)
        total->real = combine_reals(reduction, total->real, share.real);
    else
        total->integer = combine_integers(reduction, total->integer, share.integer);
    return WICK_OK;
}

wick_status totals_combine(void *context, wick_reduction reduction, const DLTensor *values,
                           wick_stream stream) {
    totals *state = context;
    total_scope *scope = values->ndim == 0 ? &state->list : &state->tensor;
    // Reductions with no launch between them cannot depend on each other. Later ones may, and are
    // left for another pass.
    const uint64_t launches = wick_stats().launches;
    if (state->waits_for && (state->waits_for != scope || launches != state->launches))
        return WICK_OK;
    if (!scope->active) return WICK_OK;
    if (scope->seen == TOTALS_MAX)
        return FAIL(WICK_LIMIT, "a run over files has at most %d reductions", TOTALS_MAX);
    const size_t index = scope->seen++;
    if (index < scope->known)
        return wick_upload(state->device, (char *)values->data + values->byte_offset,
                           &scope->values[index], sizeof(total_value), stream);
    state->waits_for = scope;
    state->launches = launches;
    return take_share(state, reduction, values, stream);
}

wick_status totals_call(totals *state, wick_function *function, const wick_arg *args,
                        size_t count) {
    state->tensor.seen = state->tensor.shares = state->list.seen = state->list.shares = 0;
    state->waits_for = NULL;
    TRY(wick_call(function, args, count, NULL));
    // Stages can differ by position. Only what every call had a share in is complete.
    total_scope *scope = state->waits_for;
    if (scope && (!scope->gathering || scope->shares < scope->gathering))
        scope->gathering = scope->shares;
    return WICK_OK;
}

bool totals_end_pass(total_scope *scope) {
    const size_t gathered = scope->gathering;
    scope->known += gathered;
    scope->gathering = 0;
    return gathered > 0;
}

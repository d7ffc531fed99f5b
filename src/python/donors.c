// Writing a group's result over an input that the caller has no more use for.
//
// That is always right, since a plan resolves the hazards of a result that is also an input. It is
// chosen only where that costs nothing: where each element is read by the code that then writes it.
#include "python/call.h"

#include <stdlib.h>

bool can_hold(const DLTensor *donor, const DLTensor *result) {
    if (!same_device(donor->device, result->device) ||
        dtype_from_dlpack(donor->dtype) != dtype_from_dlpack(result->dtype))
        return false;
    bool is_equal = donor->ndim == result->ndim;
    for (int d = 0; is_equal && d < donor->ndim; d++)
        is_equal = donor->shape[d] == result->shape[d] &&
                   (donor->shape[d] == 1 || donor->strides[d] == result->strides[d]);
    const int64_t length = contiguous_length(donor->ndim, donor->shape, donor->strides);
    return is_equal || (length > 0 &&
                        length == contiguous_length(result->ndim, result->shape, result->strides));
}

// Gives whether the call's arguments, as they are now, can be planned.
static bool find_cost(const call *c, wick_function *function, plan_cost *out) {
    binding *outline;
    if (WITHOUT_LOCK(function_bind(function, BINDING_OUTLINE, c->args, argument_count(c->graph),
                                   &outline)) != WICK_OK)
        return false;
    *out = cost_of(outline->plans[0]);
    binding_destroy(outline);
    return true;
}

static bool costs_no_more(const plan_cost *a, const plan_cost *than) {
    return a->stages <= than->stages && a->tasks <= than->tasks && a->bytes <= than->bytes &&
           a->temporary_bytes <= than->temporary_bytes;
}

// Gives the result's made-up address to be the input's, if it fits there.
static bool move_result(call *c, size_t result, size_t input) {
    wick_arg *target = &c->args[c->graph->input_count + result];
    const wick_arg *donor = &c->args[input];
    if (target->kind != WICK_ARG_TENSOR || donor->kind != WICK_ARG_TENSOR ||
        !can_hold(donor->tensors, target->tensors))
        return false;
    DLTensor *moved = arena_copy(&c->memory, target->tensors, 1, sizeof *moved);
    moved->data = donor->tensors->data;
    *target = wick_tensor(moved);
    return true;
}

static bool try_donor(call *c, wick_function *function, size_t result, size_t input,
                      plan_cost *least) {
    wick_arg *target = &c->args[c->graph->input_count + result];
    const wick_arg apart = *target;
    plan_cost cost;
    if (move_result(c, result, input) && find_cost(c, function, &cost) &&
        costs_no_more(&cost, least)) {
        *least = cost;
        return true;
    }
    *target = apart;
    return false;
}

PyObject *choose_donors(call *c, wick_function *function, PyObject *offered, sharing *out) {
    const size_t result_count = c->graph->result_count, offer_count = PyTuple_Size(offered);
    PyObject *taken = call_own(c, PyList_New(0));
    plan_cost least;
    if (offer_count == 0 || out->donors || !find_cost(c, function, &least)) return Py_NewRef(taken);
    out->donors = malloc((result_count + 1) * sizeof *out->donors);
    if (!out->donors) arena_unwind(&c->memory, FAIL_NO_MEMORY());
    for (size_t result = 0; result < result_count; result++) out->donors[result] = -1;
    for (size_t offer = 0; offer < offer_count; offer++) {
        const size_t input = index_at(c, offered, offer, c->graph->input_count);
        for (size_t result = 0; result < result_count; result++) {
            if (out->donors[result] >= 0 || !try_donor(c, function, result, input, &least))
                continue;
            out->donors[result] = (int)input;
            call_append(c, taken, PyLong_FromSize_t(input));
            break;
        }
    }
    return Py_NewRef(taken);
}

#include "tools/measure/samples.h"

#include "support/base/status.h"

#include <string.h>

wick_status compile_formula(wick_device *device, const char *formula,
                            wick_function **out_function) {
    wick_graph *graph;
    TRY(wick_graph_parse(formula, strlen(formula), &graph));
    const wick_status status = wick_compile(graph, device, NULL, out_function);
    wick_graph_destroy(graph);
    return status;
}

wick_status run_formula(wick_device *device, const char *formula, const wick_arg *args,
                        size_t count) {
    wick_function *function;
    TRY(compile_formula(device, formula, &function));
    const wick_status status = wick_call(function, args, count, NULL);
    wick_function_destroy(function);
    return status;
}

wick_status sample_create(sample *out, wick_device *device, dtype type, const shape *size,
                          const int64_t *strides) {
    *out = (sample){.device = device, .dtype = type, .shape = *size, .span = 1};
    if (!shape_is_valid(size))
        return FAIL(WICK_LIMIT, "the shape %s is too large", shape_print(size).text);
    strides_contiguous(size, out->strides);
    if (strides) memcpy(out->strides, strides, size->rank * sizeof *strides);
    for (int d = 0; d < size->rank; d++) {
        int64_t reach;
        if (out->strides[d] < 0 ||
            __builtin_mul_overflow(out->strides[d], size->size[d] - 1, &reach) ||
            reach > SHAPE_MAX_LENGTH)
            return FAIL(WICK_LIMIT, "the strides of a tensor of %s are negative or too large",
                        shape_print(size).text);
        out->span += reach;
    }
    if (shape_length(size) == 0) out->span = 0;
    out->tensor = (DLTensor){.device = wick_device_dlpack(device),
                             .ndim = size->rank,
                             .dtype = dtype_to_dlpack(type),
                             .shape = out->shape.size,
                             .strides = out->strides};
    return wick_alloc(device, out->span * dtypes[type].size, &out->tensor.data);
}

void sample_release(sample *made) {
    wick_free(made->device, made->tensor.data);
    made->tensor.data = NULL;
}

// All of a sample's memory, as real numbers.
static DLTensor flat_view(const sample *of, int64_t *length) {
    const dtype part = dtype_real_part(of->dtype);
    *length = of->span * (part == of->dtype ? 1 : 2);
    return (DLTensor){
        of->tensor.data, of->tensor.device, 1, dtype_to_dlpack(part), length, NULL, 0};
}

wick_status sample_fill(const sample *target, value_range range, int64_t seed) {
    if (target->dtype == DTYPE_BOOL) range = (value_range){0, 2};
    if (dtypes[target->dtype].kind == WICK_INT) range = (value_range){1, 5};
    int64_t length;
    const DLTensor flat = flat_view(target, &length);
    const wick_arg args[] = {wick_tensor(&flat), wick_float(range.low),
                             wick_float(range.high - range.low), wick_int(seed)};
    return run_formula(target->device,
                       dtypes[target->dtype].kind <= WICK_INT
                           ? "x.copy_(floor(low + width * rand_like(x, dtype=float32, seed=seed)))"
                           : "x.copy_(low + width * rand_like(x, dtype=float32, seed=seed))",
                       args, 4);
}

wick_status sample_widen(sample *floats) {
    sample narrow = *floats;
    wick_status status =
        sample_create(floats, narrow.device, dtype_promote(narrow.dtype, DTYPE_F64), &narrow.shape,
                      narrow.strides);
    int64_t lengths[2];
    const DLTensor to = flat_view(floats, &lengths[0]), from = flat_view(&narrow, &lengths[1]);
    const wick_arg args[] = {wick_tensor(&to), wick_tensor(&from)};
    if (status == WICK_OK) status = run_formula(narrow.device, "x.copy_(y)", args, 2);
    sample_release(&narrow);
    return status;
}

#include "tools/measure/compare.h"

#include "runtime/device/arguments.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A copy of a tensor on the host, read in row-major order. A complex element is two values.
typedef struct reader {
    const DLTensor *tensor;
    dtype part;
    int parts;
    char *memory;
    int64_t length, offset, coordinates[WICK_MAX_RANK];
} reader;

static wick_status open_reader(reader *in, wick_device *device, const DLTensor *tensor) {
    const dtype type = dtype_from_dlpack(tensor->dtype);
    *in = (reader){.tensor = tensor, .part = dtype_real_part(type), .length = 1};
    in->parts = in->part == type ? 1 : 2;
    for (int d = 0; d < tensor->ndim; d++) in->length *= tensor->shape[d];
    if (in->length == 0) return WICK_OK;
    extent span;
    TRY(tensor_measure(tensor, &span));
    in->memory = malloc(span.high);
    if (!in->memory) return FAIL_NO_MEMORY();
    return wick_download(device, in->memory, span.data, span.high, NULL);
}

static const void *current(const reader *in, int part) {
    return in->memory + (in->offset * in->parts + part) * dtypes[in->part].size;
}

// After the last element, it is back at the first.
static void advance(reader *in) {
    for (int d = in->tensor->ndim - 1; d >= 0; d--) {
        in->offset += in->tensor->strides[d];
        if (++in->coordinates[d] < in->tensor->shape[d]) return;
        in->offset -= in->coordinates[d] * in->tensor->strides[d];
        in->coordinates[d] = 0;
    }
}

static double value_of(const reader *in, int part) {
    return in->part == DTYPE_F32 ? *(const float *)current(in, part)
                                 : dtype_read(in->part, current(in, part));
}

static bool is_close(const reader *got, const reader *expected, int part) {
    static const struct {
        double relative, absolute;
    } tolerances[DTYPE_COUNT] = {
        [DTYPE_E4M3] = {0x1p-3, 0x1p-9}, // One step, since what is cast need only be close.
        [DTYPE_E5M2] = {0x1p-2, 0x1p-16}, [DTYPE_F16] = {1e-3, 1e-5}, [DTYPE_BF16] = {1.6e-2, 1e-5},
        [DTYPE_F32] = {1.3e-6, 1e-5},     [DTYPE_F64] = {1e-7, 1e-7}};
    if (dtypes[got->part].kind != WICK_FLOAT)
        return memcmp(current(got, 0), current(expected, 0), dtypes[got->part].size) == 0;
    const double a = value_of(got, part), b = value_of(expected, part);
    if (!isfinite(a) || !isfinite(b)) return a == b || (isnan(a) && isnan(b));
    return fabs(a - b) <= tolerances[got->part].absolute + tolerances[got->part].relative * fabs(b);
}

static double worst_error(reader *expected, reader *exact) {
    double worst = 0;
    for (int64_t i = 0; i < exact->length; i++) {
        for (int part = 0; part < exact->parts; part++) {
            const double error = fabs(value_of(expected, part) - value_of(exact, part));
            if (isfinite(error) && error > worst) worst = error;
        }
        advance(expected);
        advance(exact);
    }
    return worst;
}

static void compare_all(reader *got, reader *expected, reader *exact, comparison *sum) {
    const double allowed =
        exact && dtypes[got->part].kind == WICK_FLOAT ? 2 * worst_error(expected, exact) : 0;
    for (int64_t i = 0; i < got->length; i++) {
        for (int part = 0; part < got->parts; part++) {
            sum->elements++;
            sum->not_finite += !isfinite(value_of(expected, part));
            if (is_close(got, expected, part) ||
                (exact && fabs(value_of(got, part) - value_of(exact, part)) <= allowed))
                continue;
            if (sum->wrong++ > 0) continue;
            sum->got = value_of(got, part);
            sum->expected = value_of(expected, part);
        }
        advance(got);
        advance(expected);
        if (exact) advance(exact);
    }
}

static bool have_one_shape(const DLTensor *a, const DLTensor *b) {
    return a->ndim == b->ndim &&
           (a->ndim == 0 || memcmp(a->shape, b->shape, a->ndim * sizeof *a->shape) == 0);
}

wick_status compare_tensors(wick_device *device, const DLTensor *got, const DLTensor *expected,
                            const DLTensor *exact, comparison *sum) {
    if (dtype_from_dlpack(got->dtype) != dtype_from_dlpack(expected->dtype) ||
        !have_one_shape(got, expected) || (exact && !have_one_shape(got, exact)))
        return FAIL(WICK_INVALID, "the results differ in dtype or shape");
    reader readers[3] = {0};
    wick_status status = open_reader(&readers[0], device, got);
    if (status == WICK_OK) status = open_reader(&readers[1], device, expected);
    if (status == WICK_OK && exact) status = open_reader(&readers[2], device, exact);
    if (status == WICK_OK) compare_all(&readers[0], &readers[1], exact ? &readers[2] : NULL, sum);
    for (int i = 0; i < 3; i++) free(readers[i].memory);
    return status;
}

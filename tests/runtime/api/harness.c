#include "runtime/api/harness.h"

#include "runtime/remote/remote.h"
#include "tools/worker/private.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

wick_device *device;

typedef struct owned {
    enum { HOST, MEMORY, FUNCTION, RESULTS } kind;
    void *object;
    wick_device *device;
    struct owned *older;
} owned;

static owned *newest;
static private_worker far;

static void *own(int kind, void *object) {
    owned *entry = malloc(sizeof *entry);
    assert_non_null(entry);
    *entry = (owned){kind, object, device, newest};
    newest = entry;
    return object;
}

bool harness_open(const char *name) {
    if (!name) name = getenv("WICK_TEST_DEVICE");
    char url[160];
    const bool is_remote = name && strncmp(name, "worker/", strlen("worker/")) == 0;
    wick_status status = is_remote ? private_worker_start(NULL, &far) : WICK_OK;
    if (is_remote) snprintf(url, sizeof url, "%s%s", far.name, strchr(name, '/')), name = url;
    if (status == WICK_OK) status = wick_device_open(name ? name : "cpu", &device);
    if (status == WICK_OK) return true;
    printf("%s: %s\n", status == WICK_UNAVAILABLE ? "Skipped" : "Failed", wick_error_message());
    if (status != WICK_UNAVAILABLE) exit(EXIT_FAILURE);
    return false;
}

int harness_close(int result) {
    wick_device_close(device);
    device = NULL;
    private_worker_stop(&far);
    return result != 0;
}

int harness_free(void **state) {
    (void)state;
    for (owned *older; newest; newest = older) {
        older = newest->older;
        if (newest->kind == HOST) free(newest->object);
        if (newest->kind == MEMORY) wick_free(newest->device, newest->object);
        if (newest->kind == FUNCTION) wick_function_destroy(newest->object);
        if (newest->kind == RESULTS) wick_results_destroy(newest->object);
        free(newest);
    }
    new_launches();
    new_compiles();
    return 0;
}

void *harness_alloc(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    assert_non_null(memory);
    return own(HOST, memory);
}

DLTensor *view_of(const DLTensor *base, int64_t offset, shape size, const int64_t *strides) {
    DLTensor *view = harness_alloc(1, sizeof *view);
    *view = *base;
    view->byte_offset += offset * (base->dtype.bits / 8);
    view->ndim = size.rank;
    view->shape = memcpy(harness_alloc(1, sizeof size.size), size.size, sizeof size.size);
    view->strides = harness_alloc(1, sizeof size.size);
    strides_contiguous(&size, view->strides);
    if (strides) memcpy(view->strides, strides, size.rank * sizeof *strides);
    return view;
}

DLTensor *tensor_of(dtype type, shape size, const double *values, size_t count) {
    if (count == 0) abort();
    const dtype part = dtype_real_part(type);
    const size_t bytes = shape_length(&size) * dtypes[type].size;
    char *host = malloc(bytes + 1);
    assert_non_null(host);
    for (size_t i = 0; i < bytes / dtypes[part].size; i++)
        dtype_write(part, host + i * dtypes[part].size, values[i % count]);
    DLTensor made = {.device = wick_device_dlpack(device), .dtype = dtype_to_dlpack(type)};
    assert_ok(wick_alloc(device, bytes, &made.data));
    assert_ok(wick_upload(device, own(MEMORY, made.data), host, bytes, NULL));
    free(host);
    return view_of(&made, 0, size, NULL);
}

DLTensor *small_integers(dtype type, shape size, uint64_t seed) {
    const size_t count = 2 * shape_length(&size) + 1;
    double *values = harness_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (double)(next_random(&seed) % 7) - (type == DTYPE_U8 ? 0 : 3);
    return tensor_of(type, size, values, count);
}

static int parts_of(const DLTensor *tensor) {
    return tensor->dtype.code == kDLComplex ? 2 : 1;
}

int64_t length_of(const DLTensor *tensor) {
    int64_t length = parts_of(tensor);
    for (int d = 0; d < tensor->ndim; d++) length *= tensor->shape[d];
    return length;
}

double *values_of(const DLTensor *tensor) {
    const dtype part = dtype_real_part(dtype_from_dlpack(tensor->dtype));
    const int64_t length = length_of(tensor), parts = parts_of(tensor),
                  size = tensor->dtype.bits / 8;
    double *values = harness_alloc(length, sizeof *values);
    if (length == 0) return values;
    int64_t low = 0, high = 1;
    for (int d = 0; d < tensor->ndim; d++)
        *(tensor->strides[d] < 0 ? &low : &high) += tensor->strides[d] * (tensor->shape[d] - 1);
    char *host = harness_alloc(high - low, size);
    const char *first = (char *)tensor->data + tensor->byte_offset + low * size;
    if (tensor->device.device_type == kDLCPU)
        memcpy(host, first, (high - low) * size);
    else
        assert_ok(wick_download(device, host, first, (high - low) * size, NULL));
    for (int64_t i = 0; i < length; i++) {
        int64_t offset = -low, rest = i / parts;
        for (int d = tensor->ndim - 1; d >= 0; rest /= tensor->shape[d--])
            offset += rest % tensor->shape[d] * tensor->strides[d];
        values[i] = dtype_read(part, host + offset * size + i % parts * dtypes[part].size);
    }
    return values;
}

void expect_values(const DLTensor *tensor, const double *values, size_t count, const char *file,
                   int line) {
    const double *got = values_of(tensor);
    const int64_t length = length_of(tensor);
    if (count > 1 && (size_t)length % count != 0) {
        print_error("%lld values, but %zu expected\n", (long long)length, count);
        _fail(file, line);
    }
    for (int64_t i = 0; i < length; i++) {
        const double wanted = values[i % count];
        if (got[i] == wanted || (isnan(got[i]) && isnan(wanted))) continue;
        print_error("element %lld of %lld is %.17g, not %.17g\n", (long long)i, (long long)length,
                    got[i], wanted);
        _fail(file, line);
    }
}

wick_function *function_with(const char *formula, const wick_options *options) {
    wick_graph *graph;
    wick_function *function;
    assert_ok(wick_graph_parse(formula, strlen(formula), &graph));
    assert_ok(wick_compile(graph, device, options, &function));
    wick_graph_destroy(graph);
    return own(FUNCTION, function);
}

wick_function *function_of(const char *formula) {
    return function_with(formula, NULL);
}

const wick_results *results_of(wick_function *function, const wick_arg *args, size_t count) {
    wick_results *results;
    assert_ok(wick_evaluate(function, args, count, NULL, &results));
    return own(RESULTS, results);
}

// A worker's counts come with a wait.
static wick_statistics counts(void) {
    if (device && remote_channel(device)) assert_ok(wick_synchronize(device, NULL));
    return wick_stats();
}

uint64_t new_launches(void) {
    static uint64_t seen;
    const uint64_t before = seen;
    return (seen = counts().launches) - before;
}

uint64_t new_compiles(void) {
    static uint64_t seen;
    const uint64_t before = seen;
    return (seen = counts().compiles) - before;
}

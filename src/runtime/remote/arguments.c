// A call's arguments on the wire.
#include "runtime/remote/protocol.h"

#include "compiler/fuse/shape.h"

// The first byte of a tensor is its rank, or one of these.
enum { SAME_LAYOUT = WICK_MAX_RANK + 1, HOST_NUMBER, TENSOR_FORMS };

void put_scalar(text *out, const wick_scalar *scalar) {
    put_u8(out, scalar->kind);
    if (scalar->kind <= WICK_INT) put_i64(out, scalar->integer);
    if (scalar->kind >= WICK_FLOAT) put_f64(out, scalar->real);
    if (scalar->kind == WICK_COMPLEX) put_f64(out, scalar->imaginary);
}

wick_scalar get_scalar(decoder *in) {
    wick_scalar scalar = {.kind = get_below(in, WICK_COMPLEX + 1)};
    if (scalar.kind <= WICK_INT) scalar.integer = get_i64(in);
    if (scalar.kind >= WICK_FLOAT) scalar.real = get_f64(in);
    if (scalar.kind == WICK_COMPLEX) scalar.imaginary = get_f64(in);
    return scalar;
}

static void put_cell(text *out, const argument_table *table, size_t row, size_t index) {
    const size_t at = row * table->width + index;
    const argument *cell = &table->arguments[at];
    if (cell->kind != ARGUMENT_TENSOR) {
        if (cell->kind == ARGUMENT_HOST_TENSOR) PUT_EACH(uint8_t, out, HOST_NUMBER, cell->dtype);
        put_scalar(out, table->numbers[index] ? &table->numbers[index][row] : &cell->scalar);
        return;
    }
    if (row > 0 && same_layout(cell, cell - table->width)) {
        put_u8(out, SAME_LAYOUT);
    } else {
        PUT_EACH(uint8_t, out, cell->rank, cell->dtype);
        put_bytes(out, cell->shape, cell->rank * sizeof(int64_t));
        put_bytes(out, cell->strides, cell->rank * sizeof(int64_t));
    }
    put_u64(out, (uintptr_t)table->extents[at].data);
}

void put_arguments(text *out, const argument_table *table) {
    for (size_t i = 0; i < table->width; i++) {
        put_u8(out, table->kinds[i]);
        if (is_list(table->kinds[i])) {
            put_u32(out, table->positions);
            for (size_t row = 0; row < table->positions; row++) put_cell(out, table, row, i);
        } else if (table->kinds[i] != WICK_ARG_NONE) {
            put_cell(out, table, 0, i);
        }
    }
}

typedef struct reading {
    decoder *in;
    arena *memory;
    DLDevice device;
    address_finder *find;
    void *context;
    size_t index;
    // The latest tensor on the device.
    DLTensor layout;
    extent touched;
} reading;

static void check(const reading *job) {
    if (job->in->failed)
        arena_raise(job->memory, WICK_MALFORMED, "a call's arguments are malformed");
}

static DLTensor get_host_number(reading *job) {
    const dtype type = get_below(job->in, DTYPE_COUNT), part = dtype_real_part(type);
    const wick_scalar number = get_scalar(job->in);
    char *element = arena_alloc(job->memory, 2, sizeof(double));
    if (dtypes[type].kind <= WICK_INT) {
        memcpy(element, &number.integer, dtypes[type].size);
    } else {
        dtype_write(part, element, number.real);
        dtype_write(part, element + dtypes[part].size, number.imaginary);
    }
    if (type == DTYPE_BOOL) *element = *element != 0;
    return (DLTensor){.data = element, .device = {kDLCPU, 0}, .dtype = dtype_to_dlpack(type)};
}

static void get_layout(reading *job, int rank) {
    const dtype type = get_below(job->in, DTYPE_COUNT);
    int64_t *numbers = ARENA_NEW(job->memory, int64_t, 2 * rank);
    get_bytes(job->in, numbers, 2 * rank * sizeof *numbers);
    shape size = {.rank = rank};
    memcpy(size.size, numbers, rank * sizeof *numbers);
    job->in->failed |= !shape_is_valid(&size);
    check(job);
    job->layout =
        (DLTensor){NULL, job->device, rank, dtype_to_dlpack(type), numbers, numbers + rank, 0};
    arena_check(job->memory, tensor_measure(&job->layout, &job->touched));
}

static DLTensor get_tensor(reading *job) {
    const int form = get_below(job->in, TENSOR_FORMS);
    if (form == HOST_NUMBER) return get_host_number(job);
    if (form != SAME_LAYOUT) get_layout(job, form);
    job->touched.data = (char *)(uintptr_t)get_u64(job->in);
    job->in->failed |= !job->layout.shape;
    check(job);
    DLTensor tensor = job->layout;
    if (job->touched.low != job->touched.high)
        tensor.data = job->find(job->context, job->index, &job->touched);
    return tensor;
}

static wick_arg get_argument(reading *job) {
    wick_arg arg = {.kind = get_below(job->in, WICK_ARG_SCALARS + 1)};
    arg.count = is_list(arg.kind) ? get_count(job->in) : 1;
    // Each takes at least 9 bytes of the message, which bounds what is allocated for them.
    job->in->failed |= arg.count > 1 && arg.count > job->in->left / 9;
    check(job);
    if (arg.kind == WICK_ARG_SCALAR) arg.scalar = get_scalar(job->in);
    if (arg.kind == WICK_ARG_SCALARS) {
        wick_scalar *scalars = ARENA_NEW(job->memory, wick_scalar, arg.count);
        for (size_t i = 0; i < arg.count; i++) scalars[i] = get_scalar(job->in);
        arg.scalars = scalars;
    }
    if (has_tensors(arg.kind)) {
        DLTensor *tensors = ARENA_NEW(job->memory, DLTensor, arg.count);
        for (size_t i = 0; i < arg.count; i++) tensors[i] = get_tensor(job);
        arg.tensors = tensors;
    }
    return arg;
}

wick_arg *get_arguments(decoder *in, arena *memory, size_t count, DLDevice device,
                        address_finder *find, void *context) {
    reading job = {.in = in, .memory = memory, .device = device, .find = find, .context = context};
    wick_arg *args = ARENA_NEW(memory, wick_arg, count);
    for (; job.index < count; job.index++) args[job.index] = get_argument(&job);
    check(&job);
    return args;
}

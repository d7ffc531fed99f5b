#include "runtime/device/arguments.h"

#include "compiler/fuse/shape.h"
#include "support/base/numbers.h"

#define MAX_SPAN_BYTES ((int64_t)1 << 56)

argument_label arguments_label(const argument_table *table, size_t tuple, size_t index) {
    return (argument_label){argument_name(table->graph, index), index,
                            table->arguments[index].per_position, tuple};
}

static bool is_on_device(const DLTensor *tensor, DLDevice device) {
    const DLDeviceType type = tensor->device.device_type;
    if (device.device_type == kDLCPU) return type == kDLCPU || type == kDLCUDAHost;
    return type == device.device_type && tensor->device.device_id == device.device_id;
}

static char *first_element(const DLTensor *tensor) {
    return (char *)((uintptr_t)tensor->data + tensor->byte_offset);
}

// As in PyTorch, a CPU tensor with no dimensions goes with tensors on any device.
static bool is_host_number(const argument_table *table, const DLTensor *tensor) {
    return tensor->ndim == 0 && tensor->device.device_type == kDLCPU &&
           table->device.device_type != kDLCPU && tensor->data &&
           dtype_from_dlpack(tensor->dtype) != DTYPE_UNKNOWN;
}

static wick_scalar read_host_number(const DLTensor *tensor) {
    const dtype type = dtype_from_dlpack(tensor->dtype), part = dtype_real_part(type);
    const char *element = first_element(tensor);
    wick_scalar number = {.kind = dtypes[type].kind, .real = dtype_read(part, element)};
    if (type == DTYPE_I64)
        memcpy(&number.integer, element, sizeof number.integer);
    else if (number.kind <= WICK_INT)
        number.integer = (int64_t)number.real;
    else if (number.kind == WICK_COMPLEX)
        number.imaginary = dtype_read(part, element + dtypes[part].size);
    return number;
}

static wick_status check_tensor(const argument_table *table, const DLTensor *tensor,
                                shape *out_shape) {
    if (!is_on_device(tensor, table->device))
        return FAIL_BECAUSE(WICK_INVALID, WICK_REASON_WRONG_DEVICE,
                            "it is on DLPack device %d:%d, but the function runs on %d:%d",
                            tensor->device.device_type, tensor->device.device_id,
                            table->device.device_type, table->device.device_id);
    if (dtype_from_dlpack(tensor->dtype) == DTYPE_UNKNOWN)
        return FAIL(WICK_UNSUPPORTED,
                    "its dtype (DLPack code %d, %d bits, %d lanes) is not supported",
                    tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes);
    if (tensor->ndim > WICK_MAX_RANK)
        return FAIL(WICK_LIMIT, "it has %d dimensions, and the most is %d", tensor->ndim,
                    WICK_MAX_RANK);
    if (tensor->ndim < 0 || (tensor->ndim > 0 && !tensor->shape))
        return FAIL(WICK_INVALID, "it has no shape");
    *out_shape = (shape){.rank = tensor->ndim};
    for (int d = 0; d < tensor->ndim; d++) out_shape->size[d] = tensor->shape[d];
    if (!shape_is_valid(out_shape))
        return FAIL(WICK_LIMIT, "its shape %s is negative, or has over 2^48 elements",
                    shape_print(out_shape).text);
    return WICK_OK;
}

wick_status tensor_measure(const DLTensor *tensor, extent *out) {
    const int size = tensor->dtype.bits / 8;
    *out = (extent){first_element(tensor), 0, size};
    bool is_empty = false;
    for (int d = 0; d < tensor->ndim; d++) {
        int64_t span;
        if (__builtin_mul_overflow(tensor->strides[d], max_i64(tensor->shape[d], 1) * size,
                                   &span) ||
            span > MAX_SPAN_BYTES || span < -MAX_SPAN_BYTES)
            return FAIL(WICK_LIMIT, "its strides span over 2^56 bytes");
        *(span < 0 ? &out->low : &out->high) += span - tensor->strides[d] * size;
        is_empty |= tensor->shape[d] == 0;
    }
    if (is_empty) out->low = out->high = 0;
    return WICK_OK;
}

int64_t contiguous_length(int rank, const int64_t *sizes, const int64_t *strides) {
    int64_t length = 1;
    for (int d = rank - 1; d >= 0; d--) {
        if (sizes[d] > 1 && strides[d] != length) return -1;
        length *= sizes[d];
    }
    return length;
}

static wick_status read_tensor(const argument_table *table, arena *memory, const DLTensor *tensor,
                               argument *out, extent *out_extent) {
    if (is_host_number(table, tensor)) {
        out->kind = ARGUMENT_HOST_TENSOR;
        out->dtype = dtype_from_dlpack(tensor->dtype);
        out->scalar = read_host_number(tensor);
        return WICK_OK;
    }
    shape size;
    TRY(check_tensor(table, tensor, &size));
    int64_t *numbers = ARENA_NEW(memory, int64_t, 2 * size.rank), *strides = numbers + size.rank;
    memcpy(numbers, size.size, size.rank * sizeof *numbers);
    if (tensor->strides)
        memcpy(strides, tensor->strides, size.rank * sizeof *strides);
    else
        strides_contiguous(&size, strides);
    out->kind = ARGUMENT_TENSOR;
    out->dtype = dtype_from_dlpack(tensor->dtype);
    out->rank = size.rank;
    out->shape = numbers;
    out->strides = strides;
    DLTensor with_strides = *tensor;
    with_strides.strides = strides;
    return tensor_measure(&with_strides, out_extent);
}

static wick_status read_scalar(const wick_scalar *scalar, argument *out) {
    if ((unsigned)scalar->kind > WICK_COMPLEX) return FAIL(WICK_INVALID, "its kind is unknown");
    out->kind = ARGUMENT_SCALAR;
    out->scalar = *scalar;
    return WICK_OK;
}

static wick_status read_one(const argument_table *table, arena *memory, const wick_arg *arg,
                            size_t position, argument *out, extent *out_extent) {
    const bool is_absent = is_list(arg->kind) && arg->count == 0;
    switch (arg->kind) {
    case WICK_ARG_NONE: return WICK_OK;
    case WICK_ARG_SCALAR: return read_scalar(&arg->scalar, out);
    case WICK_ARG_SCALARS:
        if (is_absent) return read_scalar(&(wick_scalar){.kind = WICK_FLOAT}, out);
        if (!arg->scalars) break;
        return read_scalar(&arg->scalars[position], out);
    case WICK_ARG_TENSOR:
    case WICK_ARG_TENSORS:
        if (is_absent) {
            const DLTensor empty = {NULL, table->device, 1, dtype_to_dlpack(DTYPE_F32),
                                    .shape = &(int64_t){0}};
            return read_tensor(table, memory, &empty, out, out_extent);
        }
        if (!arg->tensors) break;
        return read_tensor(table, memory, &arg->tensors[position], out, out_extent);
    default: return FAIL(WICK_INVALID, "its kind is unknown");
    }
    return FAIL(WICK_INVALID, "it is NULL");
}

static void find_length(argument_table *table, arena *memory, const wick_arg *args, size_t count) {
    const wick_graph *graph = table->graph;
    if (count < graph->input_count || count > table->width || (count > 0 && !args))
        arena_raise(memory, WICK_INVALID,
                    "the graph has %zu inputs and %zu results, but the call has %zu arguments",
                    graph->input_count, graph->result_count, args ? count : 0);
    table->positions = 1;
    for (size_t first = 0, i = 0; i < count; i++) {
        if (!is_list(args[i].kind)) continue;
        if (!table->listed) first = i;
        table->listed = true;
        table->positions = args[first].count;
        if (args[i].count != table->positions)
            arena_raise(memory, WICK_INVALID, "'%s' is a list of %zu, but '%s' is a list of %zu",
                        argument_name(graph, i), args[i].count, argument_name(graph, first),
                        table->positions);
    }
    if (table->positions > ARGUMENTS_MAX_POSITIONS)
        arena_raise(memory, WICK_LIMIT, "a list holds at most %d items", ARGUMENTS_MAX_POSITIONS);
}

static void find_widest(argument_table *table, const wick_arg *args) {
    const wick_graph *graph = table->graph;
    bool has_total = false;
    for (const graph_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        has_total |= node->kind == GRAPH_OP && op_has(node->op, TRAIT_LIST_WIDE);
    for (size_t i = 0; i < graph->input_count && has_total; i++) {
        const DLTensor *list = args[i].kind == WICK_ARG_TENSORS ? args[i].tensors : NULL;
        for (size_t position = 1; list && position < table->positions; position++) {
            if (memcmp(&list[position].dtype, &list[position - 1].dtype, sizeof list->dtype) == 0)
                continue;
            for (size_t either = position - 1; either <= position; either++) {
                const dtype type = dtype_from_dlpack(list[either].dtype);
                if (type == DTYPE_UNKNOWN) continue;
                dtype *widest = &table->widest[dtypes[type].kind];
                *widest = dtype_promote(*widest, type);
            }
        }
    }
}

static void watch_columns(argument_table *table, arena *memory) {
    table->moved = ARENA_NEW(memory, size_t, table->tuples);
    table->moved_count = SIZE_MAX;
    table->scalars_changed = true;
    table->pointers_changed = ARENA_NEW(memory, bool, table->width);
    memset(table->pointers_changed, true, table->width);
    table->watched = ARENA_NEW(memory, watched *, table->width);
    table->numbers = ARENA_NEW(memory, wick_scalar *, table->width);
    table->lists = ARENA_NEW(memory, wick_scalar *, table->width);
    table->list_count = 0;
    for (size_t i = 0; i < table->width; i++) {
        for (size_t tuple = 0; table->arguments[i].per_position && tuple < table->tuples; tuple++) {
            const argument *own = &table->arguments[tuple * table->width + i];
            if (own->kind == ARGUMENT_TENSOR || own->kind == ARGUMENT_NONE) continue;
            if (!table->numbers[i])
                table->numbers[i] = ARENA_NEW(memory, wick_scalar, table->tuples);
            table->numbers[i][tuple] = own->scalar;
        }
        if (table->numbers[i]) table->lists[table->list_count++] = table->numbers[i];
        if (!has_tensors(table->kinds[i])) continue;
        const size_t tuples = table->arguments[i].per_position ? table->tuples : 1;
        watched *column = table->watched[i] = ARENA_NEW(memory, watched, tuples);
        for (size_t tuple = 0, at = i; tuple < tuples; tuple++, at += table->width) {
            const argument *own = &table->arguments[at];
            const bool repeats = tuple > 0 && same_layout(own, column[tuple - 1].layout);
            column[tuple] =
                (watched){repeats ? column[tuple - 1].layout : own, table->extents[at].data};
        }
    }
}

void arguments_read(argument_table *table, arena *memory, const wick_arg *args, size_t count,
                    const size_t *only) {
    const size_t width = table->width = argument_count(table->graph);
    find_length(table, memory, args, count);
    find_widest(table, args);
    if (only && *only > 0 && *only >= table->positions)
        arena_raise(memory, WICK_INVALID, "there is no position %zu", *only);
    table->tuples = only || table->positions == 0 ? 1 : table->positions;
    table->arguments = ARENA_NEW(memory, argument, table->tuples * width);
    table->extents = ARENA_NEW(memory, extent, table->tuples * width);
    table->kinds = ARENA_NEW(memory, wick_arg_kind, width);
    table->pinned = ARENA_NEW(memory, bool, width);

    const wick_arg none = wick_none();
    for (size_t i = 0; i < width; i++) {
        const wick_arg *arg = i < count ? &args[i] : &none;
        table->kinds[i] = arg->kind;
        if (i >= table->graph->input_count && is_list(arg->kind) && table->positions == 0)
            arg = &none;
        for (size_t tuple = 0; tuple < (is_list(arg->kind) ? table->tuples : 1); tuple++) {
            const size_t at = tuple * width + i,
                         position = only && is_list(arg->kind) ? *only : tuple;
            table->arguments[at] =
                (argument){.per_position = is_list(arg->kind), .same_as = (int)i};
            const wick_status status =
                read_one(table, memory, arg, position, &table->arguments[at], &table->extents[at]);
            if (status != WICK_OK) status_add_argument(arguments_label(table, position, i));
            arena_check(memory, status);
        }
    }
    watch_columns(table, memory);
}

static bool has_layout(const DLTensor *tensor, const argument *known) {
    const dtype_traits *type = &dtypes[known->dtype];
    if (tensor->ndim != known->rank || tensor->dtype.code != type->dlpack_code ||
        tensor->dtype.bits != 8 * type->size || tensor->dtype.lanes != 1 ||
        (known->rank > 0 && !tensor->shape))
        return false;
    int64_t packed = 1;
    for (int d = known->rank - 1; d >= 0; d--) {
        if (tensor->shape[d] != known->shape[d]) return false;
        if ((tensor->strides ? tensor->strides[d] : packed) != known->strides[d]) return false;
        packed *= max_i64(known->shape[d], 1);
    }
    return true;
}

static bool update_scalar(argument_table *table, size_t index, size_t tuple,
                          const wick_scalar *given) {
    wick_scalar *known =
        table->numbers[index] ? &table->numbers[index][tuple] : &table->arguments[index].scalar;
    if (known->kind != given->kind) return false;
    if (same_scalar(known, given)) return true;
    if (table->pinned[index]) return false;
    *known = *given;
    table->scalars_changed = true;
    return true;
}

// Whether they are described by the same words, which tells that without following any pointer.
static bool are_described_alike(const DLTensor *a, const DLTensor *b) {
    const size_t start = offsetof(DLTensor, device), end = offsetof(DLTensor, byte_offset);
    return memcmp((const char *)a + start, (const char *)b + start, end - start) == 0;
}

static bool update_tensors(argument_table *table, size_t index, const DLTensor *tensors,
                           size_t count) {
    watched *const column = table->watched[index];
    const argument *matched = NULL; // The layout of the previous tensor, if that is on the device.
    for (size_t tuple = 0, at = index; tuple < count; tuple++, at += table->width) {
        watched *known = &column[tuple];
        const bool repeats = tuple > 0 && known->layout == matched &&
                             are_described_alike(&tensors[tuple], &tensors[tuple - 1]);
        if (!repeats && !has_layout(&tensors[tuple], known->layout)) return false;
        if (!repeats && known->layout->kind == ARGUMENT_HOST_TENSOR) {
            matched = NULL;
            if (!is_host_number(table, &tensors[tuple])) return false;
            const wick_scalar number = read_host_number(&tensors[tuple]);
            if (!update_scalar(table, index, tuple, &number)) return false;
            continue;
        }
        if (!repeats && !is_on_device(&tensors[tuple], table->device)) return false;
        matched = known->layout;
        char *data = first_element(&tensors[tuple]);
        const size_t first = table->has_aliases ? (size_t)table->arguments[at].same_as : index;
        if (first != index && data != table->extents[at - index + first].data) return false;
        if (known->data == data) continue;
        table->extents[at].data = known->data = data;
        table->pointers_changed[index] = true;
        if (table->moved_count < table->tuples)
            table->moved[table->moved_count++] = at;
        else
            table->moved_count = SIZE_MAX;
    }
    return true;
}

bool arguments_update(argument_table *table, const wick_arg *args, size_t count) {
    if (count < table->graph->input_count || count > table->width || (count > 0 && !args))
        return false;
    for (size_t i = 0; i < table->width; i++) {
        const wick_arg_kind kind = i < count ? args[i].kind : WICK_ARG_NONE;
        if (kind != table->kinds[i]) return false;
        if (kind == WICK_ARG_NONE) continue;
        const wick_arg *arg = &args[i];
        if (is_list(kind) && arg->count != table->positions) return false;
        const size_t length = is_list(kind) ? table->positions : 1;
        if (length == 0) continue;
        if (has_tensors(kind)) {
            if (!arg->tensors || !update_tensors(table, i, arg->tensors, length)) return false;
        } else {
            const wick_scalar *scalars = kind == WICK_ARG_SCALAR ? &arg->scalar : arg->scalars;
            for (size_t tuple = 0; tuple < length; tuple++)
                if (!scalars || !update_scalar(table, i, tuple, &scalars[tuple])) return false;
        }
    }
    return true;
}

void arguments_copy(argument_table *to, arena *memory, const argument_table *from) {
    const size_t cells = from->tuples * from->width;
    for (size_t tuple = 0; tuple < from->tuples; tuple++) arguments_tuple(from, tuple);
    *to = *from;
    to->arguments = arena_copy(memory, from->arguments, cells, sizeof(argument));
    to->extents = arena_copy(memory, from->extents, cells, sizeof(extent));
    to->kinds = arena_copy(memory, from->kinds, from->width, sizeof(wick_arg_kind));
    to->pinned = ARENA_NEW(memory, bool, from->width);
    for (argument *cell = to->arguments; cell < to->arguments + cells; cell++) {
        cell->shape = arena_copy(memory, cell->shape, cell->rank, sizeof(int64_t));
        cell->strides = arena_copy(memory, cell->strides, cell->rank, sizeof(int64_t));
    }
    watch_columns(to, memory);
}

const argument *arguments_tuple(const argument_table *table, size_t tuple) {
    argument *cells = table->arguments + tuple * table->width;
    for (size_t i = 0; i < table->width; i++) {
        if (table->numbers[i])
            cells[i].scalar = table->numbers[i][tuple];
        else if (tuple > 0 && !table->arguments[i].per_position)
            cells[i] = table->arguments[i];
    }
    return cells;
}

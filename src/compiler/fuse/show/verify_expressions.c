// Expressions are in order, their types and lengths agree, every index stays within its operand,
// and each result and update has its output.
#include "compiler/fuse/show/intervals.h"
#include "compiler/fuse/show/verify.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct verifier {
    const signature *call;
    const decomposition *source;
    reach *intervals; // By id, for the expressions that have been verified.
} verifier;

static bool is_in_pool(const verifier *v, const expr *value) {
    return (size_t)value->id < v->source->pool.count && v->source->pool.all[value->id] == value;
}

static wick_status verify_dims(const dims *layout) {
    EXPECT(layout && layout->rank >= 1 && layout->rank <= WICK_MAX_RANK, "it has no valid layout");
    for (int d = 0; d < layout->rank; d++)
        EXPECT(layout->size[d] >= 1, "dimension %d of its layout is empty", d);
    return WICK_OK;
}

static wick_status verify_length(const expr *value, int64_t wanted) {
    EXPECT(value->length == wanted, "its length is %" PRId64 ", not %" PRId64, value->length,
           wanted);
    return WICK_OK;
}

static wick_status verify_host_leaf(const verifier *v, const expr *value) {
    EXPECT(value->on_host, "a scalar is not the host's");
    if (value->kind != EXPR_SCALAR) return WICK_OK;
    EXPECT((size_t)value->index < v->call->graph->input_count, "there is no input %d",
           value->index);
    const argument_kind kind = v->call->arguments[value->index].kind;
    EXPECT(kind == ARGUMENT_SCALAR || kind == ARGUMENT_HOST_TENSOR, "'%s' is not a number",
           argument_name(v->call->graph, value->index));
    return WICK_OK;
}

static wick_status verify_memory(const verifier *v, const expr *value) {
    reach extent;
    TRY(check_tensor(v->call, value->index, value->storage, &extent));
    EXPECT((size_t)value->index < v->call->graph->input_count, "it reads a result");
    EXPECT(value->type == type_of_dtype(value->storage), "%s is not computed in %s",
           dtypes[value->storage].name, type_name(value->type));
    return WICK_OK;
}

static wick_status verify_primitive(const expr *value) {
    compute_type types[3];
    bool are_all_on_host = true;
    for (int i = 0; i < value->operand_count && i < 3; i++) {
        const expr *operand = value->operands[i];
        types[i] = operand->type;
        are_all_on_host &= operand->on_host;
        if (!operand->on_host) TRY(verify_length(value, operand->length));
        EXPECT(!value->on_host || value->per_task || !operand->per_task,
               "e%d differs between positions, but it is said not to", operand->id);
    }
    EXPECT(value->on_host == are_all_on_host, "it must be the host's just if its operands all are");
    return check_primitive(value->op, types, value->operand_count, value->type);
}

static wick_status verify_within(const verifier *v, reach used, const expr *source) {
    reach extent = {0, source->length - 1};
    if (source->kind == EXPR_MEMORY)
        TRY(check_tensor(v->call, source->index, source->storage, &extent));
    return check_reach(used, extent);
}

static wick_status verify_reduction(const expr *value) {
    const bool is_log_add_exp = value->kind == EXPR_SCAN && type_is_float(value->type) &&
                                value->reduction == SCAN_LOG_ADD_EXP;
    EXPECT((unsigned)value->reduction <= WICK_MIN || is_log_add_exp, "there is no such reduction");
    return WICK_OK;
}

// A view, a reduction, a scan or partial sums.
static wick_status verify_affine(const verifier *v, const expr *value) {
    const expr *operand = value->operands[0];
    TRY(verify_dims(value->layout));
    EXPECT(value->type == operand->type, "its type is not its operand's");
    reach used = reach_along((reach){value->offset, value->offset}, value->layout->rank,
                             value->layout->size, value->layout->stride);
    if (value->kind != EXPR_VIEW) {
        TRY(verify_dims(value->reduced));
        TRY(verify_reduction(value));
        used =
            reach_along(used, value->reduced->rank, value->reduced->size, value->reduced->stride);
    }
    if (value->kind == EXPR_PARTIAL_SUMS)
        EXPECT(value->length % dims_length(value->reduced) == 0, "it has part of a block");
    else
        TRY(verify_length(value,
                          value->kind == EXPR_SCAN ? operand->length : dims_length(value->layout)));
    if (operand->on_host) return WICK_OK; // It is the same at every index.
    return verify_within(v, used, operand);
}

static wick_status verify_pointwise_lengths(const expr *value) {
    for (int i = 0; i < pointwise_operands(value); i++)
        if (!value->operands[i]->on_host) TRY(verify_length(value, value->operands[i]->length));
    return WICK_OK;
}

// Adds the least and the most that an index can be. A sum that overflows reaches everywhere.
static wick_status add_index(const verifier *v, const expr *index, reach *used) {
    EXPECT(!type_is_float(index->type), "an index is not an integer");
    const reach own = v->intervals[index->id];
    if (__builtin_add_overflow(used->least, own.least, &used->least) ||
        __builtin_add_overflow(used->most, own.most, &used->most))
        *used = (reach){INT64_MIN, INT64_MAX};
    return WICK_OK;
}

// Even a bad index must not lead outside the source, since the load does not wait for its check.
static wick_status verify_gather(const verifier *v, const expr *value) {
    const expr *source = gathered_source(value);
    EXPECT(value->type == source->type, "its type is not its operand's");
    EXPECT(!source->on_host && source->kind != EXPR_TOTAL, "its source is not an array");
    TRY(verify_pointwise_lengths(value));
    reach used = {value->offset, value->offset};
    for (int i = 0; i < pointwise_operands(value); i++)
        TRY(add_index(v, value->operands[i], &used));
    return verify_within(v, used, source);
}

static wick_status verify_counter(const expr *value) {
    EXPECT(!type_is_float(value->type) && value->operands[0]->type == value->type &&
               value->operands[1]->type == value->type,
           "it and its bounds are not of one integer type");
    EXPECT(!outer_counter(value) || outer_counter(value)->kind == EXPR_COUNTER,
           "what it lies in is not a counter");
    EXPECT(value->value.real >= 0, "its usual rounds are not a count");
    return verify_pointwise_lengths(value);
}

static wick_status verify_fold(const expr *value) {
    EXPECT(value->operands[0]->kind == EXPR_COUNTER, "it is not over a counter");
    EXPECT(value->type == value->operands[1]->type, "its type is not its operand's");
    TRY(verify_reduction(value));
    return verify_pointwise_lengths(value);
}

static wick_status verify_routine(const expr *value) {
    TRY(verify_dims(value->layout));
    const int inputs = routine_inputs(value->index);
    const compute_type of_tables = value->index == ROUTINE_SEPARABLE_SUMS ? TYPE_I32 : TYPE_I64;
    for (int i = 0; i < value->operand_count; i++) {
        const expr *operand = value->operands[i];
        const compute_type type = i >= inputs       ? TYPE_I64
                                  : i == inputs - 1 ? value->type
                                                    : of_tables;
        EXPECT(operand->type == type, "operand %d is not %s", i, type_name(type));
        EXPECT(i < inputs ? !operand->on_host : operand->on_host,
               "operand %d is not of the kind that it takes", i);
    }
    return WICK_OK;
}

static wick_status verify_cat(const expr *value) {
    TRY(verify_dims(value->layout));
    EXPECT(value->layout->rank == 3, "a cat's layout has three dimensions");
    TRY(verify_length(value, dims_length(value->layout)));
    const int64_t slice = value->layout->size[0] * value->layout->size[2];
    int64_t joined = 0;
    for (int i = 0; i < value->operand_count; i++) {
        const expr *operand = value->operands[i];
        EXPECT(operand->type == value->type, "its type is not that of e%d", operand->id);
        EXPECT(operand->length > 0 && operand->length % slice == 0,
               "e%d is not a whole number of slices", operand->id);
        joined += operand->length;
    }
    return verify_length(value, joined);
}

static wick_status verify_total(const verifier *v, const expr *value) {
    EXPECT((size_t)value->index < v->source->total_count, "there is no total%d", value->index);
    const total *entry = &v->source->totals[value->index];
    EXPECT(value->type == entry->type && value->reduction == entry->reduction,
           "its type or reduction is not that of total%d", value->index);
    EXPECT(value->type == type_widened(value->operands[0]->type), "it is not 64 bits wide");
    EXPECT(!value->operands[0]->on_host, "its operand has no length");
    return verify_length(value, 1);
}

static bool has_right_operand_count(const expr *value) {
    switch (value->kind) {
    case EXPR_PRIMITIVE: return true; // check_primitive has the table.
    case EXPR_CAT: return value->operand_count >= 2;
    case EXPR_GATHER:
    case EXPR_COUNTER: return value->operand_count == 2 || value->operand_count == 3;
    case EXPR_FOLD: return value->operand_count == 2;
    case EXPR_ROUTINE:
        return (unsigned)value->index < ROUTINE_COUNT &&
               value->operand_count ==
                   routine_inputs(value->index) + routine_parameters(value->index);
    case EXPR_SCAN:
    case EXPR_PARTIAL_SUMS:
    case EXPR_VIEW:
    case EXPR_REDUCE:
    case EXPR_BLOCK_MAX:
    case EXPR_TOTAL: return value->operand_count == 1;
    default: return value->operand_count == 0;
    }
}

static wick_status verify_expression(const verifier *v, size_t id) {
    const expr *value = v->source->pool.all[id];
    EXPECT((size_t)value->id == id, "it calls itself e%d", value->id);
    EXPECT((unsigned)value->type < TYPE_COUNT, "there is no type %d", value->type);
    EXPECT(has_right_operand_count(value), "it cannot have %d operands", value->operand_count);
    for (int i = 0; i < value->operand_count; i++)
        EXPECT(is_in_pool(v, value->operands[i]) && value->operands[i]->id < value->id,
               "operand %d is not defined before it", i);
    const bool has_length = !value->on_host && value->kind != EXPR_MEMORY;
    EXPECT(has_length ? value->length > 0 : value->length == 0,
           "it cannot have the length %" PRId64, value->length);
    switch (value->kind) {
    case EXPR_LITERAL:
    case EXPR_KNOWN:
    case EXPR_SCALAR:
    case EXPR_POSITION: return verify_host_leaf(v, value);
    case EXPR_PRIMITIVE: return verify_primitive(value);
    case EXPR_GATHER: return verify_gather(v, value);
    case EXPR_INDEX: EXPECT(value->type == TYPE_I64, "an index is not i64"); return WICK_OK;
    case EXPR_MEMORY: return verify_memory(v, value);
    case EXPR_VIEW:
    case EXPR_SCAN:
    case EXPR_PARTIAL_SUMS:
    case EXPR_REDUCE: return verify_affine(v, value);
    case EXPR_BLOCK_MAX:
        EXPECT(value->type == value->operands[0]->type, "its type is not its operand's");
        return verify_length(value, value->operands[0]->length);
    case EXPR_CAT: return verify_cat(value);
    case EXPR_TOTAL: return verify_total(v, value);
    case EXPR_COUNTER: return verify_counter(value);
    case EXPR_FOLD: return verify_fold(value);
    case EXPR_ROUTINE: return verify_routine(value);
    }
    return FAIL(WICK_DEVICE_FAULT, "there is no kind of expression %d", value->kind);
}

static wick_status verify_output(const verifier *v, const output *stored) {
    reach extent;
    TRY(check_tensor(v->call, stored->argument, stored->storage, &extent));
    const dims *layout = &stored->layout;
    TRY(verify_dims(layout));
    EACH_OUTPUT_OPERAND(stored, each) {
        EXPECT(is_in_pool(v, *each), "its value is not an expression of this graph");
        EXPECT(!(*each)->counter, "e%d is used outside its counter's loop", (*each)->id);
        if (!(*each)->on_host) TRY(verify_length(*each, dims_length(layout)));
    }
    EXPECT(stored->value->type == type_of_dtype(stored->storage), "%s is not stored from %s",
           dtypes[stored->storage].name, type_name(stored->value->type));
    reach start = {stored->offset, stored->offset};
    if (stored->index) {
        EXPECT(stored->mask && stored->mask->type == TYPE_I32, "its mask is not i32");
        TRY(add_index(v, stored->index, &start));
    }
    return check_reach(reach_along(start, layout->rank, layout->size, layout->stride), extent);
}

static wick_status verify_written(const verifier *v, size_t index) {
    const argument *given = &v->call->arguments[index];
    const bool is_wanted = index >= v->call->graph->input_count && given->kind != ARGUMENT_NONE;
    EXPECT(v->source->written[index] || !is_wanted, "the result is not written");
    if (!v->source->written[index]) return WICK_OK;
    EXPECT(given->kind == ARGUMENT_TENSOR, "it is written, but is not a tensor");
    int64_t bytes = 0;
    for (size_t i = 0; i < v->source->output_count; i++) {
        const output *stored = &v->source->outputs[i];
        if (stored->argument != given->same_as) continue;
        if (stored->index) return WICK_OK; // The other elements keep their values.
        bytes += dims_length(&stored->layout) * dtypes[stored->storage].size;
    }
    EXPECT(bytes == argument_bytes(given), "its outputs have %" PRId64 " of its %" PRId64 " bytes",
           bytes, argument_bytes(given));
    return WICK_OK;
}

static wick_status verify_pool(const verifier *v) {
    for (size_t id = 0; id < v->source->pool.count; id++) {
        TRY_IN(verify_expression(v, id), "e%zu", id);
        v->intervals[id] = interval_of(v->source->pool.all[id], v->intervals);
    }
    for (size_t i = 0; i < v->source->output_count; i++)
        TRY_IN(verify_output(v, &v->source->outputs[i]), "output %zu", i);
    return WICK_OK;
}

wick_status verify_expressions(const signature *call, const decomposition *source) {
    const verifier v = {
        .call = call, .source = source, .intervals = calloc(source->pool.count + 1, sizeof(reach))};
    const wick_status status = v.intervals ? verify_pool(&v) : FAIL_NO_MEMORY();
    free(v.intervals);
    TRY(status);
    for (size_t i = 0; i < argument_count(call->graph); i++)
        TRY_IN(verify_written(&v, i), "'%s'", argument_name(call->graph, i));
    for (size_t i = 0; i < source->requirement_count; i++) {
        const size_t id = source->requirements[i].step;
        EXPECT(id < source->pool.count && source->pool.all[id]->on_host,
               "requirement %zu is not of a number that the host has", i);
    }
    return WICK_OK;
}

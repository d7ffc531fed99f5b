// After the last operator: what the results look like, and what must be written where.
#include "fuse/lower/lower.h"

static void add_output(lowering *l, const value *source, int index) {
    const argument *target = &l->call->arguments[index];
    const char *name = argument_name(l->call->graph, index);
    if (target->kind == ARGUMENT_HOST_TENSOR)
        REFUSE(l, WICK_INVALID, "'%s' is written, so it must be on the function's device", name);
    if (source->per_position && !target->per_position)
        REFUSE(l, WICK_INVALID, "'%s' differs by position, so it must be a list", name);
    if (!strides_are_distinct(&source->shape, target->strides))
        REFUSE(l, WICK_INVALID,
               "'%s' cannot be written: its elements overlap, as with a stride of 0", name);
    decomposition *out = l->out;
    out->written[index] = true;
    if (shape_length(&source->shape) == 0) return;

    const parts data = converted(l, source, target->dtype);
    const int part_count = data.imaginary ? 2 : 1;
    dims layout = dims_merged(target->rank, target->shape, target->strides);
    for (int d = 0; d < layout.rank; d++) layout.stride[d] *= part_count;
    if (dims_length(&layout) == 1) layout.stride[0] = part_count;
    for (int part = 0; part < part_count; part++) {
        const output made = {.value = part ? data.imaginary : data.real,
                             .argument = target->same_as,
                             .storage = dtype_real_part(target->dtype),
                             .layout = layout,
                             .offset = part,
                             .once = l->call->listed && !target->per_position};
        bool repeats = false;
        for (const output *other = out->outputs; other < out->outputs + out->output_count;
             other++) {
            if (other->argument != made.argument || other->offset != part) continue;
            repeats = true;
            if (other->value != made.value)
                REFUSE(l, WICK_INVALID, "'%s' and '%s' are one tensor, and both are written",
                       argument_name(l->call->graph, made.argument), name);
        }
        if (!repeats) *ARENA_PUSH(l->memory, out->outputs, out->output_count) = made;
    }
}

// `fresh`, unless the one-element `condition` holds. Then it is what the input had at the start.
static value unless(lowering *l, expr *condition, const value *fresh, int input) {
    const parts before = l->initial[input];
    expr *cancels = stretched(l, condition, &(shape){0}, &fresh->shape);
    value chosen = *fresh;
    chosen.data = converted(l, fresh, l->call->arguments[input].dtype);
    chosen.dtype = l->call->arguments[input].dtype;
    chosen.data.real = apply3(l, PRIM_select, cancels, before.real, chosen.data.real);
    if (before.imaginary)
        chosen.data.imaginary =
            apply3(l, PRIM_select, cancels, before.imaginary, chosen.data.imaginary);
    return chosen;
}

// A call that fails a check leaves its inputs as they were, even one that is a result's tensor.
static void add_guarded_output(lowering *l, const value *source, int index) {
    const int first = l->call->arguments[index].same_as;
    const bool is_guarded =
        l->has_fault && (size_t)first < l->call->graph->input_count && l->initial[first].real;
    const value guarded = is_guarded ? unless(l, l->has_fault, source, first) : *source;
    add_output(l, &guarded, index);
}

static void add_updates(lowering *l) {
    const wick_graph *graph = l->call->graph;
    for (int i = 0; i < (int)graph->input_count; i++) {
        value *input = l->values[graph->inputs[i].value];
        if (!input->updated) continue;
        if (l->skip_condition && input->input == i) {
            value chosen = unless(l, l->skip_condition->data.real, input, i);
            chosen.per_position |= l->skip_condition->per_position;
            update_in_place(l, input, &chosen);
        }
        add_guarded_output(l, input, i);
    }
}

static void prepare_halves(lowering *l, dtype half) {
    const mover *moves = NULL;
    for (output *each = l->out->outputs; each < l->out->outputs + l->out->output_count; each++) {
        if (each->storage != half) continue;
        if (!moves) moves = mover_create(l, half);
        mover_prepare(moves, each);
    }
}

static const value *result_value(const lowering *l, size_t index) {
    return l->values[l->call->graph->results[index].value];
}

// The argument whose memory holds all of the storage that result `index` is in, or -1.
static int storage_owner(const lowering *l, size_t index) {
    const value *result = result_value(l, index), *base = result->base;
    if (base->input >= 0) return base->input;
    for (size_t i = 0; i < l->call->graph->result_count; i++) {
        const value *other = result_value(l, i);
        if (other->base == base && other->per_position == result->per_position &&
            shape_length(&other->shape) == shape_length(&base->shape) &&
            strides_are_dense(&other->shape, other->strides))
            return i == index ? -1 : (int)(l->call->graph->input_count + i);
    }
    return -1;
}

static wick_layout describe(const lowering *l, size_t index) {
    const value *result = result_value(l, index);
    wick_layout layout = {.dtype = dtype_to_dlpack(result->dtype),
                          .ndim = result->shape.rank,
                          .per_position = result->per_position,
                          .view_of = storage_owner(l, index)};
    memcpy(layout.shape, result->shape.size, layout.ndim * sizeof *layout.shape);
    const declared_type *declared = &l->call->graph->results[index].declared;
    if (l->call->graph->lays_out_as_declared) {
        const bool has_order = declared->has_strides && declared->rank == layout.ndim;
        layout.view_of = -1;
        strides_ordered_like(&result->shape, has_order ? declared->strides : result->strides,
                             layout.strides);
    } else if (layout.view_of < 0) {
        strides_preserved(&result->shape, result->strides, layout.strides);
    } else {
        memcpy(layout.strides, result->strides, layout.ndim * sizeof *layout.strides);
        layout.offset = result->offset;
    }
    return layout;
}

static void add_result(lowering *l, const value *result, int index) {
    const argument *target = &l->call->arguments[index];
    const char *name = argument_name(l->call->graph, index);
    if (target->kind == ARGUMENT_SCALAR)
        REFUSE(l, WICK_INVALID, "the result '%s' needs a tensor to go in, not a number", name);
    shape given = {.rank = target->rank};
    memcpy(given.size, target->shape, target->rank * sizeof *given.size);
    if (!shape_equal(&given, &result->shape))
        REFUSE(l, WICK_INVALID, "the result '%s' has the shape %s, but its tensor has %s", name,
               shape_print(&result->shape).text, shape_print(&given).text);
    if (dtypes[result->dtype].kind > dtypes[target->dtype].kind)
        REFUSE(l, WICK_INVALID, "the result '%s' is %s, which cannot be stored as %s", name,
               dtypes[result->dtype].name, dtypes[target->dtype].name);
    add_guarded_output(l, result, index);
}

void gather_outputs(lowering *l) {
    const wick_graph *graph = l->call->graph;
    add_updates(l);
    for (size_t i = 0; i < graph->result_count; i++) {
        const value *result = result_value(l, i);
        require_numeric(l, result, graph->results[i].name);
        l->node = &graph->nodes[graph->results[i].value];
        require_64_bits(l, result);
        l->out->results[i] = describe(l, i);
        const int index = (int)(graph->input_count + i);
        if (l->call->arguments[index].kind != ARGUMENT_NONE) add_result(l, result, index);
    }
    prepare_halves(l, DTYPE_F16);
    prepare_halves(l, DTYPE_BF16);
}

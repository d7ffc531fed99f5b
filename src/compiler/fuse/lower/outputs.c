// After the last operator: what must be written where.
#include "compiler/fuse/lower/lower.h"

static void add_output(lowering *l, const value *source, int index) {
    const argument *target = &l->call->arguments[index];
    const char *name = argument_name(l->call->graph, index);
    if (target->kind == ARGUMENT_HOST_TENSOR)
        REFUSE_BECAUSE(l, WRITES_HOST, "'%s' is written, so it must be on the function's device",
                       name);
    if (source->per_position && !target->per_position)
        REFUSE(l, WICK_INVALID, "'%s' differs by position, so it must be a list", name);
    if (!strides_are_distinct(&source->shape, target->strides))
        REFUSE_BECAUSE(l, SELF_OVERLAP,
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
        REFUSE_BECAUSE(l, CANNOT_STORE, "the result '%s' is %s, which cannot be stored as %s", name,
                       dtypes[result->dtype].name, dtypes[target->dtype].name);
    add_guarded_output(l, result, index);
}

void collect_outputs(lowering *l) {
    const wick_graph *graph = l->call->graph;
    add_updates(l);
    for (size_t i = 0; i < graph->result_count; i++)
        refresh_view(l, l->values[graph->results[i].value]);
    for (size_t i = 0; i < graph->result_count; i++) {
        const value *result = l->values[graph->results[i].value];
        require_numeric(l, result, graph->results[i].name);
        l->node = &graph->nodes[graph->results[i].value];
        require_64_bits(l, result);
        l->out->results[i] = result_layout(l, i);
        const int index = (int)(graph->input_count + i);
        if (l->call->arguments[index].kind != ARGUMENT_NONE) add_result(l, result, index);
    }
    prepare_halves(l, DTYPE_F16);
    prepare_halves(l, DTYPE_BF16);
}

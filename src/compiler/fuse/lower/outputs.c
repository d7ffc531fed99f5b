// After the last operator: what must be written where.
#include "compiler/fuse/lower/place.h"

void note_sparse_update(lowering *l, const sparse_update *update) {
    if (shape_length(&update->whole) > 0 && shape_length(&update->part) > 0)
        *ARENA_PUSH(l->memory, l->sparse_updates, l->sparse_update_count) = *update;
}

// What the tensor that `whole` writes over had at the start, or NULL if it is no input.
static expr *old_value(const lowering *l, const output *whole) {
    if ((size_t)whole->argument >= l->call->graph->input_count) return NULL;
    const parts before = l->initial[whole->argument];
    return whole->offset ? before.imaginary : before.real;
}

static const sparse_update *find_sparse_update(const lowering *l, const output *whole) {
    const expr *before = old_value(l, whole), *after = whole->value;
    // The store rounds in any case.
    const bool is_rounded = after->kind == EXPR_PRIMITIVE &&
                            dtype_is_narrow_float(whole->storage) &&
                            after->storage == whole->storage;
    for (size_t i = 0; i < l->sparse_update_count; i++) {
        const sparse_update *each = &l->sparse_updates[i];
        if (each->before == before &&
            (each->after == after || (is_rounded && each->after == after->operands[0])))
            return each;
    }
    return NULL;
}

// Makes the output write only the places that change, if they are known.
static void make_sparse(lowering *l, output *whole) {
    const sparse_update *update = find_sparse_update(l, whole);
    if (!update) return;
    place at = place_of(l, &update->whole, update->selectors, &update->part);
    place_through(l, &at, &whole->layout, 0);
    const compute_type type = argument_index_type(&l->call->arguments[whole->argument]);
    expr *index = place_index(l, &at, type);
    whole->value = update->values;
    whole->layout = place_layout(&at);
    whole->index = index ? index : expr_number(l->pool, type, 0);
    whole->mask = update->mask;
}

// `fresh`, unless the one-element `condition` holds. Then it is `before`.
static expr *unless(lowering *l, expr *condition, expr *fresh, expr *before, int64_t length) {
    expr *cancels = stretched(l, condition, &(shape){0}, &(shape){1, {length}});
    return apply3(l, PRIM_select, cancels, before, fresh);
}

// A call that fails a check leaves its inputs as they were, even one that is a result's tensor.
static void guard(lowering *l, output *made) {
    expr *before = old_value(l, made);
    if (!l->has_fault || !before) return;
    const int64_t length = dims_length(&made->layout);
    if (made->mask)
        made->mask = unless(l, l->has_fault, made->mask, expr_number(l->pool, TYPE_I32, 0), length);
    else
        made->value = unless(l, l->has_fault, made->value, before, length);
}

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

static void skip_update(lowering *l, value *input) {
    const parts before = l->initial[input->input];
    expr *condition = l->skip_condition->data.real;
    const int64_t length = shape_length(&input->shape);
    value chosen = *input;
    chosen.data.real = unless(l, condition, input->data.real, before.real, length);
    if (before.imaginary)
        chosen.data.imaginary =
            unless(l, condition, input->data.imaginary, before.imaginary, length);
    chosen.per_position |= l->skip_condition->per_position;
    update_in_place(l, input, &chosen);
}

static void add_updates(lowering *l) {
    const wick_graph *graph = l->call->graph;
    for (int i = 0; i < (int)graph->input_count; i++) {
        value *input = l->values[graph->inputs[i].value];
        if (!input->updated) continue;
        if (l->skip_condition && input->input == i) skip_update(l, input);
        add_output(l, input, i);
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
    add_output(l, result, index);
}

void collect_outputs(lowering *l) {
    const wick_graph *graph = l->call->graph;
    add_updates(l);
    const size_t update_count = l->out->output_count;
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
    for (size_t i = 0; i < l->out->output_count; i++) {
        make_sparse(l, &l->out->outputs[i]);
        // A result of torch.compile's takes an input's place only if nothing needs that any more.
        if (i < update_count || !graph->lays_out_as_declared) guard(l, &l->out->outputs[i]);
        if (l->out->has_blocks) store_by_blocks(l, &l->out->outputs[i]);
    }
    prepare_narrow_floats(l);
}

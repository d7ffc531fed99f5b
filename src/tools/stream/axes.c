#include "tools/stream/axes.h"

#include "support/base/numbers.h"

typedef struct traced {
    labelled shape; // A number has rank 0.
    bool is_tuple;  // Of tensors that all have these labels.
    bool is_sizes;  // `x.shape`, or its end. It has the labels of the axes that it measures.
    // A piece of this value must be no part of any other piece, or it would be counted twice, or
    // get two draws of noise. So only its own labels can be cut.
    bool exclusive;
} traced;

typedef struct tracer {
    const wick_graph *graph;
    const wick_arg *args;
    traced *values;
    int *parents; // A union-find forest of the labels.
    axes *found;
    bool reduces_all_by_name; // As `x.sum(0)` does for a vector.
} tracer;

// ---- Labels ----

static int root_of(const tracer *trace, int label) {
    while (label != LABEL_NONE && trace->parents[label] != label) label = trace->parents[label];
    return label;
}

static int unite(tracer *trace, int a, int b) {
    if (a == LABEL_NONE || b == LABEL_NONE) return a == LABEL_NONE ? b : a;
    a = root_of(trace, a), b = root_of(trace, b);
    return trace->parents[max_i64(a, b)] = (int)min_i64(a, b);
}

static void pin(tracer *trace, int label) {
    unite(trace, label, LABEL_PINNED);
}

static void pin_last(tracer *trace, const labelled *shape, int count) {
    for (int axis = (int)max_i64(shape->rank - count, 0); axis < shape->rank; axis++)
        pin(trace, shape->labels[axis]);
}

static bool append(labelled *shape, int label) {
    if (shape->rank == WICK_MAX_RANK) return false;
    shape->labels[shape->rank++] = label;
    return true;
}

// ---- Operands ----

static wick_value operand(const graph_node *node, const char *name) {
    const int index = op_find_parameter(node->op, name, strlen(name));
    return index < 0 ? WICK_NO_VALUE : node->operands[index];
}

static bool is_none(const tracer *trace, wick_value value) {
    if (value == WICK_NO_VALUE) return true;
    const graph_node *node = &trace->graph->nodes[value];
    return node->kind == GRAPH_NONE ||
           (node->kind == GRAPH_INPUT && trace->args[node->input].kind == WICK_ARG_NONE);
}

static bool read_constant(const tracer *trace, wick_value value, wick_scalar_kind kind,
                          int64_t *out) {
    if (value == WICK_NO_VALUE) return false;
    const graph_node *node = &trace->graph->nodes[value];
    const wick_scalar *scalar = node->kind == GRAPH_SCALAR ? &node->scalar : NULL;
    if (node->kind == GRAPH_INPUT && trace->args[node->input].kind == WICK_ARG_SCALAR)
        scalar = &trace->args[node->input].scalar;
    if (scalar) *out = scalar->integer;
    return scalar && scalar->kind == kind;
}

static bool read_axis(const tracer *trace, wick_value value, int rank, int *out_axis) {
    int64_t axis;
    if (!read_constant(trace, value, WICK_INT, &axis) || axis < -rank || axis >= rank) return false;
    *out_axis = (int)(axis < 0 ? axis + rank : axis);
    return true;
}

// The items of a list, or else the value alone.
static int items_of(const tracer *trace, const wick_value *value, const wick_value **out_items) {
    const graph_node *node = &trace->graph->nodes[*value];
    *out_items = node->kind == GRAPH_LIST ? node->operands : value;
    return node->kind == GRAPH_LIST ? node->operand_count : 1;
}

// ---- Operators. Each starts with the labels of its first operand in `out`. ----

static bool trace_pointwise(tracer *trace, const graph_node *node, labelled *out) {
    for (int i = 1; i < node->operand_count; i++) {
        labelled other = trace->values[node->operands[i]].shape;
        const labelled shorter = other.rank < out->rank ? other : *out;
        if (other.rank >= out->rank) *out = other;
        int *aligned = out->labels + out->rank - shorter.rank;
        for (int axis = 0; axis < shorter.rank; axis++)
            aligned[axis] = unite(trace, aligned[axis], shorter.labels[axis]);
    }
    return true;
}

static bool pin_named_axes(tracer *trace, const graph_node *node, const labelled *shape,
                           unsigned *out_mask) {
    const wick_value dim = operand(node, ops[node->op].axes), *items;
    const int count = items_of(trace, &dim, &items);
    *out_mask = 0;
    for (int i = 0, axis; i < count; i++) {
        if (!read_axis(trace, items[i], shape->rank, &axis)) return false;
        pin(trace, shape->labels[axis]);
        *out_mask |= 1U << axis;
    }
    trace->reduces_all_by_name |= *out_mask == (1U << shape->rank) - 1;
    return count > 0;
}

static bool trace_reduction(tracer *trace, const graph_node *node, traced *out) {
    const labelled input = out->shape;
    unsigned reduced = ~0U;
    if (op_is_list_wide(node->op) || is_none(trace, operand(node, ops[node->op].axes))) {
        if (node->op == OP_argmax || node->op == OP_argmin) return false;
        trace->values[node->operands[0]].exclusive = true;
        trace->found->has_tensor_wide_reduction |= !op_is_list_wide(node->op);
    } else {
        if (!pin_named_axes(trace, node, &input, &reduced)) return false;
        out->is_tuple = op_has(node->op, TRAIT_MAY_GIVE_LIST);
    }
    out->is_tuple |= op_has(node->op, TRAIT_GIVES_LIST);

    int64_t keep = false;
    const wick_value keepdim = operand(node, "keepdim");
    if (keepdim != WICK_NO_VALUE && !read_constant(trace, keepdim, WICK_BOOL, &keep)) return false;
    out->shape.rank = 0;
    for (int axis = 0; axis < input.rank; axis++)
        if (keep || !(reduced >> axis & 1))
            append(&out->shape, reduced >> axis & 1 ? LABEL_NONE : input.labels[axis]);
    return true;
}

static bool trace_norm(tracer *trace, const graph_node *node, const labelled *shape) {
    const wick_value normalized = operand(node, "normalized_shape"), *items;
    const traced *sizes = &trace->values[normalized];
    const int count = sizes->is_sizes ? sizes->shape.rank : items_of(trace, &normalized, &items);
    pin_last(trace, shape, count);
    trace->reduces_all_by_name |= count >= shape->rank;
    for (int i = 1; i < node->operand_count; i++)
        pin_last(trace, &trace->values[node->operands[i]].shape, WICK_MAX_RANK);
    return true;
}

static bool trace_unsqueeze(const tracer *trace, const graph_node *node, labelled *out) {
    int axis;
    if (!append(out, LABEL_NONE) || !read_axis(trace, node->operands[1], out->rank, &axis))
        return false;
    for (int i = out->rank - 1; i > axis; i--) out->labels[i] = out->labels[i - 1];
    out->labels[axis] = LABEL_NONE;
    return true;
}

static bool trace_transpose(const tracer *trace, const graph_node *node, labelled *out) {
    int a = 0, b = out->rank == 2;
    if (node->op == OP_transpose && !(read_axis(trace, node->operands[1], out->rank, &a) &&
                                      read_axis(trace, node->operands[2], out->rank, &b)))
        return false;
    const int label = out->labels[a];
    out->labels[a] = out->labels[b];
    out->labels[b] = label;
    return true;
}

// For operators that take part of one axis, or its size.
static bool pin_one_axis(tracer *trace, const graph_node *node, labelled *out) {
    int axis;
    if (!read_axis(trace, operand(node, "dim"), out->rank, &axis)) return false;
    pin(trace, out->labels[axis]);
    out->labels[axis] = LABEL_PINNED;
    return true;
}

// `start:`
static bool is_open_slice(const tracer *trace, const graph_node *slice) {
    int64_t step;
    return slice->operand_count == 3 && is_none(trace, slice->operands[1]) &&
           (is_none(trace, slice->operands[2]) ||
            (read_constant(trace, slice->operands[2], WICK_INT, &step) && step == 1));
}

static bool trace_subscript(tracer *trace, const graph_node *node, labelled *out) {
    const wick_value *indices = &node->operands[1];
    const int count = node->op == OP_subscript ? items_of(trace, indices, &indices) : 1;
    const labelled input = *out;
    int unnamed = input.rank, axis = 0;
    for (int i = 0; i < count; i++)
        unnamed -= !is_none(trace, indices[i]) && !trace->graph->nodes[indices[i]].string;
    bool understood = unnamed >= 0;
    out->rank = 0;
    for (int i = 0; i < count && understood; i++) {
        const graph_node *index = &trace->graph->nodes[indices[i]];
        if (is_none(trace, indices[i])) {
            understood = append(out, LABEL_NONE);
        } else if (index->kind == GRAPH_STRING) {
            for (; unnamed > 0; unnamed--) understood = append(out, input.labels[axis++]);
        } else if (index->kind == GRAPH_LIST && is_open_slice(trace, index) &&
                   is_none(trace, index->operands[0])) {
            understood = append(out, input.labels[axis++]);
        } else {
            pin(trace, input.labels[axis++]);
            understood = index->kind == GRAPH_LIST
                             ? append(out, LABEL_PINNED)
                             : read_constant(trace, indices[i], WICK_INT, &(int64_t){0});
        }
    }
    while (understood && axis < input.rank) understood = append(out, input.labels[axis++]);
    return understood;
}

// `x.shape[-1]` or `x.shape[-2:]`.
static bool trace_size_item(tracer *trace, const graph_node *node, traced *out) {
    const wick_value *index = &node->operands[1];
    if (node->op == OP_subscript ? items_of(trace, index, &index) != 1 : node->op != OP_getitem)
        return false;
    const graph_node *slice = &trace->graph->nodes[*index];
    out->is_sizes = slice->kind == GRAPH_LIST;
    if (out->is_sizes && !is_open_slice(trace, slice)) return false;
    const labelled all = out->shape;
    int axis;
    if (!read_axis(trace, out->is_sizes ? slice->operands[0] : *index, all.rank, &axis))
        return false;
    out->shape.rank = 0;
    if (!out->is_sizes) pin(trace, all.labels[axis]);
    while (out->is_sizes && axis < all.rank) append(&out->shape, all.labels[axis++]);
    return true;
}

static bool trace_op(tracer *trace, const graph_node *node, traced *out) {
    const traced *first = &trace->values[node->operands[0]];
    if (trace->graph->nodes[node->operands[0]].kind == GRAPH_LIST) return false;
    if (node->op == OP_check_length) return true;
    out->shape = first->shape;
    if (first->is_sizes) return trace_size_item(trace, node, out);
    for (int i = 1; i < node->operand_count; i++) {
        const traced *other = &trace->values[node->operands[i]];
        if (other->is_sizes) pin_last(trace, &other->shape, WICK_MAX_RANK);
    }
    if (first->is_tuple)
        return node->op == OP_getitem &&
               read_constant(trace, node->operands[1], WICK_INT, &(int64_t){0});
    // max(x, y) is pointwise, and max(x, dim) a reduction.
    const bool is_of_two = (node->op == OP_max || node->op == OP_min) &&
                           (!is_none(trace, operand(node, "other")) ||
                            trace->values[operand(node, "dim")].shape.rank > 0);
    if (op_has(node->op, TRAIT_ELEMENTWISE) || is_of_two || node->op == OP_expand_as)
        return trace_pointwise(trace, node, &out->shape);
    if (op_has(node->op, TRAIT_REDUCES)) return trace_reduction(trace, node, out);
    if (op_has(node->op, TRAIT_LIKE_INPUT) || node->op == OP_scalar_tensor) {
        out->exclusive = op_is_random(node->op);
        return node->op != OP_stochastic_round; // In pieces, it would draw other numbers.
    }

    // clang-format off
    switch (node->op) {
    case OP_softmax: case OP_log_softmax: case OP__softmax: case OP__log_softmax:
        return pin_named_axes(trace, node, &out->shape, &(unsigned){0});
    case OP_layer_norm: case OP_rms_norm:
        return trace_norm(trace, node, &out->shape);
    case OP_unsqueeze:
        return trace_unsqueeze(trace, node, &out->shape);
    case OP_t: case OP_transpose:
        return trace_transpose(trace, node, &out->shape);
    case OP_numpy_T:
        for (int axis = 0; axis < first->shape.rank; axis++)
            out->shape.labels[axis] = first->shape.labels[first->shape.rank - 1 - axis];
        return true;
    case OP_getitem: case OP_subscript:
        return trace_subscript(trace, node, &out->shape);
    case OP_slice: case OP_narrow: case OP_chunk: case OP_split:
        out->is_tuple = op_has(node->op, TRAIT_GIVES_LIST);
        return pin_one_axis(trace, node, &out->shape);
    case OP_size: case OP_dtype: case OP_dim:
        out->is_sizes = node->op == OP_size && is_none(trace, operand(node, "dim"));
        if (out->is_sizes) return true;
        if (node->op == OP_size && !pin_one_axis(trace, node, &out->shape)) return false;
        out->shape.rank = 0;
        return true;
    default:
        return false;
    }
    // clang-format on
}

// ---- The whole graph ----

static void label_input(tracer *trace, const stored_tensor *input, labelled *out) {
    for (int axis = 0; input && axis < input->rank; axis++) {
        const int label = input->shape[axis] == 1 ? LABEL_NONE : trace->found->label_count++;
        append(out, label);
        if (label == LABEL_NONE) continue;
        trace->parents[label] = label;
        trace->found->sizes[label] = input->shape[axis];
    }
}

static int uses_of(const tracer *trace, const labelled *shape, int root) {
    int uses = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        uses += root_of(trace, shape->labels[axis]) == root;
    return uses;
}

// A label on two axes of one value, as in `x + x.t()`, would give only the diagonal's pieces.
static void pin_conflicts(tracer *trace, const traced *value) {
    for (int axis = 0; axis < value->shape.rank; axis++) {
        const int root = root_of(trace, value->shape.labels[axis]);
        if (uses_of(trace, &value->shape, root) > 1) pin(trace, root);
    }
    for (int label = 0; value->exclusive && label < trace->found->label_count; label++)
        if (uses_of(trace, &value->shape, root_of(trace, label)) == 0) pin(trace, label);
}

bool axes_trace(arena *memory, const wick_graph *graph, const stored_tensor *const *inputs,
                const wick_arg *args, axes *out_axes) {
    const size_t most_labels = 1 + graph->input_count * WICK_MAX_RANK;
    const size_t tensor_count = graph->input_count + graph->result_count;
    *out_axes = (axes){.label_count = LABEL_PINNED + 1,
                       .sizes = ARENA_NEW(memory, int64_t, most_labels),
                       .tensors = ARENA_NEW(memory, labelled, tensor_count)};
    tracer trace = {.graph = graph,
                    .args = args,
                    .values = ARENA_NEW(memory, traced, graph->node_count),
                    .parents = ARENA_NEW(memory, int, most_labels),
                    .found = out_axes};
    for (size_t i = 0; i < graph->node_count; i++) {
        const graph_node *node = &graph->nodes[i];
        if (node->kind == GRAPH_INPUT)
            label_input(&trace, inputs[node->input], &trace.values[i].shape);
        if (node->kind == GRAPH_OP && !trace_op(&trace, node, &trace.values[i])) return false;
    }
    // The combiner could not tell such a reduction from those that span the pieces.
    if (trace.reduces_all_by_name && out_axes->has_tensor_wide_reduction) return false;
    for (size_t i = 0; i < graph->node_count; i++) pin_conflicts(&trace, &trace.values[i]);

    for (size_t i = 0; i < tensor_count; i++) {
        const wick_value value = i < graph->input_count
                                     ? graph->inputs[i].value
                                     : graph->results[i - graph->input_count].value;
        labelled *shape = &out_axes->tensors[i];
        *shape = trace.values[value].shape;
        for (int axis = 0; axis < shape->rank; axis++)
            shape->labels[axis] = root_of(&trace, shape->labels[axis]);
    }
    return true;
}

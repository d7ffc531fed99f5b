#include "tools/stream/axes.h"

#include "support/base/numbers.h"

typedef struct node_labels {
    labelled dims; // A number has rank 0.
    bool is_tuple; // Of tensors that all have these labels.
    bool is_sizes; // `x.shape`, or its end. It has the labels of the axes that it measures.
    // A piece of this value must be no part of any other piece, or it would be counted twice, or
    // get two draws of noise. So only its own labels can be cut.
    bool exclusive;
} node_labels;

typedef struct labeller {
    const wick_graph *graph;
    const wick_arg *args;
    node_labels *values;
    int *parents; // A union-find forest of the labels.
    axes *found;
    bool reduces_all_by_name; // As `x.sum(0)` does for a vector.
} labeller;

// ---- Labels ----

static int root_of(const labeller *state, int label) {
    while (label != LABEL_NONE && state->parents[label] != label) label = state->parents[label];
    return label;
}

static int unite(labeller *state, int a, int b) {
    if (a == LABEL_NONE || b == LABEL_NONE) return a == LABEL_NONE ? b : a;
    a = root_of(state, a);
    b = root_of(state, b);
    const int root = (int)min_i64(a, b); // So LABEL_PINNED stays a root.
    state->parents[max_i64(a, b)] = root;
    return root;
}

static void pin(labeller *state, int label) {
    unite(state, label, LABEL_PINNED);
}

static void pin_last(labeller *state, const labelled *dims, int count) {
    for (int axis = (int)max_i64(dims->rank - count, 0); axis < dims->rank; axis++)
        pin(state, dims->labels[axis]);
}

static bool append(labelled *dims, int label) {
    if (dims->rank == WICK_MAX_RANK) return false;
    dims->labels[dims->rank++] = label;
    return true;
}

// ---- Operands ----

static wick_value operand(const graph_node *node, const char *name) {
    const int index = op_find_parameter(node->op, name, strlen(name));
    return index < 0 ? WICK_NO_VALUE : node->operands[index];
}

static bool is_none(const labeller *state, wick_value value) {
    if (value == WICK_NO_VALUE) return true;
    const graph_node *node = &state->graph->nodes[value];
    return node->kind == GRAPH_NONE ||
           (node->kind == GRAPH_INPUT && state->args[node->input].kind == WICK_ARG_NONE);
}

static bool read_constant(const labeller *state, wick_value value, wick_scalar_kind kind,
                          int64_t *out) {
    if (value == WICK_NO_VALUE) return false;
    const graph_node *node = &state->graph->nodes[value];
    const wick_scalar *scalar = node->kind == GRAPH_SCALAR ? &node->scalar : NULL;
    if (node->kind == GRAPH_INPUT && state->args[node->input].kind == WICK_ARG_SCALAR)
        scalar = &state->args[node->input].scalar;
    if (scalar) *out = scalar->integer;
    return scalar && scalar->kind == kind;
}

static bool read_axis(const labeller *state, wick_value value, int rank, int *out_axis) {
    int64_t axis;
    if (!read_constant(state, value, WICK_INT, &axis) || axis < -rank || axis >= rank) return false;
    *out_axis = (int)(axis < 0 ? axis + rank : axis);
    return true;
}

// The items of a list, or else the value alone.
static int items_of(const labeller *state, const wick_value *value, const wick_value **out_items) {
    const graph_node *node = &state->graph->nodes[*value];
    *out_items = node->kind == GRAPH_LIST ? node->operands : value;
    return node->kind == GRAPH_LIST ? node->operand_count : 1;
}

// ---- Operators. Each starts with the labels of its first operand in `out`. ----

static bool label_pointwise(labeller *state, const graph_node *node, labelled *out) {
    for (int i = 1; i < node->operand_count; i++) {
        labelled other = state->values[node->operands[i]].dims;
        const labelled shorter = other.rank < out->rank ? other : *out;
        if (other.rank >= out->rank) *out = other;
        int *aligned = out->labels + out->rank - shorter.rank;
        for (int axis = 0; axis < shorter.rank; axis++)
            aligned[axis] = unite(state, aligned[axis], shorter.labels[axis]);
    }
    return true;
}

static bool pin_named_axes(labeller *state, const graph_node *node, const labelled *dims,
                           unsigned *out_mask) {
    const wick_value dim = operand(node, ops[node->op].axes), *items;
    const int count = items_of(state, &dim, &items);
    *out_mask = 0;
    for (int i = 0, axis; i < count; i++) {
        if (!read_axis(state, items[i], dims->rank, &axis)) return false;
        pin(state, dims->labels[axis]);
        *out_mask |= 1U << axis;
    }
    state->reduces_all_by_name |= *out_mask == (1U << dims->rank) - 1;
    return count > 0;
}

static bool label_reduction(labeller *state, const graph_node *node, node_labels *out) {
    const labelled input = out->dims;
    unsigned reduced = ~0U;
    if (op_has(node->op, TRAIT_LIST_WIDE) || is_none(state, operand(node, ops[node->op].axes))) {
        if (node->op == OP_argmax || node->op == OP_argmin) return false;
        state->values[node->operands[0]].exclusive = true;
        state->found->has_tensor_wide_reduction |= !op_has(node->op, TRAIT_LIST_WIDE);
    } else {
        if (!pin_named_axes(state, node, &input, &reduced)) return false;
        out->is_tuple = op_has(node->op, TRAIT_MAY_GIVE_LIST);
    }
    out->is_tuple |= op_has(node->op, TRAIT_GIVES_LIST);

    int64_t keep = false;
    const wick_value keepdim = operand(node, "keepdim");
    if (keepdim != WICK_NO_VALUE && !read_constant(state, keepdim, WICK_BOOL, &keep)) return false;
    out->dims.rank = 0;
    for (int axis = 0; axis < input.rank; axis++)
        if (keep || !(reduced >> axis & 1))
            append(&out->dims, reduced >> axis & 1 ? LABEL_NONE : input.labels[axis]);
    return true;
}

static bool label_norm(labeller *state, const graph_node *node, const labelled *dims) {
    const wick_value normalized = operand(node, "normalized_shape"), *items;
    const node_labels *sizes = &state->values[normalized];
    const int count = sizes->is_sizes ? sizes->dims.rank : items_of(state, &normalized, &items);
    pin_last(state, dims, count);
    state->reduces_all_by_name |= count >= dims->rank;
    for (int i = 1; i < node->operand_count; i++)
        pin_last(state, &state->values[node->operands[i]].dims, WICK_MAX_RANK);
    return true;
}

static bool label_unsqueeze(const labeller *state, const graph_node *node, labelled *out) {
    int axis;
    if (!append(out, LABEL_NONE) || !read_axis(state, node->operands[1], out->rank, &axis))
        return false;
    for (int i = out->rank - 1; i > axis; i--) out->labels[i] = out->labels[i - 1];
    out->labels[axis] = LABEL_NONE;
    return true;
}

static bool label_transpose(const labeller *state, const graph_node *node, labelled *out) {
    int a = 0, b = out->rank == 2;
    if (node->op == OP_transpose && !(read_axis(state, node->operands[1], out->rank, &a) &&
                                      read_axis(state, node->operands[2], out->rank, &b)))
        return false;
    const int label = out->labels[a];
    out->labels[a] = out->labels[b];
    out->labels[b] = label;
    return true;
}

// For operators that take part of one axis, or its size.
static bool pin_one_axis(labeller *state, const graph_node *node, labelled *out) {
    int axis;
    if (!read_axis(state, operand(node, "dim"), out->rank, &axis)) return false;
    pin(state, out->labels[axis]);
    out->labels[axis] = LABEL_PINNED;
    return true;
}

// Whether it is `start:`, with no end and a step of 1.
static bool is_open_slice(const labeller *state, const graph_node *slice) {
    int64_t step;
    return slice->operand_count == 3 && is_none(state, slice->operands[1]) &&
           (is_none(state, slice->operands[2]) ||
            (read_constant(state, slice->operands[2], WICK_INT, &step) && step == 1));
}

static bool label_subscript(labeller *state, const graph_node *node, labelled *out) {
    const wick_value *indices = &node->operands[1];
    const int count = node->op == OP_subscript ? items_of(state, indices, &indices) : 1;
    const labelled input = *out;
    int unnamed = input.rank, axis = 0;
    for (int i = 0; i < count; i++)
        unnamed -= !is_none(state, indices[i]) && !state->graph->nodes[indices[i]].string;
    bool understood = unnamed >= 0;
    out->rank = 0;
    for (int i = 0; i < count && understood; i++) {
        const graph_node *index = &state->graph->nodes[indices[i]];
        if (is_none(state, indices[i])) {
            understood = append(out, LABEL_NONE);
        } else if (index->kind == GRAPH_STRING) {
            for (; unnamed > 0; unnamed--) understood = append(out, input.labels[axis++]);
        } else if (index->kind == GRAPH_LIST && is_open_slice(state, index) &&
                   is_none(state, index->operands[0])) {
            understood = append(out, input.labels[axis++]);
        } else {
            pin(state, input.labels[axis++]);
            understood = index->kind == GRAPH_LIST
                             ? append(out, LABEL_PINNED)
                             : read_constant(state, indices[i], WICK_INT, &(int64_t){0});
        }
    }
    while (understood && axis < input.rank) understood = append(out, input.labels[axis++]);
    return understood;
}

// `x.shape[-1]` or `x.shape[-2:]`.
static bool label_size_item(labeller *state, const graph_node *node, node_labels *out) {
    const wick_value *index = &node->operands[1];
    if (node->op == OP_subscript ? items_of(state, index, &index) != 1 : node->op != OP_getitem)
        return false;
    const graph_node *slice = &state->graph->nodes[*index];
    out->is_sizes = slice->kind == GRAPH_LIST;
    if (out->is_sizes && !is_open_slice(state, slice)) return false;
    const labelled all = out->dims;
    int axis;
    if (!read_axis(state, out->is_sizes ? slice->operands[0] : *index, all.rank, &axis))
        return false;
    out->dims.rank = 0;
    if (!out->is_sizes) pin(state, all.labels[axis]);
    while (out->is_sizes && axis < all.rank) append(&out->dims, all.labels[axis++]);
    return true;
}

static bool label_op(labeller *state, const graph_node *node, node_labels *out) {
    const node_labels *first = &state->values[node->operands[0]];
    if (state->graph->nodes[node->operands[0]].kind == GRAPH_LIST) return false;
    if (node->op == OP_check_length) return true;
    out->dims = first->dims;
    if (first->is_sizes) return label_size_item(state, node, out);
    for (int i = 1; i < node->operand_count; i++) {
        const node_labels *other = &state->values[node->operands[i]];
        if (other->is_sizes) pin_last(state, &other->dims, WICK_MAX_RANK);
    }
    if (first->is_tuple)
        return node->op == OP_getitem &&
               read_constant(state, node->operands[1], WICK_INT, &(int64_t){0});
    // max(x, y) is pointwise, and max(x, dim) a reduction.
    const bool is_of_two = (node->op == OP_max || node->op == OP_min) &&
                           (!is_none(state, operand(node, "other")) ||
                            state->values[operand(node, "dim")].dims.rank > 0);
    if (op_has(node->op, TRAIT_ELEMENTWISE) || is_of_two || node->op == OP_expand_as)
        return label_pointwise(state, node, &out->dims);
    if (op_has(node->op, TRAIT_REDUCES)) return label_reduction(state, node, out);
    if (op_has(node->op, TRAIT_LIKE_INPUT) || node->op == OP_scalar_tensor) {
        out->exclusive = op_has(node->op, TRAIT_RANDOM);
        return node->op != OP_stochastic_round; // In pieces, it would draw other numbers.
    }

    // clang-format off
    switch (node->op) {
    case OP_softmax: case OP_log_softmax: case OP__softmax: case OP__log_softmax:
        return pin_named_axes(state, node, &out->dims, &(unsigned){0});
    case OP_cumsum: case OP_cumprod: case OP_logcumsumexp: case OP_cummax: case OP_cummin:
        out->is_tuple = op_has(node->op, TRAIT_GIVES_LIST);
        return pin_named_axes(state, node, &out->dims, &(unsigned){0});
    case OP_layer_norm: case OP_rms_norm:
        return label_norm(state, node, &out->dims);
    case OP_unsqueeze:
        return label_unsqueeze(state, node, &out->dims);
    case OP_t: case OP_transpose:
        return label_transpose(state, node, &out->dims);
    case OP_numpy_T:
        for (int axis = 0; axis < first->dims.rank; axis++)
            out->dims.labels[axis] = first->dims.labels[first->dims.rank - 1 - axis];
        return true;
    case OP_getitem: case OP_subscript:
        return label_subscript(state, node, &out->dims);
    case OP_slice: case OP_narrow: case OP_chunk: case OP_split:
        out->is_tuple = op_has(node->op, TRAIT_GIVES_LIST);
        return pin_one_axis(state, node, &out->dims);
    case OP_size: case OP_dtype: case OP_dim:
        out->is_sizes = node->op == OP_size && is_none(state, operand(node, "dim"));
        if (out->is_sizes) return true;
        if (node->op == OP_size && !pin_one_axis(state, node, &out->dims)) return false;
        out->dims.rank = 0;
        return true;
    default:
        return false;
    }
    // clang-format on
}

// ---- The whole graph ----

static void label_input(labeller *state, const stored_tensor *input, labelled *out) {
    for (int axis = 0; input && axis < input->shape.rank; axis++) {
        const int label = input->shape.size[axis] == 1 ? LABEL_NONE : state->found->label_count++;
        append(out, label);
        if (label == LABEL_NONE) continue;
        state->parents[label] = label;
        state->found->sizes[label] = input->shape.size[axis];
    }
}

static int uses_of(const labeller *state, const labelled *dims, int root) {
    int uses = 0;
    for (int axis = 0; axis < dims->rank; axis++)
        uses += root_of(state, dims->labels[axis]) == root;
    return uses;
}

// A label on two axes of one value, as in `x + x.t()`, would give only the diagonal's pieces.
static void pin_conflicts(labeller *state, const node_labels *value) {
    for (int axis = 0; axis < value->dims.rank; axis++) {
        const int root = root_of(state, value->dims.labels[axis]);
        if (uses_of(state, &value->dims, root) > 1) pin(state, root);
    }
    for (int label = 0; value->exclusive && label < state->found->label_count; label++)
        if (uses_of(state, &value->dims, root_of(state, label)) == 0) pin(state, label);
}

bool axes_label(arena *memory, const wick_graph *graph, const stored_tensor *const *inputs,
                const wick_arg *args, axes *out_axes) {
    const size_t most_labels = 1 + graph->input_count * WICK_MAX_RANK;
    const size_t tensor_count = graph->input_count + graph->result_count;
    *out_axes = (axes){.label_count = LABEL_PINNED + 1,
                       .sizes = ARENA_NEW(memory, int64_t, most_labels),
                       .tensors = ARENA_NEW(memory, labelled, tensor_count)};
    labeller state = {.graph = graph,
                      .args = args,
                      .values = ARENA_NEW(memory, node_labels, graph->node_count),
                      .parents = ARENA_NEW(memory, int, most_labels),
                      .found = out_axes};
    for (size_t i = 0; i < graph->node_count; i++) {
        const graph_node *node = &graph->nodes[i];
        if (node->kind == GRAPH_INPUT)
            label_input(&state, inputs[node->input], &state.values[i].dims);
        if (node->kind == GRAPH_OP && !label_op(&state, node, &state.values[i])) return false;
    }
    // A reduction over all axes by name is whole within each piece. But totals_combine would be
    // called for it too, and could not tell it from the reductions that span the pieces.
    if (state.reduces_all_by_name && out_axes->has_tensor_wide_reduction) return false;
    for (size_t i = 0; i < graph->node_count; i++) pin_conflicts(&state, &state.values[i]);

    for (size_t i = 0; i < tensor_count; i++) {
        const wick_value value = i < graph->input_count
                                     ? graph->inputs[i].value
                                     : graph->results[i - graph->input_count].value;
        labelled *dims = &out_axes->tensors[i];
        *dims = state.values[value].dims;
        for (int axis = 0; axis < dims->rank; axis++)
            dims->labels[axis] = root_of(&state, dims->labels[axis]);
    }
    return true;
}

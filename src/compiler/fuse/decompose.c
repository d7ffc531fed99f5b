#include "compiler/fuse/decompose.h"

#include "compiler/fuse/lower/lower.h"

static value *(*const lowerings[OP_COUNT])(lowering *) = {
#define POINTWISE(...)
#define CUSTOM(name, signature, function, ...) [OP_##name] = lower_##function,
#include "compiler/graph/ops.def"
};

// A constant, or with `input` not -1, that argument.
static value *scalar_value(lowering *l, const wick_scalar *scalar, int input) {
    const dtype type = dtype_widest(scalar->kind);
    expr *both[2] = {0};
    for (int part = 0; part <= is_complex(type); part++) {
        const expr passed = {.kind = EXPR_SCALAR,
                             .type = type_of_dtype(type),
                             .on_host = true,
                             .per_task = l->per_position,
                             .index = input,
                             .part = part};
        both[part] = input < 0 ? expr_literal(l->pool, passed.type, scalar_part(scalar, part))
                               : expr_intern(l->pool, passed);
    }
    return new_number(l, type, (parts){both[0], both[1]});
}

static value *tensor_value(lowering *l, const argument *given, int input) {
    shape size = {.rank = given->rank};
    memcpy(size.size, given->shape, given->rank * sizeof *size.size);
    value *tensor = new_tensor(l, given->dtype, &size, (parts){0});
    memcpy(tensor->strides, given->strides, given->rank * sizeof *given->strides);
    tensor->input = input;

    expr *memory = expr_intern(l->pool, (expr){.kind = EXPR_MEMORY,
                                               .type = type_of_dtype(given->dtype),
                                               .storage = dtype_real_part(given->dtype),
                                               .index = given->same_as});
    dims layout = dims_merged(given->rank, given->shape, given->strides);
    if (dims_length(&layout) == 1) layout.stride[0] = 1;
    for (int d = 0; d < layout.rank && is_complex(given->dtype); d++) layout.stride[d] *= 2;
    tensor->data.real = expr_view(l->pool, memory, &layout, 0);
    if (is_complex(given->dtype)) tensor->data.imaginary = expr_view(l->pool, memory, &layout, 1);
    if (given->dtype == DTYPE_BOOL) tensor->data.real = narrowed(l, tensor->data.real, DTYPE_BOOL);
    l->initial[input] = tensor->data;
    return tensor;
}

static value *input_value(lowering *l, int input) {
    const argument *given = &l->call->arguments[input];
    const graph_input *declaration = &l->call->graph->inputs[input];
    const declared_type *declared = &declaration->declared;
    l->per_position = given->per_position;
    if (declared->kind == DECLARED_TENSOR && given->kind == ARGUMENT_NONE)
        REFUSE(l, WICK_INVALID, "'%s' must be a tensor, but is None", declaration->name);
    if (declared->kind == DECLARED_SCALAR && given->kind != ARGUMENT_SCALAR)
        REFUSE(l, WICK_INVALID, "'%s' must be a number", declaration->name);
    if (given->kind == ARGUMENT_NONE) return new_value(l, VALUE_NONE);
    // One tensor under two names is one value, so each name sees the other's updates.
    if (given->same_as != input) return l->values[l->call->graph->inputs[given->same_as].value];
    if (given->kind == ARGUMENT_TENSOR) return tensor_value(l, given, input);

    value *number = scalar_value(l, &given->scalar, input);
    if (given->kind == ARGUMENT_HOST_TENSOR)
        return new_tensor(l, given->dtype, &(shape){0}, converted(l, number, given->dtype));
    if (declared->kind == DECLARED_SCALAR && declared->scalar_kind > given->scalar.kind) {
        const dtype type = dtype_widest(declared->scalar_kind);
        return new_number(l, type, converted(l, number, type));
    }
    // A number may stand for a tensor with no dimensions.
    if (declared->kind != DECLARED_TENSOR) return number;
    const dtype type = declared->dtype == DTYPE_UNKNOWN ? number->dtype : declared->dtype;
    if (dtypes[type].kind < given->scalar.kind)
        REFUSE(l, WICK_INVALID, "'%s' must be a tensor of %s", declaration->name,
               dtypes[type].name);
    return new_tensor(l, type, &(shape){0}, converted(l, number, type));
}

static void inherit(lowering *l, value *source) {
    refresh_view(l, source);
    l->per_position |= source->per_position;
    if (source->epoch > l->epoch) l->epoch = source->epoch;
}

// Every position must give a total the same dtype, and one that holds what the others add.
static value *widened_for_total(lowering *l, value *term) {
    if (term->kind != VALUE_TENSOR) return term;
    const dtype type = dtype_promote(term->dtype, l->call->widest[dtypes[term->dtype].kind]);
    return new_tensor(l, type, &term->shape, converted(l, term, type));
}

// Only arithmetic on numbers alone can take an integer of any size.
static void require_operands_fit(lowering *l) {
    const graph_node *node = l->node;
    bool is_arithmetic = node->kind == GRAPH_OP && (!lowerings[node->op] || node->op == OP_div);
    for (int i = 0; i < node->operand_count; i++)
        is_arithmetic &= l->operands[i]->kind != VALUE_TENSOR;
    for (int i = 0; i < node->operand_count && !is_arithmetic; i++)
        require_64_bits(l, l->operands[i]);
}

static void round_if_stored(lowering *l, value *made) {
    const bool is_new_half =
        made->kind == VALUE_TENSOR && dtype_is_half(made->dtype) && !made->parent;
    if (is_new_half && l->rounds[l->node - l->call->graph->nodes])
        made->data.real = narrowed(l, made->data.real, made->dtype);
}

static value *updated(lowering *l, value *target, const value *result) {
    if (result->kind != VALUE_TENSOR || result->parent)
        REFUSE(l, WICK_UNSUPPORTED, "it cannot be done in place");
    value stored = *result;
    if (dtype_is_half(target->dtype) && !is_complex(result->dtype)) {
        stored.data = converted(l, result, target->dtype);
        stored.dtype = target->dtype;
        round_if_stored(l, &stored);
    }
    update_in_place(l, target, &stored);
    retake_copied_views(l);
    return target;
}

static value *op_value(lowering *l) {
    check_float8_operands(l);
    refuse_missing_kernel(l);
    if (op_has(l->op, TRAIT_LIST_WIDE) && !l->node->in_place)
        l->operands[0] = widened_for_total(l, l->operands[0]);
    // Each position of a list draws numbers of its own.
    if (op_has(l->op, TRAIT_RANDOM)) l->per_position |= l->call->listed;
    l->totals_made = 0;
    l->checks_made = 0;
    l->makes_total = false;
    value *result = lowerings[l->op] ? lowerings[l->op](l) : apply_pointwise(l, l->op, l->operands);
    check_float8_result(l, result);
    validate_numbers(l, result);
    if (l->totals_made > 0) {
        result->epoch = l->epoch + 1;
        for (int i = 0; i < result->item_count; i++) result->items[i]->epoch = result->epoch;
    }
    value *target = l->operands[0];
    if (l->node->in_place && target->kind == VALUE_TENSOR) return updated(l, target, result);
    round_if_stored(l, result);
    return result;
}

void make_current(lowering *l, const graph_node *node) {
    l->node = node;
    l->op = node->op;
    l->pool->op = node->kind == GRAPH_OP ? node->op : OP_UNKNOWN;
    l->operands = ARENA_NEW(l->memory, value *, node->operand_count);
    for (int i = 0; i < node->operand_count; i++) l->operands[i] = l->values[node->operands[i]];
}

static value *node_value(lowering *l, const graph_node *node) {
    l->per_position = false;
    l->epoch = 0;
    make_current(l, node);
    for (int i = 0; i < node->operand_count; i++) {
        value *given = l->operands[i];
        inherit(l, given);
        for (int item = 0; item < given->item_count; item++) inherit(l, given->items[item]);
    }
    require_operands_fit(l);
    switch (node->kind) {
    case GRAPH_INPUT: return input_value(l, node->input);
    case GRAPH_SCALAR: return scalar_value(l, &node->scalar, -1);
    case GRAPH_LIST: return new_list(l, l->operands, node->operand_count);
    case GRAPH_OP: return op_value(l);
    default: break;
    }
    value *constant = new_value(l, node->kind == GRAPH_NONE ? VALUE_NONE : VALUE_STRING);
    constant->string = node->string;
    return constant;
}

static void lower_nodes(void *context) {
    lowering *l = context;
    const wick_graph *graph = l->call->graph;
    for (size_t i = 0; i < graph->node_count; i++) l->values[i] = node_value(l, &graph->nodes[i]);
}

// Lists the first few tensors that the operator's operands come from.
static void name_sources(const lowering *l) {
    enum { MOST_NAMED = 4 };
    const wick_graph *graph = l->call->graph;
    bool *feeds = ARENA_NEW(l->memory, bool, graph->node_count);
    for (const graph_node *node = l->node; node >= graph->nodes; node--)
        for (int i = 0; i < node->operand_count; i++)
            feeds[node->operands[i]] |= node == l->node || feeds[node - graph->nodes];
    int named = 0;
    for (size_t i = 0; i < graph->input_count && named < MOST_NAMED; i++) {
        const value *input = l->values[graph->inputs[i].value];
        if (feeds[graph->inputs[i].value] && input->kind == VALUE_TENSOR)
            status_add_note("%s '%.64s' is %s %s", named++ ? "," : ", where", graph->inputs[i].name,
                            dtypes[input->dtype].name, shape_print(&input->shape).text);
    }
}

// Names the operator that failed, and an input of it that is None: often the real mistake.
static void explain(const lowering *l, wick_status status) {
    const graph_node *node = l->node;
    if (status == WICK_INVALID) name_sources(l);
    for (int i = 0; i < node->operand_count; i++) {
        const graph_node *source = &l->call->graph->nodes[node->operands[i]];
        if (source->kind == GRAPH_INPUT && l->values[node->operands[i]]->kind == VALUE_NONE)
            status_add_note(" (the input '%s' is None)",
                            l->call->graph->inputs[source->input].name);
    }
    blame_node(node);
}

lowering *lower_graph(arena *memory, const signature *call) {
    const wick_graph *graph = call->graph;
    decomposition *out = ARENA_NEW(memory, decomposition, 1);
    out->pool.memory = memory;
    out->results = ARENA_NEW(memory, wick_layout, graph->result_count);
    out->pinned = ARENA_NEW(memory, bool, argument_count(graph));
    out->written = ARENA_NEW(memory, bool, argument_count(graph));
    lowering *l = ARENA_NEW(memory, lowering, 1);
    *l = (lowering){.memory = memory,
                    .pool = &out->pool,
                    .call = call,
                    .out = out,
                    .values = ARENA_NEW(memory, value *, graph->node_count),
                    .initial = ARENA_NEW(memory, parts, graph->input_count),
                    .rounds = find_stored_nodes(memory, graph),
                    .random_ops = graph->earlier_random_ops};
    const wick_status status = arena_try(memory, lower_nodes, l);
    if (status != WICK_OK && l->node->kind == GRAPH_OP) explain(l, status);
    arena_check(memory, status);
    return l;
}

decomposition *decompose(arena *memory, const signature *call) {
    lowering *l = lower_graph(memory, call);
    l->pool->op = OP_UNKNOWN;
    collect_outputs(l);
    return l->out;
}

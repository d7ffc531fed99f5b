// Walks a graph's nodes, each at every position, and puts the statements in a graph.
#include "compiler/fuse/fallback/printer.h"

#include <ctype.h>

// An input that is updated, at one position.
typedef struct update {
    lowering *l;
    value *input;
    const char *old_name; // Of a copy that a skip goes back to.
} update;

typedef struct job {
    printer p;
    const wick_graph *graph;
    const signature *signatures;
    lowering **positions;
    update *updates;
    size_t count, update_count;
    text *out;
} job;

size_t fallback_most_positions(const wick_graph *graph) {
    enum { VALUES_FOR_A_NODE = 4 }; // Parsing adds nodes for the defaults.
    const size_t by_arguments = GRAPH_MAX_INPUTS / (argument_count(graph) + 1);
    const size_t by_nodes = GRAPH_MAX_NODES / (VALUES_FOR_A_NODE * graph->node_count + 1);
    return max_i64(min_i64((int64_t)by_arguments, (int64_t)by_nodes), 1);
}

static value *value_at(const job *j, size_t position, wick_value node) {
    return j->positions[position]->values[node];
}

// What is the same at every position is printed at the first.
static size_t positions_of(const job *j, wick_value node) {
    return value_at(j, 0, node)->per_position ? j->count : 1;
}

static void share_names(const job *j, wick_value node) {
    const value *first = value_at(j, 0, node);
    for (size_t position = positions_of(j, node); position < j->count; position++) {
        value *other = value_at(j, position, node);
        other->name = first->name;
        for (int i = 0; i < first->item_count && i < other->item_count; i++)
            if (!other->items[i]->name) other->items[i]->name = first->items[i]->name;
    }
}

// The letters and digits of the user's name, and a number that makes it unique.
static const char *input_name(printer *p, const char *given) {
    char kept[32] = "x";
    size_t length = 0;
    for (; *given && *given != '.' && length + 1 < sizeof kept; given++)
        if (isascii(*given) && (isalpha(*given) || (length && (isdigit(*given) || *given == '_'))))
            kept[length++] = *given;
    return FORMATTED(p, "%%%s.%d", kept, p->next_number++);
}

static const char *print_inputs(job *j) {
    printer *p = &j->p;
    const char *declared = "";
    for (size_t index = 0; index < j->graph->input_count; index++) {
        const graph_input *input = &j->graph->inputs[index];
        for (size_t position = 0; position < positions_of(j, input->value); position++) {
            value *tensor = value_at(j, position, input->value);
            if (tensor->kind != VALUE_TENSOR) continue;
            const bool is_on_host =
                j->signatures[position].arguments[index].kind == ARGUMENT_HOST_TENSOR;
            tensor->name = input_name(p, input->name);
            text_print(j->out, "%s%s : %s", declared, tensor->name,
                       tensor_type(p, tensor, is_on_host ? "cpu" : p->device));
            declared = ",\n      ";
            if (tensor->updated)
                *ARENA_PUSH(p->memory, j->updates, j->update_count) =
                    (update){j->positions[position], tensor, NULL};
        }
        share_names(j, input->value);
    }
    return declared;
}

// A node that makes none needs no statement: its value is printed as a constant where it is used,
// or is a tensor that already has a name.
static bool makes_tensors(const graph_node *node, const value *result) {
    const value *first = result->item_count > 0 ? result->items[0] : result;
    return first->kind == VALUE_TENSOR && (!first->name || node->in_place);
}

static void print_node(job *j, wick_value id) {
    const graph_node *node = &j->graph->nodes[id];
    if (node->kind != GRAPH_OP) return;
    for (size_t position = 0; position < j->count; position++)
        make_current(j->positions[position], node);
    if (op_has(node->op, TRAIT_LIST_WIDE) && !node->in_place)
        print_total(&j->p, j->positions, j->count, value_at(j, 0, id));
    for (size_t position = 0; position < positions_of(j, id); position++) {
        j->p.l = j->positions[position];
        if (makes_tensors(node, value_at(j, position, id)))
            print_operator(&j->p, value_at(j, position, id));
    }
    share_names(j, id);
}

// A number is printed as a tensor first.
static const char *tensor_name(printer *p, const value *given) {
    return given->kind == VALUE_TENSOR ? given->name : print_as_tensor(p, given, given->dtype);
}

static void undo_if_skipped(job *j, const update *made) {
    printer *p = &j->p;
    value *input = made->input;
    p->l = made->l;
    for (const graph_node *node = j->graph->nodes; node < j->graph->nodes + j->graph->node_count;
         node++) {
        if (node->kind != GRAPH_OP || node->op != OP_skip_if) continue;
        const char *given = tensor_name(p, p->l->values[node->operands[0]]);
        const char *skips = print_statement(p, "Tensor", "aten::any", given);
        const char *chosen =
            print_statement(p, "Tensor", "aten::where",
                            FORMATTED(p, "%s, %s, %s", skips, made->old_name, input->name));
        input->name =
            print_statement(p, tensor_type(p, input, p->device), "aten::copy_",
                            FORMATTED(p, "%s, %s, %s", input->name, chosen, print_flag(p, false)));
    }
}

static void write_graph(void *context) {
    job *j = context;
    printer *p = &j->p;
    j->positions = ARENA_NEW(p->memory, lowering *, j->count);
    for (size_t i = 0; i < j->count; i++)
        j->positions[i] = lower_graph(p->memory, &j->signatures[i]);

    text_print(j->out, "graph(");
    // PyTorch's loader takes the device from the first tensor, and fails if there is none.
    if (!*print_inputs(j))
        text_print(j->out, "%%unused : %s",
                   tensor_type(p, &(value){.dtype = DTYPE_F32}, p->device));
    const bool may_skip = j->positions[0]->skip_condition;
    update *const updates = j->updates;
    for (size_t i = 0; i < j->update_count && may_skip; i++)
        updates[i].old_name = print_statement(p, "Tensor", "aten::clone",
                                              appended(p, updates[i].input->name, print_none(p)));
    for (size_t id = 0; id < j->graph->node_count; id++) print_node(j, (wick_value)id);
    for (size_t i = 0; i < j->update_count && may_skip; i++) undo_if_skipped(j, &updates[i]);

    const char *returned = "";
    for (size_t i = 0; i < j->graph->result_count; i++) {
        const wick_value node = j->graph->results[i].value;
        for (size_t position = 0; position < positions_of(j, node); position++) {
            p->l = j->positions[position];
            returned = appended(p, returned, tensor_name(p, value_at(j, position, node)));
        }
    }
    for (size_t i = 0; i < j->update_count; i++)
        returned = appended(p, returned, updates[i].input->name);
    text_print(j->out, "):\n%s  return (%s)\n", p->body.data ? p->body.data : "", returned);
}

wick_status fallback_write(text *out, const signature *positions, size_t count,
                           const char *device) {
    arena memory = {0};
    job j = {.p = {.memory = &memory, .device = device},
             .graph = positions->graph,
             .signatures = positions,
             .count = count,
             .out = out};
    const wick_status status = arena_try(&memory, write_graph, &j);
    out->failed |= j.p.body.failed;
    text_release(&j.p.body);
    arena_release(&memory);
    return status == WICK_OK ? text_status(out) : status;
}

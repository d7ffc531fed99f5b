#include "compiler/graph/graph.h"

#include "support/base/decimal.h"

#include <stdlib.h>
#include <string.h>

wick_status wick_graph_create(wick_graph **out_graph) {
    if (!out_graph) return FAIL(WICK_INVALID, "out_graph is NULL");
    *out_graph = calloc(1, sizeof **out_graph);
    if (!*out_graph) return FAIL_NO_MEMORY();
    (*out_graph)->references = 1;
    return WICK_OK;
}

wick_graph *graph_retain(wick_graph *graph) {
    graph->frozen = true;
    graph->references++;
    return graph;
}

void wick_graph_destroy(wick_graph *graph) {
    if (!graph || --graph->references > 0) return;
    arena_release(&graph->memory);
    free(graph->message);
    free(graph);
}

size_t wick_graph_input_count(const wick_graph *graph) {
    return graph ? graph->input_count : 0;
}

size_t wick_graph_result_count(const wick_graph *graph) {
    return graph ? graph->result_count : 0;
}

const char *wick_graph_input_name(const wick_graph *graph, size_t index) {
    return index < wick_graph_input_count(graph) ? graph->inputs[index].name : NULL;
}

const char *wick_graph_result_name(const wick_graph *graph, size_t index) {
    return index < wick_graph_result_count(graph) ? graph->results[index].name : NULL;
}

wick_status wick_graph_status(const wick_graph *graph) {
    if (!graph) return FAIL(WICK_INVALID, "the graph is NULL");
    if (graph->status == WICK_OK) return WICK_OK;
    return FAIL(graph->status, "%s", graph->message ? graph->message : "out of memory");
}

// The arguments of one call of the builder. Its work is a `step_` function, which `build` runs
// under arena_try, so that the step can refuse from any depth.
typedef struct request {
    wick_graph *graph;
    graph_node node;
    const char *name;
    const wick_value *operands;
    const char *const *keywords;
    size_t count;
    wick_value value;
} request;

#define REFUSE(graph, ...) arena_raise(&(graph)->memory, __VA_ARGS__)

wick_value graph_fail(wick_graph *graph, wick_status status) {
    graph->status = status;
    if (graph->line) status_add_context("line %d", graph->line);
    graph->message = strdup(wick_error_message());
    return WICK_NO_VALUE;
}

static wick_value build(void (*step)(void *), request call) {
    wick_graph *graph = call.graph;
    if (wick_graph_status(graph) != WICK_OK) return WICK_NO_VALUE;
    if (graph->frozen)
        return graph_fail(graph, FAIL(WICK_INVALID, "a compiled graph cannot be extended"));
    const wick_status status = arena_try(&graph->memory, step, &call);
    return status == WICK_OK ? call.value : graph_fail(graph, status);
}

static wick_value add_node(wick_graph *graph, graph_node node) {
    if (graph->node_count == GRAPH_MAX_NODES)
        REFUSE(graph, WICK_LIMIT, "a graph holds at most %d values", GRAPH_MAX_NODES);
    node.line = graph->line;
    *ARENA_PUSH(&graph->memory, graph->nodes, graph->node_count) = node;
    return (wick_value)graph->node_count - 1;
}

static const char *copy_name(wick_graph *graph, const char *name) {
    if (!name) REFUSE(graph, WICK_INVALID, "a name or string is NULL");
    return arena_string(&graph->memory, name, strlen(name));
}

static void check_values(wick_graph *graph, const wick_value *values, size_t count) {
    if (count > GRAPH_MAX_LIST)
        REFUSE(graph, WICK_LIMIT, "a list holds at most %d items", GRAPH_MAX_LIST);
    for (size_t i = 0; i < count; i++)
        if (!values || values[i] < 0 || (size_t)values[i] >= graph->node_count)
            REFUSE(graph, WICK_INVALID, "operand %zu is not a value of this graph", i);
}

// A constant, a list or an operator, with its own copies of its string and its operands.
static wick_value add_copy(wick_graph *graph, graph_node node, const wick_value *operands,
                           size_t count) {
    check_values(graph, operands, count);
    if ((unsigned)node.scalar.kind > WICK_COMPLEX)
        REFUSE(graph, WICK_INVALID, "not a scalar or dtype that wick knows");
    if (node.kind == GRAPH_STRING) node.string = copy_name(graph, node.string);
    node.operand_count = (int)count;
    node.operands = arena_copy(&graph->memory, operands, count, sizeof *operands);
    return add_node(graph, node);
}

static wick_value add_default(wick_graph *graph, const char *spelling) {
    graph_node node = {.kind = GRAPH_SCALAR};
    if (strcmp(spelling, "None") == 0) {
        node.kind = GRAPH_NONE;
    } else if (spelling[0] == '\'') {
        node.kind = GRAPH_STRING;
        node.string = arena_string(&graph->memory, spelling + 1, strlen(spelling) - 2);
    } else if (spelling[0] == 'T' || spelling[0] == 'F') {
        node.scalar = wick_bool(spelling[0] == 'T').scalar;
    } else {
        const double number = decimal_parse(spelling, NULL);
        node.scalar = (strpbrk(spelling, ".e") ? wick_float(number) : wick_int(number)).scalar;
    }
    return add_node(graph, node);
}

// Returns how many of the operands were positional.
static size_t bind_positional(const request *call, op_code op, wick_value *bound) {
    const op_signature *signature = op_signature_of(op);
    size_t count = 0;
    while (count < call->count && !(call->keywords && call->keywords[count])) count++;
    for (size_t i = 0; i < count; i++) {
        if (i == (size_t)signature->count)
            REFUSE(call->graph, WICK_INVALID, "too many arguments for %s(%s)", call->name,
                   ops[op].signature);
        if (signature->parameters[i].is_variadic && i + 1 < count) {
            bound[i] = add_copy(call->graph, (graph_node){.kind = GRAPH_LIST}, call->operands + i,
                                count - i);
            break;
        }
        bound[i] = call->operands[i];
    }
    return count;
}

// Gives each parameter its operand, as a Python call does.
static const wick_value *bind_operands(const request *call, op_code op) {
    wick_graph *graph = call->graph;
    const op_signature *signature = op_signature_of(op);
    wick_value *bound = ARENA_NEW(&graph->memory, wick_value, signature->count);
    for (int i = 0; i < signature->count; i++) bound[i] = WICK_NO_VALUE;

    for (size_t i = bind_positional(call, op, bound); i < call->count; i++) {
        const char *keyword = call->keywords[i];
        if (!keyword) REFUSE(graph, WICK_INVALID, "a positional argument follows a keyword");
        const int index = op_find_parameter(op, keyword, strlen(keyword));
        if (index < 0)
            REFUSE(graph, WICK_INVALID, "%s(%s) has no parameter '%.64s'", call->name,
                   ops[op].signature, keyword);
        if (bound[index] != WICK_NO_VALUE)
            REFUSE(graph, WICK_INVALID, "%s got two values for '%s'", call->name, keyword);
        bound[index] = call->operands[i];
    }
    for (int i = 0; i < signature->count; i++) {
        const op_parameter *parameter = &signature->parameters[i];
        if (bound[i] != WICK_NO_VALUE) continue;
        if (!parameter->default_value[0])
            REFUSE(graph, WICK_INVALID, "%s(%s) is missing '%s'", call->name, ops[op].signature,
                   parameter->name);
        bound[i] = add_default(graph, parameter->default_value);
    }
    return bound;
}

// PyTorch's `view` is two operators: one takes sizes, and the other a dtype.
static bool views_as_dtype(const request *call) {
    if (call->count != 2) return false;
    if (call->keywords && call->keywords[1]) return strcmp(call->keywords[1], "dtype") == 0;
    const graph_node *second = &call->graph->nodes[call->operands[1]];
    return second->is_dtype || (second->kind == GRAPH_OP && second->op == OP_dtype);
}

static void step_op(void *context) {
    request *call = context;
    if (!call->name) REFUSE(call->graph, WICK_INVALID, "the operator's name is NULL");
    graph_node node = {.kind = GRAPH_OP};
    node.op = op_spelled(call->name, &node.in_place);
    if (node.op == OP_UNKNOWN)
        REFUSE(call->graph, WICK_UNSUPPORTED, "unknown operator '%.64s'", call->name);
    check_values(call->graph, call->operands, call->count);
    if (node.op == OP_view && views_as_dtype(call)) node.op = OP_view_dtype;
    node.operands = bind_operands(call, node.op);
    node.operand_count = op_signature_of(node.op)->count;
    call->value = add_node(call->graph, node);
}

static void step_input(void *context) {
    request *call = context;
    wick_graph *graph = call->graph;
    if (graph->input_count == GRAPH_MAX_INPUTS)
        REFUSE(graph, WICK_LIMIT, "a graph has at most %d inputs", GRAPH_MAX_INPUTS);
    const char *name = copy_name(graph, call->name);
    call->value = add_node(graph, (graph_node){.kind = GRAPH_INPUT, .input = graph->input_count});
    *ARENA_PUSH(&graph->memory, graph->inputs, graph->input_count) = (graph_input){
        .name = name, .value = call->value, .declared = {.dtype = DTYPE_UNKNOWN, .rank = -1}};
}

static void step_copy(void *context) {
    request *call = context;
    call->value = add_copy(call->graph, call->node, call->operands, call->count);
}

static void step_result(void *context) {
    const request *call = context;
    wick_graph *graph = call->graph;
    check_values(graph, &call->value, 1);
    if (graph->result_count == GRAPH_MAX_RESULTS)
        REFUSE(graph, WICK_LIMIT, "a graph has at most %d results", GRAPH_MAX_RESULTS);
    const graph_result result = {.name = copy_name(graph, call->name), .value = call->value};
    *ARENA_PUSH(&graph->memory, graph->results, graph->result_count) = result;
}

wick_value wick_graph_input(wick_graph *graph, const char *name) {
    return build(step_input, (request){.graph = graph, .name = name});
}

wick_value wick_graph_none(wick_graph *graph) {
    return graph_add_like(graph, &(graph_node){.kind = GRAPH_NONE}, NULL);
}

wick_value wick_graph_scalar(wick_graph *graph, wick_scalar scalar) {
    return graph_add_like(graph, &(graph_node){.kind = GRAPH_SCALAR, .scalar = scalar}, NULL);
}

wick_value wick_graph_string(wick_graph *graph, const char *text) {
    return graph_add_like(graph, &(graph_node){.kind = GRAPH_STRING, .string = text}, NULL);
}

wick_value wick_graph_dtype(wick_graph *graph, DLDataType dtype) {
    const enum dtype known = dtype_from_dlpack(dtype);
    // No scalar has this kind, so an unknown dtype fails as a bad scalar does.
    const wick_scalar refused = {.kind = WICK_COMPLEX + 1};
    const graph_node node = {
        .kind = GRAPH_SCALAR,
        .scalar = known == DTYPE_UNKNOWN ? refused : wick_int(dtypes[known].scalar_type).scalar,
        .is_dtype = true};
    return graph_add_like(graph, &node, NULL);
}

wick_value wick_graph_list(wick_graph *graph, const wick_value *items, size_t count) {
    return build(
        step_copy,
        (request){.graph = graph, .node.kind = GRAPH_LIST, .operands = items, .count = count});
}

wick_value wick_graph_op(wick_graph *graph, const char *name, const wick_value *operands,
                         const char *const *keywords, size_t count) {
    return build(step_op, (request){.graph = graph,
                                    .name = name,
                                    .operands = operands,
                                    .keywords = keywords,
                                    .count = count});
}

void wick_graph_result(wick_graph *graph, const char *name, wick_value value) {
    build(step_result, (request){.graph = graph, .name = name, .value = value});
}

wick_value graph_add_like(wick_graph *graph, const graph_node *node, const wick_value *operands) {
    return build(step_copy, (request){.graph = graph,
                                      .node = *node,
                                      .operands = operands,
                                      .count = node->operand_count});
}

static void step_check(void *context) {
    const request *call = context;
    check_values(call->graph, call->operands, call->count);
}

bool graph_has_values(wick_graph *graph, const wick_value *values, size_t count) {
    const request call = {.graph = graph, .operands = values, .count = count};
    return build(step_check, call) != WICK_NO_VALUE;
}

static atomic_int pytorchs_cast_rules;

void graph_follow_cast_rules(int rules) {
    pytorchs_cast_rules = rules;
}

int graph_cast_rules(const wick_graph *graph) {
    return graph->cast_rules | pytorchs_cast_rules;
}

bool graph_updates_inputs(const wick_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i].in_place || op_has(graph->nodes[i].op, TRAIT_UPDATES_OPERANDS))
            return true;
    return false;
}

bool node_is_named_operator(const graph_node *node) {
    return node->kind == GRAPH_OP && node->op != OP_getitem && node->op != OP_check_length;
}

// Tensor constants. PyTorch prints one element as `{2.5}`, a few to four digits as
// `1 2 [ CPUFloatType{2} ]`, and more as `<Tensor>`. Only the first is taken as the data.
#include "compiler/formats/ir.h"

#include <string.h>

typedef struct lifter {
    arena *memory;
    ir_graph *tree;
    int serial;
} lifter;

static void append_node(lifter *lift, ir_node node) {
    *ARENA_PUSH(lift->memory, lift->tree->nodes, lift->tree->node_count) = node;
}

// Gives `user` another operand: a new constant, which is None if `spelling` is NULL.
static void add_constant(lifter *lift, ir_node *user, const char *type, const char *spelling) {
    const char *name;
    do name = arena_print(lift->memory, "constant.%d", ++lift->serial);
    while (names_find(&lift->tree->names, name) >= 0);

    const source_text type_text = {.data = type, .length = strlen(type)};
    scanner in = scanner_start(lift->memory, &type_text);
    ir_value *value = ARENA_NEW(lift->memory, ir_value, 1);
    *value = (ir_value){.name = name, .type = ir_parse_type(&in), .where = user->where};

    ir_node constant = {.kind = "prim::Constant", .where = user->where};
    IR_APPEND(lift->memory, constant.outputs, value);
    if (spelling)
        *ARENA_PUSH(lift->memory, constant.attributes, constant.attribute_count) =
            (ir_attribute){"value", spelling};
    append_node(lift, constant);
    IR_APPEND(lift->memory, user->operands, value);
}

static void add_element(lifter *lift, ir_node *user, const char *braced) {
    const size_t length = strlen(braced) - 2;
    const char *element = arena_string(lift->memory, braced + 1, length);
    if (strcmp(element, "-nan") == 0) element = "nan";
    if (is_one_of(element, "true True")) element = "1";
    if (is_one_of(element, "false False")) element = "0";
    add_constant(lift, user, strspn(element, "-0123456789") == strlen(element) ? "int" : "float",
                 element);
}

static void replace_with_full(lifter *lift, const ir_node *constant, const char *braced) {
    const ir_type *type = constant->outputs.items[0]->type;
    const int rank = type->declared.rank;
    ir_node full = {.kind = rank > 0 ? "aten::full" : "aten::scalar_tensor",
                    .where = constant->where,
                    .outputs = constant->outputs};
    arena *memory = lift->memory;
    const char *ones = "1";
    for (int i = 1; i < rank; i++) ones = arena_print(memory, "%s, 1", ones);
    if (rank > 0) add_constant(lift, &full, "int[]", arena_print(memory, "[%s]", ones));
    add_element(lift, &full, braced);
    const int scalar_type = dtypes[type->declared.dtype].scalar_type;
    add_constant(lift, &full, "int", arena_print(memory, "%d", scalar_type));
    add_constant(lift, &full, "NoneType", NULL);
    const char *device = type->device ? type->device : "cpu";
    add_constant(lift, &full, "Device", arena_print(memory, "\"%s\"", device));
    add_constant(lift, &full, "NoneType", NULL);
    append_node(lift, full);
}

static bool is_tensor_constant(const ir_node *node) {
    return strcmp(node->kind, "prim::Constant") == 0 && node->outputs.count == 1 &&
           node->outputs.items[0]->type->declared.kind == DECLARED_TENSOR &&
           ir_attribute_of(node, "value");
}

// Without a dtype, `{2}` could be an integer or a float, and so it is not enough to go on.
static bool holds_its_data(const ir_node *constant) {
    const char *spelling = ir_attribute_of(constant, "value");
    const dtype type = constant->outputs.items[0]->type->declared.dtype;
    size_t end = 1;
    while (is_name_part(spelling[end]) || (spelling[end] && strchr("+-.", spelling[end]))) end++;
    return spelling[0] == '{' && end > 1 && strcmp(spelling + end, "}") == 0 &&
           type != DTYPE_UNKNOWN && dtypes[type].kind != WICK_COMPLEX;
}

void ir_lift_tensor_constants(arena *memory, ir_graph *tree) {
    lifter lift = {.memory = memory, .tree = tree};
    const ir_node *nodes = tree->nodes;
    const size_t count = tree->node_count;
    tree->nodes = NULL;
    tree->node_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_tensor_constant(&nodes[i]))
            append_node(&lift, nodes[i]);
        else if (holds_its_data(&nodes[i]))
            replace_with_full(&lift, &nodes[i], ir_attribute_of(&nodes[i], "value"));
        else
            IR_APPEND(memory, tree->inputs, nodes[i].outputs.items[0]);
    }
}

// ATen's operators, whose operands are all positional, as calls of the operators in ops.def.
#include "compiler/formats/ir.h"

#include "support/base/numbers.h"

typedef struct overload {
    const char *names;
    // A keyword for each operand, or `-` to drop it. With `:type`, the row is only for that type.
    const char *operands;
    const char *op;    // If not the same name.
    const char *fixed; // A keyword that is set to `flag`.
    bool flag;
} overload;

// The overloads whose operands are not in the order of ops.def. The first row that fits is taken.
// Layouts, devices and pinning are dropped, since a call runs on the one device it was asked to.
static const overload overloads[] = {
    {.names = "to", .operands = "input - copy"},
    {.names = "to", .operands = "input dtype - copy"},
    {.names = "to", .operands = "input -:Device dtype - copy"},
    {.names = "to", .operands = "input -:Device? dtype - copy"},
    {.names = "to", .operands = "input dtype - copy memory_format"},
    {.names = "to", .operands = "input - dtype - copy memory_format"},
    {.names = "to", .operands = "input dtype - - - - copy memory_format"},
    {"_to_copy", "input dtype - - - - memory_format", "to", "copy", true},
    {.names = "sum prod mean", .operands = "input dtype"},
    {.names = "max", .operands = "input other", .op = "maximum"},
    {.names = "min", .operands = "input other", .op = "minimum"},
    {.names = "var std var_mean", .operands = "input unbiased"},
    {.names = "var std var_mean", .operands = "input dim unbiased:bool keepdim"},
    {.names = "var std var_mean", .operands = "input dim correction keepdim"},
    {.names = "norm", .operands = "input p dtype"},
    {.names = "batch_norm",
     .operands = "input weight bias running_mean running_var training momentum eps -"},
    {"_native_batch_norm_legit_no_training",
     "input weight bias running_mean running_var momentum eps", "native_batch_norm", "training",
     false},
    {.names = "_native_batch_norm_legit",
     .operands = "input weight bias training momentum eps",
     .op = "native_batch_norm"},
    {.names = "lift_fresh_copy", .operands = "input", .op = "clone"},
    {.names = "expand", .operands = "input size implicit"},
    {.names = "__getitem__", .operands = "input index", .op = "getitem"},
    {.names = "floordiv", .operands = "input other", .op = "floor_divide"},
    {.names = "arange", .operands = "start dtype - - -"},
    {.names = "arange", .operands = "start end dtype - - -"},
    {.names = "arange", .operands = "start end step dtype - - -"},
    {.names = "scalar_tensor", .operands = "fill_value dtype - - -"},
    {.names = "full", .operands = "size fill_value dtype - - -"},
    {.names = "full_like", .operands = "input fill_value dtype - - - -"},
    {.names = "zeros ones rand randn", .operands = "size dtype - - -"},
    {.names = "rand randn", .operands = "size - dtype - - -"},
    {.names = "zeros_like ones_like rand_like randn_like", .operands = "input dtype - - - -"},
    {.names = "rand_like randn_like", .operands = "input - dtype - - - -"},
};

static bool fits(const overload *row, const char *name, ir_values operands) {
    if (!is_one_of(name, row->names)) return false;
    size_t count = 0;
    for (const char *at = row->operands; *at; at += strspn(at, " "), count++) {
        if (count == operands.count) return false;
        at += strcspn(at, ": ");
        if (*at != ':') continue;
        const char *type = operands.items[count]->type->spelling;
        const size_t length = strcspn(++at, " ");
        if (strlen(type) != length || memcmp(type, at, length) != 0) return false;
        at += length;
    }
    return count == operands.count;
}

static operand_list by_keyword(emitter *out, const overload *row, ir_values operands) {
    operand_list list = {0};
    const char *at = row->operands;
    for (size_t i = 0; i < operands.count; i++) {
        const char *keyword = arena_string(out->in->memory, at, strcspn(at, ": "));
        if (*at != '-') operands_add(out, &list, keyword, operands.items[i]->built);
        at += strcspn(at, " ");
        at += strspn(at, " ");
    }
    if (row->fixed)
        operands_add(out, &list, row->fixed, emit_scalar(out, wick_bool(row->flag).scalar));
    return list;
}

wick_value ir_build_operator(emitter *out, const ir_node *node) {
    scanner kind = {.at = node->kind};
    const bool is_aten = scan_symbol(&kind, "aten::");
    scan_symbol(&kind, "special_");
    const char *name = kind.at;
    const overload *row = NULL;
    for (size_t i = 0; i < COUNT_OF(overloads) && !row; i++)
        if (fits(&overloads[i], name, node->operands)) row = &overloads[i];
    if (row && row->op) name = row->op;
    const op_code op = is_aten ? op_spelled(name, NULL) : OP_UNKNOWN;
    if (op == OP_UNKNOWN)
        EMITTER_REFUSE(out, WICK_UNSUPPORTED, "unknown operator '%s'", node->kind);
    if (op == OP_view && node->operands.count == 2 &&
        node->operands.items[1]->type->declared.kind == DECLARED_SCALAR)
        EMITTER_REFUSE(out, WICK_UNSUPPORTED, "aten::view cannot change a tensor's dtype in wick");

    operand_list list = row ? by_keyword(out, row, node->operands) : (operand_list){0};
    for (size_t i = 0; i < node->operands.count && !row; i++)
        operands_add(out, &list, NULL, node->operands.items[i]->built);
    return emit_call(out, name, &list);
}

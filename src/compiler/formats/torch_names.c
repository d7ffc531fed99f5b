#include "compiler/formats/torch_names.h"

#include "compiler/graph/spellings.h"
#include "support/base/decimal.h"
#include "support/base/numbers.h"

#include <math.h>
#include <stdlib.h>

static bool same(const char *a, const char *b) {
    return a && strcmp(a, b) == 0;
}

const char *torch_module(const char *module, const char *name) {
    static const struct {
        const char *parent, *name, *module;
    } modules[] = {
        {"", "torch", "torch"},
        {"", "math", "math"},
        {"", "wick", "wick"},
        {"", "F", "torch.nn.functional"},
        {"", "nn", "torch.nn"},
        {"", "np", "numpy"},
        {"", "numpy", "numpy"},
        {"numpy", "linalg", "numpy.linalg"},
        {"torch", "nn", "torch.nn"},
        {"torch", "special", "torch.special"},
        {"torch", "linalg", "torch.linalg"},
        {"torch.nn", "functional", "torch.nn.functional"},
    };
    for (size_t i = 0; i < COUNT_OF(modules); i++)
        if (same(module, modules[i].parent) && same(name, modules[i].name))
            return modules[i].module;
    return NULL;
}

// Short names need their module, since `half` and `long` are likely names for inputs.
static dtype dtype_named(const char *module, const char *name) {
    const dtype type = dtype_from_name(name);
    if (*module || type == DTYPE_UNKNOWN || same(name, dtypes[type].name)) return type;
    // As dtypes, Python's own types are the widest of their kind.
    return is_one_of(name, "float int") ? dtype_widest(dtypes[type].kind) : DTYPE_UNKNOWN;
}

wick_value torch_constant(emitter *out, const char *module, const char *name) {
    static const struct {
        const char *name;
        wick_scalar value;
        bool needs_module;
    } constants[] = {
        {"True", {WICK_BOOL, .integer = 1}, false},
        {"False", {WICK_BOOL, .integer = 0}, false},
        {"inf", {WICK_FLOAT, .real = INFINITY}, false},
        {"nan", {WICK_FLOAT, .real = NAN}, false},
        {"pi", {WICK_FLOAT, .real = M_PI}, false},
        {"e", {WICK_FLOAT, .real = M_E}, true},
        {"tau", {WICK_FLOAT, .real = 2 * M_PI}, true},
        {"contiguous_format", {WICK_INT, .integer = FORMAT_CONTIGUOUS}, false},
        {"preserve_format", {WICK_INT, .integer = FORMAT_PRESERVE}, false},
        {"channels_last", {WICK_INT, .integer = FORMAT_CHANNELS_LAST}, false},
        {"channels_last_3d", {WICK_INT, .integer = FORMAT_CHANNELS_LAST_3D}, false},
    };
    if (same(name, "None") || (*module && same(name, "newaxis"))) return emit_none(out);
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (same(name, constants[i].name) && (*module || !constants[i].needs_module))
            return emit_scalar(out, constants[i].value);
    const dtype type = dtype_named(module, name);
    return type == DTYPE_UNKNOWN ? WICK_NO_VALUE : emit_dtype(out, type);
}

static wick_value keyword_operand(const operand_list *operands, const char *keyword) {
    for (size_t i = 0; i < operands->count; i++)
        if (same(operands->keywords[i], keyword)) return operands->values[i];
    return WICK_NO_VALUE;
}

// Takes NumPy's keywords, as PyTorch does. Those about devices are dropped: a call has only one.
static wick_value call(emitter *out, const char *name, const operand_list *given) {
    operand_list operands = {0};
    for (size_t i = 0; i < given->count; i++) {
        const char *keyword = given->keywords[i];
        if (keyword && is_one_of(keyword, "inplace device non_blocking")) continue;
        if (keyword) keyword = spelling_ours(SPELLING_KEYWORD, keyword);
        if (same(keyword, "value") && is_one_of(name, "scatter scatter_")) keyword = "src";
        operands_add(out, &operands, keyword, given->values[i]);
    }
    const wick_value flag = keyword_operand(given, "inplace");
    if (flag == WICK_NO_VALUE) return emit_call(out, name, &operands);
    const graph_node *in_place = node_of(out, flag);
    if (in_place->kind != GRAPH_SCALAR || in_place->scalar.kind != WICK_BOOL)
        EMITTER_REFUSE(out, WICK_INVALID, "inplace must be True or False");
    if (in_place->scalar.integer) name = arena_print(out->in->memory, "%s_", name);
    return emit_call(out, name, &operands);
}

static wick_value float_literal(emitter *out, const operand_list *operands) {
    const graph_node *node = operands->count == 1 ? node_of(out, operands->values[0]) : NULL;
    if (!node || node->kind != GRAPH_STRING)
        EMITTER_REFUSE(out, WICK_UNSUPPORTED,
                       "float() takes a string such as 'inf'; to cast a tensor, write x.float()");
    const char *end;
    const double value = decimal_parse(node->string, &end);
    if (end == node->string || *end)
        EMITTER_REFUSE(out, WICK_MALFORMED, "'%.64s' is not a number", node->string);
    return emit_scalar(out, wick_float(value).scalar);
}

// Over two axes, an `ord` asks linalg.norm for a matrix norm, which is no norm of the elements.
static bool is_vector_norm(const emitter *out, const operand_list *operands) {
    size_t positional = 0;
    while (positional < operands->count && !operands->keywords[positional]) positional++;
    if (positional < 2 && keyword_operand(operands, "ord") == WICK_NO_VALUE) return true;
    const wick_value dim = positional > 2 ? operands->values[2] : keyword_operand(operands, "dim");
    return dim != WICK_NO_VALUE && node_of(out, dim)->kind == GRAPH_SCALAR;
}

static const char *math_function(emitter *out, const char *name) {
    if (same(name, "remainder"))
        EMITTER_REFUSE(out, WICK_UNSUPPORTED,
                       "math.remainder rounds the quotient: write x - y * round(x / y)");
    return is_one_of(name, "fabs radians degrees") ? spelling_ours(SPELLING_NUMPY, name) : name;
}

// np.float32(x) is a cast.
static wick_value numpy_call(emitter *out, const char *name, operand_list *operands) {
    if (dtype_from_name(name) != DTYPE_UNKNOWN && operands->count == 1)
        return torch_method(out, name, operands);
    const wick_value result = call(out, numpy_function(out, name, operands), operands);
    if (!same(name, "sign")) return result;
    // NumPy's sign of NaN is NaN, and PyTorch's is 0. min(sign, max(x, 1)) is the sign unless x is
    // NaN, which both of those pass on.
    const wick_value one = emit_int(out, 1);
    const wick_value bound = EMIT_OP(out, "maximum", operands->values[0], one);
    return EMIT_OP(out, "minimum", result, bound);
}

wick_value torch_function(emitter *out, const char *module, const char *name,
                          operand_list *operands) {
    if (!*module && same(name, "float")) return float_literal(out, operands);
    if (same(module, "numpy")) return numpy_call(out, name, operands);
    if (same(module, "torch") && is_one_of(name, "embedding embedding_bag"))
        EMITTER_REFUSE(out, WICK_UNSUPPORTED, "write F.%s, which takes the indices first", name);
    if (same(module, "math")) name = math_function(out, name);
    if (is_one_of(module, "torch.linalg numpy.linalg") && same(name, "norm")) {
        if (!is_vector_norm(out, operands))
            EMITTER_REFUSE(out, WICK_UNSUPPORTED,
                           "wick has no matrix norms: give one dim, or use vector_norm");
        name = "vector_norm";
    }
    return call(out, name, operands);
}

// x.where(condition, other) is where(condition, x, other).
static void reorder_where(operand_list *operands) {
    const wick_value tensor = operands->values[0];
    if (operands->count > 1 && !operands->keywords[1]) {
        operands->values[0] = operands->values[1];
        operands->values[1] = tensor;
    } else {
        operands->keywords[0] = "input";
    }
}

wick_value torch_method(emitter *out, const char *name, operand_list *operands) {
    if (same(name, "where")) reorder_where(operands);
    if (is_one_of(name, "type astype")) name = "to";
    dtype cast = dtype_from_name(name);
    for (dtype type = 0; type < DTYPE_COUNT; type++)
        if (same(dtypes[type].method, name)) cast = type;
    if (cast == DTYPE_UNKNOWN) return call(out, name, operands);
    operands_add(out, operands, "dtype", emit_dtype(out, cast));
    return call(out, "to", operands);
}

wick_value torch_attribute(emitter *out, wick_value tensor, const char *name) {
    const spelling_row *row = spelling_find(SPELLING_ATTRIBUTE, name);
    if (row) {
        operand_list operands = {0};
        operands_add(out, &operands, NULL, tensor);
        for (char *at = (char *)row->detail; *at;)
            operands_add(out, &operands, NULL, emit_int(out, strtol(at, &at, 10)));
        return emit_call(out, row->ours, &operands);
    }
    if (same(name, "device")) return emit_none(out);
    if (is_one_of(name, "values indices"))
        return emit_unpack(out, tensor, same(name, "indices"), 2);
    if (op_spelled(name, NULL) != OP_UNKNOWN || dtype_from_name(name) != DTYPE_UNKNOWN)
        EMITTER_REFUSE(out, WICK_MALFORMED, "'%s' is a method: write .%s()", name, name);
    EMITTER_REFUSE(out, WICK_UNSUPPORTED, "unknown attribute '%s'", name);
}

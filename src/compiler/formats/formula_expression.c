// Expressions, by recursive descent. Each function is named after what it reads.
#include "compiler/formats/formula.h"
#include "compiler/formats/torch_names.h"

#include "support/base/numbers.h"

typedef enum precedence { COMPARISON, OR, XOR, AND, SHIFT, SUM, PRODUCT, POWER } precedence;

typedef struct binary_operator {
    const char *symbol;
    precedence level;
    const char *op, *in_place_op;
} binary_operator;

// A symbol comes before any that it starts with.
static const binary_operator operators[] = {
    {"**", POWER, "pow", "pow_"},
    {"*", PRODUCT, "mul", "mul_"},
    {"//", PRODUCT, "floor_divide", "floor_divide_"},
    {"/", PRODUCT, "div", "div_"},
    {"%", PRODUCT, "remainder", "remainder_"},
    {"+", SUM, "add", "add_"},
    {"-", SUM, "sub", "sub_"},
    {"<<", SHIFT, "bitwise_left_shift", "bitwise_left_shift_"},
    {">>", SHIFT, "bitwise_right_shift", "bitwise_right_shift_"},
    {"&", AND, "bitwise_and", "bitwise_and_"},
    {"^", XOR, "bitwise_xor", "bitwise_xor_"},
    {"|", OR, "bitwise_or", "bitwise_or_"},
    {"==", COMPARISON, "eq", NULL},
    {"!=", COMPARISON, "ne", NULL},
    {"<=", COMPARISON, "le", NULL},
    {">=", COMPARISON, "ge", NULL},
    {"<", COMPARISON, "lt", NULL},
    {">", COMPARISON, "gt", NULL},
};

static const struct {
    const char *words, *advice;
} python_keywords[] = {
    {"and or not", "use &, | and ~, with each comparison in brackets"},
    {"if else elif", "use where(condition, a, b)"},
    {"is in", "use == or !="},
    {"for while def lambda class import from with try except raise assert del pass yield global "
     "as break continue return",
     "a formula is assignments, and perhaps a closing return"},
};

static term expression(formula *f);
static term unary(formula *f);

static term unnamed(wick_value value) {
    return (term){.value = value};
}

void formula_skip(formula *f) {
    for (;;) {
        scan_blanks(&f->in);
        if (f->in.at[0] == '\\' && f->in.at[1] == '\n')
            f->in.at++;
        else if (f->open_brackets == 0)
            return;
        if (!scan_newline(&f->in)) return;
    }
}

bool formula_accept(formula *f, const char *symbol) {
    if (!scan_symbol(&f->in, symbol)) return false;
    formula_skip(f);
    return true;
}

const char *formula_name(formula *f) {
    const place where = scanner_place(&f->in);
    const char *name = scan_name(&f->in);
    if (!name) return NULL;
    for (size_t i = 0; i < COUNT_OF(python_keywords); i++)
        if (is_one_of(name, python_keywords[i].words))
            scanner_refuse(&f->in, where, WICK_UNSUPPORTED, "'%s' cannot be used here: %s", name,
                           python_keywords[i].advice);
    formula_skip(f);
    return name;
}

static bool open_bracket(formula *f, const char *bracket) {
    if (!scan_symbol(&f->in, bracket)) return false;
    f->open_brackets++;
    formula_skip(f);
    return true;
}

static void close_bracket(formula *f, char bracket) {
    if (*f->in.at != bracket)
        scanner_expected(&f->in, bracket == ')' ? "',' or ')'" : "',' or ']'");
    f->in.at++;
    f->open_brackets--;
    formula_skip(f);
}

// Whether a list of items with commas between them stops here.
static bool at_end_of_items(const formula *f) {
    return strchr(")];=\n", *f->in.at) != NULL;
}

static const binary_operator *operator_at(const formula *f, bool in_place) {
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        scanner ahead = f->in;
        if (!scan_symbol(&ahead, operators[i].symbol)) continue;
        return in_place == (operators[i].in_place_op && *ahead.at == '=') ? &operators[i] : NULL;
    }
    return NULL;
}

const char *formula_update_operator(formula *f) {
    const binary_operator *found = operator_at(f, true);
    if (!found) return NULL;
    scan_symbol(&f->in, found->symbol);
    formula_accept(f, "=");
    return found->in_place_op;
}

wick_value formula_variable(formula *f, const char *name) {
    wick_value value = names_find(&f->variables, name);
    if (value == WICK_NO_VALUE) value = torch_constant(&f->out, "", name);
    if (value != WICK_NO_VALUE) return value;
    value = emitted(&f->out, wick_graph_input(f->out.graph, name));
    names_set(f->in.memory, &f->variables, name, value);
    return value;
}

static term items(formula *f, bool always_list) {
    // The keywords of this list serve to hold the items' names.
    operand_list list = {0};
    while (!always_list || !at_end_of_items(f)) {
        const term item = expression(f);
        if (!always_list && *f->in.at != ',') return item;
        always_list = true;
        operands_add(&f->out, &list, item.name, item.value);
        if (!formula_accept(f, ",")) break;
    }
    return (term){.value = emit_list(&f->out, list.values, list.count),
                  .item_names = list.keywords};
}

term formula_expressions(formula *f) {
    return items(f, false);
}

static const char *argument_keyword(formula *f) {
    formula ahead = *f;
    const char *name = formula_name(&ahead);
    if (!name || scan_symbol(&ahead.in, "==") || !formula_accept(&ahead, "=")) return NULL;
    f->in = ahead.in;
    return name;
}

// After the opening bracket. The call that follows is blamed on where it started.
static void arguments(formula *f, operand_list *list) {
    const place where = f->out.where;
    while (*f->in.at != ')') {
        const char *keyword = argument_keyword(f);
        if (!keyword && list->count > 0 && list->keywords[list->count - 1])
            scanner_refuse(&f->in, scanner_place(&f->in), WICK_MALFORMED,
                           "a positional argument follows a keyword");
        operands_add(&f->out, list, keyword, expression(f).value);
        if (!formula_accept(f, ",")) break;
    }
    close_bracket(f, ')');
    emitter_move(&f->out, where);
}

static const char *name_after_dot(formula *f) {
    const char *name = formula_name(f);
    if (!name) scanner_expected(&f->in, "a name");
    return name;
}

// A variable, a constant or a function call, perhaps after a module such as `torch.special.`.
static term named(formula *f, const char *name) {
    const char *module = "";
    if (names_find(&f->variables, name) == WICK_NO_VALUE) {
        for (const char *inner; *f->in.at == '.' && (inner = torch_module(module, name));) {
            module = inner;
            formula_accept(f, ".");
            name = name_after_dot(f);
        }
    }
    if (open_bracket(f, "(")) {
        operand_list list = {0};
        arguments(f, &list);
        return unnamed(torch_function(&f->out, module, name, &list));
    }
    if (!*module) {
        const wick_value value = formula_variable(f, name);
        return (term){.value = value, .name = names_find(&f->variables, name) >= 0 ? name : NULL};
    }
    const wick_value constant = torch_constant(&f->out, module, name);
    if (constant == WICK_NO_VALUE)
        EMITTER_REFUSE(&f->out, WICK_UNSUPPORTED,
                       "%s.%s is not a constant or dtype that wick knows", module, name);
    return unnamed(constant);
}

// An integer past 64 bits, as arithmetic on its groups of digits. It can then end as a float.
static wick_value large_integer(formula *f) {
    enum { GROUP_DIGITS = 18 };
    static const int64_t group_size = 1000000000000000000;
    const char *digits = scan_large_integer(&f->in);
    if (!digits) return WICK_NO_VALUE;
    wick_value sum = WICK_NO_VALUE;
    for (size_t left = strlen(digits); left > 0;) {
        int64_t group = 0;
        do group = 10 * group + (*digits++ - '0');
        while (--left % GROUP_DIGITS != 0);
        const wick_value low = emit_int(&f->out, group);
        if (sum != WICK_NO_VALUE) sum = EMIT_OP(&f->out, "mul", sum, emit_int(&f->out, group_size));
        sum = sum == WICK_NO_VALUE ? low : EMIT_OP(&f->out, "add", sum, low);
    }
    formula_skip(f);
    return sum;
}

static term atom(formula *f) {
    emitter_move(&f->out, scanner_place(&f->in));
    const char closing = open_bracket(f, "(") ? ')' : open_bracket(f, "[") ? ']' : '\0';
    if (closing) {
        const term inside = items(f, closing == ']' || *f->in.at == ')');
        close_bracket(f, closing);
        return inside;
    }
    const char *name = formula_name(f);
    if (name) return named(f, name);
    const wick_value large = large_integer(f);
    if (large != WICK_NO_VALUE) return unnamed(large);
    wick_scalar number;
    const char *string = scan_string(&f->in);
    if (!string && !scan_number(&f->in, false, &number)) scanner_expected(&f->in, "a value");
    formula_skip(f);
    return unnamed(string ? emit_string(&f->out, string) : emit_scalar(&f->out, number));
}

static wick_value slice_bound(formula *f) {
    if (strchr(":,]", *f->in.at)) return emit_none(&f->out);
    const wick_value bound = expression(f).value;
    const graph_node_kind kind = node_of(&f->out, bound)->kind;
    // Lists and strings stand for slices and `...` in the graph, so they must not get through.
    if (kind == GRAPH_LIST || kind == GRAPH_STRING)
        EMITTER_REFUSE(&f->out, WICK_UNSUPPORTED,
                       "an index is an integer, a slice, a tensor, None or ...");
    return bound;
}

static wick_value index_item(formula *f) {
    if (formula_accept(f, "...")) return emit_string(&f->out, "...");
    if (strchr(",]", *f->in.at)) scanner_expected(&f->in, "an index");
    wick_value bounds[3] = {slice_bound(f)};
    if (!formula_accept(f, ":")) return bounds[0];
    bounds[1] = slice_bound(f);
    bounds[2] = formula_accept(f, ":") ? slice_bound(f) : emit_none(&f->out);
    return emit_list(&f->out, bounds, COUNT_OF(bounds));
}

// After the opening bracket.
static operand_list index_items(formula *f) {
    const place where = f->out.where;
    operand_list list = {0};
    do operands_add(&f->out, &list, NULL, index_item(f));
    while (formula_accept(f, ",") && *f->in.at != ']');
    close_bracket(f, ']');
    emitter_move(&f->out, where);
    return list;
}

static bool is_whole_slice(const formula *f, const graph_node *item) {
    bool is_whole = item->kind == GRAPH_LIST;
    for (int i = 0; i < item->operand_count; i++)
        is_whole &= node_of(&f->out, item->operands[i])->kind == GRAPH_NONE;
    return is_whole;
}

wick_value formula_assigned_indices(formula *f) {
    open_bracket(f, "[");
    operand_list list = index_items(f);
    bool skips_axes = false, may_have_tensor = false;
    for (size_t i = 0; i < list.count; i++) {
        const graph_node *item = node_of(&f->out, list.values[i]);
        const bool may_be_tensor = item->kind == GRAPH_INPUT || item->kind == GRAPH_OP;
        skips_axes |= item->kind == GRAPH_STRING;
        may_have_tensor |= may_be_tensor;
        if (is_whole_slice(f, item))
            list.values[i] = emit_none(&f->out);
        else if (!may_be_tensor && item->kind != GRAPH_STRING)
            return WICK_NO_VALUE;
    }
    if (!skips_axes) operands_add(&f->out, &list, NULL, emit_string(&f->out, "..."));
    return may_have_tensor ? emit_list(&f->out, list.values, list.count) : WICK_NO_VALUE;
}

static wick_value subscript(formula *f, wick_value object) {
    const operand_list list = index_items(f);
    const graph_node_kind kind = node_of(&f->out, list.values[0])->kind;
    if (list.count == 1 && kind != GRAPH_LIST && kind != GRAPH_STRING && kind != GRAPH_NONE)
        return EMIT_OP(&f->out, "getitem", object, list.values[0]);
    const wick_value indices = emit_list(&f->out, list.values, list.count);
    return EMIT_OP(&f->out, "subscript", object, indices);
}

static wick_value member(formula *f, wick_value object) {
    emitter_move(&f->out, scanner_place(&f->in));
    const char *name = name_after_dot(f);
    if (!open_bracket(f, "(")) return torch_attribute(&f->out, object, name);
    operand_list list = {0};
    operands_add(&f->out, &list, NULL, object);
    arguments(f, &list);
    return torch_method(&f->out, name, &list);
}

static term power(formula *f) {
    term base = atom(f);
    for (;;) {
        emitter_move(&f->out, scanner_place(&f->in));
        if (open_bracket(f, "["))
            base = unnamed(subscript(f, base.value));
        else if (formula_accept(f, "."))
            base = unnamed(member(f, base.value));
        else
            break;
    }
    const binary_operator *next = operator_at(f, false);
    if (!next || next->level != POWER) return base;
    const place where = f->out.where;
    formula_accept(f, next->symbol);
    const wick_value exponent = unary(f).value;
    emitter_move(&f->out, where);
    return unnamed(EMIT_OP(&f->out, next->op, base.value, exponent));
}

// Axes must be constants, so -1 is folded.
static wick_value negated(formula *f, wick_value value) {
    const graph_node *node = node_of(&f->out, value);
    const wick_scalar number = node->scalar;
    if (node->kind != GRAPH_SCALAR || number.integer == INT64_MIN)
        return EMIT_OP(&f->out, "neg", value);
    if (number.kind == WICK_FLOAT) return emit_scalar(&f->out, wick_float(-number.real).scalar);
    if (number.kind != WICK_COMPLEX) return emit_int(&f->out, -number.integer);
    return emit_scalar(&f->out, (wick_scalar){WICK_COMPLEX, 0, -number.real, -number.imaginary});
}

// Reads the digits of INT64_MIN after its minus sign. Without the sign, they would overflow.
static bool least_integer(formula *f) {
    formula ahead = *f;
    if (!scan_word(&ahead.in, "9223372036854775808") || *ahead.in.at == '.') return false;
    formula_skip(&ahead);
    if (scan_symbol(&ahead.in, "**")) return false;
    f->in = ahead.in;
    return true;
}

static term signed_term(formula *f) {
    const place where = scanner_place(&f->in);
    const char sign = *f->in.at++;
    formula_skip(f);
    if (sign == '-' && least_integer(f)) return unnamed(emit_int(&f->out, INT64_MIN));
    const wick_value operand = unary(f).value;
    emitter_move(&f->out, where);
    if (sign == '-') return unnamed(negated(f, operand));
    const graph_node *node = node_of(&f->out, operand);
    if (sign == '+' && node->kind == GRAPH_SCALAR)
        return unnamed(node->scalar.kind == WICK_BOOL ? emit_int(&f->out, node->scalar.integer)
                                                      : operand);
    return unnamed(EMIT_OP(&f->out, sign == '+' ? "positive" : "bitwise_not", operand));
}

// Every cycle of the grammar passes through here.
static term unary(formula *f) {
    scanner_enter(&f->in);
    const char first = *f->in.at;
    const term result = first == '-' || first == '+' || first == '~' ? signed_term(f) : power(f);
    scanner_leave(&f->in);
    return result;
}

static term binary(formula *f, precedence lowest) {
    term left = unary(f);
    bool compared = false;
    for (const binary_operator *next; (next = operator_at(f, false)) && next->level >= lowest;) {
        const place where = scanner_place(&f->in);
        if (compared)
            scanner_refuse(&f->in, where, WICK_UNSUPPORTED,
                           "comparisons cannot be chained: write (a < b) & (b < c)");
        compared = next->level == COMPARISON;
        formula_accept(f, next->symbol);
        const wick_value right = binary(f, next->level + 1).value;
        emitter_move(&f->out, where);
        left = unnamed(EMIT_OP(&f->out, next->op, left.value, right));
    }
    return left;
}

static term expression(formula *f) {
    const term result = binary(f, COMPARISON);
    if (*f->in.at == '@')
        scanner_refuse(&f->in, scanner_place(&f->in), WICK_UNSUPPORTED,
                       "wick has no matrix product");
    // No name can follow an expression. Reading it gives advice if it is `and`, `if` or the like.
    formula ahead = *f;
    formula_name(&ahead);
    return result;
}

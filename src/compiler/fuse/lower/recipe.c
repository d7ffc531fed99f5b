// Reads a recipe (see ops.def), building its expression as it goes. Recipes are wick's own text, so
// there is little to diagnose. Precedence is C's:
//
//     recipe := (name '=' choice ';')* choice
//     choice := binary ('?' choice ':' choice)?
//     unary  := '-' unary | number | name | name '(' choice, ... ')' | '(' choice ')'
#include "compiler/fuse/lower/lower.h"
#include "support/base/decimal.h"

#include <math.h>

enum { MAX_BINDINGS = OP_MAX_PARAMETERS + 8 };

typedef struct word {
    const char *start;
    size_t length;
} word;

typedef struct reader {
    lowering *l;
    const char *at;
    dtype type;
    int binding_count;
    word names[MAX_BINDINGS];
    expr *bound[MAX_BINDINGS];
} reader;

// A symbol comes before any that is a prefix of it.
static const struct infix {
    const char *symbol;
    int precedence;
    primitive op;
    bool swapped;
} infixes[] = {
    {"|", 1, PRIM_bit_or, false}, {"&", 2, PRIM_bit_and, false}, {"==", 3, PRIM_eq, false},
    {"!=", 3, PRIM_ne, false},    {"<=", 4, PRIM_le, false},     {">=", 4, PRIM_le, true},
    {"<", 4, PRIM_lt, false},     {">", 4, PRIM_lt, true},       {"+", 5, PRIM_add, false},
    {"-", 5, PRIM_sub, false},    {"*", 6, PRIM_mul, false},     {"/", 6, PRIM_div, false},
};

static char peek(reader *in) {
    while (*in->at == ' ') in->at++;
    return *in->at;
}

static bool accept(reader *in, char symbol) {
    if (peek(in) != symbol) return false;
    in->at++;
    return true;
}

static word read_word(reader *in) {
    peek(in);
    const word name = {in->at, strspn(in->at, "abcdefghijklmnopqrstuvwxyz_0123456789")};
    in->at += name.length;
    return name;
}

static bool word_is(word name, const char *text, size_t length) {
    return name.length == length && memcmp(name.start, text, length) == 0;
}

static void bind(reader *in, word name, expr *bound) {
    in->names[in->binding_count] = name;
    in->bound[in->binding_count++] = bound;
}

static expr *read_choice(reader *in);

static expr *read_call(reader *in, word name) {
    expr *arguments[OP_MAX_PARAMETERS] = {0};
    int count = 0;
    do arguments[count++] = read_choice(in);
    while (accept(in, ','));
    accept(in, ')');
    const primitive op = primitive_find(name.start, name.length);
    if (op != PRIM_COUNT) return apply3(in->l, op, arguments[0], arguments[1], arguments[2]);
    return recipe_of_op(in->l, op_find(name.start, name.length), in->type, arguments);
}

static expr *read_unary(reader *in) {
    expr_pool *pool = in->l->pool;
    const compute_type type = type_of_dtype(in->type);
    if (accept(in, '-')) return apply1(in->l, PRIM_neg, read_unary(in));
    if (accept(in, '(')) {
        expr *inside = read_choice(in);
        accept(in, ')');
        return inside;
    }
    if (peek(in) >= '0' && peek(in) <= '9')
        return expr_number(pool, type, decimal_parse(in->at, &in->at));

    const word name = read_word(in);
    if (accept(in, '(')) return read_call(in, name);
    for (int i = 0; i < in->binding_count; i++)
        if (word_is(name, in->names[i].start, in->names[i].length)) return in->bound[i];
    if (word_is(name, "inf", 3)) return expr_number(pool, type, INFINITY);
    if (word_is(name, "all_ones", 8))
        return expr_number(pool, type, in->type == DTYPE_BOOL ? 1 : -1);
    REFUSE(in->l, WICK_UNSUPPORTED, "a recipe cannot be read at '%s'", name.start);
}

static const struct infix *next_infix(reader *in) {
    const char first = peek(in);
    for (const struct infix *infix = infixes; infix < infixes + COUNT_OF(infixes); infix++)
        if (infix->symbol[0] == first && (!infix->symbol[1] || infix->symbol[1] == in->at[1]))
            return infix;
    return NULL;
}

static expr *read_binary(reader *in, int least_precedence) {
    expr *left = read_unary(in);
    for (const struct infix *infix;
         (infix = next_infix(in)) && infix->precedence >= least_precedence;) {
        in->at += strlen(infix->symbol);
        expr *right = read_binary(in, infix->precedence + 1);
        left = infix->swapped ? apply2(in->l, infix->op, right, left)
                              : apply2(in->l, infix->op, left, right);
    }
    return left;
}

static expr *read_choice(reader *in) {
    expr *condition = read_binary(in, 0);
    if (!accept(in, '?')) return condition;
    expr *if_true = read_choice(in);
    accept(in, ':');
    return apply3(in->l, PRIM_select, condition, if_true, read_choice(in));
}

static expr *read_recipe(reader *in) {
    while (strchr(in->at, ';')) {
        const word name = read_word(in);
        accept(in, '=');
        bind(in, name, read_choice(in));
        accept(in, ';');
    }
    return read_choice(in);
}

expr *recipe_of_op(lowering *l, op_code op, dtype type, expr *const *arguments) {
    if (op == OP_gelu_erf && dtype_is_half(type)) return gelu_of_halves(l, arguments[0]);
    if (op == OP_gelu_erf_backward && dtype_is_half(type))
        return gelu_gradient_of_halves(l, arguments[0], arguments[1]);
    const bool is_float = dtypes[type].kind >= WICK_FLOAT;
    reader in = {
        .l = l, .at = is_float ? ops[op].float_recipe : ops[op].integer_recipe, .type = type};
    if (!in.at) REFUSE(l, WICK_INVALID, "it does not take %s", dtypes[type].name);
    const op_signature *parameters = op_signature_of(op);
    for (int i = 0; i < parameters->count; i++) {
        const char *name = parameters->parameters[i].name;
        bind(&in, (word){name, strlen(name)}, arguments[i]);
        if (i < 2) bind(&in, (word){&"xy"[i], 1}, arguments[i]);
    }
    return read_recipe(&in);
}

expr *recipe(lowering *l, const char *text, expr *const *arguments) {
    reader in = {.l = l, .at = text, .type = dtype_of_type(arguments[0]->type)};
    for (int i = 0; i < 4 && arguments[i]; i++) bind(&in, (word){&"xyzw"[i], 1}, arguments[i]);
    return read_recipe(&in);
}

// Operators as calls of ATen's, by the table in spellings.def.
#include "compiler/fuse/fallback/printer.h"
#include "compiler/fuse/lower/indexing.h"
#include "compiler/graph/spellings.h"
#include "support/base/words.h"

#include <stdlib.h>

// A cursor in the text of a row's call, which prints each operand as it reads it.
typedef struct call_reader {
    printer *p;
    const value *result; // The first, if there are several.
    const char *at;
} call_reader;

// ---- Operands ----

static bool has_tensor_after_first(const lowering *l) {
    for (int i = 1; i < l->node->operand_count; i++)
        if (l->operands[i]->kind == VALUE_TENSOR) return true;
    return false;
}

// The dtype of a tensor with no dimensions that promotes as this number did, and loses nothing.
static dtype dtype_for_number(const call_reader *c, const value *number) {
    const lowering *l = c->p->l;
    if (l->op == OP_index_put) return c->result->dtype;
    value *numeric[OP_MAX_PARAMETERS];
    int count = 0;
    for (int i = 0; i < l->node->operand_count; i++)
        if (l->operands[i]->kind == VALUE_TENSOR || l->operands[i] == number)
            numeric[count++] = l->operands[i];
    const dtype common = result_dtype(numeric, count);
    if (number->dtype == DTYPE_BOOL && l->op != OP_heaviside) return DTYPE_BOOL;
    const bool keeps_bits = c->result->shape.rank > 0 && l->op != OP_heaviside && l->op != OP_lerp;
    return dtype_is_half(common) && keeps_bits ? DTYPE_F32 : common;
}

static const char *print_as(const call_reader *c, value *given, char type) {
    printer *p = c->p;
    const bool is_number = given->kind == VALUE_NUMBER, is_none = given->kind == VALUE_NONE;
    if (type == 'A') type = has_tensor_after_first(p->l) ? 'T' : 'S';
    // TorchScript does not count a bool as a Scalar.
    if (type == 'X' && is_number && given->dtype == DTYPE_BOOL) type = 'T';
    if (type == 'T' && is_number) return print_as_tensor(p, given, dtype_for_number(c, given));
    if (type == 'S' || (type == 'V' && is_number)) return print_scalar(p, given);
    if (type == 'O') {
        const shape *whole = &operand(p->l, "input")->shape;
        const value *by_axis[WICK_MAX_RANK] = {0};
        place_indices(p->l, whole, given->items, given->item_count, by_axis);
        return print_indices(p, whole, by_axis);
    }
    if (type == 'b') return print_flag(p, !is_none && static_integer(p->l, given, "a flag"));
    if (type == 'f' && is_number) return print_real(p, static_real(p->l, given, "a number"));
    if (type == 'f' && given->kind == VALUE_TENSOR)
        return print_statement(p, "float", "aten::FloatImplicit", given->name);
    if (type == 'd' && given->kind == VALUE_TENSOR)
        return print_integer(p, dtypes[given->dtype].scalar_type);
    if ((type == 'L' && is_none) || ((type == 'L' || type == 'I') && is_number))
        return print_value(p, new_list(p->l, &given, is_number));
    return print_value(p, given);
}

static char type_of_parameter(const lowering *l, const char *name) {
    for (const spelling_row *row = spellings; row->ours; row++)
        if (row->kind == SPELLING_TYPE && is_one_of(name, row->ours)) return row->theirs[0];
    return ops[l->op].rule == RULE_CUSTOM && !is_one_of(name, "other") ? 'i' : 'X';
}

static const char *print_placeholder(const call_reader *c, const char *name) {
    printer *p = c->p;
    if (strcmp(name, "dtype") == 0) return print_integer(p, dtypes[c->result->dtype].scalar_type);
    if (strcmp(name, "device") == 0) return print_string(p, "Device", p->device);
    if (strcmp(name, "last") == 0) return print_integer(p, indexed_size(p->l) - 1);
    if (strcmp(name, "least") == 0) return print_integer(p, -indexed_size(p->l));
    const char *sizes = "";
    for (int d = 0; d < c->result->shape.rank; d++)
        sizes = appended(p, sizes, print_integer(p, c->result->shape.size[d]));
    return print_statement(p, "int[]", "prim::ListConstruct", sizes);
}

static const char *read_word(call_reader *c) {
    const char *end = c->at + strcspn(c->at, "(),:=");
    if (*end == '=') c->at = end + 1; // TorchScript has no keywords.
    const size_t length = strcspn(c->at, "(),:");
    const char *word = arena_string(c->p->memory, c->at, length);
    c->at += length;
    return strcmp(word, "$") == 0 ? ops[c->p->l->op].name : word;
}

static const char *read_operands(call_reader *c);

static const char *read_operand(call_reader *c) {
    printer *p = c->p;
    const char *word = read_word(c);
    if (*c->at == '(')
        return print_statement(p, "Tensor", FORMATTED(p, "aten::%s", word), read_operands(c));
    if (word[0] == '@') return print_placeholder(c, word + 1);
    if (word[0] == '\'')
        return print_string(p, "str", FORMATTED(p, "%.*s", (int)strlen(word) - 2, word + 1));
    if (strchr("-0123456789", word[0])) return print_integer(p, strtol(word, NULL, 10));
    if (is_one_of(word, "True False")) return print_flag(p, word[0] == 'T');
    if (is_one_of(word, "None")) return print_none(p);
    char type = type_of_parameter(p->l, word);
    if (*c->at == ':') {
        type = c->at[1];
        c->at += 2;
    }
    return print_as(c, operand(p->l, word), type);
}

// Reads "(a, b)".
static const char *read_operands(call_reader *c) {
    const char *names = "";
    while (*c->at != ')') {
        c->at += 1 + (c->at[1] == ' ');
        names = appended(c->p, names, read_operand(c));
    }
    c->at++;
    return names;
}

// ---- Calls ----

static bool is_met(lowering *l, const char *when, const value *result) {
    if (!when) return true;
    const bool is_of_integers = dtypes[result->dtype].kind < WICK_FLOAT;
    if (strcmp(when, "@integers") == 0) return is_of_integers;
    if (strcmp(when, "@divides") == 0) return is_of_integers && is_met(l, "!other", result);
    if (strcmp(when, "@copies") == 0) return !result->parent;
    return when[0] == '!' ? operand(l, when + 1)->kind == VALUE_TENSOR
                          : operand(l, when)->kind == VALUE_NONE;
}

static const char *call_for(printer *p, const value *result) {
    lowering *l = p->l;
    for (const spelling_row *row = spellings; row->ours; row++) {
        const bool is_written = row->kind == SPELLING_ATEN || row->kind == SPELLING_WRITE;
        if (is_written && is_one_of(ops[l->op].name, row->ours) && is_met(l, row->detail, result))
            return row->theirs;
    }
    const op_signature *parameters = op_signature_of(l->op);
    const char *names = "";
    for (int i = 0; i < parameters->count; i++)
        names = appended(p, names, parameters->parameters[i].name);
    return FORMATTED(p, "$(%s)", names);
}

// A variance's correction and a norm's order can each be given in several ways. The rows of
// spellings.def know one, so the operands are rewritten to it.
static void normalise_operands(lowering *l) {
    value **given = l->operands;
    if (l->op == OP_var || l->op == OP_std || l->op == OP_var_mean) {
        enum { UNBIASED = 2, CORRECTION = 4 };
        place_unbiased_flag(l);
        if (given[CORRECTION]->kind == VALUE_NONE) given[CORRECTION] = given[UNBIASED];
    }
    const bool is_norm = l->op == OP_norm || l->op == OP_vector_norm || l->op == OP_total_norm;
    if (is_norm && given[1]->kind != VALUE_NUMBER)
        given[1] = new_number(l, DTYPE_I64, real_parts(expr_number(l->pool, TYPE_I64, 2)));
}

static void print_unpacking(printer *p, value *list, const char *kind, const char *operands) {
    const char *outputs = "";
    for (int i = 0; i < list->item_count; i++) {
        value *item = list->items[i];
        item->name = FORMATTED(p, "%%%d", p->next_number++);
        outputs = appended(p, outputs,
                           FORMATTED(p, "%s : %s", item->name, tensor_type(p, item, p->device)));
    }
    if (list->item_count > 0) text_print(&p->body, "  %s = %s(%s)\n", outputs, kind, operands);
}

static void print_call(printer *p, value *result) {
    const lowering *l = p->l;
    call_reader c = {p, result->item_count > 0 ? result->items[0] : result, NULL};
    c.at = call_for(p, c.result);
    const char *name = read_word(&c), *operands = read_operands(&c);
    const bool is_update = l->node->in_place && l->operands[0] == result;
    const bool updates_itself = is_update && spelling_find(SPELLING_IN_PLACE, name);
    const char *kind = FORMATTED(p, "aten::%s%s", name, updates_itself ? "_" : "");
    // The views that give several tensors give ATen's list. Other operators have several outputs.
    if (result->kind == VALUE_LIST && op_has(l->op, TRAIT_VIEW))
        return print_unpacking(p, result, "prim::ListUnpack",
                               print_statement(p, "Tensor[]", kind, operands));
    if (result->kind == VALUE_LIST) return print_unpacking(p, result, kind, operands);
    if (is_update && !updates_itself) {
        const char *computed = print_statement(p, "Tensor", kind, operands);
        kind = "aten::copy_";
        operands = FORMATTED(p, "%s, %s, %s", result->name, computed, print_flag(p, false));
    }
    result->name = print_statement(p, tensor_type(p, result, p->device), kind, operands);
}

// x[1, None, 2:] is a chain of ATen's views. Tensors among the indices then index the last.
static void print_subscript(printer *p, value *result) {
    const lowering *l = p->l;
    value *const *indices = l->op == OP_getitem ? l->operands + 1 : l->operands[1]->items;
    const int count = l->op == OP_getitem ? 1 : l->operands[1]->item_count;
    int spare_axes = l->operands[0]->shape.rank;
    for (int i = 0; i < count; i++)
        spare_axes -= indices[i]->kind != VALUE_NONE && indices[i]->kind != VALUE_STRING;
    const char *kind = "aten::alias", *operands = l->operands[0]->name;
    const value *tensors[WICK_MAX_RANK] = {0};
    shape indexed_sizes = {0};
    for (int i = 0, axis = 0, input_axis = 0, views = 0; i < count; i++) {
        const value *index = indices[i];
        if (index->kind == VALUE_STRING) {
            axis += spare_axes;
            input_axis += spare_axes;
            spare_axes = 0;
            continue;
        }
        input_axis += index->kind != VALUE_NONE;
        if (index->kind == VALUE_TENSOR) {
            tensors[axis] = index;
            indexed_sizes.size[axis] = l->operands[0]->shape.size[input_axis - 1];
            indexed_sizes.rank = ++axis;
            continue;
        }
        if (views++) operands = print_statement(p, "Tensor", kind, operands);
        operands = appended(p, operands, print_integer(p, axis));
        axis += index->kind != VALUE_NUMBER;
        kind = index->kind == VALUE_NONE     ? "aten::unsqueeze"
               : index->kind == VALUE_NUMBER ? "aten::select"
                                             : "aten::slice";
        if (index->kind == VALUE_NUMBER) operands = appended(p, operands, print_value(p, index));
        for (int bound = 0; bound < index->item_count; bound++) {
            const bool lacks_step = bound == 2 && index->items[bound]->kind == VALUE_NONE;
            operands =
                appended(p, operands,
                         lacks_step ? print_integer(p, 1) : print_value(p, index->items[bound]));
        }
    }
    if (indexed_sizes.rank > 0) {
        const char *view = print_statement(p, "Tensor", kind, operands);
        operands = appended(p, view, print_indices(p, &indexed_sizes, tensors));
        kind = "aten::index";
    }
    result->name = print_statement(p, tensor_type(p, result, p->device), kind, operands);
}

void print_operator(printer *p, value *result) {
    if (print_window(p, result) || print_blocks(p, result)) return;
    normalise_operands(p->l);
    if (p->l->op == OP_getitem || p->l->op == OP_subscript)
        print_subscript(p, result);
    else if (p->l->op == OP_embedding_bag)
        print_embedding_bag(p, result);
    else if (p->l->op == OP_segments)
        print_segments(p, result);
    else
        print_call(p, result);
}

// Whether reducing each tensor, and then those results, gives the total. It does not for the norm
// of order 0, which counts the elements that are not zero.
static bool reduces_in_two_steps(lowering *l) {
    if (l->op == OP_total_norm) return static_real(l, l->operands[1], "p") != 0;
    return l->op == OP_total || l->op == OP_total_max || l->op == OP_total_min;
}

void print_total(printer *p, lowering *const *positions, size_t count, value *result) {
    const char *pieces = "";
    for (size_t i = 0; i < count; i++) {
        lowering *l = positions[i];
        p->l = l;
        normalise_operands(l);
        value *term = l->operands[0], own = *result;
        // An empty tensor has no maximum, so it is left out, unless the list would then be empty.
        if (shape_length(&term->shape) == 0 && (*pieces || i + 1 < count)) continue;
        if (term->kind == VALUE_NUMBER) {
            const char *name = print_as_tensor(p, term, result->dtype);
            term = new_tensor(l, result->dtype, &(shape){0}, term->data);
            term->name = name;
            l->operands[0] = term;
        }
        if (reduces_in_two_steps(l)) {
            if (l->op != OP_total) own.dtype = dtype_real_part(term->dtype);
            print_call(p, &own);
        } else {
            const char *first = print_integer(p, 0);
            own.name = print_statement(
                p, "Tensor", "aten::flatten",
                FORMATTED(p, "%s, %s, %s", term->name, first, print_integer(p, -1)));
        }
        pieces = appended(p, pieces, own.name);
    }
    lowering *l = positions[0];
    p->l = l;
    const char *list = print_statement(p, "Tensor[]", "prim::ListConstruct", pieces);
    l->operands[0] = new_value(l, VALUE_TENSOR);
    l->operands[0]->name =
        print_statement(p, "Tensor", reduces_in_two_steps(l) ? "aten::stack" : "aten::cat",
                        appended(p, list, print_integer(p, 0)));
    print_call(p, result);
}

// The parts of a fallback that no row of spellings.def can say: lists of indices, and the indexing
// operators that ATen has only in pieces.
#include "compiler/fuse/fallback/printer.h"
#include "compiler/fuse/lower/indexing.h"

int64_t indexed_size(lowering *l) {
    if (operand(l, "num_weights")->kind != VALUE_NONE) return integer_operand(l, "num_weights");
    if (operand(l, "target")->kind != VALUE_NONE) {
        const shape *scores = &operand(l, "input")->shape;
        return scores->size[scores->rank > 1];
    }
    if (operand(l, "weight")->kind != VALUE_NONE) return operand(l, "weight")->shape.size[0];
    const shape whole = with_an_axis(&operand(l, "input")->shape);
    if (operand(l, "dim")->kind == VALUE_NONE) return shape_length(&whole);
    return whole.size[axis_operand(l, "dim", whole.rank)];
}

const char *print_aten(printer *p, const char *name, const char *operands) {
    return print_statement(p, "Tensor", FORMATTED(p, "aten::%s", name), operands);
}

static const char *print_clamped(printer *p, const value *index, int64_t least, int64_t most) {
    const char *low = print_integer(p, least), *high = print_integer(p, most);
    return print_aten(p, "clamp", FORMATTED(p, "%s, %s, %s", index->name, low, high));
}

const char *print_indices(printer *p, const shape *whole, const value *const *by_axis) {
    int end = whole->rank;
    while (!by_axis[end - 1]) end--;
    const char *names = "";
    for (int d = 0; d < end; d++) {
        const value *index = by_axis[d];
        const int64_t size = whole->size[d];
        names = appended(p, names,
                         !index           ? print_none(p)
                         : is_mask(index) ? index->name
                                          : print_clamped(p, index, -size, size - 1));
    }
    return print_statement(p, "Tensor?[]", "prim::ListConstruct", names);
}

static const char *print_flattened(printer *p, const char *name) {
    const char *first = print_integer(p, 0), *last = print_integer(p, -1);
    return print_aten(p, "flatten", FORMATTED(p, "%s, %s, %s", name, first, last));
}

// From 0 to below `end`.
const char *print_range(printer *p, int64_t end, dtype type) {
    const char *length = print_integer(p, end), *none = print_none(p);
    const char *scalar_type = print_integer(p, dtypes[type].scalar_type);
    return print_aten(p, "arange",
                      FORMATTED(p, "%s, %s, %s, %s, %s", length, scalar_type, none,
                                print_string(p, "Device", p->device), none));
}

void print_embedding_bag(printer *p, value *result) {
    lowering *l = p->l;
    const value *indices = operand(l, "input"), *weights = operand(l, "per_sample_weights");
    const bool has_rows = indices->shape.rank == 2;
    const char *offsets = operand(l, "offsets")->name;
    if (has_rows) {
        const char *bags = print_range(p, indices->shape.size[0], indices->dtype);
        offsets = print_aten(p, "mul", appended(p, bags, print_integer(p, indices->shape.size[1])));
    }
    const int64_t rows = indexed_size(l);
    const char *all = operand(l, "weight")->name;
    all = appended(p, all, print_flattened(p, print_clamped(p, indices, 0, rows - 1)));
    all = appended(p, all, offsets);
    all = appended(p, all, print_flag(p, flag_operand(l, "scale_grad_by_freq")));
    all = appended(p, all, print_integer(p, bag_mode_operand(l)));
    all = appended(p, all, print_flag(p, flag_operand(l, "sparse")));
    all = appended(p, all, weights->name ? print_flattened(p, weights->name) : print_none(p));
    all = appended(p, all, print_flag(p, !has_rows && flag_operand(l, "include_last_offset")));
    const bool pads = operand(l, "padding_idx")->kind != VALUE_NONE;
    const int64_t padding = pads ? integer_operand(l, "padding_idx") : -1;
    all = appended(p, all, print_integer(p, pads && padding < 0 ? padding + rows : padding));

    result->name = FORMATTED(p, "%%%d", p->next_number++);
    text_print(&p->body, "  %s : %s", result->name, tensor_type(p, result, p->device));
    for (int unused = 0; unused < 3; unused++)
        text_print(&p->body, ", %%%d : Tensor", p->next_number++);
    text_print(&p->body, " = aten::_embedding_bag(%s)\n", all);
}

void print_segments(printer *p, value *result) {
    const int64_t count = integer_operand(p->l, "count");
    const char *zero = print_integer(p, 0), *none = print_none(p), *no = print_flag(p, false);
    // A remainder takes the keys below 0, which are now -1, past the others.
    const char *keys = print_flattened(p, print_clamped(p, operand(p->l, "input"), -1, count));
    keys = print_aten(p, "remainder", appended(p, keys, print_integer(p, count + 1)));
    const char *order = print_aten(
        p, "argsort", FORMATTED(p, "%s, %s, %s, %s", keys, print_flag(p, true), zero, no));
    const char *sorted = print_aten(p, "take", appended(p, keys, order));
    const char *each = print_range(p, count + 1, DTYPE_I64);
    const char *starts =
        print_aten(p, "searchsorted",
                   FORMATTED(p, "%s, %s, %s, %s, %s, %s", sorted, each, no, no, none, none));
    const char *both =
        print_statement(p, "Tensor[]", "prim::ListConstruct", appended(p, order, starts));
    const char *joined = print_aten(p, "cat", appended(p, both, zero));
    const char *type = print_integer(p, dtypes[result->dtype].scalar_type);
    result->name = print_statement(p, tensor_type(p, result, p->device), "aten::to",
                                   FORMATTED(p, "%s, %s, %s, %s, %s", joined, type, no, no, none));
}

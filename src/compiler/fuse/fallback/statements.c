// The lines of TorchScript IR, spelt as PyTorch's parser needs them.
#include "compiler/fuse/fallback/printer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

const char *tensor_type(printer *p, const value *tensor, const char *device) {
    const char *sizes = "", *strides = "";
    for (int d = 0; d < tensor->shape.rank; d++) {
        sizes = FORMATTED(p, "%s%" PRId64 ", ", sizes, tensor->shape.size[d]);
        strides = FORMATTED(p, "%s%s%" PRId64, strides, d ? ", " : "strides=[",
                            abs_i64(tensor->strides[d])); // An array's may be negative.
    }
    return FORMATTED(p, "%s(%s%s%srequires_grad=0, device=%s)", dtypes[tensor->dtype].torchscript,
                     sizes, strides, *strides ? "], " : "", device);
}

const char *print_statement(printer *p, const char *type, const char *kind, const char *operands) {
    const char *name = FORMATTED(p, "%%%d", p->next_number++);
    text_print(&p->body, "  %s : %s = %s(%s)\n", name, type, kind, operands);
    return name;
}

static const char *print_constant(printer *p, const char *type, const char *spelling) {
    const char *kind =
        spelling ? FORMATTED(p, "prim::Constant[value=%s]", spelling) : "prim::Constant";
    const char *definition = FORMATTED(p, "%s %s", type, kind);
    for (size_t i = 0; i < p->constant_count; i++)
        if (strcmp(p->constants[i].definition, definition) == 0) return p->constants[i].name;
    const char *name = print_statement(p, type, kind, "");
    *ARENA_PUSH(p->memory, p->constants, p->constant_count) =
        (struct known_constant){definition, name};
    return name;
}

const char *print_integer(printer *p, int64_t number) {
    return print_constant(p, "int", FORMATTED(p, "%" PRId64, number));
}

const char *print_flag(printer *p, bool flag) {
    return print_constant(p, "bool", flag ? "1" : "0");
}

const char *print_none(printer *p) {
    return print_constant(p, "NoneType", NULL);
}

// Lowering has refused every string but the few that name a mode, so none needs escaping.
const char *print_string(printer *p, const char *type, const char *string) {
    return print_constant(p, type, FORMATTED(p, "\"%s\"", string));
}

// Without a point or an exponent, it would be read as an integer.
static const char *spelling_of_real(printer *p, double number) {
    char digits[40];
    snprintf(digits, sizeof digits, "%.17g", number);
    char *locales_point = strchr(digits, ',');
    if (locales_point) *locales_point = '.';
    return FORMATTED(p, "%s%s", digits, strpbrk(digits, ".ei") ? "" : ".");
}

const char *print_real(printer *p, double number) {
    if (fpclassify(number) == FP_SUBNORMAL) { // Which PyTorch's parser refuses.
        const char *larger = print_real(p, number * 0x1p100);
        return print_statement(p, "float", "aten::mul",
                               appended(p, larger, print_real(p, 0x1p-100)));
    }
    if (isfinite(number)) return print_constant(p, "float", spelling_of_real(p, number));
    // PyTorch's parser has no literal for NaN, and not every version has one for infinity.
    const char *huge = print_real(p, number < 0 ? -0x1p1000 : 0x1p1000);
    const char *infinity = print_statement(p, "float", "aten::mul",
                                           FORMATTED(p, "%s, %s", huge, print_real(p, 0x1p1000)));
    if (isinf(number)) return infinity;
    return print_statement(p, "float", "aten::sub", FORMATTED(p, "%s, %s", infinity, infinity));
}

static const char *print_number(printer *p, const value *number) {
    const host_value real = static_value(p->l, number->data.real);
    switch (dtypes[number->dtype].kind) {
    case WICK_BOOL: return print_flag(p, real.integer);
    case WICK_INT: return print_integer(p, real.integer);
    case WICK_FLOAT: return print_real(p, real.real);
    default: break;
    }
    // PyTorch's parser cannot read every complex literal.
    const char *first = print_real(p, real.real);
    const char *second = print_real(p, static_value(p->l, number->data.imaginary).real);
    return print_statement(p, "complex", "aten::Complex", appended(p, first, second));
}

const char *appended(printer *p, const char *names, const char *name) {
    return *names ? FORMATTED(p, "%s, %s", names, name) : name;
}

static const char *print_list(printer *p, const value *list) {
    const char *type = "int[]", *names = "";
    for (int i = 0; i < list->item_count; i++) {
        const value *item = list->items[i];
        names = appended(p, names, print_value(p, item));
        if (item->kind == VALUE_TENSOR) type = "Tensor[]";
        if (item->kind == VALUE_NUMBER && item->dtype == DTYPE_BOOL) type = "bool[]";
    }
    return print_statement(p, type, "prim::ListConstruct", names);
}

const char *print_value(printer *p, const value *given) {
    switch (given->kind) {
    case VALUE_TENSOR: return given->name;
    case VALUE_NUMBER: return print_number(p, given);
    case VALUE_STRING: return print_string(p, "str", given->string);
    case VALUE_LIST: return print_list(p, given);
    default: return print_none(p);
    }
}

const char *print_scalar(printer *p, const value *given) {
    if (given->kind == VALUE_TENSOR) return print_statement(p, "Scalar", "aten::item", given->name);
    if (given->kind == VALUE_NUMBER && given->dtype == DTYPE_BOOL)
        return print_integer(p, static_integer(p->l, given, "a flag"));
    return print_value(p, given);
}

const char *print_as_tensor(printer *p, const value *number, dtype type) {
    const char *fill = print_scalar(p, number);
    const char *scalar_type = print_integer(p, dtypes[type].scalar_type), *none = print_none(p);
    return print_statement(p, tensor_type(p, &(value){.dtype = type}, p->device),
                           "aten::scalar_tensor",
                           FORMATTED(p, "%s, %s, %s, %s, %s", fill, scalar_type, none,
                                     print_string(p, "Device", p->device), none));
}

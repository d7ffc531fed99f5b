// The values of prim::Constant. The type says how to read one: `1` may be an int, a float or True.
#include "compiler/formats/ir.h"

#include <math.h>
#include <string.h>

static bool signed_number(scanner *in, wick_scalar *out_number) {
    const bool negative = scan_symbol(in, "-");
    if (scan_word(in, "inf"))
        *out_number = wick_float(negative ? -INFINITY : INFINITY).scalar;
    else if (scan_word(in, "nan"))
        *out_number = wick_float(NAN).scalar;
    else
        return scan_number(in, negative, out_number);
    return true;
}

static double real_value(wick_scalar number) {
    return number.kind <= WICK_INT ? (double)number.integer : number.real;
}

// `type` is the spelling of a type, or of a list of them.
static wick_value number(emitter *out, scanner *in, const char *type) {
    wick_scalar value = wick_bool(*in->at == 'T').scalar, imaginary;
    if (!scan_word(in, "True") && !scan_word(in, "False") && !signed_number(in, &value))
        return WICK_NO_VALUE;
    scanner wanted = {.at = type};
    if (scan_word(&wanted, "complex")) {
        value = (wick_scalar){WICK_COMPLEX, 0, real_value(value), value.imaginary};
        if (scan_symbol(in, "+") || *in->at == '-') {
            if (!signed_number(in, &imaginary) || imaginary.kind != WICK_COMPLEX)
                return WICK_NO_VALUE;
            value.imaginary = imaginary.imaginary;
        }
    } else if (scan_word(&wanted, "float")) {
        if (value.kind == WICK_COMPLEX) return WICK_NO_VALUE;
        value = wick_float(real_value(value)).scalar;
    } else if (scan_word(&wanted, "bool")) {
        if (value.kind > WICK_INT) return WICK_NO_VALUE;
        value = wick_bool(value.integer != 0).scalar;
    } else if (scan_word(&wanted, "int") && value.kind != WICK_INT) {
        return WICK_NO_VALUE;
    }
    return emit_scalar(out, value);
}

static wick_value literal(emitter *out, scanner *in, const char *type);

static wick_value list(emitter *out, scanner *in, const char *type, const char *closing) {
    operand_list items = {0};
    scanner_enter(in);
    for (scan_blanks(in); !scan_symbol(in, closing); scan_blanks(in)) {
        const wick_value item = literal(out, in, type);
        if (item == WICK_NO_VALUE) return WICK_NO_VALUE;
        operands_add(out, &items, NULL, item);
        scan_blanks(in);
        if (!scan_symbol(in, ",") && *in->at != *closing) return WICK_NO_VALUE;
    }
    scanner_leave(in);
    return emit_list(out, items.values, items.count);
}

static wick_value literal(emitter *out, scanner *in, const char *type) {
    if (scan_symbol(in, "[")) return list(out, in, type, "]");
    if (scan_symbol(in, "(")) return list(out, in, type, ")");
    if (scan_word(in, "None")) return emit_none(out);
    const char *string = scan_string(in);
    return string ? emit_string(out, string) : number(out, in, type);
}

// PyTorch prints an empty list as `annotate(List[int], [])`.
static bool is_empty_list(const char *spelling) {
    const char *last = strrchr(spelling, ',');
    return strncmp(spelling, "annotate(", strlen("annotate(")) == 0 && last &&
           strcmp(last, ", [])") == 0;
}

wick_value ir_build_constant(emitter *out, const ir_node *node) {
    const char *spelling = ir_attribute_of(node, "value");
    const char *type = node->outputs.items[0]->type->spelling;
    if (!spelling) return emit_none(out);
    if (is_empty_list(spelling)) return emit_list(out, NULL, 0);
    const source_text source = {.data = spelling,
                                .length = strlen(spelling),
                                .line_numbers = &node->where.line,
                                .line_count = 1};
    scanner in = scanner_start(out->in->memory, &source);
    const wick_value value = literal(out, &in, type);
    if (value == WICK_NO_VALUE || *in.at)
        EMITTER_REFUSE(out, WICK_MALFORMED, "'%.64s' is not a constant of type %.64s", spelling,
                       type);
    return value;
}

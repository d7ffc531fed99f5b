#include "compiler/fuse/render.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

phrase phrase_of(const char *format, ...) {
    phrase made;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    return made;
}

const char *storage_name(dtype storage) {
    static const char *const names[DTYPE_COUNT] = {"u8",   "u8",   "i8",  "i16",  "i32", "i64",
                                                   "e4m3", "e5m2", "f16", "bf16", "f32", "f64"};
    return names[storage];
}

const char *reduction_name(wick_reduction reduction) {
    static const char *const names[] = {"sum", "prod", "max", "min", "logaddexp"};
    return names[reduction];
}

static void indent(writer *w) {
    text_print(w->out, "%*s", 4 * w->depth, "");
}

void write_line(writer *w, const char *format, ...) {
    w->depth -= format[0] == '}';
    indent(w);
    va_list arguments;
    va_start(arguments, format);
    text_print_v(w->out, format, arguments);
    va_end(arguments);
    text_append(w->out, "\n", 1);
    w->depth += format[strlen(format) - 1] == '{';
}

void write_computation(writer *w, const char *target, int index) {
    const instruction *step = &w->code->instructions[index];
    const char *type = type_name(step->type);
    if (step->code == DO_LITERAL) {
        write_line(w, "%s = from_bits_%s(0x%" PRIx64 "ULL);", target, type, step->bits);
    } else if (step->code == DO_COMMON) {
        write_line(w, "%s = from_bits_%s(common[%d]);", target, type, step->slot);
    } else if (step->code == DO_PARAMETER) {
        write_line(w, "%s = from_bits_%s(record[%d]);", target, type,
                   w->at.parameters + step->slot);
    } else {
        indent(w);
        text_print(w->out, "%s = %s_%s(", target, primitive_name(step->op),
                   type_name(operand_type(w->code, step)));
        for (int i = 0; i < step->operand_count; i++)
            text_print(w->out, "%s%s", i ? ", " : "", w->name(w, step->operands[i]).text);
        text_print(w->out, ");\n");
    }
}

phrase stride_phrase(const writer *w, int pattern, int axis) {
    const stride_kind kind = program_patterns(w->code)[pattern].strides[axis];
    return kind == STRIDE_GIVEN ? phrase_of("s%d_%d", pattern, axis)
                                : phrase_of("%d", kind == STRIDE_ONE);
}

void write_strides(writer *w, const char *type) {
    const program *code = w->code;
    for (int pattern = 0; pattern < code->pattern_count; pattern++)
        for (int axis = 0; axis < code->rank; axis++)
            if (program_patterns(code)[pattern].strides[axis] == STRIDE_GIVEN)
                write_line(w, "const %s %s = record[%d];", type,
                           stride_phrase(w, pattern, axis).text,
                           w->at.strides + pattern * code->rank + axis);
}

void write_offset(writer *w, const char *target, int pattern, side which, const char *coordinates) {
    const int start = side_start(w->code, which);
    indent(w);
    text_print(w->out, "%s = 0", target);
    for (int axis = start; axis < side_end(w->code, which); axis++)
        if (program_patterns(w->code)[pattern].strides[axis] != STRIDE_ZERO)
            text_print(w->out, " + %s[%d] * %s", coordinates, axis - start,
                       stride_phrase(w, pattern, axis).text);
    text_print(w->out, ";\n");
}

#include "compiler/fuse/show/notation.h"

#include "support/base/decimal.h"
#include "support/base/numbers.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

void print_axis(text *out, nest loops, int axis) {
    const bool is_kept = axis < loops.kept_rank;
    const int count = is_kept ? loops.kept_rank : loops.rank - loops.kept_rank;
    text_print(out, is_kept ? "i" : "r");
    if (count > 1) text_print(out, "%d", is_kept ? axis : axis - loops.kept_rank);
}

void print_ranges(text *out, nest loops) {
    for (int axis = 0; axis < loops.rank; axis++) {
        text_print(out, axis ? ", " : "for ");
        print_axis(out, loops, axis);
        text_print(out, " < %" PRId64, loops.sizes[axis]);
    }
}

static void print_sign(text *out, int64_t term, bool is_first) {
    if (!is_first)
        text_print(out, term < 0 ? " - " : " + ");
    else if (term < 0)
        text_print(out, "-");
}

void print_index(text *out, nest loops, const int64_t *strides, int64_t offset) {
    bool is_first = true;
    text_print(out, "[");
    for (int axis = 0; axis < loops.rank; axis++) {
        if (strides[axis] == 0) continue;
        print_sign(out, strides[axis], is_first);
        if (abs_i64(strides[axis]) != 1) text_print(out, "%" PRId64 "*", abs_i64(strides[axis]));
        print_axis(out, loops, axis);
        is_first = false;
    }
    if (offset != 0 || is_first) {
        print_sign(out, offset, is_first);
        text_print(out, "%" PRId64, abs_i64(offset));
    }
    text_print(out, "]");
}

static void print_real(text *out, double number, bool is_float32) {
    char digits[32];
    // %g drops trailing zeros, so there is no need to try fewer digits than float32 always keeps.
    for (int count = FLT_DIG; count <= DBL_DECIMAL_DIG; count++) {
        snprintf(digits, sizeof digits, "%.*g", count, number);
        char *locales_point = strchr(digits, ',');
        if (locales_point) *locales_point = '.';
        const double read = decimal_parse(digits, NULL);
        if (is_float32 ? (float)read == (float)number : read == number) break;
    }
    const bool looks_like_integer = isfinite(number) && !strpbrk(digits, ".e");
    text_print(out, "%s%s", digits, looks_like_integer ? ".0" : "");
}

void print_number(text *out, compute_type type, host_value value) {
    if (type_is_float(type))
        print_real(out, value.real, type == TYPE_F32);
    else
        text_print(out, "%" PRId64, value.integer);
}

void print_argument_name(text *out, const wick_graph *graph, size_t index) {
    const char *name = argument_name(graph, index);
    bool is_taken = false;
    for (size_t i = 0; i < graph->input_count && index >= graph->input_count; i++)
        is_taken |= strcmp(graph->inputs[i].name, name) == 0;
    text_print(out, "%s%s", name, is_taken ? "'" : "");
}

void print_host_leaf(text *out, const signature *call, const scalar_step *leaf) {
    if (leaf->kind == EXPR_SCALAR) {
        text_print(out, "%s%s", argument_name(call->graph, leaf->operands[0]),
                   leaf->operands[1] ? ".imag" : "");
    } else if (leaf->kind == EXPR_POSITION) {
        text_print(out, "position()");
    } else if (leaf->kind == EXPR_KNOWN) {
        text_print(out, "known(%" PRId64 ")", leaf->value.integer);
    } else {
        print_number(out, leaf->type, leaf->value);
    }
}

static bool have_equal_programs(const task *a, const task *b) {
    return a->code_hash == b->code_hash && program_size(a->code) == program_size(b->code) &&
           memcmp(a->code, b->code, program_size(a->code)) == 0;
}

int *number_programs(text *out, const plan *made) {
    int *numbers = calloc(made->task_count + 1, sizeof *numbers);
    out->failed |= !numbers;
    int distinct = 0;
    for (size_t i = 0; numbers && i < made->task_count; i++) {
        size_t first = 0;
        while (!have_equal_programs(&made->tasks[first], &made->tasks[i])) first++;
        numbers[i] = first == i ? distinct++ : numbers[first];
    }
    return numbers;
}

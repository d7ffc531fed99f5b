// Prints small results as `name = value`, with values that Python reads back exactly.
#include "support/base/decimal.h"
#include "tools/cli/run/run.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { FEWEST_DIGITS = 6, MOST_DIGITS = 17 };

static void print_real(double value, bool is_double, bool with_sign) {
    char digits[32];
    for (int precision = FEWEST_DIGITS; precision <= MOST_DIGITS; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, isnan(value) ? NAN : value);
        const double parsed = decimal_parse(digits, NULL);
        if (is_double ? parsed == value : (float)parsed == (float)value) break;
    }
    printf("%s%s%s", with_sign && digits[0] != '-' ? "+" : "", digits,
           strpbrk(digits, ".en") ? "" : ".0");
}

static void print_element(dtype type, const char *element) {
    const dtype part = dtype_real_part(type);
    const double value = dtype_read(type, element);
    if (type == DTYPE_BOOL) {
        fputs(value != 0 ? "True" : "False", stdout);
    } else if (dtypes[type].kind == WICK_INT) {
        printf("%" PRId64, type == DTYPE_I64 ? *(const int64_t *)element : (int64_t)value);
    } else {
        print_real(value, part == DTYPE_F64, false);
        if (part == type) return;
        print_real(dtype_read(part, element + dtypes[part].size), part == DTYPE_F64, true);
        putchar('j');
    }
}

static void print_unsigned(const char *element, int size) {
    uint64_t value = 0;
    memcpy(&value, element, size);
    printf("%" PRIu64, value);
}

// Returns the element after the last one printed.
static const char *print_from_axis(const stored_tensor *tensor, int axis, const char *element) {
    if (axis == tensor->shape.rank) {
        const int size = stored_element_bits(tensor) / 8;
        if (tensor->opaque)
            print_unsigned(element, size);
        else
            print_element(tensor->dtype, element);
        return element + size;
    }
    putchar('[');
    for (int64_t i = 0; i < tensor->shape.size[axis]; i++) {
        if (i > 0) fputs(", ", stdout);
        element = print_from_axis(tensor, axis + 1, element);
    }
    putchar(']');
    return element;
}

void print_tensor(const stored_tensor *tensor, const void *data) {
    progress_end();
    if (tensor->opaque && tensor->opaque->is_float) {
        report("%s is %s, which wick cannot print", tensor->name, tensor->opaque->name);
        return;
    }
    printf("%s = ", tensor->name);
    print_from_axis(tensor, 0, data);
    putchar('\n');
}

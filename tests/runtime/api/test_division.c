// The quotients that a GPU finds with no branch are those of an exact division.
#include "runtime/api/harness.h"

#include <float.h>
#include <math.h>

enum { ROWS = 256, COLUMNS = 64, COUNT = ROWS * COLUMNS };

static const double specials[] = {0, 1e-45,   1e-39,     FLT_MIN, 0x1p-101, 1,
                                  3, 0x1p126, 0x1.8p127, FLT_MAX, INFINITY, NAN};

// A few rows have special values, a few have any exponent, and the others are ordinary.
static double *operands(int count, int row_length, uint64_t seed) {
    double *made = harness_alloc(count, sizeof *made);
    for (int i = 0; i < count; i++) {
        seed = seed * 6364136223846793005 + 1442695040888963407;
        const int row = i / row_length, bits = (int)(seed >> 40),
                  exponent = (int)(seed >> 20 & 255);
        const bool is_special = row % 3 == 0 && (row_length == 1 || exponent % 8 == 0);
        const float ordinary =
            ldexpf((float)bits, row % 4 == 1 ? exponent - 160 : exponent % 8 - 24);
        const float size = is_special ? (float)specials[bits % COUNT_OF(specials)] : ordinary;
        made[i] = seed >> 30 & 1 ? -size : size;
    }
    return made;
}

// Most of the quotients are at a tie between two values of a float8, or next to one.
static void assert_quantised(const char *formula, dtype type) {
    double *a = operands(COUNT, COLUMNS, 1), *b = operands(ROWS, 1, 2);
    for (int i = 0; i < COUNT; i++) {
        const float near_tie = (float)b[i / COLUMNS] * ldexpf((float)(i % 16 + 17), i % 31 - 21);
        if (i % COLUMNS >= 8) a[i] = i % 3 ? near_tie : nextafterf(near_tie, 0);
    }
    const double *found =
        values_of(EVALUATE(formula, T(tensor_of(DTYPE_F32, SHAPE(ROWS, COLUMNS), a, COUNT)),
                           T(tensor_of(DTYPE_F32, SHAPE(ROWS, 1), b, ROWS))));
    for (int i = 0; i < COUNT; i++) {
        uint8_t code;
        dtype_write(type, &code, (float)a[i] / (float)b[i / COLUMNS]);
        const double wanted = dtype_read(type, &code);
        const bool is_same = found[i] == wanted && !signbit(found[i]) == !signbit(wanted);
        if (!is_same && !(isnan(found[i]) && isnan(wanted)))
            fail_msg("%a / %a is %a, not %a", a[i], b[i / COLUMNS], found[i], wanted);
    }
}

static void in_a_quantiser(void **state) {
    (void)state;
    assert_quantised("y = (a / b).to(torch.float8_e5m2)", DTYPE_E5M2);
    assert_quantised("y = (a / where((a == a).sum(1, True) >= 0, b, 1)).to(torch.float8_e4m3fn)",
                     DTYPE_E4M3);
}

static void in_a_sigmoid(void **state) {
    (void)state;
    const DLTensor *x = tensor_of(DTYPE_F32, SHAPE(COUNT), operands(COUNT, COLUMNS, 3), COUNT);
    const double *dividends = values_of(x);
    double *wanted = values_of(EVALUATE("y = 1 + exp(-x)", T(x)));
    for (int i = 0; i < COUNT; i++) wanted[i] = (float)dividends[i] / (float)wanted[i];
    assert_array(EVALUATE("y = silu(x)", T(x)), wanted);
}

// Adding a sum of zeros changes no quotient but -0.
static void by_a_value_of_the_row_beside_a_sum(void **state) {
    (void)state;
    const double *a = operands(COUNT, COLUMNS, 4), *b = operands(ROWS, 1, 5);
    const double *found =
        values_of(EVALUATE("y = a / b + zeros.sum(1, keepdim=True)",
                           T(tensor_of(DTYPE_F32, SHAPE(ROWS, COLUMNS), a, COUNT)),
                           T(tensor_of(DTYPE_F32, SHAPE(ROWS, 1), b, ROWS)),
                           T(FILLED(DTYPE_F32, SHAPE(ROWS, COLUMNS), 0))));
    for (int i = 0; i < COUNT; i++) {
        const float wanted = (float)a[i] / (float)b[i / COLUMNS];
        const bool is_tiny = fabs(a[i]) < 0x1p-100 || fabsf(wanted) < 0x1p-100F;
        const double allowed = is_tiny ? nextafterf(wanted, (float)found[i]) : wanted;
        if (found[i] != allowed && !(isnan(found[i]) && isnan(wanted)))
            fail_msg("%a / %a is %a, not %a", a[i], b[i / COLUMNS], found[i], wanted);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(in_a_quantiser), TEST(in_a_sigmoid),
                                       TEST(by_a_value_of_the_row_beside_a_sum)};
    return RUN_ON_DEVICE(NULL, tests);
}

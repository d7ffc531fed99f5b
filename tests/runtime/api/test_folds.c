// Folds whose rounds load rows by a chain of indices, in each loop nest and for each width of team.
#include "runtime/api/harness.h"

enum { NODES = 21, EDGES = 700, HUB = 7, LONELY = 9 };

#define MESSAGES "y = zeros_like(x).index_add(0, to, x[source] * w[:, None]); "

typedef struct passing {
    wick_arg args[4];
    double *sums, *column_sums, *row_peaks, total;
} passing;

// The rows of `x` are `pitch` apart, so that some need not be aligned.
static passing pass_messages(int64_t width, int64_t pitch) {
    const DLTensor *rows = small_integers(DTYPE_F32, SHAPE(NODES, pitch), 1);
    const DLTensor *x = view_of(rows, 0, SHAPE(NODES, width), STRIDES(pitch, 1));
    const DLTensor *w = small_integers(DTYPE_F32, SHAPE(EDGES), 2);
    const double *values = values_of(x), *weights = values_of(w);
    double sources[EDGES], targets[EDGES];
    passing made = {.sums = harness_alloc(NODES * width, sizeof(double)),
                    .column_sums = harness_alloc(width, sizeof(double)),
                    .row_peaks = harness_alloc(NODES, sizeof(double))};
    for (int edge = 0; edge < EDGES; edge++) {
        const int source = edge * 5 % NODES, spread = edge * edge / 3 % NODES;
        const int target = edge % 2 || spread == LONELY ? HUB : spread;
        sources[edge] = edge % 3 ? source : source - NODES;
        targets[edge] = target;
        for (int64_t column = 0; column < width; column++)
            made.sums[target * width + column] += values[source * width + column] * weights[edge];
    }
    for (int64_t i = 0; i < NODES * width; i++) {
        made.column_sums[i % width] += made.sums[i];
        made.total += made.sums[i];
        double *peak = &made.row_peaks[i / width];
        if (i % width == 0 || made.sums[i] > *peak) *peak = made.sums[i];
    }
    made.args[0] = T(x);
    made.args[1] = T(tensor_of(DTYPE_I64, SHAPE(EDGES), targets, EDGES));
    made.args[2] = T(tensor_of(DTYPE_I64, SHAPE(EDGES), sources, EDGES));
    made.args[3] = T(w);
    return made;
}

static void check(const passing *case_of, const char *formula, const double *wanted) {
    const wick_results *results =
        results_of(function_of(formula), case_of->args, COUNT_OF(case_of->args));
    assert_array(wick_results_get(results, 0).tensors, wanted);
}

static void rows_of_each_width(void **state) {
    (void)state;
    const int64_t widths[][2] = {{256, 256}, {48, 49}, {6, 6}, {1, 1}};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        const passing each = pass_messages(widths[i][0], widths[i][1]);
        check(&each, MESSAGES "return y", each.sums);
    }
}

static void within_reductions(void **state) {
    (void)state;
    const passing each = pass_messages(96, 96);
    check(&each, MESSAGES "return y.sum(0)", each.column_sums);
    check(&each, MESSAGES "return y.amax(1)", each.row_peaks);
    check(&each, MESSAGES "return y.sum()", &each.total);
}

// The last round of the row's loop has work for only some threads of a warp.
static void in_a_long_softmax(void **state) {
    (void)state;
    enum { WIDTH = 17 * 1024 + 16, ROWS = 40 };
    const DLTensor *x = FILLED(DTYPE_F32, SHAPE(2, WIDTH), 0),
                   *y = FILLED(DTYPE_F32, SHAPE(ROWS, WIDTH), 1);
    const DLTensor *to = tensor_of(DTYPE_I64, SHAPE(ROWS), VALUES(0, 1, 1, 1));
    assert_values(EVALUATE("floor(logsumexp(x.index_add(0, to, y), 1))", T(x), T(to), T(y)), 19,
                  39);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(rows_of_each_width), TEST(within_reductions),
                                       TEST(in_a_long_softmax)};
    return RUN_ON_DEVICE(NULL, tests);
}

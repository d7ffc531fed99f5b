// What becomes one launch, and that each schedule is right at the sizes where it changes its
// method.
#include "runtime/api/harness.h"
#include "support/base/text.h"

static void work_around_one_reduction_is_one_launch(void **state) {
    (void)state;
    static const char *const formulas[] = {
        "return silu(x) * r + w, x > r",
        "h = x + r; return h, rms_norm(h, [96], w)",
        "return layer_norm(x + r, [96], w, w).reshape(-1, 96) * 2",
        "return softmax(x * 0.125 + r * w, -1).half()",
        "return log_softmax(x + r + w, 1)",
        "return (x * r * w).sum((0, 1)).sqrt()",
        "return (x + r + w).var(-1), x.argmax(-1)",
        "a, b = x.chunk(2, -1); return cat([-b, a], -1) * r + x * w",
        "return relu(cat([x, r[:, :3], x[:, 1:]], 1) + w)",
        "return (x.permute(2, 0, 1) + r.permute(2, 0, 1)).reshape(96, -1) * w[:, None]",
        "return x * 2, r.sum(-1), w + 1",
        "return batch_norm(x.transpose(1, 2), w, w.abs(), w, w).relu().mean(-1) + r[:, 0]",
    };
    const DLTensor *x = small_integers(DTYPE_F32, SHAPE(6, 10, 96), 1),
                   *r = small_integers(DTYPE_F32, SHAPE(6, 10, 96), 2);
    const DLTensor *w = small_integers(DTYPE_F32, SHAPE(96), 3);
    for (size_t i = 0; i < COUNT_OF(formulas); i++) {
        text named = {0};
        text_print(&named, "first = (x, r, w); %s", formulas[i]);
        results_of(function_of(named.data), ARGS(T(x), T(r), T(w)));
        text_release(&named);
        const uint64_t launches = new_launches();
        if (launches != 1) fail_msg("%s: %d launches", formulas[i], (int)launches);
    }
}

static void a_view_launches_nothing(void **state) {
    (void)state;
    const DLTensor *x = tensor_of(DTYPE_F32, SHAPE(2, 3), VALUES(0, 1, 2, 3, 4, 5));
    const DLTensor *view = EVALUATE("y = x.t()[1:].unsqueeze(0)", T(x));
    assert_int_equal(new_launches(), 0);
    assert_ptr_equal(view->data, (float *)x->data + 1);
    assert_values(view, 1, 4, 2, 5);
}

static void new_sizes_compile_nothing(void **state) {
    (void)state;
    wick_function *norm = function_of("y = rms_norm(x, [512], w, eps)"),
                  *gate = function_of("y = silu(x) * x");
    for (int rows = 2; rows < 40; rows += 3) {
        results_of(norm, ARGS(T(FILLED(DTYPE_BF16, SHAPE(rows, 512), 1)),
                              T(FILLED(DTYPE_BF16, SHAPE(512), 1)), wick_float(1.0 / rows)));
        results_of(gate, ARGS(T(FILLED(DTYPE_F32, SHAPE(rows - 1, rows / 3 + 1), 1))));
    }
    assert_int_equal(new_compiles(), 2);
}

static void check_reductions(int64_t rows, int64_t columns, dtype type) {
    const DLTensor *x = small_integers(type, SHAPE(rows, columns), rows + columns);
    const double *values = values_of(x);
    for (int axis = 0; axis < 2; axis++) {
        double *sums = harness_alloc(axis ? rows : columns, sizeof *sums),
               *centred = harness_alloc(rows * columns, sizeof *centred);
        for (int64_t i = 0; i < rows * columns; i++)
            sums[axis ? i / columns : i % columns] += values[i];
        for (int64_t i = 0; i < rows * columns; i++)
            centred[i] = values[i] - sums[axis ? i / columns : i % columns];
        wick_function *sum = function_of("y = x.float().sum(axis)");
        // Twice, since the second run finds the tickets as the first left them.
        for (int run = 0; run < 2; run++)
            assert_array(wick_results_get(results_of(sum, ARGS(T(x), wick_int(axis))), 0).tensors,
                         sums);
        assert_array(
            EVALUATE("y = x.float() - x.float().sum(axis, keepdim=True)", T(x), wick_int(axis)),
            centred);
    }
}

static void rows_and_columns_of_every_size(void **state) {
    static const int64_t sizes[][2] = {{1, 1},      {3, 5},      {7, 49},    {33, 26},   {300, 64},
                                       {9, 1000},   {5, 4096},   {6, 16384}, {5, 16390}, {5, 70001},
                                       {1, 600001}, {2, 300000}, {9000, 40}, {70001, 6}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check_reductions(sizes[i][0], sizes[i][1], i % 2 ? DTYPE_F32 : DTYPE_BF16);
        harness_free(state);
    }
}

// The rows of one operand lie side by side in memory.
static void rows_of_a_transposed_operand(void **state) {
    (void)state;
    const int64_t lengths[] = {40, 2048, 5000, 70000};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const int64_t length = lengths[i];
        const DLTensor *x = view_of(small_integers(DTYPE_F32, SHAPE(length, 6), 1), 0,
                                    SHAPE(6, length), STRIDES(1, 6));
        const DLTensor *y = small_integers(DTYPE_F32, SHAPE(6, length), 2);
        double *products = values_of(x), sums[6] = {0};
        const double *others = values_of(y);
        for (int64_t j = 0; j < 6 * length; j++) sums[j / length] += products[j] *= others[j];
        assert_array(EVALUATE("z = (y * x).sum(1)", T(y), T(x)), sums);
        for (int64_t j = 0; j < 6 * length; j++) products[j] -= sums[j / length];
        assert_array(EVALUATE("z = y * x; z = z - z.sum(1, keepdim=True)", T(y), T(x)), products);
    }
}

static void a_piece_of_a_cat_with_nothing_to_reduce(void **state) {
    (void)state;
    assert_values(
        EVALUATE("y = cat([zeros(2), x.sum(1)[:-2]])", T(FILLED(DTYPE_F32, SHAPE(4, 140000), 1))),
        0, 0, 140000, 140000);
}

static void a_chain_of_norms_is_not_computed_again_at_each_stage(void **state) {
    (void)state;
    text chain = {0};
    for (int i = 0; i < 18; i++) text_print(&chain, "x = layer_norm(x, [8], eps=0) * 2\n");
    const double *got =
        values_of(EVALUATE(chain.data, T(tensor_of(DTYPE_F32, SHAPE(6, 8), VALUES(3, 5)))));
    text_release(&chain);
    assert_int_equal(new_launches(), 6);
    for (int i = 0; i < 6 * 8; i++) assert_float_equal(got[i], (i % 2 ? 2 : -2), 1e-5);
}

// Each step reads the last at five places, so fusing them all would take far too long to plan.
static void a_long_chain_of_stencils_is_cut_up(void **state) {
    (void)state;
    text steps = {0};
    for (int i = 0; i < 100; i++)
        text_print(&steps, "x = x[2:, 1:-1] - x[:-2, 1:-1] + x[1:-1, 2:] - x[1:-1, :-2] + "
                           "x[1:-1, 1:-1] + 1\n");
    assert_values(EVALUATE(steps.data, T(FILLED(DTYPE_F32, SHAPE(202, 202), 3))), 103);
    text_release(&steps);
}

// Each link needs a stage of its own, and the whole is more than one kernel holds.
static void long_graphs_are_cut_up(void **state) {
    (void)state;
    text chain = {0}, turns = {0};
    for (int i = 0; i < 15000; i++) text_print(&chain, "x = x + %s\n", i % 2 ? "y" : "1");
    for (int i = 0; i < 200; i++)
        text_print(&turns, "x = x - x.amin(%d, keepdim=True) + 1\n", i < 20 ? 1 : i % 2);
    assert_values(EVALUATE(chain.data, T(VECTOR(DTYPE_F32, 0, 1)), T(VECTOR(DTYPE_F32, 2, 4))),
                  22500, 37501);
    assert_values(EVALUATE(turns.data, T(tensor_of(DTYPE_F32, SHAPE(6, 8), VALUES(3, 5)))), 1);
    text_release(&chain);
    text_release(&turns);
}

static void random_numbers_depend_only_on_the_seed_and_the_index(void **state) {
    (void)state;
    const DLTensor *x = FILLED(DTYPE_F32, SHAPE(300, 200), 0);
    const double *first = values_of(EVALUATE("y = rand_like(x, seed=s)", T(x), wick_int(7)));
    // On every device they are SplitMix64's, keyed by the seed, then the operator, then the
    // position.
    uint64_t key = 7;
    for (int level = 0; level < 2; level++) key = next_random(&(uint64_t){key});
    for (int i = 0; i < 100; i++)
        assert_true(first[i] == (double)(next_random(&key) >> 40) * 0x1p-24);
    assert_array(EVALUATE("y = rand_like(x, seed=s)",
                          T(view_of(x, 0, SHAPE(300, 200), STRIDES(1, 300))), wick_int(7)),
                 first);
    assert_true(values_of(EVALUATE("y = rand_like(x, seed=s)", T(x), wick_int(8)))[0] != first[0]);
    const double *moments =
        values_of(EVALUATE("u = rand_like(x); n = randn_like(x); y = stack([u.mean(), u.var(), "
                           "n.mean(), n.var(), (u * n).mean()])",
                           T(x)));
    const double expected[] = {0.5, 1 / 12.0, 0, 1, 0};
    for (int i = 0; i < 5; i++) assert_float_equal(moments[i], expected[i], 0.02);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(work_around_one_reduction_is_one_launch),
        TEST(a_view_launches_nothing),
        TEST(new_sizes_compile_nothing),
        TEST(rows_and_columns_of_every_size),
        TEST(rows_of_a_transposed_operand),
        TEST(a_piece_of_a_cat_with_nothing_to_reduce),
        TEST(a_chain_of_norms_is_not_computed_again_at_each_stage),
        TEST(a_long_chain_of_stencils_is_cut_up),
        TEST(long_graphs_are_cut_up),
        TEST(random_numbers_depend_only_on_the_seed_and_the_index),
    };
    return RUN_ON_DEVICE(NULL, tests);
}

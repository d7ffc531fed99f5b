#include "runtime/api/harness.h"

#include <math.h>

static DLTensor *list_of(size_t count, dtype type, double value) {
    DLTensor *list = harness_alloc(count, sizeof *list);
    for (size_t i = 0; i < count; i++)
        list[i] =
            *FILLED(type, i % 2 ? SHAPE(1 + (int64_t)i * 37) : SHAPE(3, 1 + (int64_t)i), value);
    return list;
}

static void a_new_rate_or_one_more_tensor_compiles_nothing(void **state) {
    (void)state;
    const DLTensor *p = list_of(201, DTYPE_F32, 0), *g = list_of(201, DTYPE_F32, 1);
    wick_function *sgd = function_of("p -= lr * g");
    for (int step = 1; step <= 4; step++) {
        const size_t count = step < 4 ? 200 : 201;
        assert_ok(
            wick_call(sgd,
                      ARGS(wick_tensors(p, count), step % 2 ? wick_int(step) : wick_float(step),
                           wick_tensors(g, count)),
                      NULL));
    }
    assert_int_equal(new_compiles(), 1);
    assert_int_equal(new_launches(), 4);
    for (int i = 0; i < 201; i++) assert_values(&p[i], i < 200 ? -10 : -4);
}

static void each_layout_class_is_one_launch(void **state) {
    (void)state;
    DLTensor *x = list_of(40, DTYPE_F32, 1);
    for (int i = 0; i < 40; i += 4) x[i] = *FILLED(DTYPE_F16, SHAPE(50 + i), 1);
    x[7] = *view_of(FILLED(DTYPE_F32, SHAPE(8, 20), 1), 0, SHAPE(8, 12), STRIDES(20, 1));
    x[9] = *FILLED(DTYPE_F32, SHAPE(1), 1);
    x[11] = *FILLED(DTYPE_F32, NO_AXES, 1);
    x[13] = *view_of(FILLED(DTYPE_F32, SHAPE(101), 1), 1, SHAPE(100), NULL);
    assert_ok(CALL("x += 2", wick_tensors(x, 40)));
    assert_int_equal(new_launches(), 3);
    for (int i = 0; i < 40; i++) assert_values(&x[i], 3);
}

static void scalars_may_be_per_position_or_on_the_device(void **state) {
    (void)state;
    const DLTensor *x = list_of(30, DTYPE_F32, 0), *rate = FILLED(DTYPE_F64, NO_AXES, 0.5);
    wick_function *add = function_of("x += 2 ** step * rate + x.numel() * shared");
    wick_scalar steps[30];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 30; i++) steps[i] = wick_float(floor(i / 3.0) + round).scalar;
        assert_ok(wick_call(
            add, ARGS(wick_tensors(x, 30), wick_scalars(steps, 30), T(rate), wick_int(round)),
            NULL));
        assert_ok(CALL("rate *= 2", T(rate)));
    }
    for (int i = 0; i < 30; i++)
        assert_values(&x[i], 2.5 * (1 << i / 3) + (double)length_of(&x[i]));
}

static void a_device_flag_skips_the_updates(void **state) {
    (void)state;
    const DLTensor *x = list_of(5, DTYPE_BF16, 1), *step = FILLED(DTYPE_I64, NO_AXES, 0);
    wick_function *update = function_of("skip_if(found_inf); step += 1; x += step");
    const double flags[] = {0, 1, 0};
    for (int i = 0; i < 3; i++)
        assert_ok(wick_call(
            update, ARGS(T(FILLED(DTYPE_F32, SHAPE(1), flags[i])), T(step), wick_tensors(x, 5)),
            NULL));
    assert_values(step, 2);
    for (int i = 0; i < 5; i++) assert_values(&x[i], 4);
}

static void a_shared_tensor_changes_after_every_position_has_read_it(void **state) {
    (void)state;
    const DLTensor p[] = {*FILLED(DTYPE_F32, SHAPE(0, 3), 0), *FILLED(DTYPE_F32, SHAPE(3, 3), 0),
                          *FILLED(DTYPE_F32, SHAPE(8, 8), 0)};
    const DLTensor *s = FILLED(DTYPE_F32, NO_AXES, 1);
    assert_ok(CALL("s += 1; p += s + p.sum(0) + p.sum(1, keepdim=True); s.zero_()", T(s),
                   wick_tensors(p, 3)));
    assert_values(&p[1], 2);
    assert_values(&p[2], 2);
    assert_values(s, 0);
}

static void a_total_has_the_widest_dtype_of_its_list(void **state) {
    (void)state;
    const DLTensor integers[] = {*VECTOR(DTYPE_I8, 1), *VECTOR(DTYPE_I64, 1000)},
                   floats[] = {*VECTOR(DTYPE_F16, 1), *VECTOR(DTYPE_F32, 1e5)};
    assert_values(EVALUATE("y = total_max(x)", wick_tensors(integers, 2)), 1000);
    assert_values(EVALUATE("y = total(x)", wick_tensors(floats, 2)), 100001);
}

static void clipped_sgd_is_two_launches(void **state) {
    (void)state;
    // Together, 2^20 elements.
    const int64_t lengths[] = {1, 0, 7, 1000, 700001, 347567};
    DLTensor p[6], g[6];
    for (int i = 0; i < 6; i++)
        p[i] = *FILLED(DTYPE_F32, SHAPE(lengths[i]), 1),
        g[i] = *FILLED(DTYPE_F32, SHAPE(lengths[i]), 2);
    const DLTensor *norm = FILLED(DTYPE_F32, NO_AXES, 0);
    wick_function *sgd =
        function_of("norm = total(g * g).sqrt(); p -= lr * g / norm.clamp(min=1.0); return norm");
    for (int step = 0; step < 3; step++)
        assert_ok(wick_call(
            sgd, ARGS(wick_tensors(g, 6), wick_tensors(p, 6), wick_float(256), T(norm)), NULL));
    assert_int_equal(new_launches(), 3 * 2);
    assert_values(norm, 2048);
    for (int i = 0; i < 6; i++) assert_values(&p[i], 0.25);
}

static void totals_span_dtypes(void **state) {
    (void)state;
    const DLTensor x[] = {*VECTOR(DTYPE_F64, 1, 5 + 0x1p-40), *VECTOR(DTYPE_BF16, -3, 2),
                          *FILLED(DTYPE_F32, SHAPE(0), 0)};
    const wick_results *all = results_of(
        function_of("return total(x), total_max(x), total_min(x), total_mean(x), total_norm(x, 1)"),
        ARGS(wick_tensors(x, 3)));
    const double expected[] = {5 + 0x1p-40, 5 + 0x1p-40, -3, 1.25 + 0x1p-42, 11 + 0x1p-40};
    for (int i = 0; i < 5; i++) assert_values(wick_results_get(all, i).tensors, expected[i]);
    const DLTensor mixed[] = {x[0], *VECTOR(DTYPE_I32, 1)};
    assert_fails(CALL("x *= total(x)", wick_tensors(mixed, 2)), WICK_INVALID,
                 "cannot share a total");
}

static void a_norm_for_each_tensor(void **state) {
    (void)state;
    const int64_t sides[] = {2, 16, 64, 512};
    DLTensor x[4];
    for (int i = 0; i < 4; i++) x[i] = *FILLED(DTYPE_F32, SHAPE(sides[i], sides[i]), 3);
    const DLTensor *norms = EVALUATE("y = norm(x)", wick_tensors(x, 4));
    assert_int_equal(new_launches(), 1);
    assert_ok(CALL("x /= norm(x)", wick_tensors(x, 4)));
    assert_int_equal(new_launches(), 2);
    for (int i = 0; i < 4; i++) {
        assert_values(&norms[i], 3.0 * (double)sides[i]);
        assert_values(&x[i], 1 / (double)sides[i]);
    }
}

// Stands for three more ranks with the same data.
static wick_status quadruple_sums(void *calls, wick_reduction reduction, const DLTensor *values,
                                  wick_stream stream) {
    assert_int_equal(reduction, WICK_SUM);
    ++*(int *)calls;
    return wick_call(function_of("x *= 4"), ARGS(T(values)), stream);
}

static wick_status refuse(void *context, wick_reduction reduction, const DLTensor *values,
                          wick_stream stream) {
    (void)context, (void)reduction, (void)values, (void)stream;
    return WICK_IO;
}

static void reductions_can_be_combined_across_ranks(void **state) {
    (void)state;
    const DLTensor x[] = {*VECTOR(DTYPE_F32, 3, 4), *VECTOR(DTYPE_F32, 12)};
    const char *formula = "return norm(x), total_norm(x), total_mean(x * 3)";
    int calls = 0;
    const wick_results *all = results_of(
        function_with(formula, &(wick_options){quadruple_sums, &calls}), ARGS(wick_tensors(x, 2)));
    assert_int_equal(calls, 4);
    assert_values(&wick_results_get(all, 0).tensors[0], 10);
    assert_values(&wick_results_get(all, 0).tensors[1], 24);
    assert_values(wick_results_get(all, 1).tensors, 26);
    assert_values(wick_results_get(all, 2).tensors, 19);
    assert_fails(wick_call(function_with("x /= total(x)", &(wick_options){refuse, NULL}),
                           ARGS(wick_tensors(x, 2)), NULL),
                 WICK_IO, "the combiner");
    assert_values(&x[0], 3, 4);
}

static void a_binding_follows_its_arguments(void **state) {
    (void)state;
    const DLTensor *a = list_of(60, DTYPE_F32, 0), *b = list_of(60, DTYPE_F32, 10),
                   *other = FILLED(DTYPE_F64, SHAPE(3), 20);
    wick_binding *binding;
    assert_ok(wick_bind(function_of("x += s"), ARGS(wick_tensors(a, 60), wick_float(1)), &binding));
    assert_int_equal(new_launches(), 0);
    assert_ok(wick_run(binding, NULL, 0, NULL));
    assert_ok(wick_run(binding, ARGS(wick_tensors(b, 60), wick_float(2)), NULL));
    assert_ok(wick_run(binding, NULL, 0, NULL));
    assert_ok(wick_run(binding, ARGS(T(other), wick_float(3)), NULL));
    assert_fails(wick_run(binding, ARGS(T(other), wick_none()), NULL), WICK_INVALID, "None");
    assert_fails(wick_run(binding, NULL, 0, NULL), WICK_INVALID, "cannot be repeated");
    wick_binding_destroy(binding);
    for (int i = 0; i < 60; i++) {
        assert_values(&a[i], 1);
        assert_values(&b[i], 14);
    }
    assert_values(other, 23);
}

static void a_bad_position_is_named_and_nothing_is_written(void **state) {
    (void)state;
    const DLTensor *x = list_of(4, DTYPE_F32, 1);
    DLTensor *y = list_of(4, DTYPE_F32, 1);
    y[3] = *FILLED(DTYPE_F32, SHAPE(5), 1);
    assert_fails(CALL("x += y", wick_tensors(x, 4), wick_tensors(y, 4)), WICK_INVALID,
                 "position 3: line 1: add_: the shapes [112] and [5]");
    assert_fails(CALL("x += y", wick_tensors(x, 4), wick_tensors(y, 3)), WICK_INVALID,
                 "'y' is a list of 3, but 'x' is a list of 4");
    assert_fails(CALL("x += y.sum()", T(&x[0]), wick_tensors(y, 4)), WICK_INVALID,
                 "'x' differs by position");
    assert_values(&x[0], 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_new_rate_or_one_more_tensor_compiles_nothing),
        TEST(each_layout_class_is_one_launch),
        TEST(scalars_may_be_per_position_or_on_the_device),
        TEST(a_device_flag_skips_the_updates),
        TEST(clipped_sgd_is_two_launches),
        TEST(totals_span_dtypes),
        TEST(a_shared_tensor_changes_after_every_position_has_read_it),
        TEST(a_total_has_the_widest_dtype_of_its_list),
        TEST(a_norm_for_each_tensor),
        TEST(reductions_can_be_combined_across_ranks),
        TEST(a_binding_follows_its_arguments),
        TEST(a_bad_position_is_named_and_nothing_is_written),
    };
    return RUN_ON_DEVICE(NULL, tests);
}

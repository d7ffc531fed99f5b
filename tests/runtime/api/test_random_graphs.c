// Seeded random graphs, shapes and strides. The reference is always the CPU's interpreter.
#include "runtime/api/generator.h"
#include "tools/measure/unfused.h"

#include <stdio.h>
#include <stdlib.h>

static wick_device *tested, *reference;

static uint64_t usual_count(void) {
    device = tested;
    return device_compiles() ? 30 : 600;
}

static void expect_same(const random_case *of, size_t result, const DLTensor *got,
                        const DLTensor *wanted) {
    const double *a = values_of(got), *b = values_of(wanted);
    assert_int_equal(length_of(got), length_of(wanted));
    for (int64_t i = 0; i < length_of(got); i++)
        if (a[i] != b[i] && (a[i] == a[i] || b[i] == b[i]))
            fail_msg("seed %d, result %zu, element %d: %.17g, not %.17g\n%s", (int)of->seed, result,
                     (int)i, a[i], b[i], of->formula);
}

// Each operator alone involves next to none of the fuser's decisions.
static void check_against_single_operators(const random_case *of) {
    device = reference;
    wick_graph *graph;
    unfused *steps;
    assert_ok(wick_graph_parse(of->formula, strlen(of->formula), &graph));
    assert_ok(unfused_create(graph, reference, random_case_inputs(of), &steps));
    device = tested;
    const wick_results *fused =
        results_of(function_of(of->formula), random_case_inputs(of), CASE_INPUTS);
    for (size_t i = 0; i < graph->result_count; i++)
        expect_same(of, i, wick_results_get(fused, i).tensors, unfused_result(steps, i));
    unfused_destroy(steps);
    wick_graph_destroy(graph);
}

static void fused_equals_one_operator_at_a_time(void **state) {
    const uint64_t count = random_case_count(usual_count());
    for (uint64_t seed = 0; seed < count; seed++, harness_free(state)) {
        device = reference;
        const random_case made = random_case_of(seed, true);
        check_against_single_operators(&made);
    }
}

// Random shapes seldom have so many rows that a GPU takes partial sums of their columns.
static void so_do_sums_of_both_rows_and_columns(void **state) {
    static const char *const formulas[] = {
        "d = a - (a * b).sum(1, keepdim=True); return d, d.sum(0), (a * c).sum(0)",
        "d = a - b.amax(1, True); return d.reshape(11, 100, 24).permute(0, 2, 1).sum((0, 2))",
        "d = cat([a[:500], b[500:]]); return d.sum(1), d.sum(0), c.sum(0)",
        "d = (a + b).flip(0, 1); return (d * c.sum(0)).sum(1), d.sum(0)",
        "d = a.cumsum(1) + b; return d.sum(1), (d * c).sum(0)",
    };
    const size_t count =
        min_i64(2 * COUNT_OF(formulas), (int64_t)random_case_count(usual_count()) / 10);
    for (size_t i = 0; i < count; i++, harness_free(state)) {
        random_case made = {.seed = i};
        snprintf(made.formula, sizeof made.formula, "first = (a, b, c); %s", formulas[i / 2]);
        for (int input = 0; input < CASE_INPUTS; input++) {
            __auto_type each = &made.inputs[input];
            each->dtype = DTYPE_F32;
            each->shape = SHAPE(1100, 24);
            each->room = shape_length(&each->shape);
            memcpy(each->strides, i % 2 ? STRIDES(1, 1100) : STRIDES(24, 1), 2 * sizeof(int64_t));
        }
        check_against_single_operators(&made);
    }
}

// A step that is always refused would be thrown away without a word.
static void every_step_is_taken(void **state) {
    (void)state;
    device = reference;
    const char *refused = random_step_that_never_fits();
    if (refused) fail_msg("no case can have %s", refused);
}

// On the CPU that is between tiers and thread counts, and on a GPU between addresses.
static void the_same_call_gives_the_same_bits(void **state) {
    const bool on_cpu = wick_device_dlpack(tested).device_type == kDLCPU;
    const uint64_t count = random_case_count(usual_count()) / 2;
    for (uint64_t seed = 0; seed < count; seed++, harness_free(state)) {
        device = on_cpu ? reference : tested;
        random_case made = random_case_of(seed + 1000000, false);
        wick_set_thread_count(1);
        const wick_results *first =
            results_of(function_of(made.formula), random_case_inputs(&made), CASE_INPUTS);
        device = tested;
        wick_set_thread_count(3);
        wick_arg moved[CASE_INPUTS];
        const wick_arg *args = random_case_inputs(&made);
        for (int i = 0; i < CASE_INPUTS; i++) {
            const DLTensor *room = FILLED(made.inputs[i].dtype, SHAPE(made.inputs[i].room + 1), 0);
            moved[i] = T(view_of(room, 1, made.inputs[i].shape, made.inputs[i].strides));
            const size_t size = dtypes[made.inputs[i].dtype].size,
                         bytes = made.inputs[i].room * size;
            void *host = harness_alloc(bytes, 1);
            assert_ok(wick_download(device, host,
                                    (char *)args[i].tensors->data + args[i].tensors->byte_offset,
                                    bytes, NULL));
            assert_ok(wick_upload(device, (char *)room->data + size, host, bytes, NULL));
        }
        const wick_results *second = results_of(function_of(made.formula), moved, CASE_INPUTS);
        for (size_t i = 0; i < 3; i++)
            expect_same(&made, i, wick_results_get(second, i).tensors,
                        wick_results_get(first, i).tensors);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_step_is_taken), TEST(fused_equals_one_operator_at_a_time),
        TEST(so_do_sums_of_both_rows_and_columns), TEST(the_same_call_gives_the_same_bits)};
    if (!harness_open(NULL)) return EXIT_SKIPPED;
    tested = device;
    const char *tier = getenv("WICK_CPU_TIER");
    char *saved = strdup(tier ? tier : "auto");
    setenv("WICK_CPU_TIER", "interpret", 1);
    const bool has_reference = saved && wick_device_open("cpu", &reference) == WICK_OK &&
                               setenv("WICK_CPU_TIER", saved, 1) == 0;
    free(saved);
    const int result = has_reference ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
    wick_device_close(reference);
    device = tested;
    return harness_close(result);
}

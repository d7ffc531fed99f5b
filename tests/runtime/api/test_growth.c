// Long chains and wide fans: their answers, and that planning them and their plans grow with the
// graph. The numbers are integers, so that any way of fusing gives the same.
#include "runtime/api/function.h"
#include "runtime/api/harness.h"
#include "support/base/text.h"

#include <stdio.h>

enum { SIDE = 12, TENSOR_BYTES = SIDE * SIDE * 8 };

#define ROLL(v, by) "cat([" v "[" by ":], " v "[:" by "]])"
#define ROLL_ACROSS(v, by) "cat([" v "[:, " by ":], " v "[:, :" by "]], 1)"

// Each makes a new `y` and perhaps `w`, of the same shape as they and `x` had. `k` is from 1 to 11.
static const char *const steps[] = {
    "y = (y.gather(0, y & 7) + y * 3) & 1023",
    "y = x.gather(1, y & 7) + k",
    "y = (y.t().gather(0, x & 7) + y) & 1023",
    "y = (y * 5 + x) & 1023; w = w + y.gather(0, (x + k) & 7)",
    "y = (y + (y - y.amax(1, keepdim=True)).gather(1, x[:, :1] & 7)) & 1023",
    "y = (" ROLL("y", "1") " + " ROLL_ACROSS("y", "1") " * 3) & 1023",
    "y = (" ROLL("y", "1") " + " ROLL("y", "-1") " + " ROLL_ACROSS("y", "1") " + " ROLL_ACROSS(
        "y", "-1") " - y) & 1023",
    "z = (y + " ROLL("y", "1") " + " ROLL("y", "-1") " - w) & 1023; w = y; y = z",
    "p = constant_pad_nd(y, [1, 1, 1, 1]); y = (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:]) & 1023",
    "y = (y + constant_pad_nd(y, [k, -k])) & 1023",
    "y = " ROLL("y", "k"),
    "y = " ROLL("y", "1") "; y = " ROLL_ACROSS("y", "1"),
    "y = " ROLL("y", "5") ".t() + 1",
    "y = y + " ROLL("x", "k") " * k",
    "y = select_scatter(y, x[k] * k, 0, k)",
    "y = select_scatter(y, (y[k - 1] + y[k]) & 1023, 0, k)",
    "y = slice_scatter(y, (y[2:] + y[:-2]) & 1023, 0, 1, -1)",
    "a, b = y.chunk(2); y = stack([a + b, a - b], 1).reshape(12, 12) & 1023",
    "y = (y + y.t() * 2) & 1023",
    "y = y.reshape(9, 16).t().reshape(8, 18).t().reshape(12, 12) + 1",
    "y = (y.reshape(36, 4) - y.reshape(36, 4).amax(1, keepdim=True)).reshape(12, 12).t() & 1023",
    "y = (y + y.sum(k % 2, keepdim=True) * x) & 1023",
    "y = ((x * (x * y[:1]).sum(1, keepdim=True)).sum(0, keepdim=True) & 1023).expand(12, 12)",
    "y = (y * 5 + x) & 1023; w = w + y[:k].sum()",
    "y = (y + total(y)) & 1023",
    "y = cat([y[1:], y.sum(0, keepdim=True) & 1023])",
    "y = y + 0; y += y[0] * k; y &= 1023",
    "y = (y[y[0] & 7] + y.flip(k % 2)) & 1023",
    "y = y.index_add(0, x[k] & 7, y * x) & 1023",
    "y = y.scatter_add(k % 2, y & 7, x + y) & 1023",
    "y = x.index_copy(1, y[k] & 7, y + k) & 1023",
    "y = y.cumsum(k % 2) & 1023",
    "y = (y.flip(1).cumsum(1).flip(1) + y.cummax(1)[0]) & 1023",
};

static void print_chain(text *out, const int *chosen, int first, int count) {
    text_print(out, "first = (x, y, w)\n");
    for (int i = first; i < first + count; i++)
        text_print(out, "k = %d; %s\n", i % (SIDE - 1) + 1, steps[chosen[i]]);
    text_print(out, "return y + 0, w + 0");
}

static const DLTensor *sample(uint64_t seed) {
    return small_integers(DTYPE_I64, SHAPE(SIDE, SIDE), seed);
}

static void run_chain(const int *chosen, int first, int count, const DLTensor **tensors) {
    text formula = {0};
    print_chain(&formula, chosen, first, count);
    const wick_results *made =
        results_of(function_of(formula.data), ARGS(T(tensors[0]), T(tensors[1]), T(tensors[2])));
    text_release(&formula);
    for (int i = 0; i < 2; i++) tensors[1 + i] = wick_results_get(made, i).tensors;
}

static void check_against_single_steps(const int *chosen, int count) {
    const DLTensor *fused[] = {sample(1), sample(2), sample(3)};
    const DLTensor *stepped[] = {fused[0], fused[1], fused[2]};
    run_chain(chosen, 0, count, fused);
    for (int i = 0; i < count; i++) run_chain(chosen, i, 1, stepped);
    for (int i = 1; i < 3; i++) assert_array(fused[i], values_of(stepped[i]));
}

static int *repeated(int step, int count) {
    int *chosen = harness_alloc(count, sizeof *chosen);
    for (int i = 0; i < count; i++) chosen[i] = step;
    return chosen;
}

static void chains_give_what_their_steps_do(void **state) {
    for (int step = 0; step < (int)COUNT_OF(steps); step++, harness_free(state))
        check_against_single_steps(repeated(step, 70), 70);
}

static void so_do_mixed_chains(void **state) {
    for (uint64_t seed = 0; seed < 20; seed++, harness_free(state)) {
        int chosen[50];
        uint64_t random = seed;
        for (size_t i = 0; i < COUNT_OF(chosen); i++)
            chosen[i] = i && next_random(&random) % 3
                            ? chosen[i - 1]
                            : (int)(next_random(&random) % COUNT_OF(steps));
        check_against_single_steps(chosen, COUNT_OF(chosen));
    }
}

typedef struct cost {
    size_t visits, instructions;
    int64_t temporary_bytes;
} cost;

// All its inputs have one shape. It releases the formula.
static cost cost_of(text *formula, shape size) {
    wick_function *function = function_of(formula->data);
    text_release(formula);
    const size_t inputs = function->callee.graph->input_count,
                 count = argument_count(function->callee.graph);
    wick_arg *args = harness_alloc(count, sizeof *args);
    wick_layout *results = harness_alloc(count, sizeof *results);
    for (size_t i = 0; i < inputs; i++) args[i] = T(FILLED(DTYPE_I64, size, 0));
    assert_ok(wick_infer(function, args, inputs, 0, results));
    for (size_t i = inputs; i < count; i++) {
        shape of_result = {.rank = results[i - inputs].ndim};
        memcpy(of_result.size, results[i - inputs].shape, sizeof of_result.size);
        args[i] = T(FILLED(DTYPE_I64, of_result, 0));
    }
    binding *bound;
    assert_ok(function_bind(function, BINDING_OUTLINE, args, count, &bound));
    const plan *made = bound->plans[0];
    cost found = {.visits = made->visits, .temporary_bytes = made->temporary_bytes};
    for (size_t i = 0; i < made->task_count; i++)
        found.instructions += made->tasks[i].code->instruction_count;
    binding_destroy(bound);
    return found;
}

// A square would grow 25 times. A short graph may fit one kernel, and so need fewer attempts.
enum {
    SHORT = 100,
    TIMES = 5,
    MOST_GROWTH = 12,
    MOST_VISITS_A_STEP = 8000,
    MOST_CODE_A_STEP = 1000
};

static void check_growth(const char *step, cost small, cost large) {
    if (large.visits > MOST_GROWTH * small.visits ||
        large.instructions > MOST_GROWTH * small.instructions ||
        small.visits > SHORT * MOST_VISITS_A_STEP || small.instructions > SHORT * MOST_CODE_A_STEP)
        fail_msg("%s: from %zu visits to %zu, and from %zu instructions to %zu", step, small.visits,
                 large.visits, small.instructions, large.instructions);
}

static cost cost_of_chain(int step, int count) {
    text formula = {0};
    print_chain(&formula, repeated(step, count), 0, count);
    return cost_of(&formula, SHAPE(SIDE, SIDE));
}

static void a_chains_plan_follows_its_length_and_its_memory_does_not(void **state) {
    for (int step = 0; step < (int)COUNT_OF(steps); step++, harness_free(state)) {
        const cost large = cost_of_chain(step, TIMES * SHORT);
        check_growth(steps[step], cost_of_chain(step, SHORT), large);
        if (large.temporary_bytes > 64 * TENSOR_BYTES)
            fail_msg("%s: %d bytes of temporaries", steps[step], (int)large.temporary_bytes);
    }
}

// Each has a line for each branch, in which # is its number and @ the one before. If there is an
// item, the formula ends with one for each branch, between the last two texts.
static const struct fan {
    const char *line, *item, *open, *close;
} fans[] = {
    {"y# = y@ + " ROLL("x", "#"), "y#[:1]", "return cat([", "])"},
    {"y# = y@ * 3 + x", "y#[:#] * 2", "return ", ""},
    {"y# = y@ * 3 + x[#]", "y#", "return stack([", "]) + 1"},
    {"y# = y@[1:]", "y#[:8]", "return 0 + cat([", "])"},
    {"y# = x[:# + 4].sum()", "y#", "return x[:3] + stack([", "]).sum()"},
    {"y# = x * 3", ROLL("y#", "#"), "return ", ""},
    {"y# = x * #", "y#", "z = cat([", "]); return z[::600, None] + z[::600]"},
    {.line = "y#.copy_(" ROLL("y#", "1") ")"},
    {.line = "y#.add_(y#[0] * 2)"},
    {.line = "y@.add_(" ROLL("y#", "1") ")"},
    {.line = "y#.add_(y#.gather(0, x))"},
    {.line = "y# = x[#]; x += y#"},
    {"y# = y@ + x.index_add(0, x, x * #)", "y#[:1]", "return cat([", "])"},
    {.line = "y#.index_add_(0, x[:9], y@[:9])"},
};

static void print_numbered(text *out, const char *pattern, int number) {
    for (const char *at = pattern; *at; at++) {
        if (*at == '#' || *at == '@')
            text_print(out, "%d", number - (*at == '@'));
        else
            text_append(out, at, 1);
    }
}

static cost cost_of_fan(const struct fan *of, int count) {
    text formula = {0};
    for (int i = 1; i <= count; i++) {
        print_numbered(&formula, of->line, i);
        text_print(&formula, "\n");
    }
    for (int i = 1; i <= count && of->item; i++) {
        text_print(&formula, "%s", i == 1 ? of->open : ", ");
        print_numbered(&formula, of->item, i);
    }
    if (of->item) text_print(&formula, "%s", of->close);
    return cost_of(&formula, SHAPE(600));
}

static void a_fans_plan_follows_its_width(void **state) {
    for (const struct fan *each = fans; each < fans + COUNT_OF(fans); each++, harness_free(state))
        check_growth(each->line, cost_of_fan(each, SHORT), cost_of_fan(each, TIMES * SHORT));
}

// Any link may be where a kernel is full, and the last vector of each has lanes to spare.
static void a_chain_of_gathers_is_never_cut_at_an_address(void **state) {
    for (int extra = 0; extra < 12; extra++, harness_free(state)) {
        text formula = {0};
        text_print(&formula, "y = x\n");
        for (int i = 0; i < 200; i++) text_print(&formula, "y = x.gather(0, y)\n");
        for (int i = 0; i < extra; i++) text_print(&formula, "y = y ^ 8\n");
        const double flipped = extra % 2 * 8;
        assert_values(EVALUATE(formula.data, T(VECTOR(DTYPE_I64, 1, 2, 0))), flipped, 1 + flipped,
                      2 + flipped);
        text_release(&formula);
    }
}

static void two_steps_of_a_stencil_share_a_pass(void **state) {
    (void)state;
    text formula = {0};
    for (int i = 0; i < 8; i++)
        text_print(&formula, "y = " ROLL("y", "1") " + " ROLL("y", "-1") "\n");
    assert_values(EVALUATE(formula.data, T(FILLED(DTYPE_F32, SHAPE(100), 1))), 256);
    text_release(&formula);
    assert_int_equal(new_launches(), 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_chain_of_gathers_is_never_cut_at_an_address),
        TEST(two_steps_of_a_stencil_share_a_pass),
        TEST(chains_give_what_their_steps_do),
        TEST(so_do_mixed_chains),
        TEST(a_chains_plan_follows_its_length_and_its_memory_does_not),
        TEST(a_fans_plan_follows_its_width)};
    return RUN_ON_DEVICE(NULL, tests);
}

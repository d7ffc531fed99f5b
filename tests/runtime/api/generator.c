#include "runtime/api/generator.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_ELEMENTS = 200000, STEPS = 9 };

// Indices for axis D of X. They are so few that what they select is at most three times as large.
static const char keys[] = "(Y.flatten()[:3 * X.size(D)].long() % X.size(D))";

// X and Y are earlier values, D and E axes, N a size, and K those keys. Those that do not fit are
// thrown away. Nothing here raises a magnitude by more than a few times, but for the sums, which
// are few.
static const char *const exact_steps[] = {
    "X + Y",
    "X - Y",
    "X + Y",
    "(X * Y).clamp(-9, 9)",
    "maximum(X, Y)",
    "where(X > Y, X, -Y)",
    "abs(X) - 2",
    "X + arange(X.size(-1)) % 3",
    "X.double()",
    "X.clamp(-99, 99).bfloat16().float()",
    "X.long()",
    "X.transpose(D, E)",
    "X.transpose(D, E).contiguous()",
    "X.flatten(D)",
    "X.reshape(N, -1)",
    "X.reshape(-1, N)",
    "X.reshape_as(Y)",
    "X.unsqueeze(D)",
    "X.expand_as(Y)",
    "X[1:]",
    "X[..., 1:]",
    "X[..., ::2]",
    "X[:, :-1]",
    "X.select(D, -1)",
    "X.chunk(2, D)[1]",
    "cat([X, Y], D)",
    "cat([X, -X, X], D)",
    "stack([X, Y], D)",
    "X.clamp(-9, 9).sum(D)",
    "X.clamp(-9, 9).sum(D, keepdim=True)",
    "X.amax((D, E), keepdim=True)",
    "X.amin(D)",
    "X.argmax(D) % 5",
    "X - X.amax(D, keepdim=True)",
    "X + X.clamp(-9, 9).sum((D, E), keepdim=True) % 4",
    "X + X.clamp(-9, 9).sum() % 4",
    "(X.transpose(D, E) - X.transpose(D, E).amax(-1, keepdim=True)).transpose(D, E)",
    "X + (X - X.amax(D, keepdim=True)).amin(D, keepdim=True)",
    "X.flip(D)",
    "X.flip(D, E) + Y",
    "X.gather(D, X.long() % X.size(D))",
    "X.index_select(D, K[:N])",
    "X[Y.long() % X.size(0) - X.size(0)]",
    "X[X.long() % X.size(0), ..., Y.long() % X.size(-1)]",
    "X.index_add(D, K, X.clamp(-9, 9).index_select(D, K.flip(0))) % 16",
    "X.index_copy(D, K[:N], -X.index_select(D, K[-N:]))",
    "X.scatter_add(D, X.long() % X.size(D), X.clamp(-9, 9)) % 16",
    "X.scatter_reduce(D, X.long() % X.size(D), -X, 'amax')",
    "X.clamp(-9, 9).cumsum(D) % 16",
    "X.clamp(-9, 9).flip(D).cumsum(D).flip(D) % 16",
    "X.cummax(D)[0] - X",
    "X.cummin(D)[1] % 5",
    "max_pool1d(X.float(), 3, 2, 1)",
    "adaptive_max_pool2d(X.float(), [N, 3])",
    "interpolate(X.float(), N)",
    "pad(X, [1, 2], 'reflect')",
};

static const char *const rounding_steps[] = {
    "softmax(X * 0.3, D)",
    "layer_norm(X * 0.7, [X.size(-1)])",
    "gelu(X * 0.3)",
    "tanh(X * 0.1) * Y",
    "(X * 0.1).mean(D, keepdim=True)",
    "(X * 0.1).var(D)",
    "norm(X * 0.1)",
    "log1p(abs(X)) / 3",
    "sin(X) + sigmoid(Y)",
    "lerp(X * 0.1, Y * 0.3, 0.3)",
    "(X * 0.1).index_add(D, K, (X * 0.01).index_select(D, K))",
    "(X * 0.01).cumsum(D)",
    "logcumsumexp(X * 0.3, D)",
    "adaptive_avg_pool1d(X * 0.1, N)",
};

static int64_t below(uint64_t *state, int64_t limit) {
    return (int64_t)(next_random(state) % limit);
}

#define PICK(state, choices) (choices)[below(state, COUNT_OF(choices))]

static const int64_t sizes[] = {1, 2, 3, 4, 5, 6, 8, 12, 16, 17, 32, 48, 70, 128, 300};

static void choose_inputs(random_case *made, uint64_t *state) {
    static const dtype types[] = {DTYPE_F32,  DTYPE_F32, DTYPE_F32, DTYPE_F64,
                                  DTYPE_BF16, DTYPE_F16, DTYPE_I32, DTYPE_I8};
    shape full;
    do {
        full = (shape){.rank = 1 + (int)below(state, 4)};
        for (int d = 0; d < full.rank; d++) full.size[d] = PICK(state, sizes);
    } while (shape_length(&full) > MOST_ELEMENTS / 4);
    for (int i = 0; i < CASE_INPUTS; i++) {
        __auto_type input = &made->inputs[i];
        input->dtype = PICK(state, types);
        input->shape = full;
        int order[WICK_MAX_RANK] = {0};
        for (int d = 0; d < full.rank; d++) {
            if (i > 0 && below(state, 4) == 0) input->shape.size[d] = 1;
            const int64_t other = below(state, 3) == 0 ? below(state, d + 1) : d;
            order[d] = order[other];
            order[other] = d;
        }
        input->room = 1;
        for (int place = full.rank - 1; place >= 0; place--) {
            if (below(state, 8) == 0) input->room += 1 + below(state, 3);
            input->strides[order[place]] = input->room;
            input->room *= input->shape.size[order[place]];
        }
        input->offset = below(state, 4) == 0 ? below(state, 8) : 0;
    }
}

const wick_arg *random_case_inputs(const random_case *of) {
    wick_arg *args = harness_alloc(CASE_INPUTS, sizeof *args);
    for (int i = 0; i < CASE_INPUTS; i++) {
        const __auto_type input = &of->inputs[i];
        const DLTensor *base = small_integers(input->dtype, SHAPE(input->room + input->offset),
                                              of->seed * CASE_INPUTS + i);
        args[i] = T(view_of(base, input->offset, input->shape, input->strides));
    }
    return args;
}

static void append(char *formula, const char *format, int number) {
    const size_t length = strlen(formula);
    snprintf(formula + length, sizeof((random_case *)0)->formula - length, format, number);
}

typedef struct choices {
    int x, y, d, e, n;
} choices;

static void append_filled(char *formula, const char *step, const choices *of) {
    for (; *step; step++) {
        if (*step == 'K')
            append_filled(formula, keys, of);
        else if (*step == 'X' || *step == 'Y')
            append(formula, "v%d", *step == 'X' ? of->x : of->y);
        else if (*step == 'D' || *step == 'E' || *step == 'N')
            append(formula, "%d", *step == 'D' ? of->d : *step == 'E' ? of->e : of->n);
        else
            append(formula, "%c", *step);
    }
}

static void append_step(char *formula, const char *step, int count, uint64_t *state) {
    choices chosen = {.x = count - 1 - (int)below(state, count < 3 ? count : 3)};
    chosen.y = (int)below(state, count);
    chosen.d = (int)below(state, 5) - 2;
    chosen.e = (int)below(state, 4) - 1;
    chosen.n = (int)PICK(state, sizes);
    append(formula, "v%d = ", count);
    append_filled(formula, step, &chosen);
    append(formula, "%c", '\n');
}

static bool fits(const char *formula, const wick_arg *args) {
    wick_layout layout;
    if (wick_infer(function_of(formula), args, CASE_INPUTS, 0, &layout) != WICK_OK) return false;
    int64_t length = 1;
    for (int d = 0; d < layout.ndim; d++) length *= layout.shape[d];
    return length > 0 && length <= MOST_ELEMENTS;
}

static random_case case_with_no_steps(uint64_t *state) {
    // Fused and unfused round narrow types at different places, so the arithmetic is in wide ones.
    random_case made = {.formula = "v0 = a.float()\nv1 = b + zeros(1)\nv2 = c.int()\n",
                        .seed = *state};
    choose_inputs(&made, state);
    return made;
}

static bool ever_fits(const char *step) {
    for (uint64_t seed = 0; seed < 200; seed++) {
        uint64_t state = seed;
        random_case made = case_with_no_steps(&state);
        append_step(made.formula, step, CASE_INPUTS, &state);
        if (fits(made.formula, random_case_inputs(&made))) return true;
    }
    return false;
}

const char *random_step_that_never_fits(void) {
    for (size_t i = 0; i < COUNT_OF(exact_steps); i++)
        if (!ever_fits(exact_steps[i])) return exact_steps[i];
    for (size_t i = 0; i < COUNT_OF(rounding_steps); i++)
        if (!ever_fits(rounding_steps[i])) return rounding_steps[i];
    return NULL;
}

random_case random_case_of(uint64_t seed, bool is_exact) {
    uint64_t state = seed;
    random_case made = case_with_no_steps(&state);
    const wick_arg *args = random_case_inputs(&made);
    int count = CASE_INPUTS;
    while (count < CASE_INPUTS + STEPS) {
        const size_t length = strlen(made.formula);
        append_step(made.formula,
                    is_exact || below(&state, 3) ? PICK(&state, exact_steps)
                                                 : PICK(&state, rounding_steps),
                    count, &state);
        if (fits(made.formula, args))
            count++;
        else
            made.formula[length] = '\0';
    }
    append(made.formula, "return v%d, ", count - 1);
    append(made.formula, "v%d, ", count - 2);
    append(made.formula, "v%d\n", (int)below(&state, count));
    return made;
}

bool device_compiles(void) {
    const char *tier = getenv("WICK_CPU_TIER");
    return wick_device_dlpack(device).device_type != kDLCPU || !tier ||
           strcmp(tier, "interpret") != 0;
}

uint64_t random_case_count(uint64_t usual) {
    const char *given = getenv("WICK_TEST_CASES");
    return given ? strtoull(given, NULL, 10) : usual;
}

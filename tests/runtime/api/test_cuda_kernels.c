// NVRTC compiles what the CUDA device would run, with no GPU. The device here plans as that one
// does, over the CPU's memory, and launches nothing.
#include "runtime/api/generator.h"
#include "runtime/cuda/image.h"
#include "runtime/cuda/tiling.h"
#include "support/base/text.h"
#include "support/nvidia/nvrtc.h"

#include <stdio.h>
#include <stdlib.h>

static int sm_arch = 90, compiled;

static wick_status compile_only(wick_device *own, kernel *fresh) {
    (void)own;
    void *image;
    TRY(cuda_image(fresh, sm_arch, false, &image));
    compiled += memcmp(image, "\177ELF", 4) == 0;
    free(image);
    return WICK_OK;
}

static void keep(kernel *loaded) {
    (void)loaded;
}

static void bind(const char *formula, const wick_arg *inputs, size_t count) {
    const int before = compiled;
    results_of(function_of(formula), inputs, count);
    assert_true(compiled > before);
}

static wick_status launch_nothing(wick_device *own, const launch *ready, wick_stream stream) {
    (void)own, (void)ready, (void)stream;
    return WICK_OK;
}

static void every_primitive_and_dtype(void **state) {
    (void)state;
    static const char floats[] =
        "return exp(x) + exp2(x) + expm1(x) + log(x) + log2(x) + log10(x) + log1p(x) + sin(x) + "
        "cos(x) + tan(x) + asin(x) + acos(x) + atan(x),"
        " atan2(x, y) + sinh(x) + cosh(x) + tanh(x) + asinh(x) + acosh(x) + atanh(x) + erf(x) + "
        "erfc(x) + lgamma(x) + hypot(x, y),"
        " x // y + x ** y + x ** s + rsqrt(x) + sqrt(y) + ceil(x) + trunc(x) + round(y) + lerp(x, "
        "y, s) + x.clamp(y, s) + (x <= y),"
        " (-x).half() + y.bfloat16() + x.int() + y.long() + x.double() + (x * y).float()";
    static const char integers[] =
        "return x // y + x ** y - (x << y) * (x >> y), (-x & y | x ^ y).clamp(y, s) + (x <= y), "
        "x.float() + y.double() + x.long() + y.int()";
    for (dtype type = DTYPE_U8; type <= DTYPE_F64; type++) {
        if (dtype_is_float8(type)) continue;
        const DLTensor *x = FILLED(type, SHAPE(8), 1);
        // Turing lacks the instructions for halves that later GPUs have.
        sm_arch = type == DTYPE_F16 ? 75 : 90;
        bind(dtypes[type].kind == WICK_FLOAT ? floats : integers, ARGS(T(x), T(x), wick_int(2)));
    }
}

// Ada was the first to convert to float8 in hardware.
static void float8_and_bit_casts(void **state) {
    (void)state;
    const int architectures[] = {80, 89};
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        const DLTensor *x = FILLED(i ? DTYPE_E4M3 : DTYPE_E5M2, SHAPE(64), 1);
        sm_arch = architectures[i];
        bind(
            "y = x.float(); a = (y / y.amax()).to(torch.float8_e4m3fn); b = "
            "y.to(torch.float8_e5m2);"
            "return a, b, a.float() + b.float(), y.view(torch.int32), y.double().view(torch.int64)",
            ARGS(T(x)));
    }
    sm_arch = 90;
}

static void every_schedule(void **state) {
    (void)state;
    const shape shapes[] = {SHAPE(7, 49), SHAPE(6, 4096), SHAPE(2, 100000), SHAPE(20000, 16),
                            SHAPE(20, 9000)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const DLTensor list[] = {*FILLED(DTYPE_BF16, shapes[i], 1),
                                 *FILLED(DTYPE_F64, shapes[i], 1)};
        bind("return softmax(x, 1), x.amax(0), x.prod(1), log_softmax(x, 0), x + x[0]",
             ARGS(T(&list[i % 2])));
    }
    const DLTensor list[] = {*FILLED(DTYPE_BF16, SHAPE(100), 1),
                             *FILLED(DTYPE_F32, SHAPE(3, 5), 1)};
    bind("x /= total_norm(x) + norm(x) + total_max(x.int()) + rand_like(x)",
         ARGS(wick_tensors(list, 2)));
}

static void gathers_and_dropout(void **state) {
    (void)state;
    const DLTensor *x = FILLED(DTYPE_BF16, SHAPE(6, 331), 1);
    bind("return gather(log_softmax(x, 1), 1, i), native_dropout(x, 0.1, True)[0]",
         ARGS(T(x), T(FILLED(DTYPE_I64, SHAPE(6, 1), 1))));
}

static void scans(void **state) {
    (void)state;
    const DLTensor *x = FILLED(DTYPE_BF16, SHAPE(600, 4096), 1);
    bind("return cumsum(x, 0), cumprod(x, 1), logcumsumexp(x.double(), 1), cummin(x, 0)[1]",
         ARGS(T(x)));
}

static void products(void **state) {
    (void)state;
    const DLTensor *x = FILLED(DTYPE_BF16, SHAPE(2, 1, 64), 1);
    bind("h = vecdot(softmax(x, 2), w); return vecdot(h.unsqueeze(1), w.t())",
         ARGS(T(x), T(FILLED(DTYPE_BF16, SHAPE(4096, 64), 1))));
}

static void folds_and_indexed_stores(void **state) {
    (void)state;
    const DLTensor *x = FILLED(DTYPE_BF16, SHAPE(5000, 128), 1),
                   *i = FILLED(DTYPE_I64, SHAPE(5000), 1);
    bind("y = x.index_add(0, i, x[i] * 2); return y, y.sum(0)", ARGS(T(x), T(i)));
    bind("x.index_copy_(0, i[:3], y[:3])",
         ARGS(T(x), T(i), T(FILLED(DTYPE_BF16, SHAPE(3, 128), 1))));
}

// Their blocks share one loop. NVRTC once never finished with it.
static void many_bags(void **state) {
    (void)state;
    enum { BAGS = 12 };
    text formula = {0};
    wick_arg inputs[2 * BAGS];
    for (int i = 0; i < BAGS; i++) {
        text_print(&formula, "b%d = embedding_bag(i%d, w%d, arange(0, 1000, 10)); ", i, i, i);
        inputs[2 * i] = T(FILLED(DTYPE_I64, SHAPE(1000), 1));
        inputs[2 * i + 1] = T(FILLED(DTYPE_F32, SHAPE(10, 128), 1));
    }
    text_print(&formula, "return stack([b0");
    for (int i = 1; i < BAGS; i++) text_print(&formula, ", b%d", i);
    text_print(&formula, "], 1)");
    bind(formula.data, inputs, COUNT_OF(inputs));
    text_release(&formula);
}

static void halves_that_are_both_moved_and_computed_on(void **state) {
    (void)state;
    for (dtype type = DTYPE_F16; type <= DTYPE_BF16; type++) {
        const DLTensor *x = FILLED(type, SHAPE(6, 64), 1), *y = FILLED(type, SHAPE(6, 64), 1);
        bind("y.copy_(where(x * y < 0, 0, x)); return cat([x, x * 2]), x.sum(1), x.t().clone()",
             ARGS(T(y), T(x)));
    }
}

static void tiles_and_running_sums(void **state) {
    (void)state;
    const DLTensor *x = FILLED(DTYPE_BF16, SHAPE(512, 256), 1),
                   *y = FILLED(DTYPE_F32, SHAPE(256, 512), 1);
    bind("y.copy_(y + x.t()); return x * 2", ARGS(T(y), T(x)));
    bind("h = x * y.t(); return h - h.sum(1, keepdim=True), h.sum(0)", ARGS(T(x), T(y)));
    bind("s = logsumexp(x, 1)", ARGS(T(FILLED(DTYPE_F32, SHAPE(2, 20000), 1))));
}

static void random_graphs(void **state) {
    for (uint64_t seed = 0; seed < random_case_count(25); seed++, harness_free(state)) {
        const random_case made = random_case_of(seed, false);
        results_of(function_of(made.formula), random_case_inputs(&made), CASE_INPUTS);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_primitive_and_dtype),
                                       TEST(float8_and_bit_casts),
                                       TEST(every_schedule),
                                       TEST(gathers_and_dropout),
                                       TEST(scans),
                                       TEST(products),
                                       TEST(folds_and_indexed_stores),
                                       TEST(many_bags),
                                       TEST(halves_that_are_both_moved_and_computed_on),
                                       TEST(tiles_and_running_sums),
                                       TEST(random_graphs)};
    if (nvrtc_load(NULL) != WICK_OK)
        return printf("Skipped: %s\n", wick_error_message()), EXIT_SKIPPED;
    if (!harness_open("cpu")) return 1;
    static device_operations operations;
    operations = *device->operations;
    operations.tile = cuda_tile;
    operations.load = compile_only;
    operations.unload = keep;
    operations.launch = launch_nothing;
    device->operations = &operations;
    static atomic_int_least64_t fault_word; // Or the host would read a check that never ran.
    device->fault_word = &fault_word;
    device->direct_words = CUDA_DIRECT_WORDS;
    device->inline_words = 1 << 16;
    return harness_close(cmocka_run_group_tests(tests, NULL, NULL));
}

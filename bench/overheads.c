// What a new graph costs before its first result, and what a small call costs after.
#include "runtime/bandwidth/probe.h"
#include "support/base/numbers.h"
#include "support/nvidia/driver.h"
#include "targets.h"
#include "tools/measure/timing.h"

#include <math.h>
#include <stdio.h>

enum { TRIES = 7, SMALL_LENGTH = 1024, SETS = 2 };

// The measure of one NVRTC compile: AdamW as a person would write it, four floats to a thread.
static const char plain_adamw[] =
    "extern \"C\" __global__ void run(float4 *p, float4 *m, const float4 *g, float4 *v, long long "
    "n,\n"
    "                                float keep, float b1, float b2, float bias, float eps, float "
    "rate) {\n"
    "    const long long i = blockIdx.x * 256LL + threadIdx.x;\n"
    "    if (i >= n) return;\n"
    "    float4 P = p[i], M = m[i], G = g[i], V = v[i];\n"
    "#define LANE(k) M.k += (1 - b1) * (G.k - M.k); V.k = b2 * V.k + (1 - b2) * G.k * G.k; \\\n"
    "    P.k = P.k * keep * %.9ff - rate * M.k / (sqrtf(V.k) / bias + eps);\n"
    "    LANE(x) LANE(y) LANE(z) LANE(w)\n"
    "    p[i] = P, m[i] = M, v[i] = V;\n"
    "}\n";

typedef struct small_call {
    sample tensors[SETS][ADAMW_TENSORS];
    wick_function *function;
    void *empty_kernel;
} small_call;

// A number that no cache has seen in a kernel.
static double novel_constant(void) {
    return 0.5 + fmod(now_microseconds(), 1e6) / 2e6;
}

static wick_status time_first_result(const bench *b, const small_call *own,
                                     double *out_microseconds) {
    char formula[512];
    snprintf(formula, sizeof formula, "%sp *= %.9f\n", adamw_formula, novel_constant());
    wick_arg args[ADAMW_ARGUMENTS];
    adamw_scalars(args, 0);
    for (int i = 0; i < ADAMW_TENSORS; i++)
        args[adamw_tensors[i]] = wick_tensor(&own->tensors[0][i].tensor);
    const double start = now_microseconds();
    TRY(run_formula(b->device, formula, args, ADAMW_ARGUMENTS));
    TRY(wick_synchronize(b->device, NULL));
    *out_microseconds = now_microseconds() - start;
    return WICK_OK;
}

static wick_status time_plain_compile(const bench *b, double *out_microseconds) {
    char source[sizeof plain_adamw + 32];
    snprintf(source, sizeof source, plain_adamw, novel_constant());
    void *function;
    const double start = now_microseconds();
    TRY(cuda_build_plain_kernel(b->device, source, false, &function));
    *out_microseconds = now_microseconds() - start;
    return WICK_OK;
}

static wick_status measure_first_result(const bench *b, const small_call *own, const char *name) {
    double ours[TRIES], plain[TRIES] = {0};
    for (int i = 0; i < TRIES; i++) {
        if (b->on_gpu) TRY(time_plain_compile(b, &plain[i]));
        TRY(time_first_result(b, own, &ours[i]));
    }
    const double time = median_of(ours, TRIES), reference = median_of(plain, TRIES);
    bench_report(b, b->on_gpu ? (finding){name, time, reference, time / reference, 1.5,
                                          "x one compile", 1, NULL, 0}
                              : (finding){name, time, 0, time / 1e3, 10, "ms", 1, NULL, 0});
    return WICK_OK;
}

// The pointers and the scalar are new at every call.
static wick_status call_small(void *context, size_t turn) {
    const small_call *own = context;
    const sample *set = own->tensors[turn % SETS];
    const wick_arg args[] = {wick_tensor(&set[0].tensor), wick_tensor(&set[1].tensor),
                             wick_float((double)turn), wick_tensor(&set[2].tensor)};
    return wick_call(own->function, args, COUNT_OF(args), NULL);
}

static wick_status launch_empty(void *context, size_t turn) {
    (void)turn;
    return cuda_check(cuda_LaunchKernel(((small_call *)context)->empty_kernel, 1, 1, 1, 32, 1, 1, 0,
                                        NULL, NULL, NULL),
                      "cuLaunchKernel");
}

static wick_status measure_small_call(const bench *b, small_call *own, const char *name) {
    finding found = {
        .name = name, .limit = 2, .unit = b->on_gpu ? "us over empty" : "us", .launches = 1};
    TRY(compile_formula(b->device, "y = silu(x) * r + s", &own->function));
    if (b->on_gpu)
        TRY(cuda_build_plain_kernel(b->device, "extern \"C\" __global__ void run() {}", true,
                                    &own->empty_kernel));
    timed both[] = {{.call = call_small, .context = own}, {.call = launch_empty, .context = own}};
    TRY(time_calls(b->device, both, b->on_gpu ? 2 : 1));
    found.microseconds = both[0].microseconds;
    found.reference = both[1].microseconds;
    found.value = found.microseconds - found.reference;
    bench_report(b, found);
    return WICK_OK;
}

static wick_status measure_all(const bench *b, small_call *own) {
    for (int i = 0; i < SETS * ADAMW_TENSORS; i++) {
        sample *tensor = &own->tensors[i / ADAMW_TENSORS][i % ADAMW_TENSORS];
        TRY(sample_create(tensor, b->device, DTYPE_F32, &(shape){1, {SMALL_LENGTH}}, NULL));
        TRY(sample_fill(tensor, (value_range){0.5, 1.5}, i));
    }
    if (bench_wants(b, "first result")) TRY(measure_first_result(b, own, "first result"));
    if (bench_wants(b, "small call")) TRY(measure_small_call(b, own, "small call"));
    return WICK_OK;
}

wick_status bench_overheads(const bench *b) {
    small_call own = {0};
    const wick_status status = measure_all(b, &own);
    wick_function_destroy(own.function);
    for (int i = 0; i < SETS * ADAMW_TENSORS; i++)
        sample_release(&own.tensors[i / ADAMW_TENSORS][i % ADAMW_TENSORS]);
    return status;
}

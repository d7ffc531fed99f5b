// An AdamW step over the parameters of a model.
#include "support/base/numbers.h"
#include "support/nvidia/driver.h"
#include "targets.h"
#include "tools/measure/timing.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const char adamw_formula[] = "p *= 1 - lr * decay\n"
                             "m.lerp_(g, 1 - beta1)\n"
                             "v.mul_(beta2).addcmul_(g, g, value=1 - beta2)\n"
                             "scale = sqrt(v) / sqrt(1 - beta2 ** step) + eps\n"
                             "p.addcdiv_(m, scale, value=-lr / (1 - beta1 ** step))\n";

const int adamw_tensors[ADAMW_TENSORS] = {0, 3, 4, 6};

enum { MOST_TENSORS = 2000 };

typedef struct shapes {
    size_t count;
    shape items[MOST_TENSORS];
} shapes;

static void add_vector(shapes *list, int64_t length) {
    list->items[list->count++] = (shape){1, {length}};
}

static void add_matrix(shapes *list, int64_t rows, int64_t columns) {
    list->items[list->count++] = (shape){2, {rows, columns}};
}

static void add_norm(shapes *list, int64_t width) {
    add_vector(list, width);
    add_vector(list, width);
}

static void add_linear(shapes *list, int64_t in, int64_t out) {
    add_matrix(list, in, out);
    add_vector(list, out);
}

static void add_convolution(shapes *list, int64_t in, int64_t out, int64_t side) {
    list->items[list->count++] = (shape){4, {out, in, side, side}};
    add_norm(list, out);
}

static void gpt2(shapes *list) {
    add_matrix(list, 50257, 768);
    add_matrix(list, 1024, 768);
    for (int layer = 0; layer < 12; layer++) {
        add_norm(list, 768);
        add_linear(list, 768, 2304);
        add_linear(list, 768, 768);
        add_norm(list, 768);
        add_linear(list, 768, 3072);
        add_linear(list, 3072, 768);
    }
    add_norm(list, 768);
}

static void resnet50(shapes *list) {
    static const int blocks[] = {3, 4, 6, 3};
    add_convolution(list, 3, 64, 7);
    int64_t in = 64;
    for (int stage = 0; stage < 4; stage++) {
        const int64_t width = 64 << stage;
        for (int block = 0; block < blocks[stage]; block++) {
            add_convolution(list, in, width, 1);
            add_convolution(list, width, width, 3);
            add_convolution(list, width, 4 * width, 1);
            if (block == 0) add_convolution(list, in, 4 * width, 1);
            in = 4 * width;
        }
    }
    add_linear(list, 2048, 1000);
}

static void odd(shapes *list) {
    for (int i = 0; i < 100; i++) add_vector(list, 1000003 + 2 * i);
}

static void small(shapes *list) {
    for (int i = 0; i < MOST_TENSORS; i++) add_matrix(list, 8, 1024);
}

static const struct {
    const char *name;
    void (*fill)(shapes *);
    bool has_target;
} models[] = {{"gpt2", gpt2, true},
              {"odd", odd, true},
              {"resnet50", resnet50, false},
              {"small", small, false}};

typedef struct optimizer {
    shapes shapes;
    sample samples[ADAMW_TENSORS][MOST_TENSORS];
    DLTensor tensors[ADAMW_TENSORS][MOST_TENSORS];
    wick_arg args[ADAMW_ARGUMENTS];
    wick_function *function;
    wick_binding *binding;
} optimizer;

// The rate and the step count change at every step, as they do in training.
void adamw_scalars(wick_arg *args, size_t step) {
    enum { LR = 1, DECAY, BETA1 = 5, BETA2 = 7, STEP, EPS };
    args[LR] = wick_float(1e-3 / (1 + 1e-3 * (double)step));
    args[DECAY] = wick_float(0.01);
    args[BETA1] = wick_float(0.9);
    args[BETA2] = wick_float(0.999);
    args[STEP] = wick_int((int64_t)step + 1);
    args[EPS] = wick_float(1e-8);
}

static wick_status take_step(void *context, size_t turn) {
    optimizer *state = context;
    adamw_scalars(state->args, turn);
    return wick_call(state->function, state->args, ADAMW_ARGUMENTS, NULL);
}

static wick_status make_state(const bench *b, optimizer *state, dtype type) {
    static const value_range ranges[ADAMW_TENSORS] = {
        {-1, 1}, {-0.1, 0.1}, {-0.1, 0.1}, {1e-4, 1e-2}};
    for (int role = 0; role < ADAMW_TENSORS; role++) {
        for (size_t i = 0; i < state->shapes.count; i++) {
            sample *own = &state->samples[role][i];
            TRY(sample_create(own, b->device, type, &state->shapes.items[i], NULL));
            TRY(sample_fill(own, ranges[role], (int64_t)i * ADAMW_TENSORS + role));
            state->tensors[role][i] = own->tensor;
        }
        state->args[adamw_tensors[role]] = wick_tensors(state->tensors[role], state->shapes.count);
    }
    return compile_formula(b->device, adamw_formula, &state->function);
}

// What the process holds in the device's memory, by the system's count and not by wick's.
static wick_status memory_in_use(const bench *b, double *out_bytes) {
    TRY(wick_synchronize(b->device, NULL));
    if (b->on_gpu) {
        size_t free_bytes, all;
        TRY(cuda_check(cuda_MemGetInfo(&free_bytes, &all), "cuMemGetInfo"));
        *out_bytes = (double)(all - free_bytes);
        return WICK_OK;
    }
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    const char *resident = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    if (file) fclose(file);
    if (!resident) return FAIL(WICK_IO, "cannot read /proc/self/statm");
    *out_bytes = strtod(resident, NULL) * (double)sysconf(_SC_PAGESIZE);
    return WICK_OK;
}

static wick_status measure(const bench *b, optimizer *state, const char *name, double limit) {
    double before, after;
    TRY(memory_in_use(b, &before));
    const uint64_t launches = wick_stats().launches;
    TRY(take_step(state, 0));
    finding found = {.name = name,
                     .limit = limit,
                     .shapes = state->shapes.items,
                     .shape_count = state->shapes.count,
                     .unit = "x floor",
                     .launches = (int)(wick_stats().launches - launches)};
    timed work = {.call = take_step, .context = state};
    TRY(time_calls(b->device, &work, 1));
    TRY(memory_in_use(b, &after));

    TRY(wick_bind(state->function, state->args, ADAMW_ARGUMENTS, &state->binding));
    const traffic moved = traffic_of(state->binding);
    TRY(floor_measure(b->meter, &work, moved, &found.reference));
    found.microseconds = work.microseconds;
    found.value = found.microseconds / found.reference;
    bench_report(b, found);
    bench_report(b, (finding){.name = "  extra memory",
                              .value = 100 * (after - before) / (moved.read + moved.updated),
                              .limit = limit > 0,
                              .unit = "% of the data"});
    return WICK_OK;
}

wick_status bench_lists(const bench *b) {
    static const dtype types[] = {DTYPE_F32, DTYPE_BF16};
    // By whether it is on a GPU, then by dtype.
    static const double limits[2][2] = {{1.1, 1.7}, {1.05, 1.1}};
    wick_status status = WICK_OK;
    for (size_t i = 0; i < COUNT_OF(models) * COUNT_OF(types) && status == WICK_OK; i++) {
        const size_t model = i / COUNT_OF(types), type = i % COUNT_OF(types);
        char name[64];
        snprintf(name, sizeof name, "adamw %s %s", models[model].name, dtypes[types[type]].name);
        if (!bench_wants(b, name)) continue;
        optimizer *state = calloc(1, sizeof *state);
        if (!state) return FAIL_NO_MEMORY();
        models[model].fill(&state->shapes);
        status = make_state(b, state, types[type]);
        if (status == WICK_OK)
            status =
                measure(b, state, name, models[model].has_target ? limits[b->on_gpu][type] : 0);
        wick_binding_destroy(state->binding);
        wick_function_destroy(state->function);
        for (int role = 0; role < ADAMW_TENSORS; role++)
            for (size_t j = 0; j < state->shapes.count; j++)
                sample_release(&state->samples[role][j]);
        free(state);
    }
    return status;
}

// Six graphs of a transformer, where x and r are N x 4096 and w has 4096 elements.
#include "support/base/numbers.h"
#include "targets.h"
#include "tools/measure/timing.h"

#include <stdio.h>

enum { ROWS = 16384, COLUMNS = 4096, MOST_INPUTS = 4, MOST_RESULTS = 2 };

static const struct {
    const char *name, *formula;
} graphs[] = {
    {"bias-gelu", "y = gelu(x + w, approximate='tanh')"},
    {"swiglu", "y = silu(x) * r"},
    {"add-rms-norm", "h = x + r; y = rms_norm(h, [4096], w, 1e-6); return h, y"},
    {"add-layer-norm", "y = layer_norm(x + r, [4096], w, w_bias)"},
    {"scaled-softmax", "y = softmax(x * 0.125 + r, -1)"},
    {"column-sum", "y = (x * r).sum(0)"},
};

// Its tensors are several times the size of any cache, so every call can use the same ones.
typedef struct call {
    wick_graph *graph;
    wick_function *function;
    wick_results *results;
    wick_binding *binding;
    sample inputs[MOST_INPUTS];
    wick_arg args[MOST_INPUTS + MOST_RESULTS];
    size_t count;
} call;

static wick_status repeat(void *context, size_t turn) {
    (void)turn;
    const call *own = context;
    return wick_call(own->function, own->args, own->count, NULL);
}

static wick_status measure(const bench *b, call *own, const char *formula, dtype type,
                           finding found) {
    TRY(wick_graph_parse(formula, strlen(formula), &own->graph));
    TRY(wick_compile(own->graph, b->device, NULL, &own->function));
    for (; own->count < wick_graph_input_count(own->graph); own->count++) {
        const bool is_weight = wick_graph_input_name(own->graph, own->count)[0] == 'w';
        sample *input = &own->inputs[own->count];
        TRY(sample_create(input, b->device, type,
                          is_weight ? &(shape){1, {COLUMNS}} : &(shape){2, {ROWS, COLUMNS}}, NULL));
        TRY(sample_fill(input, (value_range){-3, 3}, (int64_t)own->count));
        own->args[own->count] = wick_tensor(&input->tensor);
    }
    const uint64_t launches = wick_stats().launches;
    TRY(wick_evaluate(own->function, own->args, own->count, NULL, &own->results));
    found.launches = (int)(wick_stats().launches - launches);
    for (size_t i = 0; i < wick_graph_result_count(own->graph); i++)
        own->args[own->count++] = wick_results_target(own->results, i);

    timed work = {.call = repeat, .context = own};
    TRY(wick_bind(own->function, own->args, own->count, &own->binding));
    TRY(floor_measure(b->meter, &work, traffic_of(own->binding), &found.reference));
    found.microseconds = work.microseconds;
    found.value = found.microseconds / found.reference;
    bench_report(b, found);
    return WICK_OK;
}

wick_status bench_graphs(const bench *b) {
    static const dtype types[] = {DTYPE_F32, DTYPE_BF16};
    static const double limits[2][2] = {{1.3, 0}, {1.1, 1.1}}; // By whether on a GPU, then dtype.
    wick_status status = WICK_OK;
    for (size_t i = 0; i < COUNT_OF(types) * COUNT_OF(graphs) && status == WICK_OK; i++) {
        const size_t type = i / COUNT_OF(graphs), graph = i % COUNT_OF(graphs);
        char name[64];
        snprintf(name, sizeof name, "graph %s %s", graphs[graph].name, dtypes[types[type]].name);
        if (!bench_wants(b, name)) continue;
        call own = {0};
        status =
            measure(b, &own, graphs[graph].formula, types[type],
                    (finding){.name = name, .limit = limits[b->on_gpu][type], .unit = "x floor"});
        wick_binding_destroy(own.binding);
        wick_results_destroy(own.results);
        wick_function_destroy(own.function);
        wick_graph_destroy(own.graph);
        for (int j = 0; j < MOST_INPUTS; j++) sample_release(&own.inputs[j]);
    }
    return status;
}

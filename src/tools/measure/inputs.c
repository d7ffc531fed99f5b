#include "tools/measure/inputs.h"

#include "support/base/numbers.h"

#include <stdlib.h>

void inputs_release(input_set *inputs) {
    for (size_t i = 0; i < inputs->count; i++) sample_release(&inputs->samples[i]);
    free(inputs->samples);
    free(inputs->args);
}

static bool is_used_as(const wick_graph *graph, wick_value value, const char *parameter) {
    for (const graph_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (int i = 0; node->kind == GRAPH_OP && i < node->operand_count; i++)
            if (node->operands[i] == value &&
                strcmp(op_signature_of(node->op)->parameters[i].name, parameter) == 0)
                return true;
    return false;
}

// An int is mostly an `alpha` or an axis, and a bool a `training` flag.
static wick_arg plausible_scalar(const wick_graph *graph, const graph_input *input) {
    const bool is_exponent = is_used_as(graph, input->value, "exponent");
    switch (input->declared.scalar_kind) {
    case WICK_BOOL: return wick_bool(false);
    case WICK_INT: return wick_int(is_exponent ? 2 : 1);
    default: return wick_float(is_exponent ? 2 : 0.5);
    }
}

static wick_status create_tensor(sample *out, wick_device *device, const declared_type *declared,
                                 const input_defaults *defaults) {
    shape size = declared->rank < 0 ? defaults->shape : (shape){.rank = declared->rank};
    bool has_strides = declared->has_strides;
    for (int d = 0; d < declared->rank; d++) {
        has_strides &= declared->sizes[d] >= 0;
        size.size[d] = declared->sizes[d] < 0 ? defaults->symbolic_size : declared->sizes[d];
    }
    return sample_create(out, device,
                         declared->dtype == DTYPE_UNKNOWN ? defaults->dtype : declared->dtype,
                         &size, has_strides ? declared->strides : NULL);
}

// The first choices give all inputs one range. The later ones give each a narrow range of its own,
// so that a difference of two inputs keeps one sign, and can have a root or a logarithm.
static value_range range_for(const wick_graph *graph, size_t input, int choice) {
    static const value_range shared[] = {{-2, 2}, {0.5, 1.5}, {0.1, 0.9}, {1.1, 2}};
    if (is_used_as(graph, graph->inputs[input].value, "running_var")) return shared[1];
    if (choice < (int)COUNT_OF(shared)) return shared[choice];
    const double low = 0.1 * (double)(1 << hash_word(hash_word(0, choice), input) % 6);
    return (value_range){low, 1.25 * low};
}

wick_status inputs_create(input_set *out, const wick_graph *graph, wick_device *device,
                          const input_defaults *defaults, int choice) {
    out->samples = calloc(graph->input_count + 1, sizeof(sample));
    out->args = calloc(graph->input_count + graph->result_count + 1, sizeof(wick_arg));
    if (!out->samples || !out->args) return FAIL_NO_MEMORY();
    out->count = graph->input_count;
    for (size_t i = 0; i < graph->input_count; i++) {
        const graph_input *input = &graph->inputs[i];
        if (input->declared.kind == DECLARED_SCALAR) {
            out->args[i] = plausible_scalar(graph, input);
            continue;
        }
        TRY_IN(create_tensor(&out->samples[i], device, &input->declared, defaults), "input '%.64s'",
               input->name);
        TRY(sample_fill(&out->samples[i], range_for(graph, i, choice), (int64_t)i));
        out->args[i] = wick_tensor(&out->samples[i].tensor);
    }
    return WICK_OK;
}

static bool is_float_tensor(const input_set *inputs, size_t index) {
    return inputs->args[index].kind == WICK_ARG_TENSOR &&
           dtypes[inputs->samples[index].dtype].kind >= WICK_FLOAT;
}

bool inputs_have_floats(const input_set *inputs) {
    for (size_t i = 0; i < inputs->count; i++)
        if (is_float_tensor(inputs, i)) return true;
    return false;
}

wick_status inputs_widen(input_set *inputs) {
    for (size_t i = 0; i < inputs->count; i++)
        if (is_float_tensor(inputs, i)) TRY(sample_widen(&inputs->samples[i]));
    return WICK_OK;
}

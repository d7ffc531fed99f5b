#include "tools/measure/inputs.h"

#include "support/base/numbers.h"

#include <stdlib.h>

static wick_status make_room(input_set *out, const wick_graph *graph) {
    *out =
        (input_set){.samples = calloc(graph->input_count + 1, sizeof(sample)),
                    .args = calloc(graph->input_count + graph->result_count + 1, sizeof(wick_arg))};
    if (!out->samples || !out->args) return FAIL_NO_MEMORY();
    out->count = graph->input_count;
    return WICK_OK;
}

void inputs_release(input_set *inputs) {
    for (size_t i = 0; i < inputs->count; i++) sample_release(&inputs->samples[i]);
    free(inputs->samples);
    free(inputs->args);
    *inputs = (input_set){0};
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

wick_status inputs_create(input_set *out, const wick_graph *graph, wick_device *device,
                          const input_defaults *defaults) {
    TRY(make_room(out, graph));
    for (size_t i = 0; i < graph->input_count; i++) {
        const graph_input *input = &graph->inputs[i];
        if (input->declared.kind == DECLARED_SCALAR) {
            out->args[i] = plausible_scalar(graph, input);
            continue;
        }
        TRY_IN(create_tensor(&out->samples[i], device, &input->declared, defaults), "input '%.64s'",
               input->name);
        out->args[i] = wick_tensor(&out->samples[i].tensor);
    }
    return WICK_OK;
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

wick_status inputs_fill(const input_set *inputs, const wick_graph *graph, int choice) {
    for (size_t i = 0; i < inputs->count; i++)
        if (inputs->args[i].kind == WICK_ARG_TENSOR)
            TRY(sample_fill(&inputs->samples[i], range_for(graph, i, choice), (int64_t)i));
    return WICK_OK;
}

bool inputs_have_floats(const input_set *inputs) {
    for (size_t i = 0; i < inputs->count; i++)
        if (inputs->args[i].kind == WICK_ARG_TENSOR &&
            dtypes[inputs->samples[i].dtype].kind >= WICK_FLOAT)
            return true;
    return false;
}

wick_status inputs_widen(input_set *out, const input_set *inputs, const wick_graph *graph) {
    TRY(make_room(out, graph));
    for (size_t i = 0; i < inputs->count; i++) {
        const sample *source = &inputs->samples[i];
        out->args[i] = inputs->args[i];
        if (out->args[i].kind != WICK_ARG_TENSOR) continue;
        const dtype type = dtypes[source->dtype].kind < WICK_FLOAT
                               ? source->dtype
                               : dtype_promote(source->dtype, DTYPE_F64);
        TRY(sample_create(&out->samples[i], source->device, type, &source->shape, source->strides));
        TRY(sample_convert(&out->samples[i], source));
        out->args[i] = wick_tensor(&out->samples[i].tensor);
    }
    return WICK_OK;
}

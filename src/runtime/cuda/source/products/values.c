// The values of a product's section: which axes they change along, and how they are written.
#include "runtime/cuda/source/products.h"

static bool moves_on_axis(const product_codegen *g, const instruction *step, int axis) {
    return program_patterns(g->w.code)[step->pattern].strides[axis] != STRIDE_ZERO;
}

static int axes_of_pattern(const product_codegen *g, const instruction *step) {
    const program *code = g->w.code;
    return (g->variant.m > 1 && moves_on_axis(g, step, g->variant.short_axis) ? ALONG_M : 0) |
           (moves_on_axis(g, step, long_axis(code)) ? ALONG_N : 0) |
           (pattern_moves_on(code, step->pattern, SIDE_INNER) ? ALONG_K : 0);
}

void product_find_roles(product_codegen *g) {
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        int axes = is_addressed(step) ? axes_of_pattern(g, step) : 0;
        for (int j = 0; j < step->operand_count; j++) axes |= g->roles[step->operands[j]].axes;
        g->roles[i].axes = step->code == DO_REDUCE ? axes & ~ALONG_K : axes;
    }
    for (int i = g->w.code->instruction_count - 1; i >= 0; i--) {
        const instruction *step = step_at(g, i);
        const int runs_in = step->code == DO_REDUCE  ? 1 << step->phase
                            : step->code == DO_STORE ? IN_EPILOGUE
                                                     : g->roles[i].read_in;
        for (int j = 0; j < step->operand_count; j++)
            g->roles[step->operands[j]].read_in |= runs_in;
    }
}

const char *product_extent(int axes, int axis) {
    return !(axes & axis) ? "1" : axis == ALONG_M ? "M" : axis == ALONG_N ? "N" : "K";
}

const char *product_counter(int axes, int axis) {
    return !(axes & axis) ? "0" : axis == ALONG_M ? "m" : axis == ALONG_N ? "n" : "k";
}

phrase product_loops(int axes) {
    return phrase_of("%s%s%s", axes & ALONG_M ? "EACH(m, M) " : "",
                     axes & ALONG_N ? "EACH(n, N) " : "", axes & ALONG_K ? "EACH(k, K) " : "");
}

phrase product_value(const writer *w, int index) {
    const product_codegen *g = (const product_codegen *)w;
    if (g->in_epilogue) return phrase_of("e%d", index);
    const instruction *step = step_at(g, index);
    const int axes = g->roles[index].axes;
    const char *m = product_counter(axes, ALONG_M), *n = product_counter(axes, ALONG_N);
    const char *k = product_counter(axes, ALONG_K);
    if (step->code == DO_REDUCE)
        return phrase_of("v%d[%s * %s + %s]", index, m, product_extent(axes, ALONG_N), n);
    if (!is_vector_load(step)) return phrase_of("v%d[%s][%s][%s]", index, m, n, k);
    return phrase_of("(%s)r%d[u][%s][%s].get(%s)", type_name(step->type), index, m,
                     runs_along_sums(g) ? n : "0", runs_along_sums(g) ? k : n);
}

// " + at * stride", or nothing if the pattern does not move there.
static phrase term(const product_codegen *g, const instruction *step, int axis, const char *at) {
    if (!moves_on_axis(g, step, axis)) return (phrase){""};
    return phrase_of(" + %s * %s", at, stride_phrase(&g->w, step->pattern, axis).text);
}

phrase product_address(const product_codegen *g, const instruction *step) {
    const program *code = g->w.code;
    const int axes = axes_of_pattern(g, step);
    const phrase none = {""};
    const phrase m = axes & ALONG_M
                         ? term(g, step, g->variant.short_axis, g->in_epilogue ? "own_m" : "ms[m]")
                         : none;
    const phrase n = term(g, step, long_axis(code), g->in_epilogue ? "own_n" : "ns[n]");
    const phrase vector = axes & ALONG_K ? phrase_of(" + k%d", step->pattern) : none;
    const phrase lane = term(g, step, code->rank - 1, "k");
    return phrase_of("p%d + (o%d%s%s%s%s)", step->slot, step->pattern, m.text, n.text, vector.text,
                     lane.text);
}

static void write_assignment(product_codegen *g, const char *target, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const char *type = type_name(step->type);
    if (step->code == DO_INDEX)
        write_line(w, "%s = (%s)(%s);", target, type, product_address(g, step).text);
    else if (step->code == DO_LOAD)
        write_line(w, "%s = (%s)as_%s::widen((%s)[%s]);", target, type, storage_name(step->storage),
                   product_address(g, step).text,
                   is_indexed(step) ? product_value(w, index_operand(step)).text : "0");
    else
        write_computation(w, target, index);
}

void product_write_value(product_codegen *g, int index) {
    const char *type = type_name(step_at(g, index)->type);
    if (g->in_epilogue)
        return write_assignment(g, phrase_of("const %s e%d", type, index).text, index);
    const int axes = g->roles[index].axes;
    write_line(&g->w, "%s v%d[%s][%s][%s];", type, index, product_extent(axes, ALONG_M),
               product_extent(axes, ALONG_N), product_extent(axes, ALONG_K));
    const phrase target =
        phrase_of("%s%s", product_loops(axes).text, product_value(&g->w, index).text);
    write_assignment(g, target.text, index);
}

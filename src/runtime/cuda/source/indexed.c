// Loads and stores at indices that are data.
#include "runtime/cuda/source/codegen.h"

#define EACH_LOAD_AFTER(g, ended, i)                                                               \
    EACH_IN_BLOCK(g, i)                                                                            \
    if (step_at(g, i)->code == DO_LOAD && cuda_has_one_index(g, step_at(g, i)) &&                  \
        (g)->roles[i].wave == (ended))

// Where lane 0 is, for an access with one index.
static phrase vector_place(const codegen *g, const instruction *step) {
    return phrase_of("p%d + (%s + %s)", step->slot, cuda_offset(g, step).text,
                     cuda_value(&g->w, index_operand(step)).text);
}

// A lane past the end of the loop nest takes the first one's place in the pattern.
static phrase lane_offset(const codegen *g, const instruction *step) {
    const lane_layout layout = cuda_layout(g, step);
    if (layout == LANES_SAME || layout == LANES_APART) return cuda_offset(g, step);
    return phrase_of("%s + (k < %s ? k : 0) * %s", cuda_offset(g, step).text, cuda_span(g),
                     cuda_lane_stride(g, step).text);
}

void cuda_write_lane_load(codegen *g, const char *target, int index) {
    const instruction *step = step_at(g, index);
    write_line(&g->w, "%s = as_%s::widen(p%d[%s + %s]);", target, storage_name(step->storage),
               step->slot, lane_offset(g, step).text, cuda_value(&g->w, index_operand(step)).text);
}

static bool is_contiguous(const codegen *g, int index) {
    return cuda_layout(g, step_at(g, index)) == LANES_CONTIGUOUS;
}

// Writes the loads that are contiguous, or those that are not.
static void write_some_loads(codegen *g, int wave, bool contiguous, bool is_whole) {
    const char vector = vector_counter(g);
    cuda_open_vectors(g);
    EACH_LOAD_AFTER(g, wave, i) {
        const instruction *step = step_at(g, i);
        if (is_contiguous(g, i) != contiguous) continue;
        if (is_whole || cuda_layout(g, step) == LANES_SAME)
            write_line(&g->w, "r%d[%c].load(%s);", i, vector, vector_place(g, step).text);
        else
            write_line(&g->w, "r%d[%c].load_strided(%s, %s, %s);", i, vector,
                       vector_place(g, step).text, cuda_lane_stride(g, step).text, cuda_span(g));
    }
    write_line(&g->w, "}");
}

// Alignment depends on the index. One test serves all the vectors, so that no branch comes between
// their loads.
static void write_contiguous_loads(codegen *g, int wave) {
    writer *w = &g->w;
    write_line(w, "{");
    write_line(w, "u32 broken = 0;");
    cuda_open_vectors(g);
    EACH_LOAD_AFTER(g, wave, i) {
        if (is_contiguous(g, i))
            write_line(w, "broken |= r%d[0].misalignment(%s) | V - %s;", i,
                       vector_place(g, step_at(g, i)).text, cuda_span(g));
    }
    write_line(w, "}");
    write_line(w, "if (broken == 0) {");
    write_some_loads(g, wave, true, true);
    write_line(w, "} else {");
    write_some_loads(g, wave, true, false);
    write_line(w, "}");
    write_line(w, "}");
}

void cuda_write_indexed_loads(codegen *g, int wave) {
    bool has[2] = {false, false}; // By whether they are contiguous.
    EACH_LOAD_AFTER(g, wave, i) has[is_contiguous(g, i)] = true;
    if (has[false]) write_some_loads(g, wave, false, false);
    if (has[true]) write_contiguous_loads(g, wave);
}

void cuda_write_indexed_store(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const phrase mask = cuda_value(w, mask_operand(step));
    const bool is_vector = cuda_has_one_index(g, step) && is_contiguous(g, index) &&
                           cuda_lanes(g, step_at(g, mask_operand(step))) == 1;
    if (is_vector) {
        write_line(w, "auto *const to = %s;", vector_place(g, step).text);
        write_line(w, "if (%s != 0 && out.misalignment(to) == 0 && %s == V) out.store(to); else",
                   mask.text, cuda_span(g));
    }
    write_line(w, "UNROLL for (int k = 0; k < V; k++) if (k < %s && %s != 0) {", cuda_span(g),
               mask.text);
    write_line(w, "p%d[%s + %s] = out.raw(k);", step->slot, lane_offset(g, step).text,
               cuda_value(w, index_operand(step)).text);
    write_line(w, "}");
}

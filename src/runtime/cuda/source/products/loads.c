// The loads of a round of a product's element loop.
#include "runtime/cuda/source/products.h"

#define EACH_VECTOR_LOAD(g, loop, i)                                                               \
    EACH_STEP(g, i) if (is_vector_load(step_at(g, i)) && (g)->roles[i].read_in >> (loop)&1)

static int axis_of_lanes(const product_codegen *g) {
    return runs_along_sums(g) ? ALONG_K : ALONG_N;
}

static bool is_settled(const product_codegen *g, const instruction *step) {
    return is_matrix_load(g->w.code, step) && step->slot < PRODUCT_SLOTS &&
           g->variant.settled >> step->slot & 1;
}

// A place past the edge is moved back onto it, where it can be loaded harmlessly.
void product_write_columns(product_codegen *g, const char *first_n) {
    write_line(&g->w, "index ns[N];");
    write_line(&g->w,
               runs_along_sums(g)
                   ? "EACH(n, N) ns[n] = smaller<index>(%s + team * N + n, end_n - 1);"
                   : "EACH(n, N) ns[n] = smaller<index>(%s + team * N, end_n - N) + n;",
               first_n);
}

void product_open_vectors(product_codegen *g) {
    writer *w = &g->w;
    const program *code = w->code;
    write_line(w, "EACH(u, U) if (const index at = base + u * STEP; at < end) {");
    write_line(w, "index c[%d];", code->rank - code->outer_rank);
    write_line(w, "locate(c, record + %d, record + %d, at);", w->at.sizes + code->outer_rank,
               w->at.dividers + code->outer_rank);
    for (int pattern = 0; pattern < code->pattern_count; pattern++)
        if (pattern_moves_on(code, pattern, SIDE_INNER))
            write_offset(w, phrase_of("const index k%d", pattern).text, pattern, SIDE_INNER, "c");
}

void product_declare_loads(product_codegen *g, int loop) {
    EACH_VECTOR_LOAD(g, loop, i) {
        const int axes = g->roles[i].axes;
        write_line(&g->w, "pack<as_%s, %s> r%d[U][%s][%s];", storage_name(step_at(g, i)->storage),
                   axes & axis_of_lanes(g) ? "V" : "1", i, product_extent(axes, ALONG_M),
                   product_extent(axes & ~axis_of_lanes(g), ALONG_N));
    }
}

// The loops over a load's packs.
static phrase loops_of_packs(const product_codegen *g, int index) {
    return product_loops(g->roles[index].axes & ~(axis_of_lanes(g) | ALONG_K));
}

static void write_load(product_codegen *g, int index, bool is_aligned) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const int axes = g->roles[index].axes, axis = vector_axis(w->code);
    const phrase loops = loops_of_packs(g, index), from = product_address(g, step);
    const phrase to = phrase_of("r%d[u][%s][%s]", index, product_counter(axes, ALONG_M),
                                product_counter(axes & ~axis_of_lanes(g), ALONG_N));
    const phrase stride = stride_phrase(w, step->pattern, axis);
    const bool is_contiguous = program_patterns(w->code)[step->pattern].strides[axis] == STRIDE_ONE;
    const bool is_whole = !(axes & axis_of_lanes(g)) || (is_contiguous && is_aligned);
    if (is_matrix_load(w->code, step) && is_whole)
        write_line(w, "%sstream(%s, %s);", loops.text, to.text, from.text);
    else if (is_matrix_load(w->code, step))
        write_line(w, "%sstream_strided(%s, %s, %s);", loops.text, to.text, from.text, stride.text);
    else if (is_whole)
        write_line(w, "%s%s.load(%s);", loops.text, to.text, from.text);
    else
        write_line(w, "%s%s.load_strided(%s, %s, V);", loops.text, to.text, from.text, stride.text);
}

// A pack's address is that of its first lane.
static void open_packs(product_codegen *g) {
    product_open_vectors(g);
    write_line(&g->w, runs_along_sums(g) ? "constexpr int k = 0;" : "constexpr int n = 0, k = 0;");
}

static bool is_in_set(const product_codegen *g, int index, load_set which) {
    const instruction *step = step_at(g, index);
    if (!is_matrix_load(g->w.code, step)) return which & SMALL_OPERANDS;
    return which & (is_settled(g, step) ? SETTLED_MATRICES : OTHER_MATRICES);
}

// Gives false, and opens nothing, if the loop has no such loads.
static bool open_step(product_codegen *g, int loop, load_set which, const char *step) {
    bool has_any = false;
    EACH_VECTOR_LOAD(g, loop, i) has_any |= is_in_set(g, i, which);
    if (!has_any) return false;
    write_line(&g->w, step ? "if (const auto step = %s; step.first_n < end_n) {" : "{", step);
    if (!step) return true;
    write_line(&g->w, "const index base = start + step.offset;");
    product_write_columns(g, "step.first_n");
    return true;
}

void product_write_loads(product_codegen *g, int loop, load_set which, const char *step) {
    if (!open_step(g, loop, which, step)) return;
    for (int is_aligned = 1; is_aligned >= 0; is_aligned--) {
        write_line(&g->w, is_aligned ? "if (aligned) {" : "} else {");
        open_packs(g);
        EACH_VECTOR_LOAD(g, loop, i) if (is_in_set(g, i, which)) write_load(g, i, is_aligned);
        write_line(&g->w, "}");
    }
    write_line(&g->w, "}");
    write_line(&g->w, "}");
}

void product_write_prefetches(product_codegen *g, int loop, load_set which, const char *step) {
    if (!open_step(g, loop, which, step)) return;
    open_packs(g);
    EACH_VECTOR_LOAD(g, loop, i) {
        if (!is_in_set(g, i, which)) continue;
        write_line(&g->w, "%sask_for(%s);", loops_of_packs(g, i).text,
                   product_address(g, step_at(g, i)).text);
    }
    write_line(&g->w, "}");
    write_line(&g->w, "}");
}

// Rows whose columns are summed too, as in a norm's backward. A block takes a band of rows, a few
// at a time. Each thread has the same columns in all of them, so it keeps their sums in registers.
#include "runtime/cuda/source/loops.h"

#define EACH_PARTIAL_SUM(g, i) EACH_STEP(g, i) if (step_at(g, i)->code == DO_PARTIAL_SUM)

// With up to this many points to a thread, two blocks fit on a multiprocessor. If each thread then
// loads this many bytes, one block's loads cover the other's reductions.
enum { FEW_POINTS = 16, ENOUGH_BYTES = 128 };

static bool loads_rows(const codegen *g, const instruction *step) {
    return step->code == DO_LOAD && cuda_moves_vectors(g, step) &&
           pattern_moves_on(g->w.code, step->pattern, SIDE_OUTER);
}

static bool has_enough_in_flight(const codegen *g) {
    const int points = g->variant.unroll * g->variant.lanes;
    int bytes = 0;
    EACH_INSTRUCTION(g->w.code, step)
    if (loads_rows(g, step)) bytes += points * dtypes[step->storage].size;
    return points <= FEW_POINTS && bytes >= ENOUGH_BYTES;
}

// The sums take so many registers that few blocks fit on a multiprocessor, and those load nothing
// while they reduce. So the next rows are on their way meanwhile.
static void write_prefetches(codegen *g) {
    writer *w = &g->w;
    if (has_enough_in_flight(g)) return;
    write_line(w, "if (own_row + ROWS < band_end) {");
    cuda_write_coordinates(g, SIDE_OUTER, "own_row + ROWS");
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        if (!loads_rows(g, step)) continue;
        write_offset(w, phrase_of("const index next%d", i).text, step->pattern, SIDE_OUTER, "c");
        write_line(w, "UNROLL for (int u = 0; u < U; u++) prefetch(p%d + (next%d + m%d[u]));",
                   step->slot, i, step->pattern);
    }
    write_line(w, "}");
}

static void write_sums(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    cuda_open_unrolled(g, 'u', g->variant.unroll);
    write_line(w, "down_columns<REDUCE_sum, WIDTH>(v%d[u], WIDTH, shared);", index);
    write_line(w, "auto *const place = p%d + ((i64)chunk * end + m%d[u]);", step->slot,
               step->pattern);
    write_line(w, "pack<as_%s, V> out;", storage_name(step->storage));
    write_line(w, "out.fill(v%d[u]);", index);
    write_line(w, "if (live[u] && threadIdx.x < WIDTH) {");
    // The sums go to a temporary, which is aligned, and whose rows are of whole vectors.
    if (program_patterns(w->code)[step->pattern].dense[SIDE_INNER])
        write_line(w, "out.store(place);");
    else
        write_line(w, "out.store_strided(place, %s, V);",
                   stride_phrase(w, step->pattern, vector_axis(w->code)).text);
    write_line(w, "}");
    write_line(w, "}");
}

void cuda_write_bands(codegen *g) {
    writer *w = &g->w;
    write_line(w,
               "constexpr int STEP = WIDTH * V, FIRST = 1, LAST = WIDTH, ROWS = THREADS / WIDTH;");
    write_line(w, "const u32 rank = threadIdx.x %% WIDTH;");
    write_line(w, "const index base = rank * V, end = record[RECORD_INNER_COUNT];");
    cuda_write_vectors(g);
    EACH_PARTIAL_SUM(g, i) write_line(w, "%s v%d[U][V] = {};", type_name(step_at(g, i)->type), i);
    write_line(w, "const index band = record[RECORD_OUTER_STEP], band_begin = chunk * band;");
    write_line(w, "const index band_end = smaller<index>(band_begin + band, outer_count);");
    write_line(w, "_Pragma(\"unroll 1\") for (index first_row = band_begin; first_row < band_end; "
                  "first_row += ROWS) {");
    write_line(w, "const index own_row = first_row + threadIdx.x / WIDTH;");
    write_line(w, "const bool row_is_live = own_row < band_end, leads = row_is_live && rank == 0;");
    write_line(w, "const index row = row_is_live ? own_row : first_row;");
    cuda_write_row_offsets(g);
    write_prefetches(g);
    cuda_write_row_loops(g);
    cuda_write_region(g, (region){REGION_ROW, w->code->loop_count});
    write_line(w, "}");
    EACH_PARTIAL_SUM(g, i) write_sums(g, i);
}

// Rows whose columns are summed too, as in a norm's backward. The blocks take turns at the rows, a
// few at a time, and those of one block are its band. Each thread has the same columns in all of
// them, so it keeps their sums in registers.
#include "runtime/cuda/source/loops.h"

#define EACH_PARTIAL_SUM(g, i) EACH_STEP(g, i) if (step_at(g, i)->code == DO_PARTIAL_SUM)

#define EACH_STAGED(g, i)                                                                          \
    EACH_STEP(g, i)                                                                                \
    if ((g)->variant.stages && cuda_is_staged((g)->w.code, (g)->variant, step_at(g, i)))

// Opens a block, for the rows from `first` on if the band has any, that declares the offset
// `ahead`N of the thread's row in pattern N.
static void open_later_rows(codegen *g, const char *first) {
    writer *w = &g->w;
    write_line(w, "if (%s < band_end) {", first);
    write_line(w, "const index later = smaller<index>(%s + threadIdx.x / WIDTH, band_end - 1);",
               first);
    cuda_write_coordinates(g, SIDE_OUTER, "later");
    EACH_MOVING_PATTERN(g, SIDE_OUTER, pattern)
    write_offset(w, phrase_of("const index ahead%d", pattern).text, pattern, SIDE_OUTER, "c");
}

// ---- Values of a row, such as its scale ----

static bool is_value_of_row(const codegen *g, const instruction *step) {
    return is_loaded_first(step) && step->level == LEVEL_ROW && !is_tiled(g, step);
}

#define EACH_VALUE_OF_ROW(g, i) EACH_STEP(g, i) if (is_value_of_row(g, step_at(g, i)))

// They are loaded a round early, into nextN, or every round would start by waiting for them.
static void write_next_values(codegen *g, const char *first) {
    open_later_rows(g, first);
    EACH_VALUE_OF_ROW(g, i)
    write_line(&g->w, "next%d.load(p%d + ahead%d);", i, step_at(g, i)->slot,
               step_at(g, i)->pattern);
    write_line(&g->w, "}");
}

static void write_first_values(codegen *g) {
    EACH_VALUE_OF_ROW(g, i)
    write_line(&g->w, "pack<as_%s, 1> next%d = {};", storage_name(step_at(g, i)->storage), i);
    write_next_values(g, "band_begin");
}

static void write_values(codegen *g) {
    EACH_VALUE_OF_ROW(g, i) {
        write_line(&g->w, "const decltype(next%d) r%d[1] = {next%d};", i, i, i);
        g->roles[i].is_fetched = true;
    }
    write_next_values(g, "first_row + turn");
}

// ---- Values of a column, such as its weight ----

static void write_values_of_columns(codegen *g) {
    writer *w = &g->w;
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        if (!cuda_is_held_column(w->code, g->variant, step) || !cuda_moves_vectors(g, step))
            continue;
        const phrase place = cuda_element(g, step);
        write_line(w, "pack<as_%s, V> r%d[U];", storage_name(step->storage), i);
        write_line(w, "UNROLL for (int u = 0; u < U; u++)");
        write_line(w, "if (whole) r%d[u].load(%s); else r%d[u].load_strided(%s, 1, V);", i,
                   place.text, i, place.text);
        g->roles[i].is_fetched = true;
    }
}

// ---- Elements ----

static bool is_prefetched(const codegen *g, const instruction *step) {
    return is_loaded_first(step) && pattern_moves_on(g->w.code, step->pattern, SIDE_OUTER) &&
           !is_tiled(g, step) && !is_value_of_row(g, step) &&
           !(g->variant.stages && cuda_is_staged(g->w.code, g->variant, step));
}

// A vector that is not live is left out, and whatever its stage holds is never used. Copies skip
// the first-level cache, so all of those would queue for one place in the second.
static void write_copies(codegen *g, const char *is_aligned) {
    EACH_STAGED(g, i) {
        const instruction *step = step_at(g, i);
        write_line(&g->w,
                   "UNROLL for (int u = 0; u < U; u++) if (live[u]) "
                   "copy_later(staged%d[(stage * U + u) * THREADS], p%d + ahead%d + m%d[u], %s);",
                   i, step->slot, step->pattern, step->pattern, is_aligned);
    }
}

// The sums take so many registers that few blocks fit on a multiprocessor, and those load nothing
// while they reduce. So later rows are on their way meanwhile: to stage `stage` of shared memory if
// they fit, and otherwise to the cache. Each thread reads only what it has copied itself. A
// prefetch brings a whole line, so a few threads make it.
static void write_fetches(codegen *g, const char *first) {
    writer *w = &g->w;
    open_later_rows(g, first);
    if (g->variant.stages) {
        write_line(w, "if (whole) {");
        write_copies(g, "true");
        write_line(w, "} else {");
        write_copies(g, "false");
        write_line(w, "}");
    }
    EACH_INSTRUCTION(w->code, step) {
        if (!is_prefetched(g, step)) continue;
        if (step->level == LEVEL_ROW)
            write_line(w, "if (rank == 0) prefetch(p%d + ahead%d);", step->slot, step->pattern);
        else if (cuda_moves_vectors(g, step))
            write_line(w,
                       "UNROLL for (int u = 0; u < U; u++) if (rank %% 4 == 0) prefetch(p%d + "
                       "(ahead%d + m%d[u]));",
                       step->slot, step->pattern, step->pattern);
    }
    write_line(w, "}");
    if (g->variant.stages) write_line(w, "close_stage();");
}

static void write_first_stages(codegen *g) {
    writer *w = &g->w;
    int offset = 0;
    EACH_STAGED(g, i) {
        const dtype storage = step_at(g, i)->storage;
        write_line(w, "auto *const staged%d = (pack<as_%s, V> *)(shared.tile + %d) + threadIdx.x;",
                   i, storage_name(storage), offset);
        offset += g->variant.stages * g->variant.unroll * CUDA_THREADS * g->variant.lanes *
                  dtypes[storage].size;
    }
    write_line(w, "_Pragma(\"unroll 1\") for (int stage = 0; stage < STAGES; stage++) {");
    write_fetches(g, "band_begin + stage * turn");
    write_line(w, "}");
    write_line(w, "int stage = 0;");
}

// The element loops then have these loads already, and leave them out.
static void write_staged_loads(codegen *g) {
    writer *w = &g->w;
    write_line(w, "await_stage<STAGES>();");
    EACH_STAGED(g, i) {
        write_line(w, "pack<as_%s, V> r%d[U];", storage_name(step_at(g, i)->storage), i);
        write_line(
            w, "UNROLL for (int u = 0; u < U; u++) r%d[u] = staged%d[(stage * U + u) * THREADS];",
            i, i);
        g->roles[i].is_fetched = true;
    }
    write_fetches(g, "first_row + STAGES * turn");
    write_line(w, "stage = stage + 1 < STAGES ? stage + 1 : 0;");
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
    write_line(w, "const index share = record[RECORD_OUTER_STEP];");
    write_line(w, "const index turn = (outer_count + share - 1) / share * ROWS;");
    write_line(w, "const index band_begin = chunk * ROWS, band_end = outer_count;");
    write_line(w, "constexpr int STAGES = %d;", g->variant.stages);
    if (g->variant.stages) write_first_stages(g);
    write_first_values(g);
    write_values_of_columns(g);
    write_line(w, "_Pragma(\"unroll 1\") for (index first_row = band_begin; first_row < band_end; "
                  "first_row += turn) {");
    write_line(w, "const index own_row = first_row + threadIdx.x / WIDTH;");
    write_line(w, "const bool row_is_live = ROWS == 1 || own_row < band_end;");
    write_line(w, "const bool leads = row_is_live && rank == 0;");
    write_line(w, "const index row = row_is_live ? own_row : first_row;");
    cuda_write_row_offsets(g);
    write_values(g);
    if (g->variant.stages)
        write_staged_loads(g);
    else if (!cuda_has_enough_in_flight(w->code, g->variant))
        write_fetches(g, "first_row + turn");
    cuda_write_row_loops(g);
    cuda_write_region(g, (region){REGION_ROW, w->code->loop_count});
    write_line(w, "}");
    EACH_PARTIAL_SUM(g, i) write_sums(g, i);
}

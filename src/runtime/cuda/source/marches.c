// Windows whose indices are computed. Each thread marches down one column of the result, so it
// works out the column's indices and weights once.
//
// What follows from the row alone is the same for all threads. A block first writes that in a table
// in shared memory, with one thread to each row.
//
// A tap is what a window makes of one row of its source, such as an interpolation along it, and its
// key is that row's offset. Neighbouring windows overlap, so a thread keeps each tap's results, and
// computes a tap only if no kept one has its key. A march then waits for a few loads at a time, so
// it prefetches those of the next row. Going further ahead would overflow the cache.
#include "runtime/cuda/source/loops.h"
#include "support/base/numbers.h"

// The body of the loop is written in pieces, which are placed as if they were element loops.
enum { PIECE_LOADS, PIECE_OF_ROW, PIECE_REST, PIECE_OF_FIRST_TAP };
enum { ENTRY_ALIGNMENT = 16 }; // So that one load takes several values of the table.

#define EACH_KEPT_TAP(taps, tap)                                                                   \
    for (int(tap) = 0; (tap) < (taps)->count; (tap)++)                                             \
        if ((taps)->is_kept[tap])

static int piece_of(const codegen *g, const cuda_taps *taps, int index) {
    const struct tap_step *own = &taps->steps[index];
    if (own->is_of_row) return PIECE_OF_ROW;
    if (own->tap >= 0 && taps->is_kept[own->tap]) return PIECE_OF_FIRST_TAP + own->tap;
    return is_loaded_first(step_at(g, index)) ? PIECE_LOADS : PIECE_REST;
}

static void place_pieces(codegen *g, const cuda_taps *taps) {
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        const uint32_t piece = step->level == LEVEL_ELEMENT ? 1U << piece_of(g, taps, i) : 0;
        g->places[i] = (placement){.runs_in = piece};
        for (int j = 0; j < step->operand_count; j++) g->places[step->operands[j]].read_in |= piece;
    }
}

static void write_piece(codegen *g, int piece) {
    cuda_write_region(g, (region){REGION_LOOP, piece});
}

static phrase key_of(const cuda_taps *taps, int tap) {
    return phrase_of("v%d[0][0]", taps->keys[tap]);
}

// ---- The table ----

static bool is_in_table(const program *code, const cuda_taps *taps, int index) {
    return taps->steps[index].is_of_row && taps->steps[index].is_result &&
           code->instructions[index].code == DO_PRIMITIVE;
}

#define EACH_IN_TABLE(code, taps, i)                                                               \
    for (int(i) = 0; (i) < (code)->instruction_count; (i)++)                                       \
        if (is_in_table(code, taps, i))

size_t cuda_march_table_bytes(const program *code, cuda_variant variant) {
    cuda_taps taps;
    cuda_find_taps(code, variant.lanes, &taps);
    int64_t bytes = 0;
    EACH_IN_TABLE(code, &taps, i) {
        const int size = type_size(code->instructions[i].type);
        bytes = round_up(bytes, size) + size;
    }
    return CUDA_LONGEST_MARCH * round_up(max_i64(bytes, 1), ENTRY_ALIGNMENT);
}

static void write_table(codegen *g, const cuda_taps *taps) {
    writer *w = &g->w;
    write_line(w, "struct alignas(%d) entry {", ENTRY_ALIGNMENT);
    EACH_IN_TABLE(w->code, taps, i) write_line(w, "%s v%d;", type_name(step_at(g, i)->type), i);
    write_line(w, "};");
    write_line(w, "entry *const table = (entry *)shared.tile;");
    write_line(w, "if (threadIdx.x < end - begin) {");
    write_line(w, "const index base = begin + threadIdx.x;");
    cuda_write_vectors(g);
    write_piece(g, PIECE_OF_ROW);
    EACH_IN_TABLE(w->code, taps, i) write_line(w, "table[threadIdx.x].v%d = v%d[0][0];", i, i);
    write_line(w, "}");
    write_line(w, "__syncthreads();");
}

// Declares the values of the rows from `base` on, as their piece would.
static void write_lookups(codegen *g, const cuda_taps *taps) {
    writer *w = &g->w;
    EACH_IN_TABLE(w->code, taps, i)
    write_line(w, "%s v%d[U][1];", type_name(step_at(g, i)->type), i);
    cuda_open_unrolled(g, 'u', g->variant.unroll);
    write_line(w, "const entry found = table[live[u] ? base + u - begin : 0];");
    EACH_IN_TABLE(w->code, taps, i) write_line(w, "v%d[u][0] = found.v%d;", i, i);
    write_line(w, "}");
}

// ---- Kept results ----

static int next_result(const codegen *g, const cuda_taps *taps, int tap, int after) {
    do after = cuda_next_in_tap(g->w.code, taps, tap, after);
    while (after >= 0 && !taps->steps[after].is_result);
    return after;
}

#define EACH_RESULT(g, taps, tap, i) for (int(i) = -1; ((i) = next_result(g, taps, tap, i)) >= 0;)

static phrase variable_of(const codegen *g, int index) {
    return phrase_of("%c%d", is_packed(g, step_at(g, index)) ? 'r' : 'v', index);
}

static void declare_kept(codegen *g, const cuda_taps *taps, int tap) {
    const char *key_type = type_name(step_at(g, taps->keys[tap])->type);
    write_line(&g->w, "%s key%d = 0;", key_type, tap);
    if (taps->families[tap] == tap)
        write_line(&g->w, "%s furthest%d = identity<REDUCE_max, %s>();", key_type, tap, key_type);
    EACH_RESULT(g, taps, tap, i) {
        const instruction *step = step_at(g, i);
        if (is_packed(g, step))
            write_line(&g->w, "pack<as_%s, %s> kept%d[1];", storage_name(step->storage),
                       cuda_layout(g, step) == LANES_SAME ? "1" : "V", i);
        else
            write_line(&g->w, "%s kept%d[1][%d];", type_name(step->type), i, cuda_lanes(g, step));
    }
}

static void write_keeping(codegen *g, int index, phrase source) {
    if (is_packed(g, step_at(g, index)))
        return write_line(&g->w, "kept%d[0] = %s[0];", index, source.text);
    write_line(&g->w, "UNROLL for (int k = 0; k < %d; k++) kept%d[0][k] = %s[0][k];",
               cuda_lanes(g, step_at(g, index)), index, source.text);
}

// Windows move on down the source, so a tap looks among the later ones, which are still the last
// row's.
static void write_tap(codegen *g, const cuda_taps *taps, int tap) {
    writer *w = &g->w;
    const phrase key = key_of(taps, tap);
    write_line(w, "if (has_kept && %s == key%d) {", key.text, tap);
    for (int later = tap + 1; later < taps->count; later++) {
        if (taps->families[later] != taps->families[tap]) continue;
        write_line(w, "} else if (has_kept && %s == key%d) {", key.text, later);
        int theirs = -1;
        EACH_RESULT(g, taps, tap, i) {
            theirs = next_result(g, taps, later, theirs);
            write_keeping(g, i, phrase_of("kept%d", theirs));
        }
    }
    write_line(w, "} else {");
    write_piece(g, PIECE_OF_FIRST_TAP + tap);
    EACH_RESULT(g, taps, tap, i) write_keeping(g, i, variable_of(g, i));
    write_line(w, "}");
    write_line(w, "key%d = %s;", tap, key.text);
    EACH_RESULT(g, taps, tap, i) write_line(w, "auto &%s = kept%d;", variable_of(g, i).text, i);
}

// ---- Prefetching ----

// The lanes of a strided vector lie in different cache lines, which neighbouring threads share out.
static void write_prefetch(codegen *g, const cuda_taps *taps, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    write_line(w, "{");
    write_line(w, "auto *at = %s;", cuda_element(g, step).text);
    if (cuda_layout(g, step) == LANES_STRIDED)
        write_line(w, "at += (i32)(threadIdx.x %% V) * %s;", cuda_lane_stride(g, step).text);
    int rest = is_indexed(step) ? index_operand(step) : -1;
    for (int term; rest >= 0 && (term = cuda_moving_term(w->code, rest)) >= 0;) {
        write_line(w, "at += %s;", cuda_value(w, step_at(g, rest)->operands[!term]).text);
        rest = step_at(g, rest)->operands[term];
    }
    write_line(w, "touch(at + %s, (u32 *)shared.halves + threadIdx.x);",
               rest >= 0 ? key_of(taps, taps->steps[index].tap).text : "0");
    write_line(w, "}");
}

// Whether the load's index is its tap's key, plus what stays the same down the column.
static bool follows_key(const codegen *g, const cuda_taps *taps, int index) {
    return cuda_moving_part(g->w.code, index_operand(step_at(g, index))) ==
           taps->keys[taps->steps[index].tap];
}

static void write_prefetches(codegen *g, const cuda_taps *taps) {
    writer *w = &g->w;
    write_line(w, "const index base = own + 1;");
    write_line(w, "constexpr int u = 0, k = 0;");
    cuda_write_vectors(g);
    write_lookups(g, taps);
    EACH_STEP(g, i) if (g->places[i].runs_in == 1U << PIECE_LOADS) write_prefetch(g, taps, i);
    EACH_KEPT_TAP(taps, tap) {
        const phrase key = key_of(taps, tap);
        write_line(w, "if (%s > furthest%d) {", key.text, taps->families[tap]);
        write_line(w, "furthest%d = %s;", taps->families[tap], key.text);
        for (int i = -1; (i = cuda_next_in_tap(w->code, taps, tap, i)) >= 0;)
            if (step_at(g, i)->code == DO_LOAD && follows_key(g, taps, i))
                write_prefetch(g, taps, i);
        write_line(w, "}");
    }
}

// ---- The loop ----

static void write_rows(codegen *g, const cuda_taps *taps) {
    cuda_write_vectors(g);
    write_piece(g, PIECE_LOADS);
    write_lookups(g, taps);
    EACH_KEPT_TAP(taps, tap) write_tap(g, taps, tap);
    write_piece(g, PIECE_REST);
}

static void write_keeping_loop(codegen *g, const cuda_taps *taps) {
    writer *w = &g->w;
    EACH_KEPT_TAP(taps, tap) declare_kept(g, taps, tap);
    write_line(w, "_Pragma(\"unroll 1\") for (index own = begin - 1; own < end; own++) {");
    write_line(w, "if (own + 1 < end) {");
    write_prefetches(g, taps);
    write_line(w, "}");
    write_line(w, "if (own < begin) continue;");
    write_line(w, "const index base = own;");
    write_line(w, "const bool has_kept = own > begin;");
    write_rows(g, taps);
    write_line(w, "}");
    write_line(w, "close_stage();"); // No copy may outlast the block's shared memory.
    write_line(w, "await_stage<1>();");
}

static void write_plain_loop(codegen *g, const cuda_taps *taps) {
    write_line(&g->w, "_Pragma(\"unroll 1\") for (index base = begin; base < end; base += U) {");
    write_rows(g, taps);
    write_line(&g->w, "}");
}

// The parts of a strip follow one another, so the cache still has the rows that two of them share.
void cuda_write_marches(codegen *g) {
    writer *w = &g->w;
    write_line(w, "constexpr int STEP = 1;");
    write_line(w, "constexpr bool row_is_live = true;");
    write_line(w, "const u32 parts = record[RECORD_PARTS], part = chunk %% parts;");
    write_line(w, "const index row = ((index)(chunk / parts) * THREADS + threadIdx.x) * V;");
    write_line(w, "const index length = record[RECORD_PART_LENGTH], begin = part * length;");
    write_line(w, "const index end = smaller<index>(begin + length, record[RECORD_INNER_COUNT]);");
    cuda_taps taps;
    cuda_find_taps(w->code, g->variant.lanes, &taps);
    place_pieces(g, &taps);
    write_table(g, &taps);
    write_line(w, "if (row >= outer_count) return;");
    cuda_write_row_offsets(g);
    cuda_write_region(g, (region){REGION_ROW, 0});
    if (taps.keeps_any)
        write_keeping_loop(g, &taps);
    else
        write_plain_loop(g, &taps);
}

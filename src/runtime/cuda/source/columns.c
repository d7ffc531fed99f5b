// Work whose vectors run across its rows. A thread keeps the same columns throughout, so what it
// loads or computes for them alone, such as a channel's scale, is done once. The threads of a block
// lie in ranks of `width`, and rank r takes every STEP-th point of the columns from r on.
#include "runtime/cuda/source/loops.h"

// A WIDTH of 0 is given at run time. The threads after the last whole rank then have no points.
static void write_place_in_strip(codegen *g) {
    writer *w = &g->w;
    write_line(w, "const u32 parts = %s;",
               cuda_splits_columns(w->code) ? "record[RECORD_PARTS]" : "1");
    write_line(w, "const u32 width = WIDTH ? WIDTH : (u32)record[RECORD_OUTER_STEP] / V;");
    write_line(w, "const i32 STEP = THREADS / width, rank = threadIdx.x / width;");
    write_line(w, "const u32 strips = (wrap(outer_count) / V + width - 1) / width;");
    write_line(w, "const u32 part = chunk / strips;");
    write_line(w, "const index first_row = (index)(chunk %% strips) * (width * V);");
    write_line(w, "const index own_row = first_row + threadIdx.x %% width * V;");
    write_line(w, "const bool row_is_live = own_row < outer_count;");
    write_line(w, "const bool leads = row_is_live && rank == 0;");
    write_line(w, "const index row = row_is_live ? own_row : first_row;");
    write_line(w, "const index length = record[RECORD_PART_LENGTH], begin = part * length;");
    write_line(w, "const index end = smaller<index>(begin + length, record[RECORD_INNER_COUNT]);");
    cuda_write_row_offsets(g);
}

// Every thread goes round equally often, since passing a tile takes them all.
static void write_loop(codegen *g, int loop) {
    writer *w = &g->w;
    cuda_write_accumulators(g, loop);
    write_line(w,
               "_Pragma(\"unroll 1\") for (index first = begin; first < end; first += STEP * U) {");
    write_line(w, "const index base = rank < STEP ? first + rank : end;");
    cuda_write_vectors(g);
    cuda_write_elements(g, loop);
    write_line(w, "}");
    EACH_REDUCTION(g, loop, i)
    write_line(w, "down_columns<%s, WIDTH>(v%d, width, shared);", reduction_of(step_at(g, i)).text,
               i);
}

// It is in 64 bits. Reductions take turns, or this would need more registers than the main loop.
static void write_sum_of_parts(codegen *g, int index) {
    writer *w = &g->w;
    const phrase reduction = reduction_of(step_at(g, index));
    write_line(w, "{");
    write_line(w, "typedef widened<%s> wide;", type_name(step_at(g, index)->type));
    write_line(w, "wide all[V];");
    write_line(w, "UNROLL for (int k = 0; k < V; k++) all[k] = identity<%s, wide>();",
               reduction.text);
    write_line(w, "_Pragma(\"unroll 4\") for (u32 other = rank < STEP ? rank : parts; other < "
                  "parts; other += STEP) {");
    write_line(w, "partials%d[other * vectors].add_to<%s>(all);", index, reduction.text);
    write_line(w, "}");
    write_line(w, "down_columns<%s, WIDTH>(all, width, shared);", reduction.text);
    write_line(w, "UNROLL for (int k = 0; k < V; k++) v%d[k] = all[k];", index);
    write_line(w, "}");
}

static void write_part(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    write_line(&g->w,
               "auto *partials%d = global<partial<%s, V>>(record[RECORD_PARTIALS] + (u64)%d * "
               "parts * outer_count * sizeof(u64)) + row / V;",
               index, type_name(step->type), step->slot);
    write_line(&g->w, "if (leads) partials%d[part * vectors].keep(v%d);", index, index);
}

void cuda_write_columns(codegen *g) {
    const program *code = g->w.code;
    write_place_in_strip(g);
    for (int phase = 0; phase < code->loop_count; phase++) {
        cuda_write_region(g, (region){REGION_ROW, phase});
        write_loop(g, phase);
    }
    if (code->splittable) {
        write_line(&g->w, "const i64 vectors = wrap(outer_count) / V;");
        cuda_write_combining(g, write_part, write_sum_of_parts);
    }
    cuda_write_region(g, (region){REGION_ROW, code->loop_count});
}

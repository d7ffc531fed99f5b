// Loads and stores of transposed operands. They reach memory as vectors that run across the loop's
// own, so that neighbouring threads touch neighbouring addresses, and are turned in shared memory.
//
// Instruction N has its vectors for memory in qN, at the offsets tP of its pattern P. Those for
// arithmetic are in rN, as for any load, or in wN for a store.
#include "runtime/cuda/source/loops.h"
#include "support/base/numbers.h"

#define EACH_TILED(g, wanted, loop, i) EACH_STEP(g, i) if (is_tiled_in(g, wanted, loop, i))

static bool is_tiled_in(const codegen *g, instruction_code wanted, int loop, int index) {
    const instruction *step = step_at(g, index);
    return step->code == wanted && is_tiled(g, step) &&
           (schedule_of(g) == SCHEDULE_POINTWISE || g->places[index].runs_in >> loop & 1);
}

static int patterns_in(const codegen *g, instruction_code wanted, int loop) {
    int patterns = 0;
    EACH_TILED(g, wanted, loop, i) patterns |= 1 << step_at(g, i)->pattern;
    return patterns;
}

static int across_vectors(const codegen *g) {
    return g->variant.unroll * g->variant.lanes / g->variant.across_lanes;
}

#define EACH_OF(patterns, pattern)                                                                 \
    for (int(pattern) = 0; (pattern) < CUDA_TILED_PATTERNS; (pattern)++)                           \
        if ((patterns) >> (pattern)&1)

static void write_place_in_patch(codegen *g, int patterns) {
    writer *w = &g->w;
    const int rank = w->code->rank;
    write_line(w, "inside[j] = row_is_live && across < across_end && along < along_end;");
    EACH_OF(patterns, pattern)
    write_line(w, "t%d[j] = o%d + (inside[j] ? across * %s + along * %s : 0);", pattern, pattern,
               stride_phrase(w, pattern, rank - 2).text, stride_phrase(w, pattern, rank - 1).text);
}

// Adds the offsets of the point `flat` of a side, or of its first point if that is past `end`.
static void write_side(codegen *g, int patterns, side which, const char *flat, const char *end) {
    writer *w = &g->w;
    write_line(w, "{");
    write_line(w, "const index flat = %s;", flat);
    write_line(w, "inside[j] &= flat < %s;", end);
    cuda_write_coordinates(g, which, phrase_of("flat < %s ? flat : 0", end).text);
    EACH_OF(patterns, pattern) {
        write_offset(w, phrase_of("const index part%d", pattern).text, pattern, which, "c");
        write_line(w, "t%d[j] += part%d;", pattern, pattern);
    }
    write_line(w, "}");
}

static void write_place_in_rows(codegen *g, int patterns) {
    write_line(&g->w, "inside[j] = true;");
    EACH_OF(patterns, pattern) write_line(&g->w, "t%d[j] = 0;", pattern);
    if (schedule_of(g) == SCHEDULE_ROWS) {
        const bool has_bands = g->w.code->partial_sum_count > 0;
        write_side(g, patterns, SIDE_OUTER, "first_row + across",
                   has_bands ? "band_end" : "outer_count");
        write_side(g, patterns, SIDE_INNER, "along", "end");
    } else {
        write_side(g, patterns, SIDE_OUTER, "first_row + along", "outer_count");
        write_side(g, patterns, SIDE_INNER, "first + across", "end");
    }
}

// Opens a block in which the vectors for memory have their places. They follow `tile` in tiles.cuh.
static void open_places(codegen *g, int patterns) {
    writer *w = &g->w;
    const cuda_tile_shape shape = cuda_shape_of_tile(w->code, g->variant);
    const int in_pass = shape.vectors * g->variant.lanes / g->variant.across_lanes;
    write_line(w, "{");
    write_line(w, "constexpr int W = %d, J = %d;", g->variant.across_lanes, across_vectors(g));
    write_line(w, "bool inside[J];");
    EACH_OF(patterns, pattern) write_line(w, "index t%d[J];", pattern);
    cuda_open_unrolled(g, 'j', across_vectors(g));
    write_line(w, "const u32 number = j %% %d * %d + threadIdx.x %% %d;", in_pass, shape.team,
               shape.team);
    write_line(w, "const i32 across = number %% (%d / W) * W;", shape.height);
    write_line(w, "const i32 along = number / (%d / W) + j / %d * %d;", shape.height, in_pass,
               shape.length);
    if (schedule_of(g) == SCHEDULE_POINTWISE)
        write_place_in_patch(g, patterns);
    else
        write_place_in_rows(g, patterns);
    write_line(w, "}");
}

static phrase tile_of(const codegen *g, const instruction *step) {
    const cuda_tile_shape shape = cuda_shape_of_tile(g->w.code, g->variant);
    return phrase_of("tile<%d, %d, %d, %d, %s, as_%s, V, W>", shape.height, shape.length,
                     shape.team, cuda_tile_pitch(g->variant, dtypes[step->storage].size),
                     schedule_of(g) == SCHEDULE_ROWS ? "true" : "false",
                     storage_name(step->storage));
}

// Loads or stores every vector of qN, whole if it is aligned and otherwise lane by lane.
static void write_moves(codegen *g, int index, const char *guard, const char *verb) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const phrase each = phrase_of("UNROLL for (int j = 0; j < J; j++) %sq%d[j]", guard, index);
    const phrase place = phrase_of("p%d + t%d[j]", step->slot, step->pattern);
    if (g->variant.across_lanes == 1)
        return write_line(w, "%s.%s(%s);", each.text, verb, place.text);
    write_line(w, "if (aligned && record[%d] %% sizeof *q%d == 0) {", w->at.pointers + step->slot,
               index);
    write_line(w, "%s.%s(%s);", each.text, verb, place.text);
    write_line(w, "} else {");
    write_line(w, "%s.%s_strided(%s, 1, W);", each.text, verb, place.text);
    write_line(w, "}");
}

static void declare(codegen *g, char name, int index, const char *lanes, const char *count) {
    write_line(&g->w, "pack<as_%s, %s> %c%d[%s];", storage_name(step_at(g, index)->storage), lanes,
               name, index, count);
}

void cuda_write_tiled_loads(codegen *g, int loop) {
    EACH_TILED(g, DO_STORE, loop, i) declare(g, 'w', i, "V", "U");
    EACH_TILED(g, DO_LOAD, loop, i) declare(g, 'r', i, "V", "U");
    const int patterns = patterns_in(g, DO_LOAD, loop);
    if (!patterns) return;
    open_places(g, patterns);
    EACH_TILED(g, DO_LOAD, loop, i) {
        declare(g, 'q', i, "W", "J");
        write_moves(g, i, "", "load");
    }
    EACH_TILED(g, DO_LOAD, loop, i)
    write_line(&g->w, "%s::read(r%d, q%d, shared);", tile_of(g, step_at(g, i)).text, i, i);
    write_line(&g->w, "}");
}

void cuda_write_tiled_stores(codegen *g, int loop) {
    const int patterns = patterns_in(g, DO_STORE, loop);
    if (!patterns) return;
    open_places(g, patterns);
    EACH_TILED(g, DO_STORE, loop, i) {
        declare(g, 'q', i, "W", "J");
        write_line(&g->w, "%s::write(q%d, w%d, shared);", tile_of(g, step_at(g, i)).text, i, i);
        write_moves(g, i, "if (inside[j]) ", "store");
    }
    write_line(&g->w, "}");
}

size_t cuda_tile_bytes(const section *part) {
    const program *code = part->code;
    const cuda_variant variant = {.bits = part->variant};
    if (variant.marches) return cuda_march_table_bytes(code, variant);
    const int64_t for_tiles = variant.tiled ? cuda_shape_of_tile(code, variant).bytes
                                            : variant.stages * cuda_stage_bytes(code, variant);
    // down_columns takes every thread's lanes, which may be of 64 bits.
    const bool combines = code->partial_sum_count > 0 ||
                          (code->schedule == SCHEDULE_COLUMNS && code->reduction_count > 0);
    return max_i64(for_tiles, combines ? CUDA_THREADS * variant.lanes * sizeof(int64_t) : 0);
}

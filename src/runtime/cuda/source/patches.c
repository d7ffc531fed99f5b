// Pointwise work with transposed operands. Its last two axes are cut into patches, each the size of
// a tile, and a block takes as many patches as it has teams of threads.
#include "runtime/cuda/source/loops.h"

// Declares `c`, the coordinates of the corner of the team's patch, and how far that extends.
static void write_corner(codegen *g, cuda_tile_shape shape) {
    writer *w = &g->w;
    const int others = w->code->rank - 2;
    write_line(w, "const index across_size = record[%d], along_size = record[%d];",
               w->at.sizes + others, w->at.sizes + others + 1);
    write_line(w, "const u32 down = (across_size + %d) / %d, wide = (along_size + %d) / %d;",
               shape.height - 1, shape.height, shape.length - 1, shape.length);
    write_line(w, "const index own_patch = (index)chunk * %d + threadIdx.x / %d;",
               CUDA_THREADS / shape.team, shape.team);
    write_line(w, "const bool row_is_live = own_patch < (index)record[RECORD_PART_LENGTH];");
    write_line(w, "const auto patch = wrap(row_is_live ? own_patch : (index)0);");
    write_line(w, "index c[%d];", others + 2);
    if (others > 0) {
        write_line(w, "index plane[%d];", others);
        write_line(w, "locate(plane, record + %d, record + %d, (index)(patch / wide / down));",
                   w->at.sizes, w->at.dividers);
        write_line(w, "UNROLL for (int axis = 0; axis < %d; axis++) c[axis] = plane[axis];",
                   others);
    }
    write_line(w, "c[%d] = patch / wide %% down * %d;", others, shape.height);
    write_line(w, "c[%d] = patch %% wide * %d;", others + 1, shape.length);
    write_line(w, "const index across_end = across_size - c[%d], along_end = along_size - c[%d];",
               others, others + 1);
}

void cuda_write_patches(codegen *g) {
    writer *w = &g->w;
    const int rank = w->code->rank;
    const cuda_tile_shape shape = cuda_shape_of_tile(w->code, g->variant);
    write_corner(g, shape);
    write_line(w, "bool live[U], whole = aligned;");
    EACH_MOVING_PATTERN(g, SIDE_OUTER, pattern) {
        write_offset(w, phrase_of("const index o%d", pattern).text, pattern, SIDE_OUTER, "c");
        write_line(w, "index m%d[U];", pattern);
    }
    cuda_open_unrolled(g, 'u', g->variant.unroll);
    write_line(w, "const u32 number = u * %d + threadIdx.x %% %d;", shape.team, shape.team);
    write_line(w, "const i32 across = number / WIDTH, along = number %% WIDTH * V;");
    write_line(w, "live[u] = across < across_end && along < along_end;");
    EACH_MOVING_PATTERN(g, SIDE_OUTER, pattern)
    write_line(w, "m%d[u] = o%d + (live[u] ? across * %s + along * %s : 0);", pattern, pattern,
               stride_phrase(w, pattern, rank - 2).text, stride_phrase(w, pattern, rank - 1).text);
    write_line(w, "}");
    cuda_write_elements(g, 0);
}

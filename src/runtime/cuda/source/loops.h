// What the files that write a section's loop nest share.
#pragma once

#include "runtime/cuda/source/codegen.h"

#define EACH_MOVING_PATTERN(g, which, pattern)                                                     \
    for (int(pattern) = 0; (pattern) < (g)->w.code->pattern_count; (pattern)++)                    \
        if (pattern_moves_on((g)->w.code, pattern, which))

// loops.c
// Declares `c`, the coordinates of the point `flat` of a side.
void cuda_write_coordinates(codegen *g, side which, const char *flat);
// Declares the offsets of the thread's `row`.
void cuda_write_row_offsets(codegen *g);
// Places a thread's vectors: the first at `base`, the others STEP apart, and all before `end`.
void cuda_write_vectors(codegen *g);
// Declares the results of the loop's reductions, as their identities.
void cuda_write_accumulators(codegen *g, int loop);
// The body of an element loop, with its passes through tiles.
void cuda_write_elements(codegen *g, int loop);
// One round of an element loop, with its share of the loop's reductions.
void cuda_write_round(codegen *g, int loop);
// Every round of a thread's part of its row, each of which `write_round` writes.
typedef void round_writer(codegen *g, int subject);
void cuda_write_rounds(codegen *g, round_writer *write_round, int subject);
// Every loop of a row, and the row code before each.
void cuda_write_row_loops(codegen *g);

// Each part of a split reduction stores its results, and the last to finish combines them all.
typedef void reduction_writer(codegen *g, int index);
void cuda_write_combining(codegen *g, reduction_writer *write_part, reduction_writer *write_sum);

// bands.c, columns.c, marches.c and patches.c each write a whole nest.
void cuda_write_bands(codegen *g);
void cuda_write_columns(codegen *g);
void cuda_write_marches(codegen *g);
void cuda_write_patches(codegen *g);

// marches.c: how much of `shared.tile` its table takes.
size_t cuda_march_table_bytes(const program *code, cuda_variant variant);

// softmax.c: the reduction of the next loop that can run within this one, or -1. And both loops.
int cuda_running_sum(const codegen *g, int loop);
void cuda_write_running_sum(codegen *g, int sum);

// tiles.c: what comes before and after the body of an element loop.
void cuda_write_tiled_loads(codegen *g, int loop);
void cuda_write_tiled_stores(codegen *g, int loop);

// Makes rows of the blocks that lower/blocks.c leaves as pointwise work.
//
// Each block becomes a row, so its maximum is an ordinary reduction, and what has an element for
// each block is loaded and stored once a row. A short last block is a second task of one row. Sizes
// are run-time data, so both tasks run one program, and so do tensors of every length.
#pragma once

#include "compiler/fuse/fusion.h"

bool reduces_blocks(const body *code);
// Adds the tasks of such a body to the fusion, or sets marks if its loops cannot be cut into
// blocks.
void schedule_blocks(fusion *f, const group *roots, const body *code);

// Joins the pieces of a `cat` that read the same elements, or whose stores fill each other's gaps.
//
// Each half of a rotary embedding reads both halves of its input. As tasks of their own they run
// far apart in time, and the input comes from memory twice.
#pragma once

#include "compiler/fuse/fusion.h"

// A piece that has joined an earlier one is left empty.
void join_siblings(fusion *f, body *pieces, size_t count);

// The primitives of fuse/primitives.def, memory accesses and reductions, on vectors of LANES lanes.
//
// The interpreter includes these files, and generated kernels begin with their text in this order.
// So they include no system header. Every instruction set and compiler gives the same bits, apart
// from those of a NaN, provided that contraction is off.
#pragma once

// clang-format off
#include "cpu/vector/types.h"
#include "cpu/vector/instructions.h"
#include "cpu/vector/convert.h"
#include "cpu/vector/arithmetic.h"
#include "cpu/vector/moves.h"
#include "cpu/vector/memory.h"
#include "cpu/vector/reduce.h"
#include "cpu/vector/libm.h"
#include "cpu/vector/polynomials.h"
#include "cpu/vector/maths.h"
// clang-format on

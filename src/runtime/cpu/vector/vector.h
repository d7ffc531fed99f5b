// The primitives of fuse/primitives.def, memory accesses and reductions, on vectors of LANES lanes.
//
// The interpreter includes these files, and generated kernels begin with their text in this order.
// So they include no system header. Every instruction set and compiler gives the same bits, apart
// from those of a NaN, provided that contraction is off.
#pragma once

// clang-format off
#include "runtime/cpu/vector/types.h"
#include "runtime/cpu/vector/instructions.h"
#include "runtime/cpu/vector/convert.h"
#include "runtime/cpu/vector/float8.h"
#include "runtime/cpu/vector/arithmetic.h"
#include "runtime/cpu/vector/moves.h"
#include "runtime/cpu/vector/memory.h"
#include "runtime/cpu/vector/reduce.h"
#include "runtime/cpu/vector/indexed.h"
#include "runtime/cpu/vector/libm.h"
#include "runtime/cpu/vector/polynomials.h"
#include "runtime/cpu/vector/maths.h"
#include "runtime/cpu/vector/scan.h"
// clang-format on

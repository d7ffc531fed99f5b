// The integer primitives on single numbers, for the values that lanes.h calls scalars. Each gives
// what its namesake gives in every lane.
#pragma once

#include "runtime/cpu/vector/types.h"

#define DEFINE_SCALAR_UNARY(name, RESULT, T, expression)                                           \
    INLINE RESULT scalar_##name##_##T(T a) {                                                       \
        return (RESULT)(expression);                                                               \
    }
#define DEFINE_SCALAR_BINARY(name, RESULT, T, expression)                                          \
    INLINE RESULT scalar_##name##_##T(T a, T b) {                                                  \
        return (RESULT)(expression);                                                               \
    }

// Integers compute as unsigned, which is type W, so that they wrap.
#define DEFINE_SCALARS(T, W, BITS)                                                                 \
    DEFINE_SCALAR_BINARY(add, T, T, (W)a + (W)b)                                                   \
    DEFINE_SCALAR_BINARY(sub, T, T, (W)a - (W)b)                                                   \
    DEFINE_SCALAR_BINARY(mul, T, T, ((W)a) * ((W)b))                                               \
    DEFINE_SCALAR_UNARY(neg, T, T, -(W)a)                                                          \
    DEFINE_SCALAR_BINARY(div, T, T, b == 0 ? 0 : b == -1 ? (T)(-(W)a) : a / b)                     \
    DEFINE_SCALAR_BINARY(fmod, T, T, b == 0 || b == -1 ? 0 : a % b)                                \
    DEFINE_SCALAR_BINARY(max, T, T, a > b ? a : b)                                                 \
    DEFINE_SCALAR_BINARY(min, T, T, a < b ? a : b)                                                 \
    DEFINE_SCALAR_BINARY(eq, i32, T, a == b)                                                       \
    DEFINE_SCALAR_BINARY(ne, i32, T, a != b)                                                       \
    DEFINE_SCALAR_BINARY(lt, i32, T, a < b)                                                        \
    DEFINE_SCALAR_BINARY(le, i32, T, a <= b)                                                       \
    DEFINE_SCALAR_BINARY(bit_and, T, T, (a) & (b))                                                 \
    DEFINE_SCALAR_BINARY(bit_or, T, T, a | b)                                                      \
    DEFINE_SCALAR_BINARY(bit_xor, T, T, a ^ b)                                                     \
    DEFINE_SCALAR_BINARY(shift_left, T, T, (W)b < (BITS) ? (W)a << b : 0)                          \
    DEFINE_SCALAR_BINARY(shift_right, T, T, a >> ((W)b < (BITS) ? b : (BITS)-1))                   \
    DEFINE_SCALAR_UNARY(to_i32, i32, T, a)                                                         \
    DEFINE_SCALAR_UNARY(to_i64, i64, T, a)                                                         \
    DEFINE_SCALAR_UNARY(to_f32, f32, T, a)                                                         \
    INLINE T scalar_select_##T(i32 condition, T yes, T no) {                                       \
        return condition ? yes : no;                                                               \
    }

DEFINE_SCALARS(i32, u32, 32)
DEFINE_SCALARS(i64, u64, 64)
DEFINE_SCALAR_UNARY(to_i64, i64, f32, a > -0x1p63F && a < 0x1p63F ? (i64)a : ~__INT64_MAX__)

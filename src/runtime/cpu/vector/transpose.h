// Moves between memory whose columns are contiguous and a panel, whose rows are. For each storage
// type S, which computes as T:
//
//     load_panel_S(panel, pitch, from, stride, rows, columns)
//     store_panel_S(to, stride, panel, pitch, rows, columns)
//
// Element (row, column) is at from[row + column * stride], and as a T at panel[row * pitch +
// column]. A panel has room for whole vectors in both directions. No other memory is touched.
#pragma once

#include "runtime/cpu/vector/memory.h"

#define PICKS_2(F, distance, at) F(at, distance), F((at) + 1, distance)
#define PICKS_4(F, distance, at) PICKS_2(F, distance, at), PICKS_2(F, distance, (at) + 2)
#define PICKS_8(F, distance, at) PICKS_4(F, distance, at), PICKS_4(F, distance, (at) + 4)
#define PICKS_16(F, distance, at) PICKS_8(F, distance, at), PICKS_8(F, distance, (at) + 8)
#define PICKS_OF(lanes, F, distance) PICKS_##lanes(F, distance, 0)
#define PICKS(lanes, F, distance) PICKS_OF(lanes, F, distance)

#define LOWER_PICK(lane, distance) ((lane) & (distance) ? LANES + (lane) - (distance) : (lane))
#define UPPER_PICK(lane, distance)                                                                 \
    (((lane) + ((lane) & (distance) ? LANES : (distance))) % (2 * LANES))
#define EACH_ROW(row) _Pragma("GCC unroll 16") for (int(row) = 0; (row) < LANES; (row)++)

// Within each square of twice this side, the two quarters off the diagonal change places.
#define SWAP_QUARTERS(square, side)                                                                \
    EACH_ROW(row) {                                                                                \
        if ((side) >= LANES || row & (side)) continue;                                             \
        const int other = (row + (side)) % LANES;                                                  \
        const __auto_type a = (square)[row];                                                       \
        const __auto_type b = (square)[other];                                                     \
        (square)[row] = __builtin_shufflevector(a, b, PICKS(LANES, LOWER_PICK, side));             \
        (square)[other] = __builtin_shufflevector(a, b, PICKS(LANES, UPPER_PICK, side));           \
    }
#define TRANSPOSE(square)                                                                          \
    SWAP_QUARTERS(square, 1)                                                                       \
    SWAP_QUARTERS(square, 2) SWAP_QUARTERS(square, 4) SWAP_QUARTERS(square, 8)

// Each column is a stream of its own, and there are too many for the hardware to follow.
enum { PANEL_PREFETCH_BYTES = 128 };

#define EACH_SQUARE                                                                                \
    for (i64 column = 0; column < columns; column += LANES)                                        \
        for (i64 row = 0; row < rows; row += LANES)
#define AT_MOST_LANES(count) ((count) < LANES ? (int)(count) : LANES)

#define DEFINE_PANEL_MOVES(S, BITS, T, ...)                                                        \
    INLINE void load_square_##S(T *panel, i64 pitch, const u##BITS *from, i64 stride, int rows,    \
                                int columns) {                                                     \
        v##T square[LANES];                                                                        \
        EACH_ROW(i) {                                                                              \
            __builtin_prefetch((const void *)((u64)from + PANEL_PREFETCH_BYTES), 0, 2);            \
            square[i] = load_##S(from, rows);                                                      \
            from += i + 1 < columns ? stride : 0;                                                  \
        }                                                                                          \
        TRANSPOSE(square)                                                                          \
        EACH_ROW(i) store_##T(panel + i * pitch, square[i], LANES);                                \
    }                                                                                              \
    INLINE void store_square_##S(u##BITS *to, i64 stride, const T *panel, i64 pitch, int rows,     \
                                 int columns) {                                                    \
        v##T square[LANES];                                                                        \
        EACH_ROW(i) square[i] = load_##T(panel + i * pitch, LANES);                                \
        TRANSPOSE(square)                                                                          \
        EACH_ROW(i) {                                                                              \
            if (i == columns) return;                                                              \
            __builtin_prefetch((const void *)((u64)(to + i * stride) + PANEL_PREFETCH_BYTES), 1,   \
                               2);                                                                 \
            store_##S(to + i * stride, square[i], rows);                                           \
        }                                                                                          \
    }                                                                                              \
    OUT_OF_LINE void load_panel_##S(T *panel, i64 pitch, const u##BITS *from, i64 stride,          \
                                    i64 rows, i64 columns) {                                       \
        EACH_SQUARE load_square_##S(panel + row * pitch + column, pitch,                           \
                                    from + row + column * stride, stride,                          \
                                    AT_MOST_LANES(rows - row), AT_MOST_LANES(columns - column));   \
    }                                                                                              \
    OUT_OF_LINE void store_panel_##S(u##BITS *to, i64 stride, const T *panel, i64 pitch, i64 rows, \
                                     i64 columns) {                                                \
        EACH_SQUARE store_square_##S(to + row + column * stride, stride,                           \
                                     panel + row * pitch + column, pitch,                          \
                                     AT_MOST_LANES(rows - row), AT_MOST_LANES(columns - column));  \
    }

EACH_STORAGE(DEFINE_PANEL_MOVES)

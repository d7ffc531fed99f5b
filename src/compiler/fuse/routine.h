// Routines: tasks that each device writes by hand, since no loop nest can say what they do.
// Generated kernels may begin with this text, so it includes no system header.
//
// All but the last are a stable radix sort of words. A word is an i64 that is not negative, with a
// key above its lowest `shift` bits. A tile is `tile_length` words in a row, and the last may be
// short. sorting.c puts the routines together.
//
// A routine reads whole arrays, and writes all of another, which overlaps none of them and has the
// type of the last. They are of i64 unless it says otherwise. Its record's pointers are the inputs
// and then the output. Its task has an outer point for each chunk, and the chunks may run in any
// order. Every routine has all of the parameters below.
#pragma once

enum {
    ROUTINE_LENGTH,      // Of the words. It is not 0.
    ROUTINE_TILE_LENGTH, // Always the target's `sort_tile_length`, so a device may compile it in.
    ROUTINE_SHIFT,
    ROUTINE_BITS,      // A word's digit is this many bits, from `shift` up. It is not 0.
    ROUTINE_KEY_COUNT, // Only segment_starts and sum_by_key read it.
    ROUTINE_PARAMETERS,
    // sum_by_key has no tiles or digits, and these take their places.
    ROUTINE_LINES = ROUTINE_TILE_LENGTH,
    ROUTINE_WIDTH = ROUTINE_SHIFT,
};

enum { ROUTINE_MAX_INPUTS = 2, DIGITS_PER_CHUNK = 8, KEYS_PER_CHUNK = 256, SUM_CHUNKS = 64 };

// X(identifier, name, inputs)
//
// sort_tile(words) -> sorted[length]
//     One chunk. The words, which fit one tile, in the order of their digits. Those with equal
//     digits keep their order. Here alone, `bits` may be more than the target's `sort_digit_bits`.
// count_digits(words) -> counts[tiles][1 << bits]
//     A chunk for each tile. How many of the tile's words have each digit.
// sum_counts(counts) -> earlier[tiles + 1][1 << bits]
//     A chunk for each DIGITS_PER_CHUNK digits, or one for fewer. How many words with each digit
//     lie in the tiles before each tile. So the last row has each digit's total.
// place_digits(words, earlier) -> sorted[length]
//     A chunk for each tile. What sort_tile gives, for any length: a word's place is the sum of the
//     totals of the smaller digits, its tile's `earlier`, and its rank among its tile's equals.
// segment_starts(sorted) -> starts[key_count + 1]
//     A chunk for each KEYS_PER_CHUNK results. For each key up to and including `key_count`, the
//     number of words whose key, `word >> shift`, is smaller.
// sum_by_key(keys[length], rows[lines][length][width]) -> sums[lines][key_count][width]
//     SUM_CHUNKS chunks. Only a target with a `narrowest_sorted_row` has it. The rows are floats of
//     `bits` bits. Each sum is -0.0, plus the rows with its key in their order.
#define ROUTINES(X)                                                                                \
    X(SORT_TILE, sort_tile, 1)                                                                     \
    X(COUNT_DIGITS, count_digits, 1)                                                               \
    X(SUM_COUNTS, sum_counts, 1)                                                                   \
    X(PLACE_DIGITS, place_digits, 2)                                                               \
    X(SEGMENT_STARTS, segment_starts, 1)                                                           \
    X(SUM_BY_KEY, sum_by_key, 2)

typedef enum routine {
#define X(identifier, ...) ROUTINE_##identifier,
    ROUTINES(X)
#undef X
        ROUTINE_COUNT,
} routine;

// Routines: tasks that each device writes by hand, since no loop nest can say what they do.
// Generated kernels may begin with this text, so it includes no system header.
//
// The first five are a stable radix sort of words. A word is an i64 that is not negative, with a
// key above its lowest `shift` bits. A tile is `tile_length` words in a row, and the last may be
// short. sorting.c puts the routines together.
//
// A routine reads arrays, and writes all of another, which overlaps none of them and has the type
// of the last. They are of i64 unless it says otherwise. Its record's pointers are the inputs and
// then the output. Its task has an outer point for each chunk, and the chunks may run in any order.
// All but the last routine have the parameters below.
#pragma once

enum {
    ROUTINE_LENGTH,      // Of the words. It is not 0.
    ROUTINE_TILE_LENGTH, // The target's `sort_tile_length`. Only sort_tile may have less.
    ROUTINE_SHIFT,
    ROUTINE_BITS,      // A word's digit is this many bits, from `shift` up. It is not 0.
    ROUTINE_KEY_COUNT, // Those of a radix pass have none.
    ROUTINE_PARAMETERS,
    ROUTINE_HAS_SUMS = ROUTINE_KEY_COUNT,     // Only place_digits reads it.
    ROUTINE_CHUNK_KEYS = ROUTINE_TILE_LENGTH, // Only segment_starts reads it.
    // sum_by_key has no tiles or digits, and these take their places.
    ROUTINE_LINES = ROUTINE_TILE_LENGTH,
    ROUTINE_WIDTH = ROUTINE_SHIFT,
};

enum { ROUTINE_MAX_INPUTS = 4, ROUTINE_MAX_PARAMETERS = 24, SUM_CHUNKS = 64 };
// A radix pass has at least one chunk's digits. Its counts have 16 bits, and four fill an i64.
enum { DIGIT_BITS_OF_A_CHUNK = 3, DIGITS_PER_CHUNK = 1 << DIGIT_BITS_OF_A_CHUNK };
enum { COUNTS_PER_WORD = 4, TILES_PER_GROUP = 16 };

// X(identifier, name, inputs, parameters)
//
// sort_tile(words) -> sorted[length]
//     A chunk for each tile. Each tile's words, in the order of their digits. Those with equal
//     digits keep their order. Here alone, `bits` may be more than the target's `sort_digit_bits`,
//     and a digit is that of the key less `key_count` for each earlier tile.
// count_digits(words) -> counts[tiles][1 << bits], of u16
//     A chunk for each tile. How many of the tile's words have each digit.
// sum_counts(counts) -> earlier[groups + 1][1 << bits]
//     A chunk for each DIGITS_PER_CHUNK digits. How many words with each digit lie before each
//     group of TILES_PER_GROUP tiles. So the last row has each digit's total.
// place_digits(words, counts, earlier) -> sorted[length]
//     A chunk for each tile. A stable sort of all the words: a word's place is the sum of the
//     totals of the smaller digits, its digit's counts in earlier tiles, and its rank among its
//     tile's equals. Without `has_sums` it ignores `earlier`, and each chunk adds up all the
//     counts.
// segment_starts(sorted) -> starts[key_count + 1]
//     A chunk for each `chunk_keys` results. For each key up to and including `key_count`, the
//     number of words whose key, `word >> shift`, is smaller.
// sum_by_key(keys[length], rows[lines][length][width]) -> sums[lines][key_count][width]
//     SUM_CHUNKS chunks. Only a target with a `narrowest_sorted_row` has it. The rows are floats of
//     `bits` bits. Each sum is -0.0, plus the rows with its key in their order.
#define ROUTINES(X)                                                                                \
    X(SORT_TILE, sort_tile, 1, ROUTINE_PARAMETERS)                                                 \
    X(COUNT_DIGITS, count_digits, 1, ROUTINE_PARAMETERS)                                           \
    X(SUM_COUNTS, sum_counts, 1, ROUTINE_PARAMETERS)                                               \
    X(PLACE_DIGITS, place_digits, 3, ROUTINE_PARAMETERS)                                           \
    X(SEGMENT_STARTS, segment_starts, 1, ROUTINE_PARAMETERS)                                       \
    X(SUM_BY_KEY, sum_by_key, 2, ROUTINE_PARAMETERS)
// Only a target with a `least_separable_bytes` has this one: see separable.h. Its source may be
// an argument's memory, and it rounds its sums to the dtype that they are stored as.
#define WINDOW_ROUTINES(X) X(SEPARABLE_SUMS, separable_sums, 4, SEPARABLE_PARAMETERS)
#define ALL_ROUTINES(X) ROUTINES(X) WINDOW_ROUTINES(X)

typedef enum routine {
#define X(identifier, ...) ROUTINE_##identifier,
    ALL_ROUTINES(X)
#undef X
        ROUTINE_COUNT,
} routine;

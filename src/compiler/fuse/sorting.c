#include "compiler/fuse/sorting.h"

#include "support/base/numbers.h"

// The bits that hold every number from 0 to `largest`, and at least one.
static int bits_for(int64_t largest) {
    return 64 - __builtin_clzll((uint64_t)largest | 1);
}

static expr *binary(expr_pool *pool, primitive op, expr *a, expr *b) {
    return expr_apply(pool, op, a, b, NULL);
}

// Sorts by one digit, which the parameters give.
static expr *radix_pass(expr_pool *pool, expr *words, int64_t *parameters) {
    // Each tile can add up this many counts by itself in less time than another launch takes.
    enum { FEW_COUNTS = 1 << 16, FEW_TILES = 256 };
    const int64_t tiles = divide_up(words->length, parameters[ROUTINE_TILE_LENGTH]);
    const int64_t digits = (int64_t)1 << parameters[ROUTINE_BITS];
    parameters[ROUTINE_HAS_SUMS] = tiles > FEW_TILES || tiles * digits > FEW_COUNTS;
    expr *counts = expr_routine(pool, ROUTINE_COUNT_DIGITS, &words, parameters,
                                tiles * digits / COUNTS_PER_WORD, tiles);
    expr *earlier = counts;
    if (parameters[ROUTINE_HAS_SUMS])
        earlier = expr_routine(pool, ROUTINE_SUM_COUNTS, &counts, parameters,
                               (divide_up(tiles, TILES_PER_GROUP) + 1) * digits,
                               digits / DIGITS_PER_CHUNK);
    return expr_routine(pool, ROUTINE_PLACE_DIGITS, (expr *[]){words, counts, earlier}, parameters,
                        words->length, tiles);
}

// `whole` has the parameters for all of the key's bits.
static expr *sorted_words(expr_pool *pool, const target_description *target, expr *words,
                          const int64_t *whole, int64_t lines) {
    int64_t pass[ROUTINE_PARAMETERS];
    memcpy(pass, whole, sizeof pass);
    const int64_t line_length = words->length / lines;
    const int64_t lines_of_tile = min_i64(target->sort_tile_length / line_length, lines);
    if (lines_of_tile > 0) {
        pass[ROUTINE_TILE_LENGTH] = lines_of_tile * line_length;
        pass[ROUTINE_KEY_COUNT] = lines_of_tile * (whole[ROUTINE_KEY_COUNT] / lines);
        pass[ROUTINE_BITS] = bits_for(pass[ROUTINE_KEY_COUNT]);
        return expr_routine(pool, ROUTINE_SORT_TILE, &words, pass, words->length,
                            divide_up(lines, lines_of_tile));
    }
    const int64_t end = whole[ROUTINE_SHIFT] + whole[ROUTINE_BITS];
    // The passes share the bits evenly, since a pass with fewer digits writes longer runs.
    for (int64_t left = divide_up(whole[ROUTINE_BITS], target->sort_digit_bits); left > 0; left--) {
        pass[ROUTINE_BITS] =
            max_i64(divide_up(end - pass[ROUTINE_SHIFT], left), DIGIT_BITS_OF_A_CHUNK);
        words = radix_pass(pool, words, pass);
        pass[ROUTINE_SHIFT] += pass[ROUTINE_BITS];
    }
    return words;
}

// A chunk first finds where its keys lie, so many keys are taken in longer runs.
static expr *starts_of(expr_pool *pool, expr *sorted, int64_t *parameters) {
    enum { FEWEST_KEYS = 256, MOST_KEYS = 1024, ENOUGH_CHUNKS = 1024 };
    const int64_t count = parameters[ROUTINE_KEY_COUNT] + 1;
    const int64_t keys = min_i64(round_up(divide_up(count, ENOUGH_CHUNKS), FEWEST_KEYS), MOST_KEYS);
    parameters[ROUTINE_CHUNK_KEYS] = keys;
    return expr_routine(pool, ROUTINE_SEGMENT_STARTS, &sorted, parameters, count,
                        divide_up(count, keys));
}

segments segments_of(expr_pool *pool, const target_description *target, expr *keys, int64_t length,
                     int64_t key_count, int64_t lines) {
    const int position_bits = bits_for(length - 1), key_bits = bits_for(key_count);
    if (position_bits + key_bits > 63)
        arena_raise(pool->memory, WICK_LIMIT, "there are too many indices and places to sort");
    int64_t parameters[ROUTINE_PARAMETERS] = {[ROUTINE_LENGTH] = length,
                                              [ROUTINE_TILE_LENGTH] = target->sort_tile_length,
                                              [ROUTINE_SHIFT] = position_bits,
                                              [ROUTINE_BITS] = key_bits,
                                              [ROUTINE_KEY_COUNT] = key_count};
    expr *shift = expr_known(pool, position_bits);
    expr *raised = binary(pool, PRIM_shift_left, expr_cast(pool, keys, TYPE_I64), shift);
    expr *words = binary(pool, PRIM_bit_or, raised, expr_index(pool, length));
    expr *sorted = sorted_words(pool, target, words, parameters, lines);
    expr *position_mask = expr_known(pool, ((int64_t)1 << position_bits) - 1);
    return (segments){.order = binary(pool, PRIM_bit_and, sorted, position_mask),
                      .keys = binary(pool, PRIM_shift_right, sorted, shift),
                      .starts = starts_of(pool, sorted, parameters)};
}

expr *sums_without_sorting(expr_pool *pool, const target_description *target,
                           const keyed_rows *of) {
    enum { FEWEST_ROWS = 4096 }; // Fewer are soon sorted, and then need not be stored.
    const compute_type type = of->rows->type;
    if (of->width >= target->narrowest_sorted_row || !type_is_float(type) ||
        of->lines * of->length < FEWEST_ROWS)
        return NULL;
    // This changes no number, but rows that are known to be halves would be stored as such.
    expr *rows = binary(pool, PRIM_add, of->rows, expr_number(pool, type, -0.0));
    expr *inputs[] = {expr_with_length(pool, of->keys, of->length),
                      expr_with_length(pool, rows, of->lines * of->length * of->width)};
    const int64_t parameters[ROUTINE_PARAMETERS] = {[ROUTINE_LENGTH] = of->length,
                                                    [ROUTINE_LINES] = of->lines,
                                                    [ROUTINE_WIDTH] = of->width,
                                                    [ROUTINE_BITS] = 8 * type_size(type),
                                                    [ROUTINE_KEY_COUNT] = of->key_count};
    return expr_routine(pool, ROUTINE_SUM_BY_KEY, inputs, parameters,
                        of->lines * of->key_count * of->width, SUM_CHUNKS);
}

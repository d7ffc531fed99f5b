#include "runtime/cpu/routines.h"

#include "runtime/cpu/walk.h"
#include "support/base/numbers.h"

// sort_tile takes at most this many bits in a pass. For few words it takes fewer, since a pass
// also visits every digit.
enum { WIDEST_DIGIT = 11, NARROWEST_DIGIT = 4 };

typedef struct digit_field {
    int shift, bits;
    int64_t least; // It is taken from each word first.
} digit_field;

typedef struct routine_call {
    int64_t *const *arrays; // The inputs, then the output.
    int64_t length, tile_length, key_count, chunk, threads;
    const uint64_t *parameters;
    digit_field digit;
    int64_t *scratch;
} routine_call;

static int64_t digit_count(digit_field field) {
    return (int64_t)1 << field.bits;
}

static int64_t digit_of(int64_t word, digit_field field) {
    return (word - field.least) >> field.shift & (digit_count(field) - 1);
}

static void count_words(int64_t *counts, const int64_t *words, span some, digit_field field) {
    memset(counts, 0, digit_count(field) * sizeof *counts);
    for (int64_t i = some.begin; i < some.end; i++) counts[digit_of(words[i], field)]++;
}

// For each digit, the sum of the totals of the smaller ones. The two arrays may be one.
static void find_first_places(int64_t *places, const int64_t *totals, digit_field field) {
    int64_t before = 0;
    for (int64_t digit = 0; digit < digit_count(field); digit++) {
        const int64_t total = totals[digit];
        places[digit] = before;
        before += total;
    }
}

static void place_words(int64_t *sorted, int64_t *places, const int64_t *words, span some,
                        digit_field field) {
    for (int64_t i = some.begin; i < some.end; i++) {
        const int64_t word = words[i];
        sorted[places[digit_of(word, field)]++] = word;
    }
}

static span own_tile(const routine_call *call) {
    return span_at(call->chunk, call->tile_length, call->length);
}

static void run_sort_tile(const routine_call *call) {
    const span tile = own_tile(call), all = {0, tile.end - tile.begin};
    const int64_t length_bits = __builtin_ctzll(power_of_two_above(all.end));
    const int64_t widest = min_i64(max_i64(length_bits, NARROWEST_DIGIT), WIDEST_DIGIT);
    const int passes = (int)divide_up(call->digit.bits, widest);
    const int end = call->digit.shift + call->digit.bits;
    int64_t *places = call->scratch, *spare = places + (1 << WIDEST_DIGIT);
    const int64_t *words = call->arrays[0] + tile.begin;
    digit_field field = {.shift = call->digit.shift,
                         .least = call->chunk * call->key_count << call->digit.shift};
    for (int left = passes; left > 0; left--) {
        field.bits = (int)divide_up(end - field.shift, left);
        // The two arrays take turns, so that the last pass fills the output.
        int64_t *sorted = left % 2 ? call->arrays[1] + tile.begin : spare;
        count_words(places, words, all, field);
        find_first_places(places, places, field);
        place_words(sorted, places, words, all, field);
        words = sorted;
        field.shift += field.bits;
    }
}

static int64_t tile_count(const routine_call *call) {
    return divide_up(call->length, call->tile_length);
}

static uint16_t *counts_of_tile(const routine_call *call, int array, int64_t tile) {
    return (uint16_t *)call->arrays[array] + tile * digit_count(call->digit);
}

static void run_count_digits(const routine_call *call) {
    count_words(call->scratch, call->arrays[0], own_tile(call), call->digit);
    uint16_t *counts = counts_of_tile(call, 1, call->chunk);
    for (int64_t digit = 0; digit < digit_count(call->digit); digit++)
        counts[digit] = (uint16_t)call->scratch[digit];
}

static void add_counts(int64_t *sums, const routine_call *call, int array, span tiles,
                       span digits) {
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        const uint16_t *counts = counts_of_tile(call, array, tile);
        for (int64_t digit = digits.begin; digit < digits.end; digit++)
            sums[digit] += counts[digit];
    }
}

static void run_sum_counts(const routine_call *call) {
    const int64_t digits = digit_count(call->digit), tiles = tile_count(call);
    const span own = span_at(call->chunk, DIGITS_PER_CHUNK, digits);
    int64_t *earlier = call->arrays[1];
    memset(earlier + own.begin, 0, DIGITS_PER_CHUNK * sizeof *earlier);
    for (int64_t group = 0; group * TILES_PER_GROUP < tiles; group++) {
        memcpy(earlier + digits + own.begin, earlier + own.begin,
               DIGITS_PER_CHUNK * sizeof *earlier);
        earlier += digits;
        add_counts(earlier, call, 0, span_at(group, TILES_PER_GROUP, tiles), own);
    }
}

static void run_place_digits(const routine_call *call) {
    const int64_t digits = digit_count(call->digit), tiles = tile_count(call);
    const span all = {0, digits};
    int64_t *places = call->scratch;
    span unsummed = {0, call->chunk};
    if (call->parameters[ROUTINE_HAS_SUMS]) {
        const int64_t *earlier = call->arrays[2], group = call->chunk / TILES_PER_GROUP;
        find_first_places(places, earlier + divide_up(tiles, TILES_PER_GROUP) * digits,
                          call->digit);
        for (int64_t digit = 0; digit < digits; digit++)
            places[digit] += earlier[group * digits + digit];
        unsummed.begin = group * TILES_PER_GROUP;
    } else {
        memset(places, 0, digits * sizeof *places);
        add_counts(places, call, 1, (span){0, tiles}, all);
        find_first_places(places, places, call->digit);
    }
    add_counts(places, call, 1, unsummed, all);
    place_words(call->arrays[3], places, call->arrays[0], own_tile(call), call->digit);
}

// The first place in `range` whose word is not below `bound`, or its end. The steps double until
// they pass it, so one that is near the start is found at once.
static int64_t first_not_below(const int64_t *sorted, span range, int64_t bound) {
    // Where keys are far more than words, most have none.
    if (range.begin == range.end || sorted[range.begin] >= bound) return range.begin;
    int64_t step = 8;
    while (step < range.end - range.begin && sorted[range.begin + step - 1] < bound) {
        range.begin += step;
        step *= 2;
    }
    int64_t left = min_i64(step, range.end - range.begin);
    // Sums take the place of branches, which no processor could predict here.
    while (left > 1) {
        const int64_t half = left / 2;
        range.begin += sorted[range.begin + half - 1] < bound ? half : 0;
        left -= half;
    }
    return range.begin + (sorted[range.begin] < bound);
}

static void run_segment_starts(const routine_call *call) {
    const span keys =
        span_at(call->chunk, (int64_t)call->parameters[ROUTINE_CHUNK_KEYS], call->key_count + 1);
    span rest = {0, call->length};
    for (int64_t key = keys.begin; key < keys.end; key++) {
        rest.begin = first_not_below(call->arrays[0], rest, key << call->digit.shift);
        call->arrays[1][key] = rest.begin;
    }
}

static void run_sum_by_key(const routine_call *call) {
    sum_by_key((void *const *)call->arrays, call->parameters, call->chunk, call->scratch,
               call->threads);
}

void routine_run(const program *code, const uint64_t *record, int64_t chunk, char *scratch,
                 int64_t threads) {
    static void (*const functions[])(const routine_call *) = {
#define X(identifier, name, ...) run_##name,
        ROUTINES(X)
#undef X
    };
    const record_layout at = program_record(code);
    const uint64_t *parameters = record + at.parameters;
    const routine_call call = {
        .arrays = (int64_t *const *)(record + at.pointers),
        .length = (int64_t)parameters[ROUTINE_LENGTH],
        .tile_length = (int64_t)parameters[ROUTINE_TILE_LENGTH],
        .key_count = (int64_t)parameters[ROUTINE_KEY_COUNT],
        .chunk = chunk,
        .threads = threads,
        .parameters = parameters,
        .digit = {.shift = (int)parameters[ROUTINE_SHIFT], .bits = (int)parameters[ROUTINE_BITS]},
        .scratch = (int64_t *)scratch};
    functions[code->routine](&call);
}

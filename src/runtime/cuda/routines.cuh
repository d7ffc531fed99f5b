// The sort's routines, whose contract is in routine.h. A block takes a tile, and a warp a stretch of
// it, in rounds of one word for each lane. Ranks are counted in that order, so the sort is stable.
#pragma once

#include "compiler/fuse/routine.h"
#include "runtime/cuda/sorting.h"

enum {
    SORT_WARPS = THREADS / 32,
    SORT_ROUNDS = CUDA_SORT_TILE / THREADS,
    SORT_DIGITS = 1 << CUDA_SORT_BITS,
    DIGITS_PER_THREAD = SORT_DIGITS / THREADS,
};

struct sort_memory {
    union {
        u16 places[SORT_WARPS][SORT_DIGITS]; // Where each warp's words of each digit go in the tile.
        u64 words[CUDA_SORT_TILE];
    };
    i64 moves[SORT_DIGITS]; // From a digit's place in the tile to its place in the result.
};
static_assert(sizeof(sort_memory) == CUDA_SORT_BYTES, "source/routines.c asks for this much");

struct digit_field {
    int shift, bits;
    MEMBER u32 of(u64 word) const { return (u32)(word >> shift) & (1 << bits) - 1; }
};

DEVICE digit_field field_of(const u64 *parameters) {
    return {(int)parameters[ROUTINE_SHIFT], (int)parameters[ROUTINE_BITS]};
}

DEVICE u32 words_in_tile(const u64 *parameters, u32 tile) {
    return smaller<i64>(parameters[ROUTINE_LENGTH] - (i64)tile * CUDA_SORT_TILE, CUDA_SORT_TILE);
}

DEVICE u32 place_in_round(int round) {
    return (threadIdx.x / 32 * SORT_ROUNDS + round) * 32 + threadIdx.x % 32;
}

// A short tile is filled up with words that have the highest digit, and so stay at its end.
DEVICE void load_tile(u64 (&words)[SORT_ROUNDS], const u64 *from, u32 count) {
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++)
        words[round] = place_in_round(round) < count ? from[place_in_round(round)] : ~0ULL;
}

// Replaces each count by the sum of those before it, in this thread and in earlier ones.
template <class T> DEVICE void sum_earlier(T (&counts)[DIGITS_PER_THREAD], exchange &shared) {
    T own = 0;
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) own += counts[k];
    T through = own;
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        const T other = __shfl_up_sync(~0U, through, distance);
        if (threadIdx.x % 32 >= distance) through += other;
    }
    u64 *of_warps = shared.halves[shared.turn ^= 1];
    if (threadIdx.x % 32 == 31) of_warps[threadIdx.x / 32] = through;
    __syncthreads();
    UNROLL for (int warp = 0; warp < SORT_WARPS; warp++) through += warp < threadIdx.x / 32 ? (T)of_warps[warp] : 0;
    UNROLL for (int k = DIGITS_PER_THREAD - 1; k >= 0; k--) counts[k] = through -= counts[k];
}

// How many earlier words of this warp have the digit. `seen` counts them, for the later rounds.
DEVICE u32 rank_in_warp(u32 digit, u16 *seen) {
    u32 equals = ~0U;
    UNROLL for (int bit = 0; bit < CUDA_SORT_BITS; bit++) {
        const u32 set = __ballot_sync(~0U, digit >> bit & 1);
        equals &= digit >> bit & 1 ? set : ~set;
    }
    const u32 earlier = __popc(equals & (1U << threadIdx.x % 32) - 1), before = seen[digit];
    __syncwarp();
    if (earlier == 0) seen[digit] = before + __popc(equals);
    __syncwarp();
    return before + earlier;
}

// Leaves the words in shared memory, in the order of their digits. `starts` gets the first places
// of this thread's digits there.
DEVICE void sort_by_digit(const u64 (&words)[SORT_ROUNDS], digit_field field, u32 (&starts)[DIGITS_PER_THREAD], exchange &shared) {
    sort_memory &memory = *(sort_memory *)shared.tile;
    u16 *own = memory.places[threadIdx.x / 32];
    UNROLL for (int digit = 0; digit < SORT_DIGITS; digit += 32) own[digit + threadIdx.x % 32] = 0;
    __syncwarp();
    u32 places[SORT_ROUNDS];
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++) places[round] = rank_in_warp(field.of(words[round]), own);
    __syncthreads();

    const u32 first = threadIdx.x * DIGITS_PER_THREAD;
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) {
        starts[k] = 0;
        UNROLL for (int warp = 0; warp < SORT_WARPS; warp++) starts[k] += memory.places[warp][first + k];
    }
    sum_earlier(starts, shared);
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) {
        u32 next = starts[k];
        UNROLL for (int warp = 0; warp < SORT_WARPS; warp++) {
            const u32 count = memory.places[warp][first + k];
            memory.places[warp][first + k] = next;
            next += count;
        }
    }
    __syncthreads();

    UNROLL for (int round = 0; round < SORT_ROUNDS; round++) places[round] += own[field.of(words[round])];
    __syncthreads();
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++) memory.words[places[round]] = words[round];
    __syncthreads();
}

DEVICE void sort_tile(const u64 *pointers, const u64 *parameters, u32 chunk, exchange &shared) {
    const u32 count = words_in_tile(parameters, 0);
    const digit_field key = field_of(parameters);
    u64 words[SORT_ROUNDS];
    load_tile(words, global<u64>(pointers[0]), count);
    _Pragma("unroll 1") for (int done = 0; done < key.bits; done += CUDA_SORT_BITS) {
        u32 starts[DIGITS_PER_THREAD];
        sort_by_digit(words, {key.shift + done, smaller<int>(key.bits - done, CUDA_SORT_BITS)}, starts, shared);
        load_tile(words, ((sort_memory *)shared.tile)->words, count);
        __syncthreads();
    }
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++)
        if (place_in_round(round) < count) global<u64>(pointers[1])[place_in_round(round)] = words[round];
}

DEVICE void count_digits(const u64 *pointers, const u64 *parameters, u32 tile, exchange &shared) {
    const u32 count = words_in_tile(parameters, tile);
    const digit_field field = field_of(parameters);
    u64 words[SORT_ROUNDS];
    load_tile(words, global<u64>(pointers[0]) + (i64)tile * CUDA_SORT_TILE, count);
    u32 *counts = (u32 *)shared.tile;
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) counts[k * THREADS + threadIdx.x] = 0;
    __syncthreads();
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++)
        if (place_in_round(round) < count) atomicAdd(counts + field.of(words[round]), 1U);
    __syncthreads();
    for (u32 digit = threadIdx.x; digit < 1U << field.bits; digit += THREADS)
        global<i64>(pointers[1])[((i64)tile << field.bits) + digit] = counts[digit];
}

// The threads of a digit each take a stretch of the tiles: once for its total, and again to write.
DEVICE void sum_counts(const u64 *pointers, const u64 *parameters, u32 chunk, exchange &shared) {
    constexpr u32 STRETCHES = THREADS / DIGITS_PER_CHUNK;
    const int bits = field_of(parameters).bits;
    const u32 digit = chunk * DIGITS_PER_CHUNK + threadIdx.x % DIGITS_PER_CHUNK, stretch = threadIdx.x / DIGITS_PER_CHUNK;
    const i64 tiles = digit >> bits ? 0 : (parameters[ROUTINE_LENGTH] + CUDA_SORT_TILE - 1) / CUDA_SORT_TILE;
    const i64 begin = tiles * stretch / STRETCHES, end = tiles * (stretch + 1) / STRETCHES;
    const i64 *__restrict__ counts = global<i64>(pointers[0]) + digit;
    i64 *__restrict__ earlier = global<i64>(pointers[1]) + digit;
    i64 sum = 0;
    _Pragma("unroll 8") for (i64 tile = begin; tile < end; tile++) sum += counts[tile << bits];
    u64 *totals = shared.halves[0];
    totals[threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
    for (u32 other = 0; other < stretch; other++) sum += totals[other * DIGITS_PER_CHUNK + threadIdx.x % DIGITS_PER_CHUNK];
    _Pragma("unroll 8") for (i64 tile = begin; tile < end; tile++) {
        earlier[tile << bits] = sum;
        sum += counts[tile << bits];
    }
    if (tiles > 0 && stretch == STRETCHES - 1) earlier[tiles << bits] = sum;
}

// The tile is sorted first, so that neighbouring threads write to neighbouring places.
DEVICE void place_digits(const u64 *pointers, const u64 *parameters, u32 tile, exchange &shared) {
    sort_memory &memory = *(sort_memory *)shared.tile;
    const u32 count = words_in_tile(parameters, tile), first = threadIdx.x * DIGITS_PER_THREAD;
    const digit_field field = field_of(parameters);
    const i64 tiles = (parameters[ROUTINE_LENGTH] + CUDA_SORT_TILE - 1) / CUDA_SORT_TILE;
    const i64 *earlier = global<i64>(pointers[1]);
    u64 words[SORT_ROUNDS];
    load_tile(words, global<u64>(pointers[0]) + (i64)tile * CUDA_SORT_TILE, count);
    i64 smaller_digits[DIGITS_PER_THREAD], earlier_tiles[DIGITS_PER_THREAD];
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) {
        const bool exists = first + k < 1U << field.bits;
        smaller_digits[k] = exists ? earlier[(tiles << field.bits) + first + k] : 0;
        earlier_tiles[k] = exists ? earlier[((i64)tile << field.bits) + first + k] : 0;
    }
    sum_earlier(smaller_digits, shared);
    u32 starts[DIGITS_PER_THREAD];
    sort_by_digit(words, field, starts, shared);
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) memory.moves[first + k] = smaller_digits[k] + earlier_tiles[k] - starts[k];
    __syncthreads();
    _Pragma("unroll 4") for (u32 place = threadIdx.x; place < count; place += THREADS) {
        const u64 word = memory.words[place];
        global<u64>(pointers[2])[memory.moves[field.of(word)] + place] = word;
    }
}

// A binary search for each key.
DEVICE void segment_starts(const u64 *pointers, const u64 *parameters, u32 chunk, exchange &shared) {
    static_assert(KEYS_PER_CHUNK == THREADS, "a thread takes a key");
    const u64 key = (u64)chunk * KEYS_PER_CHUNK + threadIdx.x;
    if (key > parameters[ROUTINE_KEY_COUNT]) return;
    const u64 least = key << parameters[ROUTINE_SHIFT];
    i64 low = 0, high = parameters[ROUTINE_LENGTH];
    _Pragma("unroll 1") while (low < high) {
        const i64 middle = (low + high) / 2;
        if (global<u64>(pointers[0])[middle] < least) low = middle + 1;
        else high = middle;
    }
    global<i64>(pointers[1])[key] = low;
}

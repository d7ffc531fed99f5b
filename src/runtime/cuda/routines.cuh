// The sort's routines, whose contract is in routine.h. A block takes a tile, and a warp a stretch of
// it, in rounds of one word for each lane. Ranks are counted in that order, so the sort is stable.
#pragma once

#include "compiler/fuse/routine.h"
#include "runtime/device/gpu_sort.h"

enum {
    SORT_WARPS = THREADS / 32,
    SORT_ROUNDS = CUDA_SORT_TILE / THREADS,
    SORT_DIGITS = 1 << CUDA_SORT_BITS,
    DIGITS_PER_THREAD = SORT_DIGITS / THREADS,
};

struct alignas(16) warp_ranks {
    u16 places[SORT_DIGITS]; // Where the warp's words of each digit go in the tile.
    u32 lanes[SORT_DIGITS];  // Those that have each digit in the present round.
};

struct sort_memory {
    union {
        warp_ranks warps[SORT_WARPS];
        u64 words[CUDA_SORT_TILE];
    };
    union {
        u32 counted[2][DIGITS_PER_CHUNK][SORT_DIGITS / DIGITS_PER_CHUNK]; // See add_up_counts.
        i64 moves[SORT_DIGITS]; // From a digit's place in the tile to its place in the result.
    };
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
    return smaller<i64>(parameters[ROUTINE_LENGTH] - tile * parameters[ROUTINE_TILE_LENGTH], parameters[ROUTINE_TILE_LENGTH]);
}

DEVICE u32 place_in_round(int round) {
    return (threadIdx.x / 32 * SORT_ROUNDS + round) * 32 + threadIdx.x % 32;
}

DEVICE i64 tile_count(const u64 *parameters) {
    return (parameters[ROUTINE_LENGTH] + CUDA_SORT_TILE - 1) / CUDA_SORT_TILE;
}

// A short tile is filled up with words that have the highest digit, and so stay at its end.
// What is loaded before the wait for the previous kernel must bypass this processor's cache.
template <bool IsEarly = false> DEVICE void load_tile(u64 (&words)[SORT_ROUNDS], const u64 *from, u32 count) {
    from += place_in_round(0);
    const int left = count - place_in_round(0);
    if (count == CUDA_SORT_TILE) {
        UNROLL for (int round = 0; round < SORT_ROUNDS; round++) words[round] = IsEarly ? __ldcg(from + 32 * round) : from[32 * round];
        return;
    }
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++)
        words[round] = 32 * round >= left ? ~0ULL : IsEarly ? __ldcg(from + 32 * round) : from[32 * round];
}

template <class T> DEVICE T sum_through_lane(T through) {
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        const T other = __shfl_up_sync(~0U, through, distance);
        if (threadIdx.x % 32 >= distance) through += other;
    }
    return through;
}

// Replaces each count by the sum of those before it, in this thread and in earlier ones.
template <class T> DEVICE void sum_earlier(T (&counts)[DIGITS_PER_THREAD], exchange &shared) {
    T own = 0;
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) own += counts[k];
    T through = sum_through_lane(own);
    u64 *of_warps = shared.halves[shared.turn ^= 1];
    if (threadIdx.x % 32 == 31) of_warps[threadIdx.x / 32] = through;
    __syncthreads();
    UNROLL for (int warp = 0; warp < SORT_WARPS; warp++) through += warp < threadIdx.x / 32 ? (T)of_warps[warp] : 0;
    UNROLL for (int k = DIGITS_PER_THREAD - 1; k >= 0; k--) counts[k] = through -= counts[k];
}

// How many earlier words of this warp have the digit. `places` counts them, for the later rounds.
DEVICE u32 rank_in_warp(u32 digit, warp_ranks &own) {
    const u32 lane = 1U << threadIdx.x % 32;
    atomicOr(&own.lanes[digit], lane);
    __syncwarp();
    const u32 equals = own.lanes[digit], earlier = __popc(equals & lane - 1), before = own.places[digit];
    __syncwarp();
    if (earlier == 0) {
        own.places[digit] = before + __popc(equals);
        own.lanes[digit] = 0;
    }
    __syncwarp();
    return before + earlier;
}

// Leaves the words in shared memory, in the order of their digits. `starts` gets the first places
// of this thread's digits there.
DEVICE void sort_by_digit(const u64 (&words)[SORT_ROUNDS], digit_field field, u32 (&starts)[DIGITS_PER_THREAD], exchange &shared) {
    sort_memory &memory = *(sort_memory *)shared.tile;
    warp_ranks &own = memory.warps[threadIdx.x / 32];
    UNROLL for (int k = 0; k < sizeof own / sizeof(uint4); k += 32) ((uint4 *)&own)[k + threadIdx.x % 32] = {};
    __syncwarp();
    u32 places[SORT_ROUNDS]; // Each starts as a rank, with the digit above it, to save registers.
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++) {
        const u32 digit = field.of(words[round]);
        places[round] = digit << 16 | rank_in_warp(digit, own);
        asm("" : "+r"(places[round]));
    }
    __syncthreads();

    const u32 first = threadIdx.x * DIGITS_PER_THREAD;
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) {
        starts[k] = 0;
        UNROLL for (int warp = 0; warp < SORT_WARPS; warp++) starts[k] += memory.warps[warp].places[first + k];
    }
    sum_earlier(starts, shared);
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) {
        u32 next = starts[k];
        UNROLL for (int warp = 0; warp < SORT_WARPS; warp++) {
            const u32 count = memory.warps[warp].places[first + k];
            memory.warps[warp].places[first + k] = next;
            next += count;
        }
    }
    __syncthreads();

    UNROLL for (int round = 0; round < SORT_ROUNDS; round++) places[round] = (places[round] & 0xffff) + own.places[places[round] >> 16];
    __syncthreads();
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++) memory.words[places[round]] = words[round];
    __syncthreads();
}

DEVICE void sort_tile(const u64 *pointers, const u64 *parameters, u32 tile, exchange &shared) {
    const u32 count = words_in_tile(parameters, tile);
    const digit_field key = field_of(parameters);
    const u64 first = tile * parameters[ROUTINE_TILE_LENGTH], least = tile * parameters[ROUTINE_KEY_COUNT] << key.shift;
    await_previous_kernel();
    u64 words[SORT_ROUNDS];
    load_tile(words, global<u64>(pointers[0]) + first, count);
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++) words[round] -= place_in_round(round) < count ? least : 0;
    _Pragma("unroll 1") for (int done = 0; done < key.bits; done += CUDA_SORT_BITS) {
        u32 starts[DIGITS_PER_THREAD];
        sort_by_digit(words, {key.shift + done, smaller<int>(key.bits - done, CUDA_SORT_BITS)}, starts, shared);
        load_tile(words, ((sort_memory *)shared.tile)->words, count);
        __syncthreads();
    }
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++)
        if (place_in_round(round) < count) global<u64>(pointers[1])[first + place_in_round(round)] = words[round] + least;
}

DEVICE void count_digits(const u64 *pointers, const u64 *parameters, u32 tile, exchange &shared) {
    const u32 count = words_in_tile(parameters, tile);
    const digit_field field = field_of(parameters);
    u32 *counts = (u32 *)shared.tile;
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) counts[k * THREADS + threadIdx.x] = 0;
    __syncthreads();
    // The next kernel needs more shared memory, which only an idle processor can set aside. If it
    // started early, its blocks would crowd onto the first few that fall idle.
    await_previous_kernel<false>();
    u64 words[SORT_ROUNDS];
    load_tile(words, global<u64>(pointers[0]) + (i64)tile * CUDA_SORT_TILE, count);
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++)
        if (place_in_round(round) < count) atomicAdd(counts + field.of(words[round]), 1U);
    __syncthreads();
    for (u32 digit = threadIdx.x; digit < 1U << field.bits; digit += THREADS)
        global<u16>(pointers[1])[((i64)tile << field.bits) + digit] = counts[digit];
}

// One tile's counts of one chunk's digits. Those of a few tiles can be added as they are, since no
// sum carries into its neighbour.
struct chunk_counts : pack<plain<u16, u32>, DIGITS_PER_CHUNK> {
    enum { MOST_ADDED = 8 };
    static_assert(MOST_ADDED * CUDA_SORT_TILE < 1 << 16, "a sum must fit 16 bits");
    MEMBER void add(const chunk_counts &more, bool is_wanted) {
        UNROLL for (int k = 0; k < DIGITS_PER_CHUNK / 2; k++) words[k] += is_wanted ? more.words[k] : 0;
    }
};

// Adds the counts of MOST_ADDED tiles, `step` apart, to `all` if they come before `end`, and to
// `earlier` if they come before `own`.
DEVICE void add_tiles(u32 (&all)[DIGITS_PER_CHUNK], u32 (&earlier)[DIGITS_PER_CHUNK], const u16 *counts, int bits, int first, int step, int own, int end) {
    chunk_counts loaded[chunk_counts::MOST_ADDED], sums[2] = {};
    UNROLL for (int t = 0; t < chunk_counts::MOST_ADDED; t++) loaded[t].load(counts + (first + t * step < end ? first + t * step << bits : 0));
    UNROLL for (int t = 0; t < chunk_counts::MOST_ADDED; t++) {
        sums[0].add(loaded[t], first + t * step < end);
        sums[1].add(loaded[t], first + t * step < own);
    }
    UNROLL for (int k = 0; k < DIGITS_PER_CHUNK; k++) {
        all[k] += sums[0].get(k);
        earlier[k] += sums[1].get(k);
    }
}

// A thread takes a group of tiles, and the block then sums over its threads' groups.
DEVICE void sum_counts(const u64 *pointers, const u64 *parameters, u32 chunk, exchange &shared) {
    const int bits = field_of(parameters).bits;
    const i64 tiles = tile_count(parameters), groups = (tiles + TILES_PER_GROUP - 1) / TILES_PER_GROUP;
    const u16 *counts = global<u16>(pointers[0]) + chunk * DIGITS_PER_CHUNK;
    i64 *earlier = global<i64>(pointers[1]) + chunk * DIGITS_PER_CHUNK;
    i64 carried[DIGITS_PER_CHUNK] = {};
    await_previous_kernel();
    if (threadIdx.x < DIGITS_PER_CHUNK) earlier[threadIdx.x] = 0;
    _Pragma("unroll 1") for (i64 done = 0; done < groups; done += THREADS) {
        const i64 group = done + threadIdx.x;
        u32 sums[DIGITS_PER_CHUNK] = {}, unused[DIGITS_PER_CHUNK] = {};
        const i64 first = group < groups ? group * TILES_PER_GROUP : 0;
        const int end = group < groups ? smaller<i64>(tiles - first, TILES_PER_GROUP) : 0;
        UNROLL for (int t = 0; t < TILES_PER_GROUP; t += chunk_counts::MOST_ADDED)
            add_tiles(sums, unused, counts + (first << bits), bits, t, 1, 0, end);
        u64 *of_warps = shared.halves[shared.turn ^= 1];
        UNROLL for (int k = 0; k < DIGITS_PER_CHUNK; k++) {
            sums[k] = sum_through_lane(sums[k]);
            if (threadIdx.x % 32 == 31) of_warps[k * SORT_WARPS + threadIdx.x / 32] = sums[k];
        }
        __syncthreads();
        UNROLL for (int k = 0; k < DIGITS_PER_CHUNK; k++) {
            i64 through = carried[k] + sums[k];
            UNROLL for (int warp = 0; warp < SORT_WARPS; warp++) {
                through += warp < threadIdx.x / 32 ? of_warps[k * SORT_WARPS + warp] : 0;
                carried[k] += of_warps[k * SORT_WARPS + warp];
            }
            if (group < groups) earlier[(group + 1 << bits) + k] = through;
        }
    }
}

// Adds up the counts of the first `end` tiles in `counted[0]`, and those of the first `own` in
// `counted[1]`. A warp's threads take different digits of one tile.
DEVICE void add_up_counts(sort_memory &memory, const u16 *counts, int bits, int own, int end) {
    const int chunk_bits = bits - DIGIT_BITS_OF_A_CHUNK, width_bits = larger(chunk_bits, 5);
    const u32 chunk = threadIdx.x & (1 << width_bits) - 1, step = THREADS >> width_bits;
    if (chunk >> chunk_bits) return;
    u32 sums[2][DIGITS_PER_CHUNK] = {};
    _Pragma("unroll 1") for (int tile = threadIdx.x >> width_bits; tile < end; tile += step * chunk_counts::MOST_ADDED)
        add_tiles(sums[0], sums[1], counts + chunk * DIGITS_PER_CHUNK, bits, tile, step, own, end);
    UNROLL for (int k = 0; k < DIGITS_PER_CHUNK; k++) {
        atomicAdd(&memory.counted[0][k][chunk], sums[0][k]);
        atomicAdd(&memory.counted[1][k][chunk], sums[1][k]);
    }
}

// The tile is sorted first, so that neighbouring threads write to neighbouring places.
//
// That need not wait for the previous kernel, and so runs beside the summing of the counts. This
// kernel starts only once the one that counts has itself waited, and by then the words are complete.
DEVICE void place_digits(const u64 *pointers, const u64 *parameters, u32 tile, exchange &shared) {
    sort_memory &memory = *(sort_memory *)shared.tile;
    const u32 count = words_in_tile(parameters, tile), first = threadIdx.x * DIGITS_PER_THREAD;
    const digit_field field = field_of(parameters);
    u64 words[SORT_ROUNDS];
    load_tile<true>(words, global<u64>(pointers[0]) + (i64)tile * CUDA_SORT_TILE, count);
    UNROLL for (int k = 0; k < 2 * DIGITS_PER_THREAD; k++) (&memory.counted[0][0][0])[k * THREADS + threadIdx.x] = 0;
    u32 starts[DIGITS_PER_THREAD];
    sort_by_digit(words, field, starts, shared);
    await_previous_kernel();

    const bool has_sums = parameters[ROUTINE_HAS_SUMS];
    const i64 tiles = tile_count(parameters), groups = (tiles + TILES_PER_GROUP - 1) / TILES_PER_GROUP;
    const i64 group = tile / TILES_PER_GROUP, *earlier = global<i64>(pointers[2]);
    i64 smaller_digits[DIGITS_PER_THREAD], earlier_tiles[DIGITS_PER_THREAD];
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) {
        const bool is_summed = has_sums && first + k < 1U << field.bits;
        smaller_digits[k] = is_summed ? earlier[(groups << field.bits) + first + k] : 0;
        earlier_tiles[k] = is_summed ? earlier[(group << field.bits) + first + k] : 0;
    }
    const i64 summed = has_sums ? group * TILES_PER_GROUP : 0;
    add_up_counts(memory, global<u16>(pointers[1]) + (summed << field.bits), field.bits, tile - summed, has_sums ? tile - summed : tiles);
    __syncthreads();
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) {
        const u32 chunk = (first + k) / DIGITS_PER_CHUNK, digit = (first + k) % DIGITS_PER_CHUNK;
        if (!has_sums) smaller_digits[k] = memory.counted[0][digit][chunk];
        earlier_tiles[k] += memory.counted[1][digit][chunk];
    }
    sum_earlier(smaller_digits, shared); // Its barrier frees `counted` for the moves.
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; k++) memory.moves[first + k] = smaller_digits[k] + earlier_tiles[k] - starts[k];
    __syncthreads();
    u64 *sorted = global<u64>(pointers[3]) + threadIdx.x;
    const int left = count - threadIdx.x;
    UNROLL for (int round = 0; round < SORT_ROUNDS; round++) {
        const u64 word = memory.words[round * THREADS + threadIdx.x];
        u64 *to = sorted + memory.moves[field.of(word)];
        if (round * THREADS < left) to[round * THREADS] = word;
    }
}

// The first of `count` sorted words that is not below `least`, or `count`.
template <class Index> DEVICE Index count_below(const u64 *sorted, Index count, u64 least) {
    Index low = 0;
    _Pragma("unroll 1") while (low < count) {
        const Index middle = (low + count) / 2;
        if (sorted[middle] < least) low = middle + 1;
        else count = middle;
    }
    return low;
}

// Each step of a binary search would wait for memory. So the block samples the places that hold its
// keys, a word for each thread, for as long as that narrows them down. Each key then has only the
// stretch between two samples to search.
DEVICE void segment_starts(const u64 *pointers, const u64 *parameters, u32 chunk, exchange &shared) {
    const u64 *sorted = global<u64>(pointers[0]), *samples;
    const int shift = parameters[ROUTINE_SHIFT];
    const u64 first = chunk * parameters[ROUTINE_CHUNK_KEYS];
    const u64 last = smaller<u64>(first + parameters[ROUTINE_CHUNK_KEYS] - 1, parameters[ROUTINE_KEY_COUNT]);
    i64 low = 0, high = parameters[ROUTINE_LENGTH], stretch;
    await_previous_kernel();
    _Pragma("unroll 1") while (true) {
        stretch = (high - low + THREADS - 1) / THREADS;
        const i64 sampled = low + (threadIdx.x + 1) * stretch - 1;
        samples = shared.halves[shared.turn ^= 1];
        shared.halves[shared.turn][threadIdx.x] = stretch > 0 && sampled < high ? sorted[sampled] : ~0ULL;
        __syncthreads();
        if (stretch <= 4) break;
        const u32 below = count_below<u32>(samples, THREADS, (threadIdx.x % 2 ? last : first) << shift);
        const u32 before_first = __shfl_sync(~0U, below, 0), before_last = __shfl_sync(~0U, below, 1);
        if (before_last - before_first > THREADS / 4) break;
        high = smaller(low + (before_last + 1) * stretch, high);
        low += before_first * stretch;
    }
    _Pragma("unroll 1") for (u64 key = first + threadIdx.x; key <= last; key += THREADS) {
        const i64 begin = low + count_below<u32>(samples, THREADS, key << shift) * stretch;
        global<i64>(pointers[1])[key] = begin + count_below(sorted + begin, smaller(stretch - 1, high - begin), key << shift);
    }
}

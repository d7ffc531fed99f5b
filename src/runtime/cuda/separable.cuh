// The routine separable_sums, whose contract is in separable.h.
//
// Taken one result at a time, a window would load each element several times, and singly. So a block
// first sums down the columns. Each thread loads one vector of every row, once, and adds it to all
// the windows that are open. Finished rows go to shared memory, and are then summed along.
#pragma once

#include "compiler/fuse/separable.h"

static_assert(SEPARABLE_LINE == THREADS * SEPARABLE_LANES, "a thread has one vector of a line");

// Where a block's tile starts, and how much of it there is.
struct separable_tile {
    i32 image, plane, row, column, channel;
    i32 rows, columns;
    i32 pixel, end_pixel; // Of the source.
};

// `per_divisor` is 2^31 over the divisor, rounded up. Both are small, so this is exact.
DEVICE i32 small_quotient(i32 dividend, i64 per_divisor) {
    return __umulhi(2 * dividend, (u32)per_divisor);
}

DEVICE i32 end_of_window(const i32 *header) {
    return header[WINDOW_BEGIN] + header[WINDOW_TAPS];
}

// The compiler would work each address out afresh, in several times as many instructions.
template <class T> DEVICE T *moved_on(T *address, i32 elements) {
    u64 moved = (u64)(address + elements);
    asm("" : "+l"(moved));
    return global<T>(moved);
}

// The lines of finished rows, in shared memory. A spare one follows them.
template <bool HasGaps> struct lines_of {
    enum { HAS_GAPS = HasGaps, PITCH = HasGaps ? SEPARABLE_LINE_WITH_GAPS : SEPARABLE_LINE };
    DEVICE u32 place(u32 element) { return element + (HasGaps ? element / 32 : 0); }
};

// ---- Down the columns ----

// A thread's vector of the source's first row. `span` lanes lie within the row, or none if it is idle.
template <class Source> struct source_column {
    const typename Source::bits *top;
    i32 span;
    bool is_whole; // Every row has an aligned vector.
};

template <class Source> DEVICE source_column<Source> find_column(const separable_sizes &of, const separable_tile &tile, u64 source) {
    const i32 place = threadIdx.x * SEPARABLE_LANES, plane = small_quotient(place, of.per_plane_pitch);
    const i32 in_plane = place - plane * (i32)of.plane_pitch, in_line = small_quotient(in_plane, of.per_tile_channels);
    const i32 pixel = tile.pixel + in_line, channel = tile.channel + in_plane - in_line * (i32)of.tile_channels;
    const bool is_live = plane < (i32)of.tile_planes && tile.plane + plane < (i32)of.planes && pixel < tile.end_pixel && channel < (i32)of.channels;
    const i32 span = is_live ? (i32)of.channels - channel + ((i32)of.pixels - 1 - pixel) * (i32)of.run_of_pixel : 0;
    const auto *top = global<typename Source::bits>(source) + (of.offset + tile.image * of.image_stride) + (tile.plane + plane) * of.plane_stride +
                      (pixel * (i32)of.pixel_stride + channel);
    const bool is_aligned = pack<Source, SEPARABLE_LANES>::misalignment(top) == 0 && (i32)of.row_stride % SEPARABLE_LANES == 0;
    return {top, span, !is_live || (is_aligned && span >= SEPARABLE_LANES)};
}

// Loads up to `count` rows, and gives the place of the next batch.
template <class Source, int Batch>
DEVICE const typename Source::bits *load_rows(pack<Source, SEPARABLE_LANES> (&loaded)[Batch], const source_column<Source> &column,
                                              const typename Source::bits *from, i32 row_stride, i32 count) {
    const i32 loads = column.span > 0 ? count : 0;
    if (column.is_whole) {
        UNROLL for (int t = 0; t < Batch; t++, from = moved_on(from, row_stride))
            if (t < loads) loaded[t].load(from);
    } else {
        UNROLL for (int t = 0; t < Batch; t++, from = moved_on(from, row_stride))
            loaded[t].load_strided(t < loads ? from : column.top, 1, column.span);
    }
    return from;
}

// A row's roles in two slots.
struct alignas(16) role_pair {
    struct {
        f32 weight;
        i32 ending;
    } slots[2];
};

DEVICE u32 address_of_lines(const exchange &shared) {
    return __cvta_generic_to_shared(shared.tile);
}

// Each ending becomes the whole address of the line that the slot's sums then go to, which saves working
// that out for every row. Those that the tile has no use for go to a spare line.
template <class Lines>
DEVICE role_pair with_addresses(role_pair roles, const separable_tile &tile, const exchange &shared) {
    UNROLL for (int k = 0; k < 2; k++) {
        const i32 ending = roles.slots[k].ending;
        const u32 line = (u32)(ending - tile.row) < tile.rows ? ending - tile.row : SEPARABLE_ROWS;
        roles.slots[k].ending = ending == ROLE_GOES_ON ? ROLE_GOES_ON : address_of_lines(shared) + line * Lines::PITCH * sizeof(f32);
    }
    return roles;
}

template <class Lines>
DEVICE void finish_window(f32 (&sums)[SEPARABLE_LANES], u32 line, exchange &shared) {
    f32 *const to = (f32 *)(shared.tile + (line + Lines::place(threadIdx.x * SEPARABLE_LANES) * (u32)sizeof(f32) - address_of_lines(shared)));
    pack<as_f32, SEPARABLE_LANES> finished;
    finished.fill(sums);
    if (Lines::HAS_GAPS) finished.store_strided(to, 1, SEPARABLE_LANES);
    else finished.store(to);
    UNROLL for (int lane = 0; lane < SEPARABLE_LANES; lane++) sums[lane] = 0;
}

// The roles of a batch's rows, by row and then by pair of slots. Each thread of a warp brings one pair.
struct batch_roles {
    pack<as_f32, 2> weights[32];
    pack<as_i32, 2> lines[32];
};

template <int Overlap, class Lines, class Source>
DEVICE void sum_down(const source_column<Source> &column, i32 row_stride, const separable_tile &tile, const u64 *pointers, exchange &shared) {
    constexpr int PAIRS = Overlap / 2, BATCH = 9; // A doubling's tile reads two batches of rows.
    static_assert(BATCH * PAIRS <= 32, "a warp loads a batch's roles at once");
    const i32 *windows = global<i32>(pointers[1]) + tile.row * WINDOW_WORDS;
    const i32 begin = windows[WINDOW_BEGIN], end = end_of_window(windows + (tile.rows - 1) * WINDOW_WORDS);
    const auto *from = column.top + (i64)begin * row_stride;
    f32 sums[Overlap][SEPARABLE_LANES] = {};
    _Pragma("unroll 1") for (i32 row = begin; row < end; row += BATCH) {
        const i32 count = end - row;
        role_pair own = global<role_pair>(pointers[0])[smaller<i32>(row * PAIRS + threadIdx.x % 32, end * PAIRS - 1)];
        pack<Source, SEPARABLE_LANES> loaded[BATCH];
        from = load_rows(loaded, column, from, row_stride, count);
        own = with_addresses<Lines>(own, tile, shared);
        batch_roles &roles = ((batch_roles *)shared.halves)[threadIdx.x / 32];
        u32 endings[2]; // By slot of a pair, with a bit for each thread's.
        UNROLL for (int k = 0; k < 2; k++) endings[k] = __ballot_sync(~0U, own.slots[k].ending != ROLE_GOES_ON);
        __syncwarp();
        roles.weights[threadIdx.x % 32].fill({own.slots[0].weight, own.slots[1].weight});
        roles.lines[threadIdx.x % 32].fill({own.slots[0].ending, own.slots[1].ending});
        __syncwarp();
        UNROLL for (int t = 0; t < BATCH; t++) {
            if (t > 0 && t >= count) break;
            UNROLL for (int pair = 0; pair < PAIRS; pair++) {
                const pack<as_f32, 2> weights = roles.weights[t * PAIRS + pair];
                UNROLL for (int k = 0; k < 2; k++)
                    UNROLL for (int lane = 0; lane < SEPARABLE_LANES; lane++)
                        sums[2 * pair + k][lane] = fmaf(weights.get(k), loaded[t].get(lane), sums[2 * pair + k][lane]);
                // This loop goes round once at most. An `if` would be predicated, and so be issued for every row.
                UNROLL for (int k = 0; k < 2; k++)
                    _Pragma("unroll 1") for (; endings[k] >> t * PAIRS + pair & 1; endings[k] &= endings[k] - 1)
                        finish_window<Lines>(sums[2 * pair + k], roles.lines[t * PAIRS + pair].get(k), shared);
            }
        }
    }
}

// ---- Along the rows ----

// `element` is the window's first. `header` is its entry's first piece, and the others lie `step` apart.
template <class Lines>
DEVICE void add_taps(f32 (&sums)[SEPARABLE_ROWS], u32 element, i32 tile_channels, const i32 *header, i32 step, i32 count, exchange &shared) {
    const i32 *piece = header;
    _Pragma("unroll 1") do {
        pack<as_i32, WINDOW_WORDS> weights;
        piece += step;
        weights.load(piece);
        UNROLL for (int k = 0; k < WINDOW_WORDS; k++, element += tile_channels) {
            if (k > 0 && k >= count) break;
            const f32 *tap = (const f32 *)shared.tile + Lines::place(element);
            UNROLL for (int line = 0; line < SEPARABLE_ROWS; line++) sums[line] = fmaf(__int_as_float(weights.get(k)), tap[line * Lines::PITCH], sums[line]);
        }
        count -= WINDOW_WORDS;
    } while (count > 0);
}

// A thread takes the same place in all the lines, so each weight is loaded once for them all.
template <class Result, class Lines>
DEVICE void sum_along(const separable_sizes &of, const separable_tile &tile, const u64 *pointers, exchange &shared) {
    const i32 tile_channels = of.tile_channels, sums_of_plane = (i32)of.tile_columns * tile_channels;
    const i32 row_length = (i32)of.columns * (i32)of.channels, plane_length = (i32)of.rows * row_length;
    const i32 count = smaller<i32>(of.tile_planes, (i32)of.planes - tile.plane) * sums_of_plane;
    auto *const corner = moved_on(global<typename Result::bits>(pointers[4]) + (tile.image * of.planes + tile.plane) * plane_length,
                                  tile.row * row_length + tile.column * (i32)of.channels + tile.channel);
    _Pragma("unroll 1") for (i32 place = threadIdx.x; place < count; place += THREADS) {
        const i32 plane = small_quotient(place, of.per_sums_of_plane), in_plane = place - plane * sums_of_plane;
        const i32 column = small_quotient(in_plane, of.per_tile_channels), channel = in_plane - column * tile_channels;
        if (column >= tile.columns || tile.channel + channel >= (i32)of.channels) continue;
        const i32 *header = global<i32>(pointers[2]) + (tile.column + column) * WINDOW_WORDS;
        pack<as_i32, 2> window;
        window.load(header);
        const i32 first = plane * (i32)of.plane_pitch + (window.get(WINDOW_BEGIN) - tile.pixel) * tile_channels + channel;
        f32 sums[SEPARABLE_ROWS] = {};
        add_taps<Lines>(sums, first, tile_channels, header, (i32)of.columns * WINDOW_WORDS, window.get(WINDOW_TAPS), shared);
        auto *to = moved_on(corner + (i64)plane * plane_length, column * (i32)of.channels + channel);
        UNROLL for (int line = 0; line < SEPARABLE_ROWS; line++, to = moved_on(to, row_length))
            if (line < tile.rows) *to = Result::narrow(sums[line]);
    }
}

// `sizes` are those of the task's axes, and their dividers follow them.
template <class Source, class Result, int Overlap, bool HasGaps>
DEVICE void separable_sums(const u64 *pointers, const u64 *parameters, const u64 *sizes, u32 chunk, exchange &shared) {
    const separable_sizes &of = *(const separable_sizes *)parameters;
    i32 numbers[TILE_AXES];
    locate(numbers, sizes, sizes + TILE_AXES, (i32)chunk);
    separable_tile tile = {numbers[TILES_OF_IMAGES], numbers[TILES_OF_PLANES] * (i32)of.tile_planes, numbers[TILES_OF_ROWS] * (i32)of.tile_rows,
                           numbers[TILES_OF_COLUMNS] * (i32)of.tile_columns, numbers[TILES_OF_CHANNELS] * (i32)of.tile_channels};
    tile.rows = smaller<i32>(of.tile_rows, (i32)of.rows - tile.row);
    tile.columns = smaller<i32>(of.tile_columns, (i32)of.columns - tile.column);
    await_previous_kernel();
    const i32 *windows = global<i32>(pointers[2]) + tile.column * WINDOW_WORDS;
    tile.pixel = windows[WINDOW_BEGIN] & -(i32)of.pixel_multiple;
    tile.end_pixel = end_of_window(windows + (tile.columns - 1) * WINDOW_WORDS);
    const source_column<Source> column = find_column<Source>(of, tile, pointers[3]);
    if (__any_sync(~0U, column.span > 0)) sum_down<Overlap, lines_of<HasGaps>>(column, of.row_stride, tile, pointers, shared);
    __syncthreads();
    sum_along<Result, lines_of<HasGaps>>(of, tile, pointers, shared);
}

// The contract of the routine separable_sums. Generated kernels may begin with this text, so it
// includes no system header.
//
// separable_sums(row_roles, row_windows, column_windows, source) -> sums
//
// The source is [images][planes][rows][pixels][channels] by its strides, and the sums are a dense
// array of as many images, planes and channels. Each is a weighted sum over a window of rows and a
// window of pixels. No window is empty, and one ends before the `overlap`th after it begins.
//
// The tables are of i32, and a weight is the bits of a float.
// - A table of windows is [pieces][windows][WINDOW_WORDS]. A window's first piece is its header.
//   For columns, the later ones have a weight for each tap.
// - The table of roles has `overlap` slots for each row of the source, and window w takes slot
//   w % `overlap`. A slot has the row's weight in that window, and then the window's number if it
//   ends with this row, or else ROLE_GOES_ON. A row that is in no window there has ROLE_NONE.
//
// A chunk is a tile of the sums, and the task's axes count the tiles. The part of a source's row
// that a tile reads is its line: [tile_planes][pixels][tile_channels], with `plane_pitch`
// elements from one plane to the next.
#pragma once

enum { WINDOW_BEGIN, WINDOW_TAPS, WINDOW_WORDS = 4 };
enum { ROLE_GOES_ON = -1, ROLE_NONE = -2 };
enum { TILES_OF_IMAGES, TILES_OF_PLANES, TILES_OF_ROWS, TILES_OF_COLUMNS, TILES_OF_CHANNELS };
enum { TILE_AXES = TILES_OF_CHANNELS + 1 };
// The most that a tile may have. A line is read in vectors of SEPARABLE_LANES.
enum { SEPARABLE_LINE = 1024, SEPARABLE_ROWS = 8, SEPARABLE_LANES = 4 };
// The routine's variant is `overlap`, with this flag if a line has a gap after each 32 elements in
// shared memory. Windows that lie many elements apart then fall into different banks.
enum { SEPARABLE_HAS_GAPS = 8, SEPARABLE_LINE_WITH_GAPS = SEPARABLE_LINE + SEPARABLE_LINE / 32 };

// The routine's parameters.
typedef struct separable_sizes {
    // Of the source, in elements. Channels lie side by side.
    long long offset, image_stride, plane_stride, row_stride, pixel_stride;
    long long planes, pixels, channels;
    long long rows, columns; // Of the sums.

    long long tile_planes, tile_rows, tile_columns, tile_channels, plane_pitch;
    // If vectors run on from one pixel into the next, this is `channels`. Otherwise it is 0, and
    // `tile_channels` is a whole number of vectors.
    long long run_of_pixel;
    long long pixel_multiple; // A line starts at a multiple of this power of two.
    // Each is 2^31 over a size, rounded up. A plane has `tile_columns * tile_channels` sums.
    long long per_plane_pitch, per_tile_channels, per_sums_of_plane;
} separable_sizes;

enum { SEPARABLE_PARAMETERS = sizeof(separable_sizes) / sizeof(long long) };

// Hands a large sum over overlapping windows to the routine separable_sums: see separable.h. The
// windows' bounds and weights are ordinary expressions, which an earlier stage stores as tables.
#include "compiler/fuse/separable.h"

#include "compiler/fuse/domain.h"
#include "compiler/fuse/lower/windows/window.h"

#include <math.h>

enum { IMAGES, CHANNELS, ROWS, COLUMNS, RANK }; // The tensor's axes.
// The routine has 32 bits for a place in a plane, and for a plane's number.
enum { LONGEST_PLANE = 1 << 30, MOST_PLANES = 1 << 30 };
enum { SHORTEST_RUN_BYTES = 64 }; // Of a pixel's channels, if a tile has only some of them.
enum { FEWEST_TILE_ROWS = 2, ENOUGH_TILES = 256 };

// Up to here, gaps in a line cost more instructions than they save in conflicts between banks.
static const double LONGEST_STEP_WITHOUT_GAPS = 3.5;
// Work that follows the routine cannot fuse with it, so the sums may make a trip through memory.
static const double MOST_SUMS_FOR_AN_ELEMENT = 0.4;
// The least share of the tiles' lines that holds elements which no other tile needs to read.
static const double LEAST_USEFUL_SHARE = 0.45;

// How far apart neighbouring windows begin.
static double step_of(const window_axis *axis) {
    return axis->usual_taps / axis->overlap;
}

// ---- Tables ----

static expr *integer(lowering *l, int64_t number) {
    return expr_integer(l->pool, TYPE_I32, number);
}

static expr *coordinate(lowering *l, const shape *table, int axis) {
    return expr_cast(l->pool, coordinate_on(l, table, axis), TYPE_I32);
}

// It has the weights of so many taps, or a few more.
static expr *table_of_windows(lowering *l, const window_axis *axis, int64_t weights) {
    const shape table = {3, {1 + divide_up(weights, WINDOW_WORDS), axis->to, WINDOW_WORDS}};
    expr *at = coordinate(l, &table, 1), *word = coordinate(l, &table, 2);
    const tap_range range = axis->range_at(l, axis, at);
    expr *taps = apply2(l, PRIM_sub, range.end, range.begin);
    expr *header = RECIPE(l, "x == y ? z : w", word, integer(l, WINDOW_BEGIN), range.begin, taps);
    if (weights == 0) return header;
    expr *piece = coordinate(l, &table, 0);
    expr *element =
        RECIPE(l, "x + (y - 1) * z + w", range.begin, piece, integer(l, WINDOW_WORDS), word);
    expr *weight = apply1(l, PRIM_bits_f32, axis->tap_at(l, axis, at, element).weight);
    return apply3(l, PRIM_select, piece, weight, header);
}

static expr *table_of_roles(lowering *l, const window_axis *axis) {
    const shape table = {3, {axis->from, axis->overlap, 2}};
    expr *row = coordinate(l, &table, 0), *slot = coordinate(l, &table, 1);
    expr *at = RECIPE(l, "x + ((y - x) & z)", axis->first_window_at(l, axis, row), slot,
                      integer(l, axis->overlap - 1));
    const tap_range range = axis->range_at(l, axis, at);
    expr *is_used =
        apply2(l, PRIM_bit_and, RECIPE(l, "x >= 0 & x < y", at, on_axis(l, axis, axis->to)),
               RECIPE(l, "x >= y & x < z", row, range.begin, range.end));
    expr *weight = apply1(l, PRIM_bits_f32, axis->tap_at(l, axis, at, row).weight);
    expr *ending = RECIPE(l, "x + 1 == y ? z : w", row, range.end, at, integer(l, ROLE_GOES_ON));
    ending = apply3(l, PRIM_select, is_used, ending, integer(l, ROLE_NONE));
    return apply3(l, PRIM_select, coordinate(l, &table, 2), ending, weight);
}

// ---- The source ----

// The argument that `source` is a view of, with its place there. Otherwise NULL.
static expr *memory_behind(expr *source, const shape *from, index_map *out_place) {
    domain axes = {.rank = from->rank};
    memcpy(axes.size, from->size, from->rank * sizeof *axes.size);
    strides_contiguous(from, axes.element.stride);
    *out_place = axes.element;
    for (; source->kind == EXPR_VIEW; source = source->operands[0]) {
        index_map inner = {.offset = source->offset};
        if (map_through(&axes, out_place, source->layout, &inner).kind) return NULL;
        *out_place = inner;
    }
    return source->kind == EXPR_MEMORY ? source : NULL;
}

// With channels first, each channel is a plane, and with channels last each image. Gives the number
// of the routine's images.
static int64_t describe_source(const shape *from, const index_map *at, bool has_channels_last,
                               separable_sizes *out) {
    const int64_t *size = from->size, *stride = at->stride;
    const int planes = has_channels_last || size[CHANNELS] == 1 ? IMAGES : CHANNELS;
    *out = (separable_sizes){.offset = at->offset,
                             .image_stride = stride[IMAGES],
                             .plane_stride = stride[planes],
                             .row_stride = stride[ROWS],
                             .pixel_stride = stride[COLUMNS],
                             .planes = size[planes],
                             .pixels = size[COLUMNS],
                             .channels = has_channels_last ? size[CHANNELS] : 1};
    if (planes == IMAGES) return 1;
    if (stride[IMAGES] != size[CHANNELS] * stride[CHANNELS]) return size[IMAGES];
    out->planes *= size[IMAGES];
    return 1;
}

// ---- Tiles ----

static int64_t tiles_of_row(const separable_sizes *of) {
    return divide_up(of->planes, of->tile_planes) * divide_up(of->columns, of->tile_columns) *
           divide_up(of->channels, of->tile_channels);
}

// Tries lines of these channels, with the columns cut into more and more strips. It keeps the first
// that take fewer tiles than `best`, whose `tile_planes` is 0 until some line fits.
static void try_channels(separable_sizes *best, const window_axis *axis, int64_t channels) {
    enum { FITTING_TRIES = 8 };
    separable_sizes tried = *best;
    const bool is_dense = channels == tried.channels && channels == tried.pixel_stride;
    tried.run_of_pixel = is_dense ? channels : 0;
    tried.tile_channels = is_dense ? channels : round_up(channels, SEPARABLE_LANES);
    tried.pixel_multiple = tried.tile_channels % SEPARABLE_LANES == 0 ? 1 : SEPARABLE_LANES;
    int64_t strips = divide_up(tried.pixels * tried.tile_channels, SEPARABLE_LINE);
    for (int fitted = 0; fitted < FITTING_TRIES; strips += divide_up(strips, 32)) {
        tried.tile_columns = divide_up(tried.columns, strips);
        // Positions are rounded, which may bring in one more pixel.
        const double reach = (double)(tried.tile_columns - 1) * step_of(axis) + axis->usual_taps;
        const int64_t pixels = min_i64((int64_t)ceil(reach) + tried.pixel_multiple, tried.pixels);
        tried.plane_pitch = round_up(pixels * tried.tile_channels, SEPARABLE_LANES);
        tried.tile_planes = SEPARABLE_LINE / tried.plane_pitch;
        fitted += tried.tile_planes > 0;
        if (tried.tile_planes > 0 &&
            (best->tile_planes == 0 || tiles_of_row(&tried) < tiles_of_row(best)))
            *best = tried;
        if (tried.tile_columns == 1) return;
    }
}

// Gives whether some tile wastes little enough.
static bool choose_line(separable_sizes *of, const window_axis *axis, int element_bytes) {
    const int64_t fewest = SHORTEST_RUN_BYTES / element_bytes;
    try_channels(of, axis, of->channels);
    for (int64_t channels = 4 * fewest; channels >= fewest; channels /= 2)
        if (channels < of->channels) try_channels(of, axis, channels);
    const double elements = (double)of->planes * (double)of->pixels * (double)of->channels;
    return of->tile_planes > 0 &&
           elements >= LEAST_USEFUL_SHARE * (double)tiles_of_row(of) * SEPARABLE_LINE;
}

// Tiles of fewer rows read more of the source twice, but there must be enough to fill the device.
static void choose_rows(separable_sizes *of, int64_t images) {
    const int64_t rows = images * tiles_of_row(of) * of->rows / ENOUGH_TILES;
    of->tile_rows = min_i64(max_i64(rows, FEWEST_TILE_ROWS), SEPARABLE_ROWS);
}

static int64_t per(int64_t size) {
    return divide_up((int64_t)1 << 31, size);
}

static dims count_tiles(const separable_sizes *of, int64_t images) {
    return (dims){.rank = TILE_AXES,
                  .size = {[TILES_OF_IMAGES] = images,
                           [TILES_OF_PLANES] = divide_up(of->planes, of->tile_planes),
                           [TILES_OF_ROWS] = divide_up(of->rows, of->tile_rows),
                           [TILES_OF_COLUMNS] = divide_up(of->columns, of->tile_columns),
                           [TILES_OF_CHANNELS] = divide_up(of->channels, of->tile_channels)}};
}

// ---- The routine ----

static bool suits_routine(const lowering *l, const window *over, const shape *from) {
    if (l->call->target->least_separable_bytes == 0 || over->rank != 2 || from->rank != RANK)
        return false;
    const shape to = window_result(over, from);
    return over->axes[0].overlap > 0 && over->axes[1].overlap > 0 &&
           (double)shape_length(&to) <= MOST_SUMS_FOR_AN_ELEMENT * (double)shape_length(from);
}

// Whether the node is one of the graph's results, as it is or after casts.
static bool is_result(const wick_graph *graph, const graph_node *node) {
    for (size_t i = 0; i < graph->result_count; i++) {
        const graph_node *made = &graph->nodes[graph->results[i].value];
        while (made->kind == GRAPH_OP && made->op == OP_to) made = &graph->nodes[made->operands[0]];
        if (made == node) return true;
    }
    return false;
}

// Generated code has no tables to wait for, and fuses with the work after it. So the better that it
// suits the windows, the larger the source must be for the routine to repay that. It marches over a
// few taps, and takes many an axis at a time, which is slowest with channels first.
static bool beats_generated_code(const lowering *l, const window *over, const shape *from,
                                 int element_bytes, bool has_channels_last) {
    enum { FEW_TAPS = 16, TIMES_FOR_FEW = 16, TIMES_FOR_MORE = 4, SHORTEST_SIDE = 64 };
    const int64_t taps = over->axes[0].most_taps * over->axes[1].most_taps;
    const int64_t times =
        shape_length(from) * element_bytes / l->call->target->least_separable_bytes;
    if (taps > WINDOW_MOST_UNROLLED && !has_channels_last) return times >= 1;
    if (taps > FEW_TAPS) return times >= TIMES_FOR_MORE;
    const bool has_longer_vectors = has_channels_last && element_bytes < 4;
    return times >= TIMES_FOR_FEW && from->size[COLUMNS] >= SHORTEST_SIDE && !has_longer_vectors &&
           is_result(l->call->graph, l->node);
}

static bool fits_offsets(const separable_sizes *of) {
    const int64_t row = max_i64(abs_i64(of->pixel_stride), of->channels) * of->pixels;
    const int64_t sums = of->rows * of->columns * of->channels;
    return max_i64(max_i64(row, abs_i64(of->row_stride)), sums) <= LONGEST_PLANE &&
           of->planes <= MOST_PLANES;
}

static expr *with_channels_first(lowering *l, expr *sums, const shape *to) {
    int64_t strides[WICK_MAX_RANK];
    strides_of_format(to, FORMAT_CHANNELS_LAST, strides);
    const dims layout = dims_merged(to->rank, to->size, strides);
    return expr_view(l->pool, sums, &layout, 0);
}

expr *separable_sums(lowering *l, const window *over, expr *source, const shape *from) {
    if (source->type != TYPE_F32 || !suits_routine(l, over, from)) return NULL;
    index_map at;
    expr *memory = memory_behind(source, from, &at);
    if (!memory || dtype_is_float8(memory->storage)) return NULL;
    const bool has_channels_last = at.stride[COLUMNS] != 1;
    if (has_channels_last && at.stride[CHANNELS] != 1) return NULL;
    const int element_bytes = dtypes[memory->storage].size;
    if (!beats_generated_code(l, over, from, element_bytes, has_channels_last)) return NULL;

    const window_axis *rows = &over->axes[0], *columns = &over->axes[1];
    separable_sizes of;
    const int64_t images = describe_source(from, &at, has_channels_last, &of);
    of.rows = rows->to;
    of.columns = columns->to;
    if (!fits_offsets(&of) || !choose_line(&of, columns, element_bytes)) return NULL;
    choose_rows(&of, images);
    of.per_plane_pitch = per(of.plane_pitch);
    of.per_tile_channels = per(of.tile_channels);
    of.per_sums_of_plane = per(of.tile_columns * of.tile_channels);

    const shape to = window_result(over, from);
    const bool has_gaps = of.channels == 1 && step_of(columns) > LONGEST_STEP_WITHOUT_GAPS;
    // Positions are rounded, which may bring one more tap into a window.
    routine_request call = {.which = ROUTINE_SEPARABLE_SUMS,
                            .variant = rows->overlap | (has_gaps ? SEPARABLE_HAS_GAPS : 0),
                            .inputs = {table_of_roles(l, rows), table_of_windows(l, rows, 0),
                                       table_of_windows(l, columns, columns->most_taps + 1),
                                       memory},
                            .length = shape_length(&to),
                            .chunks = count_tiles(&of, images)};
    memcpy(call.parameters, &of, sizeof of);
    expr *sums = narrowed(l, expr_routine_of(l->pool, &call), over->tensor->dtype);
    return has_channels_last ? with_channels_first(l, sums, &to) : sums;
}

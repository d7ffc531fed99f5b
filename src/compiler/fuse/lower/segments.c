// Sorted keys, and reductions over the segments that share a key.
//
// Real keys are skewed: a padding token, or a hub of a graph, may have most of the positions. So
// the blocks of sorted places that lie wholly in one segment are combined first, side by side, and
// then blocks of those. A segment's own loop takes its whole blocks from the level above.
#include "compiler/fuse/lower/indexing.h"
#include "compiler/fuse/sorting.h"

// A loop has at most two blocks' rounds, each of which waits for memory. A small source cannot
// hide a long loop behind its other work, so its first blocks are short.
enum { BLOCK_BITS = 6, SHORT_BLOCK_BITS = 5, SMALL_SOURCE = 1 << 25 };
// A segment that can be no longer than this is not worth the launch of any blocks.
enum { LONGEST_WITHOUT_BLOCKS = 256 };
// See is_better_stored. A longer source would add too much to the peak of memory.
enum { NARROW_ROW = 8, MOST_SCATTERED_LOADS = 3, LONGEST_STORED = 1 << 24 };
// A search takes a multiple of this many steps, so that lengths near each other share a kernel.
enum { SEARCH_STEPS_TOGETHER = 4 };

compute_type place_type(int64_t length) {
    return index_type(2 * length + (1 << BLOCK_BITS));
}

expr *count_below(lowering *l, expr *sorted, int64_t length, expr *numbers, int64_t count) {
    const compute_type type = index_type(length << (SEARCH_STEPS_TOGETHER + 1));
    const shape all = {1, {length}};
    int steps = 0;
    while (length >> steps) steps += SEARCH_STEPS_TOGETHER;
    expr *found = expr_integer(l->pool, type, 0), *limit = known_as(l, length, type);
    while (steps-- > 0) {
        expr *place = apply2(l, PRIM_add, found, expr_integer(l->pool, type, (1LL << steps) - 1));
        expr *is_below = apply2(l, PRIM_lt, rows_at(l, sorted, &all, 0, place, count), numbers);
        found = RECIPE(l, "x < y & z ? x + 1 : w", place, limit, is_below, found);
    }
    return expr_cast(l->pool, found, place_type(length));
}

// ---- Sorting ----

const value *segments_attached_to(const lowering *l, const value *index) {
    const graph_node *nodes = l->call->graph->nodes;
    for (const graph_node *node = nodes; node < l->node; node++)
        if (node->kind == GRAPH_OP && node->op == OP_with_segments &&
            l->values[node - nodes] == index)
            return l->values[node->operands[1]];
    return NULL;
}

value *lower_with_segments(lowering *l) {
    index_operand_of(l, "segments", false);
    return whole_view(l, tensor_operand(l, "input"));
}

// They may be anything, so they are held to the places that there are.
static sorted_keys sorted_already(lowering *l, const scatter *s, int64_t length) {
    const int64_t key_count = key_count_of(s);
    const shape all = {1, {length + key_count + 1}};
    if (!shape_equal(&s->segments->shape, &all)) refuse_shape(l, s->segments, "segments", &all);
    expr *both = s->segments->data.real;
    const bool is_made_here = both->kind == EXPR_CAT && both->operand_count == 2 &&
                              both->layout->size[0] == 1 && both->operands[0]->length == length;
    expr *order = is_made_here ? both->operands[0] : sliced(l, both, &all, 0, 0, length);
    expr *starts =
        is_made_here ? both->operands[1] : sliced(l, both, &all, 0, length, key_count + 1);
    starts = expr_cast(l->pool, starts, TYPE_I64);
    return (sorted_keys){.length = length,
                         .longest = length,
                         .order = order,
                         .keys = rows_at(l, s->keys, &(shape){1, {length}}, 0, order, length),
                         .starts =
                             RECIPE(l, "min(max(x, 0), y)", starts, expr_known(l->pool, length))};
}

sorted_keys sort_keys(lowering *l, const scatter *s) {
    const int64_t length = s->source.size[s->axis];
    if (s->segments) return sorted_already(l, s, length);
    const int64_t lines = max_i64(s->lines, 1);
    const segments made =
        segments_of(l->pool, l->call->target, s->keys, length, key_count_of(s), lines);
    return (sorted_keys){length, made.order, made.keys, made.starts, length / lines};
}

value *lower_segments(lowering *l) {
    const value *given = index_operand_of(l, "input", false);
    const int64_t length = shape_length(&given->shape), count = integer_operand(l, "count");
    if (count < 0 || count >= SHAPE_MAX_LENGTH) REFUSE(l, WICK_INVALID, "'count' is out of range");
    const dtype type = dtype_operand(l, DTYPE_I64);
    if (type != DTYPE_I64 && (type != DTYPE_I32 || length > INT32_MAX))
        REFUSE(l, WICK_INVALID, "'dtype' must be int64, or int32 if that holds every position");
    value *result = new_tensor(l, type, &(shape){1, {length + count + 1}}, (parts){0});
    expr *zero = expr_integer(l->pool, TYPE_I64, 0);
    segments made = {.order = expr_index(l->pool, length), .starts = zero};
    if (length > 0 && count > 0) {
        expr *keys = RECIPE(l, "x >= 0 & x < y ? x : y", converted(l, given, DTYPE_I64).real,
                            expr_known(l->pool, count));
        made = segments_of(l->pool, l->call->target, keys, length, count, 1);
    }
    expr *pieces[] = {expr_cast(l->pool, made.order, type_of_dtype(type)),
                      expr_cast(l->pool, made.starts, type_of_dtype(type))};
    result->data.real =
        concatenated(l, pieces, (int64_t[]){length, count + 1}, 2, &result->shape, 0);
    return result;
}

// ---- Reductions ----

// The source's own rows, or one row for each block of the level below.
typedef struct level {
    const sorted_keys *by;
    expr *rows;
    shape shape;
    int axis;
    wick_reduction reduction;
    int span_bits; // Each row stands for 2 to this power of sorted places.
} level;

// A sorted fold reads each tensor that its source is made from at scattered places, and so gets a
// whole sector of each for a narrow row. A pass in the source's own order reads them faster.
static bool has_narrow_scattered_rows(const level *at) {
    return at->by->order && shape_length(&at->shape) / at->shape.size[at->axis] <= NARROW_ROW;
}

static bool is_better_stored(lowering *l, const level *at) {
    return has_narrow_scattered_rows(at) && shape_length(&at->shape) <= LONGEST_STORED &&
           count_loads(l, at->rows) > MOST_SCATTERED_LOADS;
}

// Folds the rows at `places`, which depend on `counter`. Both have `count` elements.
static expr *folded(lowering *l, const level *at, expr *counter, expr *places, int64_t count) {
    const shape to = resized(at->shape, at->axis, count);
    if (at->span_bits == 0 && at->by->order) {
        expr *order = expr_cast(l->pool, at->by->order, places->type);
        places = rows_at(l, order, &(shape){1, {at->by->length}}, 0, places, count);
    }
    selector selectors[WICK_MAX_RANK];
    for (int d = 0; d < to.rank; d++) selectors[d] = (selector){.axis = d};
    selectors[at->axis].index = along(l, places, &to, at->axis);
    const bool is_followed = at->span_bits == 0 && !is_better_stored(l, at);
    // If the rows are too many to store, what all of a row's elements share may still fit.
    const scattered_reader reader = {MOST_SCATTERED_LOADS,
                                     has_narrow_scattered_rows(at) ? LONGEST_STORED : 0};
    expr *terms = is_followed ? taken_throughout(l, at->rows, &at->shape, selectors, &to, &reader)
                              : taken_from_memory(l, at->rows, &at->shape, selectors, &to);
    return expr_fold(l->pool, at->reduction, along(l, counter, &to, at->axis), terms);
}

static level level_above(lowering *l, const level *at, int bits, bool are_most_whole) {
    const int64_t blocks = at->shape.size[at->axis] >> bits;
    level above = *at;
    above.shape.size[at->axis] = blocks;
    above.span_bits += bits;
    const int64_t span = (int64_t)1 << above.span_bits;
    const dims every_span = {.rank = 1, .size = {blocks}, .stride = {span}};
    expr *is_whole = apply2(l, PRIM_eq, expr_view(l->pool, at->by->keys, &every_span, 0),
                            expr_view(l->pool, at->by->keys, &every_span, span - 1));
    const compute_type type = place_type(at->by->length);
    expr *size = known_as(l, 1 << bits, type);
    expr *begin = apply2(l, PRIM_mul, expr_cast(l->pool, expr_index(l->pool, blocks), type), size);
    expr *end = RECIPE(l, "z ? x + y : x", begin, size, is_whole);
    // Where segments are short on average, a few long ones often hold much of the source.
    const double usual_rounds = (1 << bits) * (are_most_whole ? 1 : 0.25);
    expr *counter = expr_counter(l->pool, begin, end, blocks, usual_rounds, NULL);
    above.rows = folded(l, at, counter, counter, blocks);
    return above;
}

static expr *combined(lowering *l, const level *at, const runs *over) {
    static const primitive steps[] = {PRIM_add, PRIM_mul, PRIM_max, PRIM_min};
    const int64_t length = at->shape.size[at->axis];
    const double mean = (double)length / (double)over->count;
    const bool is_first = at->span_bits == 0;
    const int64_t longest = at->by->longest >> at->span_bits;
    if (longest <= (is_first ? LONGEST_WITHOUT_BLOCKS : 2 << BLOCK_BITS)) {
        expr *counter = expr_counter(l->pool, over->begin, over->end, over->count, mean, NULL);
        return folded(l, at, counter, counter, over->count);
    }
    const bool is_small = is_first && shape_length(&at->shape) <= SMALL_SOURCE;
    const int bits = is_small ? SHORT_BLOCK_BITS : BLOCK_BITS;
    expr *shift = known_as(l, bits, over->begin->type);
    runs blocks = {over->count, RECIPE(l, "shift_right(x - 1, y) + 1", over->begin, shift), NULL};
    blocks.end = RECIPE(l, "max(shift_right(x, y), z)", over->end, shift, blocks.begin);

    // One loop takes the places on both sides of the whole blocks.
    expr *gap_start = apply2(l, PRIM_shift_left, blocks.begin, shift);
    expr *gap = RECIPE(l, "shift_left(x - y, z)", blocks.end, blocks.begin, shift);
    expr *counter = expr_counter(l->pool, over->begin, apply2(l, PRIM_sub, over->end, gap),
                                 over->count, fmin(mean, 1 << bits), NULL);
    expr *places = RECIPE(l, "x < y ? x : x + z", counter, gap_start, gap);
    expr *ends = folded(l, at, counter, places, over->count);
    const level above = level_above(l, at, bits, mean > 1 << bits);
    return apply2(l, steps[at->reduction], ends, combined(l, &above, &blocks));
}

expr *combine_runs(lowering *l, const sorted_keys *by, const runs *over, expr *source,
                   const shape *of, int axis, wick_reduction reduction) {
    if (source->on_host && reduction == WICK_SUM) {
        const shape to = resized(*of, axis, over->count);
        expr *count = along(l, apply2(l, PRIM_sub, over->end, over->begin), &to, axis);
        return RECIPE(l, "y > 0 ? x * y : 0", source, expr_cast(l->pool, count, source->type));
    }
    const level first = {by, source, *of, axis, reduction, 0};
    return combined(l, &first, over);
}

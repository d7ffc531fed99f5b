// Reads an expression at a place that depends on data, by doing its work on the chosen elements.
#include "compiler/fuse/lower/indexing.h"
#include "compiler/fuse/lower/place.h"

// The steps of a source that are copied for one reading, and for all those of a graph together.
// Past these the source is stored and read back. A gather counts for more, since it is a load that
// waits for another.
enum {
    MOST_STEPS_FOLLOWED = 256,
    STEPS_OF_A_GATHER = 24,
    SPARE_STEPS = 2048,
    SPARE_STEPS_OF_A_NODE = 4
};
// How many times over a source may be read, and still be computed where it is read. So few steps
// on one tensor, such as a cast, are cheaper than a trip through memory however often they are
// done.
enum { MOST_READINGS = 2, CHEAP_STEPS = 3 };
// A result that takes more loads than this is cheaper to store twice than to compute twice.
enum { MOST_LOADS_OF_A_RESULT = 4 };

// What has been done at one place, so that shared work is copied once.
typedef struct visits {
    struct visit {
        const expr *source;
        expr *taken;
    } * all;
    size_t count;
} visits;

static const struct visit *find_visit(const visits *done, const expr *source) {
    for (size_t i = done->count; i-- > 0;)
        if (done->all[i].source == source) return &done->all[i];
    return NULL;
}

static bool is_copied(const expr *source) {
    return !source->on_host && (source->kind == EXPR_PRIMITIVE || source->kind == EXPR_GATHER);
}

// What is left of `steps` after following all of `source`. It gives up once that is below 0.
static int steps_left_after(lowering *l, const expr *source, visits *done, int steps) {
    if ((source->kind != EXPR_VIEW && !is_copied(source)) || find_visit(done, source)) return steps;
    ARENA_PUSH(l->memory, done->all, done->count)->source = source;
    steps -= source->kind == EXPR_GATHER ? STEPS_OF_A_GATHER : 1;
    visits *inner = source->kind == EXPR_VIEW ? &(visits){0} : done;
    for (int i = 0; i < pointwise_operands(source) && steps >= 0; i++)
        steps = steps_left_after(l, source->operands[i], inner, steps);
    return steps;
}

static int loads_within(lowering *l, const expr *source, visits *done) {
    if (source->on_host || source->kind == EXPR_INDEX || find_visit(done, source) ||
        done->count == MOST_STEPS_FOLLOWED)
        return 0;
    ARENA_PUSH(l->memory, done->all, done->count)->source = source;
    if (source->kind != EXPR_VIEW && !is_copied(source)) return 1;
    int loads = source->kind == EXPR_GATHER;
    for (int i = 0; i < pointwise_operands(source); i++)
        loads += loads_within(l, source->operands[i], done);
    return loads;
}

int count_loads(lowering *l, const expr *source) {
    return loads_within(l, source, &(visits){0});
}

static bool spend_steps(lowering *l, const expr *source) {
    const int64_t spare = SPARE_STEPS +
                          SPARE_STEPS_OF_A_NODE * (int64_t)l->call->graph->node_count -
                          l->steps_followed;
    const int allowed = (int)min_i64(MOST_STEPS_FOLLOWED, spare);
    const int left = steps_left_after(l, source, &(visits){0}, allowed);
    if (left >= 0) l->steps_followed += allowed - left;
    return left >= 0;
}

static bool is_cheap_primitive(primitive op) {
    switch (op) {
    case PRIM_add:
    case PRIM_sub:
    case PRIM_mul:
    case PRIM_neg:
    case PRIM_max:
    case PRIM_min:
    case PRIM_ne:
    case PRIM_to_i32:
    case PRIM_to_i64:
    case PRIM_to_f32:
    case PRIM_to_f64:
    case PRIM_round_f16:
    case PRIM_round_bf16: return true;
    default: return false;
    }
}

// Whether it is views of memory or of the index, with at most `steps` simple steps among them.
static bool is_near_memory(const expr *source, int steps) {
    for (int followed = 0; followed < MOST_STEPS_FOLLOWED; followed++) {
        if (source->kind != EXPR_VIEW && source->kind != EXPR_PRIMITIVE)
            return source->kind == EXPR_MEMORY || source->kind == EXPR_INDEX;
        if (source->kind == EXPR_PRIMITIVE && (steps-- == 0 || !is_cheap_primitive(source->op)))
            return false;
        const expr *first = source->operands[0],
                   *last = source->operands[source->operand_count - 1];
        if (first != last && !first->on_host && !last->on_host) return false;
        source = first->on_host ? last : first;
    }
    return false;
}

static compute_type index_type_of(const lowering *l, const expr *source) {
    return source->kind == EXPR_MEMORY ? argument_index_type(&l->call->arguments[source->index])
                                       : index_type(source->length);
}

static bool depends_on_data(const place *at) {
    for (int axis = 0; axis < at->axes.rank; axis++)
        if (at->indices[axis] && at->map.stride[axis] != 0) return true;
    return false;
}

static expr *viewed_at(lowering *l, expr *source, const place *at) {
    const dims layout = place_layout(at);
    return expr_view(l->pool, source, &layout, at->map.offset);
}

// `source` is not followed any further.
static expr *loaded_at(lowering *l, expr *source, const place *at) {
    if (source->on_host || !depends_on_data(at)) return viewed_at(l, source, at);
    expr *index = place_index(l, at, index_type_of(l, source));
    if (source->kind == EXPR_INDEX)
        return apply2(l, PRIM_add, viewed_at(l, source, at), expr_cast(l->pool, index, TYPE_I64));
    const dims layout = place_layout(at);
    return expr_gather_from(l->pool, source, &layout, at->map.offset, index);
}

static expr *computed_at(lowering *l, expr *source, const place *at, visits *done);

// The gather's own affine part stays affine, so rows of rows are still whole vectors.
static expr *gathered_again(lowering *l, const expr *gather, const place *at, visits *done) {
    expr *source = gathered_source(gather), *index = computed_at(l, gather->operands[0], at, done);
    if (gather->operand_count == 2)
        return expr_gather_from(l->pool, source, &(dims){.rank = 1, .size = {at->axes.rows}},
                                gather->offset, index);
    place start = *at;
    for (const expr *view = gather->operands[1]; view->kind == EXPR_VIEW; view = view->operands[0])
        place_through(l, &start, view->layout, view->offset);
    const compute_type type = index_type_of(l, source);
    expr *more = place_index(l, &start, type);
    if (more) index = apply2(l, PRIM_add, expr_cast(l->pool, index, type), more);
    const dims layout = place_layout(&start);
    return expr_gather_from(l->pool, source, &layout, gather->offset + start.map.offset, index);
}

static bool is_dear_broadcast(lowering *l, const expr *view, const scattered_reader *reader) {
    const expr *operand = view->operands[0];
    return operand->kind == EXPR_PRIMITIVE && operand->length < view->length &&
           operand->length <= reader->longest_stored &&
           count_loads(l, operand) > reader->most_loads;
}

static expr *copied_at(lowering *l, const expr *source, const place *at, visits *done) {
    if (source->kind == EXPR_GATHER) return gathered_again(l, source, at, done);
    if (source->kind == EXPR_VIEW) {
        place *inner = arena_copy(l->memory, at, 1, sizeof *at);
        place_through(l, inner, source->layout, source->offset);
        if (at->reader && is_dear_broadcast(l, source, at->reader))
            return loaded_at(l, source->operands[0], inner);
        return computed_at(l, source->operands[0], inner, &(visits){0});
    }
    expr *operands[3] = {0};
    for (int i = 0; i < source->operand_count; i++)
        operands[i] = computed_at(l, source->operands[i], at, done);
    return apply3(l, source->op, operands[0], operands[1], operands[2]);
}

static bool is_dear_result(lowering *l, const expr *source) {
    const wick_graph *graph = l->call->graph;
    for (size_t i = 0; i < graph->result_count; i++) {
        const value *result = l->values[graph->results[i].value];
        if (result && result->data.real == source)
            return source->kind == EXPR_PRIMITIVE &&
                   count_loads(l, source) > MOST_LOADS_OF_A_RESULT;
    }
    return false;
}

// Where a broadcast has dropped every index, the rest is an ordinary view. So a cross-entropy finds
// each row's log-sum-exp in the row's own loop.
static expr *computed_at(lowering *l, expr *source, const place *at, visits *done) {
    if (!depends_on_data(at) || (source->kind != EXPR_VIEW && !is_copied(source)))
        return loaded_at(l, source, at);
    if (at->reader && is_dear_result(l, source)) return loaded_at(l, source, at);
    const struct visit *earlier = find_visit(done, source);
    if (earlier) return earlier->taken;
    expr *result = copied_at(l, source, at, done);
    *ARENA_PUSH(l->memory, done->all, done->count) = (struct visit){source, result};
    return result;
}

static int axis_of_unit_stride(const domain *axes, const index_map *index) {
    for (int axis = 0; axis < axes->rank; axis++)
        if (axes->size[axis] > 1 && abs_i64(index->stride[axis]) == 1) return axis;
    return -1;
}

static int contiguous_axis_of_gather(const expr *gather, const domain *axes,
                                     const index_map *index) {
    if (gather->operand_count == 2) return -1;
    index_map start = *index;
    for (const expr *view = gather->operands[1]; view->kind == EXPR_VIEW;
         view = view->operands[0]) {
        index_map inner = {.offset = view->offset};
        if (map_through(axes, &start, view->layout, &inner).kind) return -1;
        start = inner;
    }
    return axis_of_unit_stride(axes, &start);
}

// The axis along which the first large tensor that `source` is made from is contiguous, or -1.
// `index` is where the axes lead in `source`.
static int contiguous_axis(const expr *source, const domain *axes, const index_map *index,
                           int *steps) {
    if (source->kind == EXPR_MEMORY) return axis_of_unit_stride(axes, index);
    if (source->on_host || --*steps < 0) return -1;
    if (source->kind == EXPR_VIEW) {
        index_map inner = {.offset = source->offset};
        const bool is_broadcast = source->operands[0]->kind != EXPR_MEMORY &&
                                  source->length > source->operands[0]->length;
        if (is_broadcast || map_through(axes, index, source->layout, &inner).kind) return -1;
        return contiguous_axis(source->operands[0], axes, &inner, steps);
    }
    if (source->kind == EXPR_GATHER) return contiguous_axis_of_gather(source, axes, index);
    int found = -1;
    for (int i = 0; is_pointwise(source) && i < pointwise_operands(source) && found < 0; i++)
        found = contiguous_axis(source->operands[i], axes, index, steps);
    return found;
}

// A temporary is in the order of its index. So what is made from channels-last images, say, is
// stored as a view with the channels last. Otherwise it would be transposed there and back.
static expr *stored_in_memory_order(lowering *l, expr *source, const shape *from,
                                    const selector *selectors, const shape *to) {
    domain axes = {.rank = from->rank};
    memcpy(axes.size, from->size, from->rank * sizeof *axes.size);
    int64_t *strides = axes.element.stride;
    strides_contiguous(from, strides);
    const int fastest = contiguous_axis(source, &axes, &axes.element, &(int){MOST_STEPS_FOLLOWED});
    shape stored = {.rank = from->rank};
    int64_t moved_strides[WICK_MAX_RANK];
    selector moved[WICK_MAX_RANK];
    for (int d = 0; d < from->rank; d++) {
        const int old = fastest < 0 || d < fastest ? d : d == from->rank - 1 ? fastest : d + 1;
        stored.size[d] = from->size[old];
        moved_strides[d] = strides[old];
        moved[d] = selectors[old];
    }
    const dims order = dims_merged(stored.rank, stored.size, moved_strides);
    const place at = place_of(l, &stored, moved, to);
    return loaded_at(l, expr_view(l->pool, source, &order, 0), &at);
}

// A view of memory is never stored, and nor is a broadcast, which is larger than its operand.
static expr *stored_at(lowering *l, expr *source, const shape *from, const selector *selectors,
                       const shape *to) {
    place at = place_of(l, from, selectors, to);
    const bool is_in_memory = is_near_memory(source, 0);
    expr *stored = source;
    while (stored->kind == EXPR_VIEW &&
           (is_in_memory || stored->length > stored->operands[0]->length)) {
        place_through(l, &at, stored->layout, stored->offset);
        stored = stored->operands[0];
    }
    if (stored != source || is_in_memory || !depends_on_data(&at)) return loaded_at(l, stored, &at);
    return stored_in_memory_order(l, source, from, selectors, to);
}

static double readings_of(const place *at) {
    double rounds = 1;
    for (int axis = 0; axis < at->axes.rank; axis++) {
        const double own = at->indices[axis] ? counter_rounds(at->indices[axis]->counter) : 1;
        if (own > rounds) rounds = own;
    }
    return rounds * (double)at->axes.rows;
}

static bool has_elements(const shape *from, const shape *to) {
    return shape_length(from) > 0 && shape_length(to) > 0;
}

static expr *followed(lowering *l, expr *source, const shape *from, const selector *selectors,
                      const shape *to, const scattered_reader *reader) {
    if (!has_elements(from, to)) return expr_number(l->pool, source->type, 0);
    place at = place_of(l, from, selectors, to);
    at.reader = reader;
    const bool is_read_lightly = readings_of(&at) <= MOST_READINGS * (double)shape_length(from);
    const bool is_followed =
        is_near_memory(source, CHEAP_STEPS) || (is_read_lightly && spend_steps(l, source));
    return is_followed ? computed_at(l, source, &at, &(visits){0})
                       : stored_at(l, source, from, selectors, to);
}

expr *taken(lowering *l, expr *source, const shape *from, const selector *selectors,
            const shape *to) {
    return followed(l, source, from, selectors, to, NULL);
}

expr *taken_throughout(lowering *l, expr *source, const shape *from, const selector *selectors,
                       const shape *to, const scattered_reader *reader) {
    return followed(l, source, from, selectors, to, reader);
}

expr *taken_from_memory(lowering *l, expr *source, const shape *from, const selector *selectors,
                        const shape *to) {
    if (!has_elements(from, to)) return expr_number(l->pool, source->type, 0);
    return stored_at(l, source, from, selectors, to);
}

expr *coordinate_on(lowering *l, const shape *of, int axis) {
    int64_t strides[WICK_MAX_RANK] = {0};
    strides[axis] = 1;
    const dims layout = dims_merged(of->rank, of->size, strides);
    return expr_view(l->pool, expr_index(l->pool, of->size[axis]), &layout, 0);
}

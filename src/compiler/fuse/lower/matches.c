// Scatters that need no sort, since each place can afford to look at every key of its line.
#include "compiler/fuse/lower/indexing.h"
#include "compiler/fuse/sorting.h"

// So few positions are written out, and then fuse like any pointwise work.
enum { LONGEST_UNROLLED = 4 };
// Rows of fewer elements do not repay a sort's table of every row's first place.
enum { WIDE_ROW = 8 };
// This many comparisons take less time than the launches of a sort.
enum { FEW_COMPARISONS = 1 << 20 };

bool is_worth_comparing(const scatter *s, int64_t places) {
    const int64_t positions = s->source.size[s->axis];
    if (s->segments || positions > MOST_COMPARED_POSITIONS) return false;
    const int64_t keys = shape_length(&s->key_shape), elements = shape_length(&s->source);
    const bool has_narrow_lines = keys > positions && elements / keys < WIDE_ROW;
    return positions <= LONGEST_UNROLLED || has_narrow_lines ||
           places <= FEW_COMPARISONS / elements;
}

typedef struct comparison {
    const scatter *s;
    expr *keys, *wanted, *source;
    shape source_shape, wanted_shape, result;
    int64_t count;
} comparison;

static expr *is_match(lowering *l, const comparison *c, expr *key) {
    return stretched(l, apply2(l, PRIM_eq, key, c->wanted), &c->wanted_shape, &c->result);
}

static expr *at_position(lowering *l, const comparison *c, expr *source, const shape *of,
                         int64_t position) {
    const int axis = c->s->axis;
    const shape one = resized(*of, axis, 1), all = resized(*of, axis, c->count);
    return stretched(l, sliced(l, source, of, axis, position, 1), &one, &all);
}

static expr *written_out(lowering *l, const comparison *c, combination how) {
    static const primitive steps[] = {PRIM_add, PRIM_mul, PRIM_max, PRIM_min};
    expr *result = NULL;
    for (int64_t position = 0; position < c->source_shape.size[c->s->axis]; position++) {
        expr *matches = is_match(l, c, at_position(l, c, c->keys, &c->s->key_shape, position));
        expr *term = at_position(l, c, c->source, &c->source_shape, position);
        if (how == COMBINE_LAST) {
            result = result ? apply3(l, PRIM_select, matches, term, result) : term;
            continue;
        }
        expr *identity = expr_identity(l->pool, term->type, (wick_reduction)how);
        term = apply3(l, PRIM_select, matches, term, identity);
        result = result ? apply2(l, steps[how], result, term) : term;
    }
    return result;
}

// `positions` has the shape of the wanted keys.
static expr *at_positions(lowering *l, const comparison *c, expr *source, const shape *of,
                          expr *positions) {
    const shape to = resized(*of, c->s->axis, c->count);
    selector selectors[WICK_MAX_RANK];
    for (int d = 0; d < of->rank; d++) selectors[d] = (selector){.axis = d};
    selectors[c->s->axis].index = stretched(l, positions, &c->wanted_shape, &to);
    return taken(l, source, of, selectors, &to);
}

static expr *in_a_loop(lowering *l, const comparison *c, combination how) {
    const int64_t positions = c->source_shape.size[c->s->axis];
    expr *position =
        expr_counter(l->pool, expr_integer(l->pool, TYPE_I32, 0), known_as(l, positions, TYPE_I32),
                     shape_length(&c->wanted_shape), (double)positions, NULL);
    expr *key = at_positions(l, c, c->keys, &c->s->key_shape, position);
    if (how == COMBINE_LAST) {
        expr *matching = RECIPE(l, "y == z ? x : 0", position, key, c->wanted);
        expr *last = expr_fold(l->pool, WICK_MAX, position, matching);
        return at_positions(l, c, c->source, &c->source_shape, last);
    }
    expr *term = at_positions(l, c, c->source, &c->source_shape, position);
    term = apply3(l, PRIM_select, is_match(l, c, key), term,
                  expr_identity(l->pool, term->type, (wick_reduction)how));
    return expr_fold(l->pool, (wick_reduction)how,
                     stretched(l, position, &c->wanted_shape, &c->result), term);
}

expr *combine_matches(lowering *l, const scatter *s, expr *wanted, int64_t count, expr *source,
                      const shape *of, combination how) {
    const compute_type type = index_type(key_count_of(s));
    const comparison c = {.s = s,
                          .keys = expr_cast(l->pool, s->keys, type),
                          .wanted = expr_cast(l->pool, wanted, type),
                          .source = source,
                          .source_shape = *of,
                          .wanted_shape = resized(s->key_shape, s->axis, count),
                          .result = resized(*of, s->axis, count),
                          .count = count};
    return of->size[s->axis] <= LONGEST_UNROLLED ? written_out(l, &c, how) : in_a_loop(l, &c, how);
}

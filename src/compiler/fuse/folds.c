// Loops whose bounds are data: counters, the values that depend on them, and the folds that end
// them.
#include "compiler/fuse/program.h"

static bool lies_within(const expr *counter, const expr *outer) {
    while (counter && counter != outer) counter = outer_counter(counter);
    return counter == outer;
}

expr *innermost_counter(expr_pool *pool, const expr *value) {
    expr *innermost = NULL;
    bool is_valid = true;
    for (int i = 0; i < value->operand_count; i++) {
        expr *counter = value->operands[i]->counter;
        if (!counter) continue;
        if (lies_within(counter, innermost)) innermost = counter;
        is_valid &=
            lies_within(innermost, counter) && is_pointwise(value) && i < pointwise_operands(value);
    }
    if (value->kind == EXPR_COUNTER) is_valid &= innermost == outer_counter(value);
    if (value->kind == EXPR_FOLD) is_valid &= innermost && innermost == value->operands[0]->counter;
    if (!is_valid)
        arena_raise(pool->memory, WICK_DEVICE_FAULT,
                    "wick's compiler has a fault: a value is used outside its counter's loop");
    return value->kind == EXPR_FOLD ? outer_counter(value->operands[0]) : innermost;
}

double counter_rounds(const expr *counter) {
    double rounds = 1;
    for (; counter; counter = outer_counter(counter)) rounds *= counter->value.real;
    return rounds;
}

expr *expr_counter(expr_pool *pool, expr *begin, expr *end, int64_t length, double usual_rounds,
                   expr *outer) {
    if (length == 0) return expr_number(pool, begin->type, 0); // Nothing will ask for a value.
    if (counter_depth(outer) == PROGRAM_MAX_FOLD_DEPTH)
        arena_raise(pool->memory, WICK_LIMIT, "loops nest at most %d deep", PROGRAM_MAX_FOLD_DEPTH);
    return expr_intern(pool, (expr){.kind = EXPR_COUNTER,
                                    .type = begin->type,
                                    .operands = (expr *[]){begin, end, outer},
                                    .operand_count = outer ? 3 : 2,
                                    .length = length,
                                    .value.real = usual_rounds});
}

expr *expr_fold(expr_pool *pool, wick_reduction reduction, expr *counter, expr *body) {
    if (counter->kind != EXPR_COUNTER) return expr_identity(pool, body->type, reduction);
    return expr_intern(pool, (expr){.kind = EXPR_FOLD,
                                    .type = body->type,
                                    .operands = (expr *[]){counter, body},
                                    .operand_count = 2,
                                    .length = counter->length,
                                    .reduction = reduction});
}

// One view, on its way down through a loop's body.
typedef struct viewer {
    expr_pool *pool;
    const dims *layout;
    int64_t offset;
    struct viewed {
        const expr *source;
        expr *view;
    } * done;
    size_t done_count;
} viewer;

static expr *viewed(viewer *v, expr *source) {
    if (!source->counter) return expr_view(v->pool, source, v->layout, v->offset);
    for (size_t i = v->done_count; i-- > 0;)
        if (v->done[i].source == source) return v->done[i].view;
    expr *operands[3];
    for (int i = 0; i < source->operand_count; i++)
        operands[i] =
            i < pointwise_operands(source) ? viewed(v, source->operands[i]) : source->operands[i];
    expr copy = *source;
    copy.operands = operands;
    copy.length = dims_length(v->layout);
    expr *view = expr_intern(v->pool, copy);
    *ARENA_PUSH(v->pool->memory, v->done, v->done_count) = (struct viewed){source, view};
    return view;
}

expr *view_under_counter(expr_pool *pool, expr *source, const dims *layout, int64_t offset) {
    return viewed(&(viewer){.pool = pool, .layout = layout, .offset = offset}, source);
}

// Expressions for the routines of routine.h.
#include "compiler/fuse/expr.h"
#include "compiler/fuse/separable.h"

#include <assert.h>
#include <string.h>

static_assert((int)SEPARABLE_PARAMETERS <= (int)ROUTINE_MAX_PARAMETERS, "a call must hold them");

static const struct {
    const char *name;
    int inputs, parameters;
} routines[] = {
#define X(identifier, name, inputs, parameters) {#name, inputs, parameters},
    ALL_ROUTINES(X)
#undef X
};

int routine_inputs(routine which) {
    return routines[which].inputs;
}

int routine_parameters(routine which) {
    return routines[which].parameters;
}

const char *routine_name(routine which) {
    return routines[which].name;
}

expr *expr_routine_of(expr_pool *pool, const routine_request *call) {
    expr *operands[ROUTINE_MAX_INPUTS + ROUTINE_MAX_PARAMETERS];
    const int inputs = routine_inputs(call->which), parameters = routine_parameters(call->which);
    memcpy(operands, call->inputs, inputs * sizeof(expr *));
    for (int i = 0; i < parameters; i++)
        operands[inputs + i] = expr_known(pool, call->parameters[i]);
    return expr_intern(pool, (expr){.kind = EXPR_ROUTINE,
                                    .type = call->inputs[inputs - 1]->type,
                                    .operands = operands,
                                    .operand_count = inputs + parameters,
                                    .length = call->length,
                                    .index = call->which,
                                    .part = call->variant,
                                    .layout = &call->chunks});
}

expr *expr_routine(expr_pool *pool, routine which, expr *const *inputs, const int64_t *parameters,
                   int64_t length, int64_t chunks) {
    routine_request call = {
        .which = which, .length = length, .chunks = {.rank = 1, .size = {chunks}}};
    memcpy(call.inputs, inputs, routine_inputs(which) * sizeof(expr *));
    memcpy(call.parameters, parameters, routine_parameters(which) * sizeof *parameters);
    return expr_routine_of(pool, &call);
}

expr *rounded_by_routine(expr_pool *pool, const expr *source, dtype half) {
    const expr *sums = source->kind == EXPR_VIEW ? source->operands[0] : source;
    if (sums->kind != EXPR_ROUTINE || sums->index != ROUTINE_SEPARABLE_SUMS ||
        dtype_is_half(sums->storage))
        return NULL;
    expr rounding = *sums;
    rounding.storage = half;
    expr *rounded = expr_intern(pool, rounding);
    return source == sums ? rounded : expr_view(pool, rounded, source->layout, source->offset);
}

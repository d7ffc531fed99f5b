// Faults that only a call's values can show, since a plan serves calls with any values.
#include "compiler/fuse/lower/lower.h"

void require(lowering *l, expr *number, demand wanted) {
    if (number->kind == EXPR_LITERAL) {
        arena_check(l->memory, demand_check(&wanted, number->type, number->value));
        return;
    }
    *ARENA_PUSH(l->memory, l->out->requirements, l->out->requirement_count) =
        (requirement){.step = number->id, .node = l->node, .demand = wanted};
}

void require_that(lowering *l, expr *holds, const char *fault) {
    require(l, holds, is_true(fault, WICK_REASON_OTHER));
}

void check_elements(lowering *l, expr *holds, int64_t length, element_fault fault) {
    add_check(l,
              apply3(l, PRIM_select, holds, expr_number(l->pool, TYPE_I32, 0),
                     expr_number(l->pool, TYPE_I32, fault)),
              length);
}

void match_other_checks(lowering *l) {
    if (l->call->checks_differ) add_check(l, expr_number(l->pool, TYPE_I32, 0), 0);
}

value *lower_check(lowering *l) {
    const value *condition = numeric_operand(l, "condition");
    expr *holds = converted(l, condition, DTYPE_BOOL).real;
    if (condition->kind == VALUE_NUMBER)
        require(l, holds, is_true("the condition is false", WICK_REASON_CHECK));
    else
        check_elements(l, holds, shape_length(&condition->shape), FAULT_CHECK);
    return new_value(l, VALUE_NONE);
}

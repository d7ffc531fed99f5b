#include "compiler/fuse/fault.h"

#include "support/base/status.h"

#include <inttypes.h>
#include <math.h>

wick_status demand_check(const demand *wanted, compute_type type, host_value number) {
    const double real = type_is_float(type) ? number.real : (double)number.integer;
    if (real >= wanted->least && real <= wanted->most) return WICK_OK;
    if (wanted->or_not_finite && !isfinite(real)) return WICK_OK;
    if (!wanted->subject) return FAIL_BECAUSE(WICK_INVALID, wanted->reason, "%s", wanted->fault);
    if (type_is_float(type))
        return FAIL(WICK_INVALID, "'%s' is %.9g, %s", wanted->subject, real, wanted->fault);
    return FAIL(WICK_INVALID, "'%s' is %" PRId64 ", %s", wanted->subject, number.integer,
                wanted->fault);
}

void blame_node(const graph_node *node) {
    if (node->kind == GRAPH_OP) status_add_operator(ops[node->op].name, node->in_place);
    if (node->line) status_add_context("line %d", node->line);
}

wick_status element_fault_status(int64_t found) {
    if (found <= 0) return WICK_OK;
    if (found == FAULT_DIVISION) return FAIL(WICK_OUT_OF_RANGE, DIVISION_FAULT);
    if (found == FAULT_FILL)
        return FAIL(WICK_OUT_OF_RANGE, "a fill value is outside the range of the tensor's dtype");
    if (found == FAULT_CHECK)
        return FAIL_BECAUSE(WICK_OUT_OF_RANGE, WICK_REASON_CHECK,
                            "the condition of a check is false");
    const int64_t index = (int64_t)((uint64_t)found << 1) >> 2;
    if (index == FAULT_LARGEST_INDEX || index == -FAULT_LARGEST_INDEX)
        return FAIL_BECAUSE(WICK_OUT_OF_RANGE, WICK_REASON_INDEX,
                            "an index is far out of range, as a NaN cast to int64 is");
    return FAIL_BECAUSE(WICK_OUT_OF_RANGE, WICK_REASON_INDEX,
                        "the index %" PRId64 " is out of range", index);
}

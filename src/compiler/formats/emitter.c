#include "compiler/formats/emitter.h"

#include "support/base/numbers.h"

#include <limits.h>

void emitter_move(emitter *out, place where) {
    out->where = where;
    out->graph->line = (int)min_i64(where.line, INT_MAX);
}

void operands_add(emitter *out, operand_list *list, const char *keyword, wick_value value) {
    if (list->count == GRAPH_MAX_LIST)
        EMITTER_REFUSE(out, WICK_LIMIT, "a list holds at most %d items", GRAPH_MAX_LIST);
    size_t keyword_count = list->count;
    *ARENA_PUSH(out->in->memory, list->keywords, keyword_count) = keyword;
    *ARENA_PUSH(out->in->memory, list->values, list->count) = value;
}

wick_value emitted(emitter *out, wick_value value) {
    const wick_status status = out->graph->status;
    if (status == WICK_OK) return value;
    // The builder's message starts with the line, and the place here has the column too.
    const failure_record *failed = status_failure();
    EMITTER_REFUSE(out, status, "%s", failed->message + failed->cause_start);
}

wick_value emit_none(emitter *out) {
    return emitted(out, wick_graph_none(out->graph));
}

wick_value emit_scalar(emitter *out, wick_scalar scalar) {
    return emitted(out, wick_graph_scalar(out->graph, scalar));
}

wick_value emit_int(emitter *out, int64_t value) {
    return emit_scalar(out, wick_int(value).scalar);
}

wick_value emit_dtype(emitter *out, dtype type) {
    return emitted(out, wick_graph_dtype(out->graph, dtype_to_dlpack(type)));
}

wick_value emit_string(emitter *out, const char *string) {
    return emitted(out, wick_graph_string(out->graph, string));
}

wick_value emit_list(emitter *out, const wick_value *items, size_t count) {
    return emitted(out, wick_graph_list(out->graph, items, count));
}

wick_value emit_call(emitter *out, const char *op, const operand_list *operands) {
    return emitted(
        out, wick_graph_op(out->graph, op, operands->values, operands->keywords, operands->count));
}

wick_value emit_unpack(emitter *out, wick_value list, size_t index, size_t count) {
    const graph_node *node = node_of(out, list);
    if (node->kind != GRAPH_LIST) {
        if (index == 0) EMIT_OP(out, "check_length", list, emit_int(out, (int64_t)count));
        const wick_value position = emit_int(out, (int64_t)index);
        return EMIT_OP(out, "getitem", list, position);
    }
    if ((size_t)node->operand_count != count)
        EMITTER_REFUSE(out, WICK_MALFORMED, "cannot unpack %d values into %zu names",
                       node->operand_count, count);
    return node->operands[index];
}

void emit_result(emitter *out, const char *name, wick_value value) {
    arena *memory = out->in->memory;
    for (size_t number = out->graph->result_count;
         !name || names_find(&out->result_names, name) >= 0; number++)
        name = arena_print(memory, "out%zu", number);
    names_set(memory, &out->result_names, name, 0);
    wick_graph_result(out->graph, name, value);
    emitted(out, value);
}

// Expression N is called eN. Arguments and constants are written where they are used.
#include "compiler/fuse/render.h"
#include "compiler/fuse/show/notation.h"
#include "compiler/fuse/show/print.h"

#include <inttypes.h>
#include <stdlib.h>

static bool has_own_line(const expr *value) {
    return value->on_host ? value->kind == EXPR_PRIMITIVE : value->kind != EXPR_MEMORY;
}

static void print_name(text *out, const signature *call, const expr *value) {
    if (has_own_line(value))
        text_print(out, "e%d", value->id);
    else if (value->kind == EXPR_MEMORY)
        text_print(out, "%s", argument_name(call->graph, value->index));
    else
        print_host_leaf(out, call,
                        &(scalar_step){.kind = value->kind,
                                       .type = value->type,
                                       .operands = {value->index, value->part},
                                       .value = value->value});
}

static void print_call(text *out, const signature *call, const char *name, const expr *value) {
    text_print(out, "%s(", name);
    for (int i = 0; i < value->operand_count; i++) {
        if (i > 0) text_print(out, ", ");
        print_name(out, call, value->operands[i]);
    }
    text_print(out, ")");
}

static nest nest_of(const dims *layout) {
    return (nest){.rank = layout->rank, .kept_rank = layout->rank, .sizes = layout->size};
}

// A view, or with reduced axes a reduction: "e3[1024*i + r] for i < 4, r < 1024".
static void print_indexed_operand(text *out, const signature *call, const expr *value) {
    int64_t sizes[2 * WICK_MAX_RANK], strides[2 * WICK_MAX_RANK];
    nest loops = {.kept_rank = value->layout->rank, .sizes = sizes};
    const dims *const sides[] = {value->layout, value->reduced};
    for (int which = 0; which < 2 && sides[which]; which++) {
        for (int d = 0; d < sides[which]->rank; d++) {
            sizes[loops.rank] = sides[which]->size[d];
            strides[loops.rank++] = sides[which]->stride[d];
        }
    }
    print_name(out, call, value->operands[0]);
    if (!value->operands[0]->on_host) print_index(out, loops, strides, value->offset);
    text_print(out, " ");
    print_ranges(out, loops);
}

static void print_gather(text *out, const signature *call, const expr *value) {
    print_name(out, call, gathered_source(value));
    for (int i = 0; i < pointwise_operands(value); i++) {
        text_print(out, i ? " + " : "[");
        print_name(out, call, value->operands[i]);
    }
    if (value->offset) text_print(out, " + %" PRId64, value->offset);
    text_print(out, "]");
}

static void print_definition(text *out, const signature *call, const expr *value) {
    switch (value->kind) {
    case EXPR_PRIMITIVE: print_call(out, call, primitive_name(value->op), value); break;
    case EXPR_INDEX: print_call(out, call, "index", value); break;
    case EXPR_BLOCK_MAX: print_call(out, call, "block_max", value); break;
    case EXPR_GATHER: print_gather(out, call, value); break;
    case EXPR_COUNTER: print_call(out, call, "counter", value); break;
    case EXPR_FOLD:
        text_print(out, "%s of ", reduction_name(value->reduction));
        print_name(out, call, value->operands[1]);
        text_print(out, " over e%d", value->operands[0]->id);
        break;
    case EXPR_ROUTINE: print_call(out, call, routine_name(value->index), value); break;
    case EXPR_SCAN:
    case EXPR_PARTIAL_SUMS:
        text_print(out, value->kind == EXPR_SCAN ? "running %s of " : "partial %ss over i of ",
                   reduction_name(value->reduction));
        print_indexed_operand(out, call, value);
        break;
    case EXPR_VIEW: print_indexed_operand(out, call, value); break;
    case EXPR_CAT:
        print_call(out, call, "cat", value);
        text_print(out, " along the middle of [%" PRId64 ", %" PRId64 ", %" PRId64 "]",
                   value->layout->size[0], value->layout->size[1], value->layout->size[2]);
        break;
    case EXPR_REDUCE:
        text_print(out, "%s of ", reduction_name(value->reduction));
        print_indexed_operand(out, call, value);
        break;
    case EXPR_TOTAL:
        text_print(out, "total%d, the %s of ", value->index, reduction_name(value->reduction));
        print_name(out, call, value->operands[0]);
        break;
    default: break; // The others have no line of their own.
    }
}

static void print_line(text *out, const signature *call, const expr *value) {
    text_print(out, "  e%d: %s", value->id, type_name(value->type));
    if (!value->on_host) text_print(out, "[%" PRId64 "]", value->length);
    text_print(out, " = ");
    print_definition(out, call, value);
    text_print(out, "\n");
}

static void print_output(text *out, const signature *call, const output *stored) {
    const nest loops = nest_of(&stored->layout);
    text_print(out, "  store ");
    print_name(out, call, stored->value);
    text_print(out, " in ");
    print_argument_name(out, call->graph, stored->argument);
    print_index(out, loops, stored->layout.stride, stored->offset);
    text_print(out, " ");
    print_ranges(out, loops);
    if (stored->index) {
        text_print(out, ", moved by ");
        print_name(out, call, stored->index);
        text_print(out, ", where ");
        print_name(out, call, stored->mask);
    }
    text_print(out, "\n");
}

// By id. The caller frees it. NULL if memory runs out.
static bool *find_needed(const decomposition *source) {
    bool *is_needed = calloc(source->pool.count + 1, sizeof *is_needed);
    if (!is_needed) return NULL;
    for (size_t i = 0; i < source->output_count; i++)
        EACH_OUTPUT_OPERAND(&source->outputs[i], each) is_needed[(*each)->id] = true;
    for (size_t id = source->pool.count; id-- > 0;) {
        const expr *value = source->pool.all[id];
        is_needed[id] |= value->kind == EXPR_TOTAL; // Other positions may read it.
        for (int i = 0; i < value->operand_count && is_needed[id]; i++)
            is_needed[value->operands[i]->id] = true;
    }
    return is_needed;
}

void print_expressions(text *out, const signature *call, const decomposition *source) {
    bool *is_needed = find_needed(source);
    out->failed |= !is_needed;
    text_print(out, "expressions:\n");
    for (size_t id = 0; is_needed && id < source->pool.count; id++)
        if (is_needed[id] && has_own_line(source->pool.all[id]))
            print_line(out, call, source->pool.all[id]);
    for (size_t i = 0; i < source->output_count; i++) print_output(out, call, &source->outputs[i]);
    free(is_needed);
}

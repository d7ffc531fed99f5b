// A plan's numbers: what each task runs its program over, and what each of the program's slots is.
#include "compiler/fuse/render.h"
#include "compiler/fuse/show/notation.h"
#include "compiler/fuse/show/print.h"

#include <inttypes.h>
#include <stdlib.h>

static const struct {
    const char *name, *text;
} temporary_reasons[] = {[NOT_STORED] = {"none", "it is computed where it is read"},
#define X(identifier, name, text) [STORED_##identifier] = {name, text},
                         TEMPORARY_REASONS(X)
#undef X
};

typedef struct printer {
    text *out;
    const signature *call;
    const plan *made;
} printer;

static void print_scalar_name(const printer *p, int index) {
    const scalar_step *step = &p->made->scalars[index];
    if (step->kind == EXPR_PRIMITIVE)
        text_print(p->out, "s%d", index);
    else
        print_host_leaf(p->out, p->call, step);
}

static void print_scalar_code(const printer *p) {
    for (size_t i = 0; i < p->made->task_scalar_count; i++) {
        const scalar_step *step = &p->made->scalars[i];
        if (step->kind != EXPR_PRIMITIVE) continue;
        text_print(p->out, "  host s%zu: %s = %s(", i, type_name(step->type),
                   primitive_name(step->op));
        for (int j = 0; j < primitive_arity(step->op); j++) {
            if (j > 0) text_print(p->out, ", ");
            print_scalar_name(p, step->operands[j]);
        }
        text_print(p->out, ")\n");
    }
}

// The arithmetic of the checks is left out. It is long, and says nothing about fusion.
static void print_requirements(const printer *p) {
    const requirement *all = p->made->requirements;
    for (size_t i = 0; i < p->made->requirement_count; i++) {
        const graph_node *node = all[i].node;
        if (i > 0 && node == all[i - 1].node) continue;
        text_print(p->out, "%s%%%td", i ? ", " : "  host checks the numbers of ",
                   node - p->call->graph->nodes);
        if (node->kind == GRAPH_OP) text_print(p->out, " (%s)", ops[node->op].name);
    }
    if (p->made->requirement_count > 0) text_print(p->out, "\n");
}

static void print_total(const printer *p, size_t index) {
    const total *each = &p->made->totals[index];
    text_print(p->out, "  total%zu: %s, a %s over all %s%s\n", index, type_name(each->type),
               reduction_name(each->reduction), each->per_position ? "ranks" : "positions",
               each->is_check ? ", which is above 0 if an element fails a check" : "");
}

static void print_temporary(const printer *p, size_t index) {
    const temporary *each = &p->made->temporaries[index];
    text_print(p->out, "  temporary t%zu: %s[%" PRId64 "] = e%d, at byte %" PRId64, index,
               type_name(each->type), each->length, each->expr_id, each->offset);
    if (each->storage != dtype_of_type(each->type))
        text_print(p->out, ", as %s", dtypes[each->storage].name);
    text_print(p->out, "\n");
    text_print(p->out, "    %s: %s\n", temporary_reasons[each->reason].name,
               temporary_reasons[each->reason].text);
}

// Gives the bytes from the buffer's start to the address.
static int64_t print_buffer(const printer *p, const address *at) {
    if (at->space == IN_ARGUMENT)
        print_argument_name(p->out, p->call->graph, at->index);
    else if (at->space == IN_TOTAL)
        text_print(p->out, "total%d", at->index);
    if (at->space != IN_TEMPORARY) return at->offset;
    const temporary *found = p->made->temporaries;
    while (found->expr_id != at->index) found++;
    text_print(p->out, "t%td", found - p->made->temporaries);
    return at->offset - found->offset;
}

static nest nest_of(const task *work) {
    return (nest){
        .rank = work->code->rank, .kept_rank = work->code->outer_rank, .sizes = work->sizes};
}

static void print_pointer(const printer *p, const task *work, const instruction *step) {
    const char *use = step->code == DO_LOAD ? "load" : step->code == DO_INDEX ? "index" : "store";
    text_print(p->out, "      %s p%d = ", use, step->slot);
    int64_t offset = print_buffer(p, &work->pointers[step->slot]);
    if (step->code != DO_INDEX) offset /= dtypes[step->storage].size;
    print_index(p->out, nest_of(work), work->strides + step->pattern * work->code->rank, offset);
    if (is_indexed(step)) text_print(p->out, ", moved by v%d", index_operand(step));
    if (step->code == DO_PARTIAL_SUM)
        text_print(p->out, ", for each of %" PRId64 " blocks", work->block_count);
    text_print(p->out, "\n");
}

static void print_routine_pointers(const printer *p, const task *work) {
    const int count = work->code->pointer_count;
    text_print(p->out, "      ");
    print_buffer(p, &work->pointers[count - 1]);
    text_print(p->out, " = %s", routine_name(work->code->routine));
    for (int slot = 0; slot < count - 1; slot++) {
        text_print(p->out, slot ? ", " : "(");
        print_buffer(p, &work->pointers[slot]);
    }
    text_print(p->out, ")\n");
}

static void print_scalar_slots(const printer *p, const char *kind, const int *steps, int count) {
    for (int slot = 0; slot < count; slot++) {
        text_print(p->out, "%s%s%d = ", slot ? ", " : "      ", kind, slot);
        print_scalar_name(p, steps[slot]);
    }
    if (count > 0) text_print(p->out, "\n");
}

static void print_task(const printer *p, const task *work, int program_number) {
    const program *code = work->code;
    text_print(p->out, "    program %d ", program_number);
    print_ranges(p->out, nest_of(work));
    text_print(p->out, "%s\n", work->once ? ", at the first position only" : "");
    if (code->schedule == SCHEDULE_ROUTINE) print_routine_pointers(p, work);
    for (int i = 0; i < code->instruction_count; i++)
        if (is_addressed(&code->instructions[i])) print_pointer(p, work, &code->instructions[i]);
    for (int slot = 0; slot < code->total_count; slot++)
        text_print(p->out, "      share%d goes to total%d\n", slot, work->totals[slot]);
    print_scalar_slots(p, "common", work->common, code->common_count);
    print_scalar_slots(p, "parameter", work->parameters, code->parameter_count);
}

void print_tasks(text *out, const signature *call, const plan *made) {
    const printer p = {.out = out, .call = call, .made = made};
    text_print(out, "tasks:\n");
    print_scalar_code(&p);
    print_requirements(&p);
    for (size_t i = 0; i < made->total_count; i++) print_total(&p, i);
    for (size_t i = 0; i < made->temporary_count; i++) print_temporary(&p, i);

    // The plan's own numbers for stages have gaps of billions, so these count them instead.
    int stages = 0;
    int *program_numbers = number_programs(out, made);
    for (size_t i = 0; program_numbers && i < made->task_count; i++) {
        if (i == 0 || made->tasks[i].stage != made->tasks[i - 1].stage)
            text_print(out, "  stage %d:\n", stages++);
        print_task(&p, &made->tasks[i], program_numbers[i]);
    }
    free(program_numbers);
}

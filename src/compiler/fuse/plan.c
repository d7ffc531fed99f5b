#include "compiler/fuse/plan.h"

#include "compiler/fuse/fusion.h"
#include "compiler/fuse/show/inspect.h"
#include "support/base/numbers.h"

#include <stdlib.h>
#include <string.h>

typedef struct planner {
    arena memory;
    fusion fusion;
    inspector inspector;
    plan *out;
} planner;

// In a table of the scalar code's steps by expression id, these mark an expression that has none.
enum { UNWANTED = -1, WANTED = -2 };

// Gives a step of the plan to each expression that is wanted, and to those that it is made from.
static void keep_wanted(planner *p, int *steps) {
    const expr_pool *pool = &p->fusion.source->pool;
    for (size_t id = pool->count; id-- > 0;) {
        for (int i = 0; steps[id] == WANTED && i < pool->all[id]->operand_count; i++) {
            int *operand = &steps[pool->all[id]->operands[i]->id];
            if (*operand == UNWANTED) *operand = WANTED;
        }
    }
    for (size_t id = 0; id < pool->count; id++) {
        if (steps[id] != WANTED) continue;
        const expr *value = pool->all[id];
        scalar_step step = {
            value->kind, value->type, value->op, {value->index, value->part}, value->value};
        for (int i = 0; i < value->operand_count; i++)
            step.operands[i] = steps[value->operands[i]->id];
        p->out->reads_position |= value->kind == EXPR_POSITION;
        steps[id] = (int)p->out->scalar_count;
        *ARENA_PUSH(&p->out->memory, p->out->scalars, p->out->scalar_count) = step;
    }
}

// Keeps the host's expressions that a task reads. Gives each one's step by its id.
static int *keep_scalars(planner *p) {
    const fusion *f = &p->fusion;
    int *steps = ARENA_NEW(&p->out->memory, int, f->source->pool.count);
    for (size_t id = 0; id < f->source->pool.count; id++) steps[id] = UNWANTED;
    for (const task *t = f->tasks; t < f->tasks + f->task_count; t++) {
        for (int i = 0; i < t->code->common_count; i++) steps[t->common[i]] = WANTED;
        for (int i = 0; i < t->code->parameter_count; i++) steps[t->parameters[i]] = WANTED;
    }
    keep_wanted(p, steps);
    p->out->task_scalar_count = p->out->scalar_count;
    return steps;
}

static void keep_requirements(planner *p, int *steps) {
    const decomposition *source = p->fusion.source;
    plan *out = p->out;
    const size_t count = source->requirement_count;
    if (count == 0) return;
    out->requirement_count = count;
    out->requirements = arena_copy(&out->memory, source->requirements, count, sizeof(requirement));
    for (const requirement *each = out->requirements; each < out->requirements + count; each++) {
        if (steps[each->step] == UNWANTED) steps[each->step] = WANTED;
        const double range[] = {each->demand.least, each->demand.most};
        out->requirement_hash =
            hash_bytes(hash_word(out->requirement_hash, source->pool.all[each->step]->hash), range,
                       sizeof range);
    }
    keep_wanted(p, steps);
    for (size_t i = 0; i < count; i++) out->requirements[i].step = steps[out->requirements[i].step];
}

static int *renumbered(arena *memory, const int *ids, int count, const int *steps) {
    int *copy = ARENA_NEW(memory, int, count);
    for (int i = 0; i < count; i++) copy[i] = steps[ids[i]];
    return copy;
}

// In a list, a position's first stage may be left out, and another position may write its tensors.
static void find_settled(const signature *call, plan *made) {
    if (call->listed) return;
    bool *is_written = ARENA_NEW(&made->memory, bool, argument_count(call->graph));
    for (size_t i = 0; i < argument_count(call->graph); i++)
        is_written[call->arguments[i].same_as] |= made->written[i];
    int64_t first_stage = INT64_MAX;
    for (task *t = made->tasks; t < made->tasks + made->task_count; t++) {
        if (!t->vacuous) first_stage = min_i64(first_stage, t->stage);
        for (address *at = t->pointers; at < t->pointers + t->code->pointer_count; at++)
            at->is_settled = t->stage > first_stage && at->space == IN_ARGUMENT &&
                             !is_written[call->arguments[at->index].same_as];
    }
}

// Copies what runs need out of the passes' much larger working memory.
static void keep_plan(void *context) {
    planner *p = context;
    const fusion *f = &p->fusion;
    plan *out = p->out;
    arena *memory = &out->memory;
    const size_t arguments = argument_count(f->call->graph);
    int *steps = keep_scalars(p);
    keep_requirements(p, steps);
    out->pinned = arena_copy(memory, f->source->pinned, arguments, sizeof(bool));
    out->written = arena_copy(memory, f->source->written, arguments, sizeof(bool));
    out->results =
        arena_copy(memory, f->source->results, f->call->graph->result_count, sizeof(wick_layout));
    out->total_count = f->source->total_count;
    out->totals = arena_copy(memory, f->source->totals, out->total_count, sizeof(total));
    out->unchanged_bytes = arena_copy(memory, f->unchanged_bytes, arguments, sizeof(int64_t));
    out->visits = f->visits;
    out->temporary_count = f->temporary_count;
    out->temporaries = arena_copy(memory, f->temporaries, f->temporary_count, sizeof(temporary));
    out->temporary_bytes = f->temporary_bytes;
    out->task_count = f->task_count;
    out->tasks = arena_copy(memory, f->tasks, f->task_count, sizeof(task));
    for (task *t = out->tasks; t < out->tasks + out->task_count; t++) {
        const program *code = t->code;
        t->code = arena_copy(memory, code, 1, program_size(code));
        t->sizes = arena_copy(memory, t->sizes, code->rank, sizeof(int64_t));
        t->strides =
            arena_copy(memory, t->strides, code->pattern_count * code->rank, sizeof(int64_t));
        t->pointers = arena_copy(memory, t->pointers, code->pointer_count, sizeof(address));
        t->made_by = arena_copy(memory, t->made_by, code->instruction_count, sizeof(op_code));
        t->totals = arena_copy(memory, t->totals, code->total_count, sizeof(int));
        t->common = renumbered(memory, t->common, code->common_count, steps);
        t->parameters = renumbered(memory, t->parameters, code->parameter_count, steps);
    }
    find_settled(f->call, out);
}

static void run_decompose(void *context) {
    planner *p = context;
    p->fusion.source = decompose(&p->memory, p->fusion.call);
}

static void run_passes(void *context) {
    planner *p = context;
    inspect_graph(&p->inspector);
    run_decompose(p);
    const decomposition *first = p->fusion.source;
    inspect_expressions(&p->inspector, first);
    fuse_with_partial_sums(&p->fusion, &p->memory);
    if (p->fusion.source != first) inspect_expressions(&p->inspector, p->fusion.source);
    arena_check(&p->memory, arena_try(&p->out->memory, keep_plan, p));
    inspect_plan(&p->inspector, p->out);
}

wick_status plan_create(const signature *call, plan **out_plan) {
    planner p = {.fusion.call = call, .out = calloc(1, sizeof(plan))};
    if (!p.out) return FAIL_NO_MEMORY();
    p.inspector = inspector_start(&p.memory, call);
    const wick_status status = arena_try(&p.memory, run_passes, &p);
    inspector_finish(&p.inspector);
    arena_release(&p.fusion.memory);
    arena_release(&p.memory);
    if (status != WICK_OK) plan_destroy(p.out);
    *out_plan = status == WICK_OK ? p.out : NULL;
    return status;
}

void plan_destroy(plan *made) {
    if (made) arena_release(&made->memory);
    free(made);
}

wick_status plan_infer(const signature *call, wick_layout *out_layouts) {
    planner p = {.fusion.call = call};
    const wick_status status = arena_try(&p.memory, run_decompose, &p);
    for (size_t i = 0; status == WICK_OK && i < call->graph->result_count; i++)
        out_layouts[i] = p.fusion.source->results[i];
    arena_release(&p.memory);
    return status;
}

void plan_evaluate(const plan *made, size_t count, const argument *arguments, int64_t position,
                   host_value *out_values) {
    for (size_t i = 0; i < count; i++) {
        const scalar_step *step = &made->scalars[i];
        if (step->kind == EXPR_PRIMITIVE) {
            const int arity = primitive_arity(step->op);
            host_value operands[3];
            for (int j = 0; j < arity; j++) operands[j] = out_values[step->operands[j]];
            const compute_type type = made->scalars[step->operands[arity - 1]].type;
            out_values[i] = primitive_evaluate(step->op, type, operands);
        } else if (step->kind == EXPR_SCALAR) {
            out_values[i] = scalar_part(&arguments[step->operands[0]].scalar, step->operands[1]);
        } else {
            out_values[i] =
                step->kind == EXPR_POSITION ? (host_value){.integer = position} : step->value;
        }
    }
}

wick_status plan_check(const plan *made, const host_value *values) {
    for (size_t i = 0; i < made->requirement_count; i++) {
        const requirement *each = &made->requirements[i];
        const wick_status status =
            demand_check(&each->demand, made->scalars[each->step].type, values[each->step]);
        if (status == WICK_OK) continue;
        blame_node(each->node);
        return status;
    }
    return WICK_OK;
}

// An in-place call acts as if it read all its inputs first. Updates are in the last stage, so that
// holds if, within the stage, each element is read only by the code that then writes it.
#include "fuse/fusion.h"

#include <string.h>

static bool is_argument_access(const struct body_step *step, instruction_code code, int argument) {
    return step->instruction.code == code && step->address.space == IN_ARGUMENT &&
           step->address.index == argument;
}

static bool stores_to_same_place(const body *code, const struct body_step *load) {
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++) {
        if (!is_argument_access(step, DO_STORE, load->address.index)) continue;
        bool same = step->map->offset == load->map->offset;
        for (int axis = 0; axis < code->loops.rank; axis++)
            same &= code->loops.size[axis] == 1 || step->map->step[axis] == load->map->step[axis];
        if (same) return true;
    }
    return false;
}

// A step count is updated, and every element of other tensors reads what is computed from it. Those
// few values go to temporaries, so they are also computed once and not by every thread.
static void store_what_is_broadcast(fusion *f, int argument) {
    const expr_pool *pool = &f->source->pool;
    bool *depends = ARENA_NEW(&f->memory, bool, pool->count);
    for (size_t id = 0; id < pool->count; id++) {
        const expr *value = pool->all[id];
        depends[id] = value->kind == EXPR_MEMORY && value->index == argument;
        for (int i = 0; i < value->operand_count; i++) {
            const expr *source = value->operands[i];
            if (!depends[source->id] || source->kind == EXPR_TOTAL) continue;
            if (value->length == 1)
                depends[id] = true;
            else if (source->length == 1)
                make_temporary(f, source);
        }
    }
}

// First the new value goes to a temporary, which takes the reads that made it to an earlier stage.
// If others remain, the copy from there gets a stage of its own.
static void defuse(fusion *f, int argument) {
    for (size_t i = 0; i < f->source->output_count; i++) {
        const expr *value = f->source->outputs[i].value;
        if (f->source->outputs[i].argument != argument) continue;
        const bool reads_nothing = value->on_host || value->kind == EXPR_INDEX;
        if (reads_nothing || f->expr_marks[value->id].temporary)
            set_mark(f, &f->output_marks[i].delayed);
        else
            make_temporary(f, value);
    }
}

static bool is_written_in_stage(const fusion *f, int argument, int64_t stage) {
    if (!f->source->written[argument]) return false;
    for (size_t i = f->group_count; i-- > 0 && f->groups[i].stage >= stage;)
        for (const root *r = f->groups[i].first; r && r->stage == stage; r = r->next)
            if (r->output && r->output->argument == argument) return true;
    return false;
}

// An address may have come by way of a temporary, so any fetch may be from any gathered argument.
static void find_hazards_of_fetch(fusion *f, int64_t stage) {
    const expr_pool *pool = &f->source->pool;
    for (size_t id = 0; id < pool->count; id++) {
        const expr *stored =
            pool->all[id]->kind == EXPR_ADDRESS ? pool->all[id]->operands[0] : NULL;
        if (stored && stored->kind == EXPR_MEMORY && is_written_in_stage(f, stored->index, stage))
            defuse(f, stored->index);
    }
}

void find_hazards(fusion *f, const group *roots, const body *code) {
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++) {
        const int argument = step->address.index;
        if (step->instruction.code == DO_PRIMITIVE && primitive_fetches(step->instruction.op))
            find_hazards_of_fetch(f, roots->stage);
        if (is_argument_access(step, DO_LOAD, argument) && !stores_to_same_place(code, step) &&
            is_written_in_stage(f, argument, roots->stage)) {
            store_what_is_broadcast(f, argument);
            if (!f->must_retry) defuse(f, argument);
        }
        if (f->must_retry) return;
    }
}

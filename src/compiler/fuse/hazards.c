// An in-place call acts as if it read all its inputs first. Updates are in the last stage, so that
// holds if, within the stage, each element is read only by the code that then writes it.
#include "compiler/fuse/fusion.h"

#include <string.h>

static bool is_argument_access(const struct body_step *step, instruction_code code, int argument) {
    return step->instruction.code == code && step->address.space == IN_ARGUMENT &&
           step->address.index == argument;
}

static bool stores_to_same_place(const body *code, const struct body_step *load) {
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++) {
        if (!is_argument_access(step, DO_STORE, load->address.index) ||
            is_indexed(&step->instruction))
            continue;
        bool same = step->map->offset == load->map->offset;
        for (int axis = 0; axis < code->loops.rank; axis++)
            same &=
                code->loops.size[axis] == 1 || step->map->stride[axis] == load->map->stride[axis];
        if (same) return true;
    }
    return false;
}

// A step count is updated, and every element of other tensors reads what is computed from it. Those
// few values go to temporaries, so they are also computed once and not by every thread.
static void store_what_is_broadcast(fusion *f) {
    const expr_pool *pool = &f->source->pool;
    bool *depends = ARENA_NEW(&f->memory, bool, pool->count);
    for (size_t id = 0; id < pool->count; id++) {
        const expr *value = pool->all[id];
        depends[id] = value->kind == EXPR_MEMORY && f->hazards[value->index].is_loaded;
        for (int i = 0; i < value->operand_count; i++) {
            const expr *source = value->operands[i];
            if (!depends[source->id] || source->kind == EXPR_TOTAL) continue;
            if (value->length == 1)
                depends[id] = true;
            else if (source->length == 1)
                make_temporary(f, source, STORED_UPDATE_BROADCAST);
        }
    }
}

static bool reads_nothing(const expr *value) {
    return value->on_host || value->kind == EXPR_INDEX;
}

// First the new value goes to a temporary, which takes the reads that made it to an earlier stage.
// If others remain, the copy from there gets a stage of its own, in which no input is read at all.
static void resolve(fusion *f, const root *update) {
    const expr *value = update->value;
    if (!reads_nothing(value) &&
        (!f->expr_marks[value->id].temporary || f->states[value->id].is_fresh))
        return make_temporary(f, value, STORED_UPDATE_HAZARD);
    set_mark(f, &update->marks->delayed);
    EACH_OUTPUT_OPERAND(update->output, each)
    if (!reads_nothing(*each)) make_temporary(f, *each, STORED_UPDATE_HAZARD);
}

void resolve_hazards(fusion *f) {
    hazards *const end = f->hazards + f->call->graph->input_count;
    bool is_any_loaded = false;
    for (const hazards *each = f->hazards; each < end; each++) is_any_loaded |= each->is_loaded;
    if (is_any_loaded) store_what_is_broadcast(f);
    if (f->must_retry) return;
    for (hazards *each = f->hazards; each < end; each++) {
        for (int part = 0; part < 2 && (each->is_loaded || each->is_gathered); part++)
            if (each->writers[part]) resolve(f, each->writers[part]);
        each->is_loaded = each->is_gathered = false;
    }
}

static bool is_written_in_stage(const fusion *f, int argument, int64_t stage) {
    const root *const *writers = f->hazards[argument].writers;
    return (writers[0] && writers[0]->stage == stage) || (writers[1] && writers[1]->stage == stage);
}

void find_hazards(fusion *f, const group *roots, const body *code) {
    for (const struct body_step *step = code->steps;
         step < code->steps + code->count && !must_stop(f); step++) {
        const int argument = step->address.index;
        if (!is_argument_access(step, DO_LOAD, argument) ||
            !is_written_in_stage(f, argument, roots->stage))
            continue;
        if (is_indexed(&step->instruction))
            f->hazards[argument].is_gathered = true;
        else if (!stores_to_same_place(code, step))
            f->hazards[argument].is_loaded = true;
        else
            continue;
        if (!f->collects_marks) resolve_hazards(f);
    }
}

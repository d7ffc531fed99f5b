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
    for (size_t i = f->group_count; i-- > 0 && f->groups[i].stage >= stage;)
        for (const root *r = f->groups[i].first; r && r->stage == stage; r = r->next)
            if (r->output && r->output->argument == argument) return true;
    return false;
}

void find_hazards(fusion *f, const group *roots, const body *code) {
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++) {
        const int argument = step->address.index;
        if (is_argument_access(step, DO_LOAD, argument) && !stores_to_same_place(code, step) &&
            is_written_in_stage(f, argument, roots->stage)) {
            defuse(f, argument);
            return;
        }
    }
}

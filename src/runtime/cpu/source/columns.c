// What follows from the last axis alone is the same in every strip, as the places and weights of a
// resize are. So a chunk begins with one more loop, along that axis, which leaves such values in
// the scratch. Where they are the indices of a load, it also leaves how to pick each vector's
// elements.
//
// In the source, `column` is where a strip starts on that axis.
#include "runtime/cpu/source/codegen.h"

static bool is_alike_in_every_strip(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (step->level != LEVEL_ELEMENT || is_local_to_loop(g->w.code, index)) return false;
    for (int i = 0; i < step->operand_count; i++)
        if (step_at(g, step->operands[i])->level != LEVEL_TASK &&
            !is_kept_column(g, step->operands[i]))
            return false;
    return step->code == DO_PRIMITIVE || is_column_source(g->w.code, step, g->renews_columns);
}

// What is only loaded is loaded wherever it is read.
void cpu_place_columns(codegen *g) {
    EACH_STEP(g, i) {
        g->places[i].read_in = 0;
        if (is_alike_in_every_strip(g, i)) g->places[i].runs_in = 1U << COLUMN_LOOP;
    }
    for (int i = g->w.code->instruction_count - 1; i >= 0; i--) {
        const instruction *step = step_at(g, i);
        placement *own = &g->places[i];
        if (is_kept_column(g, i) && !is_computed(step)) own->runs_in = own->read_in;
        for (int j = 0; j < step->operand_count; j++)
            g->places[step->operands[j]].read_in |= own->runs_in;
    }
}

// Columns that are renewed are written at the start of a row, whose offsets they use.
void cpu_write_columns(codegen *g) {
    writer *w = &g->w;
    const bool pipelines = g->pipelines;
    g->pipelines = false;
    g->loop = COLUMN_LOOP;
    g->vectors = 0;
    write_line(w, "for (i64 j = 0, column = 0, n = sizes[%d]; j < n; j += LANES) {",
               w->code->rank - 1);
    write_line(w, "const int count = least(n - j, LANES);");
    for (int pattern = 0; pattern < w->code->pattern_count && !g->renews_columns; pattern++)
        write_line(w, "const i64 o%d = 0, i%d = 0;", pattern, pattern);
    EACH_STEP(g, i) if (runs_here(g, i)) cpu_write_step(g, i);
    EACH_STEP(g, i) if (g->spills[i].picks >= 0) cpu_write_picks(g, i);
    write_line(w, "}");
    g->loop = -1;
    g->pipelines = pipelines;
}

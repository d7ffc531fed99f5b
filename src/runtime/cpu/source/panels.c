// A transposed operand is contiguous across the strips, and not along them. So the loops take a few
// strips at a time. The operand's part of those is turned over, a square of vectors at a time, into
// a panel in the scratch, where the strips read it as they would any other. A result is written to
// a panel, and turned over afterwards.
//
// In the source, the panel is `rows` strips from strip number `panel`, and `corner` has the first
// one's coordinates.
#include "runtime/cpu/source/codegen.h"

// The side that has the axis across the strips.
static side panel_side(const program *code) {
    return code->schedule == SCHEDULE_COLUMNS ? SIDE_INNER : SIDE_OUTER;
}

static phrase panel_start(const codegen *g, int index) {
    return phrase_of("(%s *)(scratch + %d)", type_name(step_at(g, index)->type),
                     (int)g->spills[index].panel);
}

phrase cpu_panel_place(const codegen *g, int index) {
    return phrase_of("%s + (%s_at - %d - panel) * %d + k + %s", panel_start(g, index).text,
                     panel_side(g->w.code) == SIDE_OUTER ? "outer" : "inner",
                     g->pipelines ? g->stage : 0, g->panel_pitch, cpu_point(g).text);
}

static void write_move(codegen *g, int index) {
    writer *w = &g->w;
    const program *code = w->code;
    const instruction *step = step_at(g, index);
    write_offset(w, phrase_of("const i64 corner%d", index).text, step->pattern, panel_side(code),
                 "corner");
    const phrase strip =
        phrase_of(" + %c%d", code->schedule == SCHEDULE_ROWS ? 'i' : 'o', step->pattern);
    const phrase memory = phrase_of("p%d + corner%d%s, %s", step->slot, index,
                                    code->schedule == SCHEDULE_POINTWISE ? "" : strip.text,
                                    stride_phrase(w, step->pattern, vector_axis(code)).text);
    const phrase panel = phrase_of("%s + k, %d", panel_start(g, index).text, g->panel_pitch);
    const bool loads = step->code == DO_LOAD;
    write_line(w, "%s_panel_%s(%s, %s, rows, n);", loads ? "load" : "store",
               storage_name(step->storage), loads ? panel.text : memory.text,
               loads ? memory.text : panel.text);
}

// Moves the panels of the loads, or of the stores, that a bit set of element loops has. A row that
// is reduced may be several strips, which lie end to end in its panel.
static void write_moves(codegen *g, instruction_code which, uint32_t loops) {
    const bool has_strips = g->w.code->schedule == SCHEDULE_ROWS;
    write_line(&g->w, "{");
    if (has_strips) cpu_open_side(g, SIDE_INNER);
    EACH_STEP(g, i)
    if (has_panel(g, i) && step_at(g, i)->code == which && g->places[i].runs_in & loops)
        write_move(g, i);
    if (has_strips) write_line(&g->w, "}");
    write_line(&g->w, "}");
}

// Pointwise work has one side, so its strips are numbered by all but the last axis of that.
void cpu_open_panel(codegen *g, uint32_t loops) {
    writer *w = &g->w;
    const program *code = w->code;
    const bool is_pointwise = code->schedule == SCHEDULE_POINTWISE;
    const int start = side_start(code, panel_side(code));
    const int rank = side_end(code, panel_side(code)) - start - is_pointwise;
    const char *range = panel_side(code) == SIDE_OUTER ? "outer" : "inner";
    if (is_pointwise) {
        write_line(w, "const span strips = tile_rows(outer, sizes[%d]);", rank);
        write_line(w, "const span columns = tile_columns(record, chunk, sizes[%d]);", rank);
        write_line(w, "const i64 n = columns.end - columns.begin, k = 0;");
    }
    write_line(w, "for (i64 panel = %s.begin, last = %s.end, rows; panel < last; panel += rows) {",
               is_pointwise ? "strips" : range, is_pointwise ? "strips" : range);
    write_line(w, "i64 corner[%d];", rank + is_pointwise);
    write_line(w, "locate(corner, sizes + %d, %d, panel);", start, rank);
    if (is_pointwise) write_line(w, "corner[%d] = columns.begin;", rank);
    write_line(w, "rows = strip_length(corner, sizes + %d, %d, least(last - panel, %d));", start,
               rank, CPU_PANEL_ROWS);
    write_line(w, "const span %s = {panel, panel + rows};", range);
    write_moves(g, DO_LOAD, loops);
}

void cpu_close_panel(codegen *g, uint32_t loops) {
    write_moves(g, DO_STORE, loops);
    write_line(&g->w, "}");
}

// A fold's loop goes round all of the vectors that lie side by side, so that they share its
// counter and whatever is looked up by it. In the source, fN is fold N so far, cN is the counter of
// loop N, and liveN has the lanes that are still going round it.
#include "runtime/cpu/source/codegen.h"

enum { ROUNDS_AHEAD = 8, LONGEST_FORESEEN = 256 };

#define EACH_FOLD(g, loop, i)                                                                      \
    for (int(i) = (loop) + 1; (i) < step_at(g, loop)->slot; (i)++)                                 \
        if (step_at(g, i)->code == DO_FOLD && step_at(g, i)->operands[0] == (loop))

static phrase own_name(const codegen *g, const char *prefix, int index) {
    return phrase_of("%s%d_%d", prefix, index, g->vector);
}

// The nearest loop round this one whose lanes have bounds of their own, or -1.
static int outer_lane_loop(const codegen *g, int loop) {
    for (int i = loop - 1; i >= 0; i--) {
        const instruction *step = step_at(g, i);
        if (step->code == DO_LOOP && step->slot > loop && !step->is_uniform) return i;
    }
    return -1;
}

static void start_folds(codegen *g, int loop) {
    EACH_FOLD(g, loop, i) {
        const instruction *step = step_at(g, i);
        const char *type = type_name(step->type);
        const unsigned long long identity = identity_bits(step);
        if (is_scalar(g->w.code, step))
            write_line(&g->w, "%s %s = 0x%llxULL;", type, own_name(g, "f", i).text, identity);
        else
            write_line(&g->w, "v%s %s = from_bits_%s(0x%llxULL);", type, own_name(g, "f", i).text,
                       type, identity);
    }
}

// What a step of a loop's body has to do with the places that later rounds will load from.
typedef struct foresight {
    bool is_known; // It is a scalar that can be worked out for any value of the counter.
    bool looks_up; // That takes a load, so the hardware cannot guess it.
} foresight;

static foresight foresight_of(const codegen *g, int loop, int index, const foresight *earlier) {
    const instruction *step = step_at(g, index);
    foresight own = {.is_known = is_scalar(g->w.code, step) && is_computed(step),
                     .looks_up = step->code == DO_LOAD};
    for (int i = 0; i < step->operand_count; i++) {
        const int source = step->operands[i] - loop;
        if (source <= 0) continue;
        own.is_known &= earlier[source].is_known;
        own.looks_up |= earlier[source].looks_up;
    }
    return own;
}

// Rows that are looked up lie anywhere, so each would keep its round waiting for memory. The body
// is safe with any counter, so the first pass along a strip works out where a later round's rows
// are, and asks for them. Past the end of a segment, that round is most often the next segment's.
// The C compiler drops the scalars that no prefetch needs.
static void write_look_ahead(codegen *g, int loop) {
    const int length = step_at(g, loop)->slot - loop, vectors = g->vectors;
    if (length > LONGEST_FORESEEN || step_at(g, loop)->level != LEVEL_ELEMENT) return;
    foresight steps[LONGEST_FORESEEN] = {0};
    write_line(&g->w, "if (j == 0) {");
    write_line(&g->w, "%s = scalar_add_%s(c%d, %d);", cpu_definition(g, loop).text,
               type_name(step_at(g, loop)->type), loop, ROUNDS_AHEAD);
    g->vectors = 1;
    for (int i = 1; i < length; i++) {
        const instruction *step = step_at(g, loop + i);
        steps[i] = foresight_of(g, loop, loop + i, steps);
        const int place = step->code == DO_LOAD ? index_operand(step) - loop : 0;
        if (steps[i].is_known)
            cpu_write_step(g, loop + i);
        else if (place > 0 && steps[place].is_known && steps[place].looks_up)
            cpu_write_row_prefetch(g, loop + i);
    }
    g->vectors = vectors;
    write_line(&g->w, "}");
}

static void open_uniform_loop(codegen *g, int loop) {
    const instruction *step = step_at(g, loop);
    write_line(&g->w, "for (%s c%d = %s, end%d = %s; c%d < end%d; c%d++) {", type_name(step->type),
               loop, cpu_scalar(g, step->operands[0]).text, loop,
               cpu_scalar(g, step->operands[1]).text, loop, loop, loop);
    write_look_ahead(g, loop);
    write_line(&g->w, "%s = c%d;", cpu_definition(g, loop).text, loop);
}

// Lanes that are past the end of the strip, or done with an outer loop, may have any bounds.
static void open_lane_loop(codegen *g, int loop) {
    writer *w = &g->w;
    const instruction *step = step_at(g, loop);
    const char *type = type_name(step->type);
    const int outer = outer_lane_loop(g, loop);
    EACH_VECTOR(g) {
        write_line(w, "v%s %s = %s;", type, own_name(g, "c", loop).text,
                   cpu_value(w, step->operands[0]).text);
        write_line(w, "vi32 %s = %s;", own_name(g, "live", loop).text,
                   outer < 0 ? "iota_i32() < count" : own_name(g, "live", outer).text);
    }
    write_line(w, "for (;;) {");
    write_line(w, "vi32 any%d = {0};", loop);
    EACH_VECTOR(g) {
        const phrase counter = own_name(g, "c", loop), live = own_name(g, "live", loop);
        write_line(w, "%s = %s;", cpu_definition(g, loop).text, counter.text);
        write_line(w, "%s &= -lt_%s(%s, %s);", live.text, type, counter.text,
                   cpu_value(w, step->operands[1]).text);
        write_line(w, "any%d |= %s;", loop, live.text);
        write_line(w, "%s = add_%s(%s, splat_%s(1));", counter.text, type, counter.text, type);
    }
    write_line(w, "if (!any_lane(any%d)) break;", loop);
}

void cpu_open_loop(codegen *g, int loop) {
    EACH_VECTOR(g) start_folds(g, loop);
    if (step_at(g, loop)->is_uniform)
        open_uniform_loop(g, loop);
    else
        open_lane_loop(g, loop);
}

void cpu_write_fold(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const int loop = step->operands[0], value = step->operands[1];
    const char *type = type_name(step->type), *combine = primitive_name(combiner_of(step));
    const phrase fold = own_name(g, "f", index);
    if (is_scalar(w->code, step))
        write_line(w, "%s = scalar_%s_%s(%s, %s);", fold.text, combine, type,
                   cpu_scalar(g, value).text, fold.text);
    else if (step_at(g, loop)->is_uniform)
        write_line(w, "%s = %s_%s(%s, %s);", fold.text, combine, type, cpu_value(w, value).text,
                   fold.text);
    else
        write_line(w, "%s = select_%s(%s, %s_%s(%s, %s), %s);", fold.text, type,
                   own_name(g, "live", loop).text, combine, type, cpu_value(w, value).text,
                   fold.text, fold.text);
}

void cpu_close_loop(codegen *g, int loop) {
    write_line(&g->w, "}");
    EACH_VECTOR(g) EACH_FOLD(g, loop, i) {
        write_line(&g->w, "%s = %s;", cpu_definition(g, i).text, own_name(g, "f", i).text);
        cpu_spill(g, i);
    }
}

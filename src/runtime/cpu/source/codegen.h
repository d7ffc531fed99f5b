// What the files that write a section as C share.
//
// In the source, `a` and `b` are the outer and inner coordinates, oN and iN their offsets in
// pattern N, and a vector is `count` lanes from point `j` of a strip of `n`.
#pragma once

#include "compiler/fuse/render.h"
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/tiling.h"
#include "support/base/processors.h"

enum { UNROLLED_VECTORS = 4 };
enum { COLUMN_LOOP = PROGRAM_MAX_LOOPS }; // In placements, the loop of columns.c.
enum { FLAT_POINTS = 1024, PREFETCH_BYTES = 4096 };

// Where a value that one loop makes waits in the thread's scratch for a later loop.
typedef struct spill_slot {
    int64_t value, accumulator, panel, picks; // Offsets, or -1.
    int64_t pitch; // A pipeline takes `depth` buffers in turn, this far apart.
    int depth;
} spill_slot;

typedef struct codegen {
    writer w;
    int lanes;
    placement *places;
    spill_slot *spills;
    int64_t column_width;
    int panel_pitch;          // In elements, or 0 if the loops do not go by panels.
    bool flattens, pipelines; // See write_flattened and write_pipeline.
    bool keeps_columns, renews_columns;
    bool has_short_nans; // See roundings.c.
    int loop;            // The element loop being written, or -1.
    int stage;           // In a pipeline: which of the rows under way the code is for.
    int vector, vectors; // Which of the loop's unrolled vectors, and of how many. 0 of 0 is a tail.
} codegen;

// Goes through the vectors that lie side by side, and ends back at the first.
#define EACH_VECTOR(g) for (bool more = true; more; more = next_vector(g))

static inline bool next_vector(codegen *g) {
    g->vector = g->loop >= 0 && g->vector + 1 < g->vectors ? g->vector + 1 : 0;
    return g->vector > 0;
}

static inline bool runs_here(const codegen *g, int index) {
    return g->places[index].runs_in >> g->loop & 1;
}

static inline bool is_kept_column(const codegen *g, int index) {
    return g->places[index].runs_in == 1U << COLUMN_LOOP;
}

static inline bool has_panel(const codegen *g, int index) {
    return g->spills[index].panel >= 0;
}

// The vectors that lie side by side have one variable between them.
static inline bool is_shared(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    return is_scalar(g->w.code, step) && step->code != DO_FOLD && g->spills[index].value < 0;
}

static inline bool holds_row_value(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    return step->level == LEVEL_ROW && step->code != DO_STORE &&
           !is_local_to_loop(g->w.code, index);
}

static inline phrase reduction_of(const instruction *step) {
    return phrase_of("%s_%s", reduction_name(step->op), type_name(step->type));
}

// spills.c: decides what runs in which loop, and what waits in the scratch.
wick_status cpu_lay_out(codegen *g, uint64_t variant);

// steps.c: names, and single instructions.
phrase cpu_point(const codegen *g); // The point of the strip that lane 0 is at.
phrase cpu_of_row(const codegen *g, char letter, int number);
phrase cpu_value(const writer *w, int index);       // As a vector.
phrase cpu_scalar(const codegen *g, int index);     // A uniform value, as a number.
phrase cpu_type(const codegen *g, int index);       // Of its variable.
phrase cpu_definition(const codegen *g, int index); // The left side of setting its variable.
phrase cpu_accumulator(const codegen *g, int index);
void cpu_spill(codegen *g, int index);
void cpu_start_strip(codegen *g, int index);
void cpu_write_step(codegen *g, int index); // For each of the vectors that lie side by side.

// memory.c
bool cpu_can_stream(const codegen *g, const instruction *step);
void cpu_start_stream(codegen *g, int index);
int cpu_lane_indices(const codegen *g, const instruction *step); // Or -1, if lanes share them.
void cpu_write_picks(codegen *g, int index);
void cpu_write_load(codegen *g, int index);
void cpu_write_store(codegen *g, int index);
void cpu_write_partial_sum(codegen *g, int index);
void cpu_write_prefetch(codegen *g, int index);
void cpu_write_row_prefetch(codegen *g, int index); // For a load at an index that lanes share.

// roundings.c
bool cpu_has_short_nans(const program *code);
phrase cpu_shortened(const codegen *g, int index, phrase value); // As the element loop reads it.
bool cpu_write_short_rounding(codegen *g, int index);            // False if it is no such step.
// The storage to store as. It may change the value to suit.
// The store's own conversion then finishes that rounding.
bool cpu_stores_dithered_f16(const codegen *g, const instruction *step);
const char *cpu_stored_form(const codegen *g, const instruction *store, phrase *value);

// columns.c
void cpu_place_columns(codegen *g);
void cpu_write_columns(codegen *g);

// panels.c. The loops are a bit set of the element loops that run between the two calls.
void cpu_open_panel(codegen *g, uint32_t loops);
void cpu_close_panel(codegen *g, uint32_t loops);
phrase cpu_panel_place(const codegen *g, int index);

// folds.c
void cpu_open_loop(codegen *g, int loop);
void cpu_write_fold(codegen *g, int index);
void cpu_close_loop(codegen *g, int loop);

// loops.c: everything after the task's own code.
void cpu_open_side(codegen *g, side which);
void cpu_write_loops(codegen *g);

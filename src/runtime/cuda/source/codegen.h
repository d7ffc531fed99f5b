// What the files that write a section as CUDA C++ share.
//
// As on the CPU, a lane is an element of a vector, and never a thread of a warp. A thread handles
// U vectors of V lanes at a time, numbered `u` and `k`. It issues all their loads
// first, so that they are in flight together. A vector past the end is moved to the start, where it
// can be loaded harmlessly, and is not `live`.
//
// The side that a thread moves along is the inner one, or without a reduction the outer. mN is its
// offset there in pattern N, and oN the offset of the thread's row.
//
// A block, in this folder, is a region or the body of a fold's loop. A loop lies in a block as one
// step of it, and its vectors are its rounds.
#pragma once

#include "compiler/fuse/render.h"
#include "runtime/cuda/tiling.h"

// A stretch of code: the task's own, a row's, or the body of an element loop.
typedef struct region {
    enum { REGION_TASK, REGION_ROW, REGION_LOOP } kind;
    int phase;
} region;

enum { NO_LOOP = -1 };

// What waves.c finds out about an instruction.
typedef struct role {
    int loop; // The DO_LOOP in whose body it lies, or NO_LOOP. See teams.c too.
    int wave;
    int rounds;             // For a DO_LOOP: how many it takes at once.
    bool outlives_its_step; // It is read outside the loop over lanes that computes it.
    bool is_fetched;        // A load whose pack the loop nest has declared and filled.
    bool is_running_term;   // An exponential, while it is written for a running sum: see softmax.c.
} role;

typedef struct codegen {
    writer w;
    cuda_variant variant;
    placement *places;
    role *roles;
    bool has_waves;     // The program has indexed accesses, folds or scans.
    bool has_task_code; // It has been written.
    region region;
    int loop; // Whose body is being written, or NO_LOOP.
} codegen;

static inline schedule schedule_of(const codegen *g) {
    return g->w.code->schedule;
}

static inline side moving_side(const codegen *g) {
    return schedule_of(g) == SCHEDULE_POINTWISE ? SIDE_OUTER : SIDE_INNER;
}

// How many values of a row a thread has.
static inline int row_lanes(const codegen *g) {
    return schedule_of(g) == SCHEDULE_COLUMNS ? g->variant.lanes : 1;
}

// Whether a vector that runs on into the next row needs an offset for each of its lanes.
static inline bool is_apart(const codegen *g, int pattern) {
    return g->variant.is_ragged && !cuda_is_contiguous(g->w.code, g->variant, pattern);
}

// Whether it reaches memory by way of a tile: see tiles.c.
static inline bool is_tiled(const codegen *g, const instruction *step) {
    return cuda_is_among(g->variant.tiled, step);
}

static inline phrase reduction_of(const instruction *step) {
    return phrase_of("REDUCE_%s", reduction_name(step->op));
}

// primitives.c: defines <primitive>_<type>, only for those in use, as each costs compile time.
void cuda_write_primitives(text *out, const kernel *of);

// ---- addresses.c ----

typedef enum lane_layout { LANES_SAME, LANES_CONTIGUOUS, LANES_STRIDED, LANES_APART } lane_layout;

// With no reduction, a thread has no row of its own, so row code runs with the elements'.
level cuda_level(const codegen *g, const instruction *step);
int cuda_lanes(const codegen *g, const instruction *step); // How many values it has in a vector.
lane_layout cuda_layout(const codegen *g, const instruction *step); // Of its pattern.
bool cuda_is_reversed(const codegen *g, const instruction *step);   // Contiguous, with lane 0 last.
bool cuda_moves_vectors(const codegen *g, const instruction *step);
// An indexed access whose index serves the whole vector.
bool cuda_has_one_index(const codegen *g, const instruction *step);
// Where the pattern has lane 0, or lane k if they are apart: as an offset, and as a pointer.
phrase cuda_offset(const codegen *g, const instruction *step);
phrase cuda_element(const codegen *g, const instruction *step);
phrase cuda_lane_stride(const codegen *g, const instruction *step);
const char *cuda_span(const codegen *g); // How many lanes lie within the loop nest.
// Whether its variable has an element for each lane of each vector.
bool cuda_is_array(const codegen *g, int index);
phrase cuda_value(const writer *w, int index);

// A region starts with its affine loads.
static inline bool is_loaded_first(const instruction *step) {
    return step->code == DO_LOAD && !is_indexed(step);
}

// It is loaded a vector at a time, into the packs rN.
static inline bool is_packed(const codegen *g, const instruction *step) {
    return is_loaded_first(step) || (step->code == DO_LOAD && cuda_has_one_index(g, step));
}

// ---- waves.c ----

#define EACH_IN_BLOCK(g, i) EACH_STEP(g, i) if (cuda_is_in_block(g, i))

void cuda_find_roles(codegen *g);
bool cuda_is_in_block(const codegen *g, int index);
bool cuda_ends_wave(const codegen *g, const instruction *step);
bool cuda_runs_once(const codegen *g, const instruction *step); // For a vector, not for each lane.
int cuda_order_waves(codegen *g);                               // Gives the number of the last.

// ---- regions.c ----

static inline char vector_counter(const codegen *g) {
    return g->loop == NO_LOOP ? 'u' : 't';
}

void cuda_open_unrolled(codegen *g, char counter, int count);
void cuda_open_vectors(codegen *g); // Those of the block, or of its batch.
void cuda_write_identity(codegen *g, const char *name, int index);
// If so, the task's own code is written with the elements', after their loads.
bool cuda_defers_task_code(const codegen *g);
void cuda_write_block(codegen *g);
void cuda_write_region(codegen *g, region which);

// ---- division.c ----

// The prelude's function that serves for this instruction, or NULL.
const char *cuda_branchless_division(const codegen *g, int index);

// ---- sums.c ----

bool cuda_has_row_sums(const section *part);
// Each writes the instruction in a cheaper way that a sum allows, or gives false.
bool cuda_write_beside_sum(codegen *g, const char *target, int index);
bool cuda_add_product(codegen *g, const char *sum, const char *condition, int index);

// ---- blocks.c ----

bool cuda_has_blocks(const section *part);
bool cuda_needs_block_library(const section *part);
void cuda_load_in_first_loop(codegen *g);
const char *cuda_pack_name(const codegen *g, const instruction *step);
// The instruction whose value fills the store's pack, which may pick bytes out of it.
int cuda_stored_value(const codegen *g, const instruction *store);
// Writes `byte & 0xff | literal` as one move of a loaded byte. False for any other instruction.
bool cuda_write_placed_byte(codegen *g, const char *target, int index);

// ---- indexed.c ----

void cuda_write_lane_load(codegen *g, const char *target, int index);
void cuda_write_indexed_loads(codegen *g, int wave);  // Those that end the wave.
void cuda_write_indexed_store(codegen *g, int index); // Of the pack `out`.

// ---- folds.c ----

void cuda_plan_loop(codegen *g, int loop); // Sets its rounds.
// For the part of the loop's body that lies in `block`.
int cuda_rounds_at_once(const codegen *g, int loop, int block, int most);
void cuda_write_fold_loop(codegen *g, int loop);
void cuda_write_fold(codegen *g, int index);

// ---- teams.c ----

void cuda_form_team(codegen *g, int loop);
void cuda_open_team_loop(codegen *g, int loop);
void cuda_write_team_rounds(codegen *g, int end);

// ---- scans.c ----

void cuda_write_carries(codegen *g, int phase); // Before that element loop.
void cuda_write_scan(codegen *g, int index);

// tiles.c: how much of `shared.tile` the section needs. With none, it has no use for tiles.cuh.
size_t cuda_tile_bytes(const section *part);

// loops.c: everything after the task's own code.
void cuda_write_loops(codegen *g);

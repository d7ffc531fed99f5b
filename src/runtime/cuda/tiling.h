// How a GPU shares a task out among blocks, and the layout class that its kernel is made for.
#pragma once

#include "runtime/device/device.h"

enum {
    CUDA_THREADS = 256,
    CUDA_DIRECT_WORDS = 500, // Kernel arguments hold 4 KB.
    CUDA_INLINE_WORDS = 192,
    CUDA_STRIDES_ALIGNED = 1, // The flag: no stride takes a vector off its alignment.
    CUDA_TEAM_SHIFT = 32,     // From this bit on, the flags give the threads of a team.
    CUDA_TILED_PATTERNS = 12,
};

typedef union cuda_variant {
    struct {
        unsigned lanes : 4;  // Elements to a vector.
        unsigned unroll : 6; // Vectors that a thread loads before it uses any.
        // Threads side by side along the vectors' axis. For columns, 0 leaves that to the record.
        unsigned width : 9;
        // Rows whose threads alternate, since an operand has those rows side by side.
        unsigned interleave : 7;
        // Or else the unrolled vectors are a thread's whole share, and stay in registers.
        bool loops : 1;
        bool has_tail : 1;    // The last vector may be partial.
        bool is_ragged : 1;   // A vector may run on from one row into the next.
        bool is_wide : 1;     // Indices have 64 bits.
        bool looks_ahead : 1; // A block prefetches the rows of a later one.
        bool peels : 1; // A row's ends are taken apart from its vectors: see tiling/peeling.c.

        // A bit for each pattern that lies across the vectors, and passes through a tile.
        unsigned tiled : CUDA_TILED_PATTERNS;
        unsigned across_lanes : 4; // Elements to one of their vectors in memory.
        unsigned height_bits : 4;  // A tile has 2 to this power points on the axis across.

        // The most rounds that a team takes at once, or 0 if there are no teams: see
        // source/teams.c.
        unsigned team_rounds : 5;
        bool reverses : 1; // Each affine access with a given stride along the vectors has -1.
        bool marches : 1;  // Each thread goes down a column of windows: see source/marches.c.
        // The rounds of a band's rows that shared memory holds ahead of time: see source/bands.c.
        unsigned stages : 2;
        bool widens : 1;     // Each set of interleaved accesses is one wider vector.
        unsigned blocks : 2; // A block_part: see source/blocks.c.
    };
    uint64_t bits;
} cuda_variant;

tiling cuda_tile(const task *work);

// Whether a pattern moves on any axis but the last.
static inline bool cuda_differs_by_row(const program *code, int pattern) {
    for (int axis = 0; axis < code->rank - 1; axis++)
        if (program_patterns(code)[pattern].strides[axis] != STRIDE_ZERO) return true;
    return false;
}

// Whether a pattern's vectors are contiguous in memory, and so move whole if they are aligned.
static inline bool cuda_is_contiguous(const program *code, cuda_variant variant, int pattern) {
    const struct pattern *kinds = &program_patterns(code)[pattern];
    if (variant.peels && !cuda_differs_by_row(code, pattern)) return false;
    return variant.is_ragged ? kinds->dense[SIDE_OUTER]
                             : kinds->strides[vector_axis(code)] == STRIDE_ONE;
}

// The pattern whose alignment a peeled row follows, or -1 if it has none.
int cuda_peeled_pattern(const program *code);

// The first of its set then moves a vector for all the members.
static inline bool cuda_is_widened(cuda_variant variant, const instruction *step) {
    return variant.widens && !variant.is_ragged && step->members > 0;
}

// Whether each strip of columns may be shared out in parts along its length. With nothing to
// reduce, every part would make a row's own stores, and so repeat an update.
static inline bool cuda_splits_columns(const program *code) {
    if (code->reduction_count + code->scan_count > 0) return code->splittable;
    EACH_INSTRUCTION(code, step)
    if (step->code == DO_STORE && step->level == LEVEL_ROW) return false;
    return true;
}

// Whether teams gain by sharing the fold's loop that instruction `loop` begins.
bool cuda_suits_teams(const program *code, int loop);

// ---- Bands ----

// The blocks whose registers fit on a multiprocessor: 1 or 2.
int cuda_resident_bands(const program *code, cuda_variant variant);
// Whether a load is the same for all rows, and is made once, before them.
bool cuda_is_held_column(const program *code, cuda_variant variant, const instruction *step);
// If so, nothing is fetched ahead of time.
bool cuda_has_enough_in_flight(const program *code, cuda_variant variant);
// Whether a load passes through shared memory, if there are any stages.
bool cuda_is_staged(const program *code, cuda_variant variant, const instruction *step);
int cuda_stage_bytes(const program *code, cuda_variant variant);

// ---- Marches ----

enum { CUDA_LONGEST_MARCH = 32, CUDA_MOST_TAPS = 16, CUDA_MOST_MARCHING_STEPS = 1024 };

// The parts of a marching program that each depend on one row of a source.
typedef struct cuda_taps {
    int count;
    int keys[CUDA_MOST_TAPS];     // The instructions that give the rows' offsets.
    int families[CUDA_MOST_TAPS]; // The first tap that does the same work.
    bool is_kept[CUDA_MOST_TAPS], keeps_any;
    struct tap_step {
        int8_t tap;      // Or -1.
        bool is_of_row;  // It follows from the row alone, and so is the same in all threads.
        bool is_result;  // It is read outside its tap, or outside the steps that are of the row.
        uint16_t number; // Among the steps of its tap.
    } steps[CUDA_MOST_MARCHING_STEPS];
} cuda_taps;

void cuda_find_taps(const program *code, int lanes, cuda_taps *out);
// The tap's first instruction after that one, or -1.
int cuda_next_in_tap(const program *code, const cuda_taps *taps, int tap, int after);
// If the instruction adds a term that changes down a column to one that changes only across the
// columns, this says which operand the first is. Otherwise -1.
int cuda_moving_term(const program *code, int index);
// What is left of a value without all such terms.
int cuda_moving_part(const program *code, int index);

// ---- Tiles ----

// The axis on which a transposed operand is fastest.
static inline int cuda_across_axis(const program *code) {
    if (code->schedule == SCHEDULE_POINTWISE) return code->rank - 2;
    return (code->schedule == SCHEDULE_ROWS ? code->outer_rank : code->rank) - 1;
}

// Whether it is an affine access by one of the patterns, which are a set of bits.
static inline bool cuda_is_among(int patterns, const instruction *step) {
    return is_affine_access(step) && step->pattern < CUDA_TILED_PATTERNS &&
           patterns >> step->pattern & 1;
}

typedef struct cuda_tile_shape {
    int height, length; // Its points across the vectors, and along them.
    int team;           // The threads that share it.
    int vectors;        // Of each thread. If the unroll is more, several tiles pass in turn.
    int bytes;          // Of all a block's tiles.
} cuda_tile_shape;

cuda_tile_shape cuda_shape_of_tile(const program *code, cuda_variant variant);
// The elements of shared memory, padding included, that hold a vector's width of a tile's columns.
int cuda_tile_pitch(cuda_variant variant, int element_bytes);

// A program: straight-line code inside a loop nest, with no size, stride, pointer or scalar value
// in it. It is all that a device compiles, so equal programs share a kernel.
#pragma once

#include "compiler/fuse/domain.h"
#include "compiler/fuse/record.h"

enum {
    PROGRAM_MAX_AXES = DOMAIN_MAX_AXES + 2,
    PROGRAM_MAX_LOOPS = 7,
    PROGRAM_MAX_COMMON = 64,
    PROGRAM_MAX_MEMBERS = 8,
    PROGRAM_MAX_FOLD_DEPTH = 4,
};

typedef enum schedule {
    SCHEDULE_POINTWISE,
    SCHEDULE_ROWS,    // Reduces along the axis that is contiguous in memory.
    SCHEDULE_COLUMNS, // Reduces across it.
    // The hand-written `routine`, with the pointers and parameters that routine.h gives it. It has
    // a point for each chunk, and no instructions or patterns.
    SCHEDULE_ROUTINE,
} schedule;

typedef enum instruction_code {
    DO_LITERAL,   // `bits`
    DO_COMMON,    // Scalar `slot` of those that are equal at every position, and so are sent once.
    DO_PARAMETER, // Scalar `slot` of the task's own.
    DO_INDEX,     // Pointer `slot`, taken as a number, plus the offset of `pattern`: i64 or i32.
    DO_LOAD,      // An element of `storage`: see below. At task level, it may convert.
    DO_STORE,     // Likewise. Its first operand is the value, which replaces the element.
    DO_PRIMITIVE, // `op` is a primitive.
    DO_REDUCE,    // `op` is a wick_reduction. This is accumulator `slot`.
    DO_TOTAL,     // Likewise, but the result goes to the task's total `slot`.
    DO_LOOP, // A fold's loop: see below. Its value is the counter. `slot` is the index of its end.
    DO_FOLD, // Combines operand 1 into its own value by the wick_reduction `op`. 0 is the loop.
    DO_END_LOOP,    // Its operand is the loop. It has no value.
    DO_SCAN,        // Running result `slot`, by `op`, which may be SCAN_LOG_ADD_EXP: see below.
    DO_PARTIAL_SUM, // Sums its operand down the columns of a block of rows: see below.
} instruction_code;

// A fold's loop is a run of instructions: DO_LOOP, the body, one or more DO_FOLD, and DO_END_LOOP.
// The counter goes from DO_LOOP's first operand to just below its second, and has their type, i32
// or i64. Each DO_FOLD starts from its identity, and is read only after the end. The body is what
// depends on the counter: primitives, indexed loads and inner loops. Nothing outside reads it.
//
// All of a loop's instructions have one level, one phase and one placement. If the DO_LOOP is
// uniform, all lanes go round together. Otherwise each has bounds of its own, and one that lies
// past the end of the loop nest should be given no rounds. The body is safe to run with any value
// of the counter, so spare lanes and the spare rounds of an unrolled loop need only be left out of
// folds.
//
// DO_SCAN is at element level. It gives its operand combined with those at all earlier points of
// the inner side, which then has one axis. Like a primitive, it is ready in the same element loop
// as its operand, and a later loop either keeps it or runs it again. The program is not splittable.
//
// DO_PARTIAL_SUM occurs only in SCHEDULE_ROWS, at element level, and runs in loop `phase`. The
// device shares the rows out among exactly the task's `block_count` blocks, in any fixed way. Block
// b stores its sum of each column, as `storage`, at pointer `slot` + b * inner_count + the offset
// of `pattern`, which moves on the inner side alone. It has no value. The program is not
// splittable.

// How often a value changes. Without a reduction, a row is a run of the last axis.
typedef enum level { LEVEL_TASK, LEVEL_ROW, LEVEL_ELEMENT } level;

// A reducing program runs row code 0, element loop 0, row code 1, and so on to the last row code.
// `phase` is the first of these numbers at which the operands are ready; for a store, it is the one
// where it happens. A reduction accumulates in loop `phase`, and is ready in the next row code.
typedef struct instruction {
    uint64_t bits;
    uint16_t operands[3], pattern, slot, phase;
    uint8_t code, type, op, storage, level, operand_count;
    uint8_t updates; // A store to memory that the call also reads.
    // Interleaved loads, or stores, are a set that together cover contiguous memory, as those of a
    // pixel's channels do. Each has the stride `members`, which is 0 for an access in no such set,
    // and starts `member` elements after instruction `first_member`.
    uint8_t members, member;
    // The value does not change along vector_axis, so it is the same in all lanes of a vector that
    // stays within one run of that axis. It is false for what has no value.
    uint8_t is_uniform;
    uint16_t first_member;
} instruction;

typedef enum stride_kind { STRIDE_ZERO, STRIDE_ONE, STRIDE_GIVEN } stride_kind;

// The axes are the kept ones, then the reduced ones, each side with its fastest last.
typedef enum side { SIDE_OUTER, SIDE_INNER } side;

// How accesses with equal strides move through memory.
typedef struct pattern {
    uint8_t strides[PROGRAM_MAX_AXES]; // A stride_kind for each axis.
    uint8_t dense[2];                  // By side: the offset is the side's flat index.
} pattern;

// Where the rest of a record's words lie. A divider is the multiplier and shift that divide by an
// axis's size.
typedef struct record_layout {
    int sizes, dividers, strides, pointers, totals, parameters, words;
} record_layout;

// Has no padding and no pointers, so that it can be hashed, compared and copied as bytes. The
// patterns follow the instructions.
typedef struct program {
    int32_t schedule, rank, outer_rank;
    int32_t loop_count;
    int32_t splittable; // One loop, so a row can be shared out in parts.
    int32_t instruction_count, pattern_count, pointer_count;
    int32_t common_count, parameter_count, reduction_count, total_count;
    int32_t fold_count, scan_count, partial_sum_count;
    // For a routine: which, its variant, and the dtypes of its last input and of its output.
    uint8_t routine, routine_variant, routine_reads, routine_writes;
    instruction instructions[];
} program;

#define EACH_INSTRUCTION(code, step)                                                               \
    for (const instruction *(step) = (code)->instructions;                                         \
         (step) < (code)->instructions + (code)->instruction_count; (step)++)

size_t program_size(const program *code);
record_layout program_record(const program *code);

static inline const pattern *program_patterns(const program *code) {
    return (const pattern *)(code->instructions + code->instruction_count);
}

static inline int side_start(const program *code, side which) {
    return which == SIDE_OUTER ? 0 : code->outer_rank;
}

static inline int side_end(const program *code, side which) {
    return which == SIDE_OUTER ? code->outer_rank : code->rank;
}

// The side, and the axis of it, that vectors run along.
static inline side vector_side(const program *code) {
    return code->schedule == SCHEDULE_ROWS ? SIDE_INNER : SIDE_OUTER;
}

static inline int vector_axis(const program *code) {
    return side_end(code, vector_side(code)) - 1;
}

// Loads and stores are the only way to memory. Each counts elements from pointer `slot` by an
// index, which is the offset of `pattern`. An indexed access adds to that an operand of type i32 or
// i64, which is computed from data and may be negative. If that operand is uniform, the access is
// as contiguous as its pattern, though nothing is known of its alignment.
//
// A lane that lies past the end of the loop nest is never stored, and its load is either left out
// or reads some other element of the tensor. For an indexed load, the operand is safe in any lane,
// but the pattern's offset must be that of some point within the nest.
//
// An indexed store has the operands value, index and mask, and stores the lanes whose mask, an i32,
// is not 0. Their places are distinct. It occurs only in SCHEDULE_POINTWISE, at element level.
static inline bool is_access(const instruction *step) {
    return step->code == DO_LOAD || step->code == DO_STORE;
}

static inline bool is_indexed(const instruction *step) {
    return is_access(step) && step->operand_count > (step->code == DO_STORE);
}

// The instruction that gives an indexed access its index.
static inline int index_operand(const instruction *step) {
    return step->operands[step->code == DO_STORE];
}

static inline int mask_operand(const instruction *indexed_store) {
    return indexed_store->operands[2];
}

static inline bool is_affine_access(const instruction *step) {
    return is_access(step) && !is_indexed(step);
}

// Its value follows from its operands, lane by lane.
static inline bool is_computed(const instruction *step) {
    return step->code == DO_PRIMITIVE || (step->code == DO_LOAD && is_indexed(step));
}

// It has a pointer slot and a pattern.
static inline bool is_addressed(const instruction *step) {
    return is_access(step) || step->code == DO_INDEX || step->code == DO_PARTIAL_SUM;
}

static inline bool is_reduction(const instruction *step) {
    return step->code == DO_REDUCE || step->code == DO_TOTAL;
}

// Later instructions can read it.
static inline bool has_value(const instruction *step) {
    return step->code != DO_STORE && step->code != DO_TOTAL && step->code != DO_END_LOOP &&
           step->code != DO_PARTIAL_SUM;
}

// The type that a primitive works on: that of its last operand.
static inline compute_type operand_type(const program *code, const instruction *step) {
    return code->instructions[step->operands[step->operand_count - 1]].type;
}

bool pattern_moves_on(const program *code, int pattern, side which);

// The distinct bytes that a load or store touches in a loop nest of these sizes. Those of an
// indexed one depend on data, and count as 0.
int64_t access_bytes(const program *code, const instruction *step, const int64_t *sizes);

// Sets the levels, the phases, what is uniform, and the loop count.
void program_analyse(program *code);

// Which values that several element loops need are kept from the first. The others are computed,
// or loaded, again in each.
typedef enum keeping { KEEP_NOTHING, KEEP_COMPUTED, KEEP_ALL } keeping;

// Bit sets of element loops, for one instruction.
typedef struct placement {
    uint32_t runs_in, read_in;
} placement;

// Fills one placement for each instruction. A reduction runs in its loop, as an accumulation.
void program_place(const program *code, keeping keep, placement *out);
// Whether the instruction belongs to row code `phase`. Task-level code comes before them all.
bool runs_in_row_code(const instruction *step, int phase);

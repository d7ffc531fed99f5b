// Walking a chunk of a task, for the interpreter and for generated kernels, which begin with this
// text. So it includes no system header.
#pragma once

#include "compiler/fuse/record.h"

typedef __INT64_TYPE__ walk_index;
typedef __UINT64_TYPE__ walk_word;

#define WALK static inline __attribute__((always_inline, unused))

// Only as far as the second-level cache, which can wait for more lines at once than the first, and
// has room for them. It may look past the end of a tensor, where pointer arithmetic may not.
#define PREFETCH(pointer, bytes)                                                                   \
    __builtin_prefetch((const void *)((walk_word)(pointer) + (bytes)), 0, 2)

// A range of one side's flat index.
typedef struct span {
    walk_index begin, end;
} span;

WALK walk_index least(walk_index a, walk_index b) {
    return a < b ? a : b;
}

WALK span span_at(walk_index number, walk_index length, walk_index count) {
    return (span){number * length, least((number + 1) * length, count)};
}

// Chunks count from the task's first, and the parts of a row are neighbours.
WALK walk_index part_of_chunk(const walk_word *record, walk_index chunk) {
    return record[RECORD_PARTS] == 1 ? 0 : chunk % (walk_index)record[RECORD_PARTS];
}

WALK span outer_span(const walk_word *record, walk_index chunk) {
    const walk_index number =
        record[RECORD_PARTS] == 1 ? chunk : chunk / (walk_index)record[RECORD_PARTS];
    return span_at(number, record[RECORD_OUTER_STEP], record[RECORD_OUTER_COUNT]);
}

WALK span inner_span(const walk_word *record, walk_index chunk) {
    return span_at(part_of_chunk(record, chunk), record[RECORD_PART_LENGTH],
                   record[RECORD_INNER_COUNT]);
}

// Pointwise work with a transposed operand goes by tiles. A chunk has whole runs of the last axis,
// which is `width` long, and its part says which stretch of each.
WALK span tile_rows(span outer, walk_index width) {
    return (span){outer.begin / width, outer.end / width};
}

WALK span tile_columns(const walk_word *record, walk_index chunk, walk_index width) {
    return span_at(part_of_chunk(record, chunk), record[RECORD_PART_LENGTH], width);
}

WALK void locate(walk_index *coordinates, const walk_word *sizes, int rank, walk_index flat) {
#pragma GCC unroll 24
    for (int axis = rank - 1; axis > 0; axis--) {
        const walk_index size = sizes[axis], above = flat < size ? 0 : flat / size;
        coordinates[axis] = flat - above * size;
        flat = above;
    }
    coordinates[0] = flat;
}

// The points from here to the end of the last axis, or `most` if that is less.
WALK walk_index strip_length(const walk_index *coordinates, const walk_word *sizes, int rank,
                             walk_index most) {
    return least((walk_index)sizes[rank - 1] - coordinates[rank - 1], most);
}

// Moves along a strip, or to just past its end.
WALK void advance(walk_index *coordinates, const walk_word *sizes, int rank, walk_index count) {
    coordinates[rank - 1] += count;
#pragma GCC unroll 24
    for (int axis = rank - 1; axis > 0; axis--) {
        if (coordinates[axis] < (walk_index)sizes[axis]) return;
        coordinates[axis] = 0;
        coordinates[axis - 1]++;
    }
}

// A chunk is a block of rows, with a row of partial sums to itself. Gives that, cleared.
WALK walk_word own_partial_sums(const walk_word *record, walk_word table, walk_index chunk,
                                int element_bytes) {
    const walk_word bytes = record[RECORD_INNER_COUNT] * element_bytes;
    return (walk_word)__builtin_memset((char *)table + chunk * bytes, 0, bytes);
}

WALK walk_word *partial_at(const walk_word *record, int accumulator, walk_index part,
                           walk_index row) {
    return (walk_word *)record[RECORD_PARTIALS] +
           (accumulator * record[RECORD_PARTS] + part) * record[RECORD_OUTER_COUNT] + row;
}

// True for the last of `parts` callers, which then sees what the others wrote before they called.
WALK int is_last(walk_word ticket_address, walk_word parts) {
    unsigned *ticket = (unsigned *)ticket_address;
    if (__atomic_add_fetch(ticket, 1, __ATOMIC_ACQ_REL) != parts) return 0;
    __atomic_store_n(ticket, 0, __ATOMIC_RELAXED);
    return 1;
}

WALK int finishes_row(const walk_word *record, walk_index row) {
    return is_last(record[RECORD_TICKETS] + row * sizeof(unsigned), record[RECORD_PARTS]);
}

WALK walk_word *total_partial(const walk_word *total, walk_index part) {
    return (walk_word *)total[TOTAL_PARTIALS] + total[TOTAL_FIRST_PART] + part;
}

// The parts may come from tensors of several dtypes, so they are combined as doubles or as 64-bit
// integers. `reduction` is a wick_reduction: sum, product, max or min.
WALK void finish_total(const walk_word *total, int reduction, int of_floats) {
    if (!is_last(total[TOTAL_TICKET], total[TOTAL_PARTS])) return;
    const walk_word *partials = (const walk_word *)total[TOTAL_PARTIALS];
    union {
        walk_word bits;
        walk_index integer;
        double real;
    } sum = {partials[0]}, next;
    for (walk_word part = 1; part < total[TOTAL_PARTS]; part++) {
        next.bits = partials[part];
        if (reduction < 2 && of_floats)
            sum.real = reduction == 0 ? sum.real + next.real : sum.real * next.real;
        else if (reduction < 2)
            sum.bits = reduction == 0 ? sum.bits + next.bits : sum.bits * next.bits;
        else if (of_floats ? __builtin_isnan(next.real) ||
                                 (reduction == 2 ? next.real > sum.real : next.real < sum.real)
                           : (reduction == 2) == (next.integer > sum.integer))
            sum = next;
    }
    *(walk_word *)total[TOTAL_RESULT] = sum.bits;
}

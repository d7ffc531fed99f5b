// All that the compiler knows of a device: the properties that change a plan.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A row that stays with one thread or block through all its loops needs no trip through memory.
// But if rows are longer than `length` and fewer than `count`, that would leave the device idle, so
// each is shared out in parts.
typedef struct long_rows {
    int64_t length, count;
} long_rows;

enum { TARGET_LONG_ROWS = 3 };

// wick gives eager PyTorch's answer on each device, and PyTorch's kernels differ in these ways.
typedef struct eager_rules {
    bool has_cpu_kernels; // And not a GPU's, which lack other dtypes: see missing_kernels.c.
    bool checks_integer_division; // Dividing by 0 raises, where otherwise the result is undefined.
    bool divides_by_reciprocal;   // A tensor over a number is the tensor times 1 over it.
    bool variance_in_double;      // So one of float32 neither overflows nor underflows on the way.
    bool widens_statistics;       // A norm of halves always returns its statistics as float32.
    bool inference_statistics;    // A batch norm returns them outside training too.
    bool rms_norm_keeps_format;   // The result of a channels-last input is channels-last.
    // Resizing copies any one axis whose size stays, and its backward pass mirrors its forward
    // pass.
    bool resizes_by_axis;
    // The backward pass of max_pool2d drops a gradient whose index lies outside its own window.
    bool max_pool2d_gathers;
    bool padding_keeps_format; // Reflecting or replicating a channels-last input gives that format.

    // A bag that sums may leave out each index's bag, and gives a size for each bag in place of the
    // maxima's indices.
    bool short_bag_results;

    // A number among an operator's arguments is refused if the type that holds it is too narrow.
    bool widens_coefficients;     // Beside halves, `alpha`, `min` and the like are float32.
    bool widens_threshold;        // Likewise the threshold of `threshold`.
    bool widens_exponent;         // Beside float32, the exponent of `pow` is a double.
    bool widens_addcmul_integers; // Beside any integers, its `value` is an int64.
    bool unchecked_half_fills;    // Any number may fill a lone half, or be chosen by `where`.
} eager_rules;

typedef struct target_description {
    // An axis with fewer points than this cannot fill a vector, so it is a poor one to run along.
    int lanes;
    // A vector can run on from one short row into the next, so short rows waste less.
    bool vectors_span_rows;
    // Shuffles are cheaper than strided accesses, so interleaved operands, such as the channels of
    // pixels, are best moved as whole vectors and taken apart in registers.
    bool has_cheap_shuffles;
    // Without those, pointwise work can still move 2 or 4 interleaved operands as one wider vector.
    bool widens_vectors;
    // A transposed operand goes by tiles that stay on the chip. So if some operand is contiguous
    // along a reduction's rows and another across them, vectors run along rows of up to this
    // length, and across longer ones.
    int longest_tiled_row;
    // Pointwise work with several values for each column, such as a norm's for each channel, is
    // best run down the columns, so that each is loaded once.
    bool runs_down_columns;
    // A product works out an element of its small operand once for several results. So it can
    // afford to take that operand's norm or softmax itself.
    bool shares_work_between_products;
    // Lanes of 64 bits would halve a whole kernel's vectors, and narrowing is done in software. So
    // stochastic rounding draws words of 32 bits, and adds them to the bits that it cuts off.
    bool dithers;
    // If indices change along a row, a vector is best the same place in up to this many planes.
    int planes_of_a_vector;
    // For rows that are contiguous in memory, and for those that lie across it. Any entry is
    // enough, and unused ones are zero.
    long_rows split_rows[TARGET_LONG_ROWS], split_columns[TARGET_LONG_ROWS];
    // A sort goes by tiles of this many words, and takes up to this many bits of the key in a pass.
    int sort_tile_length, sort_digit_bits;
    // Many rows that are narrower than this are summed by their keys with no sort: see routine.h.
    int narrowest_sorted_row;
    // Overlapping windows over this many bytes or more may be summed by a routine: see
    // separable.h. It is 0 if the device has no such routine.
    int64_t least_separable_bytes;
    // If work on rows can also take so many sums down their columns, this gives the number of
    // blocks that each keep sums of their own. It gives 0, or is NULL, if a second pass is better.
    int64_t (*partial_sum_blocks)(int64_t rows, int64_t row_length, int sums);
    eager_rules eager;
} target_description;

// Shapes, and the strides that eager PyTorch chooses for them.
#pragma once

#include "compiler/graph/graph.h"

// The most elements in a tensor. It leaves room for bytes, strides and sums of them in 64 bits.
#define SHAPE_MAX_LENGTH ((int64_t)1 << 48)

typedef struct shape {
    int rank;
    int64_t size[WICK_MAX_RANK];
} shape;

typedef struct shape_text {
    char text[WICK_MAX_RANK * 22 + 3];
} shape_text;

shape_text shape_print(const shape *of); // "[2, 3]"
bool shape_equal(const shape *a, const shape *b);
int64_t shape_length(const shape *of);
// No size is negative, and those that are not 0 multiply to at most SHAPE_MAX_LENGTH.
bool shape_is_valid(const shape *of);
// Widens `into` to hold `other` too. False if they do not broadcast.
bool shape_broadcast(shape *into, const shape *other);
// The strides of a tensor of `from`, seen as one of `to`.
void strides_broadcast(const shape *from, const int64_t *strides, const shape *to, int64_t *out);

void strides_contiguous(const shape *of, int64_t *out);
// `format` is FORMAT_CONTIGUOUS or one of the channels-last ones.
void strides_of_format(const shape *of, int format, int64_t *out);
bool strides_have_format(const shape *of, const int64_t *strides, int format);
int strides_suggested_format(const shape *of, const int64_t *strides);

// Every element has an address of its own, as far as a quick test can tell.
bool strides_are_distinct(const shape *of, const int64_t *strides);
// That, and there are no gaps.
bool strides_are_dense(const shape *of, const int64_t *strides);

// Dense strides in the order that those of the operands suggest, the first having most say.
void strides_following(const shape *of, const int64_t (*operands)[WICK_MAX_RANK], int count,
                       int64_t *out);
// Dense strides, whose sizes are in the order of those of `model`, a tensor of any shape.
void strides_ordered_like(const shape *of, const int64_t *model, int64_t *out);
// The strides of empty_like.
void strides_preserved(const shape *of, const int64_t *strides, int64_t *out);
// The strides that show a tensor as `to` without moving it. False if there are none.
bool strides_reshaped(const shape *from, const int64_t *strides, const shape *to, int64_t *out);

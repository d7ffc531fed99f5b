// Where each element of a result lies in some expression, when that depends on data.
//
// A place is affine in the result's coordinates and in the indices, each of which acts as one more
// axis. So it follows a view as a kernel's loops do (domain.h), with no arithmetic. An index is
// divided only where its axis spans several of the view's dimensions.
#pragma once

#include "compiler/fuse/domain.h"
#include "compiler/fuse/lower/lower.h"

typedef struct place {
    domain axes; // Its `element` counts the result's elements.
    index_map map;
    expr *indices[DOMAIN_MAX_AXES]; // By axis, and within its size. NULL for one of the result's.
    const struct scattered_reader *reader; // See taken_throughout. It is NULL for other readers.
} place;

// In a tensor of the shape `from`. Neither shape is empty.
place place_of(lowering *l, const shape *from, const selector *selectors, const shape *to);
// Makes a place in a view the place in the view's operand.
void place_through(lowering *l, place *at, const dims *layout, int64_t offset);

// A place is `map.offset`, plus the offset that its layout gives, plus its index.
dims place_layout(const place *at);
// NULL if no index moves it. `type` must hold the distance between any two places.
expr *place_index(lowering *l, const place *at, compute_type type);

// That type, for places in an argument.
compute_type argument_index_type(const argument *tensor);

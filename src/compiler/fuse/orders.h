// Which expressions have the same elements, and in what order each counts them.
//
// A network that permutes its images has some values in one order and some in another. If every
// root were walked in its own order, each point of the loops would stand for a different element in
// each root. They would share no loads, and a row's reduction would not be at hand for its
// elements.
//
// So expressions form families, joined by pointwise work, by permutations and by the broadcast of a
// reduction over its own operand. Roots of one family are walked at the same elements.
#pragma once

#include "compiler/fuse/expr.h"

typedef struct families families;

// Whether its strides are those of a dense array, with the dimensions in some order.
bool fills_its_span(const dims *layout);

families *find_families(arena *memory, const expr_pool *pool);
bool are_related(const families *all, const expr *a, const expr *b);
// The layout that takes an index of `from` to the index of the same element of `to`. NULL if those
// are equal, or if no such layout is known.
const dims *relative_order(arena *memory, const families *all, const expr *from, const expr *to);

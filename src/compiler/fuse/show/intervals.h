// Bounds on the values of i64 expressions, for proving that a gather stays within its source.
#pragma once

#include "compiler/fuse/show/rules.h"

// Holds every value that the expression can have, whatever the data. `earlier` has the intervals of
// the expressions before it, by id. It follows the arithmetic that indices are made of, and for
// anything else gives all of i64.
reach interval_of(const expr *value, const reach *earlier);

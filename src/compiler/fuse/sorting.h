// A stable sort of integer keys, which turns a scatter into a gather over segments.
#pragma once

#include "compiler/fuse/expr.h"
#include "compiler/fuse/target.h"

// A scatter with more positions than this always sorts. One with fewer may compare them instead.
enum { MOST_COMPARED_POSITIONS = 64 };

// All are i64. `order` and `keys` are two fields of one stored array, so each costs a single load.
typedef struct segments {
    expr *order;  // For each sorted place, the position that it came from.
    expr *keys;   // For each sorted place, its key.
    expr *starts; // For each key up to and including `key_count`, the first place of its segment.
} segments;

// `keys` are `length` integers from 0 to `key_count`, and `length` is not 0. A key that equals
// `key_count` sorts last and lies in no segment, which is how to drop an element.
//
// They are `lines` equal runs, each with keys from its own equal share of the range alone. So short
// lines are sorted apart, in one launch. If there are several, a key outside its share gives some
// order and some starts, which are still within `length`.
segments segments_of(expr_pool *pool, const target_description *target, expr *keys, int64_t length,
                     int64_t key_count, int64_t lines);

// Rows of floats, as [lines][length][width], with a key for each place on the middle axis.
typedef struct keyed_rows {
    expr *keys, *rows;
    int64_t lines, length, width, key_count;
} keyed_rows;

// The sums of the rows with each key, as [lines][key_count][width], where no rows give -0.0. It is
// NULL unless the target has a faster way to them than a sort.
expr *sums_without_sorting(expr_pool *pool, const target_description *target, const keyed_rows *of);

// A kernel's loop nest, and indices as affine functions of its loops.
//
// Kernels never divide to follow a view. When a view's dimensions do not line up with the loops,
// a loop is split until they do; when a `cat` changes operand midway, the nest is cut in two.
#pragma once

#include "compiler/fuse/expr.h"

enum { DOMAIN_MAX_AXES = 20 };

// offset + the sum of stride times coordinate over the axes. Unused strides are 0.
typedef struct index_map {
    int64_t offset;
    int64_t stride[DOMAIN_MAX_AXES];
} index_map;

// Element 0, at every point of the loops.
static const index_map everywhere = {0};

typedef struct domain {
    int rank;
    int64_t size[DOMAIN_MAX_AXES];
    bool reduced[DOMAIN_MAX_AXES];
    bool is_reversed;         // An axis has been turned round, which is done at most once.
    int64_t rows, row_length; // Before any cut. Without a reduction, row_length is 0.
    index_map element;        // Counts every point.
    index_map row;            // Counts the points of the kept axes.
    index_map within_row;     // Counts the points of the reduced axes.
} domain;

// Why an index cannot be followed, and what change to the domain would help.
typedef struct obstacle {
    enum { OBSTACLE_NONE, OBSTACLE_SPLIT, OBSTACLE_CUT, OBSTACLE_REVERSE, OBSTACLE_STUCK } kind;
    int axis;
    int64_t at;
} obstacle;

domain domain_of_length(int64_t length);
// The loops of a reduction, a total, a scan or partial sums.
domain domain_of_reduction(const expr *reduction);

// Makes the axis two: the inner one has `at` points.
void domain_split(domain *loops, int axis, int64_t at);
// Keeps the points of the axis before `at`, and returns a domain of the rest.
domain domain_cut(domain *loops, int axis, int64_t at);
// Makes the axis run from its last point to its first.
void domain_reverse(domain *loops, int axis);

// An axis that was cut down to one point has kept whatever stride it had, so it does not count.
static inline bool have_same_strides(const domain *loops, const index_map *a, const index_map *b) {
    for (int axis = 0; axis < loops->rank; axis++)
        if (loops->size[axis] > 1 && a->stride[axis] != b->stride[axis]) return false;
    return true;
}

// Adds to `out` where `index`, a place in `layout`, leads by the layout's strides.
obstacle map_through(const domain *loops, const index_map *index, const dims *layout,
                     index_map *out);
// Finds nothing in the way if `index` runs along `scan` just as the one reduced axis does.
obstacle map_along_scan(const domain *loops, const index_map *index, const expr *scan);
// Finds the one operand of `cat` that `index` stays within, and the index into it.
obstacle map_through_cat(const domain *loops, const index_map *index, const expr *cat,
                         int *out_operand, index_map *out);

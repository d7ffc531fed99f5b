#include "tools/stream/slabs.h"

#include "support/base/numbers.h"

enum {
    SLAB_BYTES = 32 << 20,
    // A run is a stretch of a file, and costs a system call. If they are shorter than this many
    // bytes on average, mapping the whole tensors is faster.
    SHORTEST_MEAN_RUN = 256,
};

typedef struct slab_cost {
    double bytes, runs;
} slab_cost;

static bool is_cut(const slabs *plan, int label) {
    return plan->extents && label > LABEL_PINNED && plan->extents[label] < plan->axes.sizes[label];
}

static int64_t pieces_of(const slabs *plan, int label) {
    return is_cut(plan, label) ? divide_up(plan->axes.sizes[label], plan->extents[label]) : 1;
}

bool slabs_region(const slabs *plan, int64_t slab, size_t tensor, region *out_part) {
    *out_part = region_whole(plan->tensors[tensor]);
    bool is_new = true;
    // Later labels are inner axes. They vary fastest, so that files are read in order.
    for (int label = plan->axes.label_count - 1; plan->extents && label > LABEL_PINNED; label--) {
        if (!is_cut(plan, label)) continue;
        const labelled *dims = &plan->axes.tensors[tensor];
        const int64_t start = slab % pieces_of(plan, label) * plan->extents[label];
        slab /= pieces_of(plan, label);
        int axis = 0;
        while (axis < dims->rank && dims->labels[axis] != label) axis++;
        if (axis == dims->rank) {
            is_new &= start == 0;
        } else {
            out_part->start[axis] = start;
            out_part->shape[axis] = min_i64(plan->extents[label], plan->axes.sizes[label] - start);
        }
    }
    return is_new;
}

static slab_cost cost_of(const slabs *plan) {
    slab_cost cost = {0, 0};
    for (size_t i = 0; i < plan->tensor_count; i++) {
        if (!plan->tensors[i]) continue;
        region part;
        slabs_region(plan, 0, i, &part);
        cost.bytes += (double)region_bytes(plan->tensors[i], &part);
        cost.runs += (double)region_run_count(plan->tensors[i], &part);
    }
    return cost;
}

// Halves the extent that leaves the longest runs: the outermost axis if all the files agree on
// one, and otherwise each in turn, which makes tiles. A cut that saves little is not worth reading
// the other tensors again for.
static bool halve_best_label(slabs *plan, slab_cost *cost) {
    const double worthwhile = cost->bytes * 7 / 8;
    int best = LABEL_NONE;
    for (int label = LABEL_PINNED + 1; label < plan->axes.label_count; label++) {
        const int64_t extent = plan->extents[label];
        plan->extents[label] = divide_up(extent, 2);
        const slab_cost halved = cost_of(plan);
        plan->extents[label] = extent;
        if (halved.bytes > worthwhile || (best != LABEL_NONE && halved.runs >= cost->runs))
            continue;
        best = label;
        *cost = halved;
    }
    if (best != LABEL_NONE) plan->extents[best] = divide_up(plan->extents[best], 2);
    return best != LABEL_NONE;
}

slabs slabs_plan(arena *memory, const wick_graph *graph, const stored_tensor *const *tensors,
                 const wick_arg *args) {
    const slabs whole = {
        .tensor_count = graph->input_count + graph->result_count, .tensors = tensors, .count = 1};
    slabs plan = whole;
    slab_cost cost = cost_of(&plan);
    if (cost.bytes <= SLAB_BYTES || !axes_label(memory, graph, tensors, args, &plan.axes))
        return whole;

    plan.extents = arena_copy(memory, plan.axes.sizes, plan.axes.label_count, sizeof(int64_t));
    while (cost.bytes > SLAB_BYTES && halve_best_label(&plan, &cost)) {
    }
    for (int label = 0; label < plan.axes.label_count; label++)
        if (__builtin_mul_overflow(plan.count, pieces_of(&plan, label), &plan.count)) return whole;
    return cost.bytes < cost.runs * SHORTEST_MEAN_RUN ? whole : plan;
}

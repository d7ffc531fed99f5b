// Pointwise work whose accesses fill each other's gaps, as the parts of complex numbers do. A
// thread moves each set as one vector that is 2 or 4 times as wide, and takes it apart in
// registers.
#include "runtime/cuda/tiling/measures.h"

// One set that is out of line would take the whole vectors from all the other accesses too.
static bool sets_are_aligned(const task *work, int lanes) {
    EACH_ACCESS(work->code, step) {
        if (step->members == 0 || step->member > 0) continue;
        const int width = lanes * step->members;
        if (work->pointers[step->slot].offset % (width * dtypes[step->storage].size) != 0 ||
            !strides_are_multiples(work, step->pattern, width))
            return false;
    }
    return true;
}

// The compiler takes packed words and lone elements for different types, which cannot overlap. So
// it could move a load of one kind past a store of the other.
static bool mixes_widths_in_an_update(const task *work) {
    EACH_ACCESS(work->code, store) {
        if (!store->updates) continue;
        const address *own = &work->pointers[store->slot];
        EACH_ACCESS(work->code, step) {
            const address *other = &work->pointers[step->slot];
            if (other->space == own->space && other->index == own->index &&
                step->members != store->members)
                return true;
        }
    }
    return false;
}

// Strided loads meet in the cache, so only stores are worth vectors that are shorter than usual.
int cuda_widening_lanes(const task *work) {
    int64_t most = full_lanes(work);
    bool has_sets = false, has_stores = false;
    EACH_ACCESS(work->code, step) {
        if (step->members == 0) continue;
        has_sets = true;
        has_stores |= step->code == DO_STORE;
        const int64_t fitting = WIDEST_ACCESS / (step->members * dtypes[step->storage].size);
        if (is_streamed(work, step)) most = min_i64(most, max_i64(fitting, 1));
    }
    if (!has_sets || work->code->fold_count > 0 || mixes_widths_in_an_update(work)) return 0;
    int lanes = work->code->rank > 1 ? lanes_dividing(work, (int)most) : (int)most;
    while (lanes > 0 && !sets_are_aligned(work, lanes)) lanes /= 2;
    return has_stores || lanes == most ? lanes : 0;
}

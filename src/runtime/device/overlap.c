#include "runtime/device/overlap.h"

#include "support/base/numbers.h"

#include <stdlib.h>

typedef struct written_range {
    uintptr_t start, end;
    size_t cell;
} written_range;

static bool is_empty(const extent *of) {
    return of->low == of->high;
}

void overlap_prepare(overlap_checker *checker, arena *memory, const argument_table *table,
                     const bool *written) {
    *checker = (overlap_checker){.written = written};
    for (size_t cell = 0; cell < table->tuples * table->width; cell++)
        if (written[cell] && !is_empty(&table->extents[cell]))
            ARENA_PUSH(memory, checker->ranges, checker->count)->cell = cell;
    checker->furthest = ARENA_NEW(memory, uintptr_t, checker->count + 1);
    checker->furthest[checker->count] = UINTPTR_MAX;
}

static written_range range_of(const argument_table *table, size_t cell) {
    const extent *at = &table->extents[cell];
    return (written_range){(uintptr_t)at->data + at->low, (uintptr_t)at->data + at->high, cell};
}

static int compare_ranges(const void *a, const void *b) {
    const uintptr_t left = ((const written_range *)a)->start,
                    right = ((const written_range *)b)->start;
    return (left > right) - (left < right);
}

static void sort_ranges(overlap_checker *checker, const argument_table *table) {
    bool in_order = true;
    for (size_t i = 0; i < checker->count; i++) {
        checker->ranges[i] = range_of(table, checker->ranges[i].cell);
        in_order &= i == 0 || checker->ranges[i - 1].start <= checker->ranges[i].start;
    }
    if (!in_order) qsort(checker->ranges, checker->count, sizeof *checker->ranges, compare_ranges);
    uintptr_t furthest = 0;
    for (size_t i = 0; i < checker->count; i++) {
        if (checker->ranges[i].end > furthest) furthest = checker->ranges[i].end;
        checker->furthest[i] = furthest;
    }
}

static bool are_one_tensor(const argument_table *table, size_t first, size_t second) {
    const argument *a = &table->arguments[first], *b = &table->arguments[second];
    if (a->kind != ARGUMENT_TENSOR || b->kind != ARGUMENT_TENSOR || a->dtype != b->dtype ||
        a->rank != b->rank || table->extents[first].data != table->extents[second].data ||
        a->per_position != b->per_position)
        return false;
    for (int d = 0; d < a->rank; d++)
        if (a->shape[d] != b->shape[d] || (a->shape[d] > 1 && a->strides[d] != b->strides[d]))
            return false;
    return true;
}

// The bytes that a tensor covers in each `period` bytes, if it repeats with that period.
static int64_t width_in_period(const argument *tensor, int64_t period) {
    const int size = dtypes[tensor->dtype].size;
    int64_t width = size;
    for (int d = 0; d < tensor->rank; d++) {
        const int64_t step = abs_i64(tensor->strides[d]) * size;
        if (step % period != 0) width += step * (tensor->shape[d] - 1);
    }
    return width;
}

// Views such as x[:, :4] and x[:, 4:] interleave without touching.
static bool interleave(const argument_table *table, const written_range *a,
                       const written_range *b) {
    if (a->start > b->start) return interleave(table, b, a);
    const argument *first = &table->arguments[a->cell], *second = &table->arguments[b->cell];
    for (int d = 0; d < first->rank; d++) {
        const int64_t period = abs_i64(first->strides[d]) * dtypes[first->dtype].size;
        if (period == 0) continue;
        const int64_t gap = (int64_t)((b->start - a->start) % period);
        if (width_in_period(first, period) <= gap &&
            gap + width_in_period(second, period) <= period)
            return true;
    }
    return false;
}

static void record_aliases(argument_table *table, size_t cell, bool *out_must_replan) {
    const size_t tuple_start = cell - cell % table->width;
    int first = -1;
    for (size_t i = 0; i < table->width; i++) {
        if (!are_one_tensor(table, tuple_start + i, cell)) continue;
        if (first < 0) first = (int)i;
        *out_must_replan |= table->arguments[tuple_start + i].same_as != first;
        table->arguments[tuple_start + i].same_as = first;
        table->has_aliases = true;
    }
}

// A group of torch.compile's may write a result over an input that has another shape. Gives whether
// the two cells are such a pair, and if so records it.
static bool record_reshaped_donor(argument_table *table, size_t first, size_t second,
                                  bool *out_must_replan) {
    const size_t input = first < second ? first : second, result = first < second ? second : first;
    const wick_graph *graph = table->graph;
    if (!graph->lays_out_as_declared || table->listed || input >= graph->input_count ||
        result < graph->input_count || table->extents[input].data != table->extents[result].data)
        return false;
    const argument *donor = &table->arguments[input];
    argument *taker = &table->arguments[result];
    const int64_t length = contiguous_length(donor->rank, donor->shape, donor->strides);
    const bool is_free = taker->same_as == (int)result || taker->same_as == (int)input;
    if (!is_free || donor->same_as != (int)input || donor->dtype != taker->dtype || length < 0 ||
        length != contiguous_length(taker->rank, taker->shape, taker->strides))
        return false;
    *out_must_replan |= taker->same_as != (int)input;
    taker->same_as = (int)input;
    table->has_aliases = true;
    return true;
}

static wick_status refuse_overlap(const argument_table *table, size_t written, size_t other) {
    const wick_status status = FAIL_IN_ARGUMENT(label_of_cell(table, written), WICK_REASON_OVERLAP,
                                                " is written, but overlaps ");
    status_append_argument(label_of_cell(table, other), " in memory");
    return status;
}

// The first range that reaches past `start`. Neighbours in a list often lie between the same two
// ranges, so the previous answer is tried first. The search has no branch to mispredict.
static size_t first_beyond(overlap_checker *checker, uintptr_t start) {
    const uintptr_t *furthest = checker->furthest;
    size_t found = checker->latest;
    if (furthest[found] > start && (found == 0 || furthest[found - 1] <= start)) return found;
    found = 0;
    for (size_t left = checker->count + 1; left > 1; left -= left / 2)
        found += furthest[found + left / 2 - 1] <= start ? left / 2 : 0;
    checker->latest = found;
    return found;
}

static wick_status check_against_writes(overlap_checker *checker, argument_table *table,
                                        size_t cell, bool *out_must_replan) {
    const size_t width = table->width;
    const written_range own = range_of(table, cell), *ranges = checker->ranges;
    const size_t low = first_beyond(checker, own.start);
    for (const written_range *other = ranges + low;
         other < ranges + checker->count && other->start < own.end; other++) {
        if (other->cell == cell || other->end <= own.start) continue;
        if (other->cell / width == cell / width && are_one_tensor(table, other->cell, cell))
            record_aliases(table, cell, out_must_replan);
        else if (!record_reshaped_donor(table, other->cell, cell, out_must_replan) &&
                 !interleave(table, other, &own))
            return refuse_overlap(table, other->cell, cell);
    }
    return WICK_OK;
}

static wick_status check_cell(overlap_checker *checker, argument_table *table, size_t cell,
                              bool *out_must_replan) {
    const extent *at = &table->extents[cell];
    if (is_empty(at)) return WICK_OK;
    const int alignment = dtypes[dtype_real_part(table->arguments[cell].dtype)].size;
    if (!at->data || ((uintptr_t)at->data & (alignment - 1)) != 0)
        return FAIL_IN_ARGUMENT(label_of_cell(table, cell), WICK_REASON_OTHER,
                                ": its data is NULL, or not aligned to %d bytes", alignment);
    return check_against_writes(checker, table, cell, out_must_replan);
}

// In training the gradients move, and what is written does not. Then only those need a look.
wick_status overlap_check(overlap_checker *checker, argument_table *table, bool *out_must_replan) {
    *out_must_replan = false;
    if (table->width == 0) return WICK_OK;
    for (size_t i = 0; table->moved_count != SIZE_MAX && i < table->moved_count; i++)
        if (checker->written[table->moved[i]]) table->moved_count = SIZE_MAX;
    const bool checks_all = table->moved_count == SIZE_MAX;
    if (checks_all) sort_ranges(checker, table);
    const size_t count = checks_all ? table->tuples * table->width : table->moved_count;
    for (size_t i = 0; i < count; i++)
        TRY(check_cell(checker, table, checks_all ? i : table->moved[i], out_must_replan));
    if (!*out_must_replan) table->moved_count = 0;
    return WICK_OK;
}

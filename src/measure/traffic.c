#include "measure/traffic.h"

#include "api/function.h"

#include <math.h>

// What the tasks of the rows from `first` to `end` load from, or store to, one argument.
static double bytes_touched(const placed_task *first, const placed_task *end, int index,
                            instruction_code kind) {
    double bytes = 0;
    for (const placed_task *placed = first; placed < end; placed++) {
        const task *work = placed->task;
        const program *code = work->code;
        for (const instruction *step = code->instructions;
             step < code->instructions + code->instruction_count; step++) {
            if (step->code != kind || work->pointers[step->slot].space != IN_ARGUMENT ||
                work->pointers[step->slot].index != index)
                continue;
            bytes += (double)access_bytes(code, step, work->sizes);
        }
    }
    return bytes;
}

// A slice of an argument counts for its own size, and an argument that is read twice counts once.
static void add_argument(traffic *sum, const argument *tensor, const placed_task *first,
                         const placed_task *end, int index) {
    double size = dtypes[tensor->dtype].size;
    for (int d = 0; d < tensor->rank; d++)
        if (tensor->strides[d] != 0) size *= (double)tensor->shape[d];
    const double read = fmin(size, bytes_touched(first, end, index, DO_LOAD));
    const double written = fmin(size, bytes_touched(first, end, index, DO_STORE));
    const double both = fmin(read, written);
    sum->read += read - both;
    sum->written += written - both;
    sum->updated += both;
}

traffic traffic_of(const wick_binding *held) {
    const binding *bound = held->bound;
    const argument_table *table = &bound->table;
    const placed_task *const all_end = bound->tasks + bound->task_count;
    traffic sum = {0};
    for (size_t i = 0; i < table->width; i++) {
        if (table->kinds[i] == WICK_ARG_TENSOR)
            add_argument(&sum, &table->arguments[i], bound->tasks, all_end, (int)i);
        for (const placed_task *first = bound->tasks, *end;
             table->kinds[i] == WICK_ARG_TENSORS && first < all_end; first = end) {
            for (end = first; end < all_end && end->row == first->row;) end++;
            add_argument(&sum, &table->arguments[first->row * table->width + i], first, end,
                         (int)i);
        }
    }
    return sum;
}

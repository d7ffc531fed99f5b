#include "tools/measure/traffic.h"

#include "runtime/api/function.h"

#include <math.h>

// What the tasks at one position load from, or store to, one argument.
static double bytes_touched(const binding *bound, size_t position, int index,
                            instruction_code kind) {
    double bytes = 0;
    const plan *own = bound->plans[position];
    for (size_t i = 0; own && i < own->task_count; i++) {
        const task *work = &own->tasks[i];
        const program *code = work->code;
        if (work->vacuous || (work->once && position > 0)) continue;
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
static void add_argument(traffic *sum, const binding *bound, size_t first, size_t end, int index) {
    const argument *tensor = &bound->table.arguments[first * bound->table.width + index];
    double size = dtypes[tensor->dtype].size, read = 0, written = 0;
    for (int d = 0; d < tensor->rank; d++)
        if (tensor->strides[d] != 0) size *= (double)tensor->shape[d];
    for (size_t position = first; position < end; position++) {
        read = fmin(size, read + bytes_touched(bound, position, index, DO_LOAD));
        written = fmin(size, written + bytes_touched(bound, position, index, DO_STORE));
    }
    const double both = fmin(read, written);
    sum->read += read - both;
    sum->written += written - both;
    sum->updated += both;
}

traffic traffic_of(const wick_binding *held) {
    const binding *bound = held->bound;
    const argument_table *table = &bound->table;
    traffic sum = {0};
    for (size_t i = 0; i < table->width; i++) {
        if (table->kinds[i] == WICK_ARG_TENSOR)
            add_argument(&sum, bound, 0, table->positions, (int)i);
        for (size_t position = 0;
             table->kinds[i] == WICK_ARG_TENSORS && position < table->positions; position++)
            add_argument(&sum, bound, position, position + 1, (int)i);
    }
    return sum;
}

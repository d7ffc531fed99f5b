#include "runtime/cuda/source/routines.h"

#include "compiler/fuse/expr.h"
#include "runtime/device/gpu_sort.h"

bool cuda_is_routine(const section *part) {
    return part->code->schedule == SCHEDULE_ROUTINE;
}

size_t cuda_routine_bytes(const section *part) {
    static const size_t bytes[ROUTINE_COUNT] = {
        [ROUTINE_SORT_TILE] = CUDA_SORT_BYTES,
        [ROUTINE_COUNT_DIGITS] = sizeof(uint32_t) << CUDA_SORT_BITS,
        [ROUTINE_PLACE_DIGITS] = CUDA_SORT_BYTES,
    };
    return bytes[part->code->routine];
}

void cuda_write_routine(writer *w) {
    write_line(w, "%s(record + %d, record + %d, chunk, shared);", routine_name(w->code->routine),
               w->at.pointers, w->at.parameters);
}

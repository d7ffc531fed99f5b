#include "runtime/cuda/source/routines.h"

#include "compiler/fuse/expr.h"
#include "compiler/fuse/separable.h"
#include "runtime/device/gpu_sort.h"

bool cuda_is_routine(const section *part) {
    return part->code->schedule == SCHEDULE_ROUTINE;
}

bool cuda_is_separable(const section *part) {
    return cuda_is_routine(part) && part->code->routine == ROUTINE_SEPARABLE_SUMS;
}

bool cuda_is_sorting(const section *part) {
    return cuda_is_routine(part) && !cuda_is_separable(part);
}

size_t cuda_sorting_bytes(const section *part) {
    static const size_t bytes[ROUTINE_COUNT] = {
        [ROUTINE_SORT_TILE] = CUDA_SORT_BYTES,
        [ROUTINE_COUNT_DIGITS] = sizeof(uint32_t) << CUDA_SORT_BITS,
        [ROUTINE_PLACE_DIGITS] = CUDA_SORT_BYTES,
    };
    return bytes[part->code->routine];
}

// It has a spare line.
size_t cuda_separable_bytes(const section *part) {
    const bool has_gaps = part->code->routine_variant & SEPARABLE_HAS_GAPS;
    return sizeof(float) * (SEPARABLE_ROWS + 1) *
           (has_gaps ? SEPARABLE_LINE_WITH_GAPS : SEPARABLE_LINE);
}

static void write_separable_sums(writer *w) {
    const program *code = w->code;
    write_line(w,
               "separable_sums<as_%s, as_%s, %d, %s>(record + %d, record + %d, record + %d, chunk, "
               "shared);",
               storage_name(code->routine_reads), storage_name(code->routine_writes),
               code->routine_variant & ~SEPARABLE_HAS_GAPS,
               code->routine_variant & SEPARABLE_HAS_GAPS ? "true" : "false", w->at.pointers,
               w->at.parameters, w->at.sizes);
}

void cuda_write_routine(writer *w) {
    if (w->code->routine == ROUTINE_SEPARABLE_SUMS) return write_separable_sums(w);
    write_line(w, "%s(record + %d, record + %d, chunk, shared);", routine_name(w->code->routine),
               w->at.pointers, w->at.parameters);
}

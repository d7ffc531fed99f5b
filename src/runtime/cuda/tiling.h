// How a GPU shares a task out among blocks, and the layout class that its kernel is made for.
#pragma once

#include "runtime/device/device.h"

enum {
    CUDA_THREADS = 256,
    CUDA_DIRECT_WORDS = 500, // Kernel arguments hold 4 KB.
    CUDA_INLINE_WORDS = 192,
    CUDA_STRIDES_ALIGNED = 1, // The flag: no stride takes a vector off its alignment.
};

typedef union cuda_variant {
    struct {
        uint8_t lanes;      // Elements to a vector.
        uint8_t unroll;     // Vectors that a thread loads before it uses any.
        uint16_t width;     // Threads side by side along the vectors' axis.
        uint8_t interleave; // Rows whose threads alternate, since an operand has those rows side by
                            // side.
        bool loops : 1;     // Or else the unrolled vectors are a thread's whole share, and stay in
                            // registers.
        bool has_tail : 1;  // The last vector may be partial.
        bool is_ragged : 1; // A vector may run on from one row into the next.
        bool is_wide : 1;   // Indices have 64 bits.
    };
    uint64_t bits;
} cuda_variant;

tiling cuda_tile(const task *work);

// Whether a pattern's vectors are contiguous in memory.
static inline bool cuda_is_contiguous(const program *code, cuda_variant variant, int pattern) {
    const struct pattern *kinds = &program_patterns(code)[pattern];
    return variant.is_ragged ? kinds->dense[SIDE_OUTER]
                             : kinds->strides[vector_axis(code)] == STRIDE_ONE;
}

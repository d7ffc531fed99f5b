// A stand-in for the CUDA driver and NVRTC that runs wick's generated kernels on the CPU, so that
// their results are tested with no GPU. Name it in WICK_LIBCUDA and WICK_LIBNVRTC.
//
// It finds wrong indices, misaligned vectors, reads of memory that was never written, and barriers
// that are missing or that only some threads reach. It knows nothing of speed, of streams that
// overlap, or of what a GPU's own maths functions give.
#pragma once

#include "block.h"

// translate.c. Gives NULL if the source does not compile, which the compiler has then explained.
emulated_kernel *translate(const char *source, const char *name);

// threads.c. Launches run one at a time, and have ended when this returns.
void run_grid(emulated_kernel *kernel, void **parameters, unsigned blocks, unsigned threads);

// Shows each of wick's launches in PyTorch's profiler, as a range with its kernel's name. A CPU's
// kernels would not appear there otherwise, and a GPU's are listed under their ranges.
#pragma once

// `libtorch` is a handle of a library that links libtorch. One that lacks the functions shows no
// ranges.
void torch_profiler_attach(void *libtorch);

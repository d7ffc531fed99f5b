// An NVRTC that can be found, but cannot compile.
#include "support/nvidia/nvrtc.h"

nvrtcResult nvrtcVersion(int *out_major, int *out_minor) {
    *out_major = 99;
    *out_minor = 1;
    return NVRTC_SUCCESS;
}

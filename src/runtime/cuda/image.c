#include "runtime/cuda/image.h"

#include "runtime/cuda/source.h"
#include "runtime/device/dump.h"
#include "support/base/numbers.h"
#include "support/cache/cache.h"
#include "support/nvidia/compile.h"
#include "support/nvidia/nvrtc.h"

#include <stdio.h>

wick_status cuda_image_of_source(const char *source, int sm_arch, bool refresh, void **out_image) {
    int major, minor;
    TRY(nvrtc_check(nvrtc_Version(&major, &minor), "NVRTC"));
    // With no contraction, a value that is computed twice is the same both times, and as in eager.
    // The later options only save time: on declarations, and on a second cache of NVRTC's own.
    const int version = 100 * major + minor;
    const char *const options[] = {"--std=c++17",
                                   "--fmad=false",
                                   "-w",
                                   version >= 1204 ? "--minimal" : NULL,
                                   version >= 1209 ? "--no-cache" : NULL,
                                   NULL};
    char target[48];
    snprintf(target, sizeof target, "nvrtc %d.%d sm_%d", major, minor, sm_arch);
    const char *const parts[] = {target, options[0], options[1], source};
    const cache_key key = cache_key_of(parts, COUNT_OF(parts));
    size_t size;
    if (!refresh && cache_get(&key, out_image, &size)) return WICK_OK;
    TRY(nvrtc_compile(source, sm_arch, options, out_image, &size));
    cache_put(&key, *out_image, size);
    return WICK_OK;
}

wick_status cuda_image(const kernel *of, int sm_arch, bool refresh, void **out_image) {
    text source = {0};
    wick_status status = cuda_write_source(&source, of);
    if (status == WICK_OK) dump_source(source.data, cuda_prelude, "cu");
    if (status == WICK_OK) status = cuda_image_of_source(source.data, sm_arch, refresh, out_image);
    text_release(&source);
    return status;
}

#include "runtime/cpu/isa.h"

#include "support/base/numbers.h"

#include <stdlib.h>

extern const tile_ops tile_ops_portable_32, tile_ops_portable_64;

static bool always(void) {
    return true;
}

#ifdef __x86_64__
extern const tile_ops tile_ops_avx512_32, tile_ops_avx512_64, tile_ops_avx2_32, tile_ops_avx2_64;

// Every processor with both of these has F16C too.
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

// The best comes first. The flags are the build's own (cmake/engine.cmake).
static const isa sets[] = {
#ifdef __x86_64__
    {"avx512", WICK_FLAGS_avx512, has_avx512, &tile_ops_avx512_32, &tile_ops_avx512_64},
    {"avx2", WICK_FLAGS_avx2, has_avx2, &tile_ops_avx2_32, &tile_ops_avx2_64},
#endif
    {"portable", "", always, &tile_ops_portable_32, &tile_ops_portable_64},
};

wick_status isa_choose(const isa **out_isa) {
    const char *wanted = getenv("WICK_CPU_ISA");
    for (*out_isa = sets; *out_isa < sets + COUNT_OF(sets); ++*out_isa)
        if ((!wanted || !*wanted || strcmp(wanted, (*out_isa)->name) == 0) &&
            (*out_isa)->is_supported())
            return WICK_OK;
    return FAIL(WICK_UNAVAILABLE,
                "WICK_CPU_ISA is '%.32s': expected one of avx512, avx2 and portable that this "
                "processor has",
                wanted);
}

#include "forward/calls.h"

#include "forward/sizes.h"
#include "support/base/numbers.h"

#define TRAITS(id, ...) {__VA_ARGS__},
const library_traits libraries[LIBRARY_COUNT] = {LIBRARIES(TRAITS)};

const char *const shared_variables[] = {
    "CUBLAS_EMULATE_DOUBLE_PRECISION",
    "CUBLAS_EMULATE_SINGLE_PRECISION",
    "CUBLAS_EMULATION_SPECIAL_VALUES_SUPPORT_MASK",
    "CUBLAS_EMULATION_STRATEGY",
    "CUBLAS_FIXEDPOINT_EMULATION_MANTISSA_BIT_COUNT",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_DEVICE_ORDER",
    "CUDA_DISABLE_JIT",
    "CUDA_DISABLE_PTX_JIT",
    "CUDA_FORCE_JIT",
    "CUDA_FORCE_PTX_JIT",
    "NVIDIA_TF32_OVERRIDE",
};
_Static_assert(COUNT_OF(shared_variables) == SHARED_VARIABLE_COUNT, "the count is the list's");

// A negative count is as large as any, so no product of these can wrap.
#define N(i) (a[i] < UINT32_MAX ? a[i] : UINT32_MAX)
#define AS_BYTES(i, name, type, passing, kind, bytes) (size_t)(bytes)
#define AS_TRAITS(i, name, type, passing, kind, bytes)                                             \
    { passing, kind }

#define INNER(library, id, name, mode, ...)                                                        \
    static const parameter parameters_of_##id[] = {EACH(AS_TRAITS, __VA_ARGS__)};                  \
    static void measure_##id(const word *a, size_t *out_bytes) {                                   \
        const size_t bytes[] = {EACH(AS_BYTES, __VA_ARGS__)};                                      \
        (void)a;                                                                                   \
        memcpy(out_bytes, bytes, sizeof bytes);                                                    \
    }
#define CALL(library, name, ...) INNER(library, name, name, __VA_ARGS__)
#define OWN_AS(...)
#include "forward/calls.def"

#define ROW(library, id, name, mode, is_inner)                                                     \
    {#name,                                                                                        \
     LIBRARY_##library,                                                                            \
     mode,                                                                                         \
     is_inner,                                                                                     \
     COUNT_OF(parameters_of_##id),                                                                 \
     parameters_of_##id,                                                                           \
     measure_##id},
const call_traits call_table[CALL_COUNT] = {
#define CALL(library, name, mode, ...) ROW(library, name, name, mode, false)
#define INNER(library, id, name, mode, ...) ROW(library, id, name, mode, true)
#define OWN_AS(library, name, mode, ...) {#name, LIBRARY_##library, mode, false, 0, NULL, NULL},
#include "forward/calls.def"
};

word base_of_places(const call_traits *traits, const word *arguments) {
    for (int i = 0; i < traits->count; i++)
        if (traits->parameters[i].passing == AS_DEVICE) return arguments[i];
    return 0;
}

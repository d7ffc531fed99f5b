#include "forward/calls.h"

#include "base/numbers.h"
#include "forward/codes.h"

#define TRAITS(id, ...) {__VA_ARGS__},
const library_traits libraries[LIBRARY_COUNT] = {LIBRARIES(TRAITS)};

const char *const shared_variables[] = {
    "CUBLAS_EMULATE_DOUBLE_PRECISION",
    "CUBLAS_EMULATE_SINGLE_PRECISION",
    "CUBLAS_EMULATION_STRATEGY",
    "CUBLAS_FIXEDPOINT_EMULATION_MANTISSA_BIT_COUNT",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_FORCE_PTX_JIT",
    "NVIDIA_TF32_OVERRIDE",
};
const size_t shared_variable_count = COUNT_OF(shared_variables);

#define UNKNOWN_SIZE ((size_t)MOST_BUFFER_BYTES + 1)

size_t size_of_data_type(word type) {
    static const uint8_t sizes[] = {4, 8, 2, 1, 8, 16, 4, 2, 1, 2, 4, 8, 4, 8, 2, 4};
    return type < COUNT_OF(sizes) ? sizes[type] : UNKNOWN_SIZE;
}

// Any that is not named is an enumeration.
size_t size_of_attribute_type(word type) {
    static const uint8_t sizes[31] = {[2] = 1, [3] = 8, [5] = 8, [6] = 8, [24] = 1, [26] = 16};
    const bool is_handle = type == TYPE_HANDLE || type == TYPE_DESCRIPTOR;
    return is_handle || type >= COUNT_OF(sizes) ? UNKNOWN_SIZE : sizes[type] ? sizes[type] : 4;
}

// A negative count is as large as any, so no product of these can wrap.
#define N(i) (a[i] < UINT32_MAX ? a[i] : UINT32_MAX)
#define AS_BYTES(i, name, type, passage, kind, bytes) (size_t)(bytes)
#define AS_TRAITS(i, name, type, passage, kind, bytes)                                             \
    { passage, kind }

#define INNER(library, id, name, manner, ...)                                                      \
    static const parameter parameters_of_##id[] = {EACH(AS_TRAITS, __VA_ARGS__)};                  \
    static void measure_##id(const word *a, size_t *out_bytes) {                                   \
        const size_t bytes[] = {EACH(AS_BYTES, __VA_ARGS__)};                                      \
        (void)a, memcpy(out_bytes, bytes, sizeof bytes);                                           \
    }
#define CALL(library, name, ...) INNER(library, name, name, __VA_ARGS__)
#define OWN_AS(...)
#include "forward/calls.def"

#define ROW(library, id, name, manner, is_inner)                                                   \
    {#name,                                                                                        \
     LIBRARY_##library,                                                                            \
     manner,                                                                                       \
     is_inner,                                                                                     \
     COUNT_OF(parameters_of_##id),                                                                 \
     parameters_of_##id,                                                                           \
     measure_##id},
const call_traits call_table[CALL_COUNT] = {
#define CALL(library, name, manner, ...) ROW(library, name, name, manner, false)
#define INNER(library, id, name, manner, ...) ROW(library, id, name, manner, true)
#define OWN_AS(library, name, manner, ...) {#name, LIBRARY_##library, manner, false, 0, NULL, NULL},
#include "forward/calls.def"
};

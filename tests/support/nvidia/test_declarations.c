// Our tables, read with NVIDIA's headers in place of our own.
#include "testing.h"

#ifdef HAS_CUDA_HEADERS
#include <cuda.h>
#include <cudaTypedefs.h>
#include <nvrtc.h>

#include "support/nvidia/launch.h"
#include "support/nvidia/mapping.h"

// The headers of CUDA 13 describe these older symbols only as types.
#undef cuEventElapsedTime
extern __typeof__(*(PFN_cuEventElapsedTime_v2000)0) cuEventElapsedTime;
extern __typeof__(*(PFN_cuStreamGetCaptureInfo_v11030)0) cuStreamGetCaptureInfo_v2;
#undef cuStreamGetCaptureInfo
#define cuStreamGetCaptureInfo cuStreamGetCaptureInfo_v2

typedef int cuda_host_flags;

#define QUOTED(name) #name
#define EXPANDED(name) QUOTED(name)

static void expect(bool holds, const char *name, const char *fault) {
    if (!holds) fail_msg("%s %s", name, fault);
}

#define CHECK_TYPE(name, definition)                                                               \
    expect(__builtin_types_compatible_p(name, definition), #name, "is another type");
#define CHECK_ENUMERATION(name, constants)                                                         \
    expect(sizeof(name) == sizeof(int), #name, "has another size");                                \
    constants
#define CHECK_CONSTANT(name, value) assert_int_equal(name, value);
// The headers choose a function's symbol with a macro of its plain name.
#define CHECK_FUNCTION(result, function, symbol, parameters)                                       \
    assert_string_equal(EXPANDED(function), symbol);                                               \
    expect(__builtin_types_compatible_p(__typeof__(function), result parameters), symbol,          \
           "has another signature");

static void the_driver_table_matches(void **state) {
    (void)state;
#define TYPE CHECK_TYPE
#define ENUMERATION CHECK_ENUMERATION
#define CONSTANT CHECK_CONSTANT
#define FUNCTION(name, suffix, parameters, arguments)                                              \
    CHECK_FUNCTION(CUresult, cu##name, "cu" #name #suffix, parameters)
#include "support/nvidia/driver.def"
    assert_ptr_equal(CU_STREAM_LEGACY, 1);
    assert_ptr_equal(CU_STREAM_PER_THREAD, 2);
}

static void the_launch_structures_match(void **state) {
    (void)state;
    assert_int_equal(sizeof(launch_attribute), sizeof(CUlaunchAttribute));
    assert_int_equal(offsetof(launch_attribute, value), offsetof(CUlaunchAttribute, value));
    assert_int_equal(sizeof(launch_config), sizeof(CUlaunchConfig));
    assert_int_equal(offsetof(launch_config, block), offsetof(CUlaunchConfig, blockDimX));
    assert_int_equal(offsetof(launch_config, stream), offsetof(CUlaunchConfig, hStream));
    assert_int_equal(offsetof(launch_config, attributes), offsetof(CUlaunchConfig, attrs));
    assert_int_equal(offsetof(launch_config, attribute_count), offsetof(CUlaunchConfig, numAttrs));
}

static void the_mapping_structures_match(void **state) {
    (void)state;
    assert_int_equal(sizeof(memory_properties), sizeof(CUmemAllocationProp));
    assert_int_equal(offsetof(memory_properties, location.id),
                     offsetof(CUmemAllocationProp, location.id));
    assert_int_equal(offsetof(memory_properties, for_windows),
                     offsetof(CUmemAllocationProp, win32HandleMetaData));
    assert_int_equal(sizeof(memory_access), sizeof(CUmemAccessDesc));
    assert_int_equal(offsetof(memory_access, flags), offsetof(CUmemAccessDesc, flags));
}

static void the_nvrtc_table_matches(void **state) {
    (void)state;
#define TYPE CHECK_TYPE
#define ENUMERATION CHECK_ENUMERATION
#define CONSTANT CHECK_CONSTANT
#define FUNCTION(name, suffix, parameters, arguments)                                              \
    CHECK_FUNCTION(nvrtcResult, nvrtc##name, "nvrtc" #name #suffix, parameters)
#include "support/nvidia/nvrtc.def"
    CHECK_FUNCTION(const char *, nvrtcGetErrorString, "nvrtcGetErrorString", (nvrtcResult))
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_driver_table_matches),
        cmocka_unit_test(the_launch_structures_match),
        cmocka_unit_test(the_mapping_structures_match),
        cmocka_unit_test(the_nvrtc_table_matches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int main(void) {
    print_message("skipped: the build found no headers of the CUDA toolkit\n");
    return EXIT_SKIPPED;
}
#endif

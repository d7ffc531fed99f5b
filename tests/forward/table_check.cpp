// Compiles only if the table of forwarded calls agrees with NVIDIA's headers.
#include <cuda_runtime_api.h>
#define __CUDA_RUNTIME_H__ // It has overloads, whose types are ambiguous.

#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// As C, for the same reason.
#pragma push_macro("__cplusplus")
#undef __cplusplus
extern "C" {
#include <cublas_v2.h>
}
#pragma pop_macro("__cplusplus")
constexpr auto cublasHgemm = cublasSgemm_v2; // Only C++ has it, and it differs only in its type.

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <cufftXt.h>
#include <cupti.h>
#include <cusolverDn.h>
#include <cusparse.h>
#include <cusparseLt.h>
#include <nccl.h>
#include <nvml.h>

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <type_traits>

// The driver's header has its older functions only for the driver's own build. The runtime's
// profiler has a header that is not in its wheel.
#undef cuGetProcAddress
#undef cuEventElapsedTime
extern "C" {
CUresult cuGetProcAddress(const char *, void **, int, cuuint64_t);
CUresult cuEventElapsedTime(float *, CUevent, CUevent);
CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *,
                                   const CUgraphNode **, size_t *);
cudaError_t cudaProfilerStart(), cudaProfilerStop();
#if CUDA_VERSION < 13020
CUresult cuLaunchHostFunc_v2(CUstream, CUhostFn, void *, unsigned);
cudaError_t cudaLaunchHostFunc_v2(cudaStream_t, cudaHostFn_t, void *, unsigned);
#endif
}

#include "forward/activity.h"
#include "forward/calls.h"
#include "forward/guest/layouts.h"
#include "forward/ipc.h"
#include "forward/nccl_layouts.h"
#include "forward/nodes.h"

struct beyond_the_last {};
using buffer_lender = void;
using buffer_taker = void;

template <class Result, class... Parameters> struct signature {
    signature(Result (*)(Parameters...));
    using result = Result;
    static constexpr size_t count = sizeof...(Parameters);
    template <size_t i>
    using at = std::tuple_element_t<std::min(i, count), std::tuple<Parameters..., beyond_the_last>>;
};
#define THEIRS(name) decltype(signature(name))

// Whether the two are passed in the same registers.
template <class A, class B>
constexpr bool
    is_alike = sizeof(A) == sizeof(B) && std::is_floating_point_v<A> ==
                                             std::is_floating_point_v<B> &&std::is_class_v<A> ==
                                             std::is_class_v<B>;

// ---- Rows that are sent ----

template <class T> constexpr size_t size_of() {
    if constexpr (!std::is_void_v<T> && requires { sizeof(T); })
        return sizeof(T);
    else
        return 1;
}

// `few` and `many` are its bytes when the arguments that they depend on are 3 and 48.
template <class Theirs, class Ours>
constexpr bool is_sent_rightly(passing way, handle_kind kind, size_t few, size_t many) {
    if (kind == STREAM_LIST) return std::is_same_v<Theirs, CUstream *>;
    if (way == AS_LENGTH) return std::is_same_v<Theirs, beyond_the_last>;
    using target = std::remove_pointer_t<Theirs>;
    const bool is_pointer = std::is_pointer_v<Theirs>;
    if (!is_alike<Theirs, Ours>) return false;
    if (std::is_same_v<Theirs, CUstream> != (way == AS_STREAM) && way != AS_GONE) return false;
    if (way == AS_VALUE) return !is_pointer || std::is_pointer_v<Ours>;
    if (way < AS_IN) return true;
    if (!is_pointer || (way >= AS_SCRATCH && std::is_const_v<target>)) return false;
    if (way == AS_SCALAR) return size_of<target>() <= SCALAR_BYTES;
    if (size_of<target>() == 1) return true; // Bytes, or of no type.
    return few == many ? few == size_of<target>() : many - few == 45 * size_of<target>();
}

#define size_of_data_type(type) 4
#define size_of_attribute_type(type) 4
#define N(i) n
#define BYTES_WHEN(count, bytes) [](size_t n) { return size_t(bytes); }(count)
#define ARGUMENT(i, name, type, passing, kind, bytes)                                              \
    is_sent_rightly<theirs::at<i>, type##_type>(passing, kind, BYTES_WHEN(3, bytes),               \
                                                BYTES_WHEN(48, bytes))

// Only a LENGTH is sent rightly beyond the function's own arguments.
template <class... Truths> constexpr bool all_of(size_t count, Truths... truths) {
    return count <= sizeof...(truths) && (truths && ...);
}

#define INNER(library, id, name, mode, ...)                                                        \
    namespace row_##id {                                                                           \
        using theirs = THEIRS(name);                                                               \
        static_assert(all_of(theirs::count, EACH(ARGUMENT, __VA_ARGS__)), #name);                  \
    }
#define CALL(library, name, ...) INNER(library, name, name, __VA_ARGS__)

// ---- The guest's own ----

template <class Theirs, class Ours, size_t... i>
constexpr bool has_parameters(std::index_sequence<i...>) {
    return (is_alike<typename Theirs::template at<i>, typename Ours::template at<i>> && ...);
}

template <class Theirs, class Ours> constexpr bool is_same_function() {
    if constexpr (Theirs::count != Ours::count)
        return false;
    else if constexpr (!std::is_void_v<typename Theirs::result>)
        return is_alike<typename Theirs::result, typename Ours::result> &&
               has_parameters<Theirs, Ours>(std::make_index_sequence<Ours::count>());
    else
        return has_parameters<Theirs, Ours>(std::make_index_sequence<Ours::count>());
}

// What nvcc emits is in no public header, so the tests that run its programs are the check.
template <class Theirs> constexpr bool is_private = std::is_same_v<Theirs, std::nullptr_t>;
constexpr std::nullptr_t __cudaRegisterFatBinary{}, __cudaRegisterFatBinaryEnd{},
    __cudaUnregisterFatBinary{}, __cudaRegisterFunction{}, __cudaRegisterVar{}, __cudaInitModule{},
    __cudaPushCallConfiguration{}, __cudaPopCallConfiguration{}, __cudaGetKernel{},
    __cudaLaunchKernel{};

template <class Theirs, class Ours> constexpr bool agrees(Theirs theirs, Ours *ours) {
    if constexpr (is_private<Theirs>)
        return true;
    else
        return is_same_function<decltype(signature(theirs)), decltype(signature(ours))>();
}

#define OWN_AS(library, name, mode, type, parameters, ...)                                         \
    static_assert(agrees(name, static_cast<type(*) parameters>(nullptr)), #name);
#include "forward/calls.def"

// ---- Numbers and layouts ----

#define CODE(name, value, theirs) static_assert((value) == (theirs), #name);
#if CUDA_VERSION < 13020
#define NEWER_CODE(name, value, theirs)
#else
#define NEWER_CODE CODE
#endif
#include "forward/codes.def"

#define ATTRIBUTE_ALONE(which, theirs) static_assert((which) == CU_DEVICE_ATTRIBUTE_##theirs);
#define PROPERTY(which, theirs, offset, field)                                                     \
    ATTRIBUTE_ALONE(which, theirs)                                                                 \
    static_assert((offset) == offsetof(cudaDeviceProp, field) &&                                   \
                  sizeof(cudaDeviceProp::field) == sizeof(int));
#include "forward/features.def"

#define STATUSES(id, file, invalid, unsupported, failed) {invalid, unsupported, failed},
constexpr int our_statuses[][3] = {LIBRARIES(STATUSES)};
constexpr bool has_statuses(library_id id, int invalid, int unsupported, int failed) {
    return our_statuses[id][0] == invalid && our_statuses[id][1] == unsupported &&
           our_statuses[id][2] == failed;
}
static_assert(has_statuses(LIBRARY_CUDA, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_NOT_SUPPORTED,
                           CUDA_ERROR_DEVICE_UNAVAILABLE));
static_assert(has_statuses(LIBRARY_CUDART, cudaErrorInvalidValue, cudaErrorNotSupported,
                           cudaErrorDevicesUnavailable));
static_assert(has_statuses(LIBRARY_NVML, NVML_ERROR_INVALID_ARGUMENT, NVML_ERROR_NOT_SUPPORTED,
                           NVML_ERROR_DRIVER_NOT_LOADED));
static_assert(has_statuses(LIBRARY_CUDNN, CUDNN_STATUS_BAD_PARAM, CUDNN_STATUS_NOT_SUPPORTED,
                           CUDNN_STATUS_EXECUTION_FAILED));
static_assert(has_statuses(LIBRARY_CUFFT, CUFFT_INVALID_VALUE, CUFFT_NOT_SUPPORTED,
                           CUFFT_EXEC_FAILED));
static_assert(has_statuses(LIBRARY_NCCL, ncclInvalidArgument, ncclInvalidUsage,
                           ncclUnhandledCudaError));
static_assert(has_statuses(LIBRARY_CUPTI, CUPTI_ERROR_INVALID_PARAMETER, CUPTI_ERROR_NOT_SUPPORTED,
                           CUPTI_ERROR_UNKNOWN));
#define HAS_USUAL_STATUSES(id, prefix)                                                             \
    has_statuses(LIBRARY_##id, prefix##_STATUS_INVALID_VALUE, prefix##_STATUS_NOT_SUPPORTED,       \
                 prefix##_STATUS_EXECUTION_FAILED)
static_assert(HAS_USUAL_STATUSES(CUBLAS, CUBLAS) && HAS_USUAL_STATUSES(CUBLASLT, CUBLAS));
static_assert(HAS_USUAL_STATUSES(CUSOLVER, CUSOLVER) && HAS_USUAL_STATUSES(CUSPARSE, CUSPARSE));
static_assert(HAS_USUAL_STATUSES(CUSPARSELT, CUSPARSE) &&
              sizeof(cusparseLtMatmulPlan_t) <= OPAQUE_BYTES);
static_assert(FORWARDED_CUDA / 1000 == CUDART_VERSION / 1000);

#define SAME_PLACE(ours, field, theirs, their_field)                                               \
    static_assert(sizeof(ours) == sizeof(theirs) &&                                                \
                  offsetof(ours, field) == offsetof(theirs, their_field))
SAME_PLACE(runtime_config, shared_bytes, cudaLaunchConfig_t, dynamicSmemBytes);
SAME_PLACE(runtime_config, attribute_count, cudaLaunchConfig_t, numAttrs);
SAME_PLACE(launch_attribute, value, cudaLaunchAttribute, val);
SAME_PLACE(pointer_attributes, on_device, cudaPointerAttributes, devicePointer);
SAME_PLACE(pointer_attributes, on_host, cudaPointerAttributes, hostPointer);
SAME_PLACE(function_attributes, most_threads, cudaFuncAttributes, maxThreadsPerBlock);
SAME_PLACE(function_attributes, most_dynamic_bytes, cudaFuncAttributes, maxDynamicSharedSizeBytes);
SAME_PLACE(function_attributes, cluster_policy, cudaFuncAttributes,
           clusterSchedulingPolicyPreference);
SAME_PLACE(function_attributes, allows_any_cluster, cudaFuncAttributes,
           nonPortableClusterSizeAllowed);

static_assert(sizeof(nccl_id) == sizeof(ncclUniqueId) &&
              offsetof(nccl_config, net_name) == offsetof(ncclConfig_t, netName) &&
              offsetof(nccl_config, name) == offsetof(ncclConfig_t, commName));
static_assert(sizeof(nccl_config) >= sizeof(ncclConfig_t), "it has grown: look for new pointers");

#define CALLBACK(kind, name, version, id)                                                          \
    static_assert((id) == CUPTI_##kind##_TRACE_CBID_##name##version);
#include "forward/callbacks.def"

template <class Record> constexpr bool is_record_of(size_t correlation) {
    return offsetof(Record, start) == RECORD_START && offsetof(Record, end) == RECORD_END &&
           offsetof(Record, correlationId) == correlation && sizeof(Record) <= MOST_RECORD_BYTES;
}
using kernel_record = CUpti_ActivityKernel10;
static_assert(is_record_of<kernel_record>(KERNEL_CORRELATION) &&
              is_record_of<CUpti_ActivityMemcpy6>(COPY_CORRELATION) &&
              is_record_of<CUpti_ActivityMemset4>(COPY_CORRELATION) &&
              is_record_of<CUpti_ActivityMemcpyPtoP4>(PEER_COPY_CORRELATION));
static_assert(offsetof(kernel_record, completed) == KERNEL_COMPLETED &&
              offsetof(kernel_record, name) == KERNEL_NAME &&
              offsetof(kernel_record, queued) == KERNEL_QUEUED &&
              offsetof(kernel_record, submitted) == KERNEL_SUBMITTED &&
              offsetof(kernel_record, pAccessPolicyWindow) == KERNEL_POLICY);
SAME_PLACE(call_record, thread, CUpti_ActivityAPI, threadId);
SAME_PLACE(call_record, correlation, CUpti_ActivityAPI, correlationId);
SAME_PLACE(external_record, correlation, CUpti_ActivityExternalCorrelation, correlationId);

SAME_PLACE(kernel_node, parameters, CUDA_KERNEL_NODE_PARAMS, kernelParams);
static_assert(offsetof(kernel_node, kernel) == sizeof(cudaKernelNodeParams));
SAME_PLACE(fill_node, width, cudaMemsetParams, width);
SAME_PLACE(copy_node, to.device, CUDA_MEMCPY3D, dstDevice);
SAME_PLACE(node_parameters, copy.sides, CUgraphNodeParams, memcpy.copyParams);
SAME_PLACE(node_parameters, fill.context, CUgraphNodeParams, memset.ctx);
SAME_PLACE(node_parameters, child.is_moved, CUgraphNodeParams, graph.ownership);
SAME_PLACE(node_parameters, conditional.bodies, CUgraphNodeParams, conditional.phGraph_out);
SAME_PLACE(pool_properties, location.id, CUmemPoolProps, location.id);
SAME_PLACE(memory_access, flags, CUmemAccessDesc, flags);

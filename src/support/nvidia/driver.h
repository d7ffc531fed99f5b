// The CUDA driver. cuda_NAME is NVIDIA's cuNAME, and the first call of any opens the library.
#pragma once

#include "support/base/status.h"

#define TYPE(name, definition) typedef __typeof__(definition)(name);
#define ENUMERATION(name, constants) typedef enum { constants }(name);
#define CONSTANT(name, value) name = (value),
#define FUNCTION(name, suffix, parameters, arguments) CUresult cuda_##name parameters;
#include "support/nvidia/driver.def"

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

// Opens the library, but does not call cuInit. `out_path` may be NULL, and the path never goes
// stale.
wick_status cuda_load(const char **out_path);

// 0 if there is no driver, too.
int cuda_gpu_count(void);

// Any function of the driver's, by its symbol. NULL if there is none.
void *cuda_symbol(const char *name);

// A status for `result`, with a message that begins with `what`.
wick_status cuda_check(CUresult result, const char *what);
#define TRY_CUDA(function, ...) TRY(cuda_check(cuda_##function(__VA_ARGS__), "cu" #function))

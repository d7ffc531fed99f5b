// Modules, with the parameter layouts and variables of their real images, and launches.
#include "double.h"

#include <elf.h>
#include <stddef.h>
#include <stdio.h>
#include <wick/fatbin.h>

#define FATBIN_MAGIC 0xba55ed50u
enum { DEFAULT_SHARED = 48 << 10, MAX_SHARED = 227 << 10 };

typedef struct variable {
    struct variable *next;
    const char *name;
    CUdeviceptr address;
    size_t size;
} variable;

struct CUmod_st {
    CUcontext context;
    wick_kernels *kernels;
    variable *variables;
    CUfunction functions;
    bool is_unloaded;
};

struct CUfunc_st {
    CUfunction next;
    CUmodule module;
    const wick_kernel *kernel;
    int attributes[CU_FUNC_ATTRIBUTE_MAX];
};

static size_t image_size(const char *image) {
    if (*(const uint32_t *)image == FATBIN_MAGIC) return 16 + *(const uint64_t *)(image + 8);
    if (memcmp(image, ELFMAG, SELFMAG) != 0) return strlen(image);
    const Elf64_Ehdr *header = (const void *)image;
    size_t sections = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
    size_t segments = header->e_phoff + (size_t)header->e_phnum * header->e_phentsize;
    return sections > segments ? sections : segments;
}

// Each section of variables is one allocation.
static CUresult load_variables(CUmodule module, const char *cubin) {
    const Elf64_Ehdr *header = (const void *)cubin;
    const Elf64_Shdr *sections = (const void *)(cubin + header->e_shoff), *table = sections;
    while (table->sh_type != SHT_SYMTAB) table++;
    const Elf64_Sym *symbols = (const void *)(cubin + table->sh_offset);
    const char *names = cubin + sections[table->sh_link].sh_offset;
    CUdeviceptr bases[SHN_LORESERVE] = {0};
    for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++) {
        const Elf64_Sym *symbol = &symbols[i];
        if (!symbol->st_size || symbol->st_shndx >= header->e_shnum) continue;
        const Elf64_Shdr *home = &sections[symbol->st_shndx];
        const char *kind = cubin + sections[header->e_shstrndx].sh_offset + home->sh_name;
        if (!strstr(kind, ".nv.global") && strcmp(kind, ".nv.constant3") != 0) continue;
        CUdeviceptr *base = &bases[symbol->st_shndx];
        if (!*base) {
            TRY(cuMemAlloc(base, home->sh_size));
            if (strcmp(kind, ".nv.global") != 0)
                memcpy(reach(*base, 0), cubin + home->sh_offset, home->sh_size);
        }
        variable found = {module->variables, strdup(names + symbol->st_name),
                          *base + symbol->st_value, symbol->st_size};
        module->variables = duplicate(&found, sizeof found);
    }
    return CUDA_SUCCESS;
}

static CUresult load_entry(CUmodule module, const wick_entry *entry) {
    if (!entry) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    char *unpacked = zeroed(entry->size);
    CUresult result = CUDA_SUCCESS;
    if (wick_entry_unpack(entry, unpacked) ||
        wick_entry_kernels(entry, unpacked, SM, &module->kernels))
        result = CUDA_ERROR_INVALID_IMAGE;
    else if (entry->kind == WICK_ENTRY_ELF)
        result = load_variables(module, unpacked);
    free(unpacked);
    return result;
}

static const wick_entry *choose(const wick_fatbin *fatbin) {
    const char *forced = getenv("CUDA_FORCE_PTX_JIT");
    if (!forced || strcmp(forced, "1") != 0) return wick_fatbin_choose(fatbin, SM);
    for (size_t i = 0; i < fatbin->entry_count; i++)
        if (fatbin->entries[i]->kind == WICK_ENTRY_PTX) return fatbin->entries[i];
    return NULL;
}

CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    static int tries;
    TRY(check_context());
    const int before = tries++;
    if (before && before <= number_in("DOUBLE_FULL_LOADS", 0)) return CUDA_ERROR_OUT_OF_MEMORY;
    wick_binary *binary;
    size_t size = image_size(image);
    if (wick_binary_from_memory(image, size, &binary)) return CUDA_ERROR_INVALID_IMAGE;
    const wick_fatbin *fatbin = wick_binary_fatbin(binary, 0);
    NOTE("size=%zu entries=%zu", size, fatbin ? fatbin->entry_count : 0);
    *out = duplicate(&(struct CUmod_st){.context = current}, sizeof **out);
    // Loading is allowed during any capture.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuThreadExchangeStreamCaptureMode(&mode);
    CUresult result = fatbin ? load_entry(*out, choose(fatbin)) : CUDA_ERROR_INVALID_IMAGE;
    cuThreadExchangeStreamCaptureMode(&mode);
    wick_binary_close(binary);
    return result;
}

CUresult cuModuleUnload(CUmodule module) {
    module->is_unloaded = true;
    return check_context();
}

CUresult cuModuleGetGlobal(CUdeviceptr *out, size_t *out_size, CUmodule module, const char *name) {
    const variable *each = module->variables;
    while (each && strcmp(each->name, name) != 0) each = each->next;
    if (!each) return CUDA_ERROR_NOT_FOUND;
    if (out) *out = each->address;
    if (out_size) *out_size = each->size;
    return check_context();
}

void *module_variable(CUmodule module, const char *word) {
    const variable *each = module->variables;
    while (each && !strstr(each->name, word)) each = each->next;
    return each ? reach(each->address, each->size) : NULL;
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    TRY(check_context());
    for (*out = module->functions; *out; *out = (*out)->next)
        if (!strcmp((*out)->kernel->name, name)) return CUDA_SUCCESS;
    const wick_kernel *kernel;
    for (size_t i = 0; (kernel = wick_kernels_get(module->kernels, i)); i++)
        if (!strcmp(kernel->name, name)) break;
    if (!kernel) return complain("no such function"), CUDA_ERROR_NOT_FOUND;
    int shared = kernel->shared_size > 1024 ? (int)kernel->shared_size - 1024 : 0;
    struct CUfunc_st function = {
        module->functions,
        module,
        kernel,
        {[CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
         [CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES] = shared,
         [CU_FUNC_ATTRIBUTE_NUM_REGS] = kernel->registers < 0 ? 32 : (int)kernel->registers,
         [CU_FUNC_ATTRIBUTE_PTX_VERSION] = SM,
         [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = SM,
         [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = DEFAULT_SHARED - shared}};
    *out = module->functions = duplicate(&function, sizeof function);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *out, CUfunction_attribute attribute, CUfunction function) {
    if ((unsigned)attribute >= CU_FUNC_ATTRIBUTE_MAX) return CUDA_ERROR_INVALID_VALUE;
    *out = function->attributes[attribute];
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if ((unsigned)attribute >= CU_FUNC_ATTRIBUTE_MAX || value > MAX_SHARED)
        return CUDA_ERROR_INVALID_VALUE;
    function->attributes[attribute] = value;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache choice) {
    return check_context();
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    if (index >= function->kernel->parameter_count)
        return complain("no such parameter"), CUDA_ERROR_INVALID_VALUE;
    *offset = function->kernel->parameters[index].offset;
    if (size) *size = function->kernel->parameters[index].size;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out, CUfunction function,
                                                              int threads, size_t shared,
                                                              unsigned flags) {
    NOTE("threads=%d shared=%zu", threads, shared);
    if (threads <= 0) return CUDA_ERROR_INVALID_VALUE;
    *out = threads < 64 ? 32 : 2048 / threads;
    return check_context();
}

static bool fits(const CUlaunchConfig *shape, CUfunction function) {
    uint64_t threads = (uint64_t)shape->blockDimX * shape->blockDimY * shape->blockDimZ;
    int shared = function->attributes[CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES];
    return threads - 1 < 1024 && shape->blockDimZ <= 64 && shape->gridDimX - 1 < INT32_MAX &&
           shape->gridDimY - 1 < 65535 && shape->gridDimZ - 1 < 65535 &&
           shape->sharedMemBytes <= (unsigned)shared;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *shape, CUfunction function, void **arguments,
                          void **extra) {
    TRY(check_context());
    if (!function || function->module->is_unloaded || function->module->context != current)
        return CUDA_ERROR_INVALID_HANDLE;
    const wick_kernel *kernel = function->kernel;
    if (!fits(shape, function) || extra || kernel->parameter_count > MAX_PARAMETERS)
        return CUDA_ERROR_INVALID_VALUE;
    static _Thread_local launch job;
    job.module = function->module;
    job.threads = (size_t)shape->gridDimX * shape->blockDimX;
    job.count = kernel->parameter_count;
    for (size_t i = 0; i < job.count; i++) {
        memcpy(job.bytes + job.starts[i], arguments[i], kernel->parameters[i].size);
        job.starts[i + 1] = job.starts[i] + kernel->parameters[i].size;
    }
    char attributes[256] = "";
    for (unsigned i = 0; i < shape->numAttrs && i < 8; i++)
        sprintf(strchr(attributes, 0), "%d:%u,", shape->attrs[i].id,
                shape->attrs[i].value.clusterDim.x);
    note("launch",
         "name=%.300s grid=%u,%u,%u block=%u,%u,%u shared=%u stream=%d board=%d attributes=%s",
         kernel->name, shape->gridDimX, shape->gridDimY, shape->gridDimZ, shape->blockDimX,
         shape->blockDimY, shape->blockDimZ, shape->sharedMemBytes, stream_number(shape->hStream),
         current->board, attributes);
    void *traced = trace_launch(shape, kernel->name);
    TRY(submit(shape->hStream, host_kernel(kernel->name), &job,
               offsetof(launch, bytes) + job.starts[job.count]));
    return trace_end(shape->hStream, traced);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra) {
    CUlaunchConfig shape = {grid_x,  grid_y, grid_z, block_x, block_y,
                            block_z, shared, stream, NULL,    0};
    return cuLaunchKernelEx(&shape, function, arguments, extra);
}

// The encoding is the address, then each dimension's size and box.
CUresult cuTensorMapEncodeTiled(CUtensorMap *out, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    if (rank - 1 >= 5 || (uintptr_t)address % 16 || (uintptr_t)out % 64)
        return CUDA_ERROR_INVALID_VALUE;
    NOTE("rank=%u stride=%ju", rank, (uintmax_t)(rank > 1 ? strides[rank - 2] : 0));
    *out = (CUtensorMap){{(uintptr_t)address}};
    for (cuuint32_t i = 0; i < rank; i++) {
        out->opaque[1 + 2 * i] = sizes[i];
        out->opaque[2 + 2 * i] = box[i];
    }
    return CUDA_SUCCESS;
}

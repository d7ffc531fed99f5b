// A guest's modules, and launches of their kernels.
#include "forward/host/internal.h"
#include "support/base/numbers.h"
#include "support/cache/cache.h"
#include "support/nvidia/launch.h"

#include <stdlib.h>

int host_image(host *self, request *asked) {
    static char piece[FRAME_MAX_BULK];
    asked->in.failed |= self->image.length > MOST_IMAGE_BYTES;
    if (!is_well_formed(asked) || channel_read_bulk(self->session->line, piece) != WICK_OK)
        return INVALID_VALUE;
    text_append(&self->image, piece, asked->header.bulk_size);
    return 0;
}

// The key is always computed here, so no client can put its code under another's.
static bool find_image(host *self, const cache_key *claimed) {
    if (self->image.length > 0) {
        const cache_key key = cache_key_of_bytes(self->image.data, self->image.length);
        if (!self->image.failed) cache_put(&key, self->image.data, self->image.length);
        return !self->image.failed;
    }
    return cache_get(claimed, (void **)&self->image.data, &self->image.length);
}

int host_load(host *self, request *asked) {
    host_object *module = renew_handle(self, asked, get_u32(&asked->in), MODULE);
    cache_key key;
    get_bytes(&asked->in, &key, sizeof key);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    const int status = find_image(self, &key)
                           ? (int)cuda_ModuleLoadData((CUmodule *)&module->real, self->image.data)
                           : FILE_NOT_FOUND;
    text_release(&self->image);
    return status;
}

static int read_layout(request *asked, CUfunction real, function_layout *out) {
    size_t offset, size;
    uint32_t count = 0;
    CUresult status;
    while ((status = cuda_FuncGetParamInfo(real, count, &offset, &size)) == CUDA_SUCCESS) count++;
    if (status != CUDA_ERROR_INVALID_VALUE) return status;
    if (!(out->offsets = calloc(count + 1, sizeof *out->offsets))) return OUT_OF_MEMORY;
    out->parameter_count = count;
    put_u32(&asked->answer, count);
    for (uint32_t i = 0; i < count; i++) {
        cuda_FuncGetParamInfo(real, i, &offset, &size);
        if (offset + size > MOST_PARAMETER_BYTES) return NOT_SUPPORTED;
        out->offsets[i] = offset;
        out->parameter_bytes = max_i64(out->parameter_bytes, (int64_t)(offset + size));
        PUT_EACH(uint32_t, &asked->answer, offset, size);
    }
    return 0;
}

int host_function(host *self, request *asked) {
    host_object *own = renew_handle(self, asked, get_u32(&asked->in), NO_HANDLE);
    CUmodule module = find_handle(self, asked, get_u32(&asked->in), MODULE)->real;
    const char *name = get_string(&asked->in);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    int status = cuda_ModuleGetFunction((CUfunction *)&own->real, module, name);
    if (status) return status;
    own->function.name = strdup(name);
    if (!own->function.name) return OUT_OF_MEMORY;
    for (int which = 0, value; which < FUNCTION_ATTRIBUTES; which++)
        put_u32(&asked->answer, cuda_FuncGetAttribute(&value, which, own->real) == CUDA_SUCCESS
                                    ? value
                                    : NO_ATTRIBUTE);
    status = read_layout(asked, own->real, &own->function);
    if (!status) own->kind = FUNCTION;
    return status;
}

int host_variable(host *self, request *asked) {
    CUmodule module = find_handle(self, asked, get_u32(&asked->in), MODULE)->real;
    const char *name = get_string(&asked->in);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    CUdeviceptr address = 0;
    size_t bytes = 0;
    const int status = cuda_ModuleGetGlobal(&address, &bytes, module, name);
    PUT_EACH(uint64_t, &asked->answer, address, bytes);
    return status;
}

static int launch_now(CUfunction function, const launch_config *c, void **parameters) {
    if (c->attribute_count)
        return cuda_LaunchKernelEx((const CUlaunchConfig *)c, function, parameters, NULL);
    return cuda_LaunchKernel(function, c->grid[0], c->grid[1], c->grid[2], c->block[0], c->block[1],
                             c->block[2], c->shared_bytes, c->stream, parameters, NULL);
}

int host_launch(host *self, request *asked) {
    static alignas(128) char bytes[MOST_PARAMETER_BYTES];
    static void *parameters[MOST_PARAMETER_BYTES + 1];
    decoder *in = &asked->in;
    const host_object *own = find_handle(self, asked, get_u32(in), FUNCTION);
    static launch_attribute attributes[MOST_LAUNCH_ATTRIBUTES];
    launch_config config = {.stream = find_stream(self, asked, get_u32(in)),
                            .attributes = attributes};
    get_bytes(in, config.grid, sizeof config.grid);
    get_bytes(in, config.block, sizeof config.block);
    config.shared_bytes = get_u32(in);
    config.attribute_count = get_below(in, MOST_LAUNCH_ATTRIBUTES + 1);
    get_bytes(in, attributes, config.attribute_count * sizeof *attributes);
    for (unsigned i = 0; i < config.attribute_count; i++)
        in->failed |= !is_plain_launch_attribute(attributes[i].id);
    if (in->failed) return INVALID_VALUE;
    const function_layout *function = &own->function;
    get_bytes(in, bytes, function->parameter_bytes);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    for (uint32_t i = 0; i < function->parameter_count; i++)
        parameters[i] = bytes + function->offsets[i];
    self->served.name = function->name;
    const bool is_timed = timing_begins(self, config.stream, function->name, 0);
    const int status = launch_now(own->real, &config, parameters);
    timing_ends(self, is_timed, config.stream, status);
    return status;
}

// A guest's modules, and launches of their kernels.
#include "forward/host/internal.h"
#include "support/base/numbers.h"
#include "support/nvidia/launch.h"

#include <stdlib.h>

enum { MOST_HELD_BYTES = 64 << 20 };

int host_image(host *self, request *asked) {
    static char piece[FRAME_MAX_BULK];
    asked->in.failed |= self->image.length > MOST_IMAGE_BYTES;
    if (!is_well_formed(asked) || channel_read_bulk(self->session->line, piece) != WICK_OK)
        return INVALID_VALUE;
    text_append(&self->image, piece, asked->header.bulk_size);
    return 0;
}

// ---- Images ----

static held_image *find_held(host *self, const cache_key *key) {
    for (held_image *each = self->held; each < self->held + self->held_count; each++)
        if (memcmp(&each->key, key, sizeof *key) == 0) return each;
    return NULL;
}

static bool hold_image(host *self, const cache_key *key) {
    held_image fresh = {.key = *key};
    if (find_held(self, key)) return true;
    if (self->held_count == MOST_HELD_IMAGES || self->held_bytes >= MOST_HELD_BYTES ||
        !cache_get(key, (void **)&fresh.bytes, &fresh.size))
        return false;
    self->held[self->held_count++] = fresh;
    self->held_bytes += fresh.size;
    return true;
}

// The caller frees it. NULL if it is neither held nor in the cache.
static char *take_kept_image(host *self, const cache_key *key) {
    held_image *found = find_held(self, key);
    void *bytes;
    if (!found) return cache_get(key, &bytes, &(size_t){0}) ? bytes : NULL;
    bytes = found->bytes;
    self->held_bytes -= found->size;
    *found = self->held[--self->held_count];
    return bytes;
}

// Likewise, but the pieces come first. Their key is always computed here, so no client can put its
// code under another's.
static char *take_image(host *self, const cache_key *claimed, bool *out_was_kept) {
    text pieces = self->image;
    self->image = (text){0};
    const cache_key key = pieces.length ? cache_key_of_bytes(pieces.data, pieces.length) : *claimed;
    char *kept = take_kept_image(self, &key);
    *out_was_kept = kept;
    if (kept || pieces.failed || !pieces.length) {
        text_release(&pieces);
        return kept;
    }
    cache_put(&key, pieces.data, pieces.length);
    return pieces.data;
}

// ---- Modules and their kernels ----

static int load_module(host_object *module) {
    if (module->real) return 0;
    if (module->kind != MODULE || !module->image) return FILE_NOT_FOUND;
    CUmodule loaded;
    const int status = cuda_ModuleLoadData(&loaded, module->image);
    if (status) return status;
    module->real = loaded;
    free(module->image);
    module->image = NULL;
    return 0;
}

// `out->offsets` is the caller's to free, even after a failure.
static int read_layout(CUfunction real, function_layout *out, text *answer) {
    for (int which = 0, value; which < FUNCTION_ATTRIBUTES; which++)
        put_u32(answer,
                cuda_FuncGetAttribute(&value, which, real) == CUDA_SUCCESS ? value : NO_ATTRIBUTE);
    size_t offset, size;
    uint32_t count = 0;
    CUresult status;
    while ((status = cuda_FuncGetParamInfo(real, count, &offset, &size)) == CUDA_SUCCESS) count++;
    if (status != CUDA_ERROR_INVALID_VALUE) return status;
    free(out->offsets);
    if (!(out->offsets = calloc(count + 1, sizeof *out->offsets))) return OUT_OF_MEMORY;
    out->parameter_count = count;
    put_u32(answer, count);
    for (uint32_t i = 0; i < count; i++) {
        cuda_FuncGetParamInfo(real, i, &offset, &size);
        if (offset + size > MOST_PARAMETER_BYTES) return NOT_SUPPORTED;
        out->offsets[i] = offset;
        out->parameter_bytes = max_i64(out->parameter_bytes, (int64_t)(offset + size));
        PUT_EACH(uint32_t, answer, offset, size);
    }
    return answer->failed ? OUT_OF_MEMORY : 0;
}

// If this fails it says nothing, and the guest asks again.
static void describe_kernel(CUmodule module, const char *name, text *answer) {
    CUfunction real;
    function_layout layout = {0};
    const size_t start = answer->length;
    if (cuda_ModuleGetFunction(&real, module, name) || read_layout(real, &layout, answer))
        answer->length = start;
    free(layout.offsets);
}

int host_load(host *self, request *asked) {
    decoder *in = &asked->in;
    host_object *module = renew_handle(self, asked, get_u32(in), MODULE);
    cache_key key;
    get_bytes(in, &key, sizeof key);
    const char *kernel = get_string(in);
    const uint32_t count = get_u32(in);
    decoder followers = *in;
    if (!fail_if(in, count > MOST_HELD_IMAGES)) take_bytes(in, count * sizeof key);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    bool was_kept;
    module->image = take_image(self, &key, &was_kept);
    const int status = load_module(module);
    if (status && wants_reply(asked)) renew_handle(self, asked, module - self->handles, NO_HANDLE);
    if (status) return status;
    put_u8(&asked->answer, was_kept);
    for (uint32_t i = 0; i < count; i++) {
        get_bytes(&followers, &key, sizeof key);
        put_u8(&asked->answer, hold_image(self, &key));
    }
    if (*kernel) describe_kernel(module->real, kernel, &asked->answer);
    return 0;
}

static int find_and_describe(host *self, host_object *own, text *answer) {
    function_layout *layout = &own->function;
    host_object *module = &self->handles[layout->module];
    CUfunction real;
    int status = module->kind == MODULE ? load_module(module) : INVALID_HANDLE;
    if (!status) status = cuda_ModuleGetFunction(&real, module->real, layout->name);
    if (!status) status = read_layout(real, layout, answer);
    if (status) return status;
    if (layout->is_expected &&
        !same_digest(layout->expected, digest_of(answer->data, answer->length)))
        return UNKNOWN_ERROR;
    own->real = real;
    return 0;
}

int find_kernel(host *self, host_object *function) {
    if (function->real) return 0;
    text answer = {0};
    const int status = find_and_describe(self, function, &answer);
    text_release(&answer);
    return status;
}

int host_function(host *self, request *asked) {
    host_object *own = renew_handle(self, asked, get_u32(&asked->in), NO_HANDLE);
    const uint32_t module = get_u32(&asked->in);
    find_handle(self, asked, module, MODULE);
    const char *name = get_string(&asked->in);
    const bool is_expected = get_u8(&asked->in);
    const digest expected = get_digest(&asked->in);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    own->function = (function_layout){
        .name = strdup(name), .module = module, .is_expected = is_expected, .expected = expected};
    if (!own->function.name) return OUT_OF_MEMORY;
    const int status = find_and_describe(self, own, &asked->answer);
    if (!status || is_expected) own->kind = FUNCTION;
    return status;
}

int host_variable(host *self, request *asked) {
    host_object *module = find_handle(self, asked, get_u32(&asked->in), MODULE);
    const char *name = get_string(&asked->in);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    CUdeviceptr address = 0;
    size_t bytes = 0;
    int status = load_module(module);
    if (!status) status = cuda_ModuleGetGlobal(&address, &bytes, module->real, name);
    PUT_EACH(uint64_t, &asked->answer, address, bytes);
    return status;
}

// ---- Launches ----

static int launch_now(CUfunction function, const launch_config *c, void **parameters) {
    if (c->attribute_count)
        return cuda_LaunchKernelEx((const CUlaunchConfig *)c, function, parameters, NULL);
    return cuda_LaunchKernel(function, c->grid[0], c->grid[1], c->grid[2], c->block[0], c->block[1],
                             c->block[2], c->shared_bytes, c->stream, parameters, NULL);
}

int read_parameters(host *self, request *asked, host_object *function, void ***out) {
    static alignas(128) char bytes[MOST_PARAMETER_BYTES];
    static void *parameters[MOST_PARAMETER_BYTES + 1];
    const int missing = find_kernel(self, function);
    if (missing) return missing;
    const function_layout *layout = &function->function;
    get_bytes(&asked->in, bytes, layout->parameter_bytes);
    for (uint32_t i = 0; i < layout->parameter_count; i++)
        parameters[i] = bytes + layout->offsets[i];
    *out = parameters;
    return 0;
}

int host_launch(host *self, request *asked) {
    decoder *in = &asked->in;
    host_object *own = find_handle(self, asked, get_u32(in), FUNCTION);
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
    self->served.name = function->name;
    void **parameters;
    const int missing = read_parameters(self, asked, own, &parameters);
    if (missing) return missing;
    if (!is_well_formed(asked)) return INVALID_VALUE;
    const bool is_timed = timing_begins(self, config.stream, function->name, 0);
    const int status = launch_now(own->real, &config, parameters);
    timing_ends(self, is_timed, config.stream, status);
    return status;
}

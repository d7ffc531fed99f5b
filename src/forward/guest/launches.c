#include "forward/guest/launches.h"

#include "forward/guest/devices.h"
#include "forward/guest/graphs.h"
#include "forward/guest/mirrors.h"
#include "forward/guest/modules.h"
#include "forward/guest/refusals.h"
#include "forward/guest/registry.h"
#include "forward/guest/streams.h"
#include "support/base/numbers.h"

enum { DEEPEST_CONFIGURATION = 8 };
enum { EXTRA_END, EXTRA_BUFFER, EXTRA_SIZE };

const launch_attribute cooperative = {(CUlaunchAttributeID)COOPERATIVE, {1}};

// A stack, since evaluating the arguments of one <<<...>>> may run another.
static _Thread_local struct {
    runtime_config pushed[DEEPEST_CONFIGURATION];
    int depth;
} thread;

int push_configuration(dimensions grid, dimensions block, size_t shared_bytes, void *stream) {
    if (thread.depth == DEEPEST_CONFIGURATION) return INVALID_CONFIGURATION;
    thread.pushed[thread.depth++] = (runtime_config){grid, block, shared_bytes, stream, NULL, 0};
    return 0;
}

int pop_configuration(dimensions *grid, dimensions *block, size_t *shared_bytes, void **stream) {
    if (!thread.depth) return MISSING_CONFIGURATION;
    const runtime_config *top = &thread.pushed[--thread.depth];
    *grid = top->grid;
    *block = top->block;
    *shared_bytes = top->shared_bytes;
    *stream = top->stream;
    return 0;
}

// ---- Checks ----

static bool has_attribute(const launch_config *config, unsigned id) {
    for (unsigned i = 0; i < config->attribute_count; i++)
        if (config->attributes[i].id == id) return true;
    return false;
}

static int check_shape(const object *function, const launch_config *config) {
    const int *limits = attributes_of(function->device),
              *attributes = function->function->settings.attributes;
    int64_t threads = 1;
    for (int axis = 0; axis < 3; axis++) {
        if (config->grid[axis] - 1 >= (unsigned)limits[MOST_GRID_X + axis] ||
            config->block[axis] - 1 >= (unsigned)limits[MOST_BLOCK_X + axis])
            return INVALID_CONFIGURATION;
        threads *= config->block[axis];
    }
    if (threads > limits[MOST_THREADS]) return INVALID_CONFIGURATION;
    if (threads > attributes[FUNCTION_MOST_THREADS]) return OUT_OF_RESOURCES;
    if (has_attribute(config, SHARED_MEMORY_MODE)) return 0; // It may lift the function's limit.
    return config->shared_bytes > (unsigned)attributes[FUNCTION_MOST_DYNAMIC_BYTES] ? INVALID_VALUE
                                                                                    : 0;
}

static int check_attributes(const launch_config *config) {
    if (config->attribute_count > MOST_LAUNCH_ATTRIBUTES ||
        (config->attribute_count && !config->attributes))
        return INVALID_VALUE;
    for (unsigned i = 0; i < config->attribute_count; i++)
        if (!is_plain_launch_attribute(config->attributes[i].id))
            return REFUSE("that attribute of a launch");
    return 0;
}

// A struct's padding may hold any stale pointer, so only whole parameters are looked at. A kernel
// that reaches the host's memory in another way faults.
static int mirror_parameters(const function_state *function, object *stream, char *bytes,
                             mirrors *made) {
    for (int pass = 0; pass < (made->count ? 2 : 1); pass++) {
        for (const struct place *each = function->parameters;
             each < function->parameters + function->parameter_count; each++) {
            word address;
            if (each->size != sizeof address) continue;
            memcpy(&address, bytes + each->offset, sizeof address);
            if (pass == 1)
                mirror_end(made, &address);
            else if (is_in_pinned_memory(pointer_of_word(address)))
                PASS(mirror_block(made, device_of(stream), &address, function->name));
            memcpy(bytes + each->offset, &address, sizeof address);
        }
    }
    return made->count ? mirrors_fill(made, stream, function->name) : 0;
}

// ---- Launching ----

static int pack_buffer(const function_state *function, void **extra, char *out) {
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; extra && (uintptr_t)extra[0] != EXTRA_END; extra += 2) {
        if ((uintptr_t)extra[0] == EXTRA_BUFFER) buffer = extra[1];
        if ((uintptr_t)extra[0] == EXTRA_SIZE) size = extra[1];
    }
    if (!buffer || !size) return function->parameter_count ? INVALID_VALUE : 0;
    memcpy(out, buffer, min_i64((int64_t)*size, function->parameter_bytes));
    return 0;
}

static int pack(const function_state *function, void **parameters, void **extra, char *out) {
    memset(out, 0, function->parameter_bytes);
    if (!parameters) return pack_buffer(function, extra, out);
    for (uint32_t i = 0; i < function->parameter_count; i++)
        memcpy(out + function->parameters[i].offset, parameters[i], function->parameters[i].size);
    return 0;
}

static int send_launch(const object *own, const object *stream, const launch_config *config,
                       const char *bytes) {
    text *out = begin_message(FORWARD_LAUNCH, own->device);
    PUT_EACH(uint32_t, out, number_of(own), number_of(stream));
    put_bytes(out, config->grid, sizeof config->grid);
    put_bytes(out, config->block, sizeof config->block);
    put_u32(out, config->shared_bytes);
    put_u8(out, config->attribute_count);
    put_bytes(out, config->attributes, config->attribute_count * sizeof *config->attributes);
    put_bytes(out, bytes, own->function->parameter_bytes);
    return send_message(NULL, 0);
}

static int launch(const void *stub, const launch_config *config, void **parameters, void **extra) {
    void *found;
    object *stream;
    char bytes[MOST_PARAMETER_BYTES];
    PASS(function_of(&found, stub));
    const object *own = found;
    PASS(stream_at(config->stream, &stream));
    if (stream && stream->device != own->device) return INVALID_HANDLE;
    PASS(check_attributes(config));
    PASS(check_shape(own, config));
    PASS(pack(own->function, parameters, extra, bytes));

    mirrors made;
    made.count = 0;
    const int status = mirror_parameters(own->function, stream, bytes, &made);
    PASS(mirrors_finish(&made, stream, status ? status : send_launch(own, stream, config, bytes)));
    return every_call_waits && !capture_of(stream) ? stream_synchronize(stream) : 0;
}

// A graph outlasts the call, so a copy of pinned memory would not do.
static bool has_pinned_parameter(const function_state *function, const char *bytes) {
    for (uint32_t i = 0; i < function->parameter_count; i++) {
        const void *address = NULL;
        if (function->parameters[i].size == sizeof address)
            memcpy(&address, bytes + function->parameters[i].offset, sizeof address);
        if (is_in_pinned_memory(address)) return true;
    }
    return false;
}

int pack_kernel_node(const kernel_node *given, object **out_function, text *out) {
    void *found;
    char bytes[MOST_PARAMETER_BYTES];
    PASS(function_of(&found, given->function ? given->function : given->kernel));
    const function_state *function = (*out_function = found)->function;
    PASS(pack(function, given->parameters, given->extra, bytes));
    if (has_pinned_parameter(function, bytes)) return refuse_pinned(function->name, "in a graph");
    put_bytes(out, bytes, function->parameter_bytes);
    return 0;
}

int runtime_launch(const void *stub, const runtime_config *config, void **parameters) {
    if (!config || config->shared_bytes > INT32_MAX) return INVALID_VALUE;
    const launch_config shape = {{config->grid.x, config->grid.y, config->grid.z},
                                 {config->block.x, config->block.y, config->block.z},
                                 config->shared_bytes,
                                 config->stream,
                                 config->attributes,
                                 config->attribute_count};
    return launch(stub, &shape, parameters, NULL);
}

int driver_launch(void *function, const launch_config *config, void **parameters, void **extra) {
    const int status = config ? launch(function, config, parameters, extra) : INVALID_VALUE;
    return status == INVALID_CONFIGURATION     ? INVALID_VALUE
           : status == INVALID_DEVICE_FUNCTION ? INVALID_HANDLE
                                               : status;
}

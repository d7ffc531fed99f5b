// Opening and closing the remote device.
#include "runtime/remote/device.h"

#include <stdio.h>
#include <stdlib.h>

static wick_status synchronize(wick_device *device, wick_stream stream) {
    (void)stream;
    remote_device *own = (remote_device *)device;
    TRY(remote_enter(own));
    channel_begin(own->line, MESSAGE_SYNCHRONIZE, FRAME_WANTS_REPLY);
    return ask_and_finish(own->line);
}

static void destroy(wick_device *device) {
    remote_device *own = (remote_device *)device;
    channel_destroy(own->line);
    pthread_mutex_destroy(&own->lock);
    pthread_mutex_destroy(&own->combining);
    pthread_mutex_destroy(&own->profiling);
    free(own->blocks.slots);
    free(own->functions.slots);
    free(own);
}

static const device_operations operations = {
    .destroy = destroy,
    .alloc = remote_allocate,
    .free = remote_free,
    .upload = remote_upload,
    .download = remote_download,
    .synchronize = synchronize,
    .adopt = remote_adopt,
    .disown = remote_disown,
    .forward = remote_forward,
};

channel *remote_channel(const wick_device *device) {
    return device->operations == &operations ? ((const remote_device *)device)->line : NULL;
}

void remote_disconnect(wick_device *device) {
    remote_device *own = (remote_device *)device;
    if (!channel_is_sound(own->line)) return;
    leave_profile(own);
    channel_close(own->line, "");
}

static wick_status open_there(remote_device *own, const char *wanted) {
    static atomic_int opened;
    wick_device *base = &own->base;
    frame reply;
    put_string(channel_begin(own->line, MESSAGE_OPEN, FRAME_WANTS_REPLY), wanted);
    TRY(ask(own->line, &(uint32_t){0}, &reply));
    decoder *in = &reply.body;
    snprintf(base->name, sizeof base->name, "%s/%.16s", channel_name(own->line), get_string(in));
    snprintf(base->description, sizeof base->description, "%s", get_string(in));
    base->kind = get_u8(in) == kDLCUDA ? kDLCUDA : kDLCPU;
    base->cache_bytes = get_u64(in), own->memory_limit = get_u64(in);
    // One connection's addresses mean nothing on another, so each is a device of its own.
    base->dlpack = (DLDevice){kDLExtDev, opened++};
    return finish_reply(own->line, &reply, MESSAGE_DONE);
}

wick_status remote_open(const char *name, wick_device **out_device) {
    remote_device *own = calloc(1, sizeof *own);
    if (!own) return FAIL_NO_MEMORY();
    device_initialise(&own->base, &operations);
    pthread_mutex_init(&own->lock, NULL);
    pthread_mutex_init(&own->profiling, NULL);
    own->combining = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    const char *wanted;
    wick_status status = connect_to(name, &own->line, &wanted);
    if (status == WICK_OK) status = open_there(own, wanted);
    if (status != WICK_OK) return wick_device_close(&own->base), status;
    *out_device = &own->base;
    return WICK_OK;
}

static wick_status ask_for_description(channel *line, text *out) {
    frame reply;
    channel_begin(line, MESSAGE_DESCRIBE, FRAME_WANTS_REPLY);
    TRY(ask(line, &(uint32_t){0}, &reply));
    text_print(out, "%s", get_string(&reply.body));
    TRY(finish_reply(line, &reply, MESSAGE_DONE));
    return text_status(out);
}

wick_status remote_describe(const char *name, text *out) {
    channel *line;
    TRY(connect_to(name, &line, &name));
    const wick_status status = ask_for_description(line, out);
    channel_destroy(line);
    return status;
}

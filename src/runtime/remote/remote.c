// Opening and closing the remote device.
#include "runtime/remote/device.h"

#include <stdio.h>
#include <stdlib.h>

static wick_status synchronize(wick_device *device, wick_stream stream) {
    (void)stream;
    remote_device *own = (remote_device *)device;
    TRY(remote_enter(own));
    frame reply;
    channel_begin(own->line, REMOTE_SYNCHRONIZE, FRAME_WANTS_REPLY);
    TRY(ask(own->line, &reply));
    return finish_reply(own->line, &reply, MESSAGE_DONE);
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

// What the worker has compiled and launched for this process counts in this process's wick_stats.
static bool receive_counts(frame *arrived, const void *bulk) {
    (void)bulk;
    process_counts.compiles += get_u64(&arrived->body);
    process_counts.launches += get_u64(&arrived->body);
    return arrived->header.kind == REMOTE_COUNTS && is_fully_read(&arrived->body);
}

static wick_status open_there(remote_device *own, const char *wanted) {
    static const push_handler handler = {.receive = receive_counts};
    static atomic_int opened;
    wick_device *base = &own->base;
    frame reply;
    channel_handle_pushes(own->line, &handler);
    put_string(session_begin_open(own->line, GRAPH_SERVICE), wanted);
    TRY(ask(own->line, &reply));
    decoder *in = &reply.body;
    snprintf(base->name, sizeof base->name, "%s/%.16s", channel_name(own->line), get_string(in));
    snprintf(base->description, sizeof base->description, "%s", get_string(in));
    base->kind = get_u64(in) == kDLCUDA ? kDLCUDA : kDLCPU;
    base->cache_bytes = get_u64(in);
    own->memory_limit = get_u64(in);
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
    wick_status status = session_connect(name, &own->line, &wanted);
    if (status == WICK_OK) status = open_there(own, wanted);
    if (status != WICK_OK) {
        wick_device_close(&own->base);
        return status;
    }
    *out_device = &own->base;
    return WICK_OK;
}

// Functions on the worker. A call has been planned and checked by the time that it comes here, so
// its errors are the local devices', and its results' layouts are known without asking.
#include "runtime/remote/device.h"

wick_status remote_adopt(callee *called) {
    remote_device *own = (remote_device *)called->device;
    uint32_t number;
    TRY(take_number(own, &own->functions, MAX_FUNCTIONS, &number));
    text *out = channel_begin(own->line, REMOTE_DEFINE, 0);
    put_u32(out, number);
    put_u8(out, called->options.combiner != NULL);
    put_graph(out, called->graph);
    const wick_status status = channel_end(own->line, NULL, 0, NULL);
    if (status == WICK_OK)
        called->number = number;
    else
        give_number(own, &own->functions, number);
    return status;
}

void remote_disown(const callee *called) {
    remote_device *own = (remote_device *)called->device;
    if (!channel_is_sound(own->line)) return;
    put_u32(channel_begin(own->line, REMOTE_FORGET, 0), called->number);
    if (channel_end(own->line, NULL, 0, NULL) == WICK_OK)
        give_number(own, &own->functions, called->number);
}

static void put_call(const callee *called, const argument_table *table, uint32_t values_block) {
    text *out = channel_begin(((remote_device *)called->device)->line, REMOTE_CALL,
                              values_block ? FRAME_WANTS_REPLY : 0);
    PUT_EACH(uint32_t, out, called->number, values_block);
    put_arguments(out, table);
}

// The worker has made the values a block, and serves requests until REMOTE_COMBINED comes.
static wick_status combine(const callee *called, uint32_t values_block, frame *request) {
    remote_device *own = (remote_device *)called->device;
    decoder *in = &request->body;
    const wick_reduction reduction = get_below(in, WICK_MIN + 1);
    const dtype type = get_below(in, DTYPE_COUNT);
    const int rank = get_below(in, 2);
    int64_t length = get_u32(in), stride = 1;
    TRY(finish_reply(own->line, request, REMOTE_COMBINE));

    const DLTensor values = {(void *)(uintptr_t)address_of_block(values_block),
                             own->base.dlpack,
                             rank,
                             dtype_to_dlpack(type),
                             &length,
                             &stride,
                             0};
    set_block_size(own, values_block, length * dtypes[type].size);
    status_set_message("it failed");
    const wick_status status =
        called->options.combiner(called->options.combiner_context, reduction, &values, NULL);
    set_block_size(own, values_block, 0);
    put_status(channel_begin(own->line, REMOTE_COMBINED, 0), status);
    return channel_end(own->line, NULL, 0, NULL);
}

static wick_status call_and_combine(const callee *called, const argument_table *table,
                                    uint32_t values_block) {
    channel *line = ((remote_device *)called->device)->line;
    frame reply;
    put_call(called, table, values_block);
    TRY(ask(line, &reply));
    while (reply.header.kind == REMOTE_COMBINE) {
        TRY(combine(called, values_block, &reply));
        TRY(next_reply(line, &reply));
    }
    return finish_reply(line, &reply, MESSAGE_DONE);
}

wick_status remote_forward(const callee *called, const argument_table *table) {
    remote_device *own = (remote_device *)called->device;
    TRY(remote_enter(own));
    TRY(check_extents(own, table));
    if (!called->options.combiner) {
        put_call(called, table, 0);
        return channel_end(own->line, NULL, 0, NULL);
    }
    uint32_t values_block;
    TRY(take_number(own, &own->blocks, MAX_BLOCKS, &values_block));
    pthread_mutex_lock(&own->combining);
    const wick_status status = call_and_combine(called, table, values_block);
    pthread_mutex_unlock(&own->combining);
    give_number(own, &own->blocks, values_block);
    return status;
}

// The worker's memory, as this end knows it. The worker ends a connection over a bad address, so
// each is checked here first, where it can be an ordinary error.
#include "runtime/remote/device.h"
#include "support/base/table.h"

static wick_status grow(number_pool *pool, uint32_t most) {
    if (pool->count + 1 == most)
        return FAIL(WICK_LIMIT, "a connection holds at most %u of these at once", most - 1);
    return table_reach(&pool->slots, &pool->capacity, sizeof *pool->slots, pool->count + 1)
               ? WICK_OK
               : FAIL_NO_MEMORY();
}

wick_status take_number(remote_device *device, number_pool *pool, uint32_t most, uint32_t *out) {
    TRY(channel_status(device->line));
    pthread_mutex_lock(&device->lock);
    const wick_status status = pool->first_free ? WICK_OK : grow(pool, most);
    if (status == WICK_OK) {
        *out = pool->first_free ? pool->first_free : ++pool->count;
        if (pool->first_free) pool->first_free = pool->slots[*out].next_free;
    }
    pthread_mutex_unlock(&device->lock);
    return status;
}

void give_number(remote_device *device, number_pool *pool, uint32_t number) {
    pthread_mutex_lock(&device->lock);
    pool->slots[number] = (struct number_slot){.next_free = pool->first_free};
    pool->first_free = number;
    pthread_mutex_unlock(&device->lock);
}

void set_block_size(remote_device *device, uint32_t block, uint64_t size) {
    pthread_mutex_lock(&device->lock);
    device->blocks.slots[block].size = size;
    pthread_mutex_unlock(&device->lock);
}

static uint64_t size_at(const remote_device *device, uint64_t address) {
    const uint32_t block = block_of_address(address);
    return block > 0 && block <= device->blocks.count ? device->blocks.slots[block].size : 0;
}

static wick_status check_range(remote_device *device, const void *start, size_t bytes) {
    pthread_mutex_lock(&device->lock);
    const bool holds = block_holds(size_at(device, (uintptr_t)start), (uintptr_t)start, 0, bytes);
    pthread_mutex_unlock(&device->lock);
    return holds ? WICK_OK
                 : FAIL(WICK_INVALID, "%zu bytes at %p are not within memory from %s", bytes, start,
                        device->base.name);
}

wick_status check_extents(remote_device *device, const argument_table *table) {
    const size_t cells = table->tuples * table->width;
    size_t cell = 0;
    pthread_mutex_lock(&device->lock);
    for (const extent *at = table->extents; cell < cells; cell++, at++)
        if (at->low != at->high && !block_holds(size_at(device, (uintptr_t)at->data),
                                                (uintptr_t)at->data, at->low, at->high))
            break;
    pthread_mutex_unlock(&device->lock);
    return cell == cells ? WICK_OK
                         : FAIL_IN_ARGUMENT(label_of_cell(table, cell), WICK_REASON_OTHER,
                                            " is not within memory from %s", device->base.name);
}

static wick_status charge(remote_device *device, uint32_t block, size_t bytes) {
    pthread_mutex_lock(&device->lock);
    const uint64_t used = device->memory_used;
    const bool fits = block_charge(bytes) <= device->memory_limit - used;
    if (fits) {
        device->memory_used += block_charge(bytes);
        device->blocks.slots[block].size = bytes;
    }
    pthread_mutex_unlock(&device->lock);
    return fits ? WICK_OK : refuse_past_limit(device->memory_limit, used);
}

wick_status remote_allocate(wick_device *device, size_t bytes, void **out_memory) {
    remote_device *own = (remote_device *)device;
    uint32_t block;
    if (bytes > MAX_BLOCK_BYTES) return FAIL(WICK_NO_MEMORY, "a block on a worker is under 1 TiB");
    TRY(take_number(own, &own->blocks, MAX_BLOCKS, &block));
    const wick_status status = charge(own, block, bytes);
    if (status != WICK_OK) {
        give_number(own, &own->blocks, block);
        return status;
    }
    text *out = channel_begin(own->line, REMOTE_ALLOCATE, 0);
    put_u32(out, block);
    put_u64(out, bytes);
    TRY(channel_end(own->line, NULL, 0, NULL));
    *out_memory = (void *)(uintptr_t)address_of_block(block);
    return WICK_OK;
}

void remote_free(wick_device *device, void *memory) {
    remote_device *own = (remote_device *)device;
    const uint32_t block = block_of_address((uintptr_t)memory);
    if (!channel_is_sound(own->line) || (uintptr_t)memory != address_of_block(block)) return;
    pthread_mutex_lock(&own->lock);
    const uint64_t size = size_at(own, (uintptr_t)memory);
    if (size) {
        own->memory_used -= block_charge(size);
        own->blocks.slots[block].size = 0;
    }
    pthread_mutex_unlock(&own->lock);
    if (!size) return;
    put_u32(channel_begin(own->line, REMOTE_FREE, 0), block);
    if (channel_end(own->line, NULL, 0, NULL) == WICK_OK) give_number(own, &own->blocks, block);
}

wick_status remote_upload(wick_device *device, void *to, const void *from, size_t bytes,
                          wick_stream stream) {
    (void)stream;
    remote_device *own = (remote_device *)device;
    TRY(remote_enter(own));
    TRY(check_range(own, to, bytes));
    for (size_t done = 0; done < bytes; done += FRAME_MAX_BULK) {
        put_u64(channel_begin(own->line, REMOTE_UPLOAD, 0), (uintptr_t)to + done);
        TRY(channel_end(own->line, (const char *)from + done, bulk_of(bytes - done), NULL));
        TRY(channel_check_interrupt(own->line));
    }
    return WICK_OK;
}

wick_status remote_download(wick_device *device, void *to, const void *from, size_t bytes,
                            wick_stream stream) {
    (void)stream;
    remote_device *own = (remote_device *)device;
    channel *line = own->line;
    TRY(remote_enter(own));
    TRY(check_range(own, from, bytes));
    text *out = channel_begin(line, REMOTE_DOWNLOAD, FRAME_WANTS_REPLY);
    PUT_EACH(uint64_t, out, (uintptr_t)from, bytes);
    frame reply;
    TRY(ask(line, &reply));
    for (size_t done = 0; done < bytes; done += FRAME_MAX_BULK) {
        reply.body.failed |= reply.header.bulk_size != bulk_of(bytes - done);
        if (!reply.body.failed) channel_read_bulk(line, (char *)to + done);
        TRY(finish_reply(line, &reply, REMOTE_DATA));
        TRY(next_reply(line, &reply));
    }
    return finish_reply(line, &reply, MESSAGE_DONE);
}

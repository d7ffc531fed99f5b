// A client's blocks of memory, and copies to and from them.
#include "runtime/device/device.h"
#include "runtime/service/internal.h"

static block *block_in_use(graph_session *self, uint32_t number) {
    if (number < self->block_count && self->blocks[number].state != BLOCK_UNUSED)
        return &self->blocks[number];
    expel(self->session, "it names memory that is not allocated");
    return NULL;
}

block *find_block(graph_session *self, uint64_t address, int64_t low, uint64_t high) {
    block *found = block_in_use(self, block_of_address(address));
    if (!found || block_holds(found->size, address, low, high)) return found;
    expel(self->session, "it reaches outside a block of %llu bytes",
          (unsigned long long)found->size);
    return NULL;
}

wick_status check_block(const block *found, bool is_read) {
    if (found->state == BLOCK_MISSING)
        return FAIL(WICK_NO_MEMORY, "there was no memory for a tensor that it uses");
    if (found->state == BLOCK_SPOILED && is_read)
        return FAIL(found->failure, "it reads the result of a call that failed (%s)",
                    wick_status_name(found->failure));
    return WICK_OK;
}

wick_status vacant_block(graph_session *self, uint32_t number, block **out) {
    TRY(make_slot(self, &self->blocks, &self->block_count, sizeof(block), number, MAX_BLOCKS));
    *out = &self->blocks[number];
    return (*out)->state == BLOCK_UNUSED ? WICK_OK
                                         : expel(self->session, "block %u is in use", number);
}

wick_status serve_allocate(graph_session *self, request *asked) {
    const uint32_t number = get_u32(&asked->in);
    const uint64_t bytes = get_u64(&asked->in);
    asked->in.failed |= bytes == 0 || bytes > MAX_BLOCK_BYTES;
    block *fresh;
    void *memory;
    TRY(end_of_fields(asked));
    TRY(vacant_block(self, number, &fresh));
    *fresh = (block){NULL, bytes, BLOCK_MISSING, WICK_OK};
    TRY(memory_pool_take(&self->pool, bytes, &memory));
    *fresh = (block){memory, bytes, BLOCK_FRESH, WICK_OK};
    return WICK_OK;
}

wick_status serve_free(graph_session *self, request *asked) {
    const uint32_t number = get_u32(&asked->in);
    TRY(end_of_fields(asked));
    block *gone = block_in_use(self, number);
    if (!gone) return WICK_CONNECTION;
    if (gone->state == BLOCK_LENT)
        return expel(self->session, "a combiner's values cannot be freed");
    if (gone->memory) memory_pool_give(&self->pool, gone->memory, gone->size);
    *gone = (block){0};
    return WICK_OK;
}

// ---- Copies. A CPU's go straight between its memory and the connection. ----

static bool is_direct(const graph_session *self) {
    return self->device->kind == kDLCPU;
}

static wick_status prepare_staging(graph_session *self) {
    if (is_direct(self) || self->staging) return WICK_OK;
    return self->device->operations->alloc_pinned(self->device, FRAME_MAX_BULK, &self->staging);
}

static wick_status receive_into(graph_session *self, request *asked, block *found,
                                uint64_t address) {
    TRY(check_block(found, false));
    TRY(prepare_staging(self));
    char *to = memory_at(found, address);
    TRY(channel_read_bulk(self->session->line, is_direct(self) ? to : self->staging));
    TRY(end_of_fields(asked));
    if (found->state != BLOCK_LENT) found->state = BLOCK_WRITTEN;
    return is_direct(self) ? WICK_OK
                           : self->device->operations->upload(self->device, to, self->staging,
                                                              asked->header.bulk_size, NULL);
}

wick_status serve_upload(graph_session *self, request *asked) {
    const uint64_t address = get_u64(&asked->in);
    if (!is_fully_read(&asked->in)) return end_of_fields(asked);
    block *found = find_block(self, address, 0, asked->header.bulk_size);
    if (!found) return WICK_CONNECTION;
    RETURN_TIMED(EVENT_CALL, "upload", asked->header.bulk_size,
                 receive_into(self, asked, found, address));
}

static wick_status send_from(graph_session *self, uint32_t sequence, const block *found,
                             uint64_t address, size_t bytes) {
    wick_device *device = self->device;
    keep_fault(self, device->operations->synchronize(device, NULL));
    keep_fault(self, device_take_fault(device));
    TRY(take_fault(self));
    TRY(check_block(found, true));
    TRY(prepare_staging(self));
    for (size_t done = 0; done < bytes; done += FRAME_MAX_BULK) {
        const char *from = memory_at(found, address) + done;
        const size_t size = bulk_of(bytes - done);
        if (!is_direct(self))
            TRY(device->operations->download(device, self->staging, from, size, NULL));
        channel_begin_reply(self->session->line, REMOTE_DATA, sequence);
        TRY(channel_end(self->session->line, is_direct(self) ? from : self->staging, size, NULL));
    }
    return WICK_OK;
}

wick_status serve_download(graph_session *self, request *asked) {
    const uint64_t address = get_u64(&asked->in), bytes = get_u64(&asked->in);
    asked->in.failed |= !wants_reply(asked);
    TRY(end_of_fields(asked));
    const block *found = find_block(self, address, 0, bytes);
    if (!found) return WICK_CONNECTION;
    RETURN_TIMED(EVENT_WAIT, "fetch", bytes,
                 send_from(self, asked->header.sequence, found, address, bytes));
}

// ---- The floor, for wick bench ----

wick_status serve_probe(graph_session *self, request *asked) {
    decoder *in = &asked->in;
    bandwidth_probe job = {.device = self->device, .reads = get_below(in, PROBE_MAX_ARRAYS + 1)};
    job.updates = get_below(in, PROBE_MAX_ARRAYS + 1);
    job.writes = get_below(in, PROBE_MAX_ARRAYS + 1);
    job.tuning = get_below(in, probe_tunings(self->device));
    const uint64_t address = get_u64(in), count = job.reads + job.updates + job.writes;
    job.bytes = get_u64(in);
    job.pitch = get_u64(in);
    in->failed |= count == 0 || count > PROBE_MAX_ARRAYS || job.bytes == 0 ||
                  job.bytes % PROBE_GRAIN || job.pitch < job.bytes || job.pitch > MAX_BLOCK_BYTES ||
                  (job.pitch | address) % PROBE_ALIGNMENT;
    TRY(end_of_fields(asked));
    const block *found = find_block(self, address, 0, count * job.pitch);
    if (!found) return WICK_CONNECTION;
    if (found->state == BLOCK_LENT)
        return expel(self->session, "a combiner's values are not for a probe");
    TRY(check_block(found, false));
    job.memory = memory_at(found, address);
    void **kernel =
        &self->probe_kernels[job.reads][job.updates][job.writes][job.tuning % CUDA_PROBE_TUNINGS];
    job.kernel = *kernel;
    TRY(probe_run(&job));
    *kernel = job.kernel;
    return WICK_OK;
}

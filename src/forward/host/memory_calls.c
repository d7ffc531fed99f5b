// Calls of the table that the worker serves itself, since parking must know what they do, or
// changes what they answer. The program's handle of physical memory is the address of its block.
#include "forward/host/internal.h"
#include "support/base/numbers.h"
#include "support/base/table.h"

#include <stdio.h>

// ---- The program's own mappings, as PyTorch's expandable segments make them ----

typedef struct creation {
    block_table *all;
    block fresh;
} creation;

static CUresult create_block(void *context) {
    creation *job = context;
    block *fresh = &job->fresh;
    CUresult status = cuda_MemAddressReserve(&fresh->address, fresh->bytes, 0, 0, 0);
    if (status) return status;
    if ((status = block_add(job->all, *fresh))) {
        cuda_MemAddressFree(fresh->address, fresh->bytes);
        return status;
    }
    const size_t index = job->all->block_count - 1;
    status = blocks_bring_in(job->all, gpu_of(fresh), index);
    if (status) block_remove(job->all, &job->all->blocks[index]);
    return status;
}

static bool is_a_gpu(const host *self, memory_location place) {
    return place.type == CU_MEM_LOCATION_TYPE_DEVICE && place.id >= 0 && place.id < self->gpu_count;
}

static int create(host *self, void *real, const word *arguments) {
    (void)real;
    const uint64_t bytes = arguments[1], flags = arguments[3];
    const memory_properties *wanted = pointer_of_word(arguments[2]);
    end_grant(self);
    if (!bytes || !wanted || flags || wanted->for_windows) return INVALID_VALUE;
    if (!is_a_gpu(self, wanted->location))
        return wanted->location.type == CU_MEM_LOCATION_TYPE_DEVICE ? INVALID_DEVICE
                                                                    : NOT_SUPPORTED;
    if (bytes > (uint64_t)room_under_limit(self)) return OUT_OF_MEMORY;
    creation job = {&self->memory.table,
                    {0, (int64_t)bytes, *wanted, .is_physical = true, .users = 1}};
    const gpu_share *share = &job.all->gpus[gpu_of(&job.fresh)].share;
    int status = open_gpu(self, gpu_of(&job.fresh));
    if (!status) status = share_obtain(share, job.fresh.bytes, create_block, &job);
    if (status) return status;
    count_allocated(self, job.fresh.bytes);
    share_keep_headroom(share);
    *(void **)pointer_of_word(arguments[0]) = pointer_of_word(job.fresh.address);
    return 0;
}

static void drop_user(host *self, block *own) {
    if (--own->users) return;
    count_allocated(self, -own->bytes);
    block_remove(&self->memory.table, own);
}

static int release(host *self, void *real, const word *arguments) {
    (void)real;
    block *own = block_at(&self->memory.table, arguments[0]);
    if (own) drop_user(self, own);
    return own ? 0 : INVALID_VALUE;
}

static int map(host *self, void *real, const word *arguments) {
    (void)real;
    block_table *all = &self->memory.table;
    const alias fresh = {arguments[0], arguments[3], arguments[1], arguments[2], 0, 0};
    block *own = block_at(all, fresh.of);
    if (!own) return INVALID_VALUE;
    if (!table_reach(&all->aliases, &all->alias_capacity, sizeof fresh, all->alias_count))
        return OUT_OF_MEMORY;
    const CUresult status =
        cuda_MemMap(fresh.address, fresh.bytes, fresh.offset, own->handle, arguments[4]);
    if (status) return status;
    all->aliases[all->alias_count++] = fresh;
    own->users++;
    return 0;
}

static bool lies_in(const alias *place, uint64_t start, uint64_t bytes) {
    return place->address - start < bytes && place->bytes <= bytes - (place->address - start);
}

// Whether those addresses are whole mappings of the program's, with no gap.
static bool is_aliased(const block_table *all, uint64_t start, uint64_t bytes) {
    uint64_t found = 0;
    for (size_t i = 0; i < all->alias_count; i++)
        if (lies_in(&all->aliases[i], start, bytes)) found += all->aliases[i].bytes;
    return bytes && found == bytes;
}

static int unmap(host *self, void *real, const word *arguments) {
    (void)real;
    block_table *all = &self->memory.table;
    if (!is_aliased(all, arguments[0], arguments[1])) return INVALID_VALUE;
    CUresult status = CUDA_SUCCESS;
    for (size_t i = all->alias_count; i-- > 0 && !status;) {
        const alias gone = all->aliases[i];
        if (!lies_in(&gone, arguments[0], arguments[1])) continue;
        block *own = block_at(all, gone.of);
        if (own->is_resident && (status = cuda_MemUnmap(gone.address, gone.bytes))) break;
        all->aliases[i] = all->aliases[--all->alias_count];
        drop_user(self, own);
    }
    return status;
}

static void note_access(alias *place, memory_access given) {
    const uint64_t gpu = (uint64_t)1 << given.location.id;
    place->readers &= ~gpu;
    place->writers &= ~gpu;
    if (given.flags & CU_MEM_ACCESS_FLAGS_PROT_READ) place->readers |= gpu;
    if (given.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) place->writers |= gpu;
}

static int set_access(host *self, void *real, const word *arguments) {
    (void)real;
    block_table *all = &self->memory.table;
    const uint64_t start = arguments[0], bytes = arguments[1], count = arguments[3];
    const memory_access *each = pointer_of_word(arguments[2]);
    if (!each || !count || count > MOST_GPUS || !is_aliased(all, start, bytes))
        return INVALID_VALUE;
    for (size_t i = 0; i < count; i++)
        if (!is_a_gpu(self, each[i].location)) return INVALID_VALUE;
    const CUresult status = cuda_MemSetAccess(start, bytes, (const CUmemAccessDesc *)each, count);
    for (size_t at = 0; at < all->alias_count && !status; at++)
        for (size_t i = 0; i < count && lies_in(&all->aliases[at], start, bytes); i++)
            note_access(&all->aliases[at], each[i]);
    return status;
}

// ---- Peers. To the program this is memory from cudaMalloc, which NVIDIA's call would open. ----

static int enable_peer(host *self, void *real, const word *arguments) {
    block_table *all = &self->memory.table;
    const int peer = i32_of_word(arguments[0]);
    int status = ((int (*)(int, int))real)(peer, i32_of_word(arguments[1]));
    if (status || peer < 0 || peer >= self->gpu_count) return status;
    all->gpus[peer].peers |= (uint64_t)1 << self->current;
    for (size_t i = 0; i < all->block_count && !status; i++)
        if (gpu_of(&all->blocks[i]) == peer) status = block_open_to_peers(all, &all->blocks[i]);
    const guest_memory *own = &self->memory;
    for (size_t i = 0; i < own->import_count && !status; i++)
        if (own->imports[i].device == peer) status = import_open_to_peers(own, &own->imports[i]);
    return status;
}

// ---- Free memory ----

// What this guest could allocate, if idle ones made way and its own parked memory had come back.
static int64_t free_for_guest(const host *self, size_t number, int64_t in_driver) {
    const session *own = self->session;
    const grant *granted = &self->memory.granted;
    int64_t bytes = share_free_within(own, number, in_driver) + share_parkable(own, number);
    if (self->memory.table.gpus[granted->device].share.number == number)
        bytes += granted->held_bytes;
    bytes -= own->record->holdings[number].parked;
    return min_i64(max_i64(bytes, 0), room_under_limit(self));
}

static int describe_memory(host *self, void *real, const word *arguments) {
    (void)real;
    size_t *out_free = pointer_of_word(arguments[0]);
    const CUresult status = cuda_MemGetInfo(out_free, pointer_of_word(arguments[1]));
    const size_t number = self->memory.table.gpus[self->current].share.number;
    if (!status && out_free) *out_free = free_for_guest(self, number, (int64_t)*out_free);
    return status;
}

// NVML spells it as "GPU-", and then hex digits with some dashes.
static bool read_uuid(void *gpu, unsigned char out[16]) {
    int (*const get)(void *, char *, unsigned) = symbol_of(LIBRARY_NVML, "nvmlDeviceGetUUID");
    char name[96] = "";
    if (!get || get(gpu, name, sizeof name)) return false;
    const char *next = name + strlen("GPU-");
    for (int i = 0; i < 16; i++, next += 2) {
        next += *next == '-';
        if (sscanf(next, "%2hhx", &out[i]) != 1) return false; // NOLINT(cert-err34-c): two digits.
    }
    return true;
}

// The result is a struct of 64-bit fields, in which the bytes used follow the bytes free.
static int ask_nvml(host *self, void *real, const word *arguments, int free_field) {
    void *gpu = pointer_of_word(arguments[0]);
    int64_t *fields = pointer_of_word(arguments[1]);
    unsigned char uuid[16];
    const int status = ((int (*)(void *, void *))real)(gpu, fields);
    if (status || !read_uuid(gpu, uuid)) return status;
    const size_t number = number_of_uuid(self->session, uuid);
    if (number == MOST_SHARED_GPUS) return 0;
    int64_t *free = &fields[free_field], *used = free + 1;
    const int64_t seen = free_for_guest(self, number, *free);
    *used = max_i64(*used + *free - seen, 0);
    *free = seen;
    return 0;
}

static int describe_memory_in_nvml(host *self, void *real, const word *arguments) {
    return ask_nvml(self, real, arguments, 1);
}

static int describe_memory_in_nvml_v2(host *self, void *real, const word *arguments) {
    return ask_nvml(self, real, arguments, 3);
}

own_call *memory_call(call_id id) {
    switch (id) {
    case CALL_create_physical: return create;
    case CALL_cuMemRelease: return release;
    case CALL_cuMemMap: return map;
    case CALL_cuMemUnmap: return unmap;
    case CALL_cuMemSetAccess: return set_access;
    case CALL_cudaDeviceEnablePeerAccess: return enable_peer;
    case CALL_cuMemGetInfo_v2: return describe_memory;
    case CALL_nvmlDeviceGetMemoryInfo: return describe_memory_in_nvml;
    case CALL_nvmlDeviceGetMemoryInfo_v2: return describe_memory_in_nvml_v2;
    default: return NULL;
    }
}

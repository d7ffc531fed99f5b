#include "forward/host/internal.h"
#include "support/base/clock.h"
#include "support/base/numbers.h"
#include "support/base/table.h"

// A large allocation is several blocks, so that no more of it need be parked than another wants.
#define LARGEST_BLOCK ((int64_t)256 << 20)
// A grant is as much as the guest has already, within these bounds, and a small share of what is
// free.
#define LEAST_GRANT ((int64_t)128 << 20)
#define LARGEST_GRANT ((int64_t)1 << 30)
#define LONGEST_GRANT (5 * SECOND)
enum { GRANTS_IN_FREE_MEMORY = 16 };
// With so many times the GPU's size in addresses, no pattern of holes leaves the guest short of
// them.
enum { ADDRESSES_A_BYTE = 8 };

int open_gpu(host *self, int device) {
    gpu_share *share = &self->memory.table.gpus[device].share;
    return share->context ? 0 : (int)share_open(self->session, device, share);
}

int64_t room_under_limit(const host *self) {
    const uint64_t room = self->session->options->memory_limit - self->memory.allocated;
    return room < MOST_GPU_BYTES ? (int64_t)room : MOST_GPU_BYTES;
}

void count_allocated(host *self, int64_t change) {
    self->memory.allocated += change;
    record_memory(self->session->record, self->memory.allocated);
}

// ---- Grants ----

static bool hold_back(host *self, int64_t until) {
    grant *own = &self->memory.granted;
    const memory_properties wanted = plain_properties(own->device);
    const gpu_share *share = &self->memory.table.gpus[own->device].share;
    if (!own->left || physical_create(share, &wanted, own->left, &own->held_back)) return false;
    own->held_bytes = own->left;
    own->held_until = until;
    return true;
}

void release_held_back(host *self) {
    grant *own = &self->memory.granted;
    if (!own->held_until) return;
    physical_release(&self->memory.table.gpus[own->device].share, own->held_back, own->held_bytes);
    own->held_bytes = 0;
    own->held_until = 0;
}

void end_grant(host *self) {
    release_held_back(self);
    self->memory.granted.left = 0;
}

// A program that has stopped allocating should hold nothing back for long, and an idle one nothing
// at all. The guest uses a grant for half of that time, which leaves the rest for its requests to
// arrive.
static void put_new_grant(host *self, text *answer) {
    const gpu_memory *gpu = &self->memory.table.gpus[self->current];
    share_keep_headroom(&gpu->share);
    const int64_t in_driver = share_free_in_driver(&gpu->share);
    const int64_t room = min_i64(share_free_within(self->session, gpu->share.number, in_driver),
                                 room_under_limit(self));
    const int64_t usual = min_i64(max_i64(self->memory.allocated, LEAST_GRANT), LARGEST_GRANT);
    const int64_t bytes = min_i64(usual, room / GRANTS_IN_FREE_MEMORY);
    const int64_t lasts = min_i64(LONGEST_GRANT, self->session->options->idle_after / 2);
    grant *own = &self->memory.granted;
    own->device = self->current;
    own->left = gpu->granule ? bytes / gpu->granule * gpu->granule : 0;
    if (!hold_back(self, now_nanoseconds() + 2 * lasts)) own->left = 0;
    PUT_EACH(int64_t, answer, own->left, lasts);
    put_u8(answer, in_driver - 2 * own->left < AMPLE_BYTES);
}

// ---- Memory at the guest's own addresses ----

static CUresult reserve_addresses(gpu_memory *gpu) {
    int can_map = 0;
    size_t granule, total;
    const int device = gpu->share.ordinal;
    const memory_properties wanted = plain_properties(device);
    CUresult status = cuda_DeviceGetAttribute(
        &can_map, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device);
    if (status || !can_map) return status;
    status = cuda_MemGetAllocationGranularity(&granule, (const CUmemAllocationProp *)&wanted,
                                              CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (!status) status = cuda_DeviceTotalMem(&total, device);
    if (status) return status;
    granule = max_i64((int64_t)granule, LEAST_GRANULE);
    const int64_t bytes = round_up((int64_t)total, LARGEST_BLOCK) * ADDRESSES_A_BYTE;
    status = cuda_MemAddressReserve(&gpu->start, bytes, granule, 0, 0);
    if (status) return status;
    gpu->bytes = bytes;
    gpu->granule = (int64_t)granule;
    gpu->handle_types = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    return CUDA_SUCCESS;
}

int host_reserve(host *self, request *asked) {
    gpu_memory *gpu = &self->memory.table.gpus[self->current];
    asked->in.failed |= gpu->granule != 0;
    if (!is_well_formed(asked)) return INVALID_VALUE;
    const CUresult status = reserve_addresses(gpu);
    PUT_EACH(uint64_t, &asked->answer, gpu->start, gpu->bytes, gpu->granule);
    return status;
}

typedef struct extent {
    host *self;
    CUdeviceptr address;
    int64_t bytes;
} extent;

// It must be whole granules, among the guest's addresses on the current GPU.
static extent get_extent(host *self, request *asked) {
    const gpu_memory *gpu = &self->memory.table.gpus[self->current];
    const uint64_t address = get_u64(&asked->in), bytes = get_u64(&asked->in);
    const uint64_t offset = address - gpu->start, size = gpu->bytes;
    asked->in.failed |=
        !gpu->granule || offset > size || bytes > size - offset || (offset | bytes) % gpu->granule;
    return asked->in.failed ? (extent){self, 0, 0} : (extent){self, address, (int64_t)bytes};
}

static bool overlaps(const extent *range, const block *own) {
    return own->address < range->address + range->bytes &&
           range->address < own->address + own->bytes;
}

// Of the blocks that overlap it, and whether any of them reaches outside it.
static int64_t bytes_within(const extent *range, bool *out_is_cut) {
    const block_table *all = &range->self->memory.table;
    int64_t bytes = 0;
    *out_is_cut = false;
    for (const block *each = all->blocks; each < all->blocks + all->block_count; each++) {
        if (!overlaps(range, each)) continue;
        bytes += each->bytes;
        *out_is_cut |= each->address < range->address ||
                       each->address + each->bytes > range->address + range->bytes;
    }
    return bytes;
}

static void remove_blocks(const extent *range) {
    block_table *all = &range->self->memory.table;
    for (size_t i = all->block_count; i-- > 0;)
        if (overlaps(range, &all->blocks[i])) block_remove(all, &all->blocks[i]);
}

static CUresult add_blocks(const extent *range) {
    host *self = range->self;
    CUresult status = CUDA_SUCCESS;
    for (int64_t done = 0; done < range->bytes && !status; done += LARGEST_BLOCK) {
        block fresh = {range->address + done, min_i64(range->bytes - done, LARGEST_BLOCK),
                       .properties = plain_properties(self->current)};
        fresh.properties.handle_types = self->memory.table.gpus[self->current].handle_types;
        status = block_add(&self->memory.table, fresh);
    }
    return status;
}

static CUresult map_whole(void *context) {
    const extent *range = context;
    block_table *all = &range->self->memory.table;
    const int device = range->self->current;
    // Filling the GPU only to fail would make others' allocations fail meanwhile.
    if (range->bytes > LARGEST_BLOCK && range->bytes > share_free(&all->gpus[device].share))
        return CUDA_ERROR_OUT_OF_MEMORY;
    const size_t first = all->block_count;
    CUresult status = add_blocks(range);
    if (!status) status = blocks_bring_in(all, device, first);
    if (status) remove_blocks(range);
    return status;
}

// The program has been told that this succeeded. If the memory is gone even so, the blocks stay as
// if parked, and the guest's next request waits for them.
static CUresult map_granted(const extent *range) {
    host *self = range->self;
    block_table *all = &self->memory.table;
    const size_t first = all->block_count;
    const int64_t held_until = self->memory.granted.held_until;
    self->memory.granted.left -= range->bytes;
    const CUresult status = add_blocks(range);
    if (status) remove_blocks(range);
    if (status || !blocks_bring_in(all, self->current, first) || !held_until) return status;
    release_held_back(self);
    blocks_bring_in(all, self->current, first);
    hold_back(self, held_until);
    return CUDA_SUCCESS;
}

int host_map(host *self, request *asked) {
    extent range = get_extent(self, asked);
    const bool is_granted = get_u8(&asked->in);
    const grant *granted = &self->memory.granted;
    asked->in.failed |= !range.bytes || bytes_within(&range, &(bool){false});
    asked->in.failed |=
        is_granted && (granted->device != self->current || range.bytes > granted->left);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    if (!is_granted) end_grant(self);
    if (range.bytes > room_under_limit(self)) return OUT_OF_MEMORY;
    const gpu_share *share = &self->memory.table.gpus[self->current].share;
    const CUresult status =
        is_granted ? map_granted(&range) : share_obtain(share, range.bytes, map_whole, &range);
    if (status) return status;
    count_allocated(self, range.bytes);
    if (!is_granted) put_new_grant(self, &asked->answer);
    return 0;
}

int host_unmap(host *self, request *asked) {
    const extent range = get_extent(self, asked);
    bool is_cut = false;
    asked->in.failed |= range.bytes && (bytes_within(&range, &is_cut) != range.bytes || is_cut);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    const CUresult status = finish_all_work(&self->memory.table);
    if (range.bytes) remove_blocks(&range);
    count_allocated(self, -range.bytes);
    return status;
}

// ---- Fixed memory ----

typedef struct fixed_request {
    gpu_memory *gpu;
    fixed_allocation made;
} fixed_request;

static CUresult allocate_on_gpu(void *context) {
    fixed_request *job = context;
    const int64_t bytes = job->made.bytes;
    CUdeviceptr address = 0;
    if (!share_charge(&job->gpu->share, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult status = cuda_MemAlloc(&address, bytes);
    if (!status && (status = wipe_memory(job->gpu, address, bytes))) cuda_MemFree(address);
    if (status) share_refund(&job->gpu->share, bytes);
    job->made.address = address;
    return status;
}

int host_allocate(host *self, request *asked) {
    guest_memory *own = &self->memory;
    const uint64_t bytes = get_u64(&asked->in);
    const bool is_pinned = get_u8(&asked->in);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    end_grant(self);
    if (!table_reach(&own->fixed, &own->fixed_capacity, sizeof *own->fixed, own->fixed_count) ||
        bytes > (uint64_t)room_under_limit(self))
        return OUT_OF_MEMORY;
    fixed_request job = {&own->table.gpus[self->current],
                         {0, (int64_t)bytes, is_pinned ? -1 : self->current}};
    const unsigned flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
    const CUresult status =
        is_pinned ? cuda_MemHostAlloc((void **)&job.made.address, bytes, flags)
                  : share_obtain(&job.gpu->share, job.made.bytes, allocate_on_gpu, &job);
    if (status) return status;
    count_allocated(self, job.made.bytes);
    own->fixed[own->fixed_count++] = job.made;
    put_u64(&asked->answer, job.made.address);
    put_new_grant(self, &asked->answer);
    return 0;
}

int host_free(host *self, request *asked) {
    guest_memory *own = &self->memory;
    const uint64_t address = get_u64(&asked->in);
    size_t after = own->fixed_count;
    while (after > 0 && own->fixed[after - 1].address != address) after--;
    asked->in.failed |= after == 0;
    if (!is_well_formed(asked)) return INVALID_VALUE;
    const fixed_allocation freed = own->fixed[after - 1];
    own->fixed[after - 1] = own->fixed[--own->fixed_count];
    count_allocated(self, -freed.bytes);
    if (freed.device < 0) return cuda_MemFreeHost(pointer_of_word(address));
    share_refund(&own->table.gpus[freed.device].share, freed.bytes);
    return cuda_MemFree(address);
}

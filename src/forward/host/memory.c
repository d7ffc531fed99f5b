// A guest's memory on the GPU.
#include "forward/host/internal.h"
#include "support/base/table.h"

bool has_room_for(const host *self, uint64_t bytes) {
    return bytes <= self->session->options->memory_limit - self->allocated;
}

void set_allocated(host *self, uint64_t bytes) {
    self->allocated = bytes;
    record_memory(self->session->record, bytes);
}

// NVIDIA's libraries take some memory of their own as they load kernels.
static bool is_nearly_full(void) {
    enum { AMPLE_BYTES = 512 << 20 };
    size_t free_bytes, total;
    return cuda_MemGetInfo(&free_bytes, &total) != CUDA_SUCCESS || free_bytes < AMPLE_BYTES;
}

int host_allocate(host *self, request *asked) {
    const uint64_t bytes = get_u64(&asked->in);
    const bool is_pinned = get_u8(&asked->in);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    if (!has_room_for(self, bytes)) return OUT_OF_MEMORY;
    if (!table_reach(&self->allocations, &self->allocation_capacity, sizeof(allocation),
                     self->allocation_count))
        return OUT_OF_MEMORY;
    CUdeviceptr address = 0;
    const unsigned flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
    const CUresult status = is_pinned ? cuda_MemHostAlloc((void **)&address, bytes, flags)
                                      : cuda_MemAlloc(&address, bytes);
    if (status != CUDA_SUCCESS) return status;
    self->allocations[self->allocation_count++] = (allocation){address, bytes, is_pinned};
    set_allocated(self, self->allocated + bytes);
    put_u64(&asked->answer, address);
    put_u8(&asked->answer, is_nearly_full());
    return 0;
}

int host_free(host *self, request *asked) {
    const uint64_t address = get_u64(&asked->in);
    size_t after = self->allocation_count;
    while (after > 0 && self->allocations[after - 1].address != address) after--;
    asked->in.failed |= after == 0;
    if (!is_well_formed(asked)) return INVALID_VALUE;
    const allocation freed = self->allocations[after - 1];
    set_allocated(self, self->allocated - freed.bytes);
    self->allocations[after - 1] = self->allocations[--self->allocation_count];
    return freed.is_pinned ? cuda_MemFreeHost(pointer_of_word(address)) : cuda_MemFree(address);
}

// Memory and events that a guest shares with the other processes of its `wick exec`.
//
// NVIDIA's own handles are only for cudaMalloc's memory, and a guest's is mapped. So its blocks
// pass from host to host as descriptors, and are mapped again.
#include "forward/host/internal.h"
#include "forward/host/offers.h"
#include "support/base/table.h"

// ---- Offering ----

static block *block_around(block_table *all, uint64_t address) {
    for (block *each = all->blocks; each < all->blocks + all->block_count; each++)
        if (!each->is_physical && address - each->address < (uint64_t)each->bytes) return each;
    return NULL;
}

static int offer_blocks(host *self, uint64_t address, ipc_handle *made) {
    block_table *all = &self->memory.table;
    for (uint64_t next = address; next - address < made->bytes; next = made->start + made->span) {
        block *own = block_around(all, next);
        const int status =
            own && own->properties.handle_types ? (int)block_offer(all, own) : NOT_SUPPORTED;
        if (status) return status;
        if (!made->span) made->start = own->address;
        made->span += own->bytes;
        if (own->offer > made->serial) made->serial = own->offer;
    }
    made->offset = address - made->start;
    return 0;
}

int host_offer_memory(host *self, request *asked) {
    ipc_family family;
    get_bytes(&asked->in, &family, sizeof family);
    const uint64_t address = get_u64(&asked->in);
    ipc_handle made = {.bytes = get_u64(&asked->in)};
    if (!is_well_formed(asked)) return INVALID_VALUE;
    int status = offers_open(&family, &made);
    if (!status) status = offer_blocks(self, address, &made);
    put_bytes(&asked->answer, &made, sizeof made);
    return status;
}

int host_offer_event(host *self, request *asked) {
    ipc_family family;
    get_bytes(&asked->in, &family, sizeof family);
    host_object *event = find_handle(self, asked, get_u32(&asked->in), EVENT);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    ipc_handle made = {0};
    offer fresh = {0};
    int status = offers_open(&family, &made);
    if (!status && !event->offer) {
        status = DRIVER("cuIpcGetEventHandle", (void *, void *), &fresh.event, event->real);
        if (!status && !(event->offer = offer_add(&fresh))) status = OUT_OF_MEMORY;
    }
    made.serial = event->offer;
    put_bytes(&asked->answer, &made, sizeof made);
    return status;
}

// ---- Opening ----

typedef struct opening {
    ipc_family family;
    ipc_handle handle;
} opening;

static void unmap_imports(host *self, CUdeviceptr start) {
    guest_memory *own = &self->memory;
    for (size_t i = own->import_count; i-- > 0;) {
        const imported_block gone = own->imports[i];
        if (gone.start != start) continue;
        cuda_MemUnmap(gone.address, gone.bytes);
        own->imports[i] = own->imports[--own->import_count];
    }
}

CUresult import_open_to_peers(const guest_memory *all, const imported_block *own) {
    const uint64_t users = (uint64_t)1 << own->device | all->table.gpus[own->device].peers;
    return allow_access(&(alias){own->address, own->address, own->bytes, 0, users, users});
}

// The mapping keeps the memory, even after its owner has freed it.
static int import_block(host *self, const opening *asked, imported_block *fresh) {
    guest_memory *own = &self->memory;
    const uint64_t done = fresh->address - fresh->start;
    offer found;
    if (!table_reach(&own->imports, &own->import_capacity, sizeof *fresh, own->import_count))
        return OUT_OF_MEMORY;
    int status = offer_fetch(&asked->family, &asked->handle, asked->handle.start + done, &found);
    if (status) return status;
    fresh->bytes = found.bytes;
    status = found.bytes <= fresh->span - done
                 ? (int)cuda_MemMap(fresh->address, found.bytes, 0, found.memory, 0)
                 : INVALID_HANDLE;
    cuda_MemRelease(found.memory);
    if (status) return status;
    own->imports[own->import_count++] = *fresh;
    return import_open_to_peers(own, fresh);
}

// It counts against --max-memory, or two processes could pass on more than both may have.
int host_open_memory(host *self, request *asked) {
    opening wanted;
    get_bytes(&asked->in, &wanted, sizeof wanted);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    imported_block next = {.span = wanted.handle.span, .device = self->current};
    if (!wanted.handle.start || !next.span || next.span > MOST_GPU_BYTES - 1 ||
        next.span % LEAST_GRANULE || wanted.handle.start + next.span < next.span)
        return INVALID_HANDLE;
    const grant *granted = &self->memory.granted;
    if ((int64_t)next.span > room_under_limit(self) - (granted->held_until ? granted->left : 0))
        return OUT_OF_MEMORY;
    int status = cuda_MemAddressReserve(&next.start, next.span, 0, 0, 0);
    if (status) return status;
    for (next.address = next.start; next.address < next.start + next.span && !status;
         next.address += next.bytes)
        status = import_block(self, &wanted, &next);
    if (status) {
        unmap_imports(self, next.start);
        cuda_MemAddressFree(next.start, next.span);
        return status;
    }
    count_allocated(self, (int64_t)next.span);
    put_u64(&asked->answer, next.start);
    return 0;
}

int host_close_memory(host *self, request *asked) {
    const guest_memory *own = &self->memory;
    const uint64_t address = get_u64(&asked->in);
    imported_block gone = {0};
    for (size_t i = 0; i < own->import_count; i++)
        if (address - own->imports[i].start < own->imports[i].span) gone = own->imports[i];
    asked->in.failed |= !gone.span;
    if (!is_well_formed(asked)) return INVALID_VALUE;
    const CUresult status = finish_all_work(&own->table);
    unmap_imports(self, gone.start);
    cuda_MemAddressFree(gone.start, gone.span);
    count_allocated(self, -(int64_t)gone.span);
    return status;
}

int host_open_event(host *self, request *asked) {
    opening wanted;
    offer found;
    get_bytes(&asked->in, &wanted, sizeof wanted);
    host_object *event = renew_handle(self, asked, get_u32(&asked->in), EVENT);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    if (wanted.handle.span) return INVALID_HANDLE;
    const int status = offer_fetch(&wanted.family, &wanted.handle, 0, &found);
    return status ? status
                  : DRIVER("cuIpcOpenEventHandle", (void *, struct drivers_handle), &event->real,
                           found.event);
}

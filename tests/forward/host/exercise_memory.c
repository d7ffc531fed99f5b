// Requests for memory, sound and not, among parkings, returns and failures of the driver's.
#include "forward/host/exercise.h"
#include "forward/host/internal.h"
#include "forward/host/small_gpu.h"
#include "fuzzing.h"
#include "support/base/numbers.h"

// Grants are a share of what is free, which on so small a GPU is nothing. So GRANT makes one.
enum { MAP, UNMAP, GRANT, RAW, CREATE, RELEASE, ALIAS, UNALIAS, PARK, RETURN, FAIL_SOON, ACTS };
enum { HANDLES = 4, WINDOW_GRANULES = 16, MOST_STEPS = 200, MOST_PARKINGS = 6 };

typedef struct player {
    host worker;
    CUdeviceptr window; // For its own mappings.
    word handles[HANDLES];
    bool is_written[ADDRESS_GRANULES];
    int parkings, returned;
} player;

static uint64_t bytes_of_granules(int count) {
    return (uint64_t)count * LEAST_GRANULE;
}

static void serve_body(player *self, handler *serve, decoder body) {
    request asked = {.in = body};
    serve(&self->worker, &asked);
    text_release(&asked.answer);
}

static void serve_extent(player *self, handler *serve, int first, int count, bool is_granted) {
    text body = {0};
    PUT_EACH(uint64_t, &body, self->worker.memory.table.gpus[0].start + bytes_of_granules(first),
             bytes_of_granules(count));
    if (serve == host_map) put_u8(&body, is_granted);
    serve_body(self, serve, decoder_of(&body));
    text_release(&body);
}

#define CALL(id, ...) memory_call(CALL_##id)(&self->worker, NULL, (word[]){__VA_ARGS__})

// As a worker does, it brings memory back before a mapping.
static void add_alias(player *self, word handle, int first, int count) {
    const memory_access access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const word start = self->window + bytes_of_granules(first), bytes = bytes_of_granules(count);
    if (blocks_bring_in(&self->worker.memory.table, 0, 0)) return;
    CALL(cuMemMap, start, bytes, 0, handle, 0);
    CALL(cuMemSetAccess, start, bytes, (uintptr_t)&access, 1);
}

static void release_handle(player *self, word *handle) {
    CALL(cuMemRelease, *handle);
    *handle = 0;
}

static void take_step(player *self, decoder *in) {
    static handler *const handlers[] = {host_reserve, host_map, host_unmap, host_allocate,
                                        host_free};
    const int act = get_u8(in) % ACTS, a = get_u8(in), b = get_u8(in);
    const int first = a % WINDOW_GRANULES, count = b % 4;
    const memory_properties properties = plain_properties(0);
    guest_memory *memory = &self->worker.memory;
    const int64_t parked = memory->table.gpus[0].share.own->parked;
    word *handle = &self->handles[a / WINDOW_GRANULES % HANDLES];
    switch (act) {
    case MAP: return serve_extent(self, host_map, first, count, b & 4);
    case UNMAP: return serve_extent(self, host_unmap, first, count, false);
    case GRANT: memory->granted.left = (int64_t)bytes_of_granules(count); return;
    case RAW: {
        const char *body = take_bytes(in, a % 20);
        return serve_body(self, handlers[b % COUNT_OF(handlers)],
                          (decoder){body, in->failed ? 0 : a % 20, false});
    }
    case CREATE:
        release_handle(self, handle);
        CALL(create_physical, (uintptr_t)handle, bytes_of_granules(count), (uintptr_t)&properties,
             0);
        return;
    case RELEASE: return release_handle(self, handle);
    case ALIAS: return add_alias(self, *handle, first, count);
    case UNALIAS:
        CALL(cuMemUnmap, self->window + bytes_of_granules(first), bytes_of_granules(count));
        return;
    case PARK:
        if (self->parkings++ < MOST_PARKINGS)
            blocks_park(&memory->table, 0, (int64_t)bytes_of_granules(count),
                        (int64_t)bytes_of_granules(first));
        return;
    case RETURN: self->returned += !blocks_bring_in(&memory->table, 0, 0) && parked; return;
    default: the_gpu.failing_call = first;
    }
}

// New memory must be blank. Then it is given its own address, which it must keep.
static void check_blocks(player *self) {
    const guest_memory *memory = &self->worker.memory;
    const block_table *all = &memory->table;
    bool is_written[ADDRESS_GRANULES] = {0};
    int64_t resident = 0, absent = 0, parked = 0;
    for (const block *each = all->blocks; each < all->blocks + all->block_count; each++) {
        *(each->is_resident ? &resident : &absent) += each->bytes;
        if (each->saved) parked += each->bytes;
        for (uint64_t at = each->address; at < each->address + each->bytes; at += LEAST_GRANULE) {
            const bool was_written = self->is_written[at / LEAST_GRANULE];
            uint64_t *found = word_at(at);
            REQUIRE(each->is_resident ? found && *found == (was_written ? at : 0) : !found);
            if (found) *found = at;
            is_written[at / LEAST_GRANULE] = was_written || found;
        }
    }
    memcpy(self->is_written, is_written, sizeof is_written);
    for (const alias *each = all->aliases; each < all->aliases + all->alias_count; each++)
        REQUIRE(!each->readers || word_at(each->address) == word_at(each->of));
    const holding *shown = all->gpus[0].share.own;
    REQUIRE(shown->movable == resident && shown->parked == parked && all->gpus[0].absent == absent);
    REQUIRE(shown->resident == (int64_t)bytes_of_granules(GPU_GRANULES - the_gpu.free_granules));
    for (size_t i = 0; i < memory->fixed_count; i++) resident += memory->fixed[i].bytes;
    REQUIRE(memory->allocated == resident + absent);
}

static void free_everything(player *self) {
    guest_memory *memory = &self->worker.memory;
    block_table *all = &memory->table;
    end_grant(&self->worker);
    for (int i = 0; i < HANDLES; i++) release_handle(self, &self->handles[i]);
    while (all->alias_count)
        REQUIRE(CALL(cuMemUnmap, all->aliases[0].address, all->aliases[0].bytes) == 0);
    while (all->block_count) {
        REQUIRE(!all->blocks[0].is_physical);
        block_remove(all, &all->blocks[0]);
    }
    REQUIRE(the_gpu.free_granules == GPU_GRANULES && !the_gpu.mappings);
    free(all->blocks);
    free(all->aliases);
    free(memory->fixed);
}

int exercise_memory(const void *steps, size_t size) {
    const worker_options options = {.memory_limit = bytes_of_granules(2 * GPU_GRANULES)};
    client_record record = {0};
    client_table clients = {.record_count = 1, .records = &record};
    session own = {.options = &options, .clients = &clients, .record = &record};
    player *self = calloc(1, sizeof *self);
    REQUIRE(self);
    self->worker.session = &own;
    self->worker.gpu_count = 1;
    self->worker.memory.table.gpus[0].share =
        (gpu_share){&own, (CUcontext)&the_gpu, .own = &record.holdings[0]};
    small_gpu_reset();
    serve_body(self, host_reserve, (decoder){0});
    REQUIRE(!cuda_MemAddressReserve(&self->window, bytes_of_granules(WINDOW_GRANULES), 0, 0, 0));
    decoder in = {steps, size, false};
    for (int i = 0; i < MOST_STEPS && in.left && !in.failed; i++) {
        take_step(self, &in);
        check_blocks(self);
    }
    free_everything(self);
    const int returned = self->returned;
    free(self);
    return returned;
}

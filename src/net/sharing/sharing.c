#include "net/sharing/sharing.h"

#include "support/base/clock.h"
#include "support/base/host_memory.h"
#include "support/base/numbers.h"
#include "support/nvidia/context.h"

// What parking leaves of the host's memory, for everything else.
#define HOST_RESERVE ((int64_t)1 << 30)
// If the host were full to the byte, two guests could never change places.
#define EXCHANGE_ALLOWANCE ((int64_t)512 << 20)
// A client that parks nothing for so long has been stopped, or is stuck in the driver.
#define LONGEST_STALL (20 * SECOND)

// ---- Counting ----

size_t number_of_uuid(const session *own, const unsigned char uuid[16]) {
    const uint64_t name = hash_bytes(0, uuid, 16) | 1;
    size_t number = 0;
    for (; number < MOST_SHARED_GPUS; number++) {
        uint64_t found = 0;
        atomic_compare_exchange_strong(&own->clients->common->gpus[number], &found, name);
        if (found == 0 || found == name) break;
    }
    return number;
}

static int64_t unlent(const session *own, size_t number) {
    if (!own->options->total_memory) return MOST_GPU_BYTES;
    int64_t left = (int64_t)own->options->total_memory;
    for (size_t seat = 0; seat < own->clients->seat_count; seat++) {
        const client_record *each = client_in_seat(own->clients, seat);
        if (each) left -= each->holdings[number].resident;
    }
    return left;
}

// It adds before it looks, so that two clients cannot both take the last bytes.
bool share_charge(const gpu_share *share, int64_t bytes) {
    share->own->resident += bytes;
    if (unlent(share->session, share->number) >= 0) return true;
    share_refund(share, bytes);
    return false;
}

void share_refund(const gpu_share *share, int64_t bytes) {
    share->own->resident -= bytes;
}

int64_t share_free_in_driver(const gpu_share *share) {
    size_t free_bytes = 0, total;
    context_scope scope;
    if (!share->context || context_enter(share->context, share->ordinal, true, &scope) != WICK_OK)
        return 0;
    const CUresult status = cuda_MemGetInfo(&free_bytes, &total);
    context_leave(&scope, WICK_OK);
    return status ? 0 : (int64_t)free_bytes;
}

int64_t share_free_within(const session *own, size_t number, int64_t free_in_driver) {
    return max_i64(min_i64(free_in_driver, unlent(own, number)), 0);
}

int64_t share_free(const gpu_share *share) {
    return share_free_within(share->session, share->number, share_free_in_driver(share));
}

// The client in that seat, if it is another, and idle, and has memory on that GPU to park.
static client_record *candidate(const session *own, size_t number, size_t seat) {
    client_record *other = client_in_seat(own->clients, seat);
    const bool can_park = other && other != own->record && other->holdings[number].movable > 0;
    return can_park && record_is_idle(other, own->options->idle_after) ? other : NULL;
}

int64_t share_idle(const session *own, size_t number) {
    int64_t bytes = 0;
    for (size_t seat = 0; seat < own->clients->seat_count; seat++) {
        const client_record *other = candidate(own, number, seat);
        if (other) bytes += other->holdings[number].movable;
    }
    return bytes;
}

// It is negative while exchanges have passed the limit.
static int64_t room_on_host(const session *own) {
    int64_t allowed = own->options->parked_memory;
    for (size_t seat = 0; seat < own->clients->seat_count; seat++) {
        const client_record *each = client_in_seat(own->clients, seat);
        if (each) allowed -= record_parked(each);
    }
    return min_i64(allowed, (int64_t)host_memory_available() - HOST_RESERVE);
}

int64_t share_parkable(const session *own, size_t number) {
    const int64_t idle = share_idle(own, number);
    return idle ? max_i64(min_i64(idle, room_on_host(own)), 0) : 0;
}

// ---- Asking ----

static void nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
}

void turn_take(const session *own) {
    const size_t name = own->record - own->clients->records + 1;
    while (!atomic_compare_exchange_strong(&own->clients->common->turn, &(size_t){0}, name)) nap();
}

void turn_end(const session *own) {
    own->clients->common->turn = 0;
}

// Gives the bytes that it has left free, by parking them or by ending.
static int64_t ask_client(const gpu_share *share, size_t seat, int64_t wanted, int64_t most) {
    const session *own = share->session;
    client_record *other = candidate(own, share->number, seat);
    if (!other) return 0;
    const holding *held = &other->holdings[share->number];
    const int64_t before = held->movable;
    other->asked.gpu = share->number;
    other->asked.most = most;
    other->asked.wanted = wanted;
    sem_post(&other->wake);
    for (int64_t seen = before, since = now_nanoseconds(); other->asked.wanted; nap()) {
        if (client_in_seat(own->clients, seat) != other) return before;
        if (!record_is_idle(other, own->options->idle_after)) break;
        if (held->movable != seen) since = now_nanoseconds();
        seen = held->movable;
        if (now_nanoseconds() - since > LONGEST_STALL) other->idle_since = 0;
    }
    other->asked.wanted = 0;
    return max_i64(before - held->movable, 0);
}

// The seat of the candidate that has been idle the longest, of those that became so after `after`.
static bool find_idlest(const gpu_share *share, int64_t *after, size_t *out_seat) {
    int64_t earliest = INT64_MAX;
    for (size_t seat = 0; seat < share->session->clients->seat_count; seat++) {
        const client_record *other = candidate(share->session, share->number, seat);
        const int64_t since = other ? other->idle_since : 0;
        if (since <= *after || since >= earliest) continue;
        earliest = since;
        *out_seat = seat;
    }
    *after = earliest;
    return earliest != INT64_MAX;
}

// Whether any client parked anything. No more than `room` bytes are parked in all.
static bool ask_clients(const gpu_share *share, int64_t wanted, int64_t room) {
    int64_t freed = 0, after = 0;
    for (size_t seat = 0; freed < min_i64(wanted, room) && find_idlest(share, &after, &seat);)
        freed += ask_client(share, seat, wanted - freed, room - freed);
    return freed > 0;
}

// What must be parked, for so many bytes to fit and leave `headroom` free on the GPU. The counts
// are not exact, so a caller that has just failed needs something whatever they say.
static int64_t shortfall(const gpu_share *share, int64_t bytes, int64_t headroom) {
    const int64_t in_driver = bytes + headroom - share_free_in_driver(share);
    return max_i64(max_i64(in_driver, bytes - unlent(share->session, share->number)), 1);
}

static bool make_way(const gpu_share *share, int64_t bytes) {
    const session *own = share->session;
    return shortfall(share, bytes, 0) <= share_parkable(own, share->number) &&
           ask_clients(share, shortfall(share, bytes, 2 * AMPLE_BYTES), room_on_host(own));
}

bool share_exchange(const gpu_share *share, int64_t bytes) {
    const int64_t allowance = share->own->parked ? EXCHANGE_ALLOWANCE : 0;
    return ask_clients(share, shortfall(share, bytes, 2 * AMPLE_BYTES),
                       room_on_host(share->session) + allowance);
}

CUresult share_obtain(const gpu_share *share, int64_t bytes, CUresult (*attempt)(void *context),
                      void *context) {
    CUresult status = attempt(context);
    if (status != CUDA_ERROR_OUT_OF_MEMORY || !share_idle(share->session, share->number))
        return status;
    turn_take(share->session);
    do status = attempt(context);
    while (status == CUDA_ERROR_OUT_OF_MEMORY && make_way(share, bytes));
    turn_end(share->session);
    return status;
}

void share_keep_headroom(const gpu_share *share) {
    const session *own = share->session;
    if (!share_idle(own, share->number) || share_free_in_driver(share) >= AMPLE_BYTES) return;
    turn_take(own);
    ask_clients(share, 2 * AMPLE_BYTES - share_free_in_driver(share), room_on_host(own));
    turn_end(own);
}

// ---- Opening ----

static CUresult retain_context(void *context) {
    gpu_share *share = context;
    CUcontext retained;
    const CUresult status = cuda_DevicePrimaryCtxRetain(&retained, share->ordinal);
    if (!status) share->context = retained;
    return status;
}

CUresult share_open(const session *own, int ordinal, gpu_share *out) {
    unsigned char uuid[16];
    const CUresult status = cuda_DeviceGetUuid((CUuuid *)uuid, ordinal);
    if (status) return status;
    const size_t number = number_of_uuid(own, uuid);
    if (number == MOST_SHARED_GPUS) return CUDA_ERROR_INVALID_DEVICE;
    *out = (gpu_share){own, NULL, ordinal, number, &own->record->holdings[number]};
    return share_obtain(out, 0, retain_context, out);
}

#include "forward/guest/ipc.h"

#include "forward/guest/devices.h"
#include "forward/guest/heap.h"
#include "forward/guest/refusals.h"
#include "forward/guest/streams.h"
#include "forward/setting_names.h"
#include "support/base/table.h"

#include <inttypes.h>
#include <stdlib.h>

atomic_bool shares_memory;

static int begin_as_family(int kind, int device, text **out) {
    const char *digits = getenv(SETTING_FAMILY);
    ipc_family family;
    // NOLINTNEXTLINE(cert-err34-c): 16 digits cannot overflow.
    if (!digits || sscanf(digits, "%16" SCNx64 "%16" SCNx64, family.secret, family.secret + 1) != 2)
        return REFUSE("sharing between processes that have lost " SETTING_FAMILY);
    *out = begin_question(kind, device);
    put_bytes(*out, &family, sizeof family);
    return 0;
}

static int ask_to_open(void *out, size_t size) {
    const int status = ask_for(out, size);
    if (status == INVALID_HANDLE)
        SAY("cannot open a handle: it must be from a living process of this 'wick exec', on the "
            "same worker, which has not freed what it stands for");
    return status;
}

// ---- Memory ----

int ipc_offer_memory(ipc_handle *out, void *memory) {
    PASS(guest_enter());
    const range found = range_around(memory);
    if (!out || found.kind != ALLOCATED) return INVALID_VALUE;
    text *request;
    shares_memory = true;
    PASS(begin_as_family(FORWARD_OFFER_MEMORY, found.device, &request));
    PUT_EACH(uint64_t, request, (uintptr_t)found.start, found.bytes);
    const int status = ask_for(out, sizeof *out);
    return status == NOT_SUPPORTED ? REFUSE("sharing memory on this GPU") : status;
}

// A handle that is opened again gives the same address, and must be closed as often.
typedef struct opened {
    ipc_handle handle;
    range place;
    size_t users;
} opened;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // It is held while a request is made.
static opened *all;
static size_t count, capacity;

static int open_anew(opened *fresh) {
    text *request;
    if (!table_reach(&all, &capacity, sizeof *all, count)) return OUT_OF_MEMORY;
    PASS(begin_as_family(FORWARD_OPEN_MEMORY, fresh->place.device, &request));
    put_bytes(request, &fresh->handle, sizeof fresh->handle);
    PASS(ask_to_open(&fresh->place.start, sizeof(char *)));
    fresh->place.start += fresh->handle.offset;
    if (range_add(fresh->place)) {
        heap_free(fresh->place);
        return OUT_OF_MEMORY;
    }
    all[count++] = *fresh;
    return 0;
}

int ipc_open_memory(void **out, const ipc_handle *handle, unsigned flags) {
    PASS(guest_enter());
    if (!out || flags > IPC_ENABLES_PEERS) return INVALID_VALUE;
    if (handle->offset >= handle->span || handle->bytes - 1 >= handle->span - handle->offset)
        return INVALID_HANDLE;
    opened fresh = {*handle, {NULL, handle->bytes, IMPORTED, device_of(NULL)}, 0};
    shares_memory = true;
    pthread_mutex_lock(&lock);
    size_t index = 0;
    while (index < count && (all[index].place.device != fresh.place.device ||
                             memcmp(&all[index].handle, handle, sizeof *handle) != 0))
        index++;
    const int status = index < count ? 0 : open_anew(&fresh);
    if (!status) {
        all[index].users++;
        *out = all[index].place.start;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

int ipc_close_memory(void *memory) {
    PASS(guest_enter());
    pthread_mutex_lock(&lock);
    size_t index = 0;
    while (index < count && all[index].place.start != memory) index++;
    int status = index < count ? 0 : INVALID_VALUE;
    if (!status && !--all[index].users) {
        all[index] = all[--count];
        status = heap_free(range_remove(memory, IMPORTED));
    }
    pthread_mutex_unlock(&lock);
    return status ? status : catch_up();
}

// ---- Events ----

int ipc_offer_event(ipc_handle *out, void *event) {
    object *own;
    text *request;
    PASS(enter_event(event, &own));
    if (!out) return INVALID_VALUE;
    if (!own->event.is_interprocess) return INVALID_HANDLE;
    PASS(begin_as_family(FORWARD_OFFER_EVENT, own->device, &request));
    own->event.is_shared = true;
    put_u32(request, number_of(own));
    return ask_for(out, sizeof *out);
}

static int open_as(const object *own, const ipc_handle *handle) {
    text *request;
    PASS(begin_as_family(FORWARD_OPEN_EVENT, own->device, &request));
    put_bytes(request, handle, sizeof *handle);
    put_u32(request, number_of(own));
    return ask_to_open(&(char){0}, 0);
}

int ipc_open_event(void **out, const ipc_handle *handle) {
    PASS(guest_enter());
    if (!out) return INVALID_VALUE;
    object *own = object_create(EVENT, device_of(NULL));
    const int status = own ? open_as(own, handle) : OUT_OF_MEMORY;
    if (status) return object_discard(own, status);
    own->event.is_interprocess = own->event.is_shared = true;
    *out = own;
    return 0;
}

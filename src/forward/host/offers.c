#include "forward/host/offers.h"

#include "forward/host/internal.h"
#include "forward/host/local_names.h"
#include "net/session/handoff.h"
#include "support/base/table.h"
#include "support/base/threads.h"

#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 10 };

typedef struct enquiry {
    ipc_family family;
    uint64_t serial, address;
} enquiry;

typedef struct listing {
    uint64_t serial;
    offer offered;
} listing;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // For the listings.
static listing *listings;
static size_t count, capacity;
static ipc_family own_family;
static uint64_t own_name[2];
static int listening = -1;

uint64_t offer_add(const offer *fresh) {
    static uint64_t latest;
    pthread_mutex_lock(&lock);
    const bool fits = table_reach(&listings, &capacity, sizeof *listings, count);
    if (fits) listings[count++] = (listing){++latest, *fresh};
    pthread_mutex_unlock(&lock);
    return fits ? latest : 0;
}

void offer_withdraw(uint64_t serial) {
    if (!serial) return;
    pthread_mutex_lock(&lock);
    for (size_t i = count; i-- > 0;)
        if (listings[i].serial == serial) listings[i] = listings[--count];
    pthread_mutex_unlock(&lock);
}

// Another user could take the name of a process that has ended, or ask and never finish.
static bool admit(int peer) {
    struct ucred who;
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    return getsockopt(peer, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who}) == 0 &&
           who.uid == geteuid() &&
           setsockopt(peer, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0;
}

static int open_socket(void) {
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
}

// ---- Answering ----

// A handle has the latest serial of its blocks, so a block with a later one has replaced them.
static const offer *find_offer(const enquiry *asked) {
    for (const listing *each = listings; each < listings + count; each++)
        if (each->offered.address == asked->address &&
            (asked->address ? each->serial <= asked->serial : each->serial == asked->serial))
            return &each->offered;
    return NULL;
}

static void answer(int peer) {
    enquiry asked;
    if (!admit(peer) || recv(peer, &asked, sizeof asked, 0) != sizeof asked ||
        CRYPTO_memcmp(&asked.family, &own_family, sizeof own_family) != 0)
        return;
    int file = -1;
    pthread_mutex_lock(&lock);
    const offer *found = find_offer(&asked);
    if (found) send(peer, found, sizeof *found, MSG_NOSIGNAL);
    const bool is_exported =
        found && found->bytes &&
        DRIVER("cuMemExportToShareableHandle", (void *, uint64_t, int, uint64_t), &file,
               found->memory, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0) == 0;
    pthread_mutex_unlock(&lock);
    if (!is_exported) return;
    handoff_send(peer, 0, file);
    close(file);
}

static void *answer_all(void *unused) {
    for (;;) {
        const int peer = accept4(listening, NULL, NULL, SOCK_CLOEXEC);
        if (peer < 0) {
            sleep(1); // The process has no descriptor to spare.
            continue;
        }
        answer(peer);
        close(peer);
    }
    return unused;
}

static bool start_answering(void) {
    if (RAND_bytes((unsigned char *)own_name, sizeof own_name) != 1) return false;
    const struct sockaddr_un address = local_address("offers", own_name);
    listening = open_socket();
    if (listening < 0) return false;
    if (bind(listening, (const struct sockaddr *)&address, sizeof address) == 0 &&
        listen(listening, SOMAXCONN) == 0 && thread_start(&(pthread_t){0}, answer_all, NULL))
        return true;
    close(listening);
    listening = -1;
    return false;
}

CUresult offers_open(const ipc_family *family, ipc_handle *out) {
    if (listening < 0) {
        own_family = *family;
        if (!start_answering()) return CUDA_ERROR_OUT_OF_MEMORY;
    }
    memcpy(out->host, own_name, sizeof own_name);
    return CUDA_SUCCESS;
}

// ---- Asking ----

static CUresult receive_offer(int peer, offer *out) {
    int file;
    if (recv(peer, out, sizeof *out, 0) != sizeof *out) return CUDA_ERROR_INVALID_HANDLE;
    if (!out->bytes) return CUDA_SUCCESS;
    if (!handoff_receive(peer, &(uint32_t){0}, &file)) return CUDA_ERROR_INVALID_HANDLE;
    const int status = DRIVER("cuMemImportFromShareableHandle", (void *, intptr_t, int),
                              &out->memory, file, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(file);
    return status;
}

CUresult offer_fetch(const ipc_family *family, const ipc_handle *handle, uint64_t address,
                     offer *out) {
    // As natively, a process cannot open its own.
    if (listening >= 0 && memcmp(handle->host, own_name, sizeof own_name) == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    const struct sockaddr_un name = local_address("offers", handle->host);
    const enquiry asked = {*family, handle->serial, address};
    const int peer = open_socket();
    if (peer < 0) return CUDA_ERROR_OUT_OF_MEMORY;
    const bool has_asked = connect(peer, (const struct sockaddr *)&name, sizeof name) == 0 &&
                           admit(peer) && send(peer, &asked, sizeof asked, MSG_NOSIGNAL) > 0;
    const CUresult status = has_asked ? receive_offer(peer, out) : CUDA_ERROR_INVALID_HANDLE;
    close(peer);
    return status;
}

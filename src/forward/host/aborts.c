#include "forward/host/aborts.h"

#include "forward/host/internal.h"
#include "forward/host/local_names.h"

#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <poll.h>
#include <unistd.h>

typedef struct abort_order {
    abort_key key;
    uint64_t ticket;
} abort_order;

static abort_key own_key;
static int listening = -1;

static int open_socket(void) {
    return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

bool aborts_listen(abort_key *out) {
    if (RAND_bytes((unsigned char *)&own_key, sizeof own_key) != 1) return false;
    const struct sockaddr_un address = local_address("aborts", own_key.name);
    *out = own_key;
    listening = open_socket();
    return listening >= 0 &&
           bind(listening, (const struct sockaddr *)&address, sizeof address) == 0;
}

uint64_t aborts_await(int milliseconds) {
    abort_order order;
    poll(&(struct pollfd){listening, POLLIN, 0}, 1, milliseconds);
    const bool has_come = recv(listening, &order, sizeof order, 0) == sizeof order;
    return has_come && CRYPTO_memcmp(&order.key, &own_key, sizeof own_key) == 0 ? order.ticket : 0;
}

int host_abort(host *self, request *asked) {
    (void)self;
    abort_order order;
    get_bytes(&asked->in, &order, sizeof order);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    const struct sockaddr_un address = local_address("aborts", order.key.name);
    const int sending = open_socket();
    if (sending < 0) return OUT_OF_MEMORY;
    const bool was_sent = sendto(sending, &order, sizeof order, 0,
                                 (const struct sockaddr *)&address, sizeof address) > 0;
    close(sending);
    return was_sent ? 0 : INVALID_VALUE;
}

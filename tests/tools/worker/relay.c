#include "tools/worker/relay.h"

#include "fuzzing.h"
#include "support/base/numbers.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_PATHS = 128, PIECE = 64 << 10 };

// One direction, from its own socket to the other's.
typedef struct way {
    int socket;
    size_t start, end;
    char held[PIECE];
} way;

typedef struct path {
    bool is_open, is_dead;
    way ways[2];
} path;

struct relay {
    int listening;
    struct sockaddr_in target;
    pthread_t thread;
    atomic_bool is_stopping, is_silent;
    atomic_size_t cuts, connections;
    _Atomic uint64_t seed, most_apart, until_cut, swallowed;
    uint32_t accepted;
    path paths[MOST_PATHS];
};

static uint64_t draw(relay *self, uint64_t count) {
    self->seed = hash_word(self->seed, 1);
    return (self->seed >> 16) % count;
}

static void close_path(path *own, bool resets) {
    for (int side = 0; own->is_open && side < 2; side++) {
        const struct linger at_once = {resets, 0};
        setsockopt(own->ways[side].socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
        close(own->ways[side].socket);
    }
    own->is_open = false;
}

static void cut(relay *self, path *busiest, uint64_t most_apart) {
    const bool resets = draw(self, 2), takes_all = draw(self, 2);
    close_path(busiest, resets);
    for (size_t i = 0; takes_all && i < MOST_PATHS; i++) close_path(&self->paths[i], resets);
    self->until_cut = 1 + draw(self, most_apart);
    self->cuts++;
}

static void accept_path(relay *self) {
    path *own = self->paths;
    while (own < self->paths + MOST_PATHS - 1 && own->is_open) own++;
    close_path(own, true);
    const struct sockaddr_in source = {
        AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + self->accepted++ % 200)};
    const int sockets[] = {accept4(self->listening, NULL, NULL, SOCK_CLOEXEC),
                           socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    own->is_open = true;
    own->is_dead = self->is_silent;
    for (int side = 0; side < 2; side++) {
        own->ways[side].socket = sockets[side];
        own->ways[side].start = own->ways[side].end = 0;
        setsockopt(sockets[side], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
    if (!own->is_dead &&
        (bind(sockets[1], (const struct sockaddr *)&source, sizeof source) != 0 ||
         connect(sockets[1], (const struct sockaddr *)&self->target, sizeof self->target) != 0))
        close_path(own, true);
}

static void carry(relay *self, path *own, int side) {
    way *from = &own->ways[side];
    if (from->start == from->end || own->is_dead) {
        const ssize_t size = recv(from->socket, from->held, PIECE, MSG_DONTWAIT);
        const bool has_ended = size == 0 || (size < 0 && errno != EAGAIN);
        if (has_ended) close_path(own, false);
        if (size <= 0) return;
        if (own->is_dead) self->swallowed += size;
        from->start = 0;
        from->end = own->is_dead ? 0 : size;
    }
    if (own->is_dead) return;
    const uint64_t most_apart = self->most_apart;
    const size_t held = from->end - from->start;
    const ssize_t sent = send(own->ways[!side].socket, from->held + from->start,
                              most_apart && self->until_cut < held ? self->until_cut : held,
                              MSG_DONTWAIT | MSG_NOSIGNAL);
    // The other way may still hold the last words of the end that has gone.
    if (sent < 0 && errno != EAGAIN) from->start = from->end;
    if (sent <= 0) return;
    from->start += sent;
    if (!most_apart) return;
    self->until_cut -= sent;
    if (self->until_cut == 0) cut(self, own, most_apart);
}

static void *keep_relaying(void *context) {
    relay *self = context;
    while (!self->is_stopping) {
        struct pollfd watched[1 + 2 * MOST_PATHS] = {{self->listening, POLLIN, 0}};
        size_t count = 1, passing = 0;
        for (path *own = self->paths; own < self->paths + MOST_PATHS; own++) {
            own->is_dead |= self->is_silent;
            passing += own->is_open && !own->is_dead;
            for (int side = 0; own->is_open && side < 2 - own->is_dead; side++) {
                carry(self, own, side);
                const bool holds = !own->is_dead && own->ways[side].start < own->ways[side].end;
                watched[count++] =
                    (struct pollfd){own->ways[side ^ holds].socket, holds ? POLLOUT : POLLIN, 0};
            }
        }
        self->connections = passing;
        if (poll(watched, count, 10) > 0 && watched[0].revents) accept_path(self);
    }
    return NULL;
}

relay *relay_start(const private_worker *far, private_worker *out_through) {
    relay *self = calloc(1, sizeof *self);
    endpoint bound;
    REQUIRE(self && socket_listen("127.0.0.1:0", &self->listening, &bound) == WICK_OK);
    const uint16_t port = strtol(strrchr(far->name, ':') + 1, NULL, 10);
    self->target = (struct sockaddr_in){AF_INET, htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    REQUIRE(pthread_create(&self->thread, NULL, keep_relaying, self) == 0);
    out_through->id = far->id;
    snprintf(out_through->name, sizeof out_through->name, REMOTE_SCHEME "%s", bound.text);
    return self;
}

void relay_stop(relay *self) {
    self->is_stopping = true;
    pthread_join(self->thread, NULL);
    for (size_t i = 0; i < MOST_PATHS; i++) close_path(&self->paths[i], false);
    close(self->listening);
    free(self);
}

void relay_cut_at_random(relay *self, uint64_t seed, uint64_t most_apart) {
    if (most_apart) {
        self->seed = seed;
        self->until_cut = 1 + draw(self, most_apart);
    }
    self->most_apart = most_apart;
}

size_t relay_cuts(const relay *self) {
    return self->cuts;
}

void relay_set_silent(relay *self, bool is_silent) {
    self->is_silent = is_silent;
}

uint64_t relay_swallowed(const relay *self) {
    return self->swallowed;
}

size_t relay_connections(const relay *self) {
    return self->connections;
}

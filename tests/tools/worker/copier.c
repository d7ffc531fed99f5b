#include "tools/worker/copier.h"

#include "net/wire/forks.h"
#include "net/wire/internal.h"
#include "runtime/remote/remote.h"
#include "support/base/numbers.h"
#include "testing.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

copier copier_on(wick_device *device, uint64_t seed) {
    copier own = {device, NULL, malloc(COPIER_BYTES + sizeof seed), calloc(COPIER_BYTES, 1), seed};
    assert_ok(wick_alloc(device, COPIER_BYTES, (void **)&own.there));
    return own;
}

copier connect_to(const private_worker *far) {
    char name[160];
    wick_device *device;
    snprintf(name, sizeof name, "%s/cpu", far->name);
    assert_ok(wick_device_open(name, &device));
    return copier_on(device, 1);
}

void hang_up(copier *own) {
    wick_device_close(own->device);
    free(own->sent), free(own->fetched);
}

wick_status upload(copier *own, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof own->seed) {
        own->seed = hash_word(own->seed, at + 1);
        memcpy(own->sent + at, &own->seed, sizeof own->seed);
    }
    return wick_upload(own->device, own->there, own->sent, bytes, NULL);
}

bool fetches_what_was_sent(copier *own, size_t bytes) {
    return wick_download(own->device, own->fetched, own->there, bytes, NULL) == WICK_OK &&
           memcmp(own->sent, own->fetched, bytes) == 0;
}

bool round_trip(copier *own, size_t bytes) {
    return upload(own, bytes) == WICK_OK && fetches_what_was_sent(own, bytes);
}

int first_socket(const copier *own) {
    forks_hold(); // The socket is replaced only under this lock.
    const int socket = transport_socket(remote_channel(own->device)->link);
    forks_release();
    return socket;
}

uint64_t carried_by(int socket) {
    struct tcp_info counts = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &counts, &(socklen_t){sizeof counts});
    return counts.tcpi_bytes_acked + counts.tcpi_bytes_received;
}

uint64_t unstriped_in_a_round_trip(copier *own) {
    const uint64_t before = carried_by(first_socket(own));
    assert_true(round_trip(own, COPIER_BYTES));
    return carried_by(first_socket(own)) - before;
}

void await_stripes(copier *own) {
    const int64_t deadline = now_nanoseconds() + 60 * SECOND;
    while (unstriped_in_a_round_trip(own) > FRAME_MAX_BULK / 2)
        assert_true(now_nanoseconds() < deadline);
}

copier striped_to(const private_worker *far) {
    copier own = connect_to(far);
    await_stripes(&own);
    return own;
}

int wish_for_three(void **state) {
    (void)state;
    return setenv("WICK_STRIPES", "3", true);
}

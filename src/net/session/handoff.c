#include "net/session/handoff.h"

#include <string.h>
#include <sys/socket.h>

// A datagram that carries a number and a descriptor.
typedef struct envelope {
    struct msghdr message;
    struct iovec contents;
    uint32_t number;
    _Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))];
} envelope;

static void prepare(envelope *own, uint32_t number) {
    *own = (envelope){.message = {.msg_iov = &own->contents,
                                  .msg_iovlen = 1,
                                  .msg_control = own->rights,
                                  .msg_controllen = sizeof own->rights},
                      .contents = {&own->number, sizeof own->number},
                      .number = number};
}

void handoff_send(int handoff, uint32_t number, int socket) {
    envelope sent;
    prepare(&sent, number);
    struct cmsghdr *rights = (struct cmsghdr *)sent.rights;
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof socket), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &socket, sizeof socket);
    sendmsg(handoff, &sent.message, MSG_NOSIGNAL);
}

bool handoff_receive(int handoff, uint32_t *out_number, int *out_socket) {
    envelope got;
    prepare(&got, 0);
    const struct cmsghdr *rights =
        recvmsg(handoff, &got.message, MSG_CMSG_CLOEXEC) > 0 ? CMSG_FIRSTHDR(&got.message) : NULL;
    if (rights) memcpy(out_socket, CMSG_DATA(rights), sizeof *out_socket);
    *out_number = got.number;
    return rights != NULL;
}

// The names by which a worker's processes find each other's sockets.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

// It is in no folder, so it goes with its process. Anyone on the machine can list such names.
static inline struct sockaddr_un local_address(const char *purpose, const uint64_t name[2]) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "wick-%s-%016llx%016llx", purpose,
             (unsigned long long)name[0], (unsigned long long)name[1]);
    return address;
}

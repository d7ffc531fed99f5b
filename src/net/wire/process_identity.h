// Naming a process, so that a peer on the same machine can ask the kernel when it ends. Through a
// tunnel or a container's proxy, a client that was killed looks just like a link that was cut.
#pragma once

#include <sys/types.h>

typedef struct process_identity {
    char text[64]; // The kernel's boot and the process's start, or "" if they cannot be read.
} process_identity;

process_identity identity_of_process(pid_t id);
// A descriptor that becomes readable when the process ends, or -1 if it is not on this machine.
int process_watch(pid_t id, const char *identity);

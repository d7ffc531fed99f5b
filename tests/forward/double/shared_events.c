// Interprocess events. A handle is the path of a file that its maker keeps open.
#include "double.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static shared_event *map_event(int file) {
    void *mapped = mmap(NULL, sizeof(shared_event), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}

shared_event *shared_event_create(void) {
    const int file = memfd_create("event", MFD_CLOEXEC);
    shared_event *made = ftruncate(file, sizeof *made) ? NULL : map_event(file);
    if (!made) abort();
    snprintf(made->handle.reserved, sizeof made->handle, "/proc/%d/fd/%d", getpid(), file);
    return made;
}

shared_event *shared_event_open(const CUipcEventHandle *handle) {
    const int file = open(handle->reserved, O_RDWR | O_CLOEXEC);
    if (file < 0) return NULL;
    shared_event *found = map_event(file);
    close(file);
    return found;
}

CUresult shared_event_pass(const void *data) {
    const shared_record *own = data;
    if (own->event->passed < own->number) own->event->passed = own->number;
    return CUDA_SUCCESS;
}

CUresult shared_event_await(const void *data) {
    const shared_record *own = data;
    while (own->event->passed < own->number) nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    return CUDA_SUCCESS;
}

// NVML, which ignores CUDA_VISIBLE_DEVICES.
#include "double.h"

#include <stdio.h>

enum { SUCCESS, INVALID_ARGUMENT = 2 };

static const int boards[DEVICES] = {0, 1};

int nvmlInit_v2(void) {
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *out) {
    *out = DEVICES;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const int **out) {
    if (index >= DEVICES) return INVALID_ARGUMENT;
    *out = &boards[index];
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, const int **out) {
    unsigned index = 0;
    while (index < DEVICES && strcmp(uuid, board_uuids[index]) != 0) index++;
    return nvmlDeviceGetHandleByIndex_v2(index, out);
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, const int **out) {
    return nvmlDeviceGetHandleByIndex_v2(strtoul(strchr(bus, ':') + 1, NULL, 16) - FIRST_BUS, out);
}

int nvmlDeviceGetUUID(const int *board, char *out, unsigned size) {
    snprintf(out, size, "%s", board_uuids[*board]);
    return SUCCESS;
}

int nvmlDeviceGetName(const int *board, char *out, unsigned size) {
    snprintf(out, size, "%s", board_names[*board]);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(const int *board, unsigned long long total_free_used[3]) {
    total_free_used[0] = DEVICE_MEMORY;
    total_free_used[1] = board_free(*board);
    total_free_used[2] = DEVICE_MEMORY - total_free_used[1];
    return SUCCESS;
}

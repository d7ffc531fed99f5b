// NVML, which ignores CUDA_VISIBLE_DEVICES.
#include "double.h"

#include <stdio.h>

enum { SUCCESS, INVALID_ARGUMENT = 2, NOT_SUPPORTED };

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

int nvmlDeviceGetMemoryInfo_v2(const int *board, unsigned long long out[5]) {
    if ((unsigned)out[0] != (5 * sizeof *out | 2 << 24)) return INVALID_ARGUMENT;
    out[1] = DEVICE_MEMORY;
    out[2] = 1 << 20;
    out[4] = (size_t)(100 + *board) << 20;
    out[3] = out[1] - out[2] - out[4];
    return SUCCESS;
}

int nvmlSystemGetDriverVersion(char *out, unsigned size) {
    snprintf(out, size, "580.1.2");
    return SUCCESS;
}

int nvmlSystemGetCudaDriverVersion_v2(int *out) {
    return (int)cuDriverGetVersion(out);
}

int nvmlDeviceGetPciInfo_v3(const int *board, char out[68]) {
    snprintf(out + 36, 32, "00000000:%02X:00.0", FIRST_BUS + *board);
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(const int *board, int *major, int *minor) {
    *major = SM / 10;
    *minor = SM % 10;
    return SUCCESS;
}

int nvmlDeviceGetPowerUsage(const int *board, unsigned *milliwatts) {
    *milliwatts = 71250;
    return SUCCESS;
}

int nvmlDeviceGetFanSpeed(const int *board, unsigned *out) {
    return NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkState(const int *board, unsigned link, int *out) {
    return NOT_SUPPORTED;
}

#define GIVES(name, number)                                                                        \
    int name(const int *board, unsigned *out) {                                                    \
        *out = number;                                                                             \
        return SUCCESS;                                                                            \
    }
GIVES(nvmlDeviceGetCurrPcieLinkGeneration, 5)
GIVES(nvmlDeviceGetCurrPcieLinkWidth, 16)

// Finding the worker's GPUs, and starting CUDA.
#include "forward/host/internal.h"
#include "forward/host/logs.h"
#include "forward/host/parking.h"
#include "support/base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

// ---- Which GPUs. A guest's numbers count among those that the worker may use. ----

static const char *item_of(const char *list, uint64_t index, int *out_length) {
    for (; *list && index > 0; list++) index -= *list == ',';
    *out_length = (int)strcspn(list, ",");
    return *out_length > 0 && *list != '-' ? list : NULL;
}

int nvml_handle(const host *self, uint64_t index, void **out) {
    int (*const by_index)(unsigned, void **) =
        symbol_of(LIBRARY_NVML, "nvmlDeviceGetHandleByIndex_v2");
    int (*const by_name)(const char *, void **) =
        symbol_of(LIBRARY_NVML, "nvmlDeviceGetHandleByUUID");
    const int invalid = libraries[LIBRARY_NVML].invalid;
    if (!start_nvml() || !by_index || index >= MOST_GPUS) return invalid;
    if (!self->own_gpus) return by_index(index, out);
    int length;
    char name[128], *end;
    const char *item = item_of(self->own_gpus, index, &length);
    if (!item) return invalid;
    snprintf(name, sizeof name, "%.*s", length, item);
    const unsigned long number = strtoul(name, &end, 10);
    return !*end ? by_index(number, out) : by_name ? by_name(name, out) : invalid;
}

uint64_t number_of_gpu(const host *self, const void *handle) {
    void *each = NULL;
    for (uint64_t index = 0; nvml_handle(self, index, &each) == 0; index++)
        if (each == handle) return index + 1;
    return 0;
}

// Through NVML, since starting CUDA takes long, and fixes which GPUs it sees.
int host_count(host *self, request *asked) {
    if (!is_well_formed(asked)) return INVALID_VALUE;
    int count = 0;
    while (nvml_handle(self, count, &(void *){NULL}) == 0) count++;
    put_u32(&asked->answer, count ? count : -1);
    return 0;
}

// A guest uses the worker's GPU addresses as they are, so they must not collide with its own
// memory. Both are mapped from the top of the address space down. Reserving 16 TiB here first keeps
// the driver's far below the guest's.
static void reserve_high_addresses(void) {
    (void)!mmap(NULL, (size_t)16 << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
                0);
}

wick_status check_driver(host *self, text *answer) {
    reserve_high_addresses();
    self->own_gpus = getenv("CUDA_VISIBLE_DEVICES"); // The C library never frees a value.
    int version;
    TRY_IN(cuda_check(cuda_DriverGetVersion(&version), "cuDriverGetVersion"),
           "the worker has no GPU");
    if (version < FORWARDED_CUDA)
        return FAIL(
            WICK_UNSUPPORTED,
            "the worker's driver is for CUDA %d.%d, but wick exec runs programs for CUDA %d",
            version / 1000, version % 1000 / 10, FORWARDED_CUDA / 1000);
    if (self->own_gpus && !item_of(self->own_gpus, 0, &(int){0}))
        return FAIL(WICK_UNAVAILABLE, "the worker has no GPU in its CUDA_VISIBLE_DEVICES");
    put_u32(answer, version);
    return WICK_OK;
}

// As in CUDA, the list ends at the first item that names no GPU.
static void choose_gpus(const host *self, const char *wanted) {
    text chosen = {0};
    text_print(&chosen, "%s", self->own_gpus ? "" : wanted);
    int length;
    const char *item;
    for (size_t i = 0; self->own_gpus && (item = item_of(wanted, i, &length)); i++) {
        char *end;
        const unsigned long index = strtoul(item, &end, 10);
        const char *named =
            end > item ? NULL : memmem(self->own_gpus, strlen(self->own_gpus), item, length);
        if (end > item ? !(item = item_of(self->own_gpus, index, &length))
                       : !named || length < (int)sizeof "GPU-" || !strchr("GM", *item))
            break;
        text_print(&chosen, "%s%.*s", i ? "," : "", length, item);
    }
    setenv("CUDA_VISIBLE_DEVICES", chosen.failed ? "" : chosen.data, true);
    text_release(&chosen);
}

static bool is_on(const char *variable) {
    const char *value = getenv(variable);
    return value && strcmp(value, "0") != 0;
}

void put_attributes(text *out, int device) {
    for (int which = 0, value; which < DEVICE_ATTRIBUTES; which++)
        put_u32(out, cuda_DeviceGetAttribute(&value, which, device) == CUDA_SUCCESS ? value
                                                                                    : NO_ATTRIBUTE);
}

int host_start(host *self, request *asked) {
    const bool has_list = get_u8(&asked->in);
    const char *wanted = get_string(&asked->in);
    asked->in.failed |= self->gpu_count > 0;
    if (!is_well_formed(asked)) return INVALID_VALUE;
    if (clients_take_seat(self->session->clients, self->session->record) != WICK_OK) {
        fprintf(stderr, "wick: %s\n", wick_error_message());
        return DEVICE_UNAVAILABLE;
    }
    if (has_list) choose_gpus(self, wanted);
    logs_start();
    int count = 0;
    CUresult status = cuda_Init(0);
    if (status == CUDA_SUCCESS) status = cuda_DeviceGetCount(&count);
    if (status != CUDA_SUCCESS || count <= 0) return status ? (int)status : NO_DEVICE;
    self->gpu_count = (int)min_i64(count, MOST_GPUS);
    put_u8(&asked->answer, is_on("CUDA_FORCE_PTX_JIT") || is_on("CUDA_FORCE_JIT"));
    put_u32(&asked->answer, self->gpu_count);
    for (int device = 0; device < self->gpu_count; device++) put_attributes(&asked->answer, device);
    // Another stream's capture must not make this thread's own calls illegal.
    cuda_ThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    return 0;
}

int enter_device(host *self, int device) {
    if (device == self->current) return 0;
    gpu_timer *gpu = &self->gpus[device];
    if (!gpu->context) {
        const int status = open_gpu(self, device);
        if (status) return status;
        gpu_timer_initialise(gpu, self->memory.table.gpus[device].share.context, device);
    }
    const CUresult status = cuda_CtxSetCurrent(gpu->context);
    if (status == CUDA_SUCCESS) self->current = device;
    return status;
}

// A new context takes memory, so making one is work too.
int enter_request(host *self, bool is_work) {
    const int device = self->served.device;
    const int status = is_work || !self->gpus[device].context ? bring_back(self) : 0;
    return status ? status : enter_device(self, device);
}

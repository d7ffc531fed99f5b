// CUPTI's activity records, of kernels alone. Each gets a buffer to itself, as soon as it is whole.
#include "double.h"

#include <cupti.h>
#include <pthread.h>
#include <stdatomic.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUpti_BuffersCallbackRequestFunc lend;
static CUpti_BuffersCallbackCompleteFunc take;
static CUpti_TimestampCallbackFunc read_clock;
static atomic_bool is_on[CUPTI_ACTIVITY_KIND_COUNT];
static _Thread_local uint64_t external_id;

static void deliver(const void *record, size_t size) {
    uint8_t *buffer;
    size_t room, most_records;
    pthread_mutex_lock(&lock);
    lend(&buffer, &room, &most_records);
    memcpy(buffer, record, size);
    take(NULL, 0, buffer, room, size);
    pthread_mutex_unlock(&lock);
}

static CUresult note_start(const void *data) {
    (*(CUpti_ActivityKernel10 *const *)data)->start = read_clock();
    return CUDA_SUCCESS;
}

static CUresult note_end(const void *data) {
    CUpti_ActivityKernel10 *record = *(CUpti_ActivityKernel10 *const *)data;
    record->end = read_clock();
    deliver(record, sizeof *record);
    return CUDA_SUCCESS;
}

void *trace_launch(const CUlaunchConfig *shape, const char *name) {
    static atomic_uint calls = 1000000;
    if (!is_on[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]) return NULL;
    CUpti_ActivityKernel10 *record = zeroed(sizeof *record);
    *record = (CUpti_ActivityKernel10){.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                       .streamId = 7 + stream_number(shape->hStream),
                                       .gridX = (int)shape->gridDimX,
                                       .gridY = 1,
                                       .gridZ = 1,
                                       .blockX = (int)shape->blockDimX,
                                       .blockY = 1,
                                       .blockZ = 1,
                                       .correlationId = ++calls,
                                       .name = name};
    const CUpti_ActivityExternalCorrelation link = {CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
                                                    CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0,
                                                    external_id, record->correlationId, 0};
    if (external_id && is_on[link.kind] && is_on[CUPTI_ACTIVITY_KIND_DRIVER])
        deliver(&link, sizeof link);
    submit(shape->hStream, note_start, &record, sizeof(void *));
    return record;
}

CUresult trace_end(CUstream stream, void *traced) {
    return traced ? submit(stream, note_end, &traced, sizeof traced) : CUDA_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc lender,
                                           CUpti_BuffersCallbackCompleteFunc taker) {
    lend = lender;
    take = taker;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
    read_clock = clock;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    if (getenv("DOUBLE_NO_TRACING")) return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;
    is_on[kind] = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    is_on[kind] = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId callback, uint8_t is_wanted) {
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind stack,
                                                   uint64_t id) {
    external_id = id;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind stack,
                                                  uint64_t *out) {
    external_id = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
    if (*record) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)buffer;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult status, const char **out) {
    *out = status == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES ? "it lacks the privileges" : "an error";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t *out) {
    *out = CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

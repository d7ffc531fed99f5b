#include "forward/host/activity.h"

#include "forward/activity.h"
#include "forward/host/internal.h"
#include "support/base/clock.h"
#include "support/base/numbers.h"
#include "support/base/table.h"

#include <stdlib.h>

enum { BUFFER_BYTES = 1 << 20, MOST_KEPT_BYTES = 256 << 20, ANSWER_BYTES = 4 << 20 };

static struct cupti_functions {
    int (*ActivityRegisterCallbacks)(void *lend, void *take);
    int (*ActivityRegisterTimestampCallback)(void *clock);
    int (*ActivityEnable)(int kind);
    int (*ActivityDisable)(int kind);
    int (*ActivityEnableDriverApi)(uint32_t callback, uint8_t is_on);
    int (*ActivityPushExternalCorrelationId)(int stack, uint64_t id);
    int (*ActivityPopExternalCorrelationId)(int stack, uint64_t *out);
    int (*ActivityFlushAll)(uint32_t flags);
    int (*ActivityGetNextRecord)(uint8_t *buffer, size_t used, uint8_t **record);
    int (*GetResultString)(int status, const char **out);
} cupti;

static uint64_t kinds;          // Of the GPU's work: a bit for each that is on.
static uint64_t request_number; // As the guest counts them.
static bool has_pushed;

// CUPTI gives back its buffers on any thread.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct collected {
    text records; // Each is its size, its bytes and its name.
    size_t sent;
    uint32_t dropped;
    external_record *causes;
    size_t cause_count;
} collected;

void activity_begin_request(void) {
    request_number++;
    has_pushed = kinds && cupti.ActivityPushExternalCorrelationId(OWN_STACK, request_number) == 0;
}

void activity_end_request(void) {
    if (has_pushed) cupti.ActivityPopExternalCorrelationId(OWN_STACK, &(uint64_t){0});
}

// ---- Collecting ----

static uint64_t read_clock(void) {
    return now_nanoseconds();
}

static void lend_buffer(uint8_t **out, size_t *out_size, size_t *out_most_records) {
    *out = malloc(BUFFER_BYTES);
    *out_size = BUFFER_BYTES;
    *out_most_records = 0;
}

static uint32_t number_at(const void *record, size_t place) {
    uint32_t number;
    memcpy(&number, (const char *)record + place, sizeof number);
    return number;
}

static void keep(const uint8_t *record, size_t size) {
    const uint32_t kind = number_at(record, 0);
    if (kind != ACTIVITY_EXTERNAL && !correlation_place(kind)) return;
    if (collected.records.length + collected.cause_count * sizeof(external_record) >
        MOST_KEPT_BYTES) {
        collected.dropped += kind != ACTIVITY_EXTERNAL;
    } else if (kind == ACTIVITY_EXTERNAL) {
        TABLE_APPEND(collected.causes, collected.cause_count, record);
    } else {
        const char *name = NULL;
        if (is_kernel_record(kind)) memcpy(&name, record + KERNEL_NAME, sizeof name);
        size = min_i64((int64_t)size, MOST_RECORD_BYTES);
        put_u32(&collected.records, size);
        put_bytes(&collected.records, record, size);
        put_string(&collected.records, name ? name : "");
    }
}

// A record does not tell its size, which depends on CUPTI's version. It ends where the next begins.
static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    (void)context;
    (void)stream;
    (void)size;
    pthread_mutex_lock(&lock);
    uint8_t *record = NULL;
    for (bool exists = cupti.ActivityGetNextRecord(buffer, used, &record) == 0; exists;) {
        const uint8_t *own = record;
        exists = cupti.ActivityGetNextRecord(buffer, used, &record) == 0;
        keep(own, (exists ? record : buffer + used) - own);
    }
    pthread_mutex_unlock(&lock);
    free(buffer);
}

// ---- Switching ----

static int start_cupti(void) {
    if (cupti.ActivityEnable) return 0;
    struct cupti_functions found;
#define BIND(name) (found.name = find_function(LIBRARY_CUPTI, "cupti" #name))
    const bool has_all =
        BIND(ActivityRegisterCallbacks) && BIND(ActivityRegisterTimestampCallback) &&
        BIND(ActivityEnable) && BIND(ActivityDisable) && BIND(ActivityEnableDriverApi) &&
        BIND(ActivityPushExternalCorrelationId) && BIND(ActivityPopExternalCorrelationId) &&
        BIND(ActivityFlushAll) && BIND(ActivityGetNextRecord) && BIND(GetResultString);
#undef BIND
    if (!has_all) return libraries[LIBRARY_CUPTI].unsupported;
    cupti.GetResultString = found.GetResultString;
    int status = found.ActivityRegisterTimestampCallback(read_clock);
    if (!status) status = found.ActivityRegisterCallbacks(lend_buffer, take_buffer);
    if (!status) cupti = found;
    return status;
}

// CUPTI ties a call to an external id only while it records calls. The watcher's polls would be
// most of those records.
static int switch_calls(bool is_on) {
    int (*const change)(int kind) = is_on ? cupti.ActivityEnable : cupti.ActivityDisable;
    int status = change(ACTIVITY_RUNTIME);
    if (!status) status = change(ACTIVITY_DRIVER);
    if (!status) status = change(ACTIVITY_EXTERNAL);
    if (!status && is_on) cupti.ActivityEnableDriverApi(EVENT_QUERY_CALLBACK, false);
    return status;
}

static int switch_kind(uint32_t kind, bool is_on) {
    const uint64_t bit = (uint64_t)1 << kind, wanted = is_on ? kinds | bit : kinds & ~bit;
    int status = start_cupti();
    if (!status && !kinds != !wanted) status = switch_calls(wanted != 0);
    if (!status) status = (is_on ? cupti.ActivityEnable : cupti.ActivityDisable)((int)kind);
    if (!status) kinds = wanted;
    return status;
}

int host_trace(host *self, request *asked) {
    (void)self;
    const uint64_t number = get_u64(&asked->in);
    const uint32_t kind = get_u8(&asked->in);
    const bool is_on = get_u8(&asked->in);
    asked->in.failed |= !correlation_place(kind);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    request_number = number;
    const int status = switch_kind(kind, is_on);
    const char *reason = status ? "it lacks CUPTI, which comes with PyTorch's wheel" : "";
    if (status && cupti.GetResultString) cupti.GetResultString(status, &reason);
    put_u32(&asked->answer, status);
    put_string(&asked->answer, reason ? reason : "");
    return 0;
}

// ---- Sending ----

static int by_correlation(const void *left, const void *right) {
    const uint32_t a = ((const external_record *)left)->correlation,
                   b = ((const external_record *)right)->correlation;
    return (a > b) - (a < b);
}

static void put_with_cause(text *out, decoder *in) {
    const char *first = in->at;
    const char *record = take_bytes(in, get_u32(in));
    get_string(in);
    const external_record wanted = {.correlation =
                                        number_at(record, correlation_place(number_at(record, 0)))};
    const external_record *cause = collected.cause_count
                                       ? bsearch(&wanted, collected.causes, collected.cause_count,
                                                 sizeof wanted, by_correlation)
                                       : NULL;
    put_u64(out, cause ? cause->id : 0);
    put_bytes(out, first, in->at - first);
}

// With the lock held. Work that is still running will need its cause later.
static void put_records(text *out) {
    if (collected.cause_count)
        qsort(collected.causes, collected.cause_count, sizeof(external_record), by_correlation);
    text *all = &collected.records;
    decoder in = {all->data + collected.sent, all->failed ? 0 : all->length - collected.sent,
                  false};
    text part = {0};
    while (in.left > 0 && part.length < ANSWER_BYTES) put_with_cause(&part, &in);
    put_u8(out, in.left > 0);
    put_u32(out, collected.dropped);
    put_bytes(out, part.data, part.length);
    out->failed |= part.failed;
    text_release(&part);
    collected.dropped = 0;
    collected.sent = in.left ? all->length - in.left : 0;
    if (!in.left) text_release(all);
    if (in.left || kinds) return;
    free(collected.causes);
    collected = (struct collected){0};
}

int host_records(host *self, request *asked) {
    (void)self;
    const uint32_t flags = get_u32(&asked->in);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    if (cupti.ActivityFlushAll && !collected.sent) cupti.ActivityFlushAll(flags);
    pthread_mutex_lock(&lock);
    const bool has_failed = collected.records.failed;
    put_records(&asked->answer);
    pthread_mutex_unlock(&lock);
    return has_failed ? OUT_OF_MEMORY : 0;
}

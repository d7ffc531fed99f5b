#include "forward/guest/activity.h"

#include "forward/guest/activity_buffers.h"
#include "forward/guest/activity_clock.h"
#include "forward/guest/calls.h"
#include "forward/guest/refusals.h"
#include "forward/guest/stats.h"
#include "support/base/escape.h"
#include "support/base/numbers.h"
#include "support/base/table.h"

#include <search.h>
#include <stdlib.h>

enum { STACKS = 6, STATUS_TEXTS = 64 };

#define INVALID_PARAMETER (libraries[LIBRARY_CUPTI].invalid)

atomic_bool activity_is_on;

static pthread_mutex_t switching = PTHREAD_MUTEX_INITIALIZER; // Held while asking the worker.
static atomic_uint_least64_t kinds;                           // A bit for each that is on.

static bool is_wanted(uint32_t kind) {
    return kinds >> kind & 1;
}

// ---- The program's calls ----

typedef struct named_call {
    const char *name;
    uint32_t kind, callback;
    atomic_bool is_muted;
} named_call;

static named_call named_calls[CALL_COUNT] = {
#define CALLBACK(kind, name, version, id)                                                          \
    [CALL_##name] = {#name #version, ACTIVITY_##kind, id, false},
#include "forward/callbacks.def"
};

static _Thread_local struct {
    uint64_t start;
    uint32_t correlation;
    bool has_requests;
} call;

static _Thread_local struct stack {
    size_t depth;
    uint64_t *ids;
} stacks[STACKS];

// The requests that calls have made, in order.
static pthread_mutex_t noting = PTHREAD_MUTEX_INITIALIZER;
static struct cause {
    uint64_t request;
    uint32_t correlation;
} * causes;
static size_t cause_count;

int activity_push(int stack, uint64_t id) {
    if (stack < 0 || stack >= STACKS) return INVALID_PARAMETER;
    struct stack *own = &stacks[stack];
    return TABLE_APPEND(own->ids, own->depth, &id) ? 0 : libraries[LIBRARY_CUPTI].failed;
}

int activity_pop(int stack, uint64_t *out) {
    if (stack < 0 || stack >= STACKS) return INVALID_PARAMETER;
    struct stack *own = &stacks[stack];
    if (!own->depth) return ACTIVITY_STACK_EMPTY;
    own->depth--;
    if (out) *out = own->ids[own->depth];
    if (own->depth) return 0;
    free(own->ids);
    own->ids = NULL;
    return 0;
}

void activity_begin_call(void) {
    static atomic_uint taken;
    call.start = activity_now();
    call.correlation = ++taken;
    call.has_requests = false;
}

void activity_note_request(uint64_t number) {
    if (!call.correlation) return;
    call.has_requests = true;
    pthread_mutex_lock(&noting);
    TABLE_APPEND(causes, cause_count, (&(struct cause){number, call.correlation}));
    pthread_mutex_unlock(&noting);
}

// Natively, a library's work shows as the launches that it makes.
static const named_call *shown_as(call_id id) {
    const call_traits *traits = &call_table[id];
    const bool is_work = traits->mode == RUNS || traits->mode == TRIES ||
                         id == CALL_cudnnBackendExecute || id == CALL_cufftXtExec ||
                         id == CALL_ncclGroupEnd;
    const bool is_launch = id == CALL___cudaLaunchKernel ||
                           (traits->library > LIBRARY_CUDART && is_work && call.has_requests);
    return &named_calls[is_launch ? CALL_cudaLaunchKernel : id];
}

void activity_end_call(call_id id, int status) {
    const uint32_t correlation = call.correlation;
    const named_call *shown = shown_as(id);
    const bool is_shown = shown->name && is_wanted(shown->kind) && !shown->is_muted;
    call.correlation = 0;
    if (!correlation || !(is_shown || call.has_requests)) return;
    const uint64_t end = activity_now();
    for (uint32_t i = 0; i < STACKS && is_wanted(ACTIVITY_EXTERNAL); i++)
        if (stacks[i].depth)
            buffers_add(&(external_record){ACTIVITY_EXTERNAL, i, stacks[i].ids[stacks[i].depth - 1],
                                           correlation, 0});
    if (is_shown)
        buffers_add(&(call_record){shown->kind, shown->callback, call.start, end, getpid(),
                                   (uint32_t)pthread_self(), correlation, status});
}

static named_call *find_call(uint32_t kind, uint32_t callback) {
    for (named_call *each = named_calls; each < named_calls + CALL_COUNT; each++)
        if (each->name && each->kind == kind && each->callback == callback) return each;
    return NULL;
}

int activity_switch_call(uint32_t kind, uint32_t callback, bool is_on) {
    named_call *found = find_call(kind, callback);
    if (found) found->is_muted = !is_on;
    return 0;
}

int activity_call_name(int domain, uint32_t callback, const char **out) {
    const named_call *found =
        find_call(domain == RUNTIME_DOMAIN ? ACTIVITY_RUNTIME : ACTIVITY_DRIVER, callback);
    if (!found || !out || (domain != RUNTIME_DOMAIN && domain != DRIVER_DOMAIN))
        return INVALID_PARAMETER;
    *out = found->name;
    return 0;
}

// ---- Switching ----

static int read_outcome(void *out, decoder in) {
    const int status = *(int *)out = (int)get_u32(&in);
    text shown = {0};
    add_shown(&shown, get_string(&in));
    if (status)
        SAY("the worker cannot trace its GPU, so the profile has only the CPU: %s",
            shown.data ? shown.data : "");
    text_release(&shown);
    return 0;
}

static int tell_worker(uint32_t kind, bool is_on) {
    int outcome = 0;
    PASS(status_in(LIBRARY_CUPTI, guest_start()));
    text *out = begin_question(FORWARD_TRACE, 0);
    put_u64(out, latest_own_request());
    PUT_EACH(uint8_t, out, kind, is_on);
    PASS(status_in(LIBRARY_CUPTI, ask_question(read_outcome, &outcome)));
    return outcome;
}

int activity_subscribe(void **out) {
    if (!out) return INVALID_PARAMETER;
    pthread_mutex_lock(&switching);
    int status = is_wanted(ACTIVITY_KERNEL) ? 0 : tell_worker(ACTIVITY_KERNEL, true);
    if (!status && !is_wanted(ACTIVITY_KERNEL)) status = tell_worker(ACTIVITY_KERNEL, false);
    pthread_mutex_unlock(&switching);
    if (!status) *out = (void *)&kinds;
    return status;
}

// PyTorch asks to hear of new contexts, and needs no answer.
int activity_want_callback(uint32_t is_on, int domain) {
    if (!is_on || domain == RESOURCE_DOMAIN) return 0;
    return status_in(LIBRARY_CUPTI, REFUSE("CUPTI's callbacks"));
}

static int switch_kind(uint32_t kind, bool is_on) {
    if (is_wanted(kind) == is_on) return 0;
    if (correlation_place(kind)) PASS(tell_worker(kind, is_on));
    if (is_on && !kinds) PASS(status_in(LIBRARY_CUPTI, guest_start()));
    if (is_on && !kinds) PASS(status_in(LIBRARY_CUPTI, align_clocks()));
    kinds ^= (uint64_t)1 << kind;
    activity_is_on = kinds != 0;
    if (is_on) stats_are_on = true;
    return 0;
}

int activity_switch(int kind, bool is_on) {
    // CUPTI's own overhead is the worker's, and holds the program up no more than any other work.
    if (kind == ACTIVITY_OVERHEAD) return 0;
    const bool is_of_calls =
        kind == ACTIVITY_RUNTIME || kind == ACTIVITY_DRIVER || kind == ACTIVITY_EXTERNAL;
    if (!is_of_calls && !correlation_place(kind))
        return is_on ? status_in(LIBRARY_CUPTI, REFUSE("CUPTI's records other than of calls, "
                                                       "kernels, copies and fills"))
                     : 0;
    pthread_mutex_lock(&switching);
    const int status = switch_kind(kind, is_on);
    pthread_mutex_unlock(&switching);
    return status;
}

int activity_status_text(int status, const char **out) {
    static char texts[STATUS_TEXTS][sizeof "status 63 of the worker's CUPTI"];
    if (!out) return INVALID_PARAMETER;
    *out = "an unknown status of the worker's CUPTI";
    if (status < 0 || status >= STATUS_TEXTS) return 0;
    pthread_mutex_lock(&noting);
    if (!*texts[status])
        snprintf(texts[status], sizeof *texts, "status %d of the worker's CUPTI", status);
    pthread_mutex_unlock(&noting);
    *out = texts[status];
    return 0;
}

// ---- The GPU's records ----

static int by_request(const void *wanted, const void *item) {
    const uint64_t a = *(const uint64_t *)wanted, b = ((const struct cause *)item)->request;
    return (a > b) - (a < b);
}

static uint32_t correlation_of(uint64_t request) {
    pthread_mutex_lock(&noting);
    const struct cause *found =
        cause_count ? bsearch(&request, causes, cause_count, sizeof *causes, by_request) : NULL;
    const uint32_t correlation = found ? found->correlation : 0;
    pthread_mutex_unlock(&noting);
    return correlation;
}

static int by_letters(const void *a, const void *b) {
    return strcmp(a, b);
}

// A profiler may keep a kernel's name for as long as it likes.
static const char *lasting_name(const char *name) {
    static void *names;
    char **found = tfind(name, &names, by_letters), *copy = found ? NULL : strdup(name);
    if (copy) found = tsearch(copy, &names, by_letters);
    return found ? *found : "";
}

static void move_time(char *place) {
    uint64_t time;
    memcpy(&time, place, sizeof time);
    if (time && !(time >> 60)) time = from_workers_clock((int64_t)time); // 0 is for none.
    memcpy(place, &time, sizeof time);
}

static void add_record(decoder *in) {
    static const size_t blanks[] = {KERNEL_COMPLETED, KERNEL_QUEUED, KERNEL_SUBMITTED,
                                    KERNEL_POLICY};
    char record[MOST_RECORD_BYTES] = "";
    const uint32_t correlation = correlation_of(get_u64(in)), size = get_u32(in);
    if (fail_if(in, size > sizeof record)) return;
    get_bytes(in, record, size);
    const char *name = lasting_name(get_string(in));
    const uint32_t kind = get_u32(&(decoder){record, sizeof record, false});
    if (fail_if(in, !correlation_place(kind))) return;
    memcpy(record + correlation_place(kind), &correlation, sizeof correlation);
    move_time(record + RECORD_START);
    move_time(record + RECORD_END);
    if (is_kernel_record(kind)) {
        for (size_t i = 0; i < COUNT_OF(blanks); i++) memset(record + blanks[i], 0, sizeof(word));
        memcpy(record + KERNEL_NAME, &name, sizeof name);
    }
    buffers_add(record);
}

static int keep_answer(void *out, decoder in) {
    put_bytes(out, in.at, in.left);
    return 0;
}

// The profiler's own functions are called only once the connection is free again.
static int fetch_records(uint32_t flags, bool *out_has_more) {
    text answer = {0};
    put_u32(begin_question(FORWARD_RECORDS, 0), flags);
    const int status = ask_question(keep_answer, &answer);
    decoder in = {answer.data, answer.length, false};
    *out_has_more = get_u8(&in);
    const uint32_t dropped = get_u32(&in);
    if (dropped) SAY("the profile lacks %u records, for which the worker had no room", dropped);
    buffers_count_dropped(dropped);
    while (in.left > 0 && !in.failed) add_record(&in);
    text_release(&answer);
    return status ? status : in.failed ? UNKNOWN_ERROR : 0;
}

int activity_flush(uint32_t flags) {
    pthread_mutex_lock(&switching);
    int status = guest_start();
    if (!status) status = align_clocks();
    for (bool has_more = true; has_more && !status;) status = fetch_records(flags, &has_more);
    buffers_flush();
    pthread_mutex_lock(&noting);
    if (!kinds) {
        free(causes);
        causes = NULL;
        cause_count = 0;
    }
    pthread_mutex_unlock(&noting);
    pthread_mutex_unlock(&switching);
    return status_in(LIBRARY_CUPTI, status);
}

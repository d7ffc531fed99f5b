#include "forward/guest/connection.h"

#include "forward/guest/activity.h"
#include "forward/guest/communicators.h"
#include "forward/guest/copies.h"
#include "forward/guest/devices.h"
#include "forward/guest/environment.h"
#include "forward/guest/logs.h"
#include "forward/guest/refusals.h"
#include "forward/guest/stats.h"
#include "forward/guest/streams.h"
#include "forward/guest/tracing.h"
#include "forward/settings.h"
#include "net/session/client_profile.h"
#include "net/wire/sentinel.h"
#include "support/base/clock.h"
#include "support/base/escape.h"
#include "support/base/io.h"

#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

enum { UNTRIED = -1 };

pthread_mutex_t guest_lock = PTHREAD_MUTEX_INITIALIZER;
bool every_call_waits;

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static atomic_int connected = UNTRIED, started = UNTRIED, fault; // Statuses of CUDA's.
static char *address;
static channel *line;
static int driver_version_there;
static atomic_uint_least64_t requests; // Written only by the holder of the channel's queue.

// This thread's latest request, and where it starts in the queue.
static _Thread_local struct latest {
    const text *queue;
    size_t start;
    uint64_t number;
} latest;

// ---- Failures ----

void note_fault(int status) {
    if (is_sticky(status)) atomic_compare_exchange_strong(&fault, &(int){0}, status);
}

static int lose_worker(void) {
    const int before = atomic_exchange(&fault, DEVICE_UNAVAILABLE);
    if (before != DEVICE_UNAVAILABLE && started != UNLOADING) SAY("%s", wick_error_message());
    return DEVICE_UNAVAILABLE;
}

static int check(wick_status status) {
    if (status == WICK_OK) return 0;
    return channel_is_sound(line) ? OUT_OF_MEMORY : lose_worker();
}

// A kernel's fault is left for the program to report, as it would be natively.
static int read_statuses(decoder *in, text *out_log) {
    const int status = (int)get_u32(in), earlier = (int)get_u32(in);
    const char *cause = get_string(in);
    const uint32_t log_size = get_count(in);
    if (log_size) text_append(out_log, take_bytes(in, log_size), log_size);
    note_fault(status);
    note_fault(earlier);
    if (earlier && !fault) {
        text shown = {0};
        add_shown(&shown, cause);
        SAY("an earlier call failed on the worker: %s. CUDA_LAUNCH_BLOCKING=1 shows where",
            shown.data ? shown.data : "");
        text_release(&shown);
    }
    return status ? status : earlier;
}

// ---- Requests ----

static text *begin(int kind, int device, bool waits) {
    text *queue = channel_begin(line, kind, waits ? FRAME_WANTS_REPLY : 0);
    latest = (struct latest){queue, queue->length,
                             atomic_load_explicit(&requests, memory_order_relaxed) + 1};
    atomic_store_explicit(&requests, latest.number, memory_order_relaxed);
    if (activity_is_on) activity_note_request(latest.number);
    put_u8(queue, device);
    return queue;
}

static void count_bytes(size_t bulk_size) {
    stats_add_bytes(latest.queue->length - latest.start + bulk_size);
}

static wick_status end(const void *bulk, size_t size, uint32_t *out_sequence) {
    count_bytes(size);
    return channel_end(line, bulk, size, out_sequence);
}

static int end_and_wait(const void *bulk, size_t size, answer_reader *reader, void *context) {
    uint32_t sequence;
    frame reply;
    const int64_t since = now_nanoseconds();
    PASS(check(end(bulk, size, &sequence)));
    PASS(check(channel_await(line, sequence, &reply)));
    decoder *in = &reply.body;
    text log = {0};
    int status = read_statuses(in, &log);
    if (in->failed || reply.header.kind != FORWARD_ANSWER)
        channel_close(line, "an answer is malformed");
    else if (!status && reader)
        status = reader(context, *in);
    stats_add_bytes(in->left);
    stats_add_wait(now_nanoseconds() - since);
    channel_finish(line);
    log_pass_on((decoder){log.data, log.length, false});
    text_release(&log);
    PASS(check(channel_status(line)));
    return status;
}

text *begin_message(int kind, int device) {
    return begin(kind, device, every_call_waits);
}

int send_message(const void *bulk, size_t size) {
    return every_call_waits ? end_and_wait(bulk, size, NULL, NULL) : check(end(bulk, size, NULL));
}

int send_detached(const void *bulk, size_t size) {
    if (every_call_waits) return send_message(bulk, size);
    count_bytes(size);
    return check(channel_end_detached(line, bulk, size));
}

int await_uploads(void) {
    return connected == 0 ? check(channel_await_detached(line)) : 0;
}

text *begin_question(int kind, int device) {
    return begin(kind, device, true);
}

int ask_question(answer_reader *reader, void *context) {
    return end_and_wait(NULL, 0, reader, context);
}

static int read_bytes(void *context, decoder fields) {
    const struct iovec *to = context;
    get_bytes(&fields, to->iov_base, to->iov_len);
    return 0;
}

int ask_for(void *out, size_t size) {
    return ask_question(read_bytes, &(struct iovec){out, size});
}

int poll_worker(void) {
    PASS(check(channel_poll(line)));
    return fault;
}

int read_workers_clock(clock_sample *out) {
    return check(worker_read_clock(line, out));
}

uint64_t latest_own_request(void) {
    return latest.number;
}

uint64_t latest_request(void) {
    return requests;
}

uint64_t take_ticket(void) {
    static atomic_uint_least64_t taken;
    return ++taken;
}

// ---- Opening ----

static bool receive_output(frame *arrived, const void *bulk) {
    const int descriptor = get_u8(&arrived->body) == STDOUT_FILENO ? STDOUT_FILENO : STDERR_FILENO;
    write_all(descriptor, bulk, arrived->header.bulk_size);
    return is_fully_read(&arrived->body);
}

static bool receive_push(frame *arrived, const void *bulk) {
    switch (arrived->header.kind) {
    case FORWARD_DATA: return receive_data(arrived, bulk);
    case FORWARD_PASSED: return receive_passed(&arrived->body);
    case FORWARD_OUTPUT: return receive_output(arrived, bulk);
    case FORWARD_STATE: return receive_communicator_state(&arrived->body);
    default: return false;
    }
}

static void report_link(bool is_lost, const char *words) {
    (void)is_lost;
    SAY("%s", words);
}

static int open_connection(void) {
    static const push_handler handler = {receive_push, has_pending_downloads};
    channel_set_reporter(report_link);
    const wick_status status =
        address ? reach_host(address, &line, &driver_version_there)
                : FAIL(WICK_INVALID, "this library is for programs that 'wick exec' has started");
    if (status != WICK_OK) {
        SAY("%s", wick_error_message());
        return DEVICE_UNAVAILABLE;
    }
    channel_handle_pushes(line, &handler);
    return 0;
}

static int start_cuda(void) {
    const char *wanted = getenv("CUDA_LAUNCH_BLOCKING");
    every_call_waits = wanted && strcmp(wanted, "1") == 0;
    PASS(share_environment());
    PASS(start_devices());
    tracing_start(line);
    return 0;
}

static int do_once(atomic_int *outcome, int (*step)(void)) {
    pthread_mutex_lock(&opening);
    if (*outcome == UNTRIED) *outcome = step();
    pthread_mutex_unlock(&opening);
    return *outcome;
}

int guest_connect(void) {
    const int outcome = connected;
    return outcome == UNTRIED ? do_once(&connected, open_connection) : outcome;
}

int guest_start(void) {
    const int outcome = started;
    if (outcome != UNTRIED) return outcome;
    PASS(guest_connect());
    return do_once(&started, start_cuda);
}

int guest_enter(void) {
    PASS(guest_start());
    return fault;
}

const char *worker_address(void) {
    return address;
}

int worker_driver_version(void) {
    return guest_connect() == 0 ? driver_version_there : 0;
}

// ---- The process's life ----

static void lock_tables(void) {
    pthread_mutex_lock(&guest_lock);
}

static void unlock_tables(void) {
    pthread_mutex_unlock(&guest_lock);
}

// As natively, a child may use CUDA only if its parent had not started it.
static void begin_child(void) {
    unlock_tables();
    pthread_mutex_init(&opening, NULL);
    connected = started = started == UNTRIED ? UNTRIED : NOT_INITIALIZED;
    fault = 0;
    stats_forget();
    refusals_forget();
}

// The program may change its environment before its first call.
__attribute__((constructor)) static void begin_process(void) {
    const char *named = getenv(SETTING_WORKER);
    address = named ? strdup(named) : NULL;
    const char *program = getenv(SETTING_PROGRAM);
    if (program) sentinel_set_program(program);
    pthread_atfork(lock_tables, unlock_tables, begin_child);
}

static void end_session(void) {
    started = connected = UNLOADING;
    stats_report();
    tracing_finish();
    channel_close(line, "");
}

// This comes after the destructors of everything that uses CUDA. Other threads may still be
// running.
__attribute__((destructor)) static void end_process(void) {
    if (connected == 0) end_session();
    refusals_report();
}

#include "forward/guest/nccl.h"

#include "forward/guest/calls.h"
#include "forward/guest/communicators.h"
#include "forward/guest/devices.h"
#include "forward/settings.h"
#include "support/base/escape.h"
#include "support/base/numbers.h"
#include "support/base/words.h"

#include <fnmatch.h>
#include <stdlib.h>

// ---- Starting ----

static abort_key key;

// These name the files, plug-ins and networks of the machine on which they were set.
static bool is_of_this_machine(const char *setting) {
    static const char *const patterns[] = {
        "*_FILE",     "*_PATH",       "*_PLUGIN*",     "NCCL_SOCKET_FAMILY", "*_IFNAME",
        "NCCL_OOB_*", "NCCL_COMM_ID", "NCCL_RAS_ADDR", "NCCL_IB_HCA",        "NCCL_HOSTID",
    };
    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(setting, "="), setting);
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0) return true;
    return false;
}

// Two workers count as two machines even if they share one, or NCCL would refuse them one GPU.
static void put_settings(text *out) {
    for (char **each = environ; *each; each++)
        if (starts_with(*each, "NCCL_") && strchr(*each, '=') && !is_of_this_machine(*each))
            put_string(out, *each);
    if (!setting_number(SETTING_NETWORK)) put_string(out, "NCCL_SOCKET_IFNAME==lo");
    if (getenv(SETTING_WORKERS)) {
        put_bytes(out, "NCCL_HOSTID=", strlen("NCCL_HOSTID="));
        put_string(out, worker_address());
    }
}

static int send_settings(void) {
    PASS(guest_start());
    put_settings(begin_question(FORWARD_NCCL_START, 0));
    return ask_for(&key, sizeof key);
}

int nccl_start(void) {
    static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
    static bool has_started;
    pthread_mutex_lock(&starting);
    const int status = has_started ? guest_start() : send_settings();
    has_started |= status == 0;
    pthread_mutex_unlock(&starting);
    return status_in(LIBRARY_NCCL, status);
}

int nccl_unique_id(void *out) {
    PASS(nccl_start());
    return inner_unique_id(out);
}

// It goes by a session of its own. If that fails, the abort that follows in order may still do.
void nccl_abort_past_the_queue(uint64_t ticket) {
    channel *line;
    if (reach_host(worker_address(), &line, &(int){0}) != WICK_OK) return;
    text *out = channel_begin(line, FORWARD_ABORT, FRAME_WANTS_REPLY);
    put_u8(out, 0);
    put_bytes(out, &key, sizeof key);
    put_u64(out, ticket);
    uint32_t sequence;
    if (channel_end(line, NULL, 0, &sequence) == WICK_OK &&
        channel_await(line, sequence, &(frame){0}) == WICK_OK)
        channel_finish(line);
    channel_destroy(line);
}

// ---- Errors ----

static const char *_Atomic last_error_words = "";

const char *nccl_last_error(void) {
    return last_error_words;
}

// Another thread may still be reading the words before, so they are never freed.
void nccl_note_error(const char *words) {
    text shown = {0};
    add_shown(&shown, words);
    if (shown.data && strcmp(shown.data, last_error_words) != 0)
        last_error_words = shown.data;
    else
        text_release(&shown);
}

// ---- Groups ----

typedef struct held_call {
    call_id id;
    int device; // That was current, and so owns the legacy stream.
    word arguments[MOST_ARGUMENTS];
} held_call;

static pthread_mutex_t sending = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int depth;
static _Thread_local text held;

bool is_in_group(void) {
    return depth > 0;
}

int group_start(void) {
    depth++;
    return 0;
}

static int send_bracket(bool is_start) {
    put_u8(begin_message(FORWARD_GROUP, 0), is_start);
    return status_in(LIBRARY_NCCL, send_message(NULL, 0));
}

// The group is ended even after a failure, since the worker's would otherwise stay open.
static int send_held_calls(void *estimate) {
    PASS(held.failed ? libraries[LIBRARY_NCCL].failed : nccl_start());
    pthread_mutex_lock(&sending);
    int status = send_bracket(true);
    for (size_t at = 0; at < held.length && !status; at += sizeof(held_call)) {
        const held_call *call = (const held_call *)(held.data + at);
        status = ON_DEVICE(call->device, make_call(call->id, call->arguments));
    }
    const int ended = estimate ? inner_simulate_group(estimate) : send_bracket(false);
    pthread_mutex_unlock(&sending);
    poll_worker(); // The other ranks are waiting for it.
    return status ? status : ended;
}

static int end_group(void *estimate) {
    if (depth == 0) return NCCL_INVALID_USAGE;
    if (--depth > 0) return 0;
    const int sent = held.length || held.failed || estimate ? send_held_calls(estimate) : 0;
    text_release(&held);
    const int taken = take_held_steps();
    return sent ? sent : taken;
}

int group_end(void) {
    return end_group(NULL);
}

int group_simulate(void *estimate) {
    return end_group(estimate);
}

int group_call(call_id id, const word *arguments) {
    const call_traits *traits = &call_table[id];
    if (traits->mode != SENT && traits->mode != RUNS) return make_call(id, arguments);
    PASS(status_in(LIBRARY_NCCL, guest_start()));
    if (is_in_group()) {
        held_call call = {.id = id, .device = device_of(NULL)};
        memcpy(call.arguments, arguments, traits->count * sizeof *arguments);
        put_bytes(&held, &call, sizeof call);
        return 0;
    }
    pthread_mutex_lock(&sending);
    const int status = make_call(id, arguments);
    pthread_mutex_unlock(&sending);
    poll_worker();
    return status;
}

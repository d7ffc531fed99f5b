#include "forward/guest/communicators.h"

#include "forward/guest/calls.h"
#include "forward/guest/devices.h"
#include "forward/guest/nccl.h"
#include "support/base/numbers.h"

#define INVALID_ARGUMENT (libraries[LIBRARY_NCCL].invalid)

typedef struct held_step {
    step_kind kind;
    object *own;
    void **out; // The program's variable for a new one.
    step_result result;
} held_step;

// This thread's steps that have yet to be taken: as they are sent, and as held_steps.
static _Thread_local text message, steps;

// ---- Steps ----

static size_t held_count(void) {
    return steps.length / sizeof(held_step);
}

static held_step *held_at(size_t index) {
    return (held_step *)steps.data + index;
}

static int read_results(void *context, decoder in) {
    (void)context;
    for (size_t i = 0; i < held_count(); i++)
        get_bytes(&in, &held_at(i)->result, sizeof(step_result));
    return 0;
}

static int ask_for_steps(void) {
    if (message.failed || steps.failed) return OUT_OF_MEMORY;
    text *out = begin_question(FORWARD_COMMUNICATORS, 0);
    put_u32(out, held_count());
    put_bytes(out, message.data, message.length);
    return ask_question(read_results, NULL);
}

static void finish_step(const held_step *step) {
    object *own = step->own;
    if (!step->result.exists) {
        if (step->out) *step->out = NULL;
        object_release(own);
    } else if (makes_communicator(step->kind)) {
        own->communicator.ranks = step->result.ranks;
        own->communicator.rank = step->result.rank;
    }
}

int take_held_steps(void) {
    if (!message.length && !message.failed) return 0;
    int status = status_in(LIBRARY_NCCL, ask_for_steps());
    for (size_t i = 0; i < held_count(); i++) {
        const int own = held_at(i)->result.status;
        if (own && (!status || status == NCCL_IN_PROGRESS)) status = own;
        finish_step(held_at(i));
    }
    text_release(&message);
    text_release(&steps);
    return status;
}

static int hold_step(step_header header, held_step step, const void *list,
                     const nccl_config *config) {
    nccl_config known = {0};
    header.config_bytes = config ? min_i64((int64_t)config->size, NCCL_CONFIG_BYTES) : 0;
    header.device = step.own->device;
    header.handle = number_of(step.own);
    header.ticket = step.own->communicator.ticket;
    step.kind = header.kind;
    step.result.exists = step.kind == STEP_FINALIZE; // If no answer comes.
    if (config) memcpy(&known, config, header.config_bytes);
    put_bytes(&message, &header, sizeof header);
    put_bytes(&message, list, header.list_bytes);
    put_bytes(&message, &known, header.config_bytes);
    put_string(&message, known.net_name ? known.net_name : "");
    put_string(&message, known.name ? known.name : "");
    put_bytes(&steps, &step, sizeof step);
    return is_in_group() ? 0 : take_held_steps();
}

// ---- Making and ending ----

static int make(void **out, const object *parent, step_header header, const void *list,
                const nccl_config *config) {
    if (!out || (header.list_bytes && !list) || held_count() == MOST_STEPS) return INVALID_ARGUMENT;
    PASS(nccl_start());
    object *own = object_create(COMMUNICATOR, device_of(parent));
    if (!own) return libraries[LIBRARY_NCCL].failed;
    own->communicator.ticket = take_ticket();
    header.parent = number_of(parent);
    *out = own;
    return hold_step(header, (held_step){.own = own, .out = out}, list, config);
}

static bool fits_in_list(int count, size_t item_size) {
    return count >= 0 && count * item_size <= MOST_STEP_LIST_BYTES;
}

int communicator_join(void **out, int ranks, int rank, int id_count, const nccl_id *ids,
                      const nccl_config *config) {
    if (!id_count || !fits_in_list(id_count, sizeof *ids)) return INVALID_ARGUMENT;
    const step_header header = {
        .kind = STEP_JOIN, .numbers = {ranks, rank}, .list_bytes = id_count * sizeof *ids};
    return make(out, NULL, header, ids, config);
}

int communicator_join_all(void **out, int count, const int *devices) {
    nccl_id id;
    if (!out || count < 0) return INVALID_ARGUMENT;
    PASS(nccl_unique_id(&id));
    for (int i = 0; i < count; i++)
        if (device_check(devices ? devices[i] : i)) return INVALID_ARGUMENT;
    int status = group_start();
    for (int i = 0; i < count && !status; i++)
        status =
            ON_DEVICE(devices ? devices[i] : i, communicator_join(&out[i], count, i, 1, &id, NULL));
    const int ended = group_end();
    return status ? status : ended;
}

int communicator_split(void **out, void *parent, int color, int key, const nccl_config *config) {
    const step_header header = {.kind = STEP_SPLIT, .numbers = {color, key}};
    return object_at(parent, COMMUNICATOR) ? make(out, parent, header, NULL, config)
                                           : INVALID_ARGUMENT;
}

int communicator_shrink(void **out, void *parent, const int *excluded, int count, int flags,
                        const nccl_config *config) {
    if (!object_at(parent, COMMUNICATOR) || !fits_in_list(count, sizeof *excluded))
        return INVALID_ARGUMENT;
    const step_header header = {
        .kind = STEP_SHRINK, .numbers = {flags}, .list_bytes = count * sizeof *excluded};
    return make(out, parent, header, excluded, config);
}

static bool is_held(const object *own) {
    for (size_t i = 0; i < held_count(); i++)
        if (held_at(i)->own == own && held_at(i)->kind != STEP_FINALIZE) return true;
    return false;
}

int communicator_end(void *handle, step_kind kind) {
    if (!handle) return 0;
    object *own = object_at(handle, COMMUNICATOR);
    if (!own || is_held(own) || held_count() == MOST_STEPS) return INVALID_ARGUMENT;
    PASS(nccl_start());
    if (kind == STEP_ABORT) nccl_abort_past_the_queue(own->communicator.ticket);
    return hold_step((step_header){.kind = kind}, (held_step){.own = own}, NULL, NULL);
}

// ---- Questions ----

int communicator_state(void *handle, int *out) {
    const object *own = object_at(handle, COMMUNICATOR);
    if (!own || !out) return INVALID_ARGUMENT;
    const bool is_lost = poll_worker() == DEVICE_UNAVAILABLE;
    *out = is_lost ? NCCL_SYSTEM_ERROR : own->communicator.state;
    return 0;
}

int communicator_ranks(void *handle, int *out) {
    const object *own = object_at(handle, COMMUNICATOR);
    return own && out ? give_int(out, own->communicator.ranks, 0) : INVALID_ARGUMENT;
}

int communicator_rank(void *handle, int *out) {
    const object *own = object_at(handle, COMMUNICATOR);
    return own && out ? give_int(out, own->communicator.rank, 0) : INVALID_ARGUMENT;
}

int communicator_device(void *handle, int *out) {
    const object *own = object_at(handle, COMMUNICATOR);
    return own && out ? give_int(out, own->device, 0) : INVALID_ARGUMENT;
}

// The words come first, so that whoever sees a failure can ask about it.
bool receive_communicator_state(decoder *in) {
    object *own = object_numbered(get_u32(in));
    const uint64_t ticket = get_u64(in);
    const int state = (int)get_u32(in);
    const char *words = get_string(in);
    if (!is_fully_read(in)) return false;
    if (*words) nccl_note_error(words);
    if (own && own->kind == COMMUNICATOR && own->communicator.ticket == ticket)
        own->communicator.state = state;
    return true;
}

#include "forward/guest/descriptors.h"

#include "forward/guest/answers.h"
#include "forward/guest/calls.h"
#include "forward/guest/devices.h"
#include "forward/guest/memory.h"
#include "forward/guest/outlines.h"
#include "support/base/numbers.h"

#define FAILED (libraries[LIBRARY_CUDNN].failed)

// A call on its way to the worker.
typedef struct descriptor_call {
    int verb;
    object *own;
    digest key;
    digest question; // What its answer is filed under. Only a setting's differs from the key.
    bool is_lasting, is_sure;
    text fields, answer;
} descriptor_call;

// ---- The words for this thread's latest failure, which a front end reads after each ----

static _Thread_local struct {
    char words[MOST_ERROR_BYTES];
    uint64_t request; // 0 once they have been read.
} last_error;

static void keep_words(const text *answer) {
    decoder in = decoder_of(answer);
    get_u32(&in); // The status.
    snprintf(last_error.words, sizeof last_error.words, "%s", get_string(&in));
    last_error.request = latest_own_request();
}

int descriptor_last_error(char *out, size_t size) {
    if (!out || !size) return 0;
    *out = '\0';
    // A later call of another kind may have failed too.
    const bool is_latest = last_error.request && last_error.request == latest_own_request();
    const int status = is_latest ? 0 : inner_backend_error(out, (int64_t)size);
    if (!*out && last_error.request) snprintf(out, size, "%s", last_error.words);
    last_error.request = 0;
    return status;
}

// ---- Asking ----

static int status_of(const text *answer) {
    decoder in = decoder_of(answer);
    const int status = (int)get_u32(&in);
    return in.failed ? FAILED : status;
}

static text *put_call(text *out, const descriptor_call *call, int flags) {
    put_u8(out, call->verb);
    put_u32(out, number_of(call->own));
    put_digest(out, call->key);
    put_u8(out, flags | (call->is_lasting ? KEY_IS_LASTING : 0));
    put_bytes(out, call->fields.data, call->fields.length);
    return out;
}

static int read_reply(void *context, decoder in) {
    descriptor_call *call = context;
    const uint32_t size = get_count(&in);
    PASS(copy_answer(&call->answer, (decoder){take_bytes(&in, size), size, false}));
    if (call->is_lasting) remember_ahead(in);
    return 0;
}

// An earlier run may only say that a part of a graph was accepted. If that is no longer so, the
// graph or its plan fails in the part's stead, since their answers are always of this run. So are
// all that a program chooses a plan by, and the worker has built a plan before it says that it can.
static bool may_save_success(const descriptor_call *call) {
    const int type = call->own->backend.type;
    if (call->verb != VERB_FINALIZE) return call->verb == VERB_SET;
    return type != OPERATION_GRAPH && type != HEURISTICS && type != EXECUTION_PLAN;
}

static void recall(descriptor_call *call) {
    if (!recall_answer(unsaved_answers(), call->question, copy_answer, &call->answer) &&
        may_save_success(call))
        recall_answer(saved_answers(LIBRARY_CUDNN), call->question, copy_answer, &call->answer);
}

static void remember(const descriptor_call *call) {
    const int status = status_of(&call->answer);
    // A setting's question leaves out much that could make it fail.
    if (call->verb == VERB_SET ? status : !is_repeatable(status)) return;
    answers *known =
        !status && may_save_success(call) ? saved_answers(LIBRARY_CUDNN) : unsaved_answers();
    remember_answer(known, call->question, decoder_of(&call->answer));
}

// Fills `answer`, and gives a status of CUDA's.
static int find_answer(descriptor_call *call) {
    const int device = device_of(NULL);
    call->is_lasting &= !every_call_waits;
    const bool may_lack_memory = call->verb == VERB_FINALIZE &&
                                 call->own->backend.type == EXECUTION_PLAN &&
                                 is_nearly_full(device);
    if (call->is_sure && !every_call_waits)
        put_u32(&call->answer, 0);
    else if (call->is_lasting && !may_lack_memory)
        recall(call);
    if (call->fields.failed || call->answer.failed) return OUT_OF_MEMORY;
    if (call->answer.length) {
        put_digest(put_call(begin_message(FORWARD_DESCRIPTOR, device), call, ANSWER_IS_KNOWN),
                   digest_of_answer(decoder_of(&call->answer)));
        return send_message(NULL, 0);
    }
    put_call(begin_question(FORWARD_DESCRIPTOR, device), call, 0);
    PASS(ask_question(read_reply, call));
    if (call->is_lasting) remember(call);
    return 0;
}

// It leaves `answer` for the caller to release.
static int perform(descriptor_call *call) {
    int status = guest_start();
    if (!status) status = find_answer(call);
    text_release(&call->fields);
    if (status) return status_in(LIBRARY_CUDNN, status);
    if (status_of(&call->answer)) keep_words(&call->answer);
    return status_of(&call->answer);
}

// The guest no longer knows what the descriptor holds, so every later call on it waits.
static void lose_track(object *own) {
    own->digest = unique_digest();
    own->is_lasting = false;
    if (own->backend.type != VARIANT_PACK) outline_spoil(own->outline);
}

// For a call that changes its descriptor.
static int perform_change(descriptor_call *call) {
    const int status = perform(call);
    text_release(&call->answer);
    call->own->digest = call->key;
    if (status || !call->is_lasting) lose_track(call->own);
    return status;
}

// A pack has no outline, and its digest leaves out its addresses.
static outline *outline_of(const object *own) {
    return own && own->backend.type != VARIANT_PACK ? own->outline : NULL;
}

static bool is_lasting(const object *own) {
    return own && own->is_lasting &&
           !(own->kind == DNN_BACKEND && own->backend.type == VARIANT_PACK);
}

// ---- The calls ----

int descriptor_create(int type, void **out) {
    if (!out) return DNN_BAD_PARAMETER;
    PASS(status_in(LIBRARY_CUDNN, guest_start()));
    object *own = object_create(DNN_BACKEND, device_of(NULL));
    if (!own) return FAILED;
    own->backend.type = type;
    own->outline = outline_create(type);
    own->is_lasting = true;
    descriptor_call call = {.verb = VERB_CREATE,
                            .own = own,
                            .key = key_of_new(type, own->device),
                            .is_lasting = type != KERNEL_CACHE, // Each plan may add to one.
                            .is_sure = true};
    put_u32(&call.fields, type);
    const int status = perform_change(&call);
    if (status) return object_discard(own, status);
    *out = own;
    return 0;
}

// The handles or descriptors of a setting.
typedef struct part_list {
    text digests, numbers, types;
    const outline *outline; // Of the last.
    bool are_lasting;
} part_list;

static int list_parts(setting given, part_list *out) {
    const handle_kind kind = given.type == TYPE_HANDLE ? DNN : DNN_BACKEND;
    for (int64_t i = 0; i < given.count; i++) {
        const void *handle = ((const void *const *)given.values)[i];
        const object *part = object_at(handle, kind);
        if (handle && !part) return DNN_BAD_PARAMETER;
        const bool is_descriptor = part && kind == DNN_BACKEND;
        put_digest(&out->digests, part ? part->digest : (digest){0});
        put_u32(&out->numbers, number_of(part));
        put_digest(&out->types, (digest){is_descriptor ? part->backend.type : 0, 0});
        out->outline = is_descriptor ? outline_of(part) : NULL;
        // One that is still open could change after this.
        out->are_lasting &= is_lasting(part) && (!is_descriptor || part->backend.is_complete);
    }
    return out->digests.failed || out->numbers.failed || out->types.failed ? FAILED : 0;
}

// Setting an attribute only stores it, and the descriptor is judged as it is finalized. So the
// question is whether that type of descriptor takes those values, or parts of those types. Some
// attributes may be set only once, so a second time is a question about this very descriptor.
static int set_with_parts(object *own, setting given, const part_list *parts) {
    setting form = given;
    if (parts->digests.length) {
        given.values = parts->digests.data;
        form.values = parts->types.data;
    }
    const uint64_t bit = (uint64_t)1 << (unsigned)given.name % 64;
    const bool may_repeat = own->backend.names & bit;
    own->backend.names |= bit;
    const digest key = key_of_set(own->digest, given);
    descriptor_call call = {
        .verb = VERB_SET,
        .own = own,
        .key = key,
        .question = may_repeat ? key : key_of_set(key_of_new(own->backend.type, -1), form),
        .is_lasting = is_lasting(own) && !own->backend.is_complete && parts->are_lasting &&
                      given.type != TYPE_POINTER && given.type != TYPE_CHAR,
        .is_sure = outline_set(outline_of(own), given, parts->outline)};
    put_setting(&call.fields, given);
    put_bytes(&call.fields, parts->numbers.data, parts->numbers.length);
    return perform_change(&call);
}

int descriptor_set(void *descriptor, int name, int type, int64_t count, const void *values) {
    object *own = object_at(descriptor, DNN_BACKEND);
    const setting given = {name, type, count, values};
    if (!own || size_of_setting(given) == SIZE_MAX) return DNN_BAD_PARAMETER;
    part_list parts = {.are_lasting = true};
    int status = values && is_object_type(type) ? list_parts(given, &parts) : 0;
    if (!status) status = set_with_parts(own, given, &parts);
    text_release(&parts.digests);
    text_release(&parts.numbers);
    text_release(&parts.types);
    return status;
}

int descriptor_finalize(void *descriptor) {
    object *own = object_at(descriptor, DNN_BACKEND);
    if (!own) return DNN_BAD_PARAMETER;
    const digest key = key_of_final(own->digest);
    descriptor_call call = {.verb = VERB_FINALIZE,
                            .own = own,
                            .key = key,
                            .question = key,
                            .is_lasting = is_lasting(own),
                            .is_sure = outline_finalize(outline_of(own))};
    PASS(perform_change(&call));
    own->backend.is_complete = true;
    return 0;
}

// Descriptors are made by the caller, for cuDNN to fill.
static int list_targets(descriptor_call *call, object *const *targets, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const object *target = object_at(targets[i], DNN_BACKEND);
        if (targets[i] && !target) return DNN_BAD_PARAMETER;
        put_u32(&call->fields, number_of(target));
        call->key = key_of_target(call->key, target ? target->digest : (digest){0});
        call->is_lasting &= is_lasting(target);
    }
    return 0;
}

static void note_filled(const descriptor_call *call, object *const *targets, int64_t room,
                        int64_t filled) {
    for (int64_t i = 0; i < room; i++) {
        if (!targets[i]) continue;
        targets[i]->digest = digest_of_filled(call->key, i);
        targets[i]->backend.is_complete |= i < filled;
        outline_spoil(outline_of(targets[i]));
        if (!call->is_lasting || filled < 0) lose_track(targets[i]);
    }
}

// cuDNN's own front end claims more room than its arrays have, so only the values that there are
// may be touched. It gives their count.
static int64_t take_values(const text *answer, query asked, int64_t *out_count, void *out) {
    decoder in = decoder_of(answer);
    get_u32(&in); // The status.
    const int64_t count = get_i64(&in);
    if (out_count && count != NO_COUNT) *out_count = count;
    if (asked.has_room && asked.type != TYPE_DESCRIPTOR)
        get_bytes(&in, out, min_i64((int64_t)in.left, (int64_t)size_of_room(asked)));
    return count == NO_COUNT ? asked.most : count;
}

int descriptor_get(void *descriptor, int name, int type, int64_t most, int64_t *out_count,
                   void *out) {
    object *own = object_at(descriptor, DNN_BACKEND);
    const bool has_room = out && (most > 0 || type == TYPE_DESCRIPTOR);
    const query asked = {name, type, most, has_room, has_room || out_count};
    if (!own || size_of_room(asked) == SIZE_MAX) return DNN_BAD_PARAMETER;
    // An address, or a plan written out as text, may differ from one run to the next.
    descriptor_call call = {.verb = VERB_GET,
                            .own = own,
                            .key = key_of_query(own->digest, asked),
                            .is_lasting =
                                is_lasting(own) && type != TYPE_POINTER && type != TYPE_CHAR};
    put_bytes(&call.fields, &asked, sizeof asked);
    const int64_t target_count = has_room && type == TYPE_DESCRIPTOR ? most : 0;
    if (list_targets(&call, out, target_count)) {
        text_release(&call.fields);
        return DNN_BAD_PARAMETER;
    }
    call.question = call.key;
    const int status = perform(&call);
    const int64_t filled = status ? -1 : take_values(&call.answer, asked, out_count, out);
    note_filled(&call, out, target_count, filled);
    text_release(&call.answer);
    return status;
}

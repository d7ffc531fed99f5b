// A guest's calls on the descriptors of cuDNN's backend API.
#include "forward/host/internal.h"

#include <stdlib.h>

typedef struct descriptor_call {
    host *self;
    request *asked;
    int verb, flags, type;
    uint32_t number;
    digest key, expected;
    setting given;
    query wanted;
    decoder numbers; // Of the handles or descriptors that it sets or fills.
    int64_t number_count;

    host_object *object;
    descriptor *own;
    text answer;
    bool is_novel; // A look ahead would now find more than the last one did.
} descriptor_call;

void descriptor_release(host *self, descriptor *own) {
    if (!own) return;
    early_plan_release(self->ahead.dnn, own->adopted);
    text_release(&own->recipe);
    free(own);
}

// ---- Reading the request ----

static bool sets_handles(const descriptor_call *call) {
    return call->verb == VERB_SET && call->given.type == TYPE_HANDLE;
}

// NULL for a null pointer. Once the request is known to be sound, this cannot fail.
static host_object *object_at(const descriptor_call *call, int64_t index) {
    uint32_t number;
    memcpy(&number, call->numbers.at + index * sizeof number, sizeof number);
    const handle_kind kind = sets_handles(call) ? DNN : DNN_BACKEND;
    return number ? find_handle(call->self, call->asked, number, kind) : NULL;
}

static void read_fields(descriptor_call *call, decoder *in) {
    if (call->verb == VERB_CREATE) call->type = (int)get_u32(in);
    if (call->verb == VERB_SET && get_setting(in, &call->given) && call->given.values &&
        is_object_type(call->given.type))
        call->number_count = call->given.count;
    if (call->verb != VERB_GET) return;
    get_bytes(in, &call->wanted, sizeof call->wanted);
    if (!fail_if(in, size_of_room(call->wanted) == SIZE_MAX) && call->wanted.has_room &&
        call->wanted.type == TYPE_DESCRIPTOR)
        call->number_count = call->wanted.most;
}

static bool read_call(descriptor_call *call) {
    decoder *in = &call->asked->in;
    call->verb = get_below(in, VERB_COUNT);
    call->number = get_u32(in);
    call->key = get_digest(in);
    call->flags = get_below(in, 2 * ANSWER_IS_KNOWN);
    read_fields(call, in);
    call->numbers = *in;
    take_bytes(in, call->number_count * sizeof(uint32_t));
    for (int64_t i = 0; i < call->number_count && !in->failed; i++) object_at(call, i);
    if (call->flags & ANSWER_IS_KNOWN) call->expected = get_digest(in);
    if (!is_well_formed(call->asked)) return false;
    call->object = (call->verb == VERB_CREATE ? renew_handle : find_handle)(
        call->self, call->asked, call->number, DNN_BACKEND);
    return !in->failed;
}

// ---- Making the call ----

// A variant pack has none until it needs one.
static descriptor *descriptor_of(host_object *object) {
    if (!object->descriptor) object->descriptor = calloc(1, sizeof *object->descriptor);
    return object->descriptor;
}

static descriptor *part_at(const descriptor_call *call, int64_t index) {
    const host_object *object = object_at(call, index);
    return object ? object->descriptor : NULL;
}

// That of the descriptor, or of any that the call is given.
static int earlier_failure(const descriptor_call *call) {
    if (call->own->failure) return call->own->failure;
    for (int64_t i = 0; i < call->number_count; i++)
        if (part_at(call, i) && part_at(call, i)->failure) return part_at(call, i)->failure;
    return 0;
}

// What cuDNN is given to read or to fill, aligned. NULL if memory ran out.
static void *make_array(const descriptor_call *call) {
    const size_t size = call->number_count ? 0 : size_of_setting(call->given);
    void **array = calloc(1, size + (call->number_count + 1) * sizeof *array);
    if (array && call->given.values) memcpy(array, call->given.values, size);
    for (int64_t i = 0; array && i < call->number_count; i++)
        array[i] = object_at(call, i) ? object_at(call, i)->real : NULL;
    return array;
}

static int set(descriptor_call *call, void **array) {
    lookahead *ahead = &call->self->ahead;
    const setting given = call->given;
    const int status = ahead->dnn->set(call->object->real, given.name, given.type, given.count,
                                       given.values ? array : NULL);
    if (status || !call->own->is_lasting) return status;
    put_setting(&call->own->recipe, given);
    if (sets_handles(call) && call->number_count == 1) {
        call->own->handle = array[0];
        ahead->habits.handle.real = array[0];
        ahead->habits.handle.digest = part_of(given, 0);
    }
    for (int64_t i = 0; i < call->number_count; i++)
        if (part_at(call, i)) habits_note_part(&ahead->habits, call->own, part_at(call, i));
    return 0;
}

static int finalize(descriptor_call *call) {
    lookahead *ahead = &call->self->ahead;
    descriptor *own = call->own;
    const bool is_adopted = own->is_lasting && own->type == EXECUTION_PLAN &&
                            adopt_plan(ahead, own, call->key, &call->object->real);
    const int status = is_adopted ? 0 : ahead->dnn->finalize(call->object->real);
    if (own->is_lasting) habits_note_final(&ahead->habits, own, call->key, status);
    text_release(&own->recipe);
    call->is_novel =
        own->type == OPERATION_GRAPH || own->type == HEURISTICS || own->type == EXECUTION_PLAN;
    return status;
}

static int get(descriptor_call *call, void **array) {
    lookahead *ahead = &call->self->ahead;
    int64_t count;
    const int status =
        backend_query(ahead->dnn, call->object->real, call->wanted, array, &call->answer, &count);
    if (!(call->flags & KEY_IS_LASTING)) return status;
    const descriptor *first = call->number_count ? part_at(call, 0) : NULL;
    const bool is_new = habits_note_query(&ahead->habits, call->own, call->wanted,
                                          first ? first->type : 0, status ? 0 : count);
    const bool fills_several = !status && call->number_count > 1 && count > 1;
    call->is_novel = is_new && (fills_several || call->own->from.has_peers);
    for (int64_t i = 0; i < call->number_count; i++) {
        descriptor *target = part_at(call, i);
        if (!target) continue;
        target->digest = digest_of_filled(call->key, i);
        target->from = call->own->from;
        target->from.has_peers |= fills_several;
        target->origin = call->key;
        target->index = i < MOST_TARGETS ? i : 0;
    }
    return status;
}

static int make_call(descriptor_call *call) {
    if (call->verb == VERB_CREATE) {
        call->own->type = call->type;
        return call->self->ahead.dnn->create(call->type, &call->object->real);
    }
    if (call->verb == VERB_FINALIZE) return finalize(call);
    void **array = make_array(call);
    const int status =
        !array ? DNN_INTERNAL_ERROR : (call->verb == VERB_SET ? set : get)(call, array);
    free(array);
    return status;
}

// ---- Answers that the guest has given already ----

static void spoil(const descriptor_call *call, int failure) {
    call->own->failure = failure;
    for (int64_t i = 0; call->verb == VERB_GET && i < call->number_count; i++)
        if (part_at(call, i)) part_at(call, i)->failure = failure;
}

// A descriptor that has failed is never used, and the first call to wait for one gives its status.
// A query's false answer may have swayed the program in any way, so that is reported in any case.
static int check_answer(const descriptor_call *call, int status, bool had_failed) {
    const int32_t success = 0;
    if (same_digest(call->expected, digest_of_answer(decoder_of(&call->answer)))) return 0;
    if (call->verb != VERB_GET && !same_digest(call->expected, digest_of(&success, sizeof success)))
        return 0; // The program believes that it failed, and will do without.
    const int failure = status ? status : DNN_INTERNAL_ERROR;
    spoil(call, failure);
    return call->verb == VERB_GET && !had_failed ? failure : 0;
}

static void put_reply(const descriptor_call *call, int status) {
    text *out = &call->asked->answer;
    put_u32(out, call->answer.length);
    put_bytes(out, call->answer.data, call->answer.length);
    if (!call->is_novel || !(call->flags & KEY_IS_LASTING)) return;
    look_ahead(&call->self->ahead, call->self->served.device, call->own,
               status ? NULL : call->object->real, out);
}

int host_descriptor(host *self, request *asked) {
    static const char *const names[VERB_COUNT] = {
        "cudnnBackendCreateDescriptor", "cudnnBackendSetAttribute", "cudnnBackendFinalize",
        "cudnnBackendGetAttribute"};
    descriptor_call call = {.self = self, .asked = asked};
    if (!read_call(&call)) return INVALID_VALUE;
    self->served.name = names[call.verb];
    self->served.is_of_cuda = false;
    if (!self->ahead.dnn && !(self->ahead.dnn = backend_load())) return NOT_SUPPORTED;
    if (!(call.own = descriptor_of(call.object))) return OUT_OF_MEMORY;
    if (call.verb != VERB_GET) call.own->is_lasting = call.flags & KEY_IS_LASTING;

    const int earlier = earlier_failure(&call);
    const int status = earlier ? earlier : make_call(&call);
    if (!call.answer.length) put_status_of(self->ahead.dnn, status, &call.answer);
    if (call.verb != VERB_GET) call.own->digest = call.key;
    int outcome = call.answer.failed ? OUT_OF_MEMORY : 0;
    if (call.flags & ANSWER_IS_KNOWN)
        outcome = check_answer(&call, status, earlier);
    else if (!outcome)
        put_reply(&call, status);
    text_release(&call.answer);
    return outcome;
}

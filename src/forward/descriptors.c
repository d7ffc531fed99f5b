#include "forward/descriptors.h"

#include "forward/calls.h"
#include "forward/sizes.h"

static size_t size_of_array(int type, int64_t count) {
    const size_t size = is_object_type(type) ? sizeof(digest) : size_of_attribute_type(type);
    return (uint64_t)count <= MOST_BUFFER_BYTES / size ? count * size : SIZE_MAX;
}

size_t size_of_setting(setting own) {
    return own.values ? size_of_array(own.type, own.count) : 0;
}

size_t size_of_room(query own) {
    if (!own.has_room) return 0;
    return own.type == TYPE_HANDLE ? SIZE_MAX : size_of_array(own.type, own.most);
}

void put_setting(text *out, setting own) {
    PUT_EACH(int32_t, out, own.name, own.type);
    put_i64(out, own.count);
    put_u8(out, own.values != NULL);
    if (own.values) put_bytes(out, own.values, size_of_setting(own));
}

bool get_setting(decoder *in, setting *out) {
    out->name = (int32_t)get_u32(in);
    out->type = (int32_t)get_u32(in);
    out->count = get_i64(in);
    out->values = get_u8(in) ? take_bytes(in, size_of_array(out->type, out->count)) : NULL;
    return !in->failed;
}

digest part_of(setting own, int64_t index) {
    digest part;
    memcpy(&part, own.values + index * sizeof part, sizeof part);
    return part;
}

// ---- Keys. Each begins with its verb, so that no two kinds share one. ----

#define AFTER(before, ...)                                                                         \
    digest_after(before, (int64_t[]){__VA_ARGS__}, sizeof(int64_t[]){__VA_ARGS__})

digest key_of_new(int type, int device) {
    return AFTER((digest){0}, VERB_CREATE, type, device);
}

digest key_of_set(digest before, setting own) {
    const digest named = AFTER(before, VERB_SET, own.name, own.type, own.count);
    return own.values ? digest_after(named, own.values, size_of_setting(own)) : named;
}

digest key_of_final(digest before) {
    return AFTER(before, VERB_FINALIZE);
}

digest key_of_query(digest source, query own) {
    return AFTER(source, VERB_GET, own.name, own.type, own.most, own.has_room, own.has_count);
}

digest key_of_target(digest key, digest target) {
    return digest_after(key, &target, sizeof target);
}

digest digest_of_filled(digest key, int64_t index) {
    return AFTER(key, VERB_COUNT, index);
}

digest digest_of_answer(decoder answer) {
    decoder in = answer;
    const bool is_failure = get_u32(&in) != 0;
    return digest_of(answer.at, is_failure ? sizeof(uint32_t) : answer.left);
}

bool is_repeatable(int status) {
    if (status == DNN_LACKS_PREREQUISITE || status == DNN_LACKS_SUBLIBRARY) return false;
    return status == 0 || (status >= DNN_BAD_PARAMETER && status < DNN_INTERNAL_ERROR);
}

// ---- Convolutions ----

static const struct {
    int type, parts[CONVOLUTION_PARTS], alpha, beta;
} operations[CONVOLUTION_KINDS] = {
    {FPROP_OPERATION, {FPROP_X, FPROP_W, FPROP_Y, FPROP_CONVOLUTION}, FPROP_ALPHA, FPROP_BETA},
    {DGRAD_OPERATION, {DGRAD_X, DGRAD_W, DGRAD_Y, DGRAD_CONVOLUTION}, DGRAD_ALPHA, DGRAD_BETA},
    {WGRAD_OPERATION, {WGRAD_X, WGRAD_W, WGRAD_Y, WGRAD_CONVOLUTION}, WGRAD_ALPHA, WGRAD_BETA},
};

int convolution_kind(int type) {
    for (int kind = 0; kind < CONVOLUTION_KINDS; kind++)
        if (operations[kind].type == type) return kind;
    return -1;
}

int convolution_part(int type, int name) {
    const int kind = convolution_kind(type);
    for (int part = 0; kind >= 0 && part < CONVOLUTION_PARTS; part++)
        if (operations[kind].parts[part] == name) return part;
    return -1;
}

bool is_convolution_factor(int type, int name) {
    const int kind = convolution_kind(type);
    return kind >= 0 && (operations[kind].alpha == name || operations[kind].beta == name);
}

#include "forward/guest/cudnn.h"

#include "forward/descriptors.h"
#include "forward/guest/addresses.h"
#include "forward/guest/calls.h"
#include "forward/guest/descriptors.h"
#include "forward/guest/devices.h"
#include "forward/guest/mirrors.h"

#include <stdlib.h>

#define BAD_PARAMETER (libraries[LIBRARY_CUDNN].invalid)
#define FAILED (libraries[LIBRARY_CUDNN].failed)

static object *pack_at(const void *handle) {
    object *own = object_at(handle, DNN_BACKEND);
    return own && own->backend.type == VARIANT_PACK ? own : NULL;
}

int cudnn_create(int type, void **out) {
    if (type != VARIANT_PACK) return descriptor_create(type, out);
    PASS(inner_create_pack(type, out));
    ((object *)*out)->backend.type = type;
    return 0;
}

// A pack's digest serves only to say whether a plan will accept it, which an address sways by its
// alignment alone.
static void digest_setting(object *pack, setting given) {
    if (given.type != TYPE_POINTER || !given.values) {
        pack->digest = key_of_set(pack->digest, given);
        return;
    }
    pack->digest = key_of_set(pack->digest, (setting){given.name, given.type, given.count, NULL});
    for (int64_t i = 0; i < given.count; i++) {
        const void *address = ((const void *const *)given.values)[i];
        const word alignment = is_on_device(address) ? alignment_of((uintptr_t)address) : !!address;
        pack->digest = digest_after(pack->digest, &alignment, sizeof alignment);
    }
}

// A variant pack lists the addresses of a plan's tensors. For one that is passed by value, that is
// the address of a scalar in the program. The worker gives cuDNN a scalar of its own instead, which
// is filled before each execution.
static int set_addresses(object *pack, int64_t count, void *const *addresses) {
    word sent[MOST_PACK_SCALARS];
    if (count < 0 || count > MOST_PACK_SCALARS || !addresses) return BAD_PARAMETER;
    if (pack->scalars && count > pack->backend.scalar_count)
        return libraries[LIBRARY_CUDNN].unsupported;
    if (pack->scalars) memset(pack->scalars, 0, pack->backend.scalar_count * sizeof(void *));
    for (int64_t i = 0; i < count; i++) {
        sent[i] = word_of_pointer(addresses[i]);
        if (!addresses[i] || is_on_device(addresses[i])) continue;
        if (is_in_pinned_memory(addresses[i])) {
            PASS(status_in(LIBRARY_CUDNN, mirror_held(pack, &sent[i], "a variant pack")));
            continue;
        }
        if (!pack->scalars) {
            if (!(pack->scalars = calloc(count, sizeof *pack->scalars))) return FAILED;
            pack->backend.scalar_count = count;
        }
        pack->scalars[i] = addresses[i];
        sent[i] = i + 1;
    }
    return inner_pack_addresses(pack, DATA_POINTERS, TYPE_POINTER, count, sent);
}

static int set_in_pack(object *pack, int name, int type, int64_t count, void *values) {
    if (name == DATA_POINTERS && type == TYPE_POINTER) return set_addresses(pack, count, values);
    for (int64_t i = 0; type == TYPE_POINTER && values && i < count; i++)
        if (is_in_pinned_memory(((void **)values)[i]))
            return status_in(LIBRARY_CUDNN, refuse_pinned("a variant pack", "as a workspace"));
    return inner_pack_values(pack, name, type, count, values);
}

int cudnn_set(void *descriptor, int name, int type, int64_t count, void *values) {
    object *pack = pack_at(descriptor);
    if (!pack || is_object_type(type)) return descriptor_set(descriptor, name, type, count, values);
    PASS(set_in_pack(pack, name, type, count, values));
    digest_setting(pack, (setting){name, type, count, values});
    return 0;
}

int cudnn_finalize(void *descriptor) {
    object *pack = pack_at(descriptor);
    if (!pack) return descriptor_finalize(descriptor);
    pack->digest = key_of_final(pack->digest);
    return inner_finalize_pack(pack);
}

static int send_scalars(const object *pack) {
    PASS(guest_start());
    text *out = begin_message(FORWARD_SCALARS, device_of(NULL));
    put_u32(out, number_of(pack));
    for (uint32_t i = 0; i < pack->backend.scalar_count; i++) {
        char scalar[SCALAR_BYTES];
        if (!pack->scalars[i]) continue;
        read_scalar(pack->scalars[i], scalar);
        put_u32(out, i);
        put_bytes(out, scalar, sizeof scalar);
    }
    return send_message(NULL, 0);
}

int cudnn_execute(void *handle, void *plan, void *pack) {
    const object *own = pack_at(pack);
    if (own && own->scalars && send_scalars(own)) return FAILED;
    object *chosen = object_at(plan, DNN_BACKEND);
    if (!chosen || chosen->backend.has_run) return inner_execute(handle, plan, pack);
    // PyTorch goes on to another plan if this one fails, so the first status must be the true one.
    PASS(inner_try_execute(handle, plan, pack));
    chosen->backend.has_run = true;
    return 0;
}

int cudnn_fill_graph(graph_filler *fill, void *handle, void *plan, void *pack, void *graph) {
    const object *own = pack_at(pack);
    if (own && own->held) return status_in(LIBRARY_CUDNN, refuse_pinned("a plan", "in a graph"));
    if (own && own->scalars && send_scalars(own)) return FAILED;
    return fill(handle, plan, pack, graph);
}

int cudnn_count_labels(void *shape, const int *label_lengths, int64_t *out_labels,
                       int64_t *out_batch) {
    enum { TIME, BATCH, CLASSES, AXES };
    int type = 0, rank = 0, sizes[AXES] = {0}, strides[AXES] = {0};
    PASS(inner_cudnnGetTensorNdDescriptor(shape, AXES, &type, &rank, sizes, strides));
    if (!label_lengths) return BAD_PARAMETER;
    *out_batch = sizes[BATCH];
    *out_labels = 0;
    for (int i = 0; i < sizes[BATCH]; i++) *out_labels += label_lengths[i];
    return 0;
}

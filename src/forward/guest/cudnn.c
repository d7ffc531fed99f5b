#include "forward/guest/cudnn.h"

#include "forward/guest/addresses.h"
#include "forward/guest/calls.h"
#include "forward/guest/devices.h"
#include "forward/guest/mirrors.h"
#include "forward/sizes.h"
#include "support/base/numbers.h"

#include <stdlib.h>

#define BAD_PARAMETER (libraries[LIBRARY_CUDNN].invalid)
#define FAILED (libraries[LIBRARY_CUDNN].failed)

// cuDNN changes descriptors in ways that the guest cannot follow. So each change gives a new
// digest, under which no answer has been remembered.
static void renew(object *own) {
    if (own) own->digest = unique_digest();
}

int cudnn_create(int type, void **out) {
    PASS(inner_create_descriptor(type, out));
    object *own = *out;
    own->backend.is_pack = type == VARIANT_PACK;
    own->backend.is_cache = type == KERNEL_CACHE;
    renew(own);
    return 0;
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

int cudnn_set(void *descriptor, int name, int type, int64_t count, void *values) {
    object *own = object_at(descriptor, DNN_BACKEND);
    if (!own) return BAD_PARAMETER;
    renew(own);
    if (type == TYPE_HANDLE) return inner_set_handles(own, name, type, count, values);
    if (type == TYPE_DESCRIPTOR) return inner_set_descriptors(own, name, type, count, values);
    if (!own->backend.is_pack) return inner_set_values(own, name, type, count, values);
    if (name == DATA_POINTERS && type == TYPE_POINTER) return set_addresses(own, count, values);
    for (int64_t i = 0; type == TYPE_POINTER && values && i < count; i++)
        if (is_in_pinned_memory(((void **)values)[i]))
            return status_in(LIBRARY_CUDNN, refuse_pinned("a variant pack", "as a workspace"));
    return inner_pack_values(own, name, type, count, values);
}

// cuDNN's own front end claims more room than its arrays have, so only the values that there are
// may be touched.
static int get_values(void *descriptor, int name, int type, int64_t most, int64_t *out_count,
                      void *out) {
    const size_t size = size_of_attribute_type(type);
    if (!out || most <= 0) return inner_get_values(descriptor, name, type, most, out_count, NULL);
    if ((size_t)most > MOST_BUFFER_BYTES / size) return BAD_PARAMETER;
    void *values = calloc(most, size);
    if (!values) return FAILED;
    int64_t count = most;
    const int status = inner_get_values(descriptor, name, type, most, &count, values);
    if (!status && count > 0) memcpy(out, values, min_i64(count, most) * size);
    if (!status && out_count) *out_count = count;
    free(values);
    return status;
}

// Descriptors are made by the caller, for cuDNN to fill.
int cudnn_get(void *descriptor, int name, int type, int64_t most, int64_t *out_count, void *out) {
    object *own = object_at(descriptor, DNN_BACKEND);
    if (own && own->backend.is_cache) renew(own); // Building a plan may have added to it.
    if (type != TYPE_DESCRIPTOR) return get_values(descriptor, name, type, most, out_count, out);
    PASS(inner_get_descriptors(descriptor, name, type, most, out_count, out));
    for (int64_t i = 0; out && i < most; i++) renew(((object **)out)[i]);
    return 0;
}

int cudnn_finalize(void *descriptor) {
    object *own = object_at(descriptor, DNN_BACKEND);
    if (!own) return BAD_PARAMETER;
    renew(own);
    return (own->backend.is_pack ? inner_finalize_pack : inner_finalize)(own);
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
    const object *own = object_at(pack, DNN_BACKEND);
    if (own && own->scalars && send_scalars(own)) return FAILED;
    object *chosen = object_at(plan, DNN_BACKEND);
    if (!chosen || chosen->backend.has_run) return inner_execute(handle, plan, pack);
    // PyTorch goes on to another plan if this one fails, so the first status must be the true one.
    PASS(inner_try_execute(handle, plan, pack));
    chosen->backend.has_run = true;
    return 0;
}

int cudnn_last_error(char *out, size_t size) {
    if (!out || !size) return 0;
    *out = '\0';
    return inner_backend_error(out, (int64_t)size);
}

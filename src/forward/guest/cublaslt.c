#include "forward/guest/cublaslt.h"

#include "forward/guest/calls.h"
#include "forward/guest/mirrors.h"
#include "support/base/numbers.h"

#include <stdlib.h>

// What a descriptor was made as, and what it has been set to since. Its digest is of this, so the
// order of the calls does not count, and neither does a value that has been replaced.
typedef struct lt_settings {
    digest made;
    struct setting {
        word which;
        digest value;
    } each[]; // By attribute.
} lt_settings;

static bool is_address(const object *own, int which, size_t size) {
    static const int addresses[] = {LT_BIAS,    LT_AUX,  LT_A_SCALE,   LT_B_SCALE,  LT_C_SCALE,
                                    LT_D_SCALE, LT_AMAX, LT_AUX_SCALE, LT_AUX_AMAX, LT_OUT_SCALE};
    for (size_t i = 0; own->kind == LT_MATMUL && i < COUNT_OF(addresses); i++)
        if (addresses[i] == which) return size == sizeof(word);
    return false;
}

static size_t settings_size(size_t count) {
    return sizeof(lt_settings) + count * sizeof(struct setting);
}

static bool note_setting(object *own, word which, digest value) {
    enum { GROWTH = 8 };
    lt_settings *all = own->settings;
    const size_t count = own->lt.setting_count;
    size_t at = 0;
    while (at < count && all->each[at].which < which) at++;
    if (at == count || all->each[at].which != which) {
        if (count % GROWTH == 0 && !(all = realloc(all, settings_size(count + GROWTH))))
            return false;
        if (!count) all->made = own->digest;
        memmove(all->each + at + 1, all->each + at, (count - at) * sizeof *all->each);
        own->settings = all;
        own->lt.setting_count++;
    }
    all->each[at] = (struct setting){which, value};
    own->digest = digest_of(all, settings_size(own->lt.setting_count));
    return true;
}

int lt_set(int (*set)(void *, int32_t, void *, int64_t), handle_kind kind, void *descriptor,
           int which, const void *value, size_t size) {
    object *own = object_at(descriptor, kind);
    if (!own || !value) return libraries[LIBRARY_CUBLASLT].invalid;
    word address, alignment;
    const void *digested = value;
    if (is_address(own, which, size)) {
        memcpy(&address, value, size);
        if (is_in_pinned_memory(pointer_of_word(address)))
            PASS(status_in(LIBRARY_CUBLASLT,
                           mirror_held(own, &address, "cublasLtMatmulDescSetAttribute")));
        alignment = alignment_of(address);
        value = &address;
        digested = &alignment;
    }
    PASS(set(own, which, (void *)value, (int64_t)size));
    if (kind == LT_MATMUL && which == LT_POINTER_MODE && size == sizeof own->lt.pointer_mode)
        memcpy(&own->lt.pointer_mode, value, size);
    return note_setting(own, word_of_i32(which), digest_of(digested, size))
               ? 0
               : status_in(LIBRARY_CUBLASLT, OUT_OF_MEMORY);
}

int lt_after_get(int status, const void *descriptor, int which, void *value, size_t size) {
    const object *own = object_at(descriptor, LT_MATMUL);
    if (status || !own || !value || !is_address(own, which, size)) return status;
    word address;
    memcpy(&address, value, size);
    unmirror_held(own, &address);
    memcpy(value, &address, size);
    return 0;
}

bool lt_takes_device_scalar(const object *operation, bool is_beta) {
    const int mode = operation->lt.pointer_mode;
    return is_beta ? mode == POINTERS_ON_DEVICE || mode == LT_VECTORS_ON_DEVICE
                   : mode != POINTERS_ON_HOST;
}

bool lt_takes_vectors(const object *operation) {
    return operation->lt.pointer_mode >= LT_VECTORS_ON_DEVICE;
}

#include "forward/guest/errors.h"

#include "forward/guest/connection.h"
#include "support/base/escape.h"
#include "support/base/numbers.h"

#include <stdlib.h>

static _Thread_local int last;

void note_error(int status) {
    if (status != NOT_READY) last = status;
}

unsigned last_error(bool resets) {
    const int status = last;
    if (resets) last = 0;
    return status;
}

typedef struct known_text {
    text_kind kind;
    int code;
    const char *words;
    struct known_text *next;
} known_text;

static known_text *_Atomic known;

static int read_words(void *out, decoder in) {
    add_shown(out, get_string(&in));
    return 0;
}

static const char *ask_for_text(text_kind kind, int code) {
    for (const known_text *each = known; each; each = each->next)
        if (each->kind == kind && each->code == code) return each->words;
    // The runtime's own functions start CUDA, after which CUDA_VISIBLE_DEVICES would come too late.
    if (kind == TEXT_RUNTIME || kind == TEXT_RUNTIME_NAME) guest_start();
    if (guest_connect()) return NULL;
    text words = {0}, *out = begin_question(FORWARD_TEXT, 0);
    put_u8(out, kind);
    put_u32(out, code);
    ask_question(read_words, &words);
    known_text *fresh = words.data ? malloc(sizeof *fresh) : NULL;
    if (!fresh) return words.data;
    *fresh = (known_text){kind, code, words.data, NULL};
    while (!atomic_compare_exchange_weak(&known, &fresh->next, fresh)) continue;
    return words.data;
}

// What a program meets when there is no worker to ask.
static const char *own_text(text_kind kind, int code) {
    static const struct {
        int code;
        const char *driver_name, *runtime_name, *words;
    } own[] = {
        {0, "CUDA_SUCCESS", "cudaSuccess", "no error"},
        {NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "cudaErrorInitializationError",
         "initialization error"},
        {DEVICE_UNAVAILABLE, "CUDA_ERROR_DEVICE_UNAVAILABLE", "cudaErrorDevicesUnavailable",
         "wick's worker is unavailable"},
    };
    for (size_t i = 0; kind <= TEXT_RUNTIME_NAME && i < COUNT_OF(own); i++)
        if (own[i].code == code)
            return kind == TEXT_DRIVER_NAME    ? own[i].driver_name
                   : kind == TEXT_RUNTIME_NAME ? own[i].runtime_name
                                               : own[i].words;
    return NULL;
}

int give_text(text_kind kind, int code, const char **out) {
    if (!out) return INVALID_VALUE;
    if (!(*out = own_text(kind, code))) *out = ask_for_text(kind, code);
    return *out ? 0 : INVALID_VALUE;
}

const char *text_of(text_kind kind, int code) {
    const char *words;
    return give_text(kind, code, &words) ? "an error that the worker did not explain" : words;
}

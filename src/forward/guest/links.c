#include "forward/guest/links.h"

#include "forward/guest/devices.h"
#include "forward/guest/refusals.h"
#include "support/base/numbers.h"

#include <stdlib.h>

enum { INFO, ERRORS, LOGS };

typedef struct link_state {
    text request, image;
    struct link_log {
        char *words;
        void **size; // In the program's list of values, which must outlive the link.
    } logs[LOGS];
    int status;
} link_state;

static bool take_log_option(link_state *link, int option, void **value) {
    struct link_log *log = &link->logs[option == ERROR_LOG || option == ERROR_LOG_SIZE];
    if (option == INFO_LOG || option == ERROR_LOG) log->words = *value;
    if (option == INFO_LOG_SIZE || option == ERROR_LOG_SIZE) log->size = value;
    return option >= INFO_LOG && option <= ERROR_LOG_SIZE;
}

static int put_options(link_state *link, load_options given) {
    if (given.count && (!given.options || !given.values)) return INVALID_VALUE;
    text plain = {0};
    int status = 0;
    for (unsigned i = 0; i < given.count && !status; i++) {
        if (take_log_option(link, given.options[i], &given.values[i])) continue;
        if (!is_plain_jit_option(given.options[i])) status = REFUSE("that option for linking");
        PUT_EACH(uint32_t, &plain, given.options[i], (uintptr_t)given.values[i]);
    }
    if (!status) {
        put_u32(&link->request, plain.length / (2 * sizeof(uint32_t)));
        put_bytes(&link->request, plain.data, plain.length);
    }
    text_release(&plain);
    return status;
}

int link_create(void **out, load_options options) {
    PASS(guest_enter());
    if (!out) return INVALID_VALUE;
    object *own = object_create(LINK, device_of(NULL));
    if (!own || !(own->link = calloc(1, sizeof *own->link)))
        return object_discard(own, OUT_OF_MEMORY);
    const int status = put_options(own->link, options);
    if (status) return object_discard(own, status);
    *out = own;
    return 0;
}

int link_add(void *link, int type, const void *data, size_t size, const char *name,
             load_options options) {
    const object *own = object_at(link, LINK);
    if (!own) return INVALID_HANDLE;
    if (!data || !size) return INVALID_VALUE;
    text *out = &own->link->request;
    if (size > MOST_LINKED_BYTES || out->length + size > MOST_LINKED_BYTES)
        return REFUSE("linking more than 48 MiB at once");
    PASS(put_options(own->link, options));
    put_u32(out, type);
    put_string(out, name ? name : "");
    put_u32(out, size);
    put_bytes(out, data, size);
    return out->failed ? OUT_OF_MEMORY : 0;
}

int link_add_file(void *link, int type, const char *path, load_options options) {
    text image = {0};
    int status = read_image(path, &image);
    if (!status) status = link_add(link, type, image.data, image.length, path, options);
    text_release(&image);
    return status;
}

static int read_outcome(void *context, decoder in) {
    link_state *link = context;
    link->status = (int)get_u32(&in);
    for (struct link_log *log = link->logs; log < link->logs + LOGS; log++) {
        const char *words = get_string(&in);
        const unsigned room = log->words && log->size ? (uintptr_t)*log->size : 0;
        if (!room) continue;
        snprintf(log->words, room, "%s", words);
        *log->size = pointer_of_word(strlen(log->words));
    }
    link->image.length = 0;
    text_append(&link->image, in.at, in.left);
    return link->image.failed ? OUT_OF_MEMORY : 0;
}

int link_complete(void *link, void **out_image, size_t *out_size) {
    PASS(guest_enter());
    const object *own = object_at(link, LINK);
    if (!own) return INVALID_HANDLE;
    if (!out_image) return INVALID_VALUE;
    link_state *state = own->link;
    if (state->request.failed) return OUT_OF_MEMORY;
    put_bytes(begin_question(FORWARD_LINK, own->device), state->request.data,
              state->request.length);
    PASS(ask_question(read_outcome, state));
    PASS(state->status);
    *out_image = state->image.data;
    if (out_size) *out_size = state->image.length;
    return 0;
}

int link_destroy(void *link) {
    object *own = object_at(link, LINK);
    if (!own) return INVALID_HANDLE;
    text_release(&own->link->request);
    text_release(&own->link->image);
    object_release(own);
    return 0;
}

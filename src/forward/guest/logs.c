#include "forward/guest/logs.h"

#include <stdlib.h>

typedef struct callback {
    log_function *function;
    void *data;
    struct callback *next;
} callback;

static callback *callbacks;
// Held while they run, so that none is called once it has been unregistered.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int log_register(log_function *function, void *data, void **out) {
    if (!function) return INVALID_VALUE;
    callback *fresh = malloc(sizeof *fresh);
    if (!fresh) return OUT_OF_MEMORY;
    pthread_mutex_lock(&lock);
    *fresh = (callback){function, data, callbacks};
    callbacks = fresh;
    pthread_mutex_unlock(&lock);
    if (out) *out = fresh;
    return 0;
}

int log_unregister(void *handle) {
    pthread_mutex_lock(&lock);
    callback **link = &callbacks;
    while (*link && *link != handle) link = &(*link)->next;
    const bool is_known = *link != NULL;
    if (is_known) *link = (*link)->next;
    pthread_mutex_unlock(&lock);
    if (is_known) free(handle);
    return is_known ? 0 : INVALID_VALUE;
}

void log_pass_on(decoder entries) {
    if (!entries.left) return;
    pthread_mutex_lock(&lock);
    while (entries.left && !entries.failed) {
        const int level = get_u8(&entries);
        char *message = (char *)get_string(&entries);
        for (const callback *each = callbacks; each && !entries.failed; each = each->next)
            each->function(each->data, level, message, strlen(message));
    }
    pthread_mutex_unlock(&lock);
}

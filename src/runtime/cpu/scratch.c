#include "runtime/cpu/scratch.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

static pthread_key_t key;
static bool has_key;

static void make_key(void) {
    has_key = pthread_key_create(&key, free) == 0;
}

char *scratch_of_thread(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    if (!has_key) return NULL;
    char *scratch = pthread_getspecific(key);
    if (scratch) return scratch;
    scratch = aligned_alloc(SCRATCH_ALIGNMENT, SCRATCH_BYTES);
    if (pthread_setspecific(key, scratch) == 0) return scratch;
    free(scratch);
    return NULL;
}

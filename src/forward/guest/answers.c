#include "forward/guest/answers.h"

#include <stdlib.h>

enum { BUCKETS = 1 << 15, MOST_REMEMBERED_BYTES = 32 << 20 };

typedef struct entry {
    digest question;
    struct entry *next;
    size_t size;
    char bytes[];
} entry;

static entry *buckets[BUCKETS];
static size_t remembered_bytes;

// A program whose shapes never repeat would otherwise grow for ever.
static void forget_all(void) {
    for (size_t i = 0; i < BUCKETS; i++)
        for (entry *first; (first = buckets[i]); free(first)) buckets[i] = first->next;
    remembered_bytes = 0;
}

void forget_answers(void) {
    pthread_mutex_lock(&guest_lock);
    forget_all();
    pthread_mutex_unlock(&guest_lock);
}

void remember_answer(digest question, decoder answer) {
    entry *fresh = malloc(sizeof *fresh + answer.left), **bucket = &buckets[question.low % BUCKETS];
    if (!fresh) return;
    *fresh = (entry){.question = question, .size = answer.left};
    get_bytes(&answer, fresh->bytes, answer.left);
    pthread_mutex_lock(&guest_lock);
    if (remembered_bytes > MOST_REMEMBERED_BYTES) forget_all();
    remembered_bytes += sizeof *fresh + fresh->size;
    fresh->next = *bucket;
    *bucket = fresh;
    pthread_mutex_unlock(&guest_lock);
}

bool recall_answer(digest question, answer_reader *use, void *context) {
    pthread_mutex_lock(&guest_lock);
    const entry *found = buckets[question.low % BUCKETS];
    while (found && !same_digest(found->question, question)) found = found->next;
    if (found) use(context, (decoder){found->bytes, found->size, false});
    pthread_mutex_unlock(&guest_lock);
    return found;
}

#include "forward/guest/answers.h"

#include "support/base/clock.h"
#include "support/base/numbers.h"
#include "support/cache/cache.h"

#include <stdlib.h>

enum { MOST_SAVED_BYTES = 8 << 20, LONGEST_PAUSE_SECONDS = 64 };

// Raise this when a key or an answer changes its meaning.
#define ANSWERS_FORMAT "1"

struct answers {
    digest_map map;
    cache_key file;
    answers *_Atomic chosen; // Once the worker has been asked: this one, or else `unsaved`.
    bool has_news;
};

static answers saved[LIBRARY_COUNT], unsaved;
static atomic_bool has_any_news;
static atomic_int_least64_t next_save;
static atomic_int owner; // A forked child leaves the saving to its parent.

// ---- Opening ----

// The keys of the table's calls hold their places in it.
static digest digest_of_table(void) {
    digest all = digest_of(WICK_VERSION ANSWERS_FORMAT, sizeof(WICK_VERSION ANSWERS_FORMAT));
    for (const call_traits *each = call_table; each < call_table + CALL_COUNT; each++) {
        all = digest_after(all, each->name, strlen(each->name));
        all = digest_after(all, each->parameters, each->count * sizeof *each->parameters);
    }
    return all;
}

static bool open_answers(library_id library) {
    digest parts[] = {digest_of_table(), {library, 0}, {0}};
    put_u8(begin_question(FORWARD_FINGERPRINT, 0), library);
    if (ask_for(&parts[2], sizeof *parts)) return false;
    // A worker may share this folder, and there the key of some bytes is that of an image.
    char name[sizeof "answers " + 2 * sizeof(digest)];
    const digest all = digest_of(parts, sizeof parts);
    snprintf(name, sizeof name, "answers %016jx%016jx", (uintmax_t)all.low, (uintmax_t)all.high);
    const cache_key file = cache_key_of((const char *[]){name}, 1);
    void *records;
    size_t size;
    cache_get(&file, &records, &size);
    pthread_mutex_lock(&guest_lock);
    saved[library].file = file;
    map_read(&saved[library].map, (decoder){records, size, false}, true);
    pthread_mutex_unlock(&guest_lock);
    free(records);
    if (!atomic_exchange(&owner, getpid())) next_save = now_nanoseconds() + SECOND;
    return true;
}

answers *saved_answers(library_id library) {
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    // The others' answers are few, or may depend on settings of a handle that no key holds.
    if (library != LIBRARY_CUDA && library != LIBRARY_CUBLASLT && library != LIBRARY_CUDNN)
        return &unsaved;
    answers *own = &saved[library];
    if (own->chosen) return own->chosen;
    pthread_mutex_lock(&opening);
    if (!own->chosen) own->chosen = open_answers(library) ? own : &unsaved;
    pthread_mutex_unlock(&opening);
    return own->chosen;
}

answers *unsaved_answers(void) {
    return &unsaved;
}

// ---- Remembering ----

static void note_use(answers *known, map_entry *entry) {
    if (!entry || entry->is_used) return;
    entry->is_used = true;
    if (entry->is_saved || known == &unsaved) return;
    known->has_news = true;
    has_any_news = true;
}

void remember_answer(answers *known, digest question, decoder answer) {
    if (answer.failed) return;
    pthread_mutex_lock(&guest_lock);
    note_use(known, map_put(&known->map, question, answer.at, answer.left));
    pthread_mutex_unlock(&guest_lock);
}

void remember_ahead(decoder records) {
    pthread_mutex_lock(&guest_lock);
    map_read(&unsaved.map, records, false);
    pthread_mutex_unlock(&guest_lock);
}

bool recall_answer(answers *known, digest question, answer_reader *use, void *context) {
    pthread_mutex_lock(&guest_lock);
    map_entry *found = map_find(&known->map, question);
    note_use(known, found);
    if (found && use) use(context, bytes_of(found));
    pthread_mutex_unlock(&guest_lock);
    return found;
}

int copy_answer(void *out, decoder answer) {
    text *copy = out;
    if (answer.left) text_append(copy, answer.at, answer.left);
    return copy->failed ? OUT_OF_MEMORY : 0;
}

// ---- Saving ----

static pthread_mutex_t saving = PTHREAD_MUTEX_INITIALIZER;

static bool take_news(answers *own) {
    pthread_mutex_lock(&guest_lock);
    const bool has_news = own->has_news;
    own->has_news = false;
    pthread_mutex_unlock(&guest_lock);
    return has_news;
}

// The file is read again, for what other guests have added since. If two save at the same moment,
// one's news is lost, and is asked for again in a later run.
static void save(answers *own) {
    void *older;
    size_t size;
    text records = {0};
    cache_get(&own->file, &older, &size);
    pthread_mutex_lock(&guest_lock);
    map_write(&own->map, (decoder){older, size, false}, MOST_SAVED_BYTES, &records);
    pthread_mutex_unlock(&guest_lock);
    if (records.length && !records.failed) cache_put(&own->file, records.data, records.length);
    text_release(&records);
    free(older);
}

__attribute__((destructor)) static void save_all(void) {
    if (owner != getpid()) return;
    pthread_mutex_lock(&saving);
    has_any_news = false;
    for (answers *own = saved; own < saved + LIBRARY_COUNT; own++)
        if (take_news(own)) save(own);
    pthread_mutex_unlock(&saving);
}

// The pauses grow, so that a program with ever new shapes spends little of its time here.
void save_answers_when_due(void) {
    static atomic_int pause_seconds = 1;
    if (!has_any_news || now_nanoseconds() < next_save) return;
    next_save = now_nanoseconds() + pause_seconds * SECOND;
    pause_seconds = (int)min_i64(2 * (int64_t)pause_seconds, LONGEST_PAUSE_SECONDS);
    save_all();
}

void discard_answers(void) {
    pthread_mutex_lock(&saving);
    for (answers *own = saved; own < saved + LIBRARY_COUNT; own++) {
        if (own->chosen != own) continue;
        pthread_mutex_lock(&guest_lock);
        map_clear(&own->map);
        own->has_news = false;
        pthread_mutex_unlock(&guest_lock);
        cache_remove(&own->file);
    }
    pthread_mutex_unlock(&saving);
}

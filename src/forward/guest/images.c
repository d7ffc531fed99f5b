#include "forward/guest/images.h"

#include "fatbin/image.h"
#include "forward/guest/answers.h"
#include "forward/guest/devices.h"
#include "forward/guest/memory.h"
#include "support/base/numbers.h"
#include "support/cache/cache.h"

#include <stdlib.h>
#include <wick/fatbin.h>

// ---- Images that the worker holds ----
//
// An image that has loaded before can load with no wait, but only if the worker is sure to have it,
// and its cache may drop one at any time. So the guest remembers which image followed which. When
// it must wait for one, it asks the worker to hold those that came next.

typedef struct key_list {
    cache_key each[MOST_HELD_IMAGES];
    size_t count;
} key_list;

static key_list held;
static cache_key latest; // Zeros before the first.

static size_t index_in(const key_list *list, const cache_key *key) {
    size_t index = 0;
    while (index < list->count && memcmp(&list->each[index], key, sizeof *key) != 0) index++;
    return index;
}

static bool is_in(const key_list *list, const cache_key *key) {
    return index_in(list, key) < list->count;
}

// The worker lets go of an image as it loads it.
static void drop_held(const cache_key *key) {
    const size_t index = index_in(&held, key);
    if (index < held.count) held.each[index] = held.each[--held.count];
}

static digest key_of_follower(const cache_key *key) {
    return digest_after(digest_of(key, sizeof *key), "next", sizeof "next");
}

static int read_key(void *out, decoder in) {
    get_bytes(&in, out, sizeof(cache_key));
    return 0;
}

static void list_followers(answers *known, const cache_key *first, key_list *out) {
    cache_key key = *first;
    out->count = 0;
    while (held.count + out->count < MOST_HELD_IMAGES &&
           recall_answer(known, key_of_follower(&key), read_key, &key) && !is_in(&held, &key) &&
           !is_in(out, &key) && memcmp(&key, first, sizeof key) != 0)
        out->each[out->count++] = key;
}

// ---- Loading ----

typedef struct loading {
    const object *module;
    const char *bytes, *kernel;
    size_t size;
    cache_key key;
    answers *known;
    key_list followers;
} loading;

// A worker that lacked one image probably lacks the next, which is then sent with no asking.
static bool was_lacking;

digest key_of_kernel(const object *module, const char *name) {
    return digest_after(module->digest, name, strlen(name) + 1);
}

static void put_load(text *out, const loading *job, const char *kernel) {
    put_u32(out, number_of(job->module));
    put_bytes(out, &job->key, sizeof job->key);
    put_string(out, kernel ? kernel : "");
    put_u32(out, job->followers.count);
    put_bytes(out, job->followers.each, job->followers.count * sizeof job->key);
}

static int read_loaded(void *context, decoder in) {
    const loading *job = context;
    was_lacking = !get_u8(&in);
    for (size_t i = 0; i < job->followers.count; i++)
        if (get_u8(&in)) held.each[held.count++] = job->followers.each[i];
    if (job->kernel && in.left && !in.failed)
        remember_answer(job->known, key_of_kernel(job->module, job->kernel), in);
    remember_answer(job->known, job->module->digest, (decoder){0});
    return 0;
}

static int ask_to_load(loading *job) {
    put_load(begin_question(FORWARD_LOAD, job->module->device), job, job->kernel);
    return ask_question(read_loaded, job);
}

static int send_and_load(loading *job) {
    for (size_t done = 0; done < job->size; done += bulk_of(job->size - done)) {
        begin_message(FORWARD_IMAGE, job->module->device);
        PASS(send_message(job->bytes + done, bulk_of(job->size - done)));
    }
    return ask_to_load(job);
}

static int load_by_key(loading *job) {
    const bool has_loaded = recall_answer(job->known, job->module->digest, NULL, NULL);
    const bool is_held = is_in(&held, &job->key);
    drop_held(&job->key);
    if (has_loaded && is_held && !is_nearly_full(job->module->device)) {
        put_load(begin_message(FORWARD_LOAD, job->module->device), job, NULL);
        return send_message(NULL, 0);
    }
    list_followers(job->known, &job->key, &job->followers);
    const int status = was_lacking && !is_held ? FILE_NOT_FOUND : ask_to_load(job);
    return status == FILE_NOT_FOUND ? send_and_load(job) : status;
}

static int load_bytes(object *module, const char *bytes, size_t size, const char *kernel) {
    if (size > MOST_IMAGE_BYTES) return INVALID_IMAGE;
    loading job = {.module = module,
                   .bytes = bytes,
                   .kernel = kernel,
                   .size = size,
                   .key = cache_key_of_bytes(bytes, size),
                   .known = saved_answers(LIBRARY_CUDA)};
    module->digest =
        digest_after(digest_of(&job.key, sizeof job.key), &module->device, sizeof(int));
    PASS(load_by_key(&job));
    remember_answer(job.known, key_of_follower(&latest),
                    (decoder){(const char *)&job.key, sizeof job.key, false});
    latest = job.key;
    return 0;
}

// NULL if the worker's driver should see it all.
static void *cut_down(const void *image, size_t size, int device, size_t *out_size) {
    const int *attributes = attributes_of(device);
    wick_binary *binary;
    void *smaller = NULL;
    if (worker_forces_jit || wick_binary_from_memory(image, size, &binary) != WICK_OK) return NULL;
    const wick_fatbin *fatbin = wick_binary_fatbin(binary, 0);
    const wick_entry *chosen =
        fatbin && !fatbin->is_bare
            ? wick_fatbin_choose(fatbin, 10 * attributes[MAJOR] + attributes[MINOR])
            : NULL;
    if (chosen && wick_fatbin_write(&chosen, 1, &smaller, out_size) != WICK_OK) smaller = NULL;
    wick_binary_close(binary);
    return smaller;
}

int load_image(object *module, const void *image, const char *kernel) {
    image = image_unwrap(image);
    const size_t size = image_size(image);
    size_t smaller_size;
    void *smaller = cut_down(image, size, module->device, &smaller_size);
    const int status = smaller ? load_bytes(module, smaller, smaller_size, kernel)
                               : load_bytes(module, image, size, kernel);
    free(smaller);
    return status;
}

#include "forward/guest/images.h"

#include "fatbin/image.h"
#include "forward/guest/devices.h"
#include "support/base/numbers.h"
#include "support/cache/cache.h"

#include <stdlib.h>
#include <wick/fatbin.h>

static int ask_to_load(const object *module, const cache_key *key) {
    text *out = begin_question(FORWARD_LOAD, module->device);
    put_u32(out, number_of(module));
    put_bytes(out, key, sizeof *key);
    return ask_question(NULL, NULL);
}

static int load_bytes(const object *module, const char *bytes, size_t size) {
    if (size > MOST_IMAGE_BYTES) return INVALID_IMAGE;
    const cache_key key = cache_key_of_bytes(bytes, size);
    const int status = ask_to_load(module, &key);
    if (status != FILE_NOT_FOUND) return status;
    for (size_t done = 0; done < size; done += bulk_of(size - done)) {
        begin_message(FORWARD_IMAGE, module->device);
        PASS(send_message(bytes + done, bulk_of(size - done)));
    }
    return ask_to_load(module, &key);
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

int load_image(const object *module, const void *image) {
    image = image_unwrap(image);
    const size_t size = image_size(image);
    size_t smaller_size;
    void *smaller = cut_down(image, size, module->device, &smaller_size);
    const int status =
        smaller ? load_bytes(module, smaller, smaller_size) : load_bytes(module, image, size);
    free(smaller);
    return status;
}

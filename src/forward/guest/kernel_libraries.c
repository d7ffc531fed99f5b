#include "forward/guest/kernel_libraries.h"

#include "fatbin/image.h"
#include "forward/guest/devices.h"
#include "forward/guest/refusals.h"
#include "forward/guest/registry.h"

#include <stdlib.h>

typedef struct library_state {
    void *fatbin;
    _Alignas(16) char image[];
} library_state;

static int check_own_options(load_options own) {
    if (own.count && !own.options) return INVALID_VALUE;
    for (unsigned i = 0; i < own.count; i++)
        if (own.options[i] != BINARY_IS_PRESERVED) return REFUSE("that option of a library");
    return 0;
}

int kernels_load(void **out, const void *image, load_options jit, load_options own) {
    PASS(guest_enter());
    if (!out || !image) return INVALID_VALUE;
    PASS(apply_jit_options(jit));
    PASS(check_own_options(own));
    image = image_unwrap(image);
    const size_t size = image_size(image);
    object *made = object_create(KERNEL_LIBRARY, 0);
    if (!made || !(made->library = malloc(sizeof *made->library + size)))
        return object_discard(made, OUT_OF_MEMORY);
    memcpy(made->library->image, image, size);
    made->library->fatbin = register_fatbin(made->library->image);
    if (!made->library->fatbin) return object_discard(made, OUT_OF_MEMORY);
    *out = made;
    return 0;
}

int kernels_load_file(void **out, const char *path, load_options jit, load_options own) {
    text image = {0};
    int status = read_image(path, &image);
    if (!status) status = kernels_load(out, image.data, jit, own);
    text_release(&image);
    return status;
}

int kernels_unload(void *library) {
    object *own = object_at(library, KERNEL_LIBRARY);
    if (!own) return INVALID_VALUE;
    unregister_fatbin(own->library->fatbin);
    object_release(own);
    return 0;
}

static int key_of(void *library, const char *name, void **out) {
    const object *own = object_at(library, KERNEL_LIBRARY);
    if (!own || !name) return own ? INVALID_VALUE : INVALID_HANDLE;
    *out = register_name(own->library->fatbin, name);
    return *out ? 0 : OUT_OF_MEMORY;
}

int kernels_find(void **out, void *library, const char *name) {
    void *key;
    if (!out) return INVALID_VALUE;
    PASS(key_of(library, name, &key));
    const int status = function_of(&(void *){NULL}, key);
    if (!status) *out = key;
    return status == INVALID_DEVICE_FUNCTION ? NOT_FOUND : status;
}

int kernels_variable(void **out, size_t *out_bytes, void *library, const char *name) {
    void *key;
    PASS(key_of(library, name, &key));
    const int status = variable_of(out, out_bytes, key);
    return status == INVALID_SYMBOL ? NOT_FOUND : status;
}

// PyTorch prepares its kernels for every GPU. Loading them there would make a context on each,
// which takes hundreds of megabytes from whoever is using it.
static bool is_unused(int device) {
    int is_active;
    return context_state(device, NULL, &is_active) == 0 && !is_active;
}

static bool run_the_same_code(int first, int second) {
    const int *a = attributes_of(first), *b = attributes_of(second);
    return a[MAJOR] == b[MAJOR] && a[MINOR] == b[MINOR];
}

int kernel_get_on(int device, int *out, int which, const void *kernel) {
    void *function;
    PASS(device_check(device));
    const bool is_constant = which < FUNCTION_MOST_DYNAMIC_BYTES;
    if (is_constant && is_unused(device) && run_the_same_code(device, device_of(NULL)))
        device = device_of(NULL);
    PASS(ON_DEVICE(device, function_of(&function, kernel)));
    return function_attribute(out, which, function);
}

int kernel_set_on(int device, const void *kernel, int which, int value) {
    void *function;
    PASS(device_check(device));
    if (is_unused(device)) return defer_setting(kernel, device, which, value);
    PASS(ON_DEVICE(device, function_of(&function, kernel)));
    return function_set(function, which, value);
}

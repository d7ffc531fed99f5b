#include "forward/guest/modules.h"

#include "forward/guest/addresses.h"
#include "forward/guest/answers.h"
#include "forward/guest/calls.h"
#include "forward/guest/devices.h"
#include "forward/guest/images.h"
#include "forward/guest/memory.h"
#include "forward/guest/refusals.h"
#include "support/base/numbers.h"

#include <stdio.h>
#include <stdlib.h>

// A function or a variable that has been asked for.
typedef struct member {
    struct member *next;
    object *function;
    struct variable {
        void *address;
        size_t bytes;
    } variable;
    char name[];
} member;

// Guards the members, and the worker's one image. Unlike guest_lock, it is held across waits.
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

// ---- Modules ----

int module_load(void **out, const void *image) {
    return module_load_for(out, image, NULL);
}

int module_load_for(void **out, const void *image, const char *kernel) {
    PASS(guest_enter());
    if (!out || !image) return INVALID_VALUE;
    object *own = object_create(MODULE, device_of(NULL));
    if (!own) return OUT_OF_MEMORY;
    pthread_mutex_lock(&loading);
    const int status = load_image(own, image, kernel);
    pthread_mutex_unlock(&loading);
    if (status) return object_discard(own, status);
    *out = own;
    return 0;
}

int read_image(const char *path, text *out) {
    FILE *file = path ? fopen(path, "rbe") : NULL;
    if (!file) return path ? FILE_NOT_FOUND : INVALID_VALUE;
    char piece[4096];
    for (size_t size; (size = fread(piece, 1, sizeof piece, file)) > 0;)
        text_append(out, piece, size);
    fclose(file);
    return out->failed ? OUT_OF_MEMORY : out->data ? 0 : INVALID_IMAGE;
}

int module_load_file(void **out, const char *path) {
    text image = {0};
    int status = read_image(path, &image);
    if (!status) status = module_load(out, image.data);
    text_release(&image);
    return status;
}

// The logs stay empty. Any other option would change the code.
int apply_jit_options(load_options jit) {
    if (jit.count && (!jit.options || !jit.values)) return INVALID_VALUE;
    for (unsigned i = 0; i < jit.count; i++) {
        const int option = jit.options[i];
        if (option == INFO_LOG || option == ERROR_LOG) {
            if (jit.values[i]) *(char *)jit.values[i] = '\0';
        } else if (option == INFO_LOG_SIZE || option == ERROR_LOG_SIZE) {
            jit.values[i] = NULL;
        } else if (option != VERBOSE_LOG) {
            return REFUSE("that option for compiling a module");
        }
    }
    return 0;
}

int module_load_with(void **out, const void *image, load_options jit) {
    PASS(apply_jit_options(jit));
    return module_load(out, image);
}

int module_unload(void *module) {
    PASS(guest_enter());
    const object *own = object_at(module, MODULE);
    if (!own) return INVALID_HANDLE;
    member *members = own->members; // The object is about to go.
    const int status = inner_unload_module(module);
    for (member *first; (first = members); free(first)) {
        members = first->next;
        if (first->function) object_release(first->function);
        range_remove(first->variable.address, VARIABLE);
    }
    return status;
}

// ---- Their members ----

static int read_layout(object *function, decoder in) {
    int attributes[FUNCTION_ATTRIBUTES];
    get_bytes(&in, attributes, sizeof attributes);
    const uint32_t count = get_count(&in);
    function_state *own = malloc(sizeof *own + count * sizeof *own->parameters);
    if (!own) return OUT_OF_MEMORY;
    *own = (function_state){.parameter_count = count};
    memcpy(own->settings.attributes, attributes, sizeof attributes);
    get_bytes(&in, own->parameters, count * sizeof *own->parameters);
    int64_t bytes = 0;
    for (uint32_t i = 0; i < count; i++)
        bytes = max_i64(bytes, (int64_t)own->parameters[i].offset + own->parameters[i].size);
    own->parameter_bytes = bytes;
    function->function = own;
    return is_fully_read(&in) && bytes <= MOST_PARAMETER_BYTES ? 0 : UNKNOWN_ERROR;
}

// A function that goes back to its old settings has its old digest, and so its old answers.
static void renew_digest(object *own) {
    own->digest = digest_of(&own->function->settings, sizeof own->function->settings);
}

// `out_layout` starts empty. If it is remembered, the worker is only told to find the kernel.
static int find_layout(const object *own, const object *module, const char *name,
                       text *out_layout) {
    answers *known = saved_answers(LIBRARY_CUDA);
    const digest key = key_of_kernel(module, name);
    const bool is_known =
        !is_nearly_full(module->device) && recall_answer(known, key, copy_answer, out_layout);
    if (out_layout->failed) return OUT_OF_MEMORY;
    text *out = (is_known ? begin_message : begin_question)(FORWARD_FUNCTION, module->device);
    PUT_EACH(uint32_t, out, number_of(own), number_of(module));
    put_string(out, name);
    put_u8(out, is_known);
    put_digest(out, digest_of(out_layout->data, out_layout->length));
    if (is_known) return send_message(NULL, 0);
    PASS(ask_question(copy_answer, out_layout));
    remember_answer(known, key, decoder_of(out_layout));
    return 0;
}

static int ask_for_function(const object *module, member *fresh) {
    object *own = object_create(FUNCTION, module->device);
    if (!own) return OUT_OF_MEMORY;
    text layout = {0};
    int status = find_layout(own, module, fresh->name, &layout);
    if (!status) status = read_layout(own, decoder_of(&layout));
    text_release(&layout);
    if (status) return object_discard(own, status);
    own->function->name = fresh->name;
    own->function->settings.identity = key_of_kernel(module, fresh->name);
    own->is_lasting = true;
    renew_digest(own);
    fresh->function = own;
    return 0;
}

static int ask_for_variable(const object *module, member *fresh) {
    text *out = begin_question(FORWARD_VARIABLE, module->device);
    put_u32(out, number_of(module));
    put_string(out, fresh->name);
    PASS(ask_for(&fresh->variable, sizeof fresh->variable));
    const int status = range_add(
        (range){fresh->variable.address, fresh->variable.bytes, VARIABLE, module->device});
    return status == OUT_OF_MEMORY ? status : 0;
}

static int add_member(object *module, const char *name, bool is_function, const member **out) {
    member *fresh = calloc(1, sizeof *fresh + strlen(name) + 1);
    if (!fresh) return OUT_OF_MEMORY;
    memcpy(fresh->name, name, strlen(name) + 1);
    const int status = (is_function ? ask_for_function : ask_for_variable)(module, fresh);
    if (status) {
        free(fresh);
        return status;
    }
    fresh->next = module->members;
    module->members = fresh;
    *out = fresh;
    return 0;
}

static int find_member(void *module, const char *name, bool is_function, const member **out) {
    PASS(guest_enter());
    object *own = object_at(module, MODULE);
    if (!own || !name) return own ? INVALID_VALUE : INVALID_HANDLE;
    pthread_mutex_lock(&loading);
    *out = own->members;
    while (*out && (!(*out)->function == is_function || strcmp((*out)->name, name) != 0))
        *out = (*out)->next;
    const int status = *out ? 0 : add_member(own, name, is_function, out);
    pthread_mutex_unlock(&loading);
    return status;
}

int module_function(void **out, void *module, const char *name) {
    const member *found;
    if (!out) return INVALID_VALUE;
    PASS(find_member(module, name, true, &found));
    *out = found->function;
    return 0;
}

int module_variable(void **out, size_t *out_bytes, void *module, const char *name) {
    const member *found;
    PASS(find_member(module, name, false, &found));
    if (out) *out = found->variable.address;
    if (out_bytes) *out_bytes = found->variable.bytes;
    return 0;
}

// ---- A function's attributes ----

int function_attribute(int *out, int which, void *function) {
    const object *own = object_at(function, FUNCTION);
    if (!own) return INVALID_HANDLE;
    const int value = which >= 0 && which < FUNCTION_ATTRIBUTES
                          ? own->function->settings.attributes[which]
                          : NO_ATTRIBUTE;
    return give_int(out, value, value == NO_ATTRIBUTE ? INVALID_VALUE : 0);
}

// Libraries set the limit of shared memory before every launch, so that must not wait.
int function_set(void *function, int which, int value) {
    int before;
    PASS(function_attribute(&before, which, function));
    if (value == before && which >= FUNCTION_MOST_DYNAMIC_BYTES) return 0;
    object *own = function;
    int *attributes = own->function->settings.attributes;
    const bool is_sure =
        which == FUNCTION_MOST_DYNAMIC_BYTES && value >= 0 &&
        value <= attributes_of(own->device)[MOST_SHARED_BYTES] - attributes[FUNCTION_SHARED_BYTES];
    PASS((is_sure ? inner_set_attribute : inner_try_attribute)(own, which, value));
    attributes[which] = value;
    renew_digest(own);
    return 0;
}

int function_prefer_cache(void *function, int choice) {
    object *own = object_at(function, FUNCTION);
    if (!own) return INVALID_HANDLE;
    PASS(inner_set_function_cache(own, choice));
    own->function->settings.cache_choice = choice;
    renew_digest(own);
    return 0;
}

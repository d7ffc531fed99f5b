#include "forward/guest/registry.h"

#include "forward/guest/copies.h"
#include "forward/guest/devices.h"
#include "forward/guest/modules.h"
#include "support/base/numbers.h"

#include <stdlib.h>

enum { BUCKETS = 1 << 16 };

// An attribute that a kernel is to have, on a device where it has not been loaded.
typedef struct deferred {
    int device, which, value;
    struct deferred *next;
} deferred;

typedef struct symbol {
    const void *key;
    const char *name;
    struct fatbin_record *owner;
    struct symbol *next_in_bucket, *next_of_owner;
    void *_Atomic *_Atomic functions; // By device, once one is used.
    deferred *settings;               // The oldest first.
    char copied_name[];               // For register_name.
} symbol;

typedef struct fatbin_record {
    const void *wrapper;
    symbol *symbols;
    void *modules[MOST_GPUS];
} fatbin_record;

static symbol *buckets[BUCKETS];
static pthread_mutex_t resolving = PTHREAD_MUTEX_INITIALIZER; // Guards the modules, across waits.

static symbol **bucket_of(const void *key) {
    return &buckets[hash_word(0, (uintptr_t)key) % BUCKETS];
}

void *register_fatbin(const void *wrapper) {
    fatbin_record *own = calloc(1, sizeof *own);
    if (own) own->wrapper = wrapper;
    return own;
}

// A template's kernel may be in several fatbins, under one stub. The first is used.
static void add_symbol(symbol *fresh, fatbin_record *owner, const void *key, const char *name) {
    symbol **link = bucket_of(key);
    pthread_mutex_lock(&guest_lock);
    *fresh = (symbol){.key = key, .name = name, .owner = owner, .next_of_owner = owner->symbols};
    while (*link) link = &(*link)->next_in_bucket;
    *link = owner->symbols = fresh;
    pthread_mutex_unlock(&guest_lock);
}

int register_symbol(void *fatbin, const void *key, const char *name) {
    symbol *fresh = fatbin ? malloc(sizeof *fresh) : NULL;
    if (fresh) add_symbol(fresh, fatbin, key, name);
    return fresh ? 0 : OUT_OF_MEMORY;
}

// Such a symbol is its own key.
void *register_name(void *fatbin, const char *name) {
    const size_t size = strlen(name) + 1;
    pthread_mutex_lock(&resolving);
    symbol *own = ((fatbin_record *)fatbin)->symbols;
    while (own && strcmp(own->name, name) != 0) own = own->next_of_owner;
    if (!own && (own = malloc(sizeof *own + size)))
        add_symbol(own, fatbin, own, memcpy(own->copied_name, name, size));
    pthread_mutex_unlock(&resolving);
    return own;
}

int unregister_fatbin(void *fatbin) {
    fatbin_record *own = fatbin;
    if (!own) return 0;
    pthread_mutex_lock(&guest_lock);
    for (symbol *first; (first = own->symbols); free(first)) {
        symbol **link = bucket_of(first->key);
        while (*link != first) link = &(*link)->next_in_bucket;
        *link = first->next_in_bucket;
        own->symbols = first->next_of_owner;
        free(first->functions);
        for (deferred *each; (each = first->settings); free(each)) first->settings = each->next;
    }
    pthread_mutex_unlock(&guest_lock);
    for (int device = 0; device < MOST_GPUS; device++)
        if (own->modules[device]) module_unload(own->modules[device]);
    free(own);
    return 0;
}

// Removes one of the device's modules from the registry and gives it, or NULL if none is left.
static void *take_module(int device) {
    void *module = NULL;
    pthread_mutex_lock(&guest_lock);
    for (size_t i = 0; i < BUCKETS; i++) {
        for (const symbol *each = buckets[i]; each; each = each->next_in_bucket) {
            if (each->functions) each->functions[device] = NULL;
            if (!module) {
                module = each->owner->modules[device];
                each->owner->modules[device] = NULL;
            }
        }
    }
    pthread_mutex_unlock(&guest_lock);
    return module;
}

void unload_registered(int device) {
    for (void *module; (module = take_module(device));) module_unload(module);
}

static symbol *find_symbol(const void *key) {
    pthread_mutex_lock(&guest_lock);
    symbol *found = *bucket_of(key);
    while (found && found->key != key) found = found->next_in_bucket;
    pthread_mutex_unlock(&guest_lock);
    return found;
}

static int module_of(symbol *wanted, bool is_kernel, void **out) {
    const char *kernel = is_kernel ? wanted->name : NULL;
    void **module = &wanted->owner->modules[device_of(NULL)];
    pthread_mutex_lock(&resolving);
    if (!wanted->functions) wanted->functions = calloc(MOST_GPUS, sizeof *wanted->functions);
    const int status = !wanted->functions ? OUT_OF_MEMORY
                       : *module          ? 0
                                          : module_load_for(module, wanted->owner->wrapper, kernel);
    *out = *module;
    pthread_mutex_unlock(&resolving);
    return status;
}

// ---- Kernels ----

int kernel_of(const void **out, const void *stub) {
    if (!out) return INVALID_VALUE;
    if (!find_symbol(stub)) return INVALID_DEVICE_FUNCTION;
    *out = stub;
    return 0;
}

int defer_setting(const void *stub, int device, int which, int value) {
    symbol *found = find_symbol(stub);
    if (!found) return INVALID_DEVICE_FUNCTION;
    deferred *fresh = malloc(sizeof *fresh), **link = &found->settings;
    if (!fresh) return OUT_OF_MEMORY;
    *fresh = (deferred){device, which, value, NULL};
    pthread_mutex_lock(&resolving);
    while (*link) link = &(*link)->next;
    *link = fresh;
    pthread_mutex_unlock(&resolving);
    return 0;
}

static int apply_settings(symbol *own, int device, void *function) {
    int status = 0;
    pthread_mutex_lock(&resolving);
    for (deferred **link = &own->settings, *each; !status && (each = *link);) {
        if (each->device != device) {
            link = &each->next;
            continue;
        }
        status = function_set(function, each->which, each->value);
        *link = each->next;
        free(each);
    }
    pthread_mutex_unlock(&resolving);
    return status;
}

int function_of(void **out, const void *stub) {
    PASS(guest_enter());
    if (!out) return INVALID_VALUE;
    if ((*out = object_at(stub, FUNCTION))) return 0;
    symbol *found = find_symbol(stub);
    if (!found) return INVALID_DEVICE_FUNCTION;
    const int device = device_of(NULL);
    if (found->functions && (*out = found->functions[device])) return 0;
    void *module;
    PASS(module_of(found, true, &module));
    int status = module_function(out, module, found->name);
    if (!status) status = apply_settings(found, device, *out);
    if (!status) found->functions[device] = *out;
    return status == NOT_FOUND ? INVALID_DEVICE_FUNCTION : status;
}

int describe_kernel(function_attributes *out, const void *stub) {
    void *function;
    PASS(function_of(&function, stub));
    if (!out) return INVALID_VALUE;
    int a[FUNCTION_ATTRIBUTES] = {0}; // By the driver's numbers, which are in another order.
    for (int which = 0; which < FUNCTION_ATTRIBUTES; which++)
        function_attribute(&a[which], which, function);
    *out = (function_attributes){a[1],  a[2],  a[3], a[0], a[4],  a[5],
                                 a[6],  a[7],  a[8], a[9], a[10], {a[11], a[12], a[13]},
                                 a[15], a[14], {0}};
    return 0;
}

// ---- Variables ----

int variable_of(void **out, size_t *out_bytes, const void *shadow) {
    PASS(guest_enter());
    symbol *found = find_symbol(shadow);
    void *module;
    if (!found) return INVALID_SYMBOL;
    PASS(module_of(found, false, &module));
    const int status = module_variable(out, out_bytes, module, found->name);
    return status == NOT_FOUND ? INVALID_SYMBOL : status;
}

int copy_variable(const void *shadow, bool is_write, void *other, size_t bytes, size_t offset,
                  int direction, void *stream, bool is_synchronous) {
    void *start;
    size_t size;
    PASS(variable_of(&start, &size, shadow));
    if (offset > size || bytes > size - offset) return INVALID_VALUE;
    char *there = (char *)start + offset;
    return copy_bytes(is_write ? there : other, is_write ? other : there, bytes, direction, stream,
                      is_synchronous);
}

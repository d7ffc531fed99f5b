#include "runtime/device/device.h"

#include "support/base/numbers.h"
#include "support/base/processors.h"
#include "support/base/threads.h"
#include "support/profile/span.h"

#include <stdlib.h>

enum { LOADS_BETWEEN_SWEEPS = 1024, MOST_LOADING_THREADS = 8 };

struct process_counts process_counts;
_Thread_local capture_counts *thread_capture;

void device_initialise(wick_device *device, const device_operations *operations) {
    device->operations = operations;
    device->references = 1;
    pthread_mutex_init(&device->lock, NULL);
    pthread_cond_init(&device->loaded, NULL);
}

wick_device *device_retain(wick_device *device) {
    device->references++;
    return device;
}

static void drop_kernel(wick_device *device, kernel **link) {
    kernel *gone = *link;
    *link = gone->next;
    if (!gone->failure) device->operations->unload(gone);
    free(gone->failure);
    free(gone);
}

void wick_device_close(wick_device *device) {
    if (!device || --device->references > 0) return;
    for (kernel **link = device->kernels; link < device->kernels + DEVICE_KERNEL_CHAINS; link++)
        while (*link) drop_kernel(device, link);
    pthread_mutex_destroy(&device->lock);
    pthread_cond_destroy(&device->loaded);
    device->operations->destroy(device);
}

static bool same_kernel(const kernel *a, const kernel *b) {
    if (a->direct != b->direct || a->section_count != b->section_count) return false;
    if (strcmp(a->name, b->name) != 0) return false;
    for (int i = 0; i < a->section_count; i++)
        if (a->sections[i].variant != b->sections[i].variant ||
            !same_program(a->sections[i].code, b->sections[i].code))
            return false;
    return true;
}

// One allocation holds the kernel and its programs.
static kernel *copy_kernel(const kernel *original) {
    size_t bytes = sizeof *original;
    for (int i = 0; i < original->section_count; i++)
        bytes += program_size(original->sections[i].code);
    kernel *copy = malloc(bytes);
    if (!copy) return NULL;
    *copy = *original;
    char *next = (char *)(copy + 1);
    for (section *part = copy->sections; part < copy->sections + copy->section_count; part++) {
        const size_t size = program_size(part->code);
        part->code = memcpy(next, part->code, size);
        next += size;
    }
    return copy;
}

// The link that leads to the kernel, or the NULL at the end of its chain.
static kernel **find(wick_device *device, const kernel *wanted) {
    kernel **link = &device->kernels[wanted->hash % DEVICE_KERNEL_CHAINS];
    while (*link && ((*link)->hash != wanted->hash || !same_kernel(*link, wanted)))
        link = &(*link)->next;
    return link;
}

// A server may meet new formulas for ever. A GPU keeps its kernels, since a stream or a CUDA graph
// may still refer to them.
static void drop_forgotten_kernels(wick_device *device) {
    if (device->kind != kDLCPU || ++device->loads % LOADS_BETWEEN_SWEEPS != 0) return;
    for (size_t chain = 0; chain < DEVICE_KERNEL_CHAINS; chain++) {
        for (kernel **link = &device->kernels[chain], *each; (each = *link);) {
            const bool is_in_use = each->holders || each->is_loading;
            if (is_in_use || each->is_recent) {
                each->is_recent = is_in_use;
                link = &each->next;
            } else {
                drop_kernel(device, link);
            }
        }
    }
}

// Called with the lock, which it lets go of meanwhile, so that threads compile side by side.
static wick_status load_new(wick_device *device, const kernel *wanted) {
    drop_forgotten_kernels(device);
    kernel *fresh = *find(device, wanted) = copy_kernel(wanted);
    if (!fresh) return FAIL_NO_MEMORY();
    fresh->is_loading = true;
    pthread_mutex_unlock(&device->lock);
    const span loading = span_begin(EVENT_COMPILE, "load a kernel", 0);
    const wick_status status = span_end(loading, device->operations->load(device, fresh));
    pthread_mutex_lock(&device->lock);
    fresh->is_loading = false;
    if (status == WICK_DEVICE_FAULT) fresh->failure = strdup(wick_error_message());
    if (status != WICK_OK && !fresh->failure) {
        *find(device, wanted) = fresh->next;
        free(fresh);
    }
    pthread_cond_broadcast(&device->loaded);
    return status;
}

wick_status device_kernel(wick_device *device, const kernel *wanted, const kernel **out_kernel) {
    pthread_mutex_lock(&device->lock);
    const kernel *known;
    while ((known = *find(device, wanted)) && known->is_loading)
        pthread_cond_wait(&device->loaded, &device->lock);
    const wick_status status = !known           ? load_new(device, wanted)
                               : known->failure ? FAIL(WICK_DEVICE_FAULT, "%s", known->failure)
                                                : WICK_OK;
    kernel *held = status == WICK_OK ? *find(device, wanted) : NULL;
    if (held) {
        held->is_recent = true;
        held->holders++;
    }
    pthread_mutex_unlock(&device->lock);
    *out_kernel = held;
    return status;
}

typedef struct preload {
    wick_device *device;
    const kernel *const *wanted;
    size_t count;
    atomic_size_t next;
} preload;

static void *load_some(void *context) {
    preload *job = context;
    for (size_t index; (index = job->next++) < job->count;) {
        const kernel *held;
        if (device_kernel(job->device, job->wanted[index], &held) == WICK_OK) kernel_release(held);
    }
    return NULL;
}

void device_preload(wick_device *device, const kernel *const *wanted, size_t count) {
    // A profile shows each compile under the call that needed it, and so on that call's thread.
    if (device->kind == kDLCPU || count < 2 || profile_is_on()) return;
    int64_t missing = 0;
    pthread_mutex_lock(&device->lock);
    for (size_t i = 0; i < count; i++) missing += *find(device, wanted[i]) == NULL;
    pthread_mutex_unlock(&device->lock);
    if (missing < 2) return;

    const int64_t most =
        min_i64(min_i64(missing, MOST_LOADING_THREADS), (int64_t)processors_available());
    preload job = {device, wanted, count, 0};
    pthread_t others[MOST_LOADING_THREADS];
    int started = 0;
    while (started + 1 < most && thread_start(&others[started], load_some, &job)) started++;
    if (started > 0) load_some(&job);
    while (started > 0) pthread_join(others[--started], NULL);
}

void kernel_release(const kernel *held) {
    if (held) ((kernel *)held)->holders--;
}

wick_status device_take_fault(wick_device *device) {
    if (!device->fault_word || !atomic_load_explicit(device->fault_word, memory_order_relaxed))
        return WICK_OK;
    if (thread_capture) return WICK_OK;
    TRY_IN(element_fault_status(atomic_exchange(device->fault_word, 0)), "in an earlier call on %s",
           device->name);
    return WICK_OK;
}

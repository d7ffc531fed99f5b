// The host from the inside.
#pragma once

#include "forward/calls.h"
#include "forward/host/lookahead.h"
#include "forward/host/memory.h"
#include "forward/messages.h"
#include "net/session/session.h"
#include "support/base/arena.h"
#include "support/cache/cache.h"
#include "support/profile/gpu_timer.h"

// A function, as a launch needs it.
typedef struct function_layout {
    char *name;
    uint32_t parameter_count, parameter_bytes, *offsets;
    uint32_t module;
    bool is_expected; // The guest has a layout already, whose digest is this.
    digest expected;
} function_layout;

typedef struct communicator communicator; // Of NCCL's.

// What one of the guest's numbers stands for.
typedef struct host_object {
    void *real; // NVIDIA's handle.
    handle_kind kind;
    CUstream stream; // That a library's handle has been set to.
    char *scalars;   // Of a cuDNN variant pack: copies of the scalars that it points at.
    uint32_t scalar_count;
    function_layout function;
    char *image;            // Of a module that has yet to load.
    descriptor *descriptor; // Of cuDNN's backend.
    communicator *communicator;
    // Of an object that its caller owns. Others may point at it, so it stays with the number.
    void *storage;
    uint64_t offer; // The serial of an event's, or 0: see offers.h.
} host_object;

// An image that the guest will soon load, and that the cache can therefore no longer drop.
typedef struct held_image {
    cache_key key;
    char *bytes;
    size_t size;
} held_image;

struct host {
    session *session;
    const char *own_gpus;      // The worker's CUDA_VISIBLE_DEVICES, or NULL.
    int gpu_count;             // 0 until CUDA has started.
    gpu_timer gpus[MOST_GPUS]; // Each has its GPU's context, once that GPU has been used.
    int current;               // The GPU whose context is current, or -1.

    host_object *handles;
    size_t handle_count;
    guest_memory memory;
    text image; // The pieces so far of the module that is to be loaded.
    held_image held[MOST_HELD_IMAGES];
    size_t held_count, held_bytes;
    lookahead ahead;
    arena buffers; // For what the current call's arguments point at.

    // Of the request that is being served.
    struct served {
        int device;
        const char *name;     // For its failure.
        bool is_of_cuda;      // Its status is CUDA's, and not another library's.
        bool reports_earlier; // Its answer also gives the failure of a call that nobody waited for.
    } served;
};

// A handler gives a status of CUDA's, or of its library's. With `in.failed` set, it has done
// nothing.
typedef int handler(host *self, request *asked);
handler host_text, host_environment;                                      // libraries.c
handler host_start, host_count;                                           // devices.c
handler host_call, host_scalars;                                          // calls.c
handler host_descriptor;                                                  // descriptors.c
handler host_fingerprint;                                                 // fingerprints.c
handler host_reserve, host_map, host_unmap, host_allocate, host_free;     // memory.c
handler host_upload, host_download;                                       // copies.c
handler host_record, host_await;                                          // host.c
handler host_image, host_load, host_function, host_variable, host_launch; // modules.c
handler host_nccl_start, host_group;                                      // nccl.c
handler host_communicators;                                               // communicators.c
handler host_abort;                                                       // aborts.c
handler host_trace, host_records;                                         // activity.c
handler host_node, host_nodes;                                            // nodes.c
handler host_link;                                                        // links.c
handler host_offer_memory, host_open_memory, host_close_memory;           // ipc.c
handler host_offer_event, host_open_event;                                // ipc.c

// ---- host.c ----

// Whether the request is sound so far, and has been read to its end.
bool is_well_formed(request *asked);
// If there is no such object, these mark the request as malformed and give a blank one, so that the
// caller can check once, at the end. The second clears an object, for its number to be used anew.
host_object *find_handle(host *self, request *asked, uint64_t number, handle_kind kind);
host_object *renew_handle(host *self, request *asked, uint64_t number, handle_kind kind);
CUstream find_stream(host *self, request *asked, uint64_t number);

// Brackets work that has been queued, for the profile.
bool timing_begins(host *self, CUstream stream, const char *name, double bytes);
void timing_ends(host *self, bool began, CUstream stream, int status);

// ---- descriptors.c ----

void descriptor_release(host *self, descriptor *own); // It may be NULL.

// ---- modules.c ----

// A guest does not wait for a kernel that it has loaded in an earlier run, and this time the GPU
// may lack the memory. So each use tries again, and gives the failure. The device must be current.
int find_kernel(host *self, host_object *function);
// That, and reads its parameters. They last until the next call.
int read_parameters(host *self, request *asked, host_object *function, void ***out);

// ---- libraries.c ----

// NULL, after a line to the guest, if the library or the function is missing.
void *find_function(library_id id, const char *name);
void *symbol_of(library_id id, const char *name); // Likewise, but silent about a function.
bool start_nvml(void);

// Calls the driver's function of that name.
#define DRIVER(name, parameters, ...)                                                              \
    __extension__({                                                                                \
        static int(*function) parameters;                                                          \
        if (!function) function = find_function(LIBRARY_CUDA, name);                               \
        function ? function(__VA_ARGS__) : NOT_SUPPORTED;                                          \
    })

// ---- devices.c ----

// Makes the request's device current.
int enter_device(host *self, int device);
// Likewise, after bringing back any parked memory if the request `is_work`.
int enter_request(host *self, bool is_work);
void put_attributes(text *out, int device);
wick_status check_driver(host *self, text *answer);
int nvml_handle(const host *self, uint64_t index, void **out);
// The index plus 1, or 0 for a GPU that the worker does not lend.
uint64_t number_of_gpu(const host *self, const void *handle);

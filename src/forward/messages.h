// What a guest and its host say to each other. A change here, or to the table of calls, needs
// a new WIRE_VERSION.
//
// The guest is the program under `wick exec`, and its host is the worker's process that serves it.
// A ticket is a number that the guest picks for a download or an event's record, and by which the
// host says that the GPU has done it.
//
// A request begins with its device. Any may want an answer, which is FORWARD_ANSWER.
#pragma once

#include "forward/codes.h"
#include "net/session/protocol.h"

#include <stdatomic.h>

// Its MESSAGE_OPEN has no fields, and the reply has the driver's version.
#define GUEST_SERVICE "wick exec"

enum {
    // Their other fields, and after the arrow those of an answer of 0.
    FORWARD_START = MESSAGE_FIRST_OF_SERVICE, // has a list, CUDA_VISIBLE_DEVICES -> forces JIT,
                                              // count, attributes
    FORWARD_COUNT,                            // -> the GPUs that NVML shows, or -1
    FORWARD_ENVIRONMENT, // which of shared_variables, whether it is set, its value
    FORWARD_CALL,    // call, a word for each argument, the bytes that go in -> those that come out
    FORWARD_TEXT,    // kind, code -> text
    FORWARD_SCALARS, // handle, then an index and SCALAR_BYTES for each
    // A grant is the bytes that may be mapped with no wait, the nanoseconds for which they may, and
    // whether the GPU is nearly full.
    FORWARD_RESERVE,  // -> the addresses that the guest picks from: start, bytes, granule or 0
    FORWARD_MAP,      // address, bytes, whether they were granted -> a grant, if they were not
    FORWARD_UNMAP,    // address, bytes. It waits for the GPU first, and may have no bytes
    FORWARD_ALLOCATE, // bytes, whether it is the worker's pinned memory -> address, a grant
    FORWARD_FREE,     // address
    FORWARD_UPLOAD,   // stream, address, whether later requests must find it done, and bulk
    FORWARD_DOWNLOAD, // stream, address, bytes, ticket
    FORWARD_RECORD,   // stream, event, flags, ticket or 0
    FORWARD_AWAIT,    // what, a stream or a ticket
    FORWARD_IMAGE,    // bulk: the next piece of a module
    // The image is the pieces so far, or if there are none, one that is held or in the cache.
    FORWARD_LOAD,     // module, its key, a kernel's name or "", count, keys of images to hold ->
                      // whether the cache had it, whether each is held, the kernel's layout if any
    FORWARD_FUNCTION, // function, module, name, whether its layout is known, that one's digest ->
                      // its layout: attributes, count, each parameter's offset and size
    FORWARD_VARIABLE, // module, name -> address, bytes
    FORWARD_LAUNCH,   // function, stream, shape, count, attributes, parameters
    FORWARD_DESCRIPTOR,    // See descriptors.h.
    FORWARD_FINGERPRINT,   // library -> a digest of all on the worker that its answers depend on
    FORWARD_NCCL_START,    // its settings, each as NAME=value -> an abort_key
    FORWARD_COMMUNICATORS, // count, steps -> their results: see communicators.h
    FORWARD_GROUP,         // whether it starts one of NCCL's groups, or else ends it
    FORWARD_ABORT,         // another session's abort_key, the ticket of one of its communicators
    FORWARD_TRACE, // this request's number, a kind of CUPTI's, whether it is on -> CUPTI's status,
                   // its words
    FORWARD_RECORDS, // CUPTI's flags -> whether there are more, how many were dropped, and for each
                     // the number of its request, its size, its bytes, its name
    FORWARD_NODE,    // See nodes.h.
    FORWARD_NODES, // which list, whether with edges, a graph or a node, room -> count, nodes, edges
    FORWARD_LINK, // options, then for each input its options, type, name, size and bytes -> status,
                  // two logs, image
    // All but the last begin with an ipc_family.
    FORWARD_OFFER_MEMORY, // address, bytes -> an ipc_handle
    FORWARD_OFFER_EVENT,  // event -> an ipc_handle
    FORWARD_OPEN_MEMORY,  // an ipc_handle -> the address of its blocks
    FORWARD_OPEN_EVENT,   // an ipc_handle, event
    FORWARD_CLOSE_MEMORY, // an address in them. It waits for the GPU first
    FORWARD_REQUESTS_END,

    FORWARD_ANSWER, // status, an earlier call's status, that call's name, the driver's log
    // Pushed. What a ticket follows in stream order has always come before it.
    FORWARD_DATA,   // ticket, offset, whether it is the last, and bulk unless it failed
    FORWARD_PASSED, // ticket, event, status, whether an earlier call's failure is unreported
    FORWARD_OUTPUT, // descriptor, and bulk: what kernels have printed
    FORWARD_STATE,  // a communicator or 0, its ticket, its status, NCCL's words for a failure
};

enum { AWAIT_STREAM, AWAIT_TICKET, AWAIT_DEVICE, AWAIT_KINDS };

typedef enum text_kind {
    TEXT_DRIVER,
    TEXT_DRIVER_NAME,
    TEXT_RUNTIME,
    TEXT_RUNTIME_NAME,
    TEXT_NVML,
    TEXT_CUBLAS,
    TEXT_CUBLAS_NAME,
    TEXT_CUDNN,
    TEXT_CUSPARSE,
    TEXT_CUSPARSE_NAME,
    TEXT_NCCL,
    TEXT_KINDS
} text_kind;

// What stands for a pointer to some bytes, unless it is NULL or an address on the device.
enum { BYTES_FOLLOW = 1 };

enum {
    MOST_GPUS = 64,
    LEAST_GRANULE = 2 << 20,
    MOST_HANDLES = 1 << 22,
    DEVICE_ATTRIBUTES = 192,
    FUNCTION_ATTRIBUTES = 20,
    NO_ATTRIBUTE = INT32_MIN,
    MOST_PARAMETER_BYTES = 32 << 10,
    MOST_LAUNCH_ATTRIBUTES = 16,
    MOST_IMAGE_BYTES = 1 << 30,
    MOST_LINKED_BYTES = 48 << 20,
    MOST_HELD_IMAGES = 128,
};

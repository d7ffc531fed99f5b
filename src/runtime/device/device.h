// What a device provides, and the table of kernels that every device keeps.
#pragma once

#include "compiler/fuse/plan.h"

#include <pthread.h>
#include <string.h>

enum { KERNEL_MAX_SECTIONS = 8, KERNEL_MAX_COMMON = 256, KERNEL_NAME_SIZE = 64 };

// How a device shares a task out in chunks. It depends on sizes and strides, never on addresses or
// the number of threads, since it fixes the order of reductions.
typedef struct tiling {
    uint64_t variant; // The choices that change the kernel's code, in the device's own encoding.
    uint64_t flags;
    int64_t outer_step, part_length, parts;
} tiling;

typedef struct section {
    const program *code;
    uint64_t variant;
    int common_start; // Among the launch's common scalars.
} section;

// Programs that run in one launch. A chunk's record says which.
typedef struct kernel {
    bool direct; // Section i has one task, record i, and the table is always an argument.
    int section_count, common_words, record_words;
    section sections[KERNEL_MAX_SECTIONS];
    char name[KERNEL_NAME_SIZE]; // See naming.h. Kernels that differ only in it are two.
    void *loaded;                // What the device made of it.
    uint64_t hash;
    atomic_size_t holders;
    bool is_loading;
    bool is_recent; // It has been held since unused kernels were last dropped.
    char *failure;  // Its compiler's message, kept since another try would fail the same way.
    struct kernel *next;
} kernel;

typedef struct launch {
    const kernel *kernel;
    uint64_t *words; // As in record.h.
    size_t table_words;
    int64_t chunks;
    double bytes;     // Read and written.
    double work;      // Instructions times points.
    const char *name; // For the profile.
} launch;

static inline uint64_t *launch_table(const launch *of) {
    return of->words + LAUNCH_HEADER_WORDS + of->kernel->common_words;
}

// The memory that a binding keeps between runs. A device extends this.
typedef struct workspace {
    char *base;
} workspace;

typedef wick_status workspace_opener(wick_device *device, size_t bytes, size_t zeroed,
                                     wick_stream stream, workspace **out_workspace);

struct callee;
struct argument_table;

typedef struct device_operations {
    void (*destroy)(wick_device *device);

    wick_status (*alloc)(wick_device *device, size_t bytes, void **out_memory);
    void (*free)(wick_device *device, void *memory);
    wick_status (*upload)(wick_device *device, void *to, const void *from, size_t bytes,
                          wick_stream);
    wick_status (*download)(wick_device *device, void *to, const void *from, size_t bytes,
                            wick_stream);
    wick_status (*synchronize)(wick_device *device, wick_stream stream);

    tiling (*tile)(const task *work);
    wick_status (*load)(wick_device *device, kernel *fresh);
    void (*unload)(kernel *loaded);
    wick_status (*launch)(wick_device *device, const launch *ready, wick_stream stream);

    // None of these waits for the device. The first `zeroed` bytes start as 0. A workspace that is
    // opened while `stream` is being captured belongs to the capture, and outlives its closing.
    workspace_opener *open_workspace;
    void (*close_workspace)(wick_device *device, workspace *space);

    // For a device with streams, and otherwise NULL.
    // Host memory that it copies to and from at its fastest.
    wick_status (*alloc_pinned)(wick_device *device, size_t bytes, void **out_memory);
    void (*free_pinned)(wick_device *device, void *memory);
    bool (*is_capturing)(wick_device *device, wick_stream stream);
    // For a call in a capture of wick's own. It may be one that the capture's other calls have too.
    workspace_opener *share_workspace;
    // A workspace for one run, in memory that the caller holds in the order of `stream`.
    wick_status (*wrap_workspace)(wick_device *device, void *memory, size_t zeroed,
                                  wick_stream stream, workspace **out_workspace);
    wick_status (*write_workspace)(wick_device *device, workspace *space, size_t offset,
                                   const void *from, size_t bytes, wick_stream stream);
    // These bracket a run, and order it after the previous one if that was on another stream.
    wick_status (*enter_workspace)(wick_device *device, workspace *space, wick_stream stream);
    wick_status (*leave_workspace)(wick_device *device, workspace *space, wick_stream stream);

    // For a device that makes its kernels elsewhere, in place of all from `tile` on. It is given
    // the graph, and then each call once that has been checked.
    wick_status (*adopt)(struct callee *called);
    void (*disown)(const struct callee *called);
    wick_status (*forward)(const struct callee *called, const struct argument_table *table);
} device_operations;

enum { DEVICE_KERNEL_CHAINS = 256 };

// A device extends this.
struct wick_device {
    const device_operations *operations;
    DLDevice dlpack;
    DLDeviceType kind; // Of the hardware, wherever that is.
    char name[320], description[256];
    size_t cache_bytes;  // Of the last level.
    size_t direct_words; // The most that a direct launch can have, or 0 for none.
    size_t inline_words; // The largest table that travels with a launch that is not direct.
    // For a device that calls do not wait for: the host's memory, where it reports a bad element.
    atomic_int_least64_t *fault_word;

    atomic_size_t workspace_bytes; // That bindings hold now.
    atomic_int references;
    pthread_mutex_t lock; // Guards the table. No kernel is loaded under it.
    pthread_cond_t loaded;
    kernel *kernels[DEVICE_KERNEL_CHAINS]; // A hash table.
    size_t loads;
};

// What wick_stats gives.
extern struct process_counts { atomic_uint_least64_t compiles, launches; } process_counts;

// What the calls of a capture would have done. Their launches count at each replay instead.
typedef struct capture_counts {
    uint64_t launches;
    size_t workspace_bytes; // That the graph owns.
} capture_counts;

// Set while this thread makes a capture of wick's own, whose calls the program has not asked for.
extern _Thread_local capture_counts *thread_capture;

const target_description *target_of(DLDeviceType kind);

void device_initialise(wick_device *device, const device_operations *operations);
wick_device *device_retain(wick_device *device);

// The device's kernel that equals `wanted`, loaded if it is new. It lasts until it is released.
wick_status device_kernel(wick_device *device, const kernel *wanted, const kernel **out_kernel);
// Loads those of the kernels that a GPU lacks, side by side, since each takes NVRTC tenths of a
// second. It only saves time: device_kernel reports any failure.
void device_preload(wick_device *device, const kernel *const *wanted, size_t count);
void kernel_release(const kernel *held); // Which may be NULL.

// The error for what the fault word holds, if anything. It clears the word. A capture of wick's own
// leaves it for the program's next call.
wick_status device_take_fault(wick_device *device);

static inline bool same_program(const program *a, const program *b) {
    return a == b || (program_size(a) == program_size(b) && memcmp(a, b, program_size(a)) == 0);
}

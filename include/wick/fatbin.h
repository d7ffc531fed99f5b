// Reads the CUDA code in any binary, with no CUDA: see docs/fatbin.md.
//
// A binary holds fatbins, a fatbin holds entries, one for each target, and an entry holds kernels.
// Nothing here changes once it is made, so any threads may share it. The structs are wick's to
// allocate, and may gain fields at their ends. Their strings are the binary's own bytes: escape
// them before showing them.
#ifndef WICK_FATBIN_H
#define WICK_FATBIN_H

#include <wick/wick.h>

#ifdef __cplusplus
extern "C" {
#endif

// An entry that claims to unpack to more than this is a fault.
#define WICK_ENTRY_MAX_SIZE ((uint64_t)1 << 30)

// ---- Fatbins and their entries ----

// An entry may have any other number too.
enum {
    WICK_ENTRY_PTX = 1,
    WICK_ENTRY_ELF = 2, // A cubin.
    WICK_ENTRY_LTO_IR = 8,
    WICK_ENTRY_RELOCATABLE_PTX = 0x40,
};

typedef enum wick_packing {
    WICK_PACKING_NONE,
    WICK_PACKING_LZ4,
    WICK_PACKING_ZSTD,
    WICK_PACKING_OBFUSCATED, // Only NVIDIA's tools can read it.
} wick_packing;

typedef struct wick_target {
    int sm;      // 90 for sm_90.
    char suffix; // 'a', 'f' or 0.
} wick_target;

typedef struct wick_fatbin wick_fatbin;

typedef struct wick_entry {
    const wick_fatbin *fatbin;
    size_t index; // In its fatbin.
    int kind;
    wick_target target;
    wick_packing packing;
    uint64_t offset;      // Of its header, in the file.
    uint64_t stored_size; // There, with its header and padding.
    uint64_t size;        // Of what wick_entry_unpack gives.
    const void *payload;  // As stored. With no packing, it is those `size` bytes.
    const char *source;   // The file that it was compiled from, or "".
} wick_entry;

struct wick_fatbin {
    size_t index;
    uint64_t offset, size; // For a thin archive, these and the entries' are in the member's file.
    const char *member;    // Of an archive, or "".
    const char *section;   // Or "".
    bool is_bare;          // A cubin or PTX file, which counts as a fatbin of one entry.
    bool is_superseded;    // Relocatable code, beside the fatbin that it was linked into.
    size_t entry_count;
    const wick_entry *const *entries;
};

typedef struct wick_binary wick_binary;

// A shared library, executable, object, archive, fatbin, cubin or PTX. These fail only if it is
// none of those, or cannot be read. Damage is a fault, and what is sound is still there.
WICK_API wick_status wick_binary_open(const char *path, wick_binary **out_binary);
// The memory is borrowed until the binary is closed.
WICK_API wick_status wick_binary_from_memory(const void *data, size_t size,
                                             wick_binary **out_binary);
WICK_API void wick_binary_close(wick_binary *binary);

// These give NULL past the last. A fault is such as "offset 0x1c40: an entry is cut off".
WICK_API const wick_fatbin *wick_binary_fatbin(const wick_binary *binary, size_t index);
WICK_API const char *wick_binary_fault(const wick_binary *binary, size_t index);

// Fills `entry->size` bytes. An obfuscated entry is given as it is stored.
WICK_API wick_status wick_entry_unpack(const wick_entry *entry, void *out);

// The entry that the driver would load on a GPU of that compute capability, such as 89: the closest
// cubin that runs there, or else the closest PTX that compiles for it. NULL if there is none.
WICK_API const wick_entry *wick_fatbin_choose(const wick_fatbin *fatbin, int gpu);

// Makes a fatbin of these entries, which stay packed as they are. Release it with free().
WICK_API wick_status wick_fatbin_write(const wick_entry *const *entries, size_t count,
                                       void **out_data, size_t *out_size);

// ---- Kernels ----

typedef struct wick_parameter {
    uint32_t offset, size; // The first offset need not be 0.
} wick_parameter;

typedef struct wick_kernel {
    const char *name;
    size_t parameter_count;
    const wick_parameter *parameters;
    uint64_t code_size; // For PTX, that of its text.
    // PTX has neither, and gives -1. From sm_90 on, static shared memory includes 1 KB of the
    // system's.
    int64_t registers, shared_size;
} wick_kernel;

typedef struct wick_kernels wick_kernels;

// Whether it is a cubin or PTX, and not obfuscated. No other entry has kernels that wick can see.
WICK_API bool wick_entry_is_readable(const wick_entry *entry);
// `unpacked` is what wick_entry_unpack gave, or NULL to have that done.
// PTX's parameters lie as they would on `gpu`, or with 0, on its own target.
WICK_API wick_status wick_entry_kernels(const wick_entry *entry, const void *unpacked, int gpu,
                                        wick_kernels **out_kernels);
// NULL past the last.
WICK_API const wick_kernel *wick_kernels_get(const wick_kernels *kernels, size_t index);
WICK_API void wick_kernels_destroy(wick_kernels *kernels);

#ifdef __cplusplus
}
#endif

#endif

#include "fatbin/exercise.h"

#include "fuzzing.h"

#include <string.h>
#include <wick/fatbin.h>

// Larger claims only wait for page faults.
enum { MOST_UNPACKED = 8 << 20 };

static size_t exercise_entry(const wick_entry *entry) {
    REQUIRE(entry->size <= WICK_ENTRY_MAX_SIZE && strlen(entry->source) <= entry->stored_size);
    if (entry->size > MOST_UNPACKED) return 0;
    // Exactly its size, so that a sanitizer sees a read of one byte more.
    void *unpacked = malloc(entry->size ? entry->size : 1);
    wick_kernels *kernels = NULL;
    if (wick_entry_unpack(entry, unpacked) != WICK_OK ||
        wick_entry_kernels(entry, unpacked, 0, &kernels) != WICK_OK)
        REQUIRE(strstr(wick_error_message(), "offset 0x"));
    free(unpacked);
    size_t count = 0;
    for (const wick_kernel *kernel; (kernel = wick_kernels_get(kernels, count)); count++) {
        REQUIRE(strlen(kernel->name) < entry->size && kernel->code_size <= entry->size);
        for (size_t i = 0; i < kernel->parameter_count; i++)
            REQUIRE(kernel->parameters[i].offset < 1 << 20 && kernel->parameters[i].size < 1 << 20);
    }
    wick_kernels_destroy(kernels);
    return count;
}

static void rewrite(const wick_fatbin *fatbin) {
    void *data;
    size_t size;
    wick_binary *again;
    REQUIRE(wick_fatbin_write(fatbin->entries, fatbin->entry_count, &data, &size) == WICK_OK);
    REQUIRE(wick_binary_from_memory(data, size, &again) == WICK_OK && !wick_binary_fault(again, 0));
    REQUIRE(wick_binary_fatbin(again, 0)->entry_count == fatbin->entry_count);
    wick_binary_close(again);
    free(data);
}

size_t exercise(const uint8_t *data, size_t size) {
    wick_binary *binary;
    if (wick_binary_from_memory(data, size, &binary) != WICK_OK) return 0;
    size_t kernels = 0;
    const wick_fatbin *fatbin;
    for (size_t i = 0; (fatbin = wick_binary_fatbin(binary, i)); i++) {
        REQUIRE(fatbin->offset + fatbin->size <= size);
        REQUIRE(strlen(fatbin->member) + strlen(fatbin->section) < 2 * size);
        for (size_t j = 0; j < fatbin->entry_count; j++)
            kernels += exercise_entry(fatbin->entries[j]);
        const wick_entry *used = wick_fatbin_choose(fatbin, 90);
        REQUIRE(!used || used->target.sm <= 90);
        rewrite(fatbin);
    }
    const char *fault;
    for (size_t i = 0; (fault = wick_binary_fault(binary, i)); i++)
        REQUIRE(strstr(fault, "offset 0x"));
    wick_binary_close(binary);
    return kernels;
}

FUZZ_TARGET(exercise(data, size))

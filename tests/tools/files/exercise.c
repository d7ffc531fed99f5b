#include "tools/files/exercise.h"

#include "fuzzing.h"
#include "tools/files/checkpoint.h"
#include "tools/files/npy.h"

#include <stdio.h>
#include <string.h>

enum { MOST_BYTES = 1 << 20 }; // Of any file here.

static void read_whole(const stored_tensor *tensor) {
    const region whole = region_whole(tensor);
    const int64_t bytes = stored_bytes(tensor);
    REQUIRE(bytes >= 0 && bytes <= MOST_BYTES);
    void *data = malloc(bytes ? bytes : 1);
    REQUIRE((tensor->opaque ? file_read(tensor->file, tensor->offset, data, bytes)
                            : region_read(tensor, &whole, data)) == WICK_OK);
    free(data);
}

static wick_status load_npy(const char *path) {
    file in;
    stored_tensor tensor;
    REQUIRE(file_open(&in, path) == WICK_OK);
    const wick_status status = npy_read_header(&in, &tensor);
    if (status == WICK_OK) read_whole(&tensor);
    file_close(&in);
    return status;
}

static wick_status load_checkpoint(const char *path) {
    checkpoint *in;
    TRY(checkpoint_open(path, &in));
    for (size_t i = 0; i < in->count; i++) read_whole(in->tensors[i]);
    checkpoint_close(in);
    return WICK_OK;
}

bool exercise(const char *path, const void *data, size_t size) {
    remove(path); // Some file systems flush a file that is overwritten.
    FILE *out = fopen(path, "wb");
    REQUIRE(out && fwrite(data, 1, size, out) == size && fclose(out) == 0);
    const bool is_sound = (strstr(path, ".npy") ? load_npy : load_checkpoint)(path) == WICK_OK;
    REQUIRE(is_sound || strncmp(wick_error_message(), "./", 2) == 0);
    return is_sound;
}

// An index finds the shard that tools/fuzz.sh has put beside it.
static const char *name_for(const uint8_t *data, size_t size) {
    if (size && data[0] == (uint8_t)'\x93') return "./mutant.npy";
    return size > 7 && !data[7] ? "./mutant.safetensors" : "./mutant.json";
}

FUZZ_TARGET(exercise(name_for(data, size), data, size))

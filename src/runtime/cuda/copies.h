// The argument of the kernel in copies.cuh, which makes several copies in one launch.
#pragma once

enum {
    COPIES_A_LAUNCH = 64,
    COPY_THREADS = 256,
    COPY_VECTOR_BYTES = 16,
    COPY_VECTORS_A_THREAD = 4,
    COPY_BYTES_A_BLOCK = COPY_THREADS * COPY_VECTORS_A_THREAD * COPY_VECTOR_BYTES
};

typedef struct copy_table {
    unsigned count;
    struct {
        char *to; // It lies as far past a whole vector as `from` does.
        const char *from;
        unsigned bytes;
        unsigned end_block; // The blocks of this copy and of all before it.
    } each[COPIES_A_LAUNCH];
} copy_table;

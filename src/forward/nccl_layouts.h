// NCCL's structs, as far as either end reads them. A test holds them to NCCL's header.
#pragma once

#include <stddef.h>

typedef struct nccl_id {
    char bytes[128];
} nccl_id;

// ncclConfig_t, as far as its fields are known to be plain numbers. NCCL reads `size` bytes.
typedef struct nccl_config {
    size_t size;
    unsigned magic, version;
    int first_numbers[4];
    const char *net_name;
    int middle_numbers[2];
    const char *name;
    int last_numbers[15];
} nccl_config;

enum { NCCL_CONFIG_BYTES = offsetof(nccl_config, last_numbers) + sizeof(int[15]) };

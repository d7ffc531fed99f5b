// The workers of a `wick exec` that was given several, as SETTING_WORKERS lists them: each is its
// count of GPUs, "@" and its address, and commas lie between. The auditor reads this too, so it
// needs nothing but the C library.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_WORKERS = 64, WORKER_ADDRESS_SIZE = 288 };

typedef struct worker_list {
    int count, gpus;
    struct listed_worker {
        int gpus;
        char address[WORKER_ADDRESS_SIZE];
    } each[MOST_WORKERS];
} worker_list;

// `listed` may be NULL. The list ends at anything malformed.
static inline void read_workers(const char *listed, worker_list *out) {
    out->count = out->gpus = 0;
    for (char *at; listed && out->count < MOST_WORKERS;) {
        const long gpus = strtol(listed, &at, 10);
        if (*at != '@' || gpus < 1 || gpus > 1024) return;
        const int length = (int)strcspn(++at, ",");
        struct listed_worker *own = &out->each[out->count++];
        snprintf(own->address, sizeof own->address, "%.*s", length, at);
        own->gpus = (int)gpus;
        out->gpus += own->gpus;
        listed = at[length] ? at + length + 1 : NULL;
    }
}

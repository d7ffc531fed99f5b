// Memory pools. They are the guest's own, over its ordinary allocations, so their memory is parked
// like any other and costs no more waits.
//
// Up to its release threshold a pool keeps what is freed, for later allocations of about that size
// in the same stream. The stream's order makes that safe.
#pragma once

#include <stdbool.h>
#include <stddef.h>

int pool_create(void **out, const void *properties);
int pool_destroy(void *handle);
int pool_of_device(void **out, int device, bool wants_default);
int pool_choose(int device, void *handle);
int pool_get(void *handle, int which, void *out);
int pool_set(void *handle, int which, const void *value);
int pool_allow(void *handle, const void *accesses, size_t count);
int pool_trim(void *handle, size_t kept_bytes);

// With no handle, from that of the stream's GPU.
int pool_allocate(void **out, size_t bytes, void *handle, void *stream);
int pool_free(void *memory, void *stream);

// For memory that is being freed in any other way. It need not be a pool's.
void pools_forget(const void *memory);
// Frees all that pools keep on that GPU, and says whether there was any.
bool pools_release(int device);

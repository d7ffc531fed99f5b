// 128 bits that stand for some bytes, where the bytes are not kept to compare. It is XXH3, which is
// quick and no guard against a forger: what another party may choose needs a cache_key.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct digest {
    uint64_t low, high;
} digest;

digest digest_of(const void *bytes, size_t size);
// Of what `before` stands for, followed by these bytes.
digest digest_after(digest before, const void *bytes, size_t size);

static inline bool same_digest(digest a, digest b) {
    return a.low == b.low && a.high == b.high;
}

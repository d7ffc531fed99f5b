#include "support/base/digest.h"

#define XXH_INLINE_ALL // So nothing is linked, and a wheel needs no library.
#include <xxhash.h>

digest digest_of(const void *bytes, size_t size) {
    const XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (digest){hash.low64, hash.high64};
}

digest digest_after(digest before, const void *bytes, size_t size) {
    const digest both[] = {before, digest_of(bytes, size)};
    return digest_of(both, sizeof both);
}

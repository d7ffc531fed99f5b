// An entry is a checksum and then the bytes. It appears by rename, so readers see all of it or
// none. It is not synced, since the checksum catches what a crash leaves behind.
#include "support/cache/cache.h"

#include "support/base/io.h"

// OpenSSL 3's own interface to hashes spends milliseconds loading providers on its first use.
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

_Static_assert(CACHE_KEY_BYTES == SHA256_DIGEST_LENGTH && ENTRY_DIGITS == 2 * CACHE_KEY_BYTES,
               "a key is a SHA-256 digest");

typedef cache_key checksum;

typedef struct entry_name {
    char letters[ENTRY_DIGITS + sizeof ENTRY_SUFFIX];
} entry_name;

cache_key cache_key_of(const char *const *parts, size_t count) {
    SHA256_CTX hash;
    SHA256_Init(&hash);
    for (size_t index = 0; index < count; index++)
        SHA256_Update(&hash, parts[index], strlen(parts[index]) + 1);
    cache_key key;
    SHA256_Final(key.bytes, &hash);
    return key;
}

static cache_key hash_of_pair(const void *first, size_t first_size, const void *second,
                              size_t second_size) {
    SHA256_CTX hash;
    SHA256_Init(&hash);
    SHA256_Update(&hash, first, first_size);
    SHA256_Update(&hash, second, second_size);
    cache_key key;
    SHA256_Final(key.bytes, &hash);
    return key;
}

// What cache_key_of hashes ends with a NUL. This ends otherwise, so the two share no key.
cache_key cache_key_of_bytes(const void *bytes, size_t size) {
    return hash_of_pair(bytes, size, "!", 1);
}

// It covers the key, so that an entry under the wrong name fails too.
static checksum checksum_of(const cache_key *key, const void *bytes, size_t size) {
    return hash_of_pair(key->bytes, sizeof key->bytes, bytes, size);
}

static entry_name name_of(const cache_key *key) {
    entry_name name;
    for (int index = 0; index < CACHE_KEY_BYTES; index++)
        sprintf(name.letters + 2 * index, "%02x", key->bytes[index]);
    memcpy(name.letters + ENTRY_DIGITS, ENTRY_SUFFIX, sizeof ENTRY_SUFFIX);
    return name;
}

// ---- Reading ----

typedef enum verdict { ENTRY_GOOD, ENTRY_DAMAGED, ENTRY_UNREAD } verdict;

static verdict read_entry(int file, const cache_key *key, uint64_t limit, void **out_bytes,
                          size_t *out_size) {
    struct stat status;
    checksum stored;
    if (fstat(file, &status) != 0) return ENTRY_UNREAD;
    if (!S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
        status.st_size < (off_t)sizeof stored)
        return ENTRY_DAMAGED;
    if ((uint64_t)status.st_size > limit) return ENTRY_UNREAD;
    const size_t size = status.st_size - sizeof stored;
    char *bytes = malloc(size + 1);
    if (!bytes) return ENTRY_UNREAD;
    const struct iovec parts[] = {{&stored, sizeof stored}, {bytes, size}};
    const bool is_whole = readv(file, parts, 2) == status.st_size;
    if (!is_whole || memcmp(checksum_of(key, bytes, size).bytes, &stored, sizeof stored) != 0) {
        free(bytes);
        return ENTRY_DAMAGED;
    }
    bytes[size] = '\0';
    *out_bytes = bytes;
    *out_size = size;
    return ENTRY_GOOD;
}

bool cache_get(const cache_key *key, void **out_bytes, size_t *out_size) {
    *out_bytes = NULL;
    *out_size = 0;
    cache_folder folder;
    if (!cache_folder_open(&folder, false)) return false;
    const entry_name name = name_of(key);
    // Opening a pipe of that name would otherwise wait for ever.
    const int file =
        openat(folder.descriptor, name.letters, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    verdict found = ENTRY_UNREAD;
    if (file >= 0) {
        found = read_entry(file, key, folder.limit, out_bytes, out_size);
        // Eviction goes by the time of modification, as many file systems keep no time of access.
        if (found == ENTRY_GOOD) futimens(file, NULL);
        close(file);
    }
    if (found == ENTRY_DAMAGED) unlinkat(folder.descriptor, name.letters, 0);
    close(folder.descriptor);
    return found == ENTRY_GOOD;
}

// ---- Writing ----

static bool publish(int folder, const cache_key *key, const void *bytes, size_t size) {
    // Containers repeat process ids, so the clock tells this file from one that a crash left.
    static atomic_uint serial;
    const entry_name name = name_of(key);
    char temporary[sizeof name + 40];
    snprintf(temporary, sizeof temporary, "%s.%u.%u.%u", name.letters, (unsigned)getpid(),
             (unsigned)time(NULL), atomic_fetch_add(&serial, 1));
    const int file =
        openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0) return false;
    const checksum sum = checksum_of(key, bytes, size);
    const bool written = write_all(file, &sum, sizeof sum) && write_all(file, bytes, size);
    if (close(file) == 0 && written && renameat(folder, temporary, folder, name.letters) == 0)
        return true;
    unlinkat(folder, temporary, 0);
    return false;
}

void cache_put_into(const cache_folder *folder, const cache_key *key, const void *bytes,
                    size_t size) {
    // An entry that took most of the room would evict everything that is more use.
    if (size < folder->limit / 2 && publish(folder->descriptor, key, bytes, size))
        cache_folder_charge(folder, sizeof(checksum) + size);
}

void cache_put(const cache_key *key, const void *bytes, size_t size) {
    cache_folder folder;
    if (!cache_folder_open(&folder, true)) return;
    cache_put_into(&folder, key, bytes, size);
    close(folder.descriptor);
}

void cache_remove(const cache_key *key) {
    cache_folder folder;
    if (!cache_folder_open(&folder, false)) return;
    unlinkat(folder.descriptor, name_of(key).letters, 0);
    close(folder.descriptor);
}

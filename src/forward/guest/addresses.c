#include "forward/guest/addresses.h"

#include "support/base/table.h"

#include <sys/mman.h>

enum { REGION_BITS = 30, REGIONS = 1 << (48 - REGION_BITS) };

// A table says what each gigabyte of the address space may hold, so most look-ups take no lock. One
// that is reserved has been mapped here with no access, and so holds none of the program's memory.
enum { IS_RESERVED = 1, HAS_DEVICE = 2, HAS_PINNED = 4 };

static atomic_uchar regions[REGIONS];
static range *ranges; // By address.
static size_t count, capacity;

static int traits_at(const void *address) {
    const uintptr_t region = (uintptr_t)address >> REGION_BITS;
    return region < REGIONS ? regions[region] : HAS_DEVICE | HAS_PINNED;
}

static bool reserve_region(uintptr_t region) {
    void *wanted = (void *)(region << REGION_BITS);
    const size_t bytes = (size_t)1 << REGION_BITS;
    void *got = mmap(wanted, bytes, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    if (got != wanted && got != MAP_FAILED) munmap(got, bytes);
    return got == wanted;
}

static void mark_regions(const range *fresh) {
    const uintptr_t last = ((uintptr_t)fresh->start + fresh->bytes - 1) >> REGION_BITS;
    for (uintptr_t region = (uintptr_t)fresh->start >> REGION_BITS;
         region <= last && region < REGIONS; region++) {
        if (is_pinned(fresh->kind))
            regions[region] |= HAS_PINNED;
        else if (!(regions[region] & HAS_DEVICE))
            regions[region] |= HAS_DEVICE | (reserve_region(region) ? IS_RESERVED : 0);
    }
}

// Of the first range that ends after the address.
static size_t index_of(const void *address) {
    size_t low = 0;
    for (size_t high = count; low < high;) {
        const size_t middle = (low + high) / 2;
        if ((uintptr_t)ranges[middle].start + ranges[middle].bytes > (uintptr_t)address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static int insert(const range *fresh) {
    const size_t index = index_of(fresh->start);
    if (index < count && (uintptr_t)ranges[index].start < (uintptr_t)fresh->start + fresh->bytes)
        return ALREADY_REGISTERED;
    if (!table_reach(&ranges, &capacity, sizeof *ranges, count)) return OUT_OF_MEMORY;
    memmove(ranges + index + 1, ranges + index, (count++ - index) * sizeof *ranges);
    ranges[index] = *fresh;
    mark_regions(fresh);
    return 0;
}

int range_add(range fresh) {
    if (!fresh.start || !fresh.bytes) return INVALID_VALUE;
    pthread_mutex_lock(&guest_lock);
    const int status = insert(&fresh);
    pthread_mutex_unlock(&guest_lock);
    return status;
}

range range_remove(const void *start, range_kind kind) {
    range found = {0};
    pthread_mutex_lock(&guest_lock);
    const size_t index = index_of(start);
    if (index < count && ranges[index].start == start && ranges[index].kind == kind) {
        found = ranges[index];
        memmove(ranges + index, ranges + index + 1, (--count - index) * sizeof *ranges);
    }
    pthread_mutex_unlock(&guest_lock);
    return found;
}

range range_around(const void *address) {
    range found = {0};
    if (!traits_at(address)) return found;
    pthread_mutex_lock(&guest_lock);
    const size_t index = index_of(address);
    if (index < count && (uintptr_t)ranges[index].start <= (uintptr_t)address)
        found = ranges[index];
    pthread_mutex_unlock(&guest_lock);
    return found;
}

uint64_t allocated_bytes(int device, void **out_any) {
    uint64_t bytes = 0;
    pthread_mutex_lock(&guest_lock);
    for (size_t i = 0; i < count; i++)
        if (ranges[i].kind == ALLOCATED && ranges[i].device == device) {
            bytes += ranges[i].bytes;
            *out_any = ranges[i].start;
        }
    pthread_mutex_unlock(&guest_lock);
    return bytes;
}

bool is_on_device(const void *address) {
    const int traits = traits_at(address);
    return traits & IS_RESERVED || (traits & HAS_DEVICE && range_around(address).kind >= ALLOCATED);
}

bool is_in_pinned_memory(const void *address) {
    return traits_at(address) & HAS_PINNED && is_pinned(range_around(address).kind);
}

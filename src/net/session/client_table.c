#include "net/session/client_table.h"

#include "support/base/clock.h"

#include <stdio.h>
#include <sys/mman.h>

// A client that has just left keeps its seat until its process has been reaped.
#define WAIT_FOR_A_SEAT SECOND

static size_t shared_bytes(size_t seats, size_t records) {
    return records * sizeof(client_record) + seats * sizeof(atomic_size_t);
}

wick_status clients_create(size_t seats, size_t records, client_table *out) {
    client_record *shared = mmap(NULL, shared_bytes(seats, records), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) return FAIL_NO_MEMORY();
    *out = (client_table){seats, records, (atomic_size_t *)(shared + records), shared};
    return WICK_OK;
}

void clients_release(client_table *all) {
    if (all->records) munmap(all->records, shared_bytes(all->seat_count, all->record_count));
}

wick_status clients_take_seat(client_table *all, const client_record *record) {
    for (const int64_t until = now_nanoseconds() + WAIT_FOR_A_SEAT; now_nanoseconds() < until;) {
        for (size_t i = 0; i < all->seat_count; i++)
            if (atomic_compare_exchange_strong(&all->seats[i], &(size_t){0},
                                               record - all->records + 1))
                return WICK_OK;
        nanosleep(&(struct timespec){.tv_nsec = 5 * MILLISECOND}, NULL);
    }
    return FAIL(WICK_LIMIT, "the worker is full: it takes %zu client%s at once", all->seat_count,
                all->seat_count == 1 ? "" : "s");
}

void clients_vacate_seat(client_table *all, const client_record *record) {
    for (size_t i = 0; i < all->seat_count; i++)
        atomic_compare_exchange_strong(&all->seats[i], &(size_t){record - all->records + 1}, 0);
}

void record_memory(client_record *record, uint64_t bytes) {
    record->memory = bytes;
    if (bytes > record->peak_memory) record->peak_memory = bytes;
}

void record_ending(client_record *record, const char *reason, size_t length) {
    if (!*record->ending)
        snprintf(record->ending, sizeof record->ending, "%.*s", (int)length, reason);
}

void record_describe(const client_record *record, bool has_ended, text *out) {
    text_print(out, "%.*s, %llu message%s in %.1f s, %.1f MB%s", (int)sizeof record->device,
               *record->device ? record->device : "no device", (unsigned long long)record->messages,
               record->messages == 1 ? "" : "s",
               ((double)now_nanoseconds() - (double)record->started) / SECOND,
               (double)(has_ended ? record->peak_memory : record->memory) / 1e6,
               has_ended ? " at most" : "");
}

void clients_describe(const client_table *all, text *out) {
    text lines = {0};
    size_t taken = 0;
    for (size_t i = 0; i < all->seat_count; i++) {
        const size_t index = all->seats[i] - 1;
        if (index >= all->record_count) continue;
        const client_record *record = &all->records[index];
        text_print(&lines, "  %-21.*s  ", (int)sizeof record->peer.text, record->peer.text);
        record_describe(record, false, &lines);
        text_print(&lines, "%s\n", record->has_lost_link ? ", link lost" : "");
        taken++;
    }
    text_print(out, "Clients: %zu of %zu\n%s", taken, all->seat_count,
               lines.data ? lines.data : "");
    text_release(&lines);
}

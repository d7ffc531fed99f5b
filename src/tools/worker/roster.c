#include "tools/worker/roster.h"

#include "support/base/clock.h"

#include <stdlib.h>
#include <sys/mman.h>

// A client that has just left keeps its seat until its process has been reaped.
#define WAIT_FOR_A_SEAT SECOND

struct roster {
    size_t bytes, seat_count, record_count;
    atomic_size_t *seats; // A record's index plus 1, or 0.
    visit_record *records;
};

wick_status roster_create(size_t seats, size_t records, roster **out) {
    roster *all = *out = malloc(sizeof *all);
    const size_t bytes = records * sizeof(visit_record) + seats * sizeof(atomic_size_t);
    visit_record *shared =
        all ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)
            : MAP_FAILED;
    if (shared == MAP_FAILED) return free(all), *out = NULL, FAIL_NO_MEMORY();
    *all = (roster){bytes, seats, records, (atomic_size_t *)(shared + records), shared};
    return WICK_OK;
}

void roster_destroy(roster *all) {
    if (all) munmap(all->records, all->bytes);
    free(all);
}

visit_record *roster_record(roster *all, size_t index) {
    return &all->records[index];
}

wick_status roster_take_seat(roster *all, size_t index) {
    for (const int64_t until = now_nanoseconds() + WAIT_FOR_A_SEAT; now_nanoseconds() < until;) {
        for (size_t i = 0; i < all->seat_count; i++)
            if (atomic_compare_exchange_strong(&all->seats[i], &(size_t){0}, index + 1))
                return WICK_OK;
        nanosleep(&(struct timespec){.tv_nsec = 5 * MILLISECOND}, NULL);
    }
    return FAIL(WICK_LIMIT, "the worker is full: it takes %zu client%s at once", all->seat_count,
                all->seat_count == 1 ? "" : "s");
}

void roster_vacate(roster *all, size_t index) {
    for (size_t i = 0; i < all->seat_count; i++)
        atomic_compare_exchange_strong(&all->seats[i], &(size_t){index + 1}, 0);
}

void visit_describe(const visit_record *record, bool has_ended, text *out) {
    text_print(out, "%.*s, %llu message%s in %.1f s, %.1f MB%s", (int)sizeof record->device,
               *record->device ? record->device : "no device", (unsigned long long)record->messages,
               record->messages == 1 ? "" : "s",
               ((double)now_nanoseconds() - (double)record->started) / SECOND,
               (double)(has_ended ? record->peak_memory : record->memory) / 1e6,
               has_ended ? " at most" : "");
}

void roster_describe(const roster *all, text *out) {
    text lines = {0};
    size_t taken = 0;
    for (size_t i = 0; i < all->seat_count; i++) {
        const size_t index = all->seats[i] - 1;
        if (index >= all->record_count) continue;
        const visit_record *record = &all->records[index];
        text_print(&lines, "  %-21.*s  ", (int)sizeof record->peer.text, record->peer.text);
        visit_describe(record, false, &lines);
        text_print(&lines, "\n");
        taken++;
    }
    text_print(out, "Clients: %zu of %zu\n%s", taken, all->seat_count,
               lines.data ? lines.data : "");
    text_release(&lines);
}

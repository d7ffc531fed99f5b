#include "net/session/client_table.h"

#include "support/base/clock.h"

#include <stdio.h>
#include <sys/mman.h>

// A client that has just left keeps its seat until its process has been reaped.
#define WAIT_FOR_A_SEAT SECOND

static size_t shared_bytes(size_t seats, size_t records) {
    return records * sizeof(client_record) + seats * sizeof(atomic_size_t) + sizeof(common_record);
}

wick_status clients_create(size_t seats, size_t records, client_table *out) {
    client_record *shared = mmap(NULL, shared_bytes(seats, records), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) return FAIL_NO_MEMORY();
    atomic_size_t *first_seat = (atomic_size_t *)(shared + records);
    *out =
        (client_table){seats, records, first_seat, shared, (common_record *)(first_seat + seats)};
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

// Its process may have died while it had the turn.
void clients_vacate_seat(client_table *all, const client_record *record) {
    const size_t name = record - all->records + 1;
    for (size_t i = 0; i < all->seat_count; i++)
        if (atomic_compare_exchange_strong(&all->seats[i], &(size_t){name}, 0))
            atomic_compare_exchange_strong(&all->common->turn, &(size_t){name}, 0);
}

client_record *client_in_seat(const client_table *all, size_t seat) {
    const size_t index = all->seats[seat] - 1;
    return index < all->record_count ? &all->records[index] : NULL;
}

void record_memory(client_record *record, uint64_t bytes) {
    record->memory = bytes;
    if (bytes > record->peak_memory) record->peak_memory = bytes;
}

int64_t record_parked(const client_record *record) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < MOST_SHARED_GPUS; i++) bytes += record->holdings[i].parked;
    return (int64_t)bytes;
}

bool record_is_idle(const client_record *record, int64_t idle_after) {
    const int64_t since = record->idle_since;
    return since && (record->is_waiting || since <= now_nanoseconds() - idle_after);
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

static void describe_state(const client_record *record, int64_t idle_after, text *out) {
    const int64_t parked = record_parked(record), since = record->idle_since;
    if (parked) text_print(out, ", %.1f MB of it parked", (double)parked / 1e6);
    if (record->is_waiting)
        text_print(out, ", waiting for memory");
    else if (since && record_is_idle(record, idle_after))
        text_print(out, ", idle for %.1f s", ((double)now_nanoseconds() - (double)since) / SECOND);
    if (record->has_lost_link) text_print(out, ", link lost");
}

void clients_describe(const client_table *all, int64_t idle_after, text *out) {
    text lines = {0};
    size_t taken = 0;
    for (size_t i = 0; i < all->seat_count; i++) {
        const client_record *record = client_in_seat(all, i);
        if (!record) continue;
        text_print(&lines, "  %-21.*s  ", (int)sizeof record->peer.text, record->peer.text);
        record_describe(record, false, &lines);
        describe_state(record, idle_after, &lines);
        text_print(&lines, "\n");
        taken++;
    }
    text_print(out, "Clients: %zu of %zu\n%s", taken, all->seat_count,
               lines.data ? lines.data : "");
    text_release(&lines);
}

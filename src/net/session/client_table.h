// Who is connected, in memory that the listener shares with the clients' processes.
//
// Any of those could scribble on it, so the listener only ever prints what it finds here.
#pragma once

#include "net/wire/sockets.h"
#include "support/base/text.h"

#include <semaphore.h>
#include <stdatomic.h>

enum { MOST_SHARED_GPUS = 64 };

// A client's bytes of one GPU's memory. net/sharing explains their use.
typedef struct holding {
    _Atomic int64_t resident, movable; // The second is the part of the first that can be parked.
    _Atomic int64_t parked;
} holding;

typedef struct client_record {
    endpoint peer;
    int64_t started;
    char device[32];
    char ending[512]; // Why the session ended, if its process knew.
    atomic_bool has_lost_link;
    atomic_uint_least64_t messages, memory, peak_memory;

    holding holdings[MOST_SHARED_GPUS];
    _Atomic int64_t idle_since; // 0 while it works, and unless it is a guest.
    atomic_bool is_waiting;     // For its parked memory. It need not have been idle for long then.
    struct {
        atomic_size_t gpu;
        _Atomic int64_t most, wanted; // It zeroes the last, once it has parked what it can.
    } asked;
    sem_t wake; // Is posted with each such request.
} client_record;

typedef struct common_record {
    atomic_size_t turn;                      // A record's index plus 1, or 0.
    _Atomic uint64_t gpus[MOST_SHARED_GPUS]; // Digests of their UUIDs, or 0.
} common_record;

// Every connection has a record. One that uses a device also has a seat, and there are fewer of
// those, so that a full worker can still say so, and describe itself.
typedef struct client_table {
    size_t seat_count, record_count;
    atomic_size_t *seats; // A record's index plus 1, or 0.
    client_record *records;
    common_record *common;
} client_table;

wick_status clients_create(size_t seats, size_t records, client_table *out);
void clients_release(client_table *all); // Which may be zeroed.

wick_status clients_take_seat(client_table *all, const client_record *record);
void clients_vacate_seat(client_table *all, const client_record *record);
client_record *client_in_seat(const client_table *all, size_t seat); // Or NULL.
void clients_describe(const client_table *all, int64_t idle_after, text *out);

void record_memory(client_record *record, uint64_t bytes);
int64_t record_parked(const client_record *record); // Of all GPUs.
bool record_is_idle(const client_record *record, int64_t idle_after);
// Only the first reason is kept, since any later one follows from it.
void record_ending(client_record *record, const char *reason, size_t length);
// "cpu, 12 messages in 0.5 s, ..."
void record_describe(const client_record *record, bool has_ended, text *out);

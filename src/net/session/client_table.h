// Who is connected, in memory that the listener shares with the clients' processes.
//
// Any of those could scribble on it, so the listener only ever prints what it finds here.
#pragma once

#include "net/wire/sockets.h"
#include "support/base/text.h"

#include <stdatomic.h>

typedef struct client_record {
    endpoint peer;
    int64_t started;
    char device[32];
    char ending[512]; // Why the session ended, if its process knew.
    atomic_bool has_lost_link;
    atomic_uint_least64_t messages, memory, peak_memory;
} client_record;

// Every connection has a record. One that uses a device also has a seat, and there are fewer of
// those, so that a full worker can still say so, and describe itself.
typedef struct client_table {
    size_t seat_count, record_count;
    atomic_size_t *seats; // A record's index plus 1, or 0.
    client_record *records;
} client_table;

wick_status clients_create(size_t seats, size_t records, client_table *out);
void clients_release(client_table *all); // Which may be zeroed.

wick_status clients_take_seat(client_table *all, const client_record *record);
void clients_vacate_seat(client_table *all, const client_record *record);
void clients_describe(const client_table *all, text *out);

void record_memory(client_record *record, uint64_t bytes);
// Only the first reason is kept, since any later one follows from it.
void record_ending(client_record *record, const char *reason, size_t length);
// "cpu, 12 messages in 0.5 s, ..."
void record_describe(const client_record *record, bool has_ended, text *out);

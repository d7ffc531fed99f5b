// Who is connected, in memory that the listener shares with the clients' processes.
//
// Any of those could scribble on it, so the listener only ever prints what it finds here.
#pragma once

#include "net/wire/sockets.h"
#include "support/base/text.h"

#include <stdatomic.h>

typedef struct visit_record {
    endpoint peer;
    int64_t started;
    char device[32];
    char ending[512]; // Why, if its process knew.
    atomic_uint_least64_t messages, memory, peak_memory;
} visit_record;

typedef struct roster roster;

// There are more records than seats, so that a full worker can still say so, and describe itself.
wick_status roster_create(size_t seats, size_t records, roster **out);
void roster_destroy(roster *all);
visit_record *roster_record(roster *all, size_t index);

wick_status roster_take_seat(roster *all, size_t index);
void roster_vacate(roster *all, size_t index);

// "cpu, 12 messages in 0.5 s, ..."
void visit_describe(const visit_record *record, bool has_ended, text *out);
void roster_describe(const roster *all, text *out);

// Starting NCCL on the worker, and its groups.
//
// A group belongs to a thread, and the worker makes every thread's calls on one. So the guest holds
// a group's calls back until it ends, and then sends them with no other call of NCCL's between.
//
// These give a status of NCCL's.
#pragma once

#include "forward/communicators.h"
#include "forward/guest/objects.h"

// Once, before the worker's NCCL reads its settings.
int nccl_start(void);
int nccl_unique_id(void *out);
// Aborts the communicator with that ticket, even if the worker is stuck in a call that uses it.
void nccl_abort_past_the_queue(uint64_t ticket);

// What NCCL last said of a failure. It lasts as long as the process.
const char *nccl_last_error(void);
void nccl_note_error(const char *words);

int group_start(void);
int group_end(void);
int group_simulate(void *estimate);
bool is_in_group(void);
// For any call of NCCL's in the table, in place of make_call.
int group_call(call_id id, const word *arguments);

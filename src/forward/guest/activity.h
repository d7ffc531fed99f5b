// CUPTI's activity records, for a profiler in the guest.
//
// The guest makes the records of its own calls. The worker's CUPTI makes those of the GPU's work,
// and says which request caused each. The guest knows which call made that request.
//
// The functions with a result give a status of CUPTI's.
#pragma once

#include "forward/calls.h"

#include <stdatomic.h>

// It fails, with a line for the user, if the worker cannot trace its GPU.
int activity_subscribe(void **out);
int activity_want_callback(uint32_t is_on, int domain);
int activity_switch(int kind, bool is_on);
int activity_switch_call(uint32_t kind, uint32_t callback, bool is_on);
int activity_flush(uint32_t flags);

// A thread's stacks of the profiler's own ids.
int activity_push(int stack, uint64_t id);
int activity_pop(int stack, uint64_t *out);

int activity_status_text(int status, const char **out);
int activity_call_name(int domain, uint32_t callback, const char **out);

// ---- While it is on, for each of the program's calls and each request that it makes ----

extern atomic_bool activity_is_on;

void activity_begin_call(void);
void activity_note_request(uint64_t number);
void activity_end_call(call_id id, int status);

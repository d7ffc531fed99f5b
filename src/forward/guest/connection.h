// The process's one connection to its worker, which opens when it is first needed.
//
// Unless they say otherwise, the guest's functions give a status of CUDA's.
#pragma once

#include "forward/messages.h"
#include "support/profile/merge.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

// Guards the guest's tables. It is held briefly, and never while sending or waiting.
extern pthread_mutex_t guest_lock;

// One line on stderr, past the program's own buffer.
#define SAY(format, ...) dprintf(STDERR_FILENO, "wick: " format "\n" __VA_OPT__(, ) __VA_ARGS__)

// Opens the connection, once. A child that is forked after only this may still use CUDA.
int guest_connect(void);
// That, and starts CUDA on the worker, once.
int guest_start(void);
// That, and fails after a kernel's fault, or the loss of the worker. Most calls begin with it.
int guest_enter(void);

const char *worker_address(void);
// 0 if the worker cannot be reached.
int worker_driver_version(void);
// Keeps `status` for guest_enter if it is one that makes CUDA unusable.
void note_fault(int status);
// CUDA_LAUNCH_BLOCKING=1: every request waits for its answer, and every launch for its kernel.
extern bool every_call_waits;

// ---- Requests. Nothing that could fail comes between beginning one and ending it. ----

// A message is not answered, and a question is.
text *begin_message(int kind, int device);
int send_message(const void *bulk, size_t size);
// The same, but `bulk` may go on being read until the worker has it, or await_uploads has returned.
int send_detached(const void *bulk, size_t size);
// It may be called at any time, and has waited even if it fails.
int await_uploads(void);

text *begin_question(int kind, int device);
// Is given an answer of 0, and gives the question's status. It must make no request itself.
typedef int answer_reader(void *context, decoder fields);
int ask_question(answer_reader *reader, void *context); // `reader` may be NULL.
// For an answer of a known size.
int ask_for(void *out, size_t size);

// Sends what is queued, and takes the pushed frames that have come, with no wait.
int poll_worker(void);
int read_workers_clock(clock_sample *out);
// The numbers of this thread's latest request, and of the process's.
uint64_t latest_own_request(void);
uint64_t latest_request(void);
// A number that is never 0, and never given twice.
uint64_t take_ticket(void);

// Returns from the calling function with a status other than 0.
#define PASS(call)                                                                                 \
    do {                                                                                           \
        const int passed_ = (call);                                                                \
        if (passed_) return passed_;                                                               \
    } while (0)

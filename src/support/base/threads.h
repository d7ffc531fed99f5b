// Threads of the library's own, and sleeping on a word of memory.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

// Signals are for the host program's threads, so this one blocks them all.
bool thread_start(pthread_t *out, void *(*work)(void *context), void *context);

// These may return early, so the caller looks at the word again.
void sleep_while_equal(_Atomic uint32_t *word, uint32_t value);
void nap_while_equal(_Atomic uint32_t *word, uint32_t value, int64_t nanoseconds);
void wake_sleepers(_Atomic uint32_t *word, uint32_t count);

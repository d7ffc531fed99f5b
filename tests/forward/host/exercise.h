// Plays a guest against the worker's descriptors, with a small cuDNN of its own. It aborts if an
// answer that came ahead is not the one that the call then gets, or if a descriptor is left over.
#pragma once

#include "support/base/text.h"

typedef struct tally {
    int asked, foreseen; // Finalizes and queries that had to wait, and those that had no need to.
    int plans;           // That cuDNN was asked to finalize.
} tally;

// Each step is four bytes: one of the acts in exercise.c, a descriptor, and two arguments.
tally exercise_descriptors(const void *steps, size_t size);
// The steps of a front end that makes plans for that many convolutions, and then their gradients.
void write_training(text *out, int layers);

// Reads the bytes as a file of answers, and aborts unless writing that loses nothing.
void exercise_records(const void *bytes, size_t size);

// Plays a guest that allocates, maps and frees, on small_gpu.h. Each step is three bytes: one of
// the acts in exercise_memory.c, and two arguments. It aborts if memory is lost, miscounted, left
// over or not blank when new. It gives how often parked memory came back.
int exercise_memory(const void *steps, size_t size);

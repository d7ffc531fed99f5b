// The worker's answers to questions that need asking only once, in this run or in any later one.
//
// They are only ever a short cut, so nothing here can fail.
#pragma once

#include "forward/digest_map.h"
#include "forward/guest/objects.h"

typedef struct answers answers;

// Those that are kept in the cache, under the worker's fingerprint for that library. The first call
// for each asks the worker, so CUDA must have started, and no request may be under way.
answers *saved_answers(library_id library);
// Those that end with the process.
answers *unsaved_answers(void);

void remember_answer(answers *known, digest question, decoder answer);
// For records of answers that nobody has wanted yet. They join the unsaved ones.
void remember_ahead(decoder records);
// If the answer is known, this calls `use`, which may be NULL, under guest_lock.
bool recall_answer(answers *known, digest question, answer_reader *use, void *context);
// An answer_reader that appends to a text.
int copy_answer(void *out, decoder answer);

// They are saved at exit. This is for the sake of a process that is killed, and is quick if there
// is nothing new.
void save_answers_when_due(void);
// From the cache too.
void discard_answers(void);

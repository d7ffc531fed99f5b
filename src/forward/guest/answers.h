// The worker's answers to questions that need asking only once.
#pragma once

#include "forward/guest/objects.h"

// This is only ever a short cut, so it cannot fail.
void remember_answer(digest question, decoder answer);
// Calls `use`, under guest_lock, if the answer is known.
bool recall_answer(digest question, answer_reader *use, void *context);
// For when something that no question names has changed.
void forget_answers(void);

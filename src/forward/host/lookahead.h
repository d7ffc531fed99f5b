// Asking cuDNN what the program is about to ask it.
//
// The worker builds descriptors of its own from the program's recipes, and goes through the
// program's habits with those. Each answer is filed under the digest of what was really built, so
// it is true whether or not the program goes on to want it. The program's descriptors are not
// changed. A plan may take seconds to compile, so one that was built ahead is kept for the program.
#pragma once

#include "forward/host/habits.h"

enum { MOST_EARLY_PLANS = 256 };

typedef struct early_plan early_plan;

typedef struct lookahead {
    const backend *dnn;
    habits habits;
    early_plan *plans[MOST_EARLY_PLANS]; // A ring, in which any may be NULL.
    size_t next_plan;
} lookahead;

// Appends records of the answers that follow a call on `own`, which is `real` to cuDNN. That is
// NULL if the call failed.
void look_ahead(lookahead *self, int device, const descriptor *own, void *real, text *out);

// If a plan of that key has been built ahead, it takes the place of `*real`, which is destroyed.
bool adopt_plan(lookahead *self, descriptor *own, digest key, void **real);
// Destroys what an adopted plan was made from, after the plan itself. It may be NULL.
void early_plan_release(const backend *dnn, early_plan *own);
// Before a handle of cuDNN's is destroyed.
void forget_handles(lookahead *self);

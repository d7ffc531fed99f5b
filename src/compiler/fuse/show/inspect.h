// What the planner calls after each pass. Each verifies the level if WICK_VERIFY asks, and prints
// it if WICK_LOG does. Usually neither does, and then these do nothing.
#pragma once

#include "compiler/fuse/plan.h"
#include "support/base/text.h"

typedef struct inspector {
    arena *memory; // A level that fails its verifier is raised on this.
    const signature *call;
    bool verifies, prints;
    text printed;
} inspector;

inspector inspector_start(arena *memory, const signature *call);
// Logs the levels so far as one message, even if a later pass has failed.
void inspector_finish(inspector *in);

void inspect_graph(inspector *in);
void inspect_expressions(inspector *in, const decomposition *source);
void inspect_plan(inspector *in, const plan *made);

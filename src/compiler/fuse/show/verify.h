// What must hold at each level of the compiler. A failure is a fault of wick's, never the caller's.
//
// A verifier gives WICK_DEVICE_FAULT, with a message that calls the faulty part what the level's
// printer does. It relies on the levels before its own.
#pragma once

#include "compiler/fuse/plan.h"

wick_status verify_graph(const signature *call);
wick_status verify_expressions(const signature *call, const decomposition *source);
// A plan's tasks, with the program of each.
wick_status verify_tasks(const signature *call, const plan *made);
wick_status verify_program(const program *code);
// The last part of verify_tasks, which relies on the rest of it.
wick_status verify_memory_use(const signature *call, const plan *made);

// Each level of the compiler as text. docs/logs.md says how to read it.
//
// A printer appends to `out`, which notes if memory runs out. It relies on what the level's
// verifier checks.
#pragma once

#include "compiler/fuse/plan.h"
#include "support/base/text.h"

void print_graph(text *out, const signature *call);
// Leaves out the expressions that nothing needs.
void print_expressions(text *out, const signature *call, const decomposition *source);
// With the temporaries and the reason for each, and the host's scalar code.
void print_tasks(text *out, const signature *call, const plan *made);
// Tasks that have equal programs share one.
void print_programs(text *out, const plan *made);

// Graphs as one line of text, for tests to compare.
#pragma once

#include "testing.h"

// "x y -> z=add(x, mul(y, 2.0))": the inputs, then each result as an expression. Operands that have
// their default value are left out. The string is valid until the next call.
const char *describe(const wick_graph *graph);
const char *describe_text(const char *source);
wick_status try_parse(const char *source);

#define assert_reads(source, description) assert_string_equal(describe_text(source), description)
#define assert_refused(source, status, words) assert_fails(try_parse(source), status, words)

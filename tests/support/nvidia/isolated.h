// A process searches for each library once, so each of these tests has a process of its own.
#pragma once

#include "testing.h"

// Starts each test with none of the variables that guide the search.
int run_isolated(const struct CMUnitTest *tests, size_t count);

// What WICK_LOG shows of a binding.
#pragma once

#include "runtime/device/binding.h"

// Its fallback, once it has plans. Positions past what one graph can hold go in further ones.
void report_fallback(binding *bound);
// Its operators, and what they have become, once it has buckets.
void report_group(const binding *bound);

// Names a function for the profiler by its operators, or by as many of them as fit.
void label_callee(callee *called);

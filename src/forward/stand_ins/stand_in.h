// What the guest's core gives the stand-ins, besides wick_guest_NAME for each function of the
// table.
#pragma once

#include "forward/calls.h"

#include <stdatomic.h>

#define EXPORTED __attribute__((visibility("default")))

// Names a function that is not forwarded, once, and gives its library's "not supported".
EXPORTED int wick_guest_refuse(library_id library, const char *name, atomic_bool *was_said);

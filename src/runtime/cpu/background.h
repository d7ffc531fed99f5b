// Compiling on a thread of its own, one kernel at a time, while the callers go on interpreting.
//
// The thread exists only while it has work. When the process exits it waits a little for that, so
// that a short program fills the cache too, and then stops the compiler.
#pragma once

#include "runtime/cpu/compiler.h"

typedef struct order order;

// It copies what it needs. The result goes to the cache, even if the order is released before then.
wick_status order_place(const compiler *cc, const char *flags, const char *source, order **out);
// Does nothing while the order is pending. Otherwise it loads the code, if any was made, releases
// the order and clears `*placed`. Only callers load code, so that no fork or exit meets another
// thread in the loader.
wick_status order_collect(order **placed, void **out_library);
void order_release(order *placed); // Which may be NULL.

// What `exit` does, for a process that ends by `_exit`. No order is taken afterwards.
void orders_finish(void);

// Saying what is not forwarded, and finding the driver's functions by name.
#pragma once

#include "forward/guest/connection.h"

// Says it, and gives NOT_SUPPORTED.
int refuse_because(const char *format, ...) PRINTF_LIKE(1);
// A program may take a refusal in its stride, and go on without its GPU. The line is then far up
// its output, so this says it again, as the process's last.
void refusals_report(void);
void refusals_forget(void); // In a forked child.

// Says that it is not supported, unless `was_said` is set already, and gives NOT_SUPPORTED.
int refuse(const char *what, atomic_bool *was_said);

// Once for each place in the source.
#define REFUSE(what)                                                                               \
    __extension__({                                                                                \
        static atomic_bool was_said_;                                                              \
        refuse(what, &was_said_);                                                                  \
        NOT_SUPPORTED;                                                                             \
    })

// Only NVIDIA's own libraries ask for these. `caller` is an address in the one that has.
int refuse_export_table(const void *caller);

// `name` has no suffix, and `version` says which of its forms the caller was compiled for.
int find_entry_point(const char *name, int version, uint64_t flags, void **out, int *out_found);

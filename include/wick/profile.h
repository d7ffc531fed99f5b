// Times wick's calls and kernels, here and on workers, on one clock: see docs/profiling.md.
//
// A process has one profile at a time. It sees every thread, and any thread may stop it.
#ifndef WICK_PROFILE_H
#define WICK_PROFILE_H

#include <wick/wick.h>

#ifdef __cplusplus
extern "C" {
#endif

// Whose kernels to time. Calls and copies always are. A machine that is asked for CUDA's and runs
// none times its CPU's, with a warning.
enum { WICK_PROFILE_ANY = 0, WICK_PROFILE_CPU = 1, WICK_PROFILE_CUDA = 2 };

typedef struct wick_profile wick_profile;

WICK_API wick_status wick_profile_start(unsigned activities, wick_profile **out_profile);
// Waits for the work that the profile's calls asked for, and gathers its times. What cannot be
// gathered is a warning. A second stop waits for the first.
WICK_API wick_status wick_profile_stop(wick_profile *profile);
// Stops it too.
WICK_API void wick_profile_destroy(wick_profile *profile);

// ---- Once it has stopped. What these give lasts as long as the profile. ----

// The events of one kind and name, on one machine. It may gain fields at its end.
typedef struct wick_profile_row {
    const char *node; // "caller", or a worker's device.
    const char *kind; // "call", "wait", "compile", "cpu" or "cuda".
    const char *name;
    uint64_t count, failures;
    double seconds, bytes;
    const char *kernels; // The names of those that ran, with spaces between them. It may be empty.
} wick_profile_row;

// These give NULL past the last. The longest rows of each machine come first.
WICK_API const wick_profile_row *wick_profile_get_row(const wick_profile *profile, size_t index);
WICK_API const char *wick_profile_warning(const wick_profile *profile, size_t index);

// The rows, as a table for people.
WICK_API const char *wick_profile_summary(const wick_profile *profile);
// Chrome's trace JSON, which Perfetto opens. A failure leaves any older file as it was.
WICK_API wick_status wick_profile_write(const wick_profile *profile, const char *path);

#ifdef __cplusplus
}
#endif

#endif

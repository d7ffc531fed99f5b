// Each thread's working memory for CPU kernels.
#pragma once

enum { SCRATCH_BYTES = 1 << 21, SCRATCH_ALIGNMENT = 128 };

// NULL if there is no memory for it. It is freed when the thread ends.
char *scratch_of_thread(void);

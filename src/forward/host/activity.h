// Tracing the GPU with the worker's CUPTI, for a profiler in the guest.
#pragma once

// They bracket every request, so that the work which it causes can be put down to it.
void activity_begin_request(void);
void activity_end_request(void);

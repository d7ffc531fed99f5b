// The buffers that a profiler lends for CUPTI's records. These give a status of CUPTI's.
#pragma once

#include "forward/activity.h"

typedef void buffer_lender(uint8_t **out, size_t *out_size, size_t *out_most_records);
typedef void buffer_taker(void *context, uint32_t stream, uint8_t *buffer, size_t size,
                          size_t used);

int buffers_register(buffer_lender *lend, buffer_taker *take);
// A record begins with its kind. One of the GPU's work has MOST_RECORD_BYTES.
void buffers_add(const void *record);
// Gives back the buffer that is being filled.
void buffers_flush(void);
void buffers_count_dropped(size_t count);

int buffers_dropped(size_t *out);
int buffer_next(uint8_t *buffer, size_t used, uint8_t **record);

// cuDNN's backend API: variant packs and execution. Other descriptors go on to descriptors.h.
// These give cuDNN's statuses.
#pragma once

#include <stdint.h>

int cudnn_create(int type, void **out);
int cudnn_set(void *descriptor, int name, int type, int64_t count, void *values);
int cudnn_finalize(void *descriptor);
int cudnn_execute(void *handle, void *plan, void *pack);

typedef int graph_filler(void *handle, void *plan, void *pack, void *graph);
int cudnn_fill_graph(graph_filler *fill, void *handle, void *plan, void *pack, void *graph);

// Of a CTC loss whose scores have that descriptor.
int cudnn_count_labels(void *shape, const int *label_lengths, int64_t *out_labels,
                       int64_t *out_batch);

// NCCL's communicators. These give a status of NCCL's, and a config may be NULL.
#pragma once

#include "forward/communicators.h"

int communicator_join(void **out, int ranks, int rank, int id_count, const nccl_id *ids,
                      const nccl_config *config);
int communicator_join_all(void **out, int count, const int *devices);
int communicator_split(void **out, void *parent, int color, int key, const nccl_config *config);
int communicator_shrink(void **out, void *parent, const int *excluded, int count, int flags,
                        const nccl_config *config);
int communicator_end(void *handle, step_kind kind);
// Inside a group, those only note a step. This takes the thread's steps, at the group's end.
int take_held_steps(void);

int communicator_state(void *handle, int *out);
int communicator_ranks(void *handle, int *out);
int communicator_rank(void *handle, int *out);
int communicator_device(void *handle, int *out);

// For the channel's push_handler.
bool receive_communicator_state(decoder *in);

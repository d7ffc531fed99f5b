// Host functions in a stream.
//
// A thread of the guest's calls each once the stream has got to it. The worker's stream does not
// wait for that, so the guest holds the stream's later work back itself. Programs that care for
// speed give their functions a stream of their own, which only waits for events, and those go at
// once.
#pragma once

#include "forward/guest/objects.h"

int stream_call(void *stream, void (*function)(void *), void *data);
int stream_call_back(void *stream, void (*function)(void *, int, void *), void *data);

// Whether the next two have anything to do.
extern atomic_bool are_callbacks_due;

bool has_callbacks_before(const object *stream);
// Until the stream may be given work. With `is_whole_device`, any stream of its GPU.
int await_callbacks(const object *stream, bool is_whole_device);

// `expression`, a status, which only orders work, so that await_callbacks does not hold it up.
#define ONLY_ORDERING(expression)                                                                  \
    __extension__({                                                                                \
        const bool before_ = swap_ordering(true);                                                  \
        const int status_ = (expression);                                                          \
        swap_ordering(before_);                                                                    \
        status_;                                                                                   \
    })
bool swap_ordering(bool is_on);

// What a graph's launch takes besides the worker's graph, which can neither reach the host's memory
// nor tell the guest of an event.
#pragma once

#include "forward/guest/objects.h"

// A zeroed one is empty and ready.
typedef struct replay {
    struct step *first, *last;
    bool has_copies;
    void *side; // The stream that follows the records.
} replay;

void replay_release(replay *own);

// ---- As `stream` is being captured ----

// A copy to or from the host's memory, which each launch reads or writes anew.
int replay_add_copy(replay *own, void *to, const void *from, size_t bytes, bool is_upload,
                    object *stream);
// The stream has waited for an event of the same capture.
int replay_join(replay *own, object *stream, const object *event);
// These two are for external events.
int replay_add_record(replay *own, object *event, const object *stream);
int replay_add_wait(replay *own, object *event);
// Memory on the GPU that must last as long as the graph.
int replay_adopt(replay *own, void *allocation);

// ---- Afterwards ----

int replay_launch(replay *own, object *executable, object *stream);

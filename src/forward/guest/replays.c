#include "forward/guest/replays.h"

#include "forward/guest/calls.h"
#include "forward/guest/copies.h"
#include "forward/guest/devices.h"
#include "forward/guest/memory.h"
#include "forward/guest/streams.h"

#include <stdlib.h>

// An upload or a download goes through a buffer on the GPU, which each launch fills first or
// fetches afterwards. A join is where one stream has waited for another. Downloads and joins form a
// graph of their own, which tells what must have been fetched by the time that an event passes.
typedef enum step_kind { UPLOAD, DOWNLOAD, JOIN, RECORD, WAIT, MEMORY } step_kind;

typedef struct step {
    step_kind kind;
    struct step *next, *previous; // In the order of capture.
    char *here, *there;
    size_t bytes;
    object *event;
    uint64_t serial; // The event's.

    // Downloads and joins: those that the graph puts right before it, and the first record that it
    // puts after it.
    struct step *parents[2];
    const struct step *record;
} step;

void replay_release(replay *own) {
    if (own->side) inner_destroy_stream(own->side);
    for (step *first; (first = own->first); free(first)) {
        own->first = first->next;
        if (first->there) worker_free(first->there);
    }
}

// ---- Capturing ----

static step *add_step(replay *own, step wanted) {
    step *fresh = malloc(sizeof *fresh);
    if (!fresh) return NULL;
    *fresh = wanted;
    pthread_mutex_lock(&guest_lock);
    fresh->previous = own->last;
    *(own->last ? &own->last->next : &own->first) = fresh;
    own->last = fresh;
    pthread_mutex_unlock(&guest_lock);
    return fresh;
}

// What the graph itself downloads has not reached the host by the time that it uploads it again.
static int overlay_downloads(const replay *own, const step *upload, char *to, object *stream) {
    for (const step *each = own->first; each != upload; each = each->next) {
        if (each->kind != DOWNLOAD) continue;
        char *start = each->here > upload->here ? each->here : upload->here;
        const char *its_end = each->here + each->bytes, *our_end = upload->here + upload->bytes;
        const char *end = its_end < our_end ? its_end : our_end;
        if (start < end)
            PASS(inner_copy_there(to + (start - upload->here), each->there + (start - each->here),
                                  end - start, stream));
    }
    return 0;
}

int replay_add_copy(replay *own, void *to, const void *from, size_t bytes, bool is_upload,
                    object *stream) {
    void *there;
    PASS(worker_allocate(stream->device, false, &there, bytes));
    step *fresh = add_step(own, (step){.kind = is_upload ? UPLOAD : DOWNLOAD,
                                       .here = is_upload ? (char *)from : to,
                                       .there = there,
                                       .bytes = bytes,
                                       .parents = {stream->capture.latest}});
    if (!fresh) {
        worker_free(there);
        return OUT_OF_MEMORY;
    }
    own->has_copies = true;
    if (is_upload) {
        PASS(inner_copy_there(to, there, (int64_t)bytes, stream));
        return overlay_downloads(own, fresh, to, stream);
    }
    stream->capture.latest = fresh;
    return inner_copy_there(there, (void *)from, (int64_t)bytes, stream);
}

int replay_join(replay *own, object *stream, const object *event) {
    step *ours = stream->capture.latest, *theirs = event->capture.latest;
    if (!theirs || theirs == ours) return 0;
    step *fresh = add_step(own, (step){.kind = JOIN, .parents = {ours, theirs}});
    if (fresh) stream->capture.latest = fresh;
    return fresh ? 0 : OUT_OF_MEMORY;
}

static step *add_event(replay *own, step_kind kind, object *event) {
    if (!event->event.serial) event->event.serial = take_ticket();
    return add_step(own, (step){.kind = kind, .event = event, .serial = event->event.serial});
}

// A download is fetched with the first record that comes after it.
static void claim(step *before, const step *record) {
    if (before && !before->record) before->record = record;
}

int replay_add_record(replay *own, object *event, const object *stream) {
    const step *record = add_event(own, RECORD, event);
    if (!record) return OUT_OF_MEMORY;
    claim(stream->capture.latest, record);
    for (const step *each = record->previous; each; each = each->previous) {
        if (each->record != record) continue;
        claim(each->parents[0], record);
        claim(each->parents[1], record);
    }
    return 0;
}

int replay_add_wait(replay *own, object *event) {
    return add_event(own, WAIT, event) ? 0 : OUT_OF_MEMORY;
}

int replay_adopt(replay *own, void *allocation) {
    return add_step(own, (step){.kind = MEMORY, .there = allocation}) ? 0 : OUT_OF_MEMORY;
}

// ---- Launching ----

// NULL once the program has destroyed it.
static object *event_of(const step *own) {
    return object_at(own->event, EVENT) && own->event->event.serial == own->serial ? own->event
                                                                                   : NULL;
}

// Those that `record` has claimed, or for NULL those that no record has.
static int fetch_downloads(const replay *own, const step *record, object *stream) {
    for (const step *each = own->first; each != record; each = each->next)
        if (each->kind == DOWNLOAD && each->record == record)
            PASS(copy_async(each->here, each->there, each->bytes, COPY_TO_HOST, stream));
    return 0;
}

// Whoever learns that this graph has got past a wait must find the other graph's downloads too.
static int follow_wait(const step *wait, object *stream) {
    object *event = event_of(wait);
    return event && event->event.is_replayed ? stream_wait(stream, event, 0) : 0;
}

// A stream of its own fetches the downloads as each record passes, while the graph goes on.
static int follow_records(replay *own, object *executable, object *stream) {
    object *last = NULL;
    for (const step *each = own->first; each; each = each->next) {
        if (each->kind != RECORD && each->kind != WAIT) continue;
        if (!own->side)
            PASS(ON_DEVICE(executable->device, stream_create(&own->side, NON_BLOCKING, 0)));
        object *event = event_of(each);
        if (each->kind == WAIT) {
            PASS(follow_wait(each, own->side));
            PASS(follow_wait(each, stream));
        } else if (event) {
            PASS(inner_wait_for_event(own->side, event, 0));
            PASS(fetch_downloads(own, each, own->side));
            PASS(event_record_proxy(event, own->side));
            last = event;
        } else {
            PASS(fetch_downloads(own, each, stream));
        }
    }
    return last ? stream_wait(stream, last, 0) : 0;
}

int replay_launch(replay *own, object *executable, object *stream) {
    for (const step *each = own->first; each; each = each->next)
        if (each->kind == UPLOAD)
            PASS(copy_async(each->there, each->here, each->bytes, COPY_TO_DEVICE, stream));
    PASS(inner_launch_graph(executable, stream));
    PASS(follow_records(own, executable, stream));
    return fetch_downloads(own, NULL, stream);
}

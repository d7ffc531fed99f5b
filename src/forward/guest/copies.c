#include "forward/guest/copies.h"

#include "forward/guest/addresses.h"
#include "forward/guest/calls.h"
#include "forward/guest/devices.h"
#include "forward/guest/graphs.h"
#include "forward/guest/refusals.h"
#include "forward/guest/stats.h"
#include "forward/guest/streams.h"

#include <stdlib.h>

// ---- Downloads that have yet to land, the oldest first ----

typedef struct download {
    uint64_t ticket;
    char *to;
    size_t bytes;
    struct download *next;
} download;

static download *pending, **last_link = &pending;
static atomic_size_t pending_count;

bool has_pending_downloads(void) {
    return pending_count > 0;
}

static download **link_to(uint64_t ticket) {
    download **link = &pending;
    while (*link && (*link)->ticket != ticket) link = &(*link)->next;
    return link;
}

static void drop_download(uint64_t ticket) {
    pthread_mutex_lock(&guest_lock);
    download **link = link_to(ticket), *done = *link;
    if (done && !(*link = done->next)) last_link = link;
    pending_count -= done != NULL;
    pthread_mutex_unlock(&guest_lock);
    free(done);
}

bool receive_data(frame *arrived, const void *bulk) {
    decoder *in = &arrived->body;
    const uint64_t ticket = get_u64(in), offset = get_u64(in), size = arrived->header.bulk_size;
    const bool is_last = get_u8(in);
    pthread_mutex_lock(&guest_lock);
    const download *found = *link_to(ticket), wanted = found ? *found : (download){0};
    pthread_mutex_unlock(&guest_lock);
    if (!is_fully_read(in) || !wanted.to || offset > wanted.bytes || size > wanted.bytes - offset)
        return false;
    memcpy(wanted.to + offset, bulk, size);
    if (is_last) drop_download(ticket);
    return true;
}

static uint64_t latest_download_into(const char *start, size_t bytes) {
    uint64_t ticket = 0;
    pthread_mutex_lock(&guest_lock);
    for (const download *each = pending; each; each = each->next)
        if (each->to < start + bytes && start < each->to + each->bytes) ticket = each->ticket;
    pthread_mutex_unlock(&guest_lock);
    return ticket;
}

int await_downloads(const void *start, size_t bytes) {
    for (uint64_t ticket; pending_count && (ticket = latest_download_into(start, bytes));
         drop_download(ticket))
        PASS(await_ticket(ticket));
    return 0;
}

// ---- One run of bytes ----

static int start_download(void *to, const void *from, size_t bytes, const object *stream) {
    download *fresh = malloc(sizeof *fresh);
    if (!fresh) return OUT_OF_MEMORY;
    const uint64_t ticket = take_ticket();
    *fresh = (download){ticket, to, bytes, NULL};
    pthread_mutex_lock(&guest_lock);
    *last_link = fresh;
    last_link = &fresh->next;
    pending_count++;
    pthread_mutex_unlock(&guest_lock);
    stats_add_bytes(bytes);
    text *out = begin_message(FORWARD_DOWNLOAD, device_of(stream));
    put_u32(out, number_of(stream));
    PUT_EACH(uint64_t, out, (uintptr_t)from, bytes, ticket);
    return send_message(NULL, 0);
}

static int send_pieces(char *to, const char *from, size_t bytes, const object *stream,
                       bool must_finish, bool detaches) {
    const bool is_plain = !is_in_pinned_memory(from) && range_around(to).kind == ALLOCATED;
    for (size_t done = 0, piece; done < bytes; done += piece) {
        piece = bulk_of(bytes - done);
        text *out = begin_message(FORWARD_UPLOAD, device_of(stream));
        put_u32(out, number_of(stream));
        put_u64(out, (uintptr_t)to + done);
        put_u8(out, must_finish && done + piece == bytes);
        PASS((detaches ? send_detached : send_message)(from + done, piece));
        if (is_plain) note_plain_upload(stream);
    }
    return 0;
}

static bool is_all_pinned(const char *start, size_t bytes) {
    const range found = range_around(start);
    return is_pinned(found.kind) && bytes <= found.bytes - (start - found.start);
}

// Only pinned memory may be read after the call. For any other, the caller waits. If the upload has
// a stream of its own it is detached even so, which leaves the connection to the other threads.
static int upload(char *to, const char *from, size_t bytes, const object *stream,
                  bool must_finish) {
    PASS(await_downloads(from, bytes));
    if (!must_finish && is_all_pinned(from, bytes))
        return send_pieces(to, from, bytes, stream, false, true);
    const bool detaches = stream && !must_finish && bytes > FRAME_MAX_BULK;
    const int sent = send_pieces(to, from, bytes, stream, must_finish, detaches);
    const int freed = detaches ? await_uploads() : 0;
    return sent ? sent : freed;
}

static int copy_run(void *to, const void *from, size_t bytes, int direction, object *stream,
                    bool must_finish) {
    if (direction == COPY_ON_DEVICE)
        return inner_copy_there(to, (void *)from, (int64_t)bytes, stream);
    if (direction == COPY_ON_HOST) {
        memmove(to, from, bytes);
        return 0;
    }
    if (capture_of(stream))
        return replay_add_copy(replay_of(stream), to, from, bytes, direction == COPY_TO_DEVICE,
                               stream);
    return direction == COPY_TO_DEVICE ? upload(to, from, bytes, stream, must_finish)
                                       : start_download(to, from, bytes, stream);
}

// ---- Whole copies ----

typedef struct side {
    bool is_there, is_pageable;
    int device; // Or -1 if that is not known.
} side;

// An address that the guest has not handed out is taken at the program's word.
static int classify(const char *start, size_t bytes, bool is_said_to_be_there, side *out) {
    const range found = range_around(start);
    out->is_there = found.start ? !is_pinned(found.kind) : is_said_to_be_there;
    out->is_pageable = !out->is_there && !found.start;
    out->device = found.kind >= ALLOCATED && found.kind != RESERVED ? found.device : -1;
    if (!start || (out->is_pageable && is_on_device(start))) return INVALID_VALUE;
    return out->is_there && found.start && bytes > found.bytes - (start - found.start)
               ? INVALID_VALUE
               : 0;
}

static int copy_each_row(const row_copy *job, int direction, object *stream, bool must_finish) {
    if (job->height == 1 || (job->to_pitch == job->width && job->from_pitch == job->width))
        return copy_run(job->to, job->from, job->width * job->height, direction, stream,
                        must_finish);
    if (direction == COPY_ON_DEVICE)
        return inner_copy_rows_there(job->to, (int64_t)job->to_pitch, (void *)job->from,
                                     (int64_t)job->from_pitch, (int64_t)job->width,
                                     (int64_t)job->height, direction, stream);
    for (size_t row = 0; row < job->height; row++)
        PASS(copy_run(job->to + row * job->to_pitch, job->from + row * job->from_pitch, job->width,
                      direction, stream, must_finish && row + 1 == job->height));
    return 0;
}

// The driver puts a synchronous one after the work of both devices, and before their next. An
// ordinary copy would not reach mapped memory on a GPU that is no peer.
static int copy_rows_across(const row_copy *job, int to_device, int from_device, object *stream,
                            bool is_synchronous) {
    const bool is_dense = job->to_pitch == job->width && job->from_pitch == job->width;
    const size_t rows = is_dense ? 1 : job->height, bytes = job->width * (job->height / rows);
    for (size_t row = 0; row < rows; row++) {
        char *to = job->to + row * job->to_pitch, *from = (char *)job->from + row * job->from_pitch;
        PASS(is_synchronous
                 ? inner_copy_peer_now(to, to_device, from, from_device, (int64_t)bytes)
                 : inner_copy_peer_async(to, to_device, from, from_device, (int64_t)bytes, stream));
    }
    return 0;
}

// What the host does itself must still take its turn in the stream.
static int await_turn(object *stream) {
    return capture_of(stream) ? REFUSE("a graph that copies or fills the host's memory alone")
                              : stream_synchronize(stream);
}

int copy_rows(const row_copy *job, int direction, void *stream, bool is_synchronous) {
    object *own;
    side to, from;
    PASS(enter_stream(stream, &own));
    if (direction < COPY_ON_HOST || direction > COPY_ANY) return INVALID_DIRECTION;
    if (!job->width || !job->height) return 0;
    if (job->width > job->to_pitch || job->width > job->from_pitch) return INVALID_PITCH;
    const size_t steps = job->height - 1;
    PASS(classify(job->to, steps * job->to_pitch + job->width,
                  direction == COPY_TO_DEVICE || direction == COPY_ON_DEVICE, &to));
    PASS(classify(job->from, steps * job->from_pitch + job->width,
                  direction == COPY_TO_HOST || direction == COPY_ON_DEVICE, &from));
    direction = to.is_there     ? (from.is_there ? COPY_ON_DEVICE : COPY_TO_DEVICE)
                : from.is_there ? COPY_TO_HOST
                                : COPY_ON_HOST;
    if (direction == COPY_ON_HOST) PASS(await_turn(own));
    const bool is_across = to.device >= 0 && from.device >= 0 && to.device != from.device;
    if (is_across && (is_synchronous || !capture_of(own)))
        return copy_rows_across(job, to.device, from.device, own, is_synchronous);
    PASS(copy_each_row(job, direction, own, is_synchronous));
    if (direction == COPY_TO_DEVICE && is_synchronous) return catch_up();
    const bool must_land =
        direction == COPY_TO_HOST && (is_synchronous || to.is_pageable) && !capture_of(own);
    return must_land ? stream_synchronize(own) : 0;
}

int copy_bytes(void *to, const void *from, size_t bytes, int direction, void *stream,
               bool is_synchronous) {
    return copy_rows(&(row_copy){to, bytes, from, bytes, bytes, 1}, direction, stream,
                     is_synchronous);
}

int copy_async(void *to, const void *from, size_t bytes, int direction, void *stream) {
    return copy_bytes(to, from, bytes, direction, stream, false);
}

int copy_peer(void *to, int to_device, const void *from, int from_device, size_t bytes,
              void *stream, bool is_synchronous) {
    object *own;
    side target, source;
    PASS(enter_stream(stream, &own));
    PASS(device_check(to_device));
    PASS(device_check(from_device));
    if (!bytes) return 0;
    PASS(classify(to, bytes, true, &target));
    PASS(classify(from, bytes, true, &source));
    if (!target.is_there || !source.is_there)
        return copy_bytes(to, from, bytes, COPY_ANY, own, is_synchronous);
    if (is_synchronous)
        return inner_copy_peer_now(to, to_device, (void *)from, from_device, (int64_t)bytes);
    return inner_copy_peer_async(to, to_device, (void *)from, from_device, (int64_t)bytes, own);
}

int memory_set(void *to, unsigned value, int width, size_t count, void *stream) {
    object *own;
    side target;
    PASS(enter_stream(stream, &own));
    if (!count) return 0;
    PASS(classify(to, count * width, true, &target));
    if (target.is_there)
        return width == 1 ? inner_set_bytes(to, value, (int64_t)count, own)
                          : inner_set_words(to, (int)value, (int64_t)count, own);
    PASS(await_turn(own));
    for (size_t i = 0; i < count; i++) memcpy((char *)to + i * width, &value, width);
    return 0;
}

// The order of work: streams, each with a thread, and the events and captures that join them.
#include "double.h"

#include <pthread.h>
#include <time.h>

enum { MAX_BRANCHES = 16 };

// A place in a stream, which is reached once `count` pieces of work are done there.
typedef struct mark {
    CUstream stream;
    uint64_t count;
} mark;

typedef struct work {
    struct work *next;
    mark after;
    work_function *run;
    size_t size;
    _Alignas(16) char data[];
} work;

typedef struct queue {
    work *first, *last;
    uint64_t count;
} queue;

// How much of each stream's captured work comes before some place.
typedef struct ancestry {
    size_t counts[MAX_BRANCHES];
} ancestry;

// It replays in the order of capture, which every dependency agrees with.
struct CUgraph_st {
    queue nodes;
    CUstream origin; // NULL once the capture has ended.
    CUstreamCaptureMode mode;
    bool is_invalid;
    int branches;
    ancestry whole;
};

struct CUstream_st {
    CUstream next;
    CUcontext context;
    int number, branch;
    bool is_blocking, has_thread, is_destroyed;
    queue queued;
    uint64_t done;
    pthread_cond_t has_work;
    CUgraph capture;
    ancestry seen;
};

struct CUevent_st {
    CUcontext context;
    unsigned flags;
    bool is_destroyed;
    mark place;
    double *milliseconds; // Each record has its own.
    shared_event *shared; // If it is an interprocess event.
    CUgraph capture;
    ancestry seen;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static CUstream streams;
static _Thread_local CUstreamCaptureMode thread_mode;

static void unlock(pthread_mutex_t **held) {
    pthread_mutex_unlock(*held);
}

#define LOCK_UNTIL_RETURN                                                                          \
    __attribute__((cleanup(unlock), unused)) pthread_mutex_t *held = &lock;                        \
    pthread_mutex_lock(&lock)

// ---- Queues ----

static bool is_reached(mark place) {
    return !place.stream || place.stream->done >= place.count;
}

static mark end_of(CUstream stream) {
    return (mark){stream, stream->queued.count};
}

static void await(mark place) {
    while (!is_reached(place)) pthread_cond_wait(&progress, &lock);
}

static void *serve(void *data) {
    CUstream stream = data;
    pthread_mutex_lock(&lock);
    for (;;) {
        while (!stream->queued.first) pthread_cond_wait(&stream->has_work, &lock);
        work *job = stream->queued.first;
        stream->queued.first = job->next;
        await(job->after);
        pthread_mutex_unlock(&lock);
        CUresult result = job->run && !stream->context->fault ? job->run(job->data) : CUDA_SUCCESS;
        if (result) stream->context->fault = result;
        free(job);
        pthread_mutex_lock(&lock);
        stream->done++;
        pthread_cond_broadcast(&progress);
    }
    return NULL;
}

static void append(queue *to, mark after, work_function *run, const void *data, size_t size) {
    work *job = zeroed(sizeof *job + size);
    *job = (work){.after = after, .run = run, .size = size};
    if (size) memcpy(job->data, data, size);
    *(to->first ? &to->last->next : &to->first) = job;
    to->last = job;
    to->count++;
}

static bool are_implicitly_ordered(CUstream a, CUstream b) {
    return a != b && a->context == b->context && a->is_blocking && b->is_blocking &&
           !(a->number && b->number);
}

static CUresult invalidate(CUgraph capture, CUresult result) {
    capture->is_invalid = true;
    return result;
}

static CUresult enqueue(CUstream stream, mark after, work_function *run, const void *data,
                        size_t size) {
    if (stream->capture) {
        if (stream->capture->is_invalid) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
        append(&stream->capture->nodes, after, run, data, size);
        stream->capture->whole.counts[stream->branch] = ++stream->seen.counts[stream->branch];
        return CUDA_SUCCESS;
    }
    for (CUstream other = streams; other; other = other->next) {
        if (!are_implicitly_ordered(stream, other)) continue;
        if (other->capture) return invalidate(other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        if (!is_reached(end_of(other))) append(&stream->queued, end_of(other), NULL, NULL, 0);
    }
    append(&stream->queued, after, run, data, size);
    pthread_t thread;
    if (!stream->has_thread && pthread_create(&thread, NULL, serve, stream)) abort();
    stream->has_thread = true;
    pthread_cond_signal(&stream->has_work);
    return CUDA_SUCCESS;
}

// ---- Streams ----

static CUstream new_stream(int number, bool is_blocking) {
    CUstream stream = zeroed(sizeof *stream);
    *stream = (struct CUstream_st){streams, current, number, .is_blocking = is_blocking};
    pthread_cond_init(&stream->has_work, NULL);
    return streams = stream;
}

static bool is_default(CUstream stream) {
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

static CUresult resolve(CUstream *stream) {
    if (is_default(*stream)) {
        TRY(check_context());
        if (!current->legacy) current->legacy = new_stream(0, true);
        *stream = current->legacy;
    }
    return (*stream)->is_destroyed ? CUDA_ERROR_INVALID_HANDLE : (*stream)->context->fault;
}

int stream_number(CUstream stream) {
    return is_default(stream) ? 0 : stream->number;
}

CUresult submit(CUstream stream, work_function *run, const void *data, size_t size) {
    LOCK_UNTIL_RETURN;
    TRY(resolve(&stream));
    return enqueue(stream, (mark){0}, run, data, size);
}

CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) {
    static int count;
    LOCK_UNTIL_RETURN;
    TRY(check_context());
    *out = new_stream(++count, !(flags & CU_STREAM_NON_BLOCKING));
    NOTE("stream=%d flags=%u priority=%d", count, flags, priority);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
    return cuStreamCreateWithPriority(out, flags, 0);
}

CUresult cuStreamDestroy(CUstream stream) {
    LOCK_UNTIL_RETURN;
    if (is_default(stream) || stream->is_destroyed) return CUDA_ERROR_INVALID_HANDLE;
    stream->is_destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    LOCK_UNTIL_RETURN;
    TRY(resolve(&stream));
    if (stream->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return is_reached(end_of(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
    LOCK_UNTIL_RETURN;
    TRY(resolve(&stream));
    if (stream->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (!stream->number) TRY(enqueue(stream, (mark){0}, NULL, NULL, 0));
    await(end_of(stream));
    return stream->context->fault;
}

void drain(CUcontext context) {
    LOCK_UNTIL_RETURN;
    for (CUstream each = streams; each; each = each->next)
        if (each->context == context) await(end_of(each));
}

// Fails, and spoils it, if a capture of at most that mode is under way.
static CUresult check_no_capture(CUstreamCaptureMode laxest) {
    LOCK_UNTIL_RETURN;
    for (CUstream each = streams; each; each = each->next)
        if (each->capture && each->context == current && each->capture->mode <= laxest)
            return invalidate(each->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    TRY(check_no_capture(CU_STREAM_CAPTURE_MODE_RELAXED));
    drain(current);
    return check_context();
}

typedef struct awaited_value {
    const _Atomic uint32_t *word;
    uint32_t value;
} awaited_value;

static CUresult poll_value(const void *data) {
    const awaited_value *own = data;
    while (*own->word != own->value) nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                             unsigned flags) {
    NOTE("stream=%d", stream_number(stream));
    if (getenv("DOUBLE_NO_VALUE_WAITS")) return CUDA_ERROR_NOT_SUPPORTED;
    const awaited_value wanted = {reach(address, sizeof value), value};
    if (!wanted.word || flags != CU_STREAM_WAIT_VALUE_EQ) return CUDA_ERROR_INVALID_VALUE;
    return submit(stream, poll_value, &wanted, sizeof wanted);
}

// ---- Events ----

static CUresult check_event(CUevent event) {
    return !event || event->is_destroyed ? CUDA_ERROR_INVALID_HANDLE : event->context->fault;
}

CUresult cuEventCreate(CUevent *out, unsigned flags) {
    TRY(check_context());
    *out = duplicate(&(struct CUevent_st){current, .flags = flags}, sizeof **out);
    if (flags & CU_EVENT_INTERPROCESS) (*out)->shared = shared_event_create();
    return CUDA_SUCCESS;
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *out, CUevent event) {
    TRY(check_event(event));
    if (!event->shared) return CUDA_ERROR_INVALID_HANDLE;
    *out = event->shared->handle;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenEventHandle(CUevent *out, CUipcEventHandle handle) {
    TRY(cuEventCreate(out, CU_EVENT_DISABLE_TIMING));
    (*out)->shared = shared_event_open(&handle);
    return (*out)->shared ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult enqueue_shared(CUstream stream, work_function *run, shared_record record) {
    return enqueue(stream, (mark){0}, run, &record, sizeof record);
}

CUresult cuEventDestroy(CUevent event) {
    LOCK_UNTIL_RETURN;
    TRY(check_event(event));
    event->is_destroyed = true;
    return CUDA_SUCCESS;
}

static CUresult stamp(const void *data) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    **(double *const *)data = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    LOCK_UNTIL_RETURN;
    TRY(resolve(&stream));
    TRY(check_event(event));
    if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
    event->capture = stream->capture;
    event->seen = stream->seen;
    if (stream->capture) return CUDA_SUCCESS;
    if (event->shared)
        TRY(enqueue_shared(stream, shared_event_pass,
                           (shared_record){event->shared, ++event->shared->recorded}));
    event->milliseconds = zeroed(sizeof(double));
    TRY(enqueue(stream, (mark){0}, stamp, &event->milliseconds, sizeof(double *)));
    event->place = end_of(stream);
    return CUDA_SUCCESS;
}

// These two only mark a graph's nodes, whose data is an event. The launch acts on them.
static CUresult record_node(const void *data) {
    return CUDA_ERROR_INVALID_VALUE;
}

static CUresult wait_node(const void *data) {
    return CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    if (!flags) return cuEventRecord(event, stream);
    return is_capturing(stream) ? submit(stream, record_node, &event, sizeof(CUevent))
                                : CUDA_ERROR_ILLEGAL_STATE;
}

static CUresult query(CUevent event) {
    TRY(check_event(event));
    if (event->capture) return CUDA_ERROR_CAPTURED_EVENT;
    if (event->shared && event->shared->passed < event->shared->recorded)
        return CUDA_ERROR_NOT_READY;
    return is_reached(event->place) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventQuery(CUevent event) {
    LOCK_UNTIL_RETURN;
    return query(event);
}

CUresult cuEventSynchronize(CUevent event) {
    LOCK_UNTIL_RETURN;
    CUresult result = query(event);
    if (result != CUDA_ERROR_NOT_READY) return result;
    await(event->place);
    return event->context->fault;
}

CUresult cuEventElapsedTime_v2(float *out, CUevent start, CUevent end) {
    LOCK_UNTIL_RETURN;
    TRY(query(start));
    TRY(query(end));
    if (!start->milliseconds || !end->milliseconds || start->context != end->context ||
        (start->flags | end->flags) & CU_EVENT_DISABLE_TIMING)
        return CUDA_ERROR_INVALID_HANDLE;
    *out = (float)(*end->milliseconds - *start->milliseconds);
    return CUDA_SUCCESS;
}

#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *out, CUevent start, CUevent end) {
    return cuEventElapsedTime_v2(out, start, end);
}

static void join(CUstream stream, CUgraph capture) {
    if (capture->branches == MAX_BRANCHES) abort();
    stream->capture = capture;
    stream->branch = capture->branches++;
    stream->seen = (ancestry){0};
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    LOCK_UNTIL_RETURN;
    TRY(resolve(&stream));
    TRY(check_event(event));
    if (flags && stream->capture)
        return enqueue(stream, (mark){0}, wait_node, &event, sizeof(CUevent));
    if (event->shared && !event->capture && !stream->capture)
        return enqueue_shared(stream, shared_event_await,
                              (shared_record){event->shared, event->shared->recorded});
    if (!event->capture && !stream->capture) return enqueue(stream, event->place, NULL, NULL, 0);
    if (!event->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    if (!event->capture->origin) return CUDA_ERROR_INVALID_VALUE;
    if (!stream->number) return invalidate(event->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!stream->capture) join(stream, event->capture);
    if (stream->capture != event->capture) return CUDA_ERROR_STREAM_CAPTURE_MERGE;
    for (int i = 0; i < MAX_BRANCHES; i++)
        if (stream->seen.counts[i] < event->seen.counts[i])
            stream->seen.counts[i] = event->seen.counts[i];
    return CUDA_SUCCESS;
}

// ---- Captures and graphs ----

bool is_capturing(CUstream stream) {
    return !is_default(stream) && stream->capture;
}

CUresult check_unsafe_call(void) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
    return check_no_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out) {
    LOCK_UNTIL_RETURN;
    TRY(resolve(&stream));
    *out = !stream->capture              ? CU_STREAM_CAPTURE_STATUS_NONE
           : stream->capture->is_invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                         : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *out, unsigned flags) {
    *out = zeroed(sizeof **out);
    return CUDA_SUCCESS;
}

CUgraphNode add_to_graph(CUgraph graph, work_function *run, const void *data, size_t size) {
    append(&graph->nodes, (mark){0}, run, data, size);
    return (CUgraphNode)graph->nodes.last;
}

void *data_of_node(CUgraphNode node) {
    return ((work *)node)->data;
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                     const CUgraphEdgeData *edges, size_t count,
                                     CUstreamCaptureMode mode) {
    LOCK_UNTIL_RETURN;
    TRY(resolve(&stream));
    if (!stream->number) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    *graph = (struct CUgraph_st){.nodes = graph->nodes, .origin = stream, .mode = mode};
    join(stream, graph);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    CUgraph graph = zeroed(sizeof *graph);
    const CUresult result = cuStreamBeginCaptureToGraph(stream, graph, NULL, NULL, 0, mode);
    if (result) free(graph);
    return result;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *out) {
    LOCK_UNTIL_RETURN;
    TRY(resolve(&stream));
    CUgraph graph = stream->capture;
    *out = NULL;
    if (!graph) return CUDA_ERROR_ILLEGAL_STATE;
    if (graph->origin != stream) return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
    graph->origin = NULL;
    for (CUstream each = streams; each; each = each->next)
        if (each->capture == graph) each->capture = NULL;
    if (graph->is_invalid) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (memcmp(&stream->seen, &graph->whole, sizeof(ancestry)) != 0)
        return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    *out = graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *out, size_t *count) {
    size_t i = 0;
    for (work *node = graph->nodes.first; out && node && i < *count; node = node->next)
        out[i++] = (CUgraphNode)node;
    *count = out ? i : graph->nodes.count;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    *out = duplicate(&graph->nodes, sizeof(queue));
    return check_context();
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph,
                           CUgraphExecUpdateResultInfo *out) {
    queue *nodes = (queue *)executable;
    *out = (CUgraphExecUpdateResultInfo){0};
    if (nodes->count != graph->nodes.count) return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    *nodes = graph->nodes;
    forget_edits(executable);
    return CUDA_SUCCESS;
}

static CUresult submit_node(const work *node, CUgraphExec executable, CUstream stream) {
    const CUevent *event = (const void *)node->data;
    if (node->run == record_node) return cuEventRecord(*event, stream);
    if (node->run == wait_node) return cuStreamWaitEvent(stream, *event, 0);
    if (node->run == built_node) return submit_built(node->data, executable, stream);
    return submit(stream, node->run, node->data, node->size);
}

static CUresult submit_nodes(const queue *nodes, CUgraphExec executable, CUstream stream) {
    for (const work *node = nodes->first; node; node = node->next)
        TRY(submit_node(node, executable, stream));
    return CUDA_SUCCESS;
}

CUresult submit_graph(CUgraph graph, CUgraphExec executable, CUstream stream) {
    return submit_nodes(&graph->nodes, executable, stream);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    const queue *nodes = (const queue *)executable;
    NOTE("nodes=%ju stream=%d", (uintmax_t)nodes->count, stream_number(stream));
    return submit_nodes(nodes, executable, stream);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    forget_edits(executable);
    free(executable);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    return graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

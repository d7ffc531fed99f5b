#include "forward/host/mover.h"

#include "support/base/numbers.h"
#include "support/base/pool.h"
#include "support/base/processors.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

// Each thread has two slots, so that it copies one piece while the bus carries another.
enum { MOST_THREADS = 16, SLOTS = 2, PIECE_BYTES = 2 << 20 };

typedef struct move {
    const transfer *each;
    size_t count;
    direction way;
    CUcontext context;
    CUstream stream;
    char *buffers; // A piece for each slot. If it is NULL, the driver stages the copies itself.

    pthread_mutex_t lock; // For the place of the next piece.
    size_t index, offset;
    _Atomic CUresult status;
} move;

// It has no bytes if none is left.
static transfer take_piece(move *job) {
    transfer piece = {0};
    pthread_mutex_lock(&job->lock);
    if (job->index < job->count && !job->status) {
        const transfer *whole = &job->each[job->index];
        piece = (transfer){whole->on_gpu + job->offset, whole->on_host + job->offset,
                           min_i64((int64_t)(whole->bytes - job->offset), PIECE_BYTES)};
        job->offset += piece.bytes;
        if (job->offset == whole->bytes) {
            job->index++;
            job->offset = 0;
        }
    }
    pthread_mutex_unlock(&job->lock);
    return piece;
}

typedef struct slot {
    char *buffer;
    CUevent landed;
    transfer piece; // That is on its way, if it has any bytes.
} slot;

static CUresult start_piece(const move *job, const slot *own) {
    const transfer piece = own->piece;
    char *near = own->buffer ? own->buffer : piece.on_host;
    if (own->buffer && job->way == TO_GPU) memcpy(own->buffer, piece.on_host, piece.bytes);
    const CUresult status =
        job->way == TO_GPU ? cuda_MemcpyHtoDAsync(piece.on_gpu, near, piece.bytes, job->stream)
                           : cuda_MemcpyDtoHAsync(near, piece.on_gpu, piece.bytes, job->stream);
    return status ? status : cuda_EventRecord(own->landed, job->stream);
}

static CUresult finish_piece(const move *job, const slot *own) {
    if (!own->piece.bytes) return CUDA_SUCCESS;
    const CUresult status = cuda_EventSynchronize(own->landed);
    if (!status && own->buffer && job->way == TO_HOST)
        memcpy(own->piece.on_host, own->buffer, own->piece.bytes);
    return status;
}

static CUresult pass_through(move *job, slot slots[SLOTS]) {
    CUresult status = CUDA_SUCCESS;
    for (size_t turn = 0, empty = 0; empty < SLOTS && !status; turn++) {
        slot *own = &slots[turn % SLOTS];
        status = finish_piece(job, own);
        own->piece = take_piece(job);
        empty += !own->piece.bytes;
        if (!status && own->piece.bytes) status = start_piece(job, own);
    }
    return status;
}

static void move_pieces(void *context, size_t thread) {
    move *job = context;
    slot slots[SLOTS] = {0};
    CUresult status = cuda_CtxSetCurrent(job->context);
    for (size_t i = 0; i < SLOTS && !status; i++) {
        if (job->buffers) slots[i].buffer = job->buffers + (thread * SLOTS + i) * PIECE_BYTES;
        status = cuda_EventCreate(&slots[i].landed, CU_EVENT_DISABLE_TIMING);
    }
    if (!status) status = pass_through(job, slots);
    for (size_t i = 0; i < SLOTS && slots[i].landed; i++) cuda_EventDestroy(slots[i].landed);
    if (status) job->status = status;
}

CUresult move_memory(const transfer *each, size_t count, direction way, CUstream stream) {
    static void *buffers; // A guest that was parked will need them again.
    // Filling new memory costs its page faults above all.
    for (size_t i = 0; way == TO_HOST && i < count; i++)
        madvise(each[i].on_host, each[i].bytes, MADV_HUGEPAGE);
    if (!buffers && cuda_MemHostAlloc(&buffers, (size_t)MOST_THREADS * SLOTS * PIECE_BYTES,
                                      CU_MEMHOSTALLOC_PORTABLE))
        buffers = NULL;
    move job = {each, count, way, NULL, stream, buffers, .lock = PTHREAD_MUTEX_INITIALIZER};
    const CUresult status = cuda_CtxGetCurrent(&job.context);
    if (status) return status;
    pool_run(move_pieces, &job, min_i64((int64_t)processors_available(), MOST_THREADS));
    return job.status;
}

#include "forward/host/mover.h"

#include "support/base/numbers.h"
#include "support/base/pool.h"
#include "support/base/processors.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { MOST_THREADS = 16, PIECE_BYTES = 2 << 20 };

typedef struct move {
    const transfer *each;
    size_t count;
    direction way;
    CUcontext context;
    CUstream stream;
    char *buffers; // A piece for each thread. If it is NULL, the driver stages the copies itself.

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

static CUresult move_piece(const move *job, transfer piece, char *buffer, CUevent landed) {
    char *near = buffer ? buffer : piece.on_host;
    if (buffer && job->way == TO_GPU) memcpy(buffer, piece.on_host, piece.bytes);
    CUresult status = job->way == TO_GPU
                          ? cuda_MemcpyHtoDAsync(piece.on_gpu, near, piece.bytes, job->stream)
                          : cuda_MemcpyDtoHAsync(near, piece.on_gpu, piece.bytes, job->stream);
    if (!status) status = cuda_EventRecord(landed, job->stream);
    if (!status) status = cuda_EventSynchronize(landed);
    if (!status && buffer && job->way == TO_HOST) memcpy(piece.on_host, buffer, piece.bytes);
    return status;
}

static void move_pieces(void *context, size_t thread) {
    move *job = context;
    char *buffer = job->buffers ? job->buffers + thread * PIECE_BYTES : NULL;
    CUevent landed = NULL;
    CUresult status = cuda_CtxSetCurrent(job->context);
    if (!status) status = cuda_EventCreate(&landed, CU_EVENT_DISABLE_TIMING);
    for (transfer piece; !status && (piece = take_piece(job)).bytes;)
        status = move_piece(job, piece, buffer, landed);
    if (landed) cuda_EventDestroy(landed);
    if (status) job->status = status;
}

CUresult move_memory(const transfer *each, size_t count, direction way, CUstream stream) {
    static void *buffers; // A guest that was parked will need them again.
    for (size_t i = 0; way == TO_HOST && i < count; i++)
        madvise(each[i].on_host, each[i].bytes, MADV_HUGEPAGE);
    if (!buffers &&
        cuda_MemHostAlloc(&buffers, (size_t)MOST_THREADS * PIECE_BYTES, CU_MEMHOSTALLOC_PORTABLE))
        buffers = NULL;
    move job = {each, count, way, NULL, stream, buffers, .lock = PTHREAD_MUTEX_INITIALIZER};
    const CUresult status = cuda_CtxGetCurrent(&job.context);
    if (status) return status;
    pool_run(move_pieces, &job, min_i64((int64_t)processors_available(), MOST_THREADS));
    return job.status;
}

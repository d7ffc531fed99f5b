// NCCL, between the processes of one machine. Ranks meet in a file beside DOUBLE_LOG's folder,
// which the unique id names. Collectives are computed, for sums and means of float32 and integers.
//
// As in the real one, a communicator's first collective waits on the host for every rank.
#include "double.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <nccl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_RANKS = 8, PIECE_BYTES = 1 << 20, MOST_HELD = 64 };

typedef struct meeting {
    struct {
        atomic_int process, color, key;
        atomic_long arrivals[2]; // At the barriers of the host, and of the streams.
        _Alignas(16) char piece[PIECE_BYTES];
    } ranks[MOST_RANKS];
} meeting;

struct ncclComm {
    meeting *shared;
    ncclUniqueId id;
    int ranks, rank, splits;
    bool is_blocking, is_connected;
    atomic_bool is_aborted;
};

enum { HOST, STREAMS };

static _Thread_local int depth;
static _Thread_local ncclComm_t joining[MOST_HELD];
static _Thread_local size_t joining_count;

// ---- Meeting ----

static bool has_lost_a_rank(ncclComm_t own) {
    for (int i = 0; i < own->ranks; i++) {
        const int process = own->shared->ranks[i].process;
        if (process && kill(process, 0) != 0 && errno == ESRCH) return true;
    }
    return false;
}

static bool have_all_come(ncclComm_t own, int where) {
    for (int i = 0; i < own->ranks; i++)
        if (own->shared->ranks[i].arrivals[where] < own->shared->ranks[own->rank].arrivals[where])
            return false;
    return true;
}

// Only an abort ends the wait, as with a kernel of NCCL's.
static ncclResult_t await_all(ncclComm_t own, int where) {
    while (!have_all_come(own, where) && !own->is_aborted) usleep(200);
    return own->is_aborted ? ncclInternalError : ncclSuccess;
}

static ncclResult_t barrier(ncclComm_t own, int where) {
    own->shared->ranks[own->rank].arrivals[where]++;
    return await_all(own, where);
}

static ncclResult_t end_joining(void) {
    ncclResult_t result = ncclSuccess;
    for (; depth == 0 && joining_count > 0; joining_count--) {
        ncclComm_t own = joining[joining_count - 1];
        result = own->is_blocking ? await_all(own, HOST) : ncclInProgress;
    }
    return result;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *out) {
    static atomic_int made;
    *out = (ncclUniqueId){0};
    snprintf(out->internal, sizeof out->internal, "nccl-%d-%d", getpid(), made++);
    return ncclSuccess;
}

static const char *shown(const char *string) {
    return string ? string : "none";
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t *out, int ranks, int rank, int count,
                                      ncclUniqueId *ids, ncclConfig_t *config) {
    if (rank < 0 || rank >= ranks || ranks > MOST_RANKS) return ncclInvalidArgument;
    NOTE("ranks=%d rank=%d board=%d name=%s interface=%s host=%s algorithm=%s file=%s", ranks, rank,
         current->board, shown(config ? config->commName : NULL),
         shown(getenv("NCCL_SOCKET_IFNAME")), shown(getenv("NCCL_HOSTID")),
         shown(getenv("NCCL_ALGO")), shown(getenv("NCCL_DEBUG_FILE")));
    const char *log = getenv("DOUBLE_LOG");
    if (!log) return ncclSystemError;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/../%s", (int)(strrchr(log, '/') - log), log, ids->internal);
    const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, sizeof(meeting)) != 0) return ncclSystemError;
    ncclComm_t own = *out = zeroed(sizeof *own);
    own->shared = mmap(NULL, sizeof(meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    own->id = *ids;
    own->ranks = ranks;
    own->rank = rank;
    own->is_blocking = !config || config->blocking != 0;
    own->shared->ranks[rank].process = getpid();
    own->shared->ranks[rank].arrivals[HOST] = 1;
    joining[joining_count++] = own;
    return end_joining();
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *out,
                           ncclConfig_t *config) {
    parent->shared->ranks[parent->rank].color = color;
    parent->shared->ranks[parent->rank].key = key;
    barrier(parent, HOST);
    int ranks = 0, rank = 0;
    for (int i = 0; i < parent->ranks; i++) {
        if (parent->shared->ranks[i].color != color) continue;
        const int theirs = parent->shared->ranks[i].key;
        ranks++;
        rank += theirs < key || (theirs == key && i < parent->rank);
    }
    barrier(parent, HOST);
    ncclUniqueId id = {0};
    snprintf(id.internal, sizeof id.internal, "%.90s-%d-%d", parent->id.internal, parent->splits++,
             color);
    *out = NULL;
    if (color == NCCL_SPLIT_NOCOLOR) return ncclSuccess;
    return ncclCommInitRankScalable(out, ranks, rank, 1, &id, config);
}

ncclResult_t ncclCommShrink(ncclComm_t parent, int *excluded, int count, ncclComm_t *out,
                            ncclConfig_t *config, int flags) {
    int rank = parent->rank;
    for (int i = 0; i < count; i++) rank -= excluded[i] < parent->rank;
    ncclUniqueId id = {0};
    snprintf(id.internal, sizeof id.internal, "%.90s-shrunk", parent->id.internal);
    return ncclCommInitRankScalable(out, parent->ranks - count, rank, 1, &id, config);
}

// ---- Its life ----

ncclResult_t ncclCommGetAsyncError(ncclComm_t own, ncclResult_t *out) {
    bool has_joined = true;
    for (int i = 0; i < own->ranks; i++) has_joined &= own->shared->ranks[i].arrivals[HOST] > 0;
    const bool is_waiting = !have_all_come(own, HOST) || !have_all_come(own, STREAMS);
    *out = !has_joined                          ? ncclInProgress
           : is_waiting && has_lost_a_rank(own) ? ncclRemoteError
                                                : ncclSuccess;
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t own, int *out) {
    *out = own->ranks;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t own, int *out) {
    *out = own->rank;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t own) {
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t own) {
    NOTE("rank=%d", own->rank);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t own) {
    NOTE("rank=%d", own->rank);
    own->is_aborted = true;
    return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *out) {
    *out = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclRemoteError ? "a remote process exited" : "some error of NCCL's";
}

const char *ncclGetLastError(ncclComm_t own) {
    return "the double's last words";
}

ncclResult_t ncclGroupStart(void) {
    NOTE("depth=%d", ++depth);
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    NOTE("depth=%d", depth--);
    return end_joining();
}

// ---- Collectives ----

// Each rank offers `offered` bytes. It takes `taken` of them, from `start` on: the root's,
// everyone's one after another, or their sum.
typedef struct collective {
    enum { BROADCAST, GATHER, SUM, MEAN } kind;
    ncclComm_t comm;
    ncclDataType_t type;
    const void *from;
    void *to;
    size_t offered, start, taken;
    int root;
} collective;

static size_t size_of(ncclDataType_t type) {
    static const size_t sizes[ncclNumTypes] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    return sizes[type];
}

#define ADD(type)                                                                                  \
    for (size_t i = 0; i < bytes / sizeof(type); i++) {                                            \
        type sum = 0;                                                                              \
        for (int rank = 0; rank < job->comm->ranks; rank++)                                        \
            sum += ((const type *)(job->comm->shared->ranks[rank].piece + at))[i];                 \
        ((type *)to)[i] = sum / (type)(job->kind == MEAN ? job->comm->ranks : 1);                  \
    }

static void take_part(const collective *job, char *to, size_t at, size_t bytes) {
    if (job->kind == BROADCAST) memcpy(to, job->comm->shared->ranks[job->root].piece + at, bytes);
    for (int rank = 0; job->kind == GATHER && rank < job->comm->ranks; rank++)
        memcpy(to + rank * job->offered, job->comm->shared->ranks[rank].piece + at, bytes);
    if (job->kind < SUM) return;
    if (job->type == ncclFloat32) ADD(float)
    if (job->type == ncclInt32) ADD(int32_t)
    if (job->type == ncclInt64) ADD(int64_t)
}

static CUresult exchange(const void *data) {
    const collective *job = data;
    const char *from = reach((CUdeviceptr)job->from, job->offered);
    char *to =
        reach((CUdeviceptr)job->to, job->taken * (job->kind == GATHER ? job->comm->ranks : 1));
    if (job->offered && (!from || !to)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    for (size_t at = 0; at < job->offered; at += PIECE_BYTES) {
        const size_t end = at + PIECE_BYTES < job->offered ? at + PIECE_BYTES : job->offered;
        memcpy(job->comm->shared->ranks[job->comm->rank].piece, from + at, end - at);
        if (barrier(job->comm, STREAMS)) break;
        const size_t first = at > job->start ? at : job->start;
        const size_t last = end < job->start + job->taken ? end : job->start + job->taken;
        if (first < last) take_part(job, to + first - job->start, first - at, last - first);
        if (barrier(job->comm, STREAMS)) break;
    }
    return CUDA_SUCCESS;
}

static ncclResult_t enqueue(const char *function, collective job, CUstream stream) {
    if (job.root < 0 || job.root >= job.comm->ranks) return ncclInvalidArgument;
    note(function, "bytes=%zu stream=%d depth=%d", job.offered, stream_number(stream), depth);
    if (!job.comm->is_connected && depth == 0 && barrier(job.comm, HOST)) return ncclInternalError;
    job.comm->is_connected = true;
    return submit(stream, exchange, &job, sizeof job) ? ncclUnhandledCudaError : ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    const size_t bytes = count * size_of(type);
    const collective job = {op == ncclAvg ? MEAN : SUM, comm, type, from, to, bytes, 0, bytes, 0};
    return enqueue(__func__, job, stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    const size_t bytes = count * size_of(type);
    const collective job = {op == ncclAvg ? MEAN : SUM, comm,  type, from, to, bytes * comm->ranks,
                            bytes * comm->rank,         bytes, 0};
    return enqueue(__func__, job, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    const size_t bytes = count * size_of(type);
    return enqueue(__func__, (collective){GATHER, comm, type, from, to, bytes, 0, bytes, 0},
                   stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    const size_t bytes = count * size_of(type);
    const collective job = {BROADCAST, comm, type, from, to, bytes, 0, bytes, root};
    return enqueue(__func__, job, stream);
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
    const size_t bytes = count * size_of(type);
    const collective job = {BROADCAST, comm, type, buffer, buffer, bytes, 0, bytes, root};
    return enqueue(__func__, job, stream);
}

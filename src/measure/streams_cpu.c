#include "base/pool.h"
#include "measure/streams.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { LINE = 64 };

// The tunings are three distances to prefetch at, each with and without stores past the cache.
static const size_t distances[] = {0, 1024, 4096};

#define DEFINE_STREAM(name, attributes, width, store_past_cache, fence)                            \
    attributes static void name(void *context, size_t grain) {                                     \
        typedef unsigned long long vector __attribute__((vector_size(width)));                     \
        typedef long long signed_vector __attribute__((vector_size(width)));                       \
        const streams job = *(const streams *)context;                                             \
        const int loads = job.reads + job.updates, count = loads + job.writes;                     \
        const size_t distance = distances[job.tuning / 2];                                         \
        char *const start = job.memory + grain * STREAMS_GRAIN;                                    \
        vector seen = {0};                                                                         \
        for (char *line = start; line < start + STREAMS_GRAIN; line += LINE) {                     \
            for (int i = 0; i < loads && distance; i++)                                            \
                __builtin_prefetch(line + i * job.pitch + distance);                               \
            for (char *at = line; at < line + LINE; at += sizeof(vector)) {                        \
                for (int i = 0; i < loads; i++) seen += *(vector *)(at + i * job.pitch);           \
                for (int i = job.reads; i < loads; i++) *(vector *)(at + i * job.pitch) = seen;    \
                for (int i = loads; i < count; i++) {                                              \
                    if (job.tuning % 2)                                                            \
                        store_past_cache((void *)(at + i * job.pitch), (signed_vector)seen);       \
                    else                                                                           \
                        *(vector *)(at + i * job.pitch) = seen;                                    \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
        fence;                                                                                     \
        __asm__ volatile("" : : "m"(seen));                                                        \
    }

#ifdef __x86_64__
DEFINE_STREAM(stream_avx512, __attribute__((target("avx512f"))), 64, _mm512_stream_si512,
              _mm_sfence())
DEFINE_STREAM(stream_avx2, __attribute__((target("avx2"))), 32, _mm256_stream_si256, _mm_sfence())
DEFINE_STREAM(stream_plain, , 16, _mm_stream_si128, _mm_sfence())
#else
#define STORE(to, value) (*(signed_vector *)(to) = (value))
DEFINE_STREAM(stream_plain, , 16, STORE, (void)0)
#endif

wick_status cpu_stream(streams *job) {
    void (*widest)(void *, size_t) = stream_plain;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) widest = stream_avx2;
    if (__builtin_cpu_supports("avx512f")) widest = stream_avx512;
#endif
    pool_run(widest, job, job->bytes / STREAMS_GRAIN);
    return WICK_OK;
}

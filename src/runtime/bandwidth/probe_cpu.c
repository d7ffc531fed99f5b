#include "runtime/bandwidth/probe.h"
#include "support/base/pool.h"
#include "support/base/processors.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { STEP_BYTES = 2 * CACHE_LINE };

// The tunings are every choice of these three.
static bool goes_past_cache(const bandwidth_probe *job) {
    return job->tuning % 2;
}

static size_t share_bytes(const bandwidth_probe *job) {
    return job->tuning / 2 % 2 ? PROBE_GRAIN : PROBE_GRAIN / 8;
}

typedef struct lookahead {
    size_t bytes;
    bool stops_at_second_level;
} lookahead;

static lookahead lookahead_of(const bandwidth_probe *job) {
    static const lookahead all[CPU_PROBE_TUNINGS / 4] = {
        {0, false}, {1024, false}, {4096, false}, {2048, true}};
    return all[job->tuning / 4];
}

static inline __attribute__((always_inline)) void prefetch_step(const char *at, lookahead ahead) {
    const char *first = at + ahead.bytes;
    if (ahead.stops_at_second_level) {
        __builtin_prefetch(first, 0, 2);
        __builtin_prefetch(first + CACHE_LINE, 0, 2);
    } else if (ahead.bytes) {
        __builtin_prefetch(first);
        __builtin_prefetch(first + CACHE_LINE);
    }
}

// The loops over arrays are unrolled into branches that always go the same way.
#define EACH_ARRAY(first, end)                                                                     \
    _Pragma("GCC unroll 8") for (int i = 0; i < PROBE_MAX_ARRAYS;                                  \
                                 i++) if (i >= (first) && i < (end))
#define EACH_VECTOR _Pragma("GCC unroll 8") for (size_t k = 0; k < STEP_BYTES / sizeof(vector); k++)
#define PLACE ((vector *)(at + i * job.pitch) + k)

// NOLINTBEGIN(bugprone-macro-parentheses): attributes cannot be in parentheses.
#define DEFINE_PROBE(name, attributes, width, store_past_cache, fence)                             \
    attributes static void name(void *context, size_t share) {                                     \
        typedef long long vector __attribute__((vector_size(width)));                              \
        const bandwidth_probe job = *(const bandwidth_probe *)context;                             \
        const int loads = job.reads + job.updates, count = loads + job.writes;                     \
        const lookahead ahead = lookahead_of(&job);                                                \
        const size_t bytes = share_bytes(&job);                                                    \
        const bool past_cache = goes_past_cache(&job);                                             \
        vector seen[STEP_BYTES / sizeof(vector)] = {0};                                            \
        for (char *at = job.memory + share * bytes, *end = at + bytes; at < end;                   \
             at += STEP_BYTES) {                                                                   \
            EACH_ARRAY(0, loads) {                                                                 \
                prefetch_step(at + i * job.pitch, ahead);                                          \
                EACH_VECTOR seen[k] ^= *PLACE;                                                     \
            }                                                                                      \
            EACH_ARRAY(job.reads, past_cache ? loads : count) EACH_VECTOR *PLACE = seen[k];        \
            EACH_ARRAY(past_cache ? loads : count, count)                                          \
            EACH_VECTOR store_past_cache((void *)PLACE, seen[k]);                                  \
        }                                                                                          \
        fence;                                                                                     \
        EACH_VECTOR {                                                                              \
            const volatile vector kept = seen[k];                                                  \
            (void)kept;                                                                            \
        }                                                                                          \
    }

// NOLINTEND(bugprone-macro-parentheses)

#ifdef __x86_64__
DEFINE_PROBE(probe_avx512, __attribute__((target("avx512f"))), 64, _mm512_stream_si512,
             _mm_sfence())
DEFINE_PROBE(probe_avx2, __attribute__((target("avx2"))), 32, _mm256_stream_si256, _mm_sfence())
DEFINE_PROBE(probe_plain, , 16, _mm_stream_si128, _mm_sfence())
#else
#define STORE(to, value) (*(vector *)(to) = (value))
DEFINE_PROBE(probe_plain, , 16, STORE, (void)0)
#endif

wick_status probe_cpu(bandwidth_probe *job) {
    void (*widest)(void *, size_t) = probe_plain;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) widest = probe_avx2;
    if (__builtin_cpu_supports("avx512f")) widest = probe_avx512;
#endif
    pool_run(widest, job, job->bytes / share_bytes(job));
    return WICK_OK;
}

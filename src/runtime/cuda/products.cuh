// What the kernels of products begin with: see products.h.
#pragma once

#define EACH(i, count) UNROLL for (int i = 0; i < count; i++)

// A block goes through the rounds of each of its tiles in turn. This is one of those steps: how far
// along the sums it starts, and where its tile starts on the long axis.
template <class Index> struct product_step {
    Index offset, first_n;
};

// It reads no value, so it is safe while the previous kernel may still write there.
DEVICE void ask_for(const void *from) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

// A block's warps ask for their first round one after another, so many cycles apart. The previous
// kernel is still running, and if all asked at once, its last accesses would queue behind them.
DEVICE void await_turn(u32 gap) {
#if __CUDA_ARCH__ >= 900
    const u32 cycles = gap * (threadIdx.x / 32), start = clock();
    while ((u32)clock() - start < cycles) continue;
#endif
}

template <int Bytes> struct word_of;
template <> struct word_of<1> { typedef u8 type; };
template <> struct word_of<2> { typedef u16 type; };
template <> struct word_of<4> { typedef u32 type; };
template <> struct word_of<8> { typedef uint2 type; };
template <> struct word_of<16> { typedef uint4 type; };

template <class Word> DEVICE Word load_once(const Word *from) { return __ldcg(from); }
#if __CUDA_ARCH__ >= 800
// The L2 cache drops these lines first. A model's matrices would otherwise push out all that each
// of its kernels waits for as it starts: the code, the arguments and the small operands.
DEVICE uint4 load_once(const uint4 *from) {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    uint4 word;
    asm volatile("ld.global.cg.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(from), "l"(policy));
    return word;
}
#endif

// A matrix is read once, so these pass the multiprocessor's own cache by. That cache may also be
// stale until the previous kernel has been waited for.
template <class Pack> DEVICE void stream(Pack &to, const typename Pack::bits *from) {
    typedef typename word_of<sizeof to>::type word;
    const union {
        word whole;
        Pack lanes;
    } loaded = {load_once((const word *)from)};
    to = loaded.lanes;
}
template <class S, int V, class Index>
DEVICE void stream_strided(pack<S, V> &to, const typename S::bits *from, Index stride) {
    UNROLL for (int k = 0; k < V; k++) to.set(k, __ldcg(from + k * stride));
}

// Combines each value over a warp's threads whose numbers differ only in the bits from Distance up
// to Last, and stores the results. At each step a thread gives half of its values away, so all of
// them together take about as many shuffles as there are values.
template <int R, int Distance, int Last, int Count, class T>
DEVICE void store_shares(const T (&values)[Count], T *to, bool stores = true) {
    if constexpr (Distance >= Last || Distance >= 32) {
        UNROLL for (int i = 0; i < Count; i++) if (stores) to[i] = values[i];
    } else {
        constexpr int KEPT = Count % 2 ? Count : Count / 2, REST = Count - KEPT;
        const bool is_upper = threadIdx.x & Distance;
        T kept[KEPT];
        UNROLL for (int i = 0; i < KEPT; i++) {
            const T given = __shfl_xor_sync(~0U, is_upper ? values[i] : values[REST + i], Distance);
            kept[i] = combine<R>(is_upper ? values[REST + i] : values[i], given);
        }
        store_shares<R, 2 * Distance, Last>(kept, to + (is_upper ? REST : 0), stores && (REST || !is_upper));
    }
}

template <int R, int Count, class T> DEVICE T combine_shares(const T *shares, int stride) {
    T result = shares[0];
    UNROLL for (int i = 1; i < Count; i++) result = combine<R>(result, shares[i * stride]);
    return result;
}

template <int R, class W> DEVICE W combine_own_parts(const W *partials, i64 stride, u32 parts) {
    W result = identity<R, W>();
    _Pragma("unroll 8") for (u32 part = 0; part < parts; part++)
        result = combine<R>(result, __ldcg(partials + part * stride));
    return result;
}

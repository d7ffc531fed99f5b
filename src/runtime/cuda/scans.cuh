// Inclusive scans, for the kernels that have any. All of a block's threads must take part.
//
// Points past the end of a row need no mask, since they come last and so change nothing that is
// stored.
#pragma once

enum { LOG_ADD_EXP = REDUCE_min + 1 };

// A sum of float32 exponentials, as exp(largest) * (1 + excess). Joining two then needs no logarithm,
// which is most of the work of logaddexp. The pair is a word, since NVRTC 13.0 can hang on a struct.
typedef u64 exponentials;
DEVICE exponentials exponentials_of(f32 largest, f32 excess) { return (u64)__float_as_uint(excess) << 32 | __float_as_uint(largest); }
DEVICE f32 largest_of(exponentials sum) { return from_bits_f32(sum); }
DEVICE f32 excess_of(exponentials sum) { return from_bits_f32(sum >> 32); }

// Sums and products of floats run in double precision, as eager's do on a CPU. A float32 sum would
// lose the small results that follow large ones, and a part of a product could overflow.
template <int R, class T> constexpr bool has_exponentials = R == LOG_ADD_EXP && sizeof(T) == 4;
template <int R, class T>
using running = typename either<(R <= REDUCE_prod && T(0.5) != 0), f64,
                                typename either<has_exponentials<R, T>, exponentials, T>::type>::type;

template <int R, class T> DEVICE running<R, T> to_running(T value) {
    if constexpr (has_exponentials<R, T>) return exponentials_of(value, 0);
    else return value;
}
template <int R, class T> DEVICE T from_running(running<R, T> value) {
    if constexpr (has_exponentials<R, T>) return largest_of(value) + log1p(excess_of(value));
    else return (T)value;
}

// Equal infinities have no difference.
template <class T> DEVICE T exp_of_gap(T a, T b) { return exp(a == b ? 0 : -fabs(a - b)); }

template <int R, class T> DEVICE T join(T a, T b) {
    if constexpr (R != LOG_ADD_EXP) {
        return combine<R>(a, b);
    } else if constexpr (T(0.5) != 0) {
        return larger(a, b) + log1p(exp_of_gap(a, b));
    } else {
        const f32 ratio = exp_of_gap(largest_of(a), largest_of(b));
        const bool a_leads = largest_of(a) > largest_of(b);
        const f32 kept = a_leads ? excess_of(a) : excess_of(b), scaled = a_leads ? excess_of(b) : excess_of(a);
        return exponentials_of(larger(largest_of(a), largest_of(b)), kept + fma(scaled, ratio, ratio));
    }
}

template <int R, class T> DEVICE T neutral() {
    if constexpr (R != LOG_ADD_EXP) return identity<R, T>();
    else if constexpr (T(0.5) != 0) return identity<REDUCE_max, T>();
    else return exponentials_of(identity<REDUCE_max, f32>(), 0);
}

template <int R, class T, int Lanes> struct carry {
    running<R, T> lanes[Lanes];
    MEMBER carry() { UNROLL for (int k = 0; k < Lanes; k++) lanes[k] = neutral<R, running<R, T>>(); }
};

// The threads whose numbers differ only in the bits from First up to Last each have a value. Gives
// `carried` joined with those of the earlier threads, and joins them all to `carried`.
template <int R, int First, int Last, class T> DEVICE T before_thread(T value, T &carried, exchange &shared) {
    T earlier = neutral<R, T>();
    UNROLL for (int distance = First; distance < Last && distance < 32; distance *= 2) {
        const T other = __shfl_xor_sync(~0U, value, distance);
        if (threadIdx.x & distance) earlier = join<R>(other, earlier);
        value = join<R>(value, other);
    }
    constexpr int APART = First < 32 ? 32 : First;
    if constexpr (APART < Last) {
        T *values = (T *)shared.halves[shared.turn ^= 1];
        values[threadIdx.x] = value;
        __syncthreads();
        const u32 first = threadIdx.x & ~(Last - APART);
        T earlier_warps = neutral<R, T>();
        value = values[first];
        UNROLL for (int other = APART; other < Last; other += APART) {
            if (first + other == threadIdx.x) earlier_warps = value;
            value = join<R>(value, values[first + other]);
        }
        earlier = join<R>(earlier_warps, earlier);
    }
    earlier = join<R>(carried, earlier);
    carried = join<R>(carried, value);
    return earlier;
}

// Each thread has a run of values, and these runs follow one another.
template <int R, int First, int Last, class T, int N, class W>
DEVICE void scan_runs(T (&values)[N], W &carried, exchange &shared) {
    W so_far[N] = {to_running<R>(values[0])};
    UNROLL for (int i = 1; i < N; i++) so_far[i] = join<R>(so_far[i - 1], to_running<R>(values[i]));
    const W earlier = before_thread<R, First, Last>(so_far[N - 1], carried, shared);
    UNROLL for (int i = 0; i < N; i++) values[i] = from_running<R, T>(join<R>(earlier, so_far[i]));
}

// Along a row, a run is a vector.
template <int First, int Last, int R, class T, int V>
DEVICE void scan_along(T (&values)[V], carry<R, T, 1> &row, exchange &shared) {
    scan_runs<R, First, Last>(values, row.lanes[0], shared);
}

// Down columns, it is one lane of the thread's U vectors.
template <int First, int R, class T, int U, int V>
DEVICE void scan_down(T (&values)[U][V], carry<R, T, V> &columns, exchange &shared) {
    UNROLL for (int k = 0; k < V; k++) {
        T run[U];
        UNROLL for (int u = 0; u < U; u++) run[u] = values[u][k];
        scan_runs<R, First, THREADS>(run, columns.lanes[k], shared);
        UNROLL for (int u = 0; u < U; u++) values[u][k] = run[u];
    }
}

// What generated CUDA kernels are written in. Their source begins with this text, and includes no
// header, so that none need be found on the user's machine.
#pragma once

#include "compiler/fuse/record.h"

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define MEMBER __device__ __forceinline__
#define DEVICE static MEMBER
#define CALLED static __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define THREADS 256

DEVICE i32 from_bits_i32(u64 bits) { return (i32)bits; }
DEVICE i64 from_bits_i64(u64 bits) { return (i64)bits; }
DEVICE f32 from_bits_f32(u64 bits) { return __uint_as_float((u32)bits); }
DEVICE f64 from_bits_f64(u64 bits) { return __longlong_as_double(bits); }
DEVICE u32 wrap(i32 a) { return a; }
DEVICE u64 wrap(i64 a) { return a; }

// Telling the compiler that an address is global gets it the cheaper instructions. A cast from the
// global space would tell it too, but that can make NVRTC 13.0 hang on a loop.
template <class T> DEVICE T *global(u64 address) {
    T *const at = (T *)address;
    __builtin_assume(__isGlobal(at));
    return at;
}

// From Hopper on, blocks may start before the stream's previous kernel ends, which hides most of the
// gap between kernels. No tensor may be touched before this.
template <bool LetsNextStart = true> DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if (LetsNextStart) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// NaN wins.
template <class T> DEVICE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T smaller(T a, T b) { return a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
DEVICE f32 larger(f32 a, f32 b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
DEVICE f32 smaller(f32 a, f32 b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

// ---- Quotients with no branch: see source/division.c ----

// It is within a unit in the last place, and takes denormals for zeros.
DEVICE f32 rough_reciprocal(f32 b) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
    return b;
}

// For a divisor of at least 1. The error is half a unit in the last place, and a few millionths.
DEVICE f32 sigmoid_quotient(f32 a, f32 b) {
    const f32 reciprocal = rough_reciprocal(b * 0.25F) * 0.25F; // So that a denormal one is kept.
    const f32 product = a * reciprocal;
    // The excess is NaN if an operand is infinite. The product is then right, and stays as it is.
    const f32 excess = fmin(fmaf(b, product, -a), 0x1p127F);
    return fmaf(-excess, reciprocal, product);
}

// An infinity or a NaN becomes a large number.
DEVICE f32 made_finite(f32 a) {
#if __CUDA_ARCH__ >= 860
    asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(a) : "f"(0x1p127F));
    return a;
#else
    return fmax(fmin(a, 0x1p127F), -0x1p127F);
#endif
}

// It is correctly rounded from 2^-30 to 2^80, and beyond those has the right sign and stays beyond.
DEVICE f32 float8_quotient(f32 a, f32 b) {
    const f32 scale = copysignf(fabs(b) < 0x1p-40F ? 0x1p80F : fabs(b) > 0x1p60F ? 0x1p-80F : 1, b);
    const f32 rough = rough_reciprocal(b * scale), refined = fmaf(rough, fmaf(-b * scale, rough, 1), rough);
    const bool is_ordinary = refined == refined; // The divisor is neither 0 nor infinite.
    const f32 dividend = a * scale, product = dividend * (is_ordinary ? refined : rough);
    const f32 excess = made_finite(fmaf(is_ordinary ? b * scale : 0, product, -dividend));
    return fmaf(-excess, is_ordinary ? refined : 0, product);
}

// ---- Powers ----

template <class T> DEVICE T integer_power(T base, T exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    u64 power = 1;
    for (u64 bits = exponent, square = base; bits != 0; bits >>= 1, square *= square)
        if (bits & 1) power *= square;
    return (T)power;
}

template <class T> CALLED T other_power(T a, T b) {
    return b == 0.5F ? sqrt(a) : b == -0.5F ? rsqrt(a) : b == -1 ? 1 / a : b == -2 ? 1 / (a * a) : pow(a, b);
}

// ---- Storage types ----

template <class Bits, class Value> struct plain {
    typedef Bits bits;
    typedef Value value;
    enum { HAS_PAIRS = 0 };
    DEVICE Value widen(Bits a) { return a; }
    DEVICE Bits narrow(Value a) { return (Bits)a; }
};
typedef plain<u8, i32> as_u8;
typedef plain<i8, i32> as_i8;
// A kernel may reach one tensor both as halves and as these, so they have the same `bits`.
struct as_i16 : plain<u16, i32> {
    DEVICE i32 widen(u16 a) { return (i16)a; }
};
typedef plain<i32, i32> as_i32;
typedef plain<i64, i64> as_i64;
typedef plain<f32, f32> as_f32;
typedef plain<f64, f64> as_f64;

struct as_f16 {
    typedef u16 bits;
    typedef f32 value;
    enum { HAS_PAIRS = __CUDA_ARCH__ >= 800 };
    DEVICE f32 widen(u16 a) {
        f32 wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(a));
        return wide;
    }
    DEVICE u16 narrow(f32 a) {
        u16 half;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(a));
        return half;
    }
    DEVICE u32 narrow_pair(f32 low, f32 high) {
        u32 pair;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
        return pair;
    }
};

struct as_bf16 {
    typedef u16 bits;
    typedef f32 value;
    enum { HAS_PAIRS = __CUDA_ARCH__ >= 800 };
    DEVICE f32 widen(u16 a) { return __uint_as_float((u32)a << 16); }
    DEVICE u16 narrow(f32 a) {
#if __CUDA_ARCH__ >= 800
        return (u16)narrow_pair(a, 0);
#else
        const u32 word = __float_as_uint(a);
        return a != a ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
#endif
    }
    DEVICE u32 narrow_pair(f32 low, f32 high) {
        u32 pair;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
        return pair;
    }
};

// A float8 is known by its fraction's bits. Its NaNs keep their signs, as in PyTorch's casts.
template <int Fraction> struct float8 {
    typedef u8 bits;
    typedef f32 value;
    enum { HAS_PAIRS = __CUDA_ARCH__ >= 890, DROPPED = 23 - Fraction, BIAS = (64 >> Fraction) - 1 };
    enum { OVERFLOW = Fraction == 3 ? 0x7f : 0x7c }; // The code after the largest: NaN, or infinity.
    DEVICE f32 power_of_two(int exponent) { return __uint_as_float(127 + exponent << 23); }

    // The hardware's own conversion would lose the sign of a NaN.
    DEVICE f32 widen(u8 a) {
        const u32 shifted = (u32)(i8)a << DROPPED & (0x80000000 | 0x7f << DROPPED);
        const f32 finite = __uint_as_float(shifted) * power_of_two(127 - BIAS);
        const bool is_special = fabs(finite) > (Fraction == 3 ? 448.0F : 57344.0F);
        return __uint_as_float(__float_as_uint(finite) | (is_special ? 0x7f800000 : 0));
    }
    // The hardware saturates, so it serves only where the nearest value is finite.
    DEVICE bool is_in_range(f32 a) { return Fraction == 3 ? fabs(a) <= 464.0F : fabs(a) < 61440.0F; }
    DEVICE u16 saturated_pair(f32 low, f32 high) {
        u16 pair;
        if constexpr (Fraction == 3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
        else asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
        return pair;
    }
    DEVICE u8 narrow(f32 a) {
        const u32 sign = __float_as_uint(a) >> 24 & 0x80;
        u32 code;
        if constexpr (HAS_PAIRS) {
            code = saturated_pair(a, 0);
        } else {
            const i32 rebiased = (__float_as_int(a) & 0x7fffffff) - (127 - BIAS << 23);
            const u32 normal = rebiased + (1 << DROPPED - 1) - 1 + (rebiased >> DROPPED & 1) >> DROPPED;
            // Floats near this power are as far apart as the denormals are, so the addition rounds.
            const u32 denormal = __float_as_uint(fabs(a) + power_of_two(DROPPED + 1 - BIAS)) & 0x7f;
            code = sign | (rebiased < 1 << 23 ? denormal : normal);
        }
        return is_in_range(a) ? code : sign | (a != a ? 0x7f : OVERFLOW);
    }
};
typedef float8<3> as_e4m3;
typedef float8<2> as_e5m2;

template <bool Condition, class Yes, class No> struct either { typedef Yes type; };
template <class Yes, class No> struct either<false, Yes, No> { typedef No type; };

// V elements as they are in memory. Small ones stay packed in words until they are used, which
// halves the registers that loads in flight take.
template <class Bits, int V> struct alignas(V * sizeof(Bits) < 16 ? V * sizeof(Bits) : 16) packed {
    enum { SIZE = sizeof(Bits), PER_WORD = SIZE < 4 && V * SIZE >= 4 ? 4 / SIZE : 1 };
    typename either<(PER_WORD > 1), u32, Bits>::type words[V / PER_WORD];
};

// Memory is reached through the base, so the compiler knows that packs of equal bits may alias.
template <class S, int V> struct pack : packed<typename S::bits, V> {
    typedef typename S::bits bits;
    typedef packed<bits, V> base;
    enum { SIZE = base::SIZE, PER_WORD = base::PER_WORD };
    using base::words;

    MEMBER bits raw(int k) const {
        if constexpr (PER_WORD == 1) return words[k];
        else return (bits)(words[k / PER_WORD] >> 8 * SIZE * (k % PER_WORD));
    }
    MEMBER typename S::value get(int k) const { return S::widen(raw(k)); }
    // The lanes must be set in order.
    MEMBER void set(int k, bits lane) {
        if constexpr (PER_WORD == 1) words[k] = lane;
        else words[k / PER_WORD] = (k % PER_WORD ? words[k / PER_WORD] : 0) |
                                   ((u32)lane & (1 << 8 * SIZE) - 1) << 8 * SIZE * (k % PER_WORD);
    }
    MEMBER void fill(const typename S::value (&values)[V]) {
        if constexpr (S::HAS_PAIRS && PER_WORD == 2) {
            UNROLL for (int k = 0; k < V; k += 2) words[k / 2] = S::narrow_pair(values[k], values[k + 1]);
            return;
        }
        if constexpr (S::HAS_PAIRS && PER_WORD == 4) {
            bool are_in_range = true;
            UNROLL for (int k = 0; k < V; k++) are_in_range &= S::is_in_range(values[k]);
            UNROLL for (int k = 0; k < V; k += 4)
                words[k / 4] = S::saturated_pair(values[k], values[k + 1]) |
                               (u32)S::saturated_pair(values[k + 2], values[k + 3]) << 16;
            if (__builtin_expect(are_in_range, true)) return;
        }
        UNROLL for (int k = 0; k < V; k++) set(k, S::narrow(values[k]));
    }
    DEVICE u32 misalignment(const bits *at) { return (u32)(u64)at & alignof(base) - 1; }
    MEMBER void load(const bits *from) { *(base *)this = *(const base *)from; }
    MEMBER void store(bits *to) const { *(base *)to = *this; }
    // These two take the place of lane 0, which the others come before.
    MEMBER void load_reversed(const bits *from) {
        pack flipped;
        flipped.load(from - (V - 1));
        UNROLL for (int k = 0; k < V; k++) set(k, flipped.raw(V - 1 - k));
    }
    MEMBER void store_reversed(bits *to) const {
        pack flipped;
        UNROLL for (int k = 0; k < V; k++) flipped.set(k, raw(V - 1 - k));
        flipped.store(to - (V - 1));
    }
    // Lanes from `span` on repeat the first, so that no load needs a branch.
    template <class Index> MEMBER void load_strided(const bits *from, Index stride, int span) {
        UNROLL for (int k = 0; k < V; k++) set(k, from[k < span ? k * stride : 0]);
    }
    template <class Index> MEMBER void store_strided(bits *to, Index stride, int span) const {
        UNROLL for (int k = 0; k < V; k++) if (k < span) to[k * stride] = raw(k);
    }
};

// ---- Indices ----

// This block's record.
DEVICE const u64 *find_record(const u64 *launch, const u64 *inline_table, u32 record_words) {
    const u64 *table = launch[LAUNCH_TABLE] ? (const u64 *)launch[LAUNCH_TABLE] : inline_table;
    u32 task = ((const u32 *)(table + launch[LAUNCH_DIRECTORY]))[blockIdx.x >> launch[LAUNCH_SHIFT]];
    _Pragma("unroll 1") while (blockIdx.x >= (u32)table[(u64)task * record_words + RECORD_END_CHUNK]) task++;
    asm("" : "+r"(task));
    return table + (u64)task * record_words;
}

// `sizes` and `dividers` are in the record. A 32-bit index divides by multiplying.
template <int Rank, class Index>
DEVICE void locate(Index (&coordinates)[Rank], const u64 *sizes, const u64 *dividers, Index flat) {
    UNROLL for (int axis = Rank - 1; axis > 0; axis--) {
        Index above;
        if constexpr (sizeof(Index) == 4)
            above = (__umulhi(flat, (u32)dividers[axis]) + flat) >> (u32)(dividers[axis] >> 32);
        else
            above = (u64)flat / sizes[axis];
        coordinates[axis] = flat - above * (Index)sizes[axis];
        flat = above;
    }
    coordinates[0] = flat;
}

// ---- Reductions ----

enum { REDUCE_sum, REDUCE_prod, REDUCE_max, REDUCE_min };

DEVICE f32 highest(f32) { return from_bits_f32(0x7f800000); }
DEVICE f64 highest(f64) { return from_bits_f64(0x7ff0000000000000); }
DEVICE i32 highest(i32) { return 0x7fffffff; }
DEVICE i64 highest(i64) { return 0x7fffffffffffffff; }
DEVICE f32 wrap(f32 a) { return a; }
DEVICE f64 wrap(f64 a) { return a; }

// Subtracting 1 takes an integer to its least value, and leaves an infinity as it is.
template <int R, class T> DEVICE T identity() {
    return R == REDUCE_sum ? 0 : R == REDUCE_prod ? 1 : R == REDUCE_max ? -highest(T()) - 1 : highest(T());
}

template <int R, class T> DEVICE T combine(T a, T b) {
    if constexpr (R == REDUCE_sum) return wrap(a) + wrap(b);
    else if constexpr (R == REDUCE_prod) return wrap(a) * wrap(b);
    else if constexpr (R == REDUCE_max) return larger(a, b);
    else return smaller(a, b);
}

template <int R, class T> DEVICE void accumulate(T &sum, bool counts, T value) {
    sum = combine<R>(sum, counts ? value : identity<R, T>());
}

// Shared memory for passing values between warps. Its halves take turns, so one barrier is enough.
struct exchange {
    u64 (*halves)[THREADS];
    char *tile; // More shared memory, for the sections that ask for it.
    int turn;
};

// Combines the threads whose numbers differ only in the bits from First up to Last, for them all.
template <int R, int First, int Last, class T> DEVICE T across(T value, exchange &shared) {
    UNROLL for (int distance = First; distance < Last && distance < 32; distance *= 2)
        value = combine<R>(value, __shfl_xor_sync(~0U, value, distance));
    if constexpr (Last > 32 && First < Last) {
        T *values = (T *)shared.halves[shared.turn ^= 1];
        values[threadIdx.x] = value;
        __syncthreads();
        const u32 first = threadIdx.x & ~(Last - 32);
        value = values[first];
        UNROLL for (int other = 32; other < Last; other += 32) value = combine<R>(value, values[first + other]);
    }
    return value;
}

// The same as across<R, 1, Last>, in two halves, so that several values can share the barrier between
// them. Each has a slot of its own, in a half that has had its turn.
template <int R, int Slot, class T> DEVICE void offer(T value, exchange &shared) {
    value = across<R, 1, 32>(value, shared);
    if (threadIdx.x % 32 == 0) ((T *)(shared.halves[shared.turn] + Slot * (THREADS / 32)))[threadIdx.x / 32] = value;
}
template <int R, int Slot, int Last, class T> DEVICE void collect(T &value, exchange &shared) {
    const T *offers = (const T *)(shared.halves[shared.turn] + Slot * (THREADS / 32)) + threadIdx.x / Last * (Last / 32);
    value = offers[0];
    UNROLL for (int warp = 1; warp < Last / 32; warp++) value = combine<R>(value, offers[warp]);
}

// Partial results are doubles or 64-bit integers.
template <class T> using widened = typename either<(T(0.5) != 0), f64, i64>::type;

// True in the last of `parts` blocks to call it, which then sees what the others wrote before.
DEVICE bool is_last(u64 ticket, u32 parts) {
    bool last = false;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc(global<u32>(ticket), parts - 1) == parts - 1;
        if (last) __threadfence();
    }
    return __syncthreads_or(last);
}

// Part p of lane k is partials[p * stride + k]. Threads First apart share the parts out.
template <int R, int First, int V, class T, class W>
DEVICE void combine_parts(T (&results)[V], const W *partials, i64 stride, u32 parts, exchange &shared) {
    W sums[V];
    UNROLL for (int k = 0; k < V; k++) sums[k] = identity<R, W>();
    _Pragma("unroll 4") for (u32 part = threadIdx.x / First; part < parts; part += THREADS / First)
        UNROLL for (int k = 0; k < V; k++) sums[k] = combine<R>(sums[k], __ldcg(partials + part * stride + k));
    UNROLL for (int k = 0; k < V; k++) results[k] = (T)across<R, First, THREADS>(sums[k], shared);
}

template <int R, class T> DEVICE void add_to_total(const u64 *total, u32 part, T value, exchange &shared) {
    widened<T> *partials = global<widened<T>>(total[TOTAL_PARTIALS]), result[1];
    result[0] = combine<R, widened<T>>(identity<R, widened<T>>(), value);
    // A ticket's fences take microseconds, which is more than the rest of a check of a few indices.
    if (total[TOTAL_PARTS] > 1) {
        if (threadIdx.x == 0) partials[total[TOTAL_FIRST_PART] + part] = value;
        if (!is_last(total[TOTAL_TICKET], total[TOTAL_PARTS])) return;
        combine_parts<R, 1>(result, partials, 1, total[TOTAL_PARTS], shared);
    }
    if (threadIdx.x != 0) return;
    *global<widened<T>>(total[TOTAL_RESULT]) = result[0];
    if (total[TOTAL_FAULT_WORD] && result[0] > 0) *global<widened<T>>(total[TOTAL_FAULT_WORD]) = result[0];
}

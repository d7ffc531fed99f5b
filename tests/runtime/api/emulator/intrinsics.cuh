// CUDA's keywords, intrinsics and PTX instructions, in plain C++. An emulated kernel begins with
// this text. It includes no system header, since those would take most of the compile time.
#pragma once

#include "runtime/api/emulator/block.h"

#define __CUDA_ARCH__ 900
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__
#define __shared__ static

static const emulated_block *emulated; // It says which thread is running.
#define threadIdx (emulated->thread)
#define blockIdx (emulated->block)
#define blockDim (emulated->block_size)
#define gridDim (emulated->grid_size)
#define ENTRY(name) \
    extern "C" void emulated_entry(const emulated_block *block, void **parameters) { \
        emulated = block; \
        name(*(const launch *)parameters[0]); \
    }

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

template <class To, class From> static To same_bits(From from) {
    To to = {};
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

// ---- Arithmetic ----

#define UNARY(name) \
    static double name(double a) { return __builtin_##name(a); } \
    static float name(float a) { return __builtin_##name##f(a); } \
    static float name##f(float a) { return name(a); }
#define BINARY(name) \
    static double name(double a, double b) { return __builtin_##name(a, b); } \
    static float name(float a, float b) { return __builtin_##name##f(a, b); } \
    static float name##f(float a, float b) { return name(a, b); }

// In a namespace, or each of these would be taken for the C library's, and so call itself.
namespace maths {
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(erfc) UNARY(lgamma)
BINARY(pow) BINARY(fmod) BINARY(fmin) BINARY(fmax) BINARY(hypot) BINARY(atan2) BINARY(copysign)
static double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
static float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
template <class T> static T rsqrt(T a) { return 1 / sqrt((double)a); }
static float rsqrtf(float a) { return rsqrt(a); }
}
using namespace maths;

#define __uint_as_float same_bits<float, unsigned>
#define __int_as_float same_bits<float, int>
#define __float_as_uint same_bits<unsigned, float>
#define __float_as_int same_bits<int, float>
#define __longlong_as_double same_bits<double, long long>
#define __double_as_longlong same_bits<long long, double>
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

// ---- Memory. A thread runs until it waits, so nothing can come between a read and a write. ----

#define __builtin_assume(condition)
static unsigned long long __cvta_generic_to_global(const void *to) { return (unsigned long long)to; }
static void __threadfence() {}
template <class T> static T __ldcg(const T *from) { return *from; }
template <class T, class U> static T atomicAdd(T *to, U more) { return (*to += more) - more; }
static void atomicOr(unsigned *to, unsigned bits) { *to |= bits; }
static unsigned atomicInc(unsigned *to, unsigned most) {
    const unsigned old = *to;
    *to = old >= most ? 0 : old + 1;
    return old;
}

// Time flies, so that no thread spins for long.
static thread_local unsigned cycles_so_far;
#define clock() (cycles_so_far += 1 << 16)

// ---- Meeting other threads ----

static void __syncthreads() { emulated->meet_block(0); }
static int __syncthreads_or(int vote) { return emulated->meet_block(vote) > 0; }
static void __syncwarp(unsigned mask = ~0U) { emulated->meet_warp(mask, 0); }

template <class T> static T from_lane(unsigned mask, T value, int (*choose)(int, int, int), int by, int width) {
    const int own = threadIdx.x % WARP_LANES;
    const unsigned long long *offers = emulated->meet_warp(mask, same_bits<unsigned long long>(value));
    return same_bits<T>(offers[own / width * width + choose(own % width, by, width)]);
}
#define SHUFFLE(name, source) \
    template <class T> static T name(unsigned mask, T value, int by, int width = WARP_LANES) { \
        return from_lane(mask, value, [](int own, int by, int width) { return source; }, by, width); \
    }
SHUFFLE(__shfl_sync, by & width - 1)
SHUFFLE(__shfl_xor_sync, own ^ by)
SHUFFLE(__shfl_up_sync, own >= by ? own - by : own)
SHUFFLE(__shfl_down_sync, own + by < width ? own + by : own)

static unsigned __ballot_sync(unsigned mask, int vote) {
    const unsigned long long *offers = emulated->meet_warp(mask, vote != 0);
    unsigned votes = 0;
    for (int lane = 0; lane < WARP_LANES; lane++) votes |= (unsigned)(offers[lane] == 1) << lane;
    return votes & mask;
}
static int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
static int __all_sync(unsigned mask, int vote) { return !__any_sync(mask, !vote); }

// ---- PTX, as translate.c names it ----

static void ptx_(...) {}
static void ptx_griddepcontrol_wait() {}
static void ptx_griddepcontrol_launch_dependents() {}
static void ptx_prefetch_global_L2(...) {}
static void ptx_createpolicy_fractional_L2__evict_first_b64(unsigned long long &policy) { policy = 0; }
static void ptx_ld_global_cg_L2__cache_hint_v4_u32(unsigned &x, unsigned &y, unsigned &z, unsigned &w,
                                                   const uint4 *from, unsigned long long policy) {
    const uint4 word = *from;
    x = word.x;
    y = word.y;
    z = word.z;
    w = word.w;
}
static float flushed(float a) { return fabs(a) < 0x1p-126F ? copysign(0.0F, a) : a; }
static void ptx_rcp_approx_ftz_f32(float &a) { a = flushed(1 / flushed(a)); }
static void ptx_ex2_approx_ftz_f32(float &a) { a = flushed(exp2(a)); }
static void ptx_sqrt_approx_f32(float &a) { a = sqrt(a); }
static void ptx_prmt_b32(unsigned &a, unsigned b, unsigned selector) {
    const unsigned long long bytes = (unsigned long long)b << 32 | a;
    a = 0;
    for (int i = 0; i < 4; i++) {
        const signed char byte = bytes >> 8 * (selector >> 4 * i & 7);
        a |= (unsigned)(unsigned char)(selector >> 4 * i & 8 ? byte >> 7 : byte) << 8 * i;
    }
}
static void ptx_min_xorsign_abs_f32(float &a, float b) { a = copysign(fmin(fabs(a), fabs(b)), copysign(1.0F, a) * b); }
static unsigned long long __cvta_generic_to_shared(const void *address) { return (unsigned long long)address; }
static void ptx_cp_async_ca_shared_global(unsigned long long to, unsigned long long from, int bytes) {
    if (to % bytes != 0 || from % bytes != 0) __builtin_trap();
    __builtin_memcpy((void *)to, (const void *)from, bytes);
}
static void ptx_cp_async_cg_shared_global(unsigned long long to, unsigned long long from) { ptx_cp_async_ca_shared_global(to, from, 16); }
static void ptx_cp_async_ca_shared_global_L2__128B(unsigned long long to, unsigned long long from, int bytes) {
    if (to % 4 != 0 || from % 4 != 0) __builtin_trap();
    __builtin_memcpy((void *)to, (const void *)from, bytes);
}
static void ptx_cp_async_commit_group() {}
static void ptx_cp_async_wait_group(int) {}
static void ptx_max_NaN_f32(float &a, float b) { a = a != a || b != b ? a + b : fmax(a, b); }
static void ptx_min_NaN_f32(float &a, float b) { a = a != a || b != b ? a + b : fmin(a, b); }

static void ptx_cvt_f32_f16(float &wide, unsigned short half) {
    const int exponent = half >> 10 & 31, fraction = half & 1023;
    const float magnitude = exponent == 31 ? __uint_as_float(0x7f800000 | fraction << 13)
                            : exponent     ? __builtin_ldexpf(fraction + 1024, exponent - 25)
                                           : __builtin_ldexpf(fraction, -24);
    wide = copysign(magnitude, half >> 15 ? -1.0F : 1.0F);
}

static void ptx_cvt_rn_f16_f32(unsigned short &half, float wide) {
    const int own = (__float_as_int(wide) >> 23 & 255) - 127, exponent = own < -14 ? -14 : own;
    // A fraction that rounds up to 2048 carries into the exponent.
    const int magnitude = fabs(wide) < 65520 ? (exponent + 14 << 10) + (int)rint(__builtin_ldexpf(fabs(wide), 10 - exponent)) : 0x7c00;
    half = wide != wide ? 0x7fff : __float_as_uint(wide) >> 31 << 15 | magnitude;
}

static void ptx_cvt_rn_f16x2_f32(unsigned &pair, float high, float low) {
    unsigned short halves[2];
    ptx_cvt_rn_f16_f32(halves[0], low);
    ptx_cvt_rn_f16_f32(halves[1], high);
    pair = halves[0] | (unsigned)halves[1] << 16;
}

// A fraction that rounds up carries into the exponent.
static unsigned saturated_float8(float wide, int fraction, float largest) {
    const float magnitude = fmin(fabs(wide), largest);
    const int least = 2 - (64 >> fraction), own = (__float_as_int(magnitude) >> 23) - 127, exponent = own < least ? least : own;
    const int code = (exponent - least << fraction) + (int)rint(__builtin_ldexpf(magnitude, fraction - exponent));
    return wide != wide ? 0x7f : __float_as_uint(wide) >> 31 << 7 | code;
}

static void ptx_cvt_rn_satfinite_e4m3x2_f32(unsigned short &pair, float high, float low) {
    pair = saturated_float8(low, 3, 448) | saturated_float8(high, 3, 448) << 8;
}

static void ptx_cvt_rn_satfinite_e5m2x2_f32(unsigned short &pair, float high, float low) {
    pair = saturated_float8(low, 2, 57344) | saturated_float8(high, 2, 57344) << 8;
}

static unsigned nearest_bf16(float wide) {
    const unsigned word = __float_as_uint(wide);
    return wide != wide ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
}

static void ptx_cvt_rn_bf16x2_f32(unsigned &pair, float high, float low) {
    pair = nearest_bf16(low) | nearest_bf16(high) << 16;
}

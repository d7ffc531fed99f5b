// Written by tools/fit_polynomials.py. Each error is what the fit adds to the relative
// error of the function that uses it.
#pragma once

#include "runtime/cpu/vector/instructions.h"

#define LN_2_HIGH_f32 0x1.62e43p-1F
#define LN_2_LOW_f32 (-0x1.05c61p-29F)
#define LOG2_E_HIGH_f32 0x1.715476p0F
#define LOG2_E_LOW_f32 0x1.4ae0cp-26F
#define LOG10_E_HIGH_f32 0x1.bcb7b2p-2F
#define LOG10_E_LOW_f32 (-0x1.5b235ep-27F)
#define LOG10_2_HIGH_f32 0x1.344136p-2F
#define LOG10_2_LOW_f32 (-0x1.ec10cp-27F)
#define HALF_PI_HIGH_f32 0x1.921fb6p0F
#define HALF_PI_LOW_f32 (-0x1.777a5cp-25F)
#define HALF_PI_LOWEST_f32 (-0x1.ee59dap-50F)
#define ROOT_HALF_f32 0x1.6a09e6p-1F
#define TANH_SPLIT_f32 0x1.4p-1F
#define ERF_SPLIT_f32 0x1p0F

// e^x, on [-0.3467, 0.3467]. Error 2^-28.3.
INLINE vf32 exp_polynomial_f32(vf32 x) {
    vf32 y = splat_f32(0x1.6a4d6cp-10F);
    y = fma_f32(y, x, splat_f32(0x1.12398ap-7F));
    y = fma_f32(y, x, splat_f32(0x1.5558bp-5F));
    y = fma_f32(y, x, splat_f32(0x1.555492p-3F));
    y = fma_f32(y, x, splat_f32(0x1.fffffcp-2F));
    y = fma_f32(y, x, splat_f32(0x1p0F));
    y = fma_f32(y, x, splat_f32(0x1p0F));
    return y;
}

// 2^x, on [-0.5, 0.5]. Error 2^-28.3.
INLINE vf32 exp2_polynomial_f32(vf32 x) {
    vf32 y = splat_f32(0x1.417ab8p-13F);
    y = fma_f32(y, x, splat_f32(0x1.5f094ap-10F));
    y = fma_f32(y, x, splat_f32(0x1.3b2dd2p-7F));
    y = fma_f32(y, x, splat_f32(0x1.c6af7ap-5F));
    y = fma_f32(y, x, splat_f32(0x1.ebfbdcp-3F));
    y = fma_f32(y, x, splat_f32(0x1.62e43p-1F));
    y = fma_f32(y, x, splat_f32(0x1p0F));
    return y;
}

// (e^x - 1 - x) / x^2, on [-0.3467, 0.3467]. Error 2^-31.1.
INLINE vf32 expm1_polynomial_f32(vf32 x) {
    vf32 y = splat_f32(0x1.9e7794p-13F);
    y = fma_f32(y, x, splat_f32(0x1.6d3a44p-10F));
    y = fma_f32(y, x, splat_f32(0x1.1112d6p-7F));
    y = fma_f32(y, x, splat_f32(0x1.5554f8p-5F));
    y = fma_f32(y, x, splat_f32(0x1.555554p-3F));
    y = fma_f32(y, x, splat_f32(0x1p-1F));
    return y;
}

// (tanh t - t) / t^3, where x = t^2, on [0, 0.390625]. Error 2^-27.7.
INLINE vf32 tanh_polynomial_f32(vf32 x) {
    vf32 y = splat_f32(-0x1.7583a4p-8F);
    y = fma_f32(y, x, splat_f32(0x1.520f2ap-6F));
    y = fma_f32(y, x, splat_f32(-0x1.b83844p-5F));
    y = fma_f32(y, x, splat_f32(0x1.110702p-3F));
    y = fma_f32(y, x, splat_f32(-0x1.555532p-2F));
    return y;
}

// (erf t - t) / t, where x = t^2, on [0, 1]. Error 2^-29.4.
INLINE vf32 erf_polynomial_f32(vf32 x) {
    vf32 y = splat_f32(0x1.4772cp-14F);
    y = fma_f32(y, x, splat_f32(-0x1.a35186p-11F));
    y = fma_f32(y, x, splat_f32(0x1.53f226p-8F));
    y = fma_f32(y, x, splat_f32(-0x1.b7f71ap-6F));
    y = fma_f32(y, x, splat_f32(0x1.ce2ce6p-4F));
    y = fma_f32(y, x, splat_f32(-0x1.81273ep-2F));
    y = fma_f32(y, x, splat_f32(0x1.06eba8p-3F));
    return y;
}

// log2 erfc(x + ERF_SPLIT), on [0, 3]. Error 2^-27.7.
INLINE vf32 log2_erfc_polynomial_f32(vf32 x) {
    vf32 y = splat_f32(0x1.99ff08p-13F);
    y = fma_f32(y, x, splat_f32(-0x1.37878cp-9F));
    y = fma_f32(y, x, splat_f32(0x1.c8fc4ap-7F));
    y = fma_f32(y, x, splat_f32(-0x1.e90d6ep-5F));
    y = fma_f32(y, x, splat_f32(-0x1.37661ap0F));
    y = fma_f32(y, x, splat_f32(-0x1.e75308p1F));
    y = fma_f32(y, x, splat_f32(-0x1.558eaep1F));
    return y;
}

// (ln(1 + x) - x) / x^2, on [-0.293, 0.4143]. Error 2^-27.8.
INLINE vf32 log_polynomial_f32(vf32 x) {
    vf32 y = splat_f32(-0x1.384304p-4F);
    y = fma_f32(y, x, splat_f32(0x1.086166p-3F));
    y = fma_f32(y, x, splat_f32(-0x1.0f40b2p-3F));
    y = fma_f32(y, x, splat_f32(0x1.226e12p-3F));
    y = fma_f32(y, x, splat_f32(-0x1.5425b4p-3F));
    y = fma_f32(y, x, splat_f32(0x1.99a418p-3F));
    y = fma_f32(y, x, splat_f32(-0x1.000432p-2F));
    y = fma_f32(y, x, splat_f32(0x1.55555p-2F));
    y = fma_f32(y, x, splat_f32(-0x1.fffff8p-2F));
    return y;
}

// (sin t - t) / t^3, where x = t^2, on [0, 0.63]. Error 2^-27.8.
INLINE vf32 sin_polynomial_f32(vf32 x) {
    vf32 y = splat_f32(-0x1.991dp-13F);
    y = fma_f32(y, x, splat_f32(0x1.1106c8p-7F));
    y = fma_f32(y, x, splat_f32(-0x1.555544p-3F));
    return y;
}

// cos t, where x = t^2, on [0, 0.63]. Error 2^-32.7.
INLINE vf32 cos_polynomial_f32(vf32 x) {
    vf32 y = splat_f32(0x1.99dd82p-16F);
    y = fma_f32(y, x, splat_f32(-0x1.6c0c12p-10F));
    y = fma_f32(y, x, splat_f32(0x1.55554ap-5F));
    y = fma_f32(y, x, splat_f32(-0x1p-1F));
    y = fma_f32(y, x, splat_f32(0x1p0F));
    return y;
}

// (atan t - t) / t^3, where x = t^2, on [0, 1]. Error 2^-28.5.
INLINE vf32 atan_polynomial_f32(vf32 x) {
    vf32 y = splat_f32(-0x1.d5566ap-10F);
    y = fma_f32(y, x, splat_f32(0x1.6528a6p-7F));
    y = fma_f32(y, x, splat_f32(-0x1.fe57c2p-6F));
    y = fma_f32(y, x, splat_f32(0x1.da8a1ep-5F));
    y = fma_f32(y, x, splat_f32(-0x1.5820f6p-4F));
    y = fma_f32(y, x, splat_f32(0x1.c092dep-4F));
    y = fma_f32(y, x, splat_f32(-0x1.2420fap-3F));
    y = fma_f32(y, x, splat_f32(0x1.9991eap-3F));
    y = fma_f32(y, x, splat_f32(-0x1.55553ep-2F));
    return y;
}

#if HAS_64_BIT_LANES
#define LN_2_HIGH_f64 0x1.62e42fefa39efp-1
#define LN_2_LOW_f64 0x1.abc9e3b39803fp-56
#define ROOT_HALF_f64 0x1.6a09e667f3bcdp-1

// e^x, on [-0.3467, 0.3467]. Error 2^-57.9.
INLINE vf64 exp_polynomial_f64(vf64 x) {
    vf64 y = splat_f64(0x1.ada041fba4842p-26);
    y = fma_f64(y, x, splat_f64(0x1.28ae0841b9f72p-22));
    y = fma_f64(y, x, splat_f64(0x1.71df1010f9832p-19));
    y = fma_f64(y, x, splat_f64(0x1.a019995598ea8p-16));
    y = fma_f64(y, x, splat_f64(0x1.a01a013431332p-13));
    y = fma_f64(y, x, splat_f64(0x1.6c16c184793c3p-10));
    y = fma_f64(y, x, splat_f64(0x1.1111111125d51p-7));
    y = fma_f64(y, x, splat_f64(0x1.55555555506b8p-5));
    y = fma_f64(y, x, splat_f64(0x1.5555555555502p-3));
    y = fma_f64(y, x, splat_f64(0x1.000000000000ap-1));
    y = fma_f64(y, x, splat_f64(0x1p0));
    y = fma_f64(y, x, splat_f64(0x1p0));
    return y;
}

// 2 (atanh t - t) / t^3, where x = t^2, on [0, 0.02944]. Error 2^-59.5.
INLINE vf64 atanh_polynomial_f64(vf64 x) {
    vf64 y = splat_f64(0x1.2f02cb75c5d5dp-3);
    y = fma_f64(y, x, splat_f64(0x1.39a200ed2b69ap-3));
    y = fma_f64(y, x, splat_f64(0x1.74663bfe7aba4p-3));
    y = fma_f64(y, x, splat_f64(0x1.c71c5218aff8ep-3));
    y = fma_f64(y, x, splat_f64(0x1.24924941dc8f7p-2));
    y = fma_f64(y, x, splat_f64(0x1.999999997ff56p-2));
    y = fma_f64(y, x, splat_f64(0x1.5555555555592p-1));
    return y;
}
#endif

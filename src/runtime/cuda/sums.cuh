// For the kernels that sum their rows: see source/sums.c.
#pragma once

// A quotient with no branch, nearly all of whose work a row's elements share. It is correctly rounded,
// unless the dividend or the result is under 2^-100. It may then be the float next to that.
DEVICE f32 row_quotient(f32 a, f32 b) {
    // The scale keeps the reciprocal normal, and takes the dividend out of range only with the result.
    const f32 scale = copysignf(fabs(b) < 0x1p-64F ? 0x1p64F : fabs(b) > 0x1p64F ? 0x1p-64F : 1, b);
    const f32 divisor = b * scale, rough = rough_reciprocal(divisor);
    const f32 refined = fmaf(rough, fmaf(-divisor, rough, 1), rough);
    const bool is_ordinary = refined == refined; // The divisor is neither 0 nor infinite.
    const f32 dividend = a * scale, product = dividend * (is_ordinary ? refined : rough);
    const f32 excess = made_finite(fmaf(is_ordinary ? divisor : 0, product, -dividend));
    return fmaf(-excess, is_ordinary ? refined : 0, product);
}

// A term of a sum whose largest term is 1. The relative error grows with -a, but the term shrinks much
// faster, so the sum's own roundings outweigh it.
DEVICE f32 exponential_term(f32 a) {
    f32 power = a * 1.44269504F;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
}

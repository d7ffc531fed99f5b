// For the kernels whose rows are scaled blocks: see source/blocks.c.
#pragma once

// Each of the selector's four digits picks a byte of the two words, or with 8 added, its sign.
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
    return low;
}

// A pack that takes one instruction to give a signed byte, and three to make a word of four.
template <class S, int V> struct byte_pack : pack<S, V> {
    using pack<S, V>::words;
    MEMBER i32 get(int k) const { return pick_bytes(words[k / 4], 0, 0x8880 + 0x1111 * (k % 4)); }
    MEMBER void fill(const i32 (&values)[V]) {
        UNROLL for (int k = 0; k < V; k += 4)
            words[k / 4] = pick_bytes(pick_bytes(values[k], values[k + 1], 0x40),
                                      pick_bytes(values[k + 2], values[k + 3], 0x40), 0x5410);
    }
};

// These are within two units in the last place, over the whole range, and take no branch.
DEVICE f32 quick_sqrt(f32 a) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(a));
    return a;
}
DEVICE f32 quick_div(f32 a, f32 b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

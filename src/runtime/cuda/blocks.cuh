// For the kernels whose rows are scaled blocks: see source/blocks.c.
#pragma once

// Each of the selector's four digits picks a byte of the two words, or with 8 added, its sign.
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
    return low;
}

// A pack that takes one instruction to give a byte, and three to make a word of four. It is filled
// with that byte of each value.
template <class S, int V, int Byte = 0> struct byte_pack : pack<S, V> {
    using pack<S, V>::words;
    MEMBER i32 get(int k) const { return pick_bytes(words[k / 4], 0, 0x8880 + 0x1111 * (k % 4)); }
    // The byte in place of the lowest of `word`.
    MEMBER i32 get_into(int k, i32 word) const { return pick_bytes(words[k / 4], word, 0x7650 + k % 4); }
    MEMBER void fill(const i32 (&values)[V]) {
        UNROLL for (int k = 0; k < V; k += 4)
            words[k / 4] = pick_bytes(pick_bytes(values[k], values[k + 1], 0x40 + 0x11 * Byte),
                                      pick_bytes(values[k + 2], values[k + 3], 0x40 + 0x11 * Byte), 0x5410);
    }
};
template <class S, int V> using second_byte_pack = byte_pack<S, V, 1>;

template <class S, int V> struct upper_half_pack : pack<S, V> {
    using pack<S, V>::words;
    MEMBER void fill(const i32 (&values)[V]) {
        UNROLL for (int k = 0; k < V; k += 2) words[k / 2] = pick_bytes(values[k], values[k + 1], 0x7632);
    }
};

// It is within two units in the last place, over the whole range, and takes no branch.
DEVICE f32 rough_root(f32 a) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(a));
    return a;
}

// The kernel that copies a replay's arguments and results.
#include "runtime/api/harness.h"
#include "runtime/cuda/copies.h"
#include "runtime/cuda/replay.h"
#include "support/base/numbers.h"

// More copies than one launch takes, each in a slot of its own with bytes to spare around it.
enum { COPIES = COPIES_A_LAUNCH + 13, SLOT_BYTES = 2 * COPY_BYTES_A_BLOCK + 128, UNTOUCHED = 0xee };

static void every_length_and_alignment_copies_its_bytes_alone(void **state) {
    (void)state;
    static const uint32_t lengths[] = {1,
                                       7,
                                       15,
                                       16,
                                       17,
                                       47,
                                       4099,
                                       COPY_BYTES_A_BLOCK,
                                       COPY_BYTES_A_BLOCK + 31,
                                       2 * COPY_BYTES_A_BLOCK + 5,
                                       0};
    const size_t bytes = (size_t)COPIES * SLOT_BYTES;
    uint8_t *source = harness_alloc(bytes, 1), *wanted = harness_alloc(bytes, 1);
    for (size_t i = 0; i < bytes; i++) source[i] = (uint8_t)hash_word(0, i);
    memset(wanted, UNTOUCHED, bytes);
    char *from, *to;
    assert_ok(wick_alloc(device, bytes, (void **)&from));
    assert_ok(wick_alloc(device, bytes, (void **)&to));
    assert_ok(wick_upload(device, from, source, bytes, NULL));
    assert_ok(wick_upload(device, to, wanted, bytes, NULL));

    device_copy copies[COPIES];
    for (size_t i = 0; i < COPIES; i++) {
        const uint32_t length = lengths[i % COUNT_OF(lengths)];
        const size_t start = i * SLOT_BYTES + i % 19;
        const size_t shift = length < COPY_VECTOR_BYTES ? 5 : COPY_VECTOR_BYTES;
        copies[i] = (device_copy){to + start + shift, from + start, length};
        memcpy(wanted + start + shift, source + start, length);
    }
    static recorder *copier; // It is never freed.
    assert_ok(recorder_create(device, NULL, &copier));
    assert_ok(recorder_copy(copier, (device_copies){copies, COPIES}));
    uint8_t *got = harness_alloc(bytes, 1);
    assert_ok(wick_download(device, got, to, bytes, NULL));
    assert_memory_equal(got, wanted, bytes);
    wick_free(device, from);
    wick_free(device, to);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_length_and_alignment_copies_its_bytes_alone)};
    return RUN_ON_DEVICE("cuda", tests);
}

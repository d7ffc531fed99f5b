// Seeded damage to good files.
#include "samples.h"
#include "tools/files/exercise.h"
#include "tools/files/file.h"

#include <string.h>

enum { ROUNDS = 4000, MAX_SIZE = 512 };

static size_t mutate(char *bytes, size_t size, uint64_t *seed) {
    static const char likely[] = "0123456789,:-.\"'()[]{} ";
    const size_t at = next_random(seed) % size;
    const char meaningful = likely[next_random(seed) % sizeof likely];
    switch (next_random(seed) % 5) {
    case 0: bytes[at] = (char)next_random(seed); return size;
    case 1: bytes[at] = meaningful; return size;
    case 2: memmove(bytes + at, bytes + at + 1, size - at - 1); return size - (size > 1);
    case 3:
        memmove(bytes + at + 1, bytes + at, size - at);
        bytes[at] = meaningful;
        return size + 1;
    default: return at + 1;
    }
}

static void damage_and_load(const char *path) {
    file in;
    char good[MAX_SIZE], bad[MAX_SIZE];
    assert_ok(file_open(&in, path));
    const size_t good_size = in.size;
    assert_ok(file_read(&in, 0, good, good_size));
    file_close(&in);
    assert_true(exercise(path, good, good_size));

    uint64_t seed = 1;
    int accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        memcpy(bad, good, good_size);
        size_t size = good_size;
        for (int i = 0; i <= round % 3; i++) size = mutate(bad, size, &seed);
        accepted += exercise(path, bad, size);
    }
    assert_in_range(accepted, 1, ROUNDS / 2);
}

static void put_shard(void) {
    put_safetensors("s.safetensors",
                    "{\"__metadata__\":{\"k\":\"v\"}," TENSOR("a", "F32", "[2,3]", "[0,24]") //
                    "," TENSOR("b", "I8", "[]", "[24,25]") "}",
                    25);
}

static void npy(void **state) {
    (void)state;
    put_npy("x.npy", 1, "{'descr': '>f4', 'fortran_order': True, 'shape': (2, 3), }\n", 24);
    damage_and_load("./x.npy");
}

static void safetensors_file(void **state) {
    (void)state;
    put_shard();
    damage_and_load("./s.safetensors");
}

static void shard_index(void **state) {
    (void)state;
    put_shard();
    put_text("i.json", "{\"metadata\":{\"total_size\":25},"
                       "\"weight_map\":{\"a\":\"s.safetensors\",\"b\":\"s.safetensors\"}}");
    damage_and_load("./i.json");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(npy),
        FOLDER_TEST(safetensors_file),
        FOLDER_TEST(shard_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

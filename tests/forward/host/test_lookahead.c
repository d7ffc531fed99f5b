#include "forward/digest_map.h"
#include "forward/host/exercise.h"
#include "testing.h"

static tally train(int layers) {
    text steps = {0};
    write_training(&steps, layers);
    const tally counts = exercise_descriptors(steps.data, steps.length);
    text_release(&steps);
    return counts;
}

// A real guest vouches for a convolution's four parts and its operation. This one asks about each.
static void a_layer_asks_once_and_its_gradient_is_foreseen(void **state) {
    (void)state;
    enum { FEW = 4, MORE = 8, OWN_PARTS = 5 };
    const tally few = train(FEW), many = train(FEW + MORE);
    assert_in_range(many.asked - few.asked, MORE * (OWN_PARTS + 1), MORE * (OWN_PARTS + 2));
    assert_true(many.foreseen - few.foreseen >= MORE * 18);
}

// The few more are those that cuDNN refuses, and the next engine's for each.
static void a_plan_that_was_built_ahead_is_not_built_again(void **state) {
    (void)state;
    enum { LAYERS = 40 };
    assert_in_range(train(LAYERS).plans, 2 * LAYERS, 2.5 * LAYERS);
}

static void altered_programs_get_true_answers(void **state) {
    (void)state;
    uint64_t seed = 1;
    setenv("WICK_CACHE_DIR", "off", true);
    for (int round = 0; round < 300; round++) {
        text steps = {0};
        write_training(&steps, 3);
        for (int i = 0; i <= round % 8; i++)
            steps.data[next_random(&seed) % steps.length] = (char)(next_random(&seed) % 16);
        exercise_descriptors(steps.data, steps.length);
        text_release(&steps);
    }
}

static void what_was_used_outlasts_what_was_not(void **state) {
    (void)state;
    text older = {0}, newer = {0};
    digest_map map = {0};
    for (uint64_t i = 0; i < 10; i++) put_record(&older, (digest){i, 0}, &i, sizeof i);
    for (size_t size = 0; size <= older.length; size++) exercise_records(older.data, size);
    map_read(&map, decoder_of(&older), true);
    map_find(&map, (digest){9, 0})->is_used = true;
    map_put(&map, (digest){20, 0}, "unwanted", 8);
    map_write(&map, decoder_of(&older), older.length / 2, &newer);
    map_clear(&map);
    map_read(&map, decoder_of(&newer), true);
    for (uint64_t i = 0; i <= 20; i++)
        assert_int_equal(map_find(&map, (digest){i, 0}) != NULL, i < 4 || i == 9);
    map_clear(&map);
    text_release(&older);
    text_release(&newer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layer_asks_once_and_its_gradient_is_foreseen),
        cmocka_unit_test(a_plan_that_was_built_ahead_is_not_built_again),
        cmocka_unit_test(altered_programs_get_true_answers),
        cmocka_unit_test(what_was_used_outlasts_what_was_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

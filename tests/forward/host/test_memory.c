#include "forward/host/exercise.h"
#include "support/base/numbers.h"
#include "testing.h"

static void random_requests_lose_and_leak_nothing(void **state) {
    (void)state;
    enum { PROGRAMS = 40, WORDS = 50 };
    int returned = 0;
    for (uint64_t seed = 0; seed < PROGRAMS; seed++) {
        uint64_t steps[WORDS];
        for (size_t i = 0; i < WORDS; i++) steps[i] = hash_word(hash_word(seed, 0), i);
        returned += exercise_memory(steps, sizeof steps);
    }
    assert_true(returned > PROGRAMS / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_requests_lose_and_leak_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

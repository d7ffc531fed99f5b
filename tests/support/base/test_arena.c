#include "support/base/arena.h"
#include "testing.h"

#include <string.h>

static wick_status run(void (*work)(void *memory)) {
    arena memory = {0};
    const wick_status status = arena_try(&memory, work, &memory);
    arena_release(&memory);
    assert_null(memory.blocks);
    return status;
}

static void fill_pieces(void *memory) {
    enum { COUNT = 200 };
    unsigned char *pieces[COUNT];
    size_t sizes[COUNT];
    uint64_t seed = 1;
    for (int index = 0; index < COUNT; index++) {
        sizes[index] = next_random(&seed) % (index % 50 ? 300 : 1000000);
        pieces[index] = arena_alloc(memory, sizes[index], 1);
        assert_int_equal((uintptr_t)pieces[index] % _Alignof(max_align_t), 0);
        for (size_t at = 0; at < sizes[index]; at++) assert_int_equal(pieces[index][at], 0);
        memset(pieces[index], index + 1, sizes[index]);
    }
    for (int index = 0; index < COUNT; index++)
        for (size_t at = 0; at < sizes[index]; at++) assert_int_equal(pieces[index][at], index + 1);
}

static void pieces_are_zeroed_aligned_and_apart(void **state) {
    (void)state;
    assert_ok(run(fill_pieces));
}

static void recycled_memory_is_zeroed_again(void **state) {
    (void)state;
    arena memory = {0};
    const size_t limits[] = {SIZE_MAX, SIZE_MAX, 0, SIZE_MAX};
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        assert_ok(arena_try(&memory, fill_pieces, &memory));
        arena_recycle(&memory, limits[i]);
        assert_true((memory.blocks != NULL) == (limits[i] > 0));
    }
    arena_release(&memory);
}

static void push_and_copy(void *memory) {
    int *squares = NULL;
    size_t count = 0;
    for (int index = 0; index < 1000; index++) {
        *ARENA_PUSH(memory, squares, count) = index * index;
        assert_string_equal(arena_string(memory, "between", 3), "bet");
    }
    const int *copy = arena_copy(memory, squares, count, sizeof *squares);
    for (int index = 0; index < 1000; index++) assert_int_equal(copy[index], index * index);
    assert_string_equal(arena_string(memory, NULL, 0), "");
}

static void growing_keeps_the_items(void **state) {
    (void)state;
    assert_ok(run(push_and_copy));
}

static void overflow_the_size(void *memory) {
    arena_alloc(memory, SIZE_MAX / 8 + 2, 8);
}

static void an_impossible_size_is_raised(void **state) {
    (void)state;
    assert_fails(run(overflow_the_size), WICK_NO_MEMORY, "out of memory");
}

static void raise_a_limit(void *memory) {
    arena_raise(memory, WICK_LIMIT, "%d is too many", 17);
}

static void catch_then_raise(void *memory) {
    arena_check(memory, WICK_OK);
    assert_fails(arena_try(memory, raise_a_limit, memory), WICK_LIMIT, "17 is too many");
    arena_check(memory, FAIL(WICK_IO, "the outer fault"));
}

static void a_raise_lands_in_the_innermost_try(void **state) {
    (void)state;
    assert_fails(run(catch_then_raise), WICK_IO, "the outer fault");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_are_zeroed_aligned_and_apart),
        cmocka_unit_test(recycled_memory_is_zeroed_again),
        cmocka_unit_test(growing_keeps_the_items),
        cmocka_unit_test(an_impossible_size_is_raised),
        cmocka_unit_test(a_raise_lands_in_the_innermost_try),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

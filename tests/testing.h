// What every C test includes.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>
#include <wick/wick.h>

// Every plan is verified, in this program and in those that it starts. This is in the header since
// a program links testing.c only if it calls something there.
__attribute__((constructor)) static void verify_every_plan(void) {
    setenv("WICK_VERIFY", "1", 0);
}

// A program that exits with this is reported as skipped.
enum { EXIT_SKIPPED = 77 };

#define assert_ok(call) expect_status(call, WICK_OK, "", __FILE__, __LINE__)
// The call fails with `status`, and its message holds `words`.
#define assert_fails(call, status, words) expect_status(call, status, words, __FILE__, __LINE__)

void expect_status(wick_status got, wick_status wanted, const char *words, const char *file,
                   int line);

// A seeded generator: the next number of the sequence that `state` is in.
uint64_t next_random(uint64_t *state);

// cmocka set-up and tear-down that make `*state` the path of a new, empty folder.
int make_temporary_folder(void **state);
int remove_temporary_folder(void **state);

#include "testing.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void expect_status(wick_status got, wick_status wanted, const char *words, const char *file,
                   int line) {
    const char *message = got == WICK_OK ? "" : wick_error_message();
    if (got == wanted && strstr(message, words)) return;
    print_error("wanted %s '%s'\n   got %s '%s'\n", wick_status_name(wanted), words,
                wick_status_name(got), message);
    _fail(file, line);
}

uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

int make_temporary_folder(void **state) {
    const char *parent = getenv("TMPDIR");
    char *path;
    if (asprintf(&path, "%s/wick-test-XXXXXX", parent ? parent : "/tmp") < 0) return -1;
    *state = path;
    return mkdtemp(path) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

int remove_temporary_folder(void **state) {
    const int result = nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

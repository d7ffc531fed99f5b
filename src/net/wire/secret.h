// The secret that a worker shares with its clients.
#pragma once

#include "support/base/status.h"

#include <limits.h>

enum { SECRET_BYTES = 32, SECRET_DIGITS = 2 * SECRET_BYTES };

typedef struct secret {
    unsigned char key[SECRET_BYTES];
    char source[PATH_MAX]; // "WICK_TOKEN", or the file.
    bool is_new;
} secret;

// From `path` if that is not NULL, or else WICK_TOKEN, WICK_TOKEN_FILE or the user's own file.
// With `may_create`, a file that is missing is made.
wick_status secret_load(const char *path, bool may_create, secret *out);
void secret_forget(secret *held);

// Random, and terminated.
wick_status secret_invent(char out_digits[SECRET_DIGITS + 1]);

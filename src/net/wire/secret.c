#include "net/wire/secret.h"

#include "support/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FILE_VERSION = 1, LONGEST_FILE = 1024 };

#define HEADING "wick-secret"
#define SPACE " \t\r\n"

// The file's own text, or the digits alone, as an editor or a secret store may have saved either.
static wick_status parse(const char *at, secret *out) {
    if (strncmp(at, "\xef\xbb\xbf", 3) == 0) at += 3;
    at += strspn(at, SPACE);
    if (strncmp(at, HEADING, strlen(HEADING)) == 0) {
        char *end;
        const long version = strtol(at + strlen(HEADING), &end, 10);
        if (version != FILE_VERSION)
            return FAIL(WICK_UNSUPPORTED, "%s is of format %ld, and this wick reads format %d",
                        out->source, version, FILE_VERSION);
        at = end + strspn(end, SPACE);
    }
    if (strspn(at, "0123456789abcdefABCDEF") != SECRET_DIGITS ||
        at[SECRET_DIGITS + strspn(at + SECRET_DIGITS, SPACE)])
        return FAIL(WICK_MALFORMED, "%s does not hold a secret, which is %d hex digits",
                    out->source, SECRET_DIGITS);
    for (int i = 0; i < SECRET_BYTES; i++)
        out->key[i] = OPENSSL_hexchar2int(at[2 * i]) << 4 | OPENSSL_hexchar2int(at[2 * i + 1]);
    return WICK_OK;
}

// Windows' shell writes UTF-16, which for these characters is ASCII with zeros between.
static void narrow(char *contents, size_t length) {
    const bool is_wide = length >= 2 && (memcmp(contents, "\xff\xfe", 2) == 0 ||
                                         memcmp(contents, "\xfe\xff", 2) == 0);
    size_t kept = 0;
    for (size_t i = is_wide ? 2 : 0; i < length; i++)
        if (contents[i] || !is_wide) contents[kept++] = contents[i];
    contents[kept] = '\0';
}

static wick_status read_open_file(int file, secret *out) {
    struct stat status;
    char contents[LONGEST_FILE + 1];
    const ssize_t length = fstat(file, &status) == 0 ? read(file, contents, LONGEST_FILE) : -1;
    if (length < 0) return FAIL(WICK_IO, "cannot read %s: %s", out->source, strerror(errno));
    narrow(contents, length);
    const wick_status parsed =
        status.st_mode & (S_IROTH | S_IWOTH)
            ? FAIL(WICK_INVALID, "other users can use the secret in %s: chmod 600 it", out->source)
            : parse(contents, out);
    OPENSSL_cleanse(contents, sizeof contents);
    return parsed;
}

wick_status secret_invent(char out_digits[SECRET_DIGITS + 1]) {
    unsigned char key[SECRET_BYTES];
    if (RAND_priv_bytes(key, sizeof key) != 1)
        return FAIL(WICK_UNAVAILABLE, "there are no random numbers for a secret");
    for (int i = 0; i < SECRET_BYTES; i++) snprintf(out_digits + 2 * i, 3, "%02x", key[i]);
    OPENSSL_cleanse(key, sizeof key);
    return WICK_OK;
}

// It appears whole, and of two workers that race to make it, both end up with the winner's.
static wick_status create_file(secret *out) {
    char temporary[PATH_MAX + 8], contents[LONGEST_FILE];
    int length = snprintf(contents, sizeof contents, HEADING " %d\n", FILE_VERSION);
    TRY(secret_invent(contents + length));
    length += SECRET_DIGITS;
    contents[length++] = '\n';

    make_private_parents(out->source);
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", out->source);
    const int file = mkostemp(temporary, O_CLOEXEC);
    out->is_new = file >= 0 && write_all(file, contents, length) && fsync(file) == 0 &&
                  link(temporary, out->source) == 0;
    const int cause = errno;
    if (file >= 0) {
        close(file);
        unlink(temporary);
    }
    OPENSSL_cleanse(contents, sizeof contents);
    return out->is_new || cause == EEXIST
               ? WICK_OK
               : FAIL(WICK_IO, "cannot make the secret %s: %s", out->source, strerror(cause));
}

static const char *setting(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static wick_status choose_path(const char *path, secret *out) {
    const char *configs = setting("XDG_CONFIG_HOME"), *home = setting("HOME"), *rest = "";
    if (!path) path = setting("WICK_TOKEN_FILE");
    if (!path) {
        const bool has_configs = configs && *configs == '/';
        path = has_configs ? configs : home;
        rest = has_configs ? "/wick/secret" : "/.config/wick/secret";
    }
    if (!path)
        return FAIL(WICK_INVALID, "there is no home folder: set WICK_TOKEN or WICK_TOKEN_FILE");
    return snprintf(out->source, sizeof out->source, "%s%s", path, rest) < PATH_MAX
               ? WICK_OK
               : FAIL(WICK_LIMIT, "the secret's path is too long");
}

wick_status secret_load(const char *path, bool may_create, secret *out) {
    *out = (secret){.source = "WICK_TOKEN"};
    const char *token = path ? NULL : setting("WICK_TOKEN");
    if (token) return parse(token, out);
    TRY(choose_path(path, out));
    if (may_create && access(out->source, F_OK) != 0) TRY(create_file(out));
    const int file = open(out->source, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return FAIL(
            WICK_IO,
            "cannot read the secret %s: %s. Copy the worker's file there, or set WICK_TOKEN "
            "to its last line",
            out->source, strerror(errno));
    const wick_status status = read_open_file(file, out);
    close(file);
    return status;
}

void secret_forget(secret *held) {
    OPENSSL_cleanse(held->key, sizeof held->key);
}

#include "runtime/device/dump.h"

#include "support/base/digest.h"
#include "support/base/log.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void dump_source(const char *source, const char *prelude, const char *extension) {
    if (log_wants(LOG_SOURCE)) log_lines(LOG_SOURCE, strstr(source, prelude) + strlen(prelude));
    const char *folder = getenv("WICK_DUMP_DIR");
    if (!folder || !*folder) return;
    char path[PATH_MAX];
    const digest name = digest_of(source, strlen(source));
    const int length = snprintf(path, sizeof path, "%s/kernel-%016" PRIx64 "%016" PRIx64 ".%s",
                                folder, name.high, name.low, extension);
    FILE *file = (size_t)length < sizeof path ? fopen(path, "we") : NULL;
    if (!file) return;
    fputs(source, file);
    fclose(file);
}

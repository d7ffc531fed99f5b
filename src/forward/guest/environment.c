#include "forward/guest/environment.h"

#include "forward/calls.h"
#include "forward/guest/connection.h"

#include <stdlib.h>

int share_environment(void) {
    static atomic_bool was_set[SHARED_VARIABLE_COUNT];
    for (size_t i = 0; i < SHARED_VARIABLE_COUNT; i++) {
        const char *value = getenv(shared_variables[i]);
        if (!atomic_exchange(&was_set[i], value != NULL) && !value) continue;
        text *out = begin_message(FORWARD_ENVIRONMENT, 0);
        PUT_EACH(uint8_t, out, i, value != NULL);
        put_string(out, value ? value : "");
        PASS(send_message(NULL, 0));
    }
    return 0;
}

digest environment_digest(void) {
    digest all = {0};
    for (size_t i = 0; i < SHARED_VARIABLE_COUNT; i++) {
        const char *value = getenv(shared_variables[i]);
        all = digest_after(all, value, value ? strlen(value) + 1 : 0);
    }
    return all;
}

#include "forward/guest/environment.h"

#include "forward/calls.h"
#include "forward/guest/link.h"

#include <stdlib.h>

int share_environment(void) {
    for (size_t i = 0; i < shared_variable_count; i++) {
        const char *value = getenv(shared_variables[i]);
        if (!value) continue;
        text *out = begin_message(FORWARD_ENVIRONMENT, 0);
        put_u8(out, i), put_string(out, value);
        PASS(send_message(NULL, 0));
    }
    return 0;
}

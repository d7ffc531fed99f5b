#include "forward/host/logs.h"

#include "net/wire/codec.h"
#include "support/nvidia/driver.h"

enum { MOST_LOG_BYTES = 16 << 10 };

static _Thread_local text logged; // A level and a string for each entry.

static void receive_entry(void *data, int level, char *message, size_t length) {
    (void)data;
    if (logged.length + length > MOST_LOG_BYTES) return;
    put_u8(&logged, level);
    put_bytes(&logged, message, strnlen(message, length));
    put_u8(&logged, '\0');
}

void logs_start(void) {
    int (*const start)(__typeof__(receive_entry) *, void *, void **) =
        cuda_symbol("cuLogsRegisterCallback");
    if (start) start(receive_entry, NULL, &(void *){NULL});
}

void logs_forget(void) {
    logged.length = 0;
}

void logs_move_to(text *entries) {
    if (logged.length) put_bytes(entries, logged.data, logged.length);
    logs_forget();
}

// What the wire is set against. None of it is wick's, apart from the span.
#pragma once

#include "support/base/status.h"

// Forks a process that echoes over loopback until this one ends.
wick_status echo_start(int *out_socket);
wick_status ping_pong(int socket, int count);
// Returns once the other end has read it all.
wick_status pour(int socket, const void *from, size_t bytes);

// In records of 16 KB that stay in the cache, as `openssl speed` does.
wick_status encrypt_records(size_t bytes);

wick_status mark_spans(int count);

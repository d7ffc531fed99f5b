// The process that serves one client.
#pragma once

#include "net/wire/transport.h"
#include "tools/worker/roster.h"
#include "tools/worker/worker.h"

// `index` is that of its record. SIGTERM is blocked.
_Noreturn void client_serve(transport *link, int hatch, const worker_terms *terms, roster *visitors,
                            size_t index);

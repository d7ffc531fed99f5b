// The process that serves one client.
#pragma once

#include "net/session/session.h"

// `own` lacks only its channel, which is made from `link`. The client's other connections come
// through `handoff`. SIGTERM must be blocked.
_Noreturn void process_serve(session own, session_id id, transport *link, int handoff);

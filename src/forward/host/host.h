// The guest service: a worker's end of forwarded CUDA calls. forward/messages.h has the messages.
//
// One thread submits them in order, and never waits for a stream. A second watches events, and
// tells the guest what has finished.
#pragma once

#include "net/session/session.h"

// Opening it fails if there is no GPU that a guest could use. It takes over the process's output,
// and lasts as long as the process.
extern const service guest_service;

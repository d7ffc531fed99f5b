// The graph service: a worker's end of the remote device. It lends one of its own devices, and
// plans and compiles each call itself. runtime/remote/protocol.h has the messages.
#pragma once

#include "net/session/session.h"

extern const service graph_service;

// The rest of `graph_service.open`, once the device is chosen. It takes that, even if it fails.
wick_status graph_service_lend(request *asked, wick_device *device, void **out_state);

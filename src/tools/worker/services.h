// What `wick serve` offers its clients.
#pragma once

#include "net/session/listener.h"

// For `worker_options.services`.
const service *const *worker_services(bool serves_guests);

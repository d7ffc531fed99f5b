// The profile that `wick exec --profile` asks for. Without that flag, these do nothing.
#pragma once

#include "net/wire/channel.h"

void tracing_start(channel *line);
void tracing_finish(void);

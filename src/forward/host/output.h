// The driver prints kernels' output and failed assertions, and this process speaks of missing
// libraries. Both belong on the guest's terminal.
#pragma once

#include "net/wire/channel.h"

// Turns stdout and stderr into files in memory.
bool output_capture(void);
void output_pass_on(channel *line);

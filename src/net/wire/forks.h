// What becomes of a process's channels when it forks or exits.
//
// A child must neither speak on its parent's connections, nor keep them open once the parent is
// gone. And a process that exits tells its workers, which would otherwise wait for its return.
#pragma once

#include "net/wire/channel.h"

void forks_watch(channel *line);
void forks_forget(channel *line);

// No fork happens between these. They go round any change to a watched channel's sockets, and any
// step of a handshake, whose locks in OpenSSL a child would find held for ever.
void forks_hold(void);
void forks_release(void);

// A process that tells the worker when a client has ended, however it ends.
//
// Behind a tunnel or a proxy, a client that was killed looks just like a link that was cut, and the
// worker would keep its memory for the whole wait. So such a client starts a sentinel, and keeps
// one end of a pair of sockets, its lifeline. When the kernel closes that, the sentinel joins the
// session with the client's key and says so.
#pragma once

#include "net/wire/joining.h"

// The argument that makes the `wick` program call sentinel_run.
#define SENTINEL_COMMAND "--sentinel"

// The path of that program, which is copied. Until it is known, no client starts a sentinel.
void sentinel_set_program(const char *path);

// Gives the lifeline, or -1 if there is no sentinel, which costs only the worker's wait.
int sentinel_start(const secret *shared, const session_terms *terms);
// For a session whose worker knows that it is over. The caller still closes the lifeline.
void sentinel_dismiss(int lifeline);

// The lifeline is its standard input.
_Noreturn void sentinel_run(void);

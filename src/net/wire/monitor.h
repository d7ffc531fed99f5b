// The thread that looks after a session's connections. It notices one that is cut or silent, finds
// it a new socket, and ends the session when that has taken too long. It opens the stripes too.
//
// The client connects again, and the worker waits for that. Until a new connection has proved
// itself the old one is kept, so a false alarm costs a handshake and nothing more.
#pragma once

#include "net/wire/channel.h"
#include "net/wire/joining.h"

// What the greeting showed of the peer, by which a process that has ended is told from a lost link.
typedef struct peer_evidence {
    bool is_direct; // No proxy lies between, so a closed socket was closed by the peer's kernel.
    int process;    // From process_watch, or -1.
} peer_evidence;

// Before the channel is started. It takes `peer.process`, even if it fails, and keeps a reference
// to `terms->proof`.
wick_status monitor_create(channel *line, const session_terms *terms, peer_evidence peer);
wick_status monitor_start(channel *line);
// Once the channel is broken. Nothing touches its sockets after the first of these.
void monitor_stop(channel *line);
void monitor_destroy(channel *line);
// In a forked child.
void monitor_disown(channel *line);

// At the client's end. If the worker could not tell this process's death from a cut, it starts a
// sentinel.
void monitor_post_sentinel(channel *line, const secret *shared);
// As the channel breaks, and tells its peer so if it can.
void monitor_note_end(channel *line);
// At the client's end. It does not wait for them.
void monitor_open_stripes(channel *line);
// At the worker's end. It takes the socket, and drops one that is not wanted.
void monitor_admit(channel *line, uint32_t number, int socket);

// Whether the link is in doubt, so that it is for the monitor to say when a wait has been too long.
bool monitor_is_waiting(const channel *line);
// Tells the user if a link that was silent has spoken again. The monitor would within a tick, but
// the program may be about to end.
void monitor_notice_return(channel *line);
// A descriptor that becomes readable once the session is over.
int monitor_ending(const channel *line);
// The terms, for tests that join by hand.
const session_terms *monitor_terms(const channel *line);

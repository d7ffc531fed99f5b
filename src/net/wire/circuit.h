// A stream of bytes each way that outlives its socket.
//
// Each end keeps what it has sent until the other has read it. Given a new socket, the ends tell
// each other how much has arrived, and go on from there, so every byte arrives exactly once.
//
// It lies beneath TLS. What it keeps is the ciphertext, which had to be put somewhere anyway, so
// keeping costs no copy. And TLS would notice any byte that was lost or repeated, so a forged
// segment can end a session but cannot alter it.
//
// One thread may send while another receives and a third, the monitor, tends it.
#pragma once

#include "support/base/status.h"

// No step waits for longer than this, so that its caller can look around.
enum { WAIT_SLICE_MILLISECONDS = 100 };
// A wait begins awake, for longer than a busy peer leaves between its batches.
enum { WAIT_SPIN_NANOSECONDS = 400000 };
// An end sends at most this much that the other has not said it has read.
enum { CIRCUIT_WINDOW = 16 << 20 };

typedef enum segment_kind {
    SEGMENT_DATA = 0xa1, // Its position is how much its sender has read. It may be empty.
    SEGMENT_RESUME,      // The first on a new socket. Its position is how much has arrived.
    SEGMENT_END,         // The last. Its sender will not be back.
} segment_kind;

typedef struct segment_header {
    uint32_t kind, size;
    uint64_t position;
} segment_header;

typedef struct circuit circuit;

// Takes the socket, even if it fails. The circuit begins bare, for a handshake: it has no segments,
// it ends with its socket, and it takes no more from the socket than a read has asked for.
wick_status circuit_create(int socket, circuit **out);
// Both ends must do this at the same place in each stream, before other threads use the circuit.
void circuit_begin_segments(circuit *self);
// Says nothing to the peer, so after a fork either process may destroy its copy.
void circuit_destroy(circuit *self);

// Only for the thread that would replace it.
int circuit_socket(const circuit *self);
// Leaves a bare circuit with none.
int circuit_take_socket(circuit *self);

// ---- Sending and receiving. A lost socket is no failure, only a lack of progress. ----

// False if memory has run out. `upcoming` is memory of about that size which the caller will touch
// next, and which is fetched into the cache meanwhile. It may be NULL.
bool circuit_write(circuit *self, const void *from, size_t size, const void *upcoming);
wick_status circuit_send(circuit *self, bool may_wait);
bool circuit_has_unsent(const circuit *self);

// Takes bytes from the socket. It fails only once all that ever arrived has been read.
wick_status circuit_receive(circuit *self, bool may_wait);
bool circuit_has_input(const circuit *self);
// Gives the number of bytes, which is 0 if none has been received. `upcoming` is as above.
size_t circuit_read(circuit *self, void *to, size_t most, const void *upcoming);

// ---- Its socket's life ----

typedef enum circuit_state {
    CIRCUIT_BARE,
    CIRCUIT_UNHEARD, // The peer has not yet spoken on this socket.
    CIRCUIT_UP,
    CIRCUIT_CUT,  // The socket has closed or failed.
    CIRCUIT_OVER, // For good.
} circuit_state;

circuit_state circuit_state_of(const circuit *self);
// A count that changes whenever anything comes from the peer.
uint64_t circuit_arrivals(const circuit *self);
// Whether a new socket has yet to carry all that was given to the old one. Its senders have moved
// on, so that is left to circuit_keep_alive.
bool circuit_is_catching_up(const circuit *self);

// Takes all that the socket holds, unless another thread is receiving. If the peer has hung up, it
// waits for that thread.
void circuit_read_ahead(circuit *self, bool has_hung_up);
// Sends what it can without waiting, and an empty segment if nothing has gone for `quiet`
// nanoseconds. Only one thread calls it.
void circuit_keep_alive(circuit *self, int64_t quiet);
// Takes the socket. The peer must do the same with its other end.
void circuit_replace_socket(circuit *self, int socket);

// Sends what the socket will soon take, and tells the peer not to wait for this end's return.
void circuit_end(circuit *self);
// Makes it fail with that reason, unless it is over already. The peer is told nothing.
void circuit_abandon(circuit *self, const char *reason);

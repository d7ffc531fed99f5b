// Reaching a worker, and waiting for it.
#pragma once

#include "runtime/remote/protocol.h"

// `name` may leave the scheme out. Gives what follows the address: a device, or "".
wick_status connect_to(const char *name, channel **out_line, const char **out_rest);

// Ends the request that has been begun. The reply is then read as by next_reply.
wick_status ask(channel *line, uint32_t *out_sequence, frame *out);
// Gives a frame to finish. MESSAGE_DONE is read up to its own fields, or else gives its failure.
wick_status next_reply(channel *line, uint32_t sequence, frame *out);
// Breaks the channel unless the frame is of that kind, and has been read to its end.
wick_status finish_reply(channel *line, const frame *reply, uint16_t kind);
// For a reply with no fields of its own.
wick_status ask_and_finish(channel *line);
void get_counts(decoder *in);

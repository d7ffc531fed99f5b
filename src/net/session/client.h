// The client's end of a session: reaching a worker, and waiting for its replies.
#pragma once

#include "net/session/protocol.h"

// `name` is [wick://]HOST:PORT[/DEVICE]. `out_device` points into it, at the device or at "".
wick_status session_connect(const char *name, channel **out_line, const char **out_device);
// Begins MESSAGE_OPEN. The caller adds the service's own fields, and calls `ask`.
text *session_begin_open(channel *line, const char *service_name);
// The worker's devices and clients, in words, by way of a session of its own.
wick_status session_describe(const char *name, text *out);

// Ends the request that has been begun, and waits for the first frame of its reply, which the
// caller must finish. A MESSAGE_DONE is read up to the request's own fields. If it holds a failure,
// that is returned, and there is nothing to finish.
wick_status ask(channel *line, frame *out_reply);
// Likewise for the next frame of the same reply, once this one is finished.
wick_status next_reply(channel *line, frame *reply);
// Breaks the channel unless the frame is of that kind, and has been read to its end.
wick_status finish_reply(channel *line, const frame *reply, uint16_t kind);
